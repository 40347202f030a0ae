//! Relinks when a linker script changes.

fn main() {
    println!("cargo::rerun-if-changed=memory");
}
