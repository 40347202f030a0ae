//! Names the kinds of processor that have kernels of their own.

fn main() {
    println!("cargo::rustc-check-cfg=cfg(vector)");
}
