//! Running Rust without the GIL, where Ctrl-C can stop it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use skysieve::Progress;
use skysieve::cli::keywords::respell;
use skysieve::sky::Note;

use crate::error::{exception, refusal};
use crate::keywords::Keywords;

const MAX_THREADS: usize = 1024;
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

/// Runs `job` on `threads` threads. Python handles signals on its main thread alone, so the
/// caller's thread waits, passes on the job's notes, and stops it if a signal's handler or a warning
/// raises.
pub fn work<T: Send>(
    keywords: &Keywords,
    job: impl FnOnce(&dyn Progress) -> skysieve::Result<T> + Send,
) -> PyResult<T> {
    let py = keywords.py();
    let notes = py.import("skysieve._notes")?.unbind();
    // In a pool that calls shared, a job could be stolen by a thread that holds a lock it needs.
    let pool = new_pool(keywords.get("threads")?)?;
    let (stop, mut outcome, mut raised) = (AtomicBool::new(false), None, None);
    py.detach(|| {
        let (sender, lines) = mpsc::channel();
        let relay = Relay { lines: sender, stop: &stop, last_shown: Mutex::new(Instant::now()) };
        pool.in_place_scope(|scope| {
            let outcome = &mut outcome;
            scope.spawn(move |_| *outcome = Some(job(&relay)));
            while raised.is_none() {
                let line = match lines.recv_timeout(SIGNAL_INTERVAL) {
                    Err(RecvTimeoutError::Disconnected) => return,
                    line => line.ok(),
                };
                let attend = |py: Python| {
                    match line {
                        Some(Note::Info(text)) => notes.call_method1(py, "log", (text,))?,
                        Some(Note::Assumption(text)) => notes.call_method1(py, "warn", (text,))?,
                        None => py.None(),
                    };
                    py.check_signals()
                };
                // A daemon thread may get here while the interpreter exits.
                raised = Python::try_attach(attend).and_then(Result::err);
            }
            stop.store(true, Relaxed);
        });
    });
    match raised {
        Some(raised) => Err(raised),
        None => outcome.expect("the scope waits for the job").map_err(exception),
    }
}

/// Hands notes, and now and then the progress, to the thread that waits.
struct Relay<'a> {
    lines: Sender<Note>,
    stop: &'a AtomicBool,
    last_shown: Mutex<Instant>,
}

impl Progress for Relay<'_> {
    fn note(&self, text: &str) {
        let _ = self.lines.send(Note::Info(respell(text)));
    }

    fn warn(&self, text: &str) {
        let _ = self.lines.send(Note::Assumption(respell(text)));
    }

    fn step(&self, stage: &str, done: usize, total: usize) -> skysieve::Result<()> {
        if let Ok(mut last_shown) = self.last_shown.try_lock()
            && last_shown.elapsed() > PROGRESS_INTERVAL
        {
            *last_shown = Instant::now();
            self.note(&format!("{stage}: {done}/{total}"));
        }
        if self.stop.load(Relaxed) { Err(skysieve::Error::Interrupted) } else { Ok(()) }
    }
}

/// A pool that is kept between calls too short to start their own.
///
/// Rayon's global pool would not do: a forked process inherits it without its threads. The GIL is
/// asked for so that no fork finds the lock held.
pub fn kept_pool(_gil: Python, threads: Option<usize>) -> PyResult<Arc<ThreadPool>> {
    type Owner = (u32, Option<usize>);
    static POOLS: Mutex<Vec<(Owner, Arc<ThreadPool>)>> = Mutex::new(Vec::new());
    let mut pools = POOLS.lock().unwrap_or_else(PoisonError::into_inner);
    let owner = (std::process::id(), threads);
    if let Some((_, pool)) = pools.iter().find(|(known, _)| *known == owner) {
        return Ok(pool.clone());
    }
    let pool = Arc::new(new_pool(threads)?);
    pools.push((owner, pool.clone()));
    Ok(pool)
}

fn new_pool(threads: Option<usize>) -> PyResult<ThreadPool> {
    if let Some(threads) = threads.filter(|threads| !(1..=MAX_THREADS).contains(threads)) {
        return Err(refusal(format!("threads is {threads}; give 1 to {MAX_THREADS}")));
    }
    let pool = ThreadPoolBuilder::new().num_threads(threads.unwrap_or(0)).build();
    pool.map_err(|cause| refusal(format!("{cause}; ask for fewer threads")))
}
