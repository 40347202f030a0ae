//! Damaged files are refused with a cause, and never panic.

use sky::fits::ReadOptions;

use crate::build::{Table, assert_refused, gzip, read, sky};

fn sound() -> Vec<u8> {
    let table = Table::healpix(2, "NESTED").column("TEMPERATURE", "4E", "mK", &sky(2, 0));
    table.column("N_OBS", "4D", "counts", &sky(2, 1)).bytes()
}

/// The same file with another value on one card of its table.
fn with_card(keyword: &str, value: &str) -> Vec<u8> {
    let (mut bytes, card) = (sound(), format!("{keyword:8}= {value:70}"));
    let found = bytes[2880..].chunks_mut(80).find(|known| known[..8] == card.as_bytes()[..8]);
    found.unwrap().copy_from_slice(&card.as_bytes()[..80]);
    bytes
}

#[test]
fn each_kind_of_damage_is_named() {
    let mut flipped = gzip(&sound());
    let checksum = flipped.len() - 6;
    flipped[checksum] ^= 1;
    for (bytes, cause) in [
        (Vec::new(), "is empty"),
        (b"ell,TT\n2,1000\n".to_vec(), "not a FITS file"),
        (gzip(&vec![0; 1 << 22]), "not a FITS file"),
        (flipped, "damaged"),
        (with_card("NAXIS2", "1000"), "promises"),
        (with_card("NAXIS2", "9223372036854775807"), "promises"),
        (gzip(&with_card("NAXIS2", "100000000")), "more than the 48 pixels"),
        (gzip(&with_card("PCOUNT", "1000000000000")), "more than 32 GiB"),
        (gzip(&with_card("NSIDE", "16384")[..5760]), "8192"),
        (with_card("NAXIS2", "-1"), "NAXIS2"),
        (with_card("NAXIS1", "40"), "NAXIS1"),
        (with_card("TFORM1", "'4é'"), "TFORM1"),
        (with_card("TFORM1", "'(E'"), "TFORM1"),
        (with_card("TFORM1", "'18446744073709551615E'"), "NAXIS1"),
        (with_card("TFIELDS", "4000000000"), "TFORM3"),
        (with_card("NSIDE", "4"), "NSIDE = 4 needs 192"),
        (with_card("NSIDE", "16384"), "8192"),
        (with_card("ORDERING", "'NUNIQ'"), "NUNIQ"),
    ] {
        assert_refused(read(&bytes, &ReadOptions::default()), cause);
    }
}

#[test]
fn every_truncation_that_loses_data_is_refused() {
    let (bytes, packed) = (sound(), gzip(&sound()));
    let plain = (0..2 * 2880 + 48 * 12).step_by(7).map(|len| &bytes[..len]);
    for cut in plain.chain((0..packed.len()).map(|len| &packed[..len])) {
        assert!(read(cut, &ReadOptions::default()).is_err(), "{} bytes", cut.len());
    }
}

#[test]
fn no_changed_header_byte_panics() {
    let (bytes, options) = (sound(), ReadOptions { weights: true, ..ReadOptions::default() });
    let cards = (0..4 * 80).chain(2880..2880 + 17 * 80).filter(|at| at % 80 < 32);
    let mut refused = 0;
    for (at, byte) in cards.flat_map(|at| b"\xff\0'09-E ".map(|byte| (at, byte))) {
        let mut damaged = bytes.clone();
        damaged[at] = byte;
        refused += usize::from(read(&damaged, &options).is_err());
    }
    assert!(refused > 1000, "{refused}");
}
