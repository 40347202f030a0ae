//! One sky, saved in the many ways that people save skies.

use sky::Stokes::{Q, T, U};
use sky::fits::{Fits, Header, MapFile, ReadOptions, read_map, read_mask, write_map};
use sky::instrument::Sigma0;
use sky::{Frame, Ordering, UNSEEN, Weight};

use crate::build::{Table, assert_close, assert_refused, gzip, read, saved, scaled, sky};

#[test]
fn cell_type_and_width_do_not_matter() {
    let (q, u) = (sky(64, 1), sky(64, 2));
    for format in ["E", "1E", "1024E", "1024D", "49152E", "12288D", "3E", "B", "4I", "J", "1024K"] {
        let table = Table::healpix(64, "RING").column("Q", format, "uK", &q);
        let bytes = table.column("U", format, "uK", &u).bytes();
        for bytes in [gzip(&bytes), bytes] {
            let planes =
                MapFile::open(saved(&bytes)).unwrap().planes(&ReadOptions::default()).unwrap();
            assert_close(planes.to_map().unwrap().plane(U), &u);
            let (mut some_q, mut some_u) = (vec![0.0; 20_001], vec![0.0; 20_001]);
            planes.read(1001, &mut [&mut some_q, &mut some_u]).unwrap();
            assert_close(Some(&some_q), &q[1001..21_002]);
        }
    }
}

#[test]
fn columns_are_found_by_name() {
    let (q, u, other) = (sky(2, 1), sky(2, 2), sky(2, 3));
    for (q_name, u_name) in [
        ("Q_POLARISATION  ", "U_POLARISATION"),
        ("Q-POLARISATION", "U-POLARISATION"),
        ("q_stokes", "u_stokes"),
        ("Q_Polarization", "U_Polarization"),
    ] {
        let table = Table::healpix(2, "RING").column("SPUR_SIGNAL", "E", "uK", &other);
        let map = table.column(u_name, "E", "uK", &u).column(q_name, "D", "uK", &q).read().unwrap();
        assert_close(map.plane(Q), &q);
        assert_close(map.plane(U), &u);
        assert!(map.plane(T).is_none());
    }
    let unnamed = Table::healpix(2, "RING").column("A", "E", "uK", &q);
    assert_close(unnamed.read().unwrap().plane(T), &q);
    assert_refused(unnamed.column("B", "E", "uK", &u).read(), "among A, B");
}

#[test]
fn every_unit_gives_the_same_microkelvin() {
    let t = sky(2, 1);
    let table = Table::healpix(2, "RING").text("FREQ", "93500 MHz");
    for (unit, per_uk) in [
        ("K_CMB", 1e-6),
        ("mK, thermodynamic", 1e-3),
        ("µK", 1.0),
        ("μK_CMB", 1.0),
        ("mK_RJ", 1e-3 / 1.24732),
    ] {
        let map = table.clone().column("T", "D", unit, &scaled(&t, per_uk)).read();
        assert_close(map.unwrap().plane(T), &t);
    }
    let antenna = table.clone().text("TEMPTYPE", "ANTENNA").column("T", "D", "uK", &t);
    assert_close(antenna.read().unwrap().plane(T), &scaled(&t, 1.24732));
    let packed = table.column("T", "I", "uK", &t).card("TSCAL1", 0.5).card("TZERO1", 4);
    assert_close(
        packed.read().unwrap().plane(T),
        &t.iter().map(|t| t / 2.0 + 4.0).collect::<Vec<_>>(),
    );
}

#[test]
fn a_unit_or_ordering_is_never_guessed() {
    let t = sky(2, 1);
    let given = ReadOptions {
        unit: Some("mK".parse().unwrap()),
        ordering: Some(Ordering::Nested),
        ..ReadOptions::default()
    };
    let ring = |unit| Table::healpix(2, "RING").column("T", "E", unit, &t);
    assert_refused(ring("").read(), "--unit");
    assert_refused(ring("unknown").read(), "--unit");
    assert_refused(ring("uK_RJ").read(), "frequency");
    assert_refused(read(&ring("MJy/sr").bytes(), &given), "frequency");
    let bare = Table::default().column("T", "E", "", &t);
    assert_refused(bare.read(), "--ordering");
    let map = read(&bare.bytes(), &given).unwrap();
    assert_eq!(map.grid().ordering(), Ordering::Nested);
    assert_close(map.plane(T), &scaled(&t, 1e3));
    let stated = read(&ring("uK").bytes(), &given).unwrap();
    assert_eq!(stated.grid().ordering(), Ordering::Ring);
    assert_close(stated.plane(T), &t);
}

