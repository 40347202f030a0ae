//! `--on BOARD`, as far as it needs no emulator. `tests/platforms` does the rest.

use crate::support::Scratch;

fn running(more: &[&str]) -> Vec<String> {
    let kit = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/conformance");
    let start = ["run".into(), format!("{kit}/unet.sieve"), format!("{kit}/unet.npy")];
    start
        .into_iter()
        .chain(["-o", "y.npy"].iter().chain(more).map(|word| word.to_string()))
        .collect()
}

#[test]
fn the_simulated_board_gives_the_hosts_digest_even_after_a_reset() {
    let scratch = Scratch::new();
    let host = scratch.json(running(&[]));
    let board = scratch.json(running(&["--on", "SIM", "--faults", "drop,corrupt,reset"]));
    assert_eq!((&board["digest"], &board["missing"]), (&host["digest"], &host["missing"]));
    assert_eq!(board["resets"], 1);
    assert!(board.get("instructions").is_none() && host.get("board").is_none());
}

#[test]
fn a_flipped_weight_is_refused_and_leaves_no_output() {
    let words = ["unet.sieve on sim", "damaged", "flash the model again"];
    Scratch::new().refuses(running(&["--on", "sim", "--faults", "flip"]), &words);
}

#[test]
fn a_missing_image_or_emulator_names_the_command_that_provides_it() {
    let scratch = Scratch::new();
    let message = || {
        let mut command = scratch.command(running(&["--on", "cortex-m4"]));
        let output = command.env("SKYSIEVE_IMAGES", ".").env("PATH", ".").output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        String::from_utf8(output.stderr).unwrap()
    };
    assert!(message().contains("firmware-sim/cross/build cortex-m4"));
    std::fs::write(scratch.path("cortex-m4"), "").unwrap();
    assert!(message().contains("apt-get install qemu-system-arm"));
}
