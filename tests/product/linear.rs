//! `clean ilc`, `least-squares` and `wiener`, on skies whose truth is known.

use skysieve::sky::analysis::{Observable, mean_product, weighted_sum};
use skysieve::sky::fits::{Header, MapFile, ReadOptions, read_map, write_map};
use skysieve::sky::harmonics::{Beam, Smoothing, SmoothingOptions};
use skysieve::sky::mask::Mask;
use skysieve::sky::simulate::{Frequency, Planes, Settings, Simulator, SkyModel};
use skysieve::sky::{Instrument, Map, Nside, Ordering, Stokes};

use crate::support::{Scratch, data};

const T: Observable = Observable::Temperature;
const P: Observable = Observable::Polarization;

/// A sky in some bands that no instrument names, saved as `GHZ.fits` with FREQ and FWHM.
struct Survey {
    scratch: Scratch,
    simulator: Simulator,
    files: Vec<String>,
}

impl Survey {
    /// Each band is its frequency and beam, and has `noise` µK·arcmin.
    fn new(bands: &[(f64, f64)], noise: f64, model: &SkyModel, nside: usize) -> Self {
        let band = |(ghz, fwhm): &(f64, f64)| {
            format!(
                "[[band]]\nname = \"b{ghz}\"\nghz = {ghz}\nfwhm_arcmin = {fwhm}\n\
                 noise = {{ unit = \"uk_arcmin\", temperature = {noise}, polarization = {noise} }}\n"
            )
        };
        let text = format!("name = \"any\"\n{}", bands.iter().map(band).collect::<String>());
        let settings = Settings::new(Nside::new(nside).unwrap(), Planes::All);
        let simulator = Simulator::new(&Instrument::from_toml(&text).unwrap(), model, settings);
        let (scratch, simulator) = (Scratch::new(), simulator.unwrap());
        let save = |(at, &(ghz, fwhm)): (usize, &(f64, f64))| {
            let (sky, header) =
                (simulator.sky(1, 0), Header::new().with("FREQ", ghz, "[GHz]").with_beam(fwhm));
            let [first, second] = sky.halves(at).unwrap();
            for (end, map) in
                [("", sky.observed(at).unwrap()), ("_half1", first), ("_half2", second)]
            {
                write_map(&scratch.path(format!("{ghz}{end}.fits")), &map, &header).unwrap();
            }
            format!("{ghz}.fits")
        };
        let files = bands.iter().enumerate().map(save).collect();
        Self { scratch, simulator, files }
    }

    fn galaxy() -> Self {
        let bands = [
            (30.0, 200.0),
            (45.0, 160.0),
            (70.0, 130.0),
            (100.0, 120.0),
            (150.0, 120.0),
            (220.0, 120.0),
        ];
        Self::new(&bands, 3.0, &SkyModel::load("default").unwrap(), 64)
    }

    fn read(&self, name: &str) -> Map {
        read_map(self.scratch.path(name), &ReadOptions::default())
            .unwrap()
            .into_ordering(Ordering::Ring)
            .unwrap()
    }

    /// Rewrites a band's file, and keeps its frequency and beam.
    fn change(&self, name: &str, change: impl Fn(Map) -> Map) {
        let file = MapFile::open(self.scratch.path(name)).unwrap();
        let header = Header::new()
            .with("FREQ", file.ghz().unwrap(), "[GHz]")
            .with_beam(file.number("FWHM").unwrap() * 60.0);
        write_map(&self.scratch.path(name), &change(self.read(name)), &header).unwrap();
    }

    fn clean(&self, method: &str) -> Map {
        self.scratch.json(
            ["clean", method, "-o", "out.fits"]
                .into_iter()
                .chain(self.files.iter().map(String::as_str)),
        );
        self.read("out.fits")
    }

    /// A component at the beam that the output states.
    fn truth(&self, name: &str, ghz: f64) -> Map {
        let degrees = MapFile::open(self.scratch.path("out.fits")).unwrap().number("FWHM").unwrap();
        let beam = Beam::gaussian(60.0 * degrees).unwrap();
        self.simulator.sky(1, 0).truth(name, Frequency::Ghz(ghz), &beam).unwrap()
    }
}

