//! The Skysieve instrument application, and the host's end of its link.
//!
//! [`serve`] is the whole application. It needs neither `std` nor an allocator, only a [`Board`].
//! With the `host` feature, [`host::Session`] runs arrays through it on a simulated, emulated or
//! real board. `docs/firmware.md` specifies the link.
#![cfg_attr(not(feature = "host"), no_std)]

mod app;
mod board;
mod checksum;
pub mod frame;
#[cfg(feature = "host")]
pub mod host;
pub mod message;
pub mod partition;
mod quick_look;
mod store;

pub use app::{serve, serve_slots};
pub use board::{Board, CycleCounter, DEFAULT_BAUD, Serial};
pub use quick_look::QuickLook;
pub use store::{MappedFlash, Slots};
