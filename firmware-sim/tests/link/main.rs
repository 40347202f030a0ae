//! The application and the host's end of its link. `tests/platforms` runs the same vectors on the
//! other processors.

#[cfg(unix)]
mod devices;
#[allow(dead_code, reason = "the engine's tests use the rest")]
#[path = "../../../engine/tests/engine/draft.rs"]
mod draft;
mod faults;
mod kit;
#[allow(dead_code, reason = "the engine's tests use the rest")]
#[path = "../../../engine/tests/engine/random.rs"]
mod random;
mod runs;
mod streams;
#[allow(dead_code, reason = "the plugin uses the rest")]
#[path = "../../cross/cycles/src/timing.rs"]
mod timing;
mod uploads;
