//! What a study of the CMB measures in a survey's bands: its depth, its sources, and the mix that
//! cancels its foregrounds.

use sky::analysis::statistics::mean;
use sky::analysis::{
    BandMaps, MapNoise, Observable, PolarizedSources, Teb, mean_product, relative_variance,
    weighted_sum,
};
use sky::harmonics::{Alm, Beam, Transform, pixel_window};
use sky::mask::Mask;
use sky::observation::ObservedBand;
use sky::simulate::{Frequency, Law, Stream};
use sky::{Grid, Instrument, Map, Nside, Observation, Stokes};

use crate::assert_near;

const P: Observable = Observable::Polarization;
const LAST: usize = 76;
const LMAX: usize = 90;

fn grid() -> Grid {
    Grid::ring(Nside::new(32).unwrap())
}

fn transform() -> Transform {
    Transform::new(grid().nside(), LMAX)
}

/// Q and U with one C_ℓ in E and in B.
fn field(name: &str, cl: impl Fn(f64) -> f64) -> Map {
    let cl: Vec<_> = (0..=LMAX).map(|ell| if ell < 2 { 0.0 } else { cl(ell as f64) }).collect();
    let mut stream = Stream::new(1, 0, name);
    let eb = Some([(); 2].map(|()| Alm::gaussian(&cl, &mut stream)));
    Teb { t: None, eb }.to_map(&transform(), |_, _| 1.0).unwrap()
}

/// LiteBIRD's bands at one `beam`: its noise, and some maps, each with its law from 100 GHz.
fn survey(beam: &Beam, sky: &[(Law, &Map)]) -> (Observation<'static>, MapNoise) {
    let instrument = Instrument::load("litebird").unwrap();
    let blank = field("none", |_| 0.0);
    let bands = instrument.bands.iter().map(|band| {
        let (beam, stokes) = (Some(beam.clone()), P.stokes().to_vec());
        (ObservedBand { own_beam: beam.clone(), beam, stokes, ..band.into() }, blank.clone())
    });
    let empty = Observation::from_maps(bands).unwrap();
    let noise = MapNoise::new([&empty, &empty], LMAX, &[grid().nside(); 15]).unwrap();
    let band = |(noise, band): (&Map, &sky::Band)| {
        let parts = sky.iter().map(|&(law, map)| (Frequency::Band(band).scale(law, 100.0), map));
        weighted_sum(parts.chain([(1.0, noise)])).unwrap()
    };
    let maps = noise.draw(1, 0).unwrap().iter().zip(&instrument.bands).map(band).collect();
    (empty.with_maps(maps).unwrap(), noise)
}

#[test]
fn a_map_of_noise_tells_its_variance_wherever_the_mask_keeps_it() {
    let variance = |pixel: usize| 1.0 + 0.6 * grid().vector(pixel)[0];
    let mut noise = field("noise", |ell| ell);
    for &stokes in P.stokes() {
        let pixels = noise.plane_mut(stokes).unwrap().iter_mut().enumerate();
        pixels.for_each(|(pixel, value)| *value *= variance(pixel).sqrt() as f32);
    }
    let mask = Mask::latitude_cut(grid(), 20.0).unwrap();
    let found = relative_variance(noise, P, &mask, (&transform(), LAST)).unwrap();
    let kept = (0..found.len()).filter(|&pixel| mask.values()[pixel] > 0.0);
    let errors: Vec<_> =
        kept.map(|pixel| f64::from(found[pixel]) / variance(pixel) - 1.0).collect();
    assert_near(mean(errors.iter().copied()), 0.0, 0.03);
    // 400 modes give 7%, and fewer lie beside the cut. An even model is off by 50%.
    assert_near(mean(errors.iter().map(|error| error * error)).sqrt(), 0.07, 0.04);
}

