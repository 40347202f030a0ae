//! Plain loops, compiled for the processor's vectors.

use pulp::Arch;

/// Runs an `#[inline(always)]` closure with the instructions of `arch`. Given to `dispatch`
/// directly, a closure would be `FnMut`, whose adapter the compiler builds without them.
#[inline(always)]
pub(crate) fn vectorized<T>(arch: Arch, work: impl FnOnce() -> T) -> T {
    arch.dispatch(work)
}
