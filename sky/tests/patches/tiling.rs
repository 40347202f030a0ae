//! Whole skies through overlapping patches.

use ndarray::Array2;
use sky::harmonics::Transform;
use sky::patch::{Cutter, Patch, Sampling, Tiling};
use sky::{Error, Map, Stokes, flat};

use crate::support::{Truth, polarized, ring};

fn tiling() -> Tiling {
    Tiling::new(flat::Grid::square(64, 27.5)).unwrap()
}

fn unchanged(map: &Map, patch: &Patch) -> sky::Result<Option<[Array2<f32>; 2]>> {
    let cut = Cutter::new(patch, map.grid(), Sampling::Average)?.polarization(map)?;
    Ok(Some([cut.q, cut.u]))
}

fn smooth_sky() -> Map {
    Truth { amplitude: 1.0, slope: -3.0, ratio: 0.5 }.sky(&Transform::new(ring(128).nside(), 20), 0)
}

#[test]
fn a_sky_comes_back_from_its_tiles_poles_included() {
    let sky = smooth_sky();
    let back =
        tiling().blend(sky.grid(), |_| true, |patch| unchanged(&sky, patch), |_| Ok(())).unwrap();
    for ((_, before), (_, after)) in sky.planes().zip(back.planes()) {
        let largest = before.iter().fold(0.0, |most: f32, value| most.max(value.abs()));
        assert!(before.iter().zip(after).all(|(a, b)| (a - b).abs() < 0.01 * largest));
    }
}

#[test]
fn tiles_of_any_size_leave_no_pixel_out() {
    for (side, pixel) in [(64, 27.5), (16, 20.0), (32, 160.0), (8, 100.0)] {
        let tiling = Tiling::new(flat::Grid::square(side, pixel)).unwrap();
        let ones = |_: &Patch| Ok::<_, Error>(Some([(); 2].map(|()| Array2::ones((side, side)))));
        assert_eq!(tiling.blend(ring(64), |_| true, ones, |_| Ok(())).unwrap().missing(), 0);
    }
}

#[test]
fn tiles_that_disagree_leave_no_step() {
    let sky = smooth_sky();
    let scaled = |patch: &Patch| {
        let factor = 1.0 + (patch.centre().lon + patch.centre().lat).sin() as f32 / 2.0;
        Ok::<_, Error>(unchanged(&sky, patch)?.map(|images| images.map(|image| image * factor)))
    };
    let [plain, uneven] = [false, true].map(|uneven| {
        let tile = |patch: &Patch| if uneven { scaled(patch) } else { unchanged(&sky, patch) };
        tiling().blend(sky.grid(), |_| true, tile, |_| Ok(())).unwrap()
    });
    let amplitude =
        |map: &Map, at: usize| map.planes().map(|(_, p)| p[at] * p[at]).sum::<f32>().sqrt();
    let factor = |at| amplitude(&uneven, at) / amplitude(&plain, at);
    // Factors differ by at most 1, so a step is at most the share of the total weight W that passes
    // from one tile to the next: δ·w′/W, for a move δ across a weight of slope w′. Between two tiles
    // on the equator that is 0.70° × 0.20/° / 1.15 = 0.12. It is largest at latitude 68.5°, where
    // the six tiles around the pole have spread furthest apart. There δ = 0.59° × cos 30° in a
    // tile's plane, w′ = 0.169/° and W = 0.51, which gives 0.17.
    for ring in sky.nside().rings() {
        for at in ring
            .pixels()
            .skip(1)
            .filter(|&at| amplitude(&plain, at).min(amplitude(&plain, at - 1)) > 20.0)
        {
            assert!((factor(at) - factor(at - 1)).abs() < 0.17, "{at}");
        }
    }
}

#[test]
fn unwanted_pixels_are_missing_and_threads_change_no_bit() {
    let sky = smooth_sky();
    let wanted = |pixel: usize| pixel < 50_000 && pixel != 777;
    let [one, three] = [1, 3].map(|threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        let blend =
            || tiling().blend(sky.grid(), wanted, |patch| unchanged(&sky, patch), |_| Ok(()));
        let q = pool.install(blend).unwrap().take(Stokes::Q).unwrap();
        assert!(q.iter().enumerate().all(|(pixel, q)| q.is_finite() == wanted(pixel)));
        q.into_iter().map(f32::to_bits).collect::<Vec<_>>()
    });
    assert!(one == three);
}

#[test]
fn every_processor_gives_these_bits() {
    let plane = |step: usize| (0..ring(64).pixels()).map(|at| (at * step % 1009) as f32).collect();
    let sky = polarized(ring(64), [plane(37), plane(101)]);
    let digests = [Sampling::Average, Sampling::Nearest].map(|sampling| {
        let tile = |patch: &Patch| {
            let cut = Cutter::new(patch, sky.grid(), sampling)?.polarization(&sky)?;
            Ok::<_, Error>(Some([cut.q, cut.u]))
        };
        let back = tiling().blend(sky.grid(), |at| at % 7 > 0, tile, |_| Ok(())).unwrap();
        let bits = back.planes().flat_map(|(_, values)| values).map(|value| value.to_bits());
        bits.fold(0_u64, |digest, bits| digest.wrapping_mul(1_000_003) ^ u64::from(bits))
    });
    assert_eq!(digests, [12_292_707_539_007_456_514, 7_462_049_774_302_980_727]);
}
