use std::ops::ControlFlow;

use ndarray::{Array2, Axis, array};
use sky::Instrument;

use super::*;
use crate::fit::{Device, Job, fit};
use crate::graph::Graph;
use crate::recipe::{BUILT_IN, Kind, Recipe};
use crate::reference::forward;

/// A built-in recipe, cut down to a fraction of a second.
fn small(name: &str) -> PixelRecipe {
    let Kind::Pixel(mut recipe) = Recipe::load(name).unwrap().kind else { panic!("{name}") };
    recipe.spectra = Counts { training: 2000, test: 4000 };
    let Settings { steps, batch, validation, .. } = &mut recipe.training;
    (*steps, *batch, *validation) = (30, 128, 500);
    *recipe
}

fn simulator(recipe: &PixelRecipe) -> Simulator {
    Simulator::new(recipe, &Instrument::load("wmap").unwrap(), &[], 7).unwrap()
}

/// The finished network and its validation loss.
fn train(recipe: &PixelRecipe) -> (Graph, f64) {
    let problem = Problem::new(&simulator(recipe)).unwrap();
    let job = Job {
        graph: &problem.start().unwrap(),
        biases: problem.biases(),
        settings: &recipe.training,
        source: &problem,
        identity: "",
        checkpoint: None,
        device: Device::default(),
    };
    let fitted = fit(job, &mut |_| ControlFlow::Continue(())).unwrap();
    (problem.finish(&fitted.graph).unwrap(), fitted.history[0].validation)
}

fn run(graph: &Graph, inputs: &Array2<f32>) -> Array2<f32> {
    let outputs = forward(graph, inputs.view().insert_axis(Axis(2)).insert_axis(Axis(3)));
    outputs.remove_axis(Axis(3)).remove_axis(Axis(2))
}

fn rms(values: &Array2<f32>) -> f32 {
    values.pow2().mean().unwrap().sqrt()
}

#[test]
fn every_built_in_recipe_carries_its_own_name() {
    for (name, _) in BUILT_IN {
        assert_eq!(Recipe::load(name).unwrap().name, *name);
    }
}

#[test]
fn the_three_sets_differ_and_each_repeats() {
    let simulator = simulator(&small("wmap-p"));
    let first = |set| simulator.simulate(set, 0.0).unwrap().inputs.row(0).to_vec();
    assert_eq!(first(Set::Test), first(Set::Test));
    assert_ne!(first(Set::Training), first(Set::Test));
    assert_ne!(first(Set::Training), first(Set::Validation));
    assert_ne!(first(Set::Validation), first(Set::Test));
}

#[test]
fn slope_scatter_has_the_rms_asked_for_and_changes_nothing_else() {
    let mut recipe = small("wmap-paper-nn-temp");
    recipe.cmb = Distribution::Rayleigh(0.0);
    recipe.noise.hits = sky::simulate::Range::fixed(1e16);
    let simulator = simulator(&recipe);
    let [plain, scattered] = [0.0, 0.4].map(|rms| simulator.simulate(Set::Test, rms).unwrap());
    assert_eq!(plain.draws, scattered.draws);
    assert_eq!(plain.inputs.column(0), scattered.inputs.column(0));
    let slope =
        (&scattered.inputs.column(2) / &plain.inputs.column(2)).ln() / (33.0f32 / 22.8).ln();
    assert!((slope.std(0.0) - 0.4).abs() < 0.02, "{}", slope.std(0.0));
}

#[test]
fn the_cmb_has_gain_one_or_zero_however_little_a_network_of_differences_is_trained() {
    for (name, gain) in [("wmap-t", 1.0), ("wmap-p", 1.0), ("wmap-dust", 0.0)] {
        let recipe = small(name);
        let (graph, _) = train(&recipe);
        let inputs = simulator(&recipe).simulate(Set::Test, 0.0).unwrap().inputs;
        let response = (run(&graph, &(&inputs + 100.0)) - run(&graph, &inputs)) / 100.0;
        assert!(rms(&(response - gain)) < 1e-3, "{name}");
    }
}

