//! One module for each kind of processor.

#[cfg(all(target_arch = "arm", not(feature = "stm32f405")))]
mod cortex_m;
#[cfg(target_arch = "sparc")]
mod leon3;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "none")]
mod memory;
#[cfg(target_arch = "riscv32")]
mod riscv32;
#[cfg(all(any(target_arch = "arm", target_arch = "riscv32"), not(feature = "stm32f405")))]
mod semihosted;
#[cfg(feature = "stm32f405")]
mod stm32f405;
#[cfg(target_arch = "wasm32")]
mod wasm32;
