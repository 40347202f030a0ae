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
    let words = ["unet.sieve on sim", "damaged", "send it anew"];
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

#[test]
fn a_wrong_board_or_port_is_refused_by_its_cause() {
    let refuses = |more: &[&str], words: &[&str]| Scratch::new().refuses(running(more), words);
    refuses(&["--on", "cortex-m5"], &["no board", "cortex-m55", "serial port"]);
    refuses(&["--on", "./ttyACM0"], &["./ttyACM0", "absent"]);
    refuses(&["--on", "./ttyACM0", "--baud", "0"], &["`--baud 0`"]);
    refuses(&["--on", "./ttyACM0", "--faults", "drop"], &["`--faults`"]);
    refuses(&["--on", "sim", "--baud", "9600"], &["`--baud`", "serial port"]);
}

#[test]
fn inspect_lists_the_layers_and_the_boards_that_have_room() {
    let facts = Scratch::new().json(["inspect", "quijote", "--layers"]);
    let (table, number) =
        (facts["layer_table"].as_array().unwrap(), |key: &str| facts[key].as_u64().unwrap());
    let total = |key: &str| table.iter().map(|layer| layer[key].as_u64().unwrap()).sum::<u64>();
    assert_eq!(
        (table.len() as u64, &table[0]["operator"]),
        (number("layers") + 1, &"Entry".into())
    );
    assert!(total("cycles").abs_diff(number("cycles")) <= table.len() as u64);
    for key in ["flash_bytes", "ram_bytes"] {
        assert!((number(key) / 2..number(key)).contains(&total(key)), "{key}");
    }
    let fits = |board: &str| facts["boards"].as_array().unwrap().contains(&board.into());
    assert_eq!(["cortex-m0", "cortex-m4", "stm32f405"].map(fits), [false, true, true]);
}
