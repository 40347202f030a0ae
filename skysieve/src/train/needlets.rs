//! The [`TrainingTask`] of the needlet separator's perceptron.

use trainer::fit::{Settings, Source};
use trainer::graph::{Graph, GraphError};
use trainer::needlet::Problem;

use super::task::TrainingTask;
use crate::Card;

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
        true
    }

    fn finish(&self, trained: &Graph) -> Result<Graph, GraphError> {
        Ok(trained.clone())
    }

    fn calibration(&self) -> Vec<f32> {
        Problem::calibration(self)
    }

    fn describe(&self, card: Card) -> Card {
        Card { needlets: true, ..card }
    }

    /// The recipe on the card has them all.
    fn ranges(&self) -> toml::Table {
        toml::Table::new()
    }
}
