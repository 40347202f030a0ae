//! The regions that a board's linker script sets aside: stack, arena and model partition.

use core::{ptr, slice};

unsafe extern "C" {
    static mut _stack_end: u32;
    static mut _stack_start: u32;
    static mut _arena_start: u8;
    static mut _arena_end: u8;
    static _model_start: u8;
    static _model_end: u8;
}

const PAINT: u32 = 0xcccc_cccc;

/// Fills the unused stack with a pattern, for [`stack_used`].
#[inline(never)]
pub fn paint_stack() {
    let marker = 0u8;
    // The margin spares this function's own frame.
    let in_use = (&raw const marker).addr() - 256;
    for address in ((&raw const _stack_end).addr()..in_use).step_by(4) {
        // SAFETY: the word is in the stack's region, below the stack pointer.
        unsafe { ptr::with_exposed_provenance_mut::<u32>(address).write_volatile(PAINT) };
    }
}

/// The most bytes that the stack has held since [`paint_stack`].
pub fn stack_used() -> u32 {
    let (bottom, top) = ((&raw const _stack_end).addr(), (&raw const _stack_start).addr());
    let untouched = (bottom..top).step_by(4).take_while(|&address| {
        // SAFETY: the word is in the stack's region.
        unsafe { ptr::with_exposed_provenance::<u32>(address).read_volatile() == PAINT }
    });
    (top - bottom - 4 * untouched.count()) as u32
}

/// The whole model partition.
pub fn partition() -> &'static [u8] {
    let (start, end) = (&raw const _model_start, &raw const _model_end);
    // SAFETY: the linker script gives this region to nothing else, and the program never writes it.
    unsafe { slice::from_raw_parts(start, end.addr() - start.addr()) }
}

/// The RAM that the stack and the statics leave.
///
/// # Safety
/// Call it once.
pub unsafe fn arena() -> &'static mut [u8] {
    let (start, end) = (&raw mut _arena_start, &raw mut _arena_end);
    // SAFETY: the linker script gives this region to nothing else, and this is its only reference.
    unsafe { slice::from_raw_parts_mut(start, end.addr() - start.addr()) }
}
