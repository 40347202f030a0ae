//! What is measured on data and on simulations together: noise, gains, error bars and null tests.

mod band_noise;
mod bandpowers;
mod cuts;
mod fields;
mod map_noise;
mod mixing;
mod patch_sky;
mod power_laws;
mod sources;
pub mod statistics;
mod wiener;

pub use band_noise::*;
pub use bandpowers::*;
pub use cuts::*;
pub use fields::*;
pub use map_noise::*;
pub use mixing::*;
pub use patch_sky::*;
pub use power_laws::*;
pub use sources::*;
pub use wiener::*;
