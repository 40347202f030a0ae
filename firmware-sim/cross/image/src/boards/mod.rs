//! One module for each kind of processor.

#[cfg(target_arch = "arm")]
mod cortex_m;
#[cfg(target_arch = "sparc")]
mod leon3;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "none")]
mod memory;
#[cfg(target_arch = "riscv32")]
mod riscv32;
#[cfg(any(target_arch = "arm", target_arch = "riscv32"))]
mod semihosted;
#[cfg(target_arch = "wasm32")]
mod wasm32;
