//! One random survey: an instrument, a sky, and the faults that real maps have.

use libm::{exp, pow};
use sky::instrument::{Knee, Noise, NoiseUnit, Scan, Survey};
use sky::observation::{Observation, ObservedBand};
use sky::simulate::{
    Cloud, Component, Law, Parameter, Planes, Settings, Simulator, SkyModel, Split, Stream,
};
use sky::units::cmb_per_rj;
use sky::{Band, Instrument, Map, Nside, Result, Stokes};

use super::NeedletRecipe;

/// A simulated observation, and the same without its CMB and noise.
pub struct Simulated {
    pub observation: Observation<'static>,
    /// Its weights state the noise truly, which the observation's may not.
    pub foregrounds: Observation<'static>,
}

/// Survey `number` of a seed.
pub fn simulate(recipe: &NeedletRecipe, seed: u64, number: u64) -> Result<Simulated> {
    let stream = &mut Stream::new(seed, number, "needlet survey");
    let coarseness = stream.uniform(pow(recipe.nside.high, -2.0), pow(recipe.nside.low, -2.0));
    let nside = Nside::new(16 * (pow(coarseness, -0.5) / 16.0).round() as usize)?;
    let instrument = instrument(recipe, nside, stream)?;
    let planes = if stream.chance(0.6) { Planes::Temperature } else { Planes::Polarization };
    let model = sky_model(recipe, &instrument, stream)?;
    let simulator = Simulator::new(&instrument, &model, Settings::new(nside, planes))?;
    let sky = simulator.sky(seed, number);

    let calibration = if stream.chance(0.4) { stream.log_uniform(2e-4, 3e-3) } else { 0.0 };
    let (noise_free, noise_unstated) = (stream.chance(0.04), stream.chance(0.15));
    let misstatement = if stream.chance(0.2) { stream.uniform(0.0, 0.7) } else { 0.0 };
    let (mut observed, mut foregrounds) = (Vec::new(), Vec::new());
    for (index, band) in instrument.bands.iter().enumerate() {
        let gain = 1.0 + calibration * stream.normal();
        let signal = sky.signal(index);
        let signal = combined(&signal, gain as f32, &signal, 0.0)?;
        let cmb = sky.truth("cmb", band.into(), simulator.beam(index))?;
        let foreground = combined(&signal, 1.0, &cmb, -1.0)?;
        let time = if noise_free { 1e6 } else { 1.0 };
        foregrounds.push((band.into(), simulator.noise().with_weights(foreground, index, time)?));

        let noisy = sky.splits(index, &signal, &[Split::Whole])?.remove(0);
        // Either way the footprint is the survey's, and the weights are left behind.
        let map = combined(if noise_free { &signal } else { &noisy }, 1.0, &noisy, 0.0)?;
        observed.push(if noise_unstated {
            (ObservedBand { description: None, ..band.into() }, map)
        } else {
            let time = exp(misstatement * (1.0 + stream.normal())) as f32;
            (band.into(), simulator.noise().with_weights(map, index, time)?)
        });
    }
    Ok(Simulated {
        observation: Observation::from_maps(observed)?,
        foregrounds: Observation::from_maps(foregrounds)?,
    })
}

/// a·first + b·second, without weights.
fn combined(first: &Map, a: f32, second: &Map, b: f32) -> Result<Map> {
    first.planes().try_fold(Map::new(first.grid()), |map, (stokes, plane): (Stokes, _)| {
        let sums = plane.iter().zip(second.require(stokes)?).map(|(x, y)| a * x + b * y);
        map.with(stokes, sums.collect())
    })
}

/// Bands spread over a random span of frequencies, with beams about two pixels wide.
fn instrument(recipe: &NeedletRecipe, nside: Nside, stream: &mut Stream) -> Result<Instrument> {
    let template = Instrument::load("litebird")?;
    let count = recipe.bands.draw_log(stream).round() as usize;
    let lowest = stream.log_uniform(12.0, 70.0);
    let highest = stream.log_uniform((3.0 * lowest).max(90.0), 900.0);
    let best_ghz = stream.log_uniform(lowest.max(40.0), highest.min(200.0));
    let level = recipe.noise_uk_arcmin.draw_log(stream);
    let (rise, scatter) = (stream.uniform(0.0, 1.5), stream.uniform(0.0, 0.5));
    let beam = 120.0 * nside.pixel_size().to_degrees() * stream.uniform(0.5, 1.1);
    let diffraction = stream.uniform(0.0, 0.6);
    let knee = Knee { ell: stream.uniform(5.0, 80.0), slope: stream.uniform(1.0, 3.0) };
    let knee = stream.chance(0.2).then_some(knee);
    let band = |index: usize| {
        let place = (index as f64 + stream.uniform(-0.3, 0.3)) / (count - 1) as f64;
        let ghz = (lowest * pow(highest / lowest, place)).min(999.0);
        // Noise rises away from the best band, and with the CMB's fading beyond 200 GHz.
        let away = pow((ghz / best_ghz).max(best_ghz / ghz), rise);
        let noise = level * away * cmb_per_rj(ghz).sqrt() * exp(scatter * stream.normal());
        Band {
            name: format!("b{index}"),
            patterns: Vec::new(),
            ghz,
            fwhm_arcmin: beam * pow(ghz / best_ghz, -diffraction).min(1.8),
            noise: Noise {
                unit: NoiseUnit::UkArcmin,
                temperature: noise,
                polarization: noise,
                temperature_knee: knee,
                polarization_knee: knee,
                shared: None,
            },
            ..template.bands[0].clone()
        }
    };
    let bands = (0..count).map(band).collect();
    let south = stream.uniform(-90.0, 20.0);
    let strip = [south, (south + stream.uniform(20.0, 120.0)).min(90.0)];
    let survey = Survey {
        scan: if stream.chance(0.5) { Scan::Wmap } else { Scan::Uniform },
        declinations: vec![if stream.chance(0.2) { strip } else { [-90.0, 90.0] }],
        ..Survey::default()
    };
    Ok(Instrument { name: "random".into(), survey, bands, ..template })
}

