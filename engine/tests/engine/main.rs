//! The engine through its public interface.

mod arithmetic;
mod draft;
mod kernels;
mod loading;
mod operators;
mod random;
mod streams;
mod winograd;
