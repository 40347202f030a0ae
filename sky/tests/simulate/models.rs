use sky::fits::{Header, write_map};
use sky::harmonics::Beam;
use sky::simulate::{BUILT_IN_SKIES, Emission, Frequency, Planes, Simulator, SkyModel};
use sky::{Frame, Grid, Map, Nside, Ordering, Stokes};

use crate::{assert_near, instrument, mean, plane, settings};

#[test]
fn built_in_models_survive_being_written_out() {
    for (name, _) in BUILT_IN_SKIES {
        let model = SkyModel::load(name).unwrap();
        assert_eq!(SkyModel::from_toml(&model.to_toml().unwrap()).unwrap(), model);
    }
}

#[test]
fn a_law_of_another_kind_replaces_the_base_one() {
    let text = "base = 'default'\ncomponent.dust.law.power.index = 2";
    let law = SkyModel::from_toml(text).unwrap().components["dust"].law.clone();
    assert_eq!(law, Emission::Power { index: 2.0.into(), curvature: 0.0.into() });
}

#[test]
fn slips_in_a_model_are_named() {
    for (line, cause) in [
        ("sorces.counts = 1", "unknown field `sorces`"),
        ("cmb.bmodes = false", "unknown field `bmodes`"),
        ("component.dust.polarization.slop = -2", "unknown field `slop`"),
        ("component.dust.law.dust.index.scater = 1", "unknown field `scater`"),
        ("component.duts.ghz = 353", "component.duts"),
        ("component.dust.ghz = 353000", "ghz is 353000"),
        ("component.dust.intensity.pole = nan", "pole is NaN"),
        ("sources.faintest_jy = 1e-4", "number of sources"),
        ("without = ['dust']", "aligned with \"dust\""),
        ("without = ['dusty']", "dusty"),
        ("format = 2", "newer"),
    ] {
        let error = SkyModel::from_toml(&format!("base = 'default'\n{line}")).unwrap_err();
        assert!(error.to_string().contains(cause), "{line}: {error}");
    }
}

/// A sky whose synchrotron and CMB both come from a file of `value`, beside the model's file.
fn with_template(value: f32, frame: Frame, header: Header) -> sky::Result<Simulator> {
    let folder = tempfile::tempdir().unwrap();
    let grid = Grid::new(Nside::new(16)?, Ordering::Nested, frame)?;
    let map = Map::new(grid).with(Stokes::T, vec![value; grid.pixels()])?;
    write_map(&folder.path().join("map.fits"), &map, &header)?;
    let text = "base = 'default'\ncmb.template.file = 'map.fits'\n[component.synchrotron]\n\
                template.file = 'map.fits'\nlaw.power.index.scatter = 0";
    std::fs::write(folder.path().join("sky.toml"), text).unwrap();
    let model = SkyModel::load(folder.path().join("sky.toml"))?;
    Simulator::new(&instrument("wmap"), &model, settings(8, Planes::All))
}

#[test]
fn templates_take_the_place_of_components() {
    let simulator = with_template(100.0, Frame::Galactic, Header::new()).unwrap();
    assert!(simulator.notes().iter().any(|note| note.contains("taken as zero")));
    let level = |name| {
        let map = simulator.sky(0, 0).truth(name, Frequency::Ghz(93.5), &Beam::default()).unwrap();
        mean(plane(&map, Stokes::T))
    };
    assert_near(level("cmb"), 100.0, 1e-4);
    assert_near(
        level("synchrotron"),
        100.0 * f64::powf(93.5 / 23.0, -3.1) * 1.24732 / 1.0137,
        1e-3,
    );
}

#[test]
fn a_template_that_would_mislead_is_refused() {
    for (value, frame, header, cause) in [
        (f32::NAN, Frame::Galactic, Header::new(), "whole sky"),
        (1.0, Frame::Equatorial, Header::new(), "rotate it to Galactic"),
        (1.0, Frame::Galactic, Header::new().with("FREQ", "30 GHz", ""), "ghz = 23"),
    ] {
        let error = with_template(value, frame, header).err().unwrap().to_string();
        assert!(error.contains("map.fits") && error.contains(cause), "{error}");
    }
}

#[test]
fn a_parameter_may_be_a_range_and_every_form_is_written_back() {
    let text = "base = 'default'\n[component.dust]\nlaw.dust.index = [1.4, 1.7]";
    let model = SkyModel::from_toml(text).unwrap();
    assert_eq!(SkyModel::from_toml(&model.to_toml().unwrap()).unwrap(), model);
    let error = SkyModel::from_toml(&text.replace("1.7", "17")).unwrap_err().to_string();
    assert!(error.contains("index is 17"), "{error}");
}

#[test]
fn a_sky_file_written_by_version_0_1_opens() {
    let stored = SkyModel::from_toml(include_str!("../../../tests/stored/curved-sky.toml"));
    assert_eq!(stored.unwrap(), SkyModel::load("curved").unwrap());
}

#[test]
fn r_adds_the_recombination_bump_to_bb() {
    let model = SkyModel::from_toml("cmb = { r = 0.5, b_modes = false }").unwrap();
    let nside = sky::Nside::new(64).unwrap();
    let settings = sky::simulate::Settings::new(nside, Planes::Polarization);
    let settings = sky::simulate::Settings { pixel_window: false, ..settings };
    let litebird = sky::Instrument::load("litebird").unwrap();
    let simulator = Simulator::new(&litebird, &model, settings).unwrap();
    let map = simulator.sky(1, 0).truth("cmb", Frequency::Ghz(100.0), &Default::default()).unwrap();
    let [q, u] = [sky::Stokes::Q, sky::Stokes::U].map(|stokes| map.plane(stokes).unwrap());
    let [_, b] = sky::harmonics::Transform::new(nside, 191).analyze_polarization(q, u, 1);
    let bb = b.spectrum();
    let dl = (70..90).map(|ell| bb[ell] * (ell * (ell + 1)) as f64 / std::f64::consts::TAU);
    // The bump of r = 1 is 0.065 µK² high, and these 3,200 modes scatter by 2.5%.
    assert!((dl.sum::<f64>() / 20.0 / (0.5 * 0.065) - 1.0).abs() < 0.08);
}