/// The default sky's kinds of emission, with random strengths, spectra and shapes, and perhaps a
/// second kind of dust, a second kind of synchrotron and a spectral line.
fn sky_model(
    recipe: &NeedletRecipe,
    instrument: &Instrument,
    stream: &mut Stream,
) -> Result<SkyModel> {
    let mut model = SkyModel::load("default")?;
    for (copy, of) in [("cold-dust", "dust"), ("hard-synchrotron", "synchrotron"), ("line", "dust")]
    {
        if stream.chance(0.35) {
            let mut component = model.components[of].clone();
            if copy == "line" {
                let band = stream.uniform(0.0, instrument.bands.len() as f64) as usize;
                component.ghz = instrument.bands[band].ghz;
                component.law = Law::Power { index: 0.0.into(), curvature: (-2.0).into() };
            }
            scale(
                &mut component,
                stream.log_uniform(0.01, 0.5) * if copy == "line" { 0.2 } else { 1.0 },
            );
            model.components.insert(copy.into(), component);
        }
    }
    for (_, component) in model.components.iter_mut().filter(|(name, _)| *name != "line") {
        let variation = recipe.variation.draw(stream);
        let mut vary = |mean: f64, shift: f64, scatter: f64| Parameter::Gaussian {
            mean: mean + stream.uniform(-shift, shift),
            scatter: variation * scatter * stream.uniform(0.0, 1.0) + 1e-6,
        };
        component.law = match component.law {
            Law::Cmb => Law::Cmb,
            Law::Power { .. } if component.polarization.is_none() => {
                Law::Power { index: vary(-2.14, 0.03, 0.01), curvature: 0.0.into() }
            }
            Law::Power { .. } => {
                Law::Power { index: vary(-3.0, 0.4, 0.12), curvature: vary(-0.04, 0.06, 0.01) }
            }
            Law::Dust { .. } => {
                Law::Dust { index: vary(1.6, 0.3, 0.07), kelvin: vary(19.0, 5.0, 1.5) }
            }
            Law::Ame { .. } => Law::Ame { peak_ghz: vary(25.0, 8.0, 2.0) },
        };
    }
    for component in model.components.values_mut() {
        reshape(component, stream);
        scale(component, recipe.brightness.draw_log(stream));
    }
    if let Some(sources) = &mut model.sources {
        sources.counts *= stream.log_uniform(0.01, 3.0);
    }
    if let Some(cmb) = &mut model.cmb {
        cmb.r = stream.log_uniform(1e-4, 0.1);
    }
    Ok(model)
}

/// Moves and resizes a component's clouds, adds some, and changes how clumpy it is.
fn reshape(component: &mut Component, stream: &mut Stream) {
    if let Some(intensity) = &mut component.intensity {
        intensity.thickness *= stream.log_uniform(0.5, 2.0);
        intensity.clumping = stream.uniform(0.15, 1.2);
        intensity.clumping_ell = stream.log_uniform(2.0, 40.0);
        intensity.shared = stream.uniform(0.0, 1.0);
        for cloud in &mut intensity.clouds {
            cloud.at[0] = stream.uniform(0.0, 360.0);
            cloud.size = cloud.size.map(|size| size * stream.log_uniform(0.5, 2.0));
        }
        for _ in 0..stream.count(6.0) {
            intensity.clouds.push(Cloud {
                at: [stream.uniform(0.0, 360.0), (20.0 * stream.normal()).clamp(-80.0, 80.0)],
                size: [(); 2].map(|()| stream.log_uniform(0.4, 8.0)),
                peak: intensity.pole * stream.log_uniform(3.0, 300.0),
            });
        }
    }
    if let Some(polarization) = &mut component.polarization {
        polarization.slope = stream.uniform(-3.2, -2.2);
        polarization.b_slope = None;
        polarization.b_over_e = stream.uniform(0.2, 1.0);
        polarization.follows = stream.uniform(0.3, 1.0);
        polarization.modulation = stream.uniform(0.0, 1.0);
    }
}

/// Multiplies a component's brightness.
fn scale(component: &mut Component, factor: f64) {
    if let Some(intensity) = &mut component.intensity {
        intensity.pole *= factor;
        intensity.clouds.iter_mut().for_each(|cloud| cloud.peak *= factor);
        intensity.loops.iter_mut().for_each(|ring| ring.peak *= factor);
    }
    if let Some(polarization) = &mut component.polarization {
        polarization.amplitude *= factor * factor;
    }
}
