//! Relinks when a linker script changes, and assembles the LEON3's start-up code, which stable Rust
//! cannot.

use std::{env, process::Command};

fn main() {
    println!("cargo::rerun-if-changed=memory");
    if env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|arch| arch == "sparc") {
        let source = "src/boards/leon3.s";
        let object = format!("{}/leon3.o", env::var("OUT_DIR").expect("cargo sets OUT_DIR"));
        let assembled = Command::new("sparc64-linux-gnu-as")
            .args(["-32", "-Av8", "--noexecstack", source, "-o", &object])
            .status()
            .expect("leon3 needs `sudo apt-get install binutils-sparc64-linux-gnu`");
        assert!(assembled.success());
        println!("cargo::rerun-if-changed={source}");
        println!("cargo::rustc-link-arg={object}");
    }
}
