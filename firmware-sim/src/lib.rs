//! The Skysieve instrument application and the host end of its link.
#![no_std]
