//! Bit-exact 16-bit neural network inference without std or an allocator.
#![no_std]