/// The rms of a − b more than 20° from the Galactic plane.
fn distance(a: &Map, b: &Map, of: Observable) -> f64 {
    let difference = weighted_sum([(1.0, a), (-1.0, b)]).unwrap();
    mean_product(&difference, &difference, of, &Mask::latitude_cut(a.grid(), 20.0).unwrap())
        .unwrap()
        .sqrt()
}

#[test]
fn any_bands_give_the_cmb_at_the_stated_beam_whatever_their_zero_levels() {
    let survey = Survey::galaxy();
    // Five weights fitted to a few hundred modes take up √(5/300) of the CMB's 55 µK by chance.
    for method in ["least-squares", "ilc"] {
        let (cleaned, truth) = (survey.clean(method), survey.truth("cmb", 100.0));
        let errors = [T, P].map(|of| distance(&cleaned, &truth, of));
        println!("{method}: {errors:.3?} µK");
        assert!(errors[0] < 10.0 && errors[1] < 0.15, "{method}: {errors:?}");
    }
    let before = survey.read("out.fits");
    for (name, offset) in [("30.fits", -3000.0), ("70.fits", 20.0), ("100.fits", 500.0)] {
        survey.change(name, |mut map| {
            map.plane_mut(Stokes::T).unwrap().iter_mut().for_each(|value| *value += offset);
            map.into_ordering(Ordering::Nested).unwrap()
        });
    }
    assert!(distance(&survey.clean("ilc"), &before, T) < 0.05);
}

#[test]
fn a_pure_cmb_passes_unchanged() {
    let survey =
        Survey::new(&[(90.0, 180.0), (150.0, 180.0)], 1.0, &SkyModel::load("cmb").unwrap(), 32);
    let cmb = survey.simulator.sky(1, 0).signal(0);
    survey.files.iter().for_each(|name| survey.change(name, |_| cmb.clone()));
    let cleaned = survey.clean("ilc");
    assert!(distance(&cleaned, &cmb, T) < 0.02 && distance(&cleaned, &cmb, P) < 1e-5);
}

#[test]
fn partial_skies_and_bands_without_polarization_are_cleaned_where_they_have_data() {
    let survey = Survey::galaxy();
    let whole = survey.clean("ilc");
    let north = Mask::declination_band(whole.grid(), 0.0..=90.0).unwrap();
    for name in &survey.files {
        survey.change(name, |map| {
            let masked = map.planes().map(|(stokes, plane)| {
                (stokes, plane.iter().zip(north.values()).map(|(v, w)| v * w))
            });
            let kept = masked.filter(|(stokes, _)| *stokes == Stokes::T || name != "45.fits");
            kept.fold(Map::new(map.grid()), |map, (stokes, plane)| {
                map.with(stokes, plane.collect()).unwrap()
            })
        });
    }
    let mut partial = survey.clean("ilc");
    assert_eq!(partial.missing(), north.values().iter().filter(|&&weight| weight == 0.0).count());
    // A part of the sky does not tell the CMB's mean over it.
    let mut truth = survey.truth("cmb", 100.0);
    for map in [&mut partial, &mut truth] {
        north.remove_dipole(map.plane_mut(Stokes::T).unwrap());
    }
    let errors = [T, P].map(|of| distance(&partial, &truth, of));
    assert!(errors[0] < 14.0 && errors[1] < 0.2, "{errors:?}");
}

#[test]
fn halves_share_one_set_of_weights_and_threads_change_no_bit() {
    let mut survey = Survey::galaxy();
    let whole = survey.clean("ilc");
    let digest = |threads| {
        let words = ["clean", "ilc", "-o", "again.fits", "--threads", threads].into_iter();
        survey.scratch.json(words.chain(survey.files.iter().rev().map(String::as_str)))["digest"]
            .clone()
    };
    assert_eq!(digest("1"), digest("3"));
    survey.files = survey
        .files
        .iter()
        .flat_map(|name| ["_half1.", "_half2."].map(|end| name.replace('.', end)))
        .collect();
    assert!(distance(&survey.clean("ilc"), &whole, T) < 0.02);
    let [first, second] = ["out_half1.fits", "out_half2.fits"].map(|name| survey.read(name));
    let mean = weighted_sum([(0.5, &first), (0.5, &second)]).unwrap();
    assert!(
        distance(&mean, &survey.read("out.fits"), P) < 1e-4 && distance(&first, &second, P) > 0.01
    );
}

