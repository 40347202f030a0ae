//! Spreading one layer's work over the caller's threads.

use core::ops::Range;

use crate::Threads;

/// The fewest values of a simple pass that are worth handing to another thread.
pub(super) const SHARE: usize = 1 << 13;

/// Runs `job` on every item, and combines the results.
pub(super) fn share<T: Send + Default>(
    threads: &dyn Threads,
    items: Range<usize>,
    job: &(dyn Fn(usize) -> T + Sync),
    combine: fn(T, T) -> T,
) -> T {
    if items.len() < 2 || threads.count() < 2 {
        return items.map(job).reduce(combine).unwrap_or_default();
    }
    let (mut a, mut b, middle) = (T::default(), T::default(), items.start + items.len() / 2);
    threads.join(&mut || a = share(threads, items.start..middle, job, combine), &mut || {
        b = share(threads, middle..items.end, job, combine)
    });
    combine(a, b)
}

/// Runs `job` on pieces of `values`, with the number of each one's first chunk, and combines the
/// results. A piece is some whole chunks of `size`, and no other thread gets under `least` values.
pub(super) fn share_chunks<V: Send, T: Send + Default>(
    threads: &dyn Threads,
    (values, size): (&mut [V], usize),
    least: usize,
    job: &(dyn Fn(usize, &mut [V]) -> T + Sync),
    combine: fn(T, T) -> T,
) -> T {
    let half = values.len() / size / 2;
    if half * size < least || threads.count() < 2 {
        return job(0, values);
    }
    let ((left, right), mut a, mut b) =
        (values.split_at_mut(half * size), T::default(), T::default());
    let later = |first: usize, values: &mut [V]| job(half + first, values);
    threads.join(&mut || a = share_chunks(threads, (left, size), least, job, combine), &mut || {
        b = share_chunks(threads, (right, size), least, &later, combine)
    });
    combine(a, b)
}
