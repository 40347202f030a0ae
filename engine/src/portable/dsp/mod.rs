//! The innermost loops for a Cortex-M with the DSP extension. Each gives the bits of its namesake in
//! `plain.rs`.
//!
//! One `ldm` fetches a pair for several lanes, and one `ldr`, which may be unaligned, the weights
//! for all four. The loops use every register, so they save r6 and r7, which `asm!` cannot name.
#![allow(unsafe_code)]

mod add;
mod dense;
#[cfg(target_abi = "eabihf")]
mod ends;
mod windows;

pub(super) use add::add;
pub(super) use dense::{SHORT, short_sums, tanh};
#[cfg(target_abi = "eabihf")]
pub(super) use ends::{enter, enter_channel, leave, restore};
pub(super) use windows::{WEIGHS, accumulate, fuses, interleave, weigh};

#[cfg(not(target_abi = "eabihf"))]
pub(super) use super::plain::{enter, enter_channel, leave, restore};

/// The sticky flag for a saturation, or for a multiply-add that overflows.
const Q: u32 = 1 << 27;
/// Adding `x² + y²` to this overflows if `x` or `y` is out of range, and seldom otherwise.
const TRIPWIRE: i32 = i32::MAX - crate::arithmetic::LIMIT.pow(2);
