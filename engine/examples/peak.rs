//! Prints the most 16-bit multiply-adds a second that one core's x86 vector instructions can do,
//! with no loads or stores, as JSON by kernel name. The benchmark compares the kernels with it.
#![allow(unsafe_code)]

use std::time::Instant;

use engine::Kernel;

const ROUNDS: u32 = 100_000;
/// Independent sums, more than any processor needs to keep its multipliers busy.
const SUMS: u32 = 12;

/// Runs the instructions once for each of the [`SUMS`] registers `\n`, [`ROUNDS`] times.
#[cfg(target_arch = "x86_64")]
macro_rules! repeat {
    ($($instruction:literal),*) => {
        std::arch::asm!(
            "2:", ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11", $($instruction,)* ".endr",
            "dec ecx", "jnz 2b", "vzeroupper",
            inout("ecx") ROUNDS => _, clobber_abi("sysv64"),
        )
    };
}

/// Does the work for `kernel`, and returns the products in each instruction.
fn spin(kernel: Kernel) -> Option<u32> {
    match kernel {
        #[cfg(target_arch = "x86_64")]
        Kernel::Avx2 if kernel.is_available() => {
            // SAFETY: the processor has AVX2, and only registers change.
            unsafe { repeat!("vpmaddwd ymm13, ymm14, ymm15", r"vpaddd ymm\n, ymm\n, ymm13") };
            Some(16)
        }
        #[cfg(target_arch = "x86_64")]
        Kernel::Avx512Vnni if kernel.is_available() => {
            // SAFETY: the processor has VNNI, and only registers change.
            unsafe { repeat!(r"vpdpwssd zmm\n, zmm14, zmm15") };
            Some(32)
        }
        _ => None,
    }
}

fn main() {
    let rate = |kernel| {
        let start = Instant::now();
        spin(kernel)
            .map(|products| f64::from(products * SUMS * ROUNDS) / start.elapsed().as_secs_f64())
    };
    let peaks = Kernel::available().filter_map(|kernel| {
        let best = (0..200).filter_map(|_| rate(kernel)).reduce(f64::max)?;
        Some(format!("\"{kernel}\": {best:.0}"))
    });
    println!("{{{}}}", peaks.collect::<Vec<_>>().join(", "));
}
