//! Leaving nothing unfinished behind when the command is told to stop.

use std::sync::Once;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

/// Makes Ctrl-C, SIGTERM and SIGHUP remove unfinished outputs before they end the process as they
/// would have. A signal that the caller ignores, as `nohup` does, stays ignored.
pub fn clean_up_on_exit() {
    static WATCHING: Once = Once::new();
    WATCHING.call_once(|| {
        let ignored = ignored_signals().unwrap_or(1 << (SIGHUP - 1));
        let is_heeded = move |signal: &i32| ignored & (1 << (signal - 1)) == 0;
        let watched = [SIGHUP, SIGINT, SIGTERM].into_iter().filter(is_heeded);
        // The handlers are set on the thread that serves them, so none is set if it cannot start.
        let (ready, is_ready) = std::sync::mpsc::channel::<()>();
        let _ = std::thread::Builder::new().spawn(move || {
            let signals = Signals::new(watched);
            drop(ready);
            if let Some(signal) = signals.ok().and_then(|mut signals| signals.forever().next()) {
                sky::output::abandon_all(|| drop(emulate_default_handler(signal)));
            }
        });
        let _ = is_ready.recv();
    });
}

/// Bit n − 1 is set if signal n is ignored. Only Linux tells.
fn ignored_signals() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"))?;
    u64::from_str_radix(mask.trim(), 16).ok()
}
