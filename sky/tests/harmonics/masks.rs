use rand::RngExt;
use sky::fits::{Header, Table, TableColumn, write_tables};
use sky::mask::{Mask, Masks, Taper};
use sky::{ErrorKind, Frame, Grid, Ordering};

use crate::support::*;

fn area(mask: &Mask) -> f64 {
    mask.values().iter().map(|&value| f64::from(value)).sum::<f64>() / mask.values().len() as f64
}

/// The masks of a file of nside 16 with these columns: name, unit and values.
fn read(columns: &[(&str, &str, &[f32])], choice: &str) -> sky::Result<Masks> {
    let folder = tempfile::tempdir().unwrap();
    let columns = columns.iter().map(|&(name, unit, values)| TableColumn { name, unit, values });
    let header = Header::healpix(Grid::ring(nside(16)));
    let table = Table { header, columns: columns.collect(), per_row: 1 };
    write_tables(&folder.path().join("mask.fits"), &Header::new(), &[table]).unwrap();
    Masks::read(&folder.path().join(format!("mask.fits{choice}")), None)
}

fn cut(degrees: f64) -> Mask {
    Mask::latitude_cut(Grid::ring(nside(16)), degrees).unwrap()
}

/// A function of the sine of latitude.
fn zonal(value: impl Fn(f32) -> f32) -> Vec<f32> {
    let grid = Grid::ring(nside(16));
    (0..grid.pixels()).map(|pixel| value(grid.vector(pixel)[2] as f32)).collect()
}

#[test]
fn a_mask_comes_from_the_column_that_is_meant() {
    let (narrow, wide, cmb) = (cut(10.0), cut(30.0), zonal(|z| 2e-4 * (9.0 * z).sin()));
    let (a, b) = (narrow.values(), wide.values());
    let planck = read(&[("I_STOKES", "K_CMB", &cmb), ("TMASK", "", a), ("PMASK", "", b)], "");
    assert_eq!(planck.unwrap(), Masks { temperature: narrow.clone(), polarization: wide.clone() });

    let several = [("GAL080", "", a), ("GAL050", "", b)];
    assert_eq!(read(&several, "").unwrap_err().kind(), ErrorKind::Unstated);
    assert_refused(read(&several, ""), "GAL080, GAL050");
    assert_refused(read(&several, ":GAL060"), "GAL080, GAL050");
    for (columns, choice) in [
        (several, ":gal050"),
        ([("TEMPERATURE", "mK", a), ("N_OBS", "counts", b)], ""),
        ([("TEMPERATURE", "mK", b), ("N_OBS", "counts", &[1.0; 3072])], ""),
        ([("I_STOKES", "", b), ("Q_STOKES", "", b)], ""),
        ([("EMPTY", "", &[0.0; 3072]), ("KEPT", "", b)], ""),
    ] {
        assert_eq!(read(&columns, choice).unwrap(), wide.clone().into(), "{}", columns[1].0);
    }
}

#[test]
fn weights_have_any_scale_and_a_sky_is_never_a_mask() {
    let depth = zonal(|z| (z.abs() - 0.2).max(0.0));
    let unit = read(&[("W", "", &depth)], "").unwrap().temperature;
    for scale in [1e-6, 4e3, 1e12] {
        let scaled: Vec<_> = depth.iter().map(|weight| scale * weight).collect();
        let got = read(&[("HITS", "", &scaled)], "").unwrap().temperature;
        assert!(got.values().iter().zip(unit.values()).all(|(a, b)| (a - b).abs() < 1e-6));
    }

    let cmb = zonal(|z| 2e-4 * (9.0 * z).sin());
    let galaxy = zonal(|z| 1.0 / (z * z + 1e-4));
    let band: Vec<_> = galaxy.iter().zip(&cmb).map(|(g, c)| 1e-6 * g + c).collect();
    for (unit, sky) in
        [("K_CMB", &cmb), ("", &cmb), ("", &band), ("MJy/sr", &galaxy), ("", &galaxy)]
    {
        assert_refused(read(&[("TEMPERATURE", unit, sky)], ""), "not a mask");
    }
    assert_refused(read(&[("TEMPERATURE", "mK", &band), ("N_OBS", "", &galaxy)], ""), "not a mask");
    assert_refused(Mask::from_weights(unit.grid(), cmb), "not a mask");
}

#[test]
fn a_pixel_is_kept_where_its_weight_is_above_the_ringing() {
    let grid = Grid::ring(nside(16));
    let ringing = |z: f32| if z.abs() < 0.3 { 1e-3 * (40.0 * z).cos().signum() } else { z.abs() };
    let kept = Mask::from_weights(grid, zonal(ringing)).unwrap().kept(grid).unwrap();
    assert!(kept.iter().zip(zonal(f32::abs)).all(|(&kept, z)| kept == (z >= 0.3)));

    let nested = Grid::new(nside(4), Ordering::Nested, Frame::Galactic).unwrap();
    let mut weights = vec![0.1; grid.pixels()];
    weights[5 * 16 + 3] = 0.0;
    let fine = Mask::new(grid.with_ordering(Ordering::Nested).unwrap(), weights).unwrap();
    assert!(fine.kept(nested).unwrap().iter().enumerate().all(|(at, &kept)| kept == (at != 5)));
}

