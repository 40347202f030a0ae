//! The [`TrainingTask`] of a patch network.

use sky::Stokes;
use trainer::fit::{Settings, Source};
use trainer::graph::{Graph, GraphError};
use trainer::patch::Problem;

use super::task::TrainingTask;
use crate::Card;
use crate::card::{Geometry, PatchLayout, Separation, Target};

impl TrainingTask for Problem {
    fn settings(&self) -> &Settings {
        &self.recipe().training
    }

    fn source(&self) -> &dyn Source {
        self
    }

    fn identity(&self) -> String {
        Problem::identity(self)
    }

    fn start(&self) -> Result<Graph, GraphError> {
        Problem::start(self)
    }

    fn biases(&self) -> bool {
        Problem::biases(self)
    }

    fn finish(&self, trained: &Graph) -> Result<Graph, GraphError> {
        Ok(trained.clone())
    }

    fn calibration(&self) -> Vec<f32> {
        Problem::calibration(self)
    }

    fn describe(&self, card: Card) -> Card {
        let recipe = self.recipe();
        let target = Target {
            component: "synchrotron".into(),
            ghz: Some(recipe.target_ghz),
            beam_arcmin: Some(recipe.target_beam_arcmin),
        };
        let layout = PatchLayout {
            size: recipe.size,
            pixel_arcmin: recipe.pixel_arcmin,
            encoding: recipe.network.encoding(),
        };
        let maps = Separation {
            geometry: Geometry::Patch(layout),
            ..Separation::new(self.instrument(), &[Stokes::Q, Stokes::U], target)
        };
        Card { maps: Some(maps), ..card }
    }

    /// All of the simulator's ranges, since the recipe on the card may leave some at their defaults.
    fn ranges(&self) -> toml::Table {
        let recipe = self.recipe();
        let ranges = toml::Value::try_from(&recipe.ranges).expect("ranges come from TOML");
        recipe.skies.is_empty().then(|| ("ranges".to_owned(), ranges)).into_iter().collect()
    }
}