#[test]
fn a_scale_free_network_scales_with_its_input_and_its_sign() {
    let recipe = small("wmap-p");
    let (graph, _) = train(&recipe);
    let inputs = simulator(&recipe).simulate(Set::Test, 0.0).unwrap().inputs;
    let outputs = run(&graph, &inputs);
    assert!(rms(&(run(&graph, &(&inputs * -8.0)) / -8.0 - &outputs)) < 1e-5 * rms(&outputs));
}

#[test]
fn the_papers_network_has_81_parameters_and_the_loss_that_training_saw() {
    let recipe = small("wmap-paper-spin");
    let (graph, loss) = train(&recipe);
    assert_eq!(graph.parameters(), 81);
    let [training, validation] =
        [Set::Training, Set::Validation].map(|set| simulator(&recipe).simulate(set, 0.0).unwrap());
    let error = rms(&(run(&graph, &validation.inputs) - &validation.targets));
    assert!((error / rms(&training.targets) / loss.sqrt() as f32 - 1.0).abs() < 1e-3);
}

#[test]
fn the_statistics_tell_an_unbiased_estimator_from_a_shrunken_one() {
    // Least squares for CMB, synchrotron of index −3 and dust of index 2, which this sky has.
    let weights = array![-0.328, 0.540, 0.728, 0.342, -0.282];
    let simulator = simulator(&small("wmap-paper-spin"));
    let residuals = |gain: f32| {
        let estimate = |inputs: &[f32]| {
            let pixels = ndarray::aview1(inputs).into_shape_with_order((4000, 5, 2)).unwrap();
            Ok::<_, sky::Error>(pixels.outer_iter().flat_map(|x| weights.dot(&x) * gain).collect())
        };
        test_residuals(&simulator, 0.0, estimate).unwrap().remove(0)
    };
    let (unbiased, shrunken) = (residuals(1.0), residuals(0.5));
    assert!((unbiased.rms_uk / 71.1 - 1.0).abs() < 0.05, "{unbiased:?}");
    assert!(unbiased.skewness.abs() < 0.2 && unbiased.excess_kurtosis.abs() < 1.0);
    assert!(unbiased.correlations["cmb_q"].abs() < 0.05);
    assert!(!unbiased.correlations.contains_key("dust_index"), "it does not vary");
    assert!((shrunken.gain.unwrap() - 0.5).abs() < 0.01 && shrunken.correlations["cmb_q"] < -0.9);
}

#[test]
fn slips_in_a_recipe_are_named() {
    let text = Recipe::load("wmap-dust").unwrap().text;
    for (right, wrong, cause) in [
        ("format = 2", "format = 3\nnovelty = 1", "update Skysieve"),
        ("name = \"wmap-dust\"", "name = \"../up\"", "names files"),
        ("hidden", "hiden", "unknown field `hiden`"),
        ("index", "indx", "unexpected keys in table: indx"),
        ("rayleigh", "raleigh", "unknown variant `raleigh`"),
        ("\"leaky_relu\"", "\"tanh\"", "scale_free needs"),
        ("component = \"dust\"", "component = \"dusk\"", "no sky has a component \"dusk\""),
        (", band = \"W\"", "", "needs the band"),
    ] {
        assert!(text.contains(right), "{right}");
        let error =
            Recipe::parse(&text.replace(right, wrong), "mine.toml").unwrap_err().to_string();
        assert!(error.starts_with("mine.toml") && error.contains(cause), "{error}");
    }
}

#[test]
fn a_recipe_for_other_bands_is_refused() {
    let quijote = Instrument::load("quijote").unwrap();
    for (name, cause) in [("wmap-t", "written for 5 bands"), ("wmap-dust", "the bands are")] {
        let error = Simulator::new(&small(name), &quijote, &[], 0).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}
