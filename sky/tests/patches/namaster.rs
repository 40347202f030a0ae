//! Flat bandpowers against NaMaster's. Its E and B are the negative of ours, so T is negated.

use std::f64::consts::PI;

use ndarray::{Array2, ArrayView1};
use sky::fits::Fits;
use sky::flat::{Estimator, Grid, Purify, Setup};
use sky::spectra::{Bins, Mode, Pair};

use crate::support::{python, read_table, required};

/// Every bin counts, but one that passes through zero is held to a millionth of the largest, or to
/// a thousandth of the `chance` scatter that it would have without signal.
#[track_caller]
fn assert_matches(
    ours: &[f64],
    theirs: ArrayView1<f64>,
    chance: impl Fn(usize) -> f64,
    what: &str,
) {
    assert_eq!(ours.len(), theirs.len());
    let floor = 1e-3 * theirs.iter().fold(0.0, |most: f64, value| most.max(value.abs()));
    let scale = |bin: usize| theirs[bin].abs().max(floor).max(chance(bin));
    let errors = (0..ours.len()).map(|bin| (ours[bin] - theirs[bin]).abs() / scale(bin));
    let worst = errors.max_by(f64::total_cmp).unwrap();
    println!("{what}: {worst:.1e}");
    assert!(worst < 1e-3, "{what}: {ours:?} against {theirs}");
}

#[test]
#[ignore = "needs SKYSIEVE_DATA"]
fn the_six_flat_benchmarks_are_reproduced() {
    let folder = required("SKYSIEVE_DATA").join("namaster");
    let [maps, mask] =
        ["mps_flat.fits", "msk_flat.fits"].map(|f| Fits::open(folder.join(f)).unwrap());
    let pixel = |key| maps.hdus[0].header.number(key).unwrap().abs().to_radians();
    let grid = Grid { nx: 119, ny: 89, dx: pixel("CDELT1"), dy: pixel("CDELT2") };
    let image = |file: &Fits, at: usize| {
        Array2::from_shape_vec(grid.shape(), file.hdus[at].image().unwrap()).unwrap()
    };
    let (t, q, u) = (-image(&maps, 0), image(&maps, 1), image(&maps, 2));
    let bins = Bins::from_edges((0..=25).map(|k| f64::from(2 + 20 * k)).collect()).unwrap();

    for (name, purify) in [("np", Purify::Neither), ("yp", Purify::B)] {
        let setup = Setup { bins: bins.clone(), temperature: true, polarization: true, purify };
        let estimator = Estimator::new(grid, image(&mask, 0), setup, |_| [1.0; 2]).unwrap();
        let field = estimator.field(Some(t.view()), Some([q.view(), u.view()])).unwrap();
        let measured = estimator.bandpowers(&field, &field);
        // The benchmarks have this white noise taken out.
        let noise = estimator.decouple(&estimator.couple(|pair, _| match pair {
            Pair::TT => 1.1200824444e-8,
            Pair::EE | Pair::BB => 8.7814463643e-10,
            _ => 0.0,
        }));
        let columns = [("00", 1), ("22", 1), ("22", 4), ("02", 1), ("02", 2), ("22", 2)];
        for (pair, (spins, column)) in Pair::ALL.into_iter().zip(columns) {
            let expected = read_table(&folder.join(format!("bm_f_nc_{name}_c{spins}.txt")));
            let ours: Vec<_> =
                measured[&pair].iter().zip(&noise[&pair]).map(|(a, b)| a - b).collect();
            // NaMaster purifies as if pixels were square, and these are oblong by 3e-4. That shows
            // in the bins of a pure B that hold no signal.
            let chance = |bin: usize| {
                let auto = |mode| measured[&[Pair::TT, Pair::EE, Pair::BB][mode as usize]][bin];
                let ([one, other], edges) = (pair.modes(), &bins.edges()[bin..]);
                let (step_x, step_y) = grid.fundamental();
                let modes = PI * (edges[1].powi(2) - edges[0].powi(2)) / (step_x * step_y);
                let pure = purify == Purify::B && other == Mode::B;
                f64::from(pure) * ((auto(one) * auto(other)).abs() / modes).sqrt()
            };
            assert_matches(&ours, expected.column(column), chance, &format!("{name} {pair}"));
        }
    }
}

