//! A Linux process, for processors that are emulated without a board. Its link is standard input
//! and output, and its one argument names the file that stands for the model partition.

use core::{
    ffi::{c_char, c_int},
    slice,
};

const PROT_READ: c_int = 1;
const MAP_SHARED: c_int = 1;
const SEEK_END: c_int = 2;
const ARENA_BYTES: usize = 16 << 20;

#[link(name = "c")]
unsafe extern "C" {
    fn open(path: *const c_char, flags: c_int, ...) -> c_int;
    fn read(file: c_int, buffer: *mut u8, count: usize) -> isize;
    fn write(file: c_int, bytes: *const u8, count: usize) -> isize;
    safe fn lseek(file: c_int, offset: isize, whence: c_int) -> isize;
    fn mmap(
        at: usize,
        bytes: usize,
        access: c_int,
        flags: c_int,
        file: c_int,
        skip: isize,
    ) -> *const u8;
    safe fn calloc(count: usize, size: usize) -> *mut u8;
    safe fn abort() -> !;
}

struct Process;

impl firmware_sim::Board for Process {
    fn read(&mut self, buffer: &mut [u8]) -> usize {
        // SAFETY: pointer and length come from one slice.
        unsafe { read(0, buffer.as_mut_ptr(), buffer.len()) }.try_into().unwrap_or(0)
    }

    fn write(&mut self, bytes: &[u8]) {
        // SAFETY: pointer and length come from one slice.
        unsafe { write(1, bytes.as_ptr(), bytes.len()) };
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn main(count: c_int, arguments: *const *const c_char) -> c_int {
    assert!(count == 2);
    // SAFETY: the C library passes `count` valid strings.
    let file = unsafe { open(*arguments.add(1), 0) };
    let bytes = lseek(file, 0, SEEK_END) as usize;
    // SAFETY: the mapping is new. It is shared so that a test can flip a bit under the running
    // engine, as radiation would.
    let partition = unsafe { mmap(0, bytes, PROT_READ, MAP_SHARED, file, 0) };
    let arena = calloc(ARENA_BYTES, 1);
    assert!(partition.addr() != usize::MAX && !arena.is_null());
    // SAFETY: both regions have these lengths and are never freed.
    let (partition, arena) = unsafe {
        (slice::from_raw_parts(partition, bytes), slice::from_raw_parts_mut(arena, ARENA_BYTES))
    };
    firmware_sim::serve(&mut Process, partition, arena);
    0
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    abort()
}

/// Named by a `core` that was built to unwind; never called.
#[unsafe(no_mangle)]
extern "C" fn rust_eh_personality() {}
