//! The engine through its public interface.

mod arithmetic;
mod draft;
mod kernels;
mod loading;
mod operators;
mod precision;
mod random;
mod streams;
mod winograd;
