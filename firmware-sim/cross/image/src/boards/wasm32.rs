//! A WebAssembly module, whose embedder provides the link and fills the model partition.

use core::{arch::wasm32, ptr, slice};

const PARTITION_BYTES: usize = 64 << 20;
const ARENA_BYTES: usize = 16 << 20;
const PAGE_BYTES: usize = 1 << 16;

#[link(wasm_import_module = "host")]
unsafe extern "C" {
    fn load(buffer: *mut u8, count: usize);
    fn read(buffer: *mut u8, count: usize) -> usize;
    fn write(bytes: *const u8, count: usize);
}

struct Module;

impl firmware_sim::Board for Module {
    fn read(&mut self, buffer: &mut [u8]) -> usize {
        // SAFETY: pointer and length come from one slice.
        unsafe { read(buffer.as_mut_ptr(), buffer.len()) }
    }

    fn write(&mut self, bytes: &[u8]) {
        // SAFETY: likewise.
        unsafe { write(bytes.as_ptr(), bytes.len()) }
    }
}

fn zeroed(bytes: usize) -> &'static mut [u8] {
    let page = wasm32::memory_grow(0, bytes / PAGE_BYTES);
    assert!(page != usize::MAX);
    // SAFETY: the pages are new and zeroed, and memory never shrinks.
    unsafe { slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut(page * PAGE_BYTES), bytes) }
}

#[unsafe(no_mangle)]
extern "C" fn serve() {
    let partition = zeroed(PARTITION_BYTES);
    // SAFETY: pointer and length come from one slice.
    unsafe { load(partition.as_mut_ptr(), partition.len()) };
    firmware_sim::serve(&mut Module, partition, zeroed(ARENA_BYTES));
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    wasm32::unreachable()
}