/// How much the constrained map keeps of the `foreground` of a survey, if it has the survey's `law`, and
/// if it has the CMB's.
fn kept_by_constrained_map(law: Law, foreground: &Map) -> [f64; 2] {
    let (observed, noise) = survey(&Beam::gaussian(60.0).unwrap(), &[(law, foreground)]);
    let (splits, mask) = ([observed.maps().unwrap()], Mask::full(grid()).unwrap());
    let draws = [1, 2].map(|number| vec![noise.draw(1, number).unwrap()]);
    let maps =
        BandMaps { bands: observed.bands(), splits: &splits, mask: &mask, last: LAST, lmax: LMAX };
    let calibration = maps.calibrate(&mut [noise], &draws).unwrap();
    [law, Law::Cmb].map(|law| {
        let band = |band: &ObservedBand| {
            let scale = Frequency::Band(band.description.as_ref().unwrap()).scale(law, 100.0);
            weighted_sum([(scale, foreground)]).unwrap()
        };
        let mixed = calibration.constrained(&Vec::from_iter(observed.bands().iter().map(band)));
        let product = |map: &Map| mean_product(map, foreground, P, &mask).unwrap();
        product(&mixed.unwrap().unwrap()) / product(foreground)
    })
}

/// The synchrotron is far above the noise at ℓ = 20, and below it at ℓ = 70.
#[test]
fn the_constrained_map_passes_the_cmb_and_cancels_a_foreground_that_fades_into_the_noise() {
    let synchrotron = field("synchrotron", |ell| 3.0 * ell.powi(-4));
    let [kept, cmb] = kept_by_constrained_map(Law::power(-3.0), &synchrotron);
    assert_near(cmb, Frequency::Ghz(100.0).scale(Law::Cmb, 100.0), 1e-4);
    assert_near(kept, 0.0, 0.02);
}

/// It is about twice the noise from ℓ = 38 on, where an ILC would keep a quarter of it.
#[test]
fn the_constrained_map_cancels_a_faint_foreground_that_only_small_scales_show() {
    let speckles = field("speckles", |ell| if ell < 38.0 { 0.0 } else { 5e-7 });
    assert_near(kept_by_constrained_map(Law::power(-3.0), &speckles)[0], 0.0, 0.08);
}

/// Each source lies on a corner of the search's pixels. One is beside the pole, and one in the plane.
#[test]
fn bright_sources_are_found_subtracted_and_cut_and_chance_peaks_imply_no_others() {
    let (beam, places) = (Beam::gaussian(180.0).unwrap(), [1, 3100, 6100, 10_500]);
    let mut q = vec![0.0; grid().pixels()];
    places.iter().for_each(|&pixel| q[pixel] = 200.0);
    let points = [(Stokes::Q, q), (Stokes::U, vec![0.0; grid().pixels()])];
    let sources = Teb::of(&Map::from_planes(grid(), points).unwrap(), &transform());
    let pixels = pixel_window(grid().nside(), LMAX, P.spin());
    let window = |ell: usize, _| beam.at(ell as f64, P.spin()) * pixels[ell];
    let sources = sources.to_map(&transform(), window).unwrap();
    let all = Mask::full(grid()).unwrap();
    let find = |observed: &Observation| {
        let (mut splits, stream) = ([observed.maps().unwrap()], &mut Stream::new(1, 0, "faint"));
        let found =
            PolarizedSources::subtract(observed, &mut splits, [&all, &all], [LAST, LMAX], stream);
        let [maps] = splits;
        (found.unwrap(), maps)
    };
    let (noise, with) = (survey(&beam, &[]).0, survey(&beam, &[(Law::source(-0.2), &sources)]).0);
    let chance = find(&noise).0;
    assert!(chance.count <= 1 && chance.unresolved_cl == 0.0);

    let (found, maps) = find(&with);
    let power = |lowest: &Map| {
        let left = weighted_sum([(1.0, lowest), (-1.0, &noise.map(0).unwrap())]).unwrap();
        mean_product(&left, &left, P, &all).unwrap()
    };
    assert!((4..=4 + chance.count).contains(&found.count), "{}", found.count);
    assert_near(power(&maps[0]) / power(&with.map(0).unwrap()), 0.0, 1e-4);
    let mask = found.without_remains(grid()).unwrap();
    assert!(places.iter().all(|&pixel| mask.values()[pixel] == 0.0) && mask.sky_fraction() > 0.95);
}