#[test]
fn the_monopole_and_dipole_are_found_under_any_mask() {
    let grid = Grid::ring(nside(16));
    for mask in
        [cut(0.0), Mask::quijote(grid).unwrap(), Mask::new(grid, zonal(|z| z - 0.98)).unwrap()]
    {
        let value = |[x, _, z]: [f64; 3]| (100.0 + 30.0 * x - 40.0 * z) as f32;
        let mut t: Vec<_> = (0..grid.pixels()).map(|pixel| value(grid.vector(pixel))).collect();
        t[0] = f32::NAN;
        let fit = mask.remove_dipole(&mut t);
        assert!((fit.monopole - 100.0).abs() < 0.01 && (fit.amplitude() - 50.0).abs() < 0.01);
        assert!(t[1..].iter().all(|left| left.abs() < 0.02));
    }
}

#[test]
fn cuts_keep_the_area_and_the_places_that_they_should() {
    let grid = Grid::ring(nside(64));
    let sin = |degrees: f64| degrees.to_radians().sin();
    assert!((area(&Mask::latitude_cut(grid, 20.0).unwrap()) - (1.0 - sin(20.0))).abs() < 0.01);
    let quijote = Mask::quijote(grid).unwrap();
    assert!((area(&quijote) - (sin(70.0) - sin(6.0)) / 2.0).abs() < 1e-3);
    for (l, b, kept) in
        [(60.0, 75.0, 1.0), (90.0, 0.0, 1.0), (275.0, -75.0, 0.0), (123.0, 27.0, 0.0)]
    {
        let pixel = grid.pixel_at(f64::to_radians(90.0 - b), f64::to_radians(l));
        assert_eq!(quijote.values()[pixel], kept, "({l}, {b})");
    }
}

#[test]
fn masks_of_other_grids_are_converted_and_of_other_frames_refused() {
    let grid = |n, ordering, frame| Grid::new(nside(n), ordering, frame).unwrap();
    let ones = Mask::full(grid(64, Ordering::Nested, Frame::Galactic)).unwrap();
    assert_eq!(ones.fitted_to(Grid::ring(nside(4))).unwrap().values(), [1.0; 192]);
    let cut = Mask::quijote(Grid::ring(nside(32))).unwrap();
    let nested = cut.to_map().unwrap().into_ordering(Ordering::Nested).unwrap();
    assert_eq!(Mask::from_map(nested).unwrap(), cut);
    assert_eq!(ones.product(&cut).unwrap().fitted_to(cut.grid()).unwrap(), cut);
    assert!((area(&cut.fitted_to(Grid::ring(nside(12))).unwrap()) - area(&cut)).abs() < 5e-3);

    assert_refused(cut.fitted_to(grid(32, Ordering::Ring, Frame::Equatorial)), "frame");
    let south = Mask::declination_band(cut.grid(), -90.0..=0.0).unwrap();
    assert_refused(cut.product(&south), "empty");
    assert_refused(cut.apodize(Taper::C1, f64::NAN), "width");
}

#[test]
fn a_taper_follows_the_distance_to_the_nearest_cut_pixel() {
    for (seed, n, cut, degrees) in
        [(1, 8, 0.01, 30.0), (2, 11, 0.5, 9.0), (3, 2, 0.1, 60.0), (4, 12, 0.002, 40.0)]
    {
        let (grid, mut rng) = (Grid::ring(nside(n)), rng(seed));
        let vectors: Vec<_> = (0..grid.pixels()).map(|pixel| grid.vector(pixel)).collect();
        let keep = |v: &[f64; 3]| f32::from(v[0] + v[2] < 1.1 && !rng.random_bool(cut));
        let mask = Mask::new(grid, vectors.iter().map(keep).collect()).unwrap();
        let expected = |a: &[f64; 3]| {
            let zeros = vectors.iter().zip(mask.values()).filter(|(_, kept)| **kept == 0.0);
            let near = zeros.map(|(b, _)| 1.0 - (0..3).map(|i| a[i] * b[i]).sum::<f64>());
            let near = near.fold(2.0, f64::min).max(0.0);
            Taper::C2.profile((near / (1.0 - f64::to_radians(degrees).cos())).sqrt())
        };
        let expected: Vec<f64> = vectors.iter().map(expected).collect();
        let got = mask.apodize(Taper::C2, degrees).unwrap();
        assert_below(relative_error(got.values(), &expected), 1e-6, "taper");
    }
}

#[test]
#[ignore = "needs SKYSIEVE_NAMASTER_PYTHON"]
fn tapers_match_namaster_and_healpy() {
    let script = "
import healpy as hp, pymaster as nmt
x, y, z = hp.pix2vec(32, np.arange(12288))
mask = 1.0 * (abs(z + 0.3 * x) > 0.2) * (y < 0.97) * (z < 0.99)
show(mask)
for kind in ('C1', 'C2'): show(nmt.mask_apodization(mask, 6.0, kind))
# NaMaster's 'Smooth' also cuts pixels that its discs only touch, so the Gaussian is built here.
grown = mask.copy()
for p in np.flatnonzero(mask == 0): grown[hp.query_disc(32, (x[p], y[p], z[p]), np.radians(15))] = 0
show(mask * hp.smoothing(grown, sigma=np.radians(6)))";
    let rows = python("SKYSIEVE_NAMASTER_PYTHON", script);
    let mask =
        Mask::new(Grid::ring(nside(32)), rows[0].iter().map(|&v| v as f32).collect()).unwrap();
    for (taper, expected) in [Taper::C1, Taper::C2, Taper::Gaussian].into_iter().zip(&rows[1..]) {
        let got = mask.apodize(taper, 6.0).unwrap();
        assert_below(relative_error(got.values(), expected), 1e-3, &format!("{taper:?}"));
    }
}