#[test]
fn only_nested_needs_a_power_of_two() {
    let table = |ordering| Table::healpix(17, ordering).column("T", "E", "uK", &sky(17, 0));
    assert_eq!(table("RING").read().unwrap().nside().get(), 17);
    assert_refused(table("NESTED  ").read(), "power of two");
}

#[test]
fn frames_are_read_in_every_spelling() {
    for (keyword, value, frame) in [
        ("COORDSYS", "G", Frame::Galactic),
        ("COORDSYS", "unknown", Frame::Galactic),
        ("COORDSYS", "C", Frame::Equatorial),
        ("SKYCOORD", "Ecliptic", Frame::Ecliptic),
        ("COORD", "E", Frame::Ecliptic),
    ] {
        let table =
            Table::healpix(1, "RING").text(keyword, value).column("T", "E", "K", &sky(1, 0));
        assert_eq!(table.read().unwrap().grid().frame(), frame);
    }
}

#[test]
fn every_marker_of_a_missing_pixel_is_recognized() {
    let (mut stored, mut expected, mut counts) = (sky(1, 1), sky(1, 1), vec![9.0; 12]);
    stored[..5].copy_from_slice(&[-1.6375e30, -1.63750001e30, f64::NAN, f64::INFINITY, -999.0]);
    counts[5..8].copy_from_slice(&[0.0, -1.0, f64::NAN]);
    expected[..8].fill(f64::NAN);
    for format in ["E", "D"] {
        let table =
            Table::healpix(1, "RING").card("BAD_DATA", -999).column("T", format, "uK", &stored);
        let map = table.column("N_OBS", "E", "counts", &counts).read().unwrap();
        assert_close(map.plane(T), &expected);
        assert_eq!(map.missing(), 8);
    }
}

#[test]
fn pixels_that_a_partial_sky_omits_are_missing() {
    let partial = |pixels: &[f64]| {
        let table =
            Table::healpix(4, "RING").text("INDXSCHM", "EXPLICIT").column("PIXEL", "J", "", pixels);
        table.column("Q", "E", "uK", &[1.0, 2.0, 3.0]).column("U", "E", "uK", &[4.0, 5.0, 6.0])
    };
    let mut expected = vec![f64::NAN; 192];
    [expected[100], expected[3], expected[17]] = [4.0, 5.0, 6.0];
    assert_close(partial(&[100.0, 3.0, 17.0]).read().unwrap().plane(U), &expected);
    assert_refused(partial(&[192.0, 3.0, 17.0]).read(), "pixel 192");
    assert_refused(partial(&[-1.0, 3.0, 17.0]).read(), "pixel -1");
    assert_refused(partial(&[3.0, 3.0, 17.0]).read(), "twice");
}

#[test]
fn wmap_counts_become_weights_in_either_convention() {
    let all = |value| vec![value; 12];
    let sigma0 = Some(Sigma0 { temperature_uk: 10.0, polarization_uk: 2.0 });
    for (convention, sign) in [("COSMO", 1.0), ("IAU", -1.0)] {
        let maps = Table::healpix(1, "NESTED")
            .text("POLCCONV", convention)
            .column("TEMPERATURE", "E", "mK", &all(1.0))
            .column("Q_POLARISATION", "E", "mK,thermodynamic", &all(2.0))
            .column("U_POLARISATION", "E", "mK,thermodynamic", &all(3.0 * sign))
            .column("N_OBS", "E", "counts", &all(100.0));
        let counts = [("N_OBS", 100.0), ("QQ", 60.0), ("QU", 8.0 * sign), ("UU", 40.0)]
            .into_iter()
            .fold(Table::default(), |table, (name, n)| table.column(name, "E", "counts", &all(n)));
        let options = ReadOptions { weights: true, sigma0, ..ReadOptions::default() };
        let map = read(&[maps.bytes(), counts.hdu()].concat(), &options).unwrap();
        assert_close(map.plane(U), &all(3000.0));
        for (weight, expected) in Weight::ALL.into_iter().zip([1.0, 15.0, 2.0, 10.0]) {
            assert_close(map.weight(weight), &all(expected));
        }
    }
}

