//! The kernel for small processors. It reads weights where they lie, and takes a patch row by row,
//! keeping of each tensor only the rows that are still to be read.
//!
//! Nothing here can panic: every slice is taken with `get`, whose `None` the plan rules out.

/// Runs `$body` for each of the four lanes. Firmware is optimized for size, and would not unroll a loop.
macro_rules! each_lane {
    (|$lane:ident| $body:expr) => {
        each_lane!(@ $lane, $body, 0, 1, 2, 3)
    };
    (@ $lane:ident, $body:expr, $($number:literal),*) => {{$({
        let $lane: usize = $number;
        $body;
    })*}};
}

mod block;
mod conv;
mod cost;
#[cfg(dsp)]
mod dsp;
mod floats;
mod gather;
mod patch;
#[cfg(not(all(dsp, target_abi = "eabihf")))]
#[cfg_attr(dsp, allow(dead_code, reason = "a core without floating point takes only its ends"))]
mod plain;
mod rings;
mod row;
mod stream;

pub use cost::Cost;
#[cfg(dsp)]
use dsp as tile;
#[cfg(not(dsp))]
use plain as tile;
pub(crate) use row::Pieces;
pub use stream::{Fed, Stream};

/// The pixels that a tile works on at once, so that each weight read serves all of them.
const LANES: usize = 4;

/// The most pairs in a dense layer for which the DSP kernel has an unrolled loop.
const DSP_SHORT: usize = 8;

/// Two neighbouring channels, as `[i16; 2]`.
type Pair = u32;
/// The same pair of channels in each lane.
type Quad = [Pair; LANES];
/// Two neighbouring weights, as the model stores them.
type WeightPair = [u8; 4];
