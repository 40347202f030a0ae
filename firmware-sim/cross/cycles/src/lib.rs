//! A QEMU plugin that weighs each instruction of inference by its cycles on a Cortex-M4.
//!
//! Inference lies between two calls that the application makes for this purpose. After each, the
//! plugin writes its running total, as eight little-endian bytes, to the file that its one argument
//! names: `-plugin cycles.so,total=FILE`. It counts on from the total that it finds there.

mod timing;

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, Ordering::Relaxed};

/// QEMU's handles of a translated block and of an instruction.
type Translation = *mut c_void;
type Instruction = *mut c_void;

// From QEMU's `qemu-plugin.h`, and the C library.
unsafe extern "C" {
    fn qemu_plugin_register_vcpu_tb_trans_cb(id: u64, callback: extern "C" fn(u64, Translation));
    fn qemu_plugin_register_vcpu_tb_exec_cb(
        block: Translation,
        callback: extern "C" fn(c_uint, &'static Block),
        registers_used: c_int,
        data: &'static Block,
    );
    fn qemu_plugin_tb_n_insns(block: Translation) -> usize;
    fn qemu_plugin_tb_vaddr(block: Translation) -> u64;
    fn qemu_plugin_tb_get_insn(block: Translation, index: usize) -> Instruction;
    fn qemu_plugin_insn_size(instruction: Instruction) -> usize;
    fn qemu_plugin_insn_disas(instruction: Instruction) -> *const c_char;
    fn qemu_plugin_insn_symbol(instruction: Instruction) -> *const c_char;
    fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void;
}

/// The interface that the plugin claims. QEMU takes 1 up to release 8, and 2 from release 9.
#[unsafe(export_name = "qemu_plugin_version")]
pub static INTERFACE: AtomicI32 = AtomicI32::new(1);

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = choose_interface;

extern "C" fn choose_interface() {
    // SAFETY: a null handle searches the whole program. That function came with release 9.
    if !unsafe { dlsym(std::ptr::null_mut(), c"qemu_plugin_scoreboard_new".as_ptr()) }.is_null() {
        INTERFACE.store(2, Relaxed);
    }
}

// The board has one core, so one thread runs every callback.
static TOTAL_FILE: OnceLock<File> = OnceLock::new();
static TOTAL: AtomicU64 = AtomicU64::new(0);
static INFERRING: AtomicBool = AtomicBool::new(false);
/// The address after the block that ran last. Any other next address means a taken branch.
static NEXT_ADDRESS: AtomicU64 = AtomicU64::new(0);

/// Instructions that run straight through.
#[repr(C)]
struct Block {
    start: u64,
    end: u64,
    cycles: u64,
    starts_inference: bool,
    stops_inference: bool,
}

/// Returns zero if the plugin can run.
///
/// # Safety
/// `arguments` holds `count` strings.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qemu_plugin_install(
    id: u64,
    _: *const c_void,
    count: c_int,
    arguments: *const *const c_char,
) -> c_int {
    // SAFETY: as the caller promises.
    let argument = if count == 1 { unsafe { text(*arguments) } } else { "" };
    let opened = argument
        .strip_prefix("total=")
        .map(|path| File::options().read(true).write(true).open(path));
    let Some(Ok(file)) = opened else { return 1 };
    let mut so_far = [0; 8];
    _ = TOTAL_FILE.get_or_init(|| file).read_exact_at(&mut so_far, 0);
    TOTAL.store(u64::from_le_bytes(so_far), Relaxed);
    // SAFETY: `id` is the one that QEMU has just given.
    unsafe { qemu_plugin_register_vcpu_tb_trans_cb(id, translated) };
    0
}

/// # Safety
/// `string` is null, or a C string that is never freed.
unsafe fn text(string: *const c_char) -> &'static str {
    if string.is_null() {
        return "";
    }
    // SAFETY: as the caller promises.
    unsafe { CStr::from_ptr(string) }.to_str().unwrap_or_default()
}

extern "C" fn translated(_: u64, translation: Translation) {
    // SAFETY: QEMU's handles hold during this call, and a block has at least one instruction. The
    // strings and the `Block` are left allocated; an image has only so many instructions.
    unsafe {
        let count = qemu_plugin_tb_n_insns(translation);
        let instructions = || (0..count).map(|index| qemu_plugin_tb_get_insn(translation, index));
        let symbol = text(qemu_plugin_insn_symbol(qemu_plugin_tb_get_insn(translation, 0)));
        let start = qemu_plugin_tb_vaddr(translation);
        let block = Block {
            start,
            end: start + instructions().map(|each| qemu_plugin_insn_size(each) as u64).sum::<u64>(),
            cycles: timing::straight_through(
                instructions().map(|each| text(qemu_plugin_insn_disas(each))),
            ),
            starts_inference: symbol.contains("inference_starts"),
            stops_inference: symbol.contains("inference_stops"),
        };
        qemu_plugin_register_vcpu_tb_exec_cb(translation, executed, 0, Box::leak(Box::new(block)));
    }
}

extern "C" fn executed(_: c_uint, block: &'static Block) {
    let branched = NEXT_ADDRESS.load(Relaxed) != block.start;
    NEXT_ADDRESS.store(block.end, Relaxed);
    if block.stops_inference {
        INFERRING.store(false, Relaxed);
        _ = TOTAL_FILE.get().map(|file| file.write_all_at(&TOTAL.load(Relaxed).to_le_bytes(), 0));
    } else if INFERRING.load(Relaxed) {
        TOTAL.store(
            TOTAL.load(Relaxed) + block.cycles + timing::REFILL * u64::from(branched),
            Relaxed,
        );
    } else {
        INFERRING.store(block.starts_inference, Relaxed);
    }
}
