//! The innermost loops for a Cortex-M with the DSP extension. Each gives the bits of its namesake in
//! `plain.rs`.
//!
//! One `ldm` fetches a pair for several lanes, and one `ldr`, which may be unaligned, the weights
//! for all four. The loops use every register, so they save r6 and r7, which `asm!` cannot name.
#![allow(unsafe_code)]

mod dense;
#[cfg(target_abi = "eabihf")]
mod ends;
mod windows;

pub(super) use dense::{SHORT, short_sums, tanh};
#[cfg(target_abi = "eabihf")]
pub(super) use ends::{enter, leave};
pub(super) use windows::{WEIGHS, accumulate, fuses, interleave, weigh};

#[cfg(not(target_abi = "eabihf"))]
pub(super) use super::plain::{enter, leave};