const FRESH_CASES: &str = r#"
import numpy as np, pymaster as nmt
rng = np.random.default_rng(3)
for case, (ny, nx, dy, dx) in enumerate([(48, 64, 0.008, 0.007), (45, 50, 0.009, 0.009), (64, 48, 0.008, 0.008)]):
    ell = np.hypot(*np.meshgrid(2 * np.pi * np.fft.fftfreq(nx, dx), 2 * np.pi * np.fft.fftfreq(ny, dy)))
    red = lambda: np.fft.ifft2(np.fft.fft2(rng.normal(size=(ny, nx))) * 80 / (ell + 20)).real
    shared = red()
    first = np.array([red() + shared for _ in range(3)])
    second = first + np.array([red() for _ in range(3)])
    y, x = np.mgrid[:ny, :nx]
    keep = (x > 1) & (x < nx - 2) & (y > 0) & (y < ny - 1) & (x + 2 * y > 30) & (np.hypot(x - 33, y - 20) > 2)
    mask = nmt.mask_apodization_flat(keep.astype(float), nx * dx, ny * dy, 3.0, ["C1", "C2", "C1"][case])
    np.savetxt(f"maps{case}", np.concatenate([mask, *first, *second]))
    edges = np.arange(5.0, 306, 30)
    bins, ells = nmt.NmtBinFlat(edges[:-1], edges[1:]), np.arange(0, 1000, 0.25)
    beam = np.array([ells, np.exp(-((ells / 300) ** 2))])
    for pure in range(3):
        def fields(m):
            return (nmt.NmtFieldFlat(nx * dx, ny * dy, mask, [m[0]], beam=beam),
                    nmt.NmtFieldFlat(nx * dx, ny * dy, mask, [m[1], m[2]], beam=beam, purify_b=pure > 0, purify_e=pure > 1))
        (t1, p1), (t2, p2) = fields(first), fields(second)
        cl = lambda a, b: nmt.compute_full_master_flat(a, b, bins)
        tp, pp = (cl(t1, p2) + cl(t2, p1)) / 2, cl(p1, p2)
        np.savetxt(f"cl{case}{pure}", [cl(t1, t2)[0], pp[0], pp[3], *tp, (pp[1] + pp[2]) / 2])
"#;

#[test]
#[ignore = "needs SKYSIEVE_NAMASTER_PYTHON"]
fn cross_spectra_with_a_beam_and_a_lopsided_mask_match_namaster() {
    let folder = tempfile::tempdir().unwrap();
    python("SKYSIEVE_NAMASTER_PYTHON", folder.path(), FRESH_CASES);
    let grids = [
        Grid { ny: 48, nx: 64, dy: 0.008, dx: 0.007 },
        Grid { ny: 45, nx: 50, dy: 0.009, dx: 0.009 },
        Grid { ny: 64, nx: 48, dy: 0.008, dx: 0.008 },
    ];
    let bins = Bins::from_edges((0..=10).map(|k| f64::from(5 + 30 * k)).collect()).unwrap();
    for (case, grid) in grids.into_iter().enumerate() {
        let maps = read_table(&folder.path().join(format!("maps{case}")));
        let maps: Vec<_> = maps.axis_chunks_iter(ndarray::Axis(0), grid.ny).collect();
        // NaMaster purifies as if pixels were square, so the oblong ones stay unpurified.
        let choices = [Purify::Neither, Purify::B, Purify::Both].into_iter().enumerate();
        for (pure, purify) in choices.take(if grid.dx == grid.dy { 3 } else { 1 }) {
            let setup = Setup { bins: bins.clone(), temperature: true, polarization: true, purify };
            let beam = |mode: &sky::flat::Mode| [(-(mode.ell / 300.0).powi(2)).exp(); 2];
            let estimator = Estimator::new(grid, maps[0].to_owned(), setup, beam).unwrap();
            let [first, second] = [1, 4].map(|t| {
                estimator.field(Some((-&maps[t]).view()), Some([maps[t + 1], maps[t + 2]])).unwrap()
            });
            let ours = estimator.bandpowers(&first, &second);
            let theirs = read_table(&folder.path().join(format!("cl{case}{pure}")));
            for (pair, theirs) in Pair::ALL.into_iter().zip(theirs.rows()) {
                assert_matches(
                    &ours[&pair],
                    theirs,
                    |_| 0.0,
                    &format!("case {case}, purify {purify:?}, {pair}"),
                );
            }
        }
    }
}
