use rand::RngExt;
use sky::mask::{Mask, Taper};
use sky::{Frame, Grid, Ordering};

use crate::support::*;

fn area(mask: &Mask) -> f64 {
    mask.values().iter().map(|&value| f64::from(value)).sum::<f64>() / mask.values().len() as f64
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