#[test]
fn quijote_weights_and_covariance_become_one_inverse() {
    let all = |value| vec![value; 12];
    let mut weight_q = all(0.5e6);
    weight_q[..3].copy_from_slice(&[0.0, -1.6375e30, f64::NAN]);
    let table = Table::healpix(1, "RING")
        .column("Q_STOKES", "4E", "mK_CMB", &all(1.0))
        .column("U_STOKES", "4E", "mK_CMB", &all(1.0))
        .column("WEI_Q", "4E", "(mK_CMB)^(-2)", &weight_q)
        .column("WEI_U", "4E", "(mK_CMB)^(-2)", &all(1e6))
        .column("COV_QU", "4E", "(mK_CMB)^2", &all(1e-6));
    let map =
        read(&table.bytes(), &ReadOptions { weights: true, ..ReadOptions::default() }).unwrap();
    // The inverse of [[2, 1], [1, 1]].
    for (weight, expected) in [(Weight::QQ, 1.0), (Weight::QU, -1.0), (Weight::UU, 2.0)] {
        assert_close(map.weight(weight), &[vec![0.0; 3], vec![expected; 9]].concat());
    }
    assert_close(map.plane(U), &[vec![f64::NAN; 3], vec![1e3; 9]].concat());
}

#[test]
fn a_mask_is_the_first_column_that_keeps_something() {
    let kept: Vec<_> = (0..12).map(|pixel| f64::from(pixel % 2)).collect();
    let mask = |table: &Table| read_mask(saved(&table.bytes()), None);
    let empty = Table::healpix(1, "RING").column("TEMPERATURE", "E", "", &[0.0; 12]);
    assert_refused(mask(&empty), "keeps no pixel");
    for format in ["E", "B", "L"] {
        assert_close(
            mask(&empty.clone().column("N_OBS", format, "", &kept)).unwrap().plane(T),
            &kept,
        );
    }
    assert_refused(mask(&empty.column("N_OBS", "E", "", &sky(1, 1))), "not a mask");
}

#[test]
fn a_mask_of_bytes_survives_a_large_degrade() {
    let ones = Table::healpix(64, "NESTED").column("MASK", "1024B", "", &[1.0; 49_152]);
    let mask = read_mask(saved(&ones.bytes()), None).unwrap();
    assert_close(mask.resample(sky::Nside::new(4).unwrap()).unwrap().plane(T), &[1.0; 192]);
}

#[test]
fn a_written_map_reads_back_with_its_header_text() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("map.fits");
    for nside in [4, 128] {
        let mut q = sky(nside, 1);
        q[7] = f64::NAN;
        let table = Table::healpix(nside, "NESTED").column("Q", "E", "uK", &q);
        let map = table.column("U", "E", "uK", &sky(nside, 2)).read().unwrap();
        let name = format!("it's / END\n{}é", "long '' ".repeat(30));
        write_map(
            &path,
            &map,
            &Header::new().with("INPUT", name.as_str(), "a file").with_beam(30.0),
        )
        .unwrap();
        let again = read_map(&path, &ReadOptions::default()).unwrap();
        assert_eq!(again.grid(), map.grid());
        assert_close(again.plane(Q), &q);
        assert_eq!(again.plane(U), map.plane(U));
        let file = MapFile::open(&path).unwrap();
        assert_eq!(file.text("INPUT").unwrap(), name.replace('\n', "\\n").replace('é', "\\u{e9}"));
        assert_eq!(file.beam_arcmin(), Some(30.0));
        let stored = Fits::open(&path).unwrap().hdus[1].column("q_polarisation").unwrap();
        assert_eq!(stored[7] as f32, UNSEEN);
    }
}
