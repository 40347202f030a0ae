//! Tests of the `skysieve` command as its users run it. One module for each command or subject.

mod support;
mod usage;
