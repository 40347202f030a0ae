//! The ranges that each patch's sky and noise are drawn from.

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::simulate::{Range, SourceCounts, Stream, within};

/// Declares each range once, with its default, its limits and how it is drawn.
macro_rules! ranges {
    ($($(#[$doc:meta])* $name:ident: $draw:ident($low:expr, $high:expr) in $limits:expr;)*) => {
        /// What varies from patch to patch. The defaults span the real sky from pole to plane.
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct PatchRanges {
            $($(#[$doc])* pub $name: Range,)*
            /// The share of patches crossed by a bright ridge, like the Galactic plane or a spur.
            pub ridges: f64,
            /// The share of patches crossed by an edge of the footprint.
            pub edges: f64,
            /// The share of patches with unobserved holes.
            pub holes: f64,
            /// The share of patches whose bands are smoothed to the target's beam, noise and all.
            pub smoothed: f64,
            /// Whether the CMB is added.
            pub cmb: bool,
            /// The radio sources.
            pub sources: SourceCounts,
        }

        /// The values drawn for one patch.
        #[derive(Clone, Copy, Debug, PartialEq, Serialize)]
        pub struct PatchParameters {
            $($(#[$doc])* pub $name: f64,)*
            /// Whether a ridge crosses the patch.
            pub ridge: bool,
            /// Whether an edge of the footprint does.
            pub edge: bool,
            /// Whether it has holes.
            pub holes: bool,
            /// Whether the bands are smoothed to the target's beam.
            pub smoothed: bool,
        }

        impl Default for PatchRanges {
            fn default() -> Self {
                Self {
                    $($name: Range::new($low, $high),)*
                    ridges: 0.25,
                    edges: 0.3,
                    holes: 0.15,
                    smoothed: 0.0,
                    cmb: true,
                    sources: SourceCounts::default(),
                }
            }
        }

        impl PatchRanges {
            pub(super) fn draw(&self, stream: &mut Stream) -> PatchParameters {
                PatchParameters {
                    $($name: self.$name.$draw(stream),)*
                    ridge: stream.chance(self.ridges),
                    edge: stream.chance(self.edges),
                    holes: stream.chance(self.holes),
                    smoothed: stream.chance(self.smoothed),
                }
            }

            /// Refuses ranges that describe no sky.
            pub fn check(&self) -> Result<()> {
                $(for value in [self.$name.low, self.$name.high] {
                    within(stringify!($name), value, *$limits.start(), *$limits.end())?;
                })*
                within("ridges", self.ridges, 0.0, 1.0)?;
                within("edges", self.edges, 0.0, 1.0)?;
                within("holes", self.holes, 0.0, 1.0)?;
                within("smoothed", self.smoothed, 0.0, 1.0)?;
                self.sources.check()
            }
        }
    };
}

ranges! {
    /// Synchrotron C_ℓ^EE at ℓ = 80 and the target frequency, in µK² sr (log-uniform).
    amplitude: draw_log(0.01, 50.0) in 0.0..=1e9;
    /// α in C_ℓ^EE ∝ ℓ^α.
    slope: draw(-3.8, -1.9) in -6.0..=1.0;
    /// α of BB minus α of EE.
    slope_difference: draw(-0.3, 0.3) in -3.0..=3.0;
    /// BB over EE at ℓ = 80 (log-uniform).
    b_over_e: draw_log(0.08, 1.2) in 0.0..=100.0;
    /// The multipole below which the spectrum is level (log-uniform).
    turnover: draw_log(3.0, 20.0) in 2.0..=1000.0;
    /// The mean spectral index β at the target frequency.
    index: draw(-3.5, -2.6) in -6.0..=3.0;
    /// The rms of β across the sky.
    index_scatter: draw(0.0, 0.2) in 0.0..=0.5;
    /// The curvature of the frequency spectrum.
    curvature: draw(-0.15, 0.05) in -1.0..=1.0;
    /// The rms of the logarithm of the brightness that multiplies the sky; 0 is Gaussian.
    modulation: draw(0.0, 1.0) in 0.0..=3.0;
    /// The multipole above which that brightness has no structure (log-uniform).
    modulation_ell: draw_log(12.0, 80.0) in 5.0..=2000.0;
    /// A ridge's brightness over its surroundings' (log-uniform).
    ridge_height: draw_log(1.5, 20.0) in 0.0..=1000.0;
    /// A ridge's half width in degrees (log-uniform).
    ridge_degrees: draw_log(0.7, 5.0) in 0.01..=90.0;
    /// Dust C_ℓ^EE at ℓ = 80 and 353 GHz, in µK_RJ² sr (log-uniform).
    dust: draw_log(1e-4, 0.5) in 0.0..=1e6;
    /// Polarized AME at 22.8 GHz over polarized dust at 353 GHz, both in µK_RJ.
    ame: draw(0.0, 0.4) in 0.0..=100.0;
    /// A factor on the widths of all beams, the target's too: a projection stretches them.
    stretch: draw(1.0, 1.04) in 0.5..=2.0;
    /// A factor on the instrument's noise rms (log-uniform).
    noise: draw_log(0.5, 2.0) in 1e-6..=1e3;
    /// The rms of the logarithm of a further factor for each band.
    band_scatter: draw(0.0, 0.2) in 0.0..=2.0;
    /// The rms of the logarithm of the noise level across the patch.
    unevenness: draw(0.0, 0.4) in 0.0..=2.0;
    /// A factor on the instrument's 1/f power.
    one_over_f: draw(0.0, 1.5) in 0.0..=100.0;
    /// A factor on the instrument's correlations between bands.
    correlation: draw(0.0, 1.5) in 0.0..=10.0;
    /// The true noise rms over the one that the weights state (log-uniform).
    weight_error: draw_log(0.9, 1.1) in 0.1..=10.0;
}

impl PatchRanges {
    /// Gaussian synchrotron of one spectrum and nothing else, under even noise at the
    /// instrument's level, 1/f and correlations included.
    pub fn known(amplitude: f64, slope: f64, b_over_e: f64) -> Self {
        let (zero, one) = (Range::fixed(0.0), Range::fixed(1.0));
        Self {
            amplitude: Range::fixed(amplitude),
            slope: Range::fixed(slope),
            slope_difference: zero,
            b_over_e: Range::fixed(b_over_e),
            turnover: Range::fixed(10.0),
            index: Range::fixed(-3.1),
            index_scatter: zero,
            curvature: zero,
            modulation: zero,
            dust: zero,
            stretch: one,
            noise: one,
            band_scatter: zero,
            unevenness: zero,
            one_over_f: one,
            correlation: one,
            weight_error: one,
            ridges: 0.0,
            edges: 0.0,
            holes: 0.0,
            cmb: false,
            sources: SourceCounts { counts: 0.0, ..SourceCounts::default() },
            ..Self::default()
        }
    }
}