/// It must beat the best of all Gaussian smoothings of the lowest band, found with the truth.
#[test]
fn the_wiener_filter_finds_the_synchrotron_with_or_without_halves() {
    let bands = [(11.0, 120.0), (13.0, 120.0), (17.0, 100.0), (19.0, 100.0)];
    let mut survey = Survey::new(&bands, 8000.0, &SkyModel::known(11.0, 1.5, -3.0, 0.5), 64);
    let from_bands = survey.clean("wiener");
    let (truth, lowest) = (survey.truth("synchrotron", 11.0), survey.read("11.fits"));
    let smoothed = |arcmin| {
        let beam = Beam::gaussian(arcmin).unwrap();
        let smoothing =
            Smoothing::new(truth.nside(), &Beam::default(), &beam, SmoothingOptions::default());
        distance(&smoothing.unwrap().apply(&lowest).unwrap(), &truth, P)
    };
    let best =
        [120.0, 160.0, 200.0, 250.0, 320.0].map(smoothed).into_iter().fold(f64::NAN, f64::min);
    survey.files = survey
        .files
        .iter()
        .flat_map(|name| ["_half1.", "_half2."].map(|end| name.replace('.', end)))
        .collect();
    let errors = [from_bands, survey.clean("wiener")].map(|map| distance(&map, &truth, P) / best);
    assert!(errors.iter().all(|&error| error < 0.95), "{errors:?}");
    survey.scratch.refuses(["regions", "out.fits", "-o", "fit.csv"], &["filter"]);
}

#[test]
fn too_few_bands_are_refused_with_the_number_that_is_needed() {
    let survey = Survey::new(
        &[(90.0, 180.0), (100.0, 180.0)],
        10.0,
        &SkyModel::load("default").unwrap(),
        16,
    );
    let refuses = |line: &str, words: &[&str]| survey.scratch.refuses(line.split(' '), words);
    refuses("clean ilc 90.fits -o out.fits", &["too few bands", "2 bands of T"]);
    refuses(
        "clean least-squares 90.fits 100.fits -o out.fits",
        &["4 bands of T", "3 bands of Q and U"],
    );
    refuses("clean wiener 90.fits 100.fits -o out.fits", &["two halves"]);
}

#[test]
#[ignore = "needs SKYSIEVE_DATA and SKYSIEVE_PYTHON"]
fn the_ilc_of_the_real_wmap_maps_is_near_plancks_cmb() {
    let scratch = Scratch::new();
    let band = |band| {
        data(&format!("wmap/temperature_9yr_n128/wmap_band_smth_imap_r7_9yr_{band}_v5.fits"))
    };
    let words = ["clean", "ilc", "-o", "ilc.fits"].map(String::from).into_iter();
    scratch.json(words.chain(["K", "Ka", "Q", "V", "W"].map(band)));
    let printed = scratch.python(&format!(
        "import healpy as hp, numpy as np\n\
         smica, mask = (hp.read_map('{}/' + name + '_nside_128.fits') for name in ['map_smica', 'com_mask_cutoff_0.9'])\n\
         error = hp.remove_dipole(np.where(mask > 0, hp.read_map('ilc.fits') - smica, hp.UNSEEN))\n\
         print(error[mask > 0].std())",
        data("planck/cmb_2018_n128")
    ));
    println!("the ILC less SMICA, outside Planck's mask: {printed} µK");
    // An ILC that is fitted outside that same mask leaves 6.5 µK.
    assert!(printed.trim().parse::<f64>().unwrap() < 7.5);
}
