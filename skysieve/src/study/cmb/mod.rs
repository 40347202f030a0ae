//! The CMB's maps, spectra and tensor-to-scalar ratio, from the bands of any instrument.
//!
//! `given` opens or simulates the maps, and `survey` brings them to one beam under a mask and runs
//! the `methods` on them. `corrected` simulates skies like them, `estimates` turns those into error
//! bars, and the `pages` report it all. The WMAP study is another `Design` for the same steps.

pub(super) mod corrected;
mod estimates;
pub(super) mod given;
pub(super) mod measure;
pub(super) mod methods;
mod options;
pub(super) mod pages;
mod responses;
pub(super) mod survey;

use sky::Stokes;

use self::corrected::Corrected;
pub(super) use self::estimates::Estimates;
use self::given::Given;
use self::methods::{Method, Role};
pub use self::options::{Options, Planes};
use self::pages::Pages;
use super::{Opened, Report, Shared};
use crate::{Error, Progress, Result};

pub(super) const OUTPUTS: &str = "cmb.fits cmb_truth.fits map_cmb.fits map_nilc.fits map_ilc.fits \
    map_least_squares.fits synchrotron.fits dust.fits mask.fits spectra.csv errors.csv \
    covariance.csv joint_covariance.csv windows.csv null.csv stability.csv r.csv likelihood.csv \
    likelihood_bins.csv methods.csv weights.csv models.csv foregrounds.csv residuals.csv scatter.csv";

/// What sets one study of the CMB apart from another.
#[derive(Clone, Copy)]
pub(super) struct Design {
    pub title: &'static str,
    /// The instrument whose bands must all be given, if the study is of one.
    pub instrument: Option<&'static str>,
    /// The finest nside that is worked at by default, and the default number of simulations.
    pub nside: usize,
    pub simulations: usize,
    /// Whether the study is laid out for tensor modes: its bins narrow towards low ℓ, its simulated
    /// sky has B modes, and its nside follows the beam or `--nside`.
    pub for_tensors: bool,
    /// Its own methods for maps of these Stokes parameters.
    pub methods: fn(&[Stokes]) -> Result<Vec<Method>>,
    /// Ends the report.
    pub appendix: fn(&Pages<'_>, &mut Report) -> Result<()>,
}

pub(super) fn open(shared: &Shared, options: &Options, progress: &dyn Progress) -> Result<Opened> {
    if shared.as_published {
        let problem = "`--as-published` is for the papers' studies, wmap and quijote; leave it out";
        return Err(Error::invalid(problem));
    }
    let (nside, simulations) = if shared.quick { (64, 20) } else { (256, 100) };
    let design = Design {
        title: "The CMB's maps and spectra",
        instrument: None,
        nside,
        simulations,
        for_tensors: true,
        methods: |_| {
            Ok(vec![
                Method::load("cmb", Role::Headline, &["cmb"])?,
                Method::load("nilc", Role::Rival, &["nilc"])?,
            ])
        },
        appendix: |_, _| Ok(()),
    };
    design.open(shared, options, progress)
}

impl Design {
    pub fn open(
        self,
        shared: &Shared,
        options: &Options,
        progress: &dyn Progress,
    ) -> Result<Opened> {
        let given = Given::open(&self, shared, options, progress)?;
        Ok(Opened {
            inputs: given.files.clone(),
            analysis: Box::new(Corrected::new(self, given, shared, options, progress)?),
            simulations: shared.sims.unwrap_or(self.simulations),
            outputs: OUTPUTS,
        })
    }
}
