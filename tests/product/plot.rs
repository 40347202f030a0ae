//! `skysieve plot`.

use serde_json::{Value, json};
use skysieve::sky::fits::{Header, Table, TableColumn, write_tables};
use skysieve::sky::{Grid, Nside, UNSEEN};

use crate::support::Scratch;

/// `planck.fits`, in kelvin: T reaches 300 µK, Q 4 µK and U 2 µK, with a mask and counts beside them.
fn scene() -> Scratch {
    let (scratch, grid) = (Scratch::new(), Grid::ring(Nside::new(8).unwrap()));
    let plane = |value: fn(f64) -> f32| -> Vec<f32> {
        (0..grid.pixels()).map(|pixel| value(grid.vector(pixel)[2])).collect()
    };
    let planes = [
        ("I_STOKES", "K_CMB", plane(|z| if z.abs() < 0.1 { UNSEEN } else { 3e-4 * z as f32 })),
        ("Q_STOKES", "K_CMB", plane(|z| 4e-6 * z as f32)),
        ("U_STOKES", "K_CMB", plane(|z| 2e-6 * z as f32)),
        ("TMASK", "K_CMB", plane(|z| f32::from(z > 0.0))),
        ("HITS", "counts", plane(|z| 900.0 * z.abs() as f32)),
    ];
    let columns = planes.iter().map(|(name, unit, values)| TableColumn { name, unit, values });
    let table = Table { header: Header::healpix(grid), columns: columns.collect(), per_row: 1 };
    write_tables(&scratch.path("planck.fits"), &Header::new(), &[table]).unwrap();
    scratch
}

/// Each panel's unit and range.
fn panels(scratch: &Scratch, arguments: &str) -> Value {
    let drawn = scratch.json(["plot", "-o", "map.png"].into_iter().chain(arguments.split(' ')));
    drawn["panels"].as_array().unwrap().iter().map(|p| json!([p["unit"], p["range"]])).collect()
}

#[test]
fn each_panel_has_its_unit_and_q_and_u_share_a_scale() {
    let scratch = scene();
    let (t, p, q_and_u) =
        (json!(["µK", [-300.0, 300.0]]), json!(["µK", [0.0, 5.0]]), json!(["µK", [-4.0, 4.0]]));
    assert_eq!(panels(&scratch, "planck.fits"), json!([t, p, q_and_u, q_and_u]));
    assert_eq!(panels(&scratch, "planck.fits:tmask"), json!([["", [0.0, 1.0]]]));
    assert_eq!(panels(&scratch, "planck.fits:HITS"), json!([["counts", [0.0, 900.0]]]));
    assert_eq!(panels(&scratch, "planck.fits:I_STOKES --max 50"), json!([["µK", [-50.0, 50.0]]]));
}

#[test]
fn north_is_red_south_is_blue_and_missing_sky_is_grey() {
    let scratch = scene();
    panels(&scratch, "planck.fits:I_STOKES");
    let file = std::io::Cursor::new(std::fs::read(scratch.path("map.png")).unwrap());
    let mut reader = png::Decoder::new(file).read_info().unwrap();
    let mut bytes = vec![0; reader.output_buffer_size().unwrap()];
    let image = reader.next_frame(&mut bytes).unwrap();
    let middle = image.width as usize / 2 * image.color_type.samples();
    let [north, equator, south] =
        [150, 340, 530].map(|row| &bytes[row * image.line_size + middle..][..3]);
    assert!(north[0] > north[2] && south[0] < south[2], "{north:?} {south:?}");
    assert_eq!(equator, [150; 3]);
}

#[test]
fn mistakes_get_a_message_and_leave_no_file() {
    let scratch = scene();
    std::fs::copy(scratch.path("planck.fits"), scratch.path("other.fits")).unwrap();
    for (arguments, expected) in [
        ("planck.fits:V_STOKES -o map.png", "TMASK, HITS"),
        ("planck.fits --min 5 --max 1 -o map.png", "--min"),
        ("planck.fits:HITS -o planck.fits", "also an input"),
        ("planck.fits -o other.fits", "is a FITS file"),
    ] {
        scratch.refuses(["plot"].into_iter().chain(arguments.split(' ')), &[expected]);
    }
}
