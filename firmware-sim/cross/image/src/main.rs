//! The instrument application on one board. Each module of [`boards`] starts the processor and
//! hands [`firmware_sim::serve`] a byte stream, a clock, the stored model and an arena.
#![no_std]
#![no_main]

mod boards;
