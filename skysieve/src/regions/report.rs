//! The table, the plot and the text of fitted regions.

use std::fmt;

use sky::flat::{Measured, PowerLaw};

use super::{Regions, Row, Site};
use crate::plot::{Figure, Plot};
use crate::table::{Cell, Table};

/// The fitted quantities, in the order of [`Row::quantities`].
const QUANTITIES: [&str; 5] = ["A_EE", "alpha_EE", "A_BB", "alpha_BB", "ratio"];
/// The most patches that get a panel. More would be unreadable.
const PANELS: usize = 24;

impl Row {
    /// A_EE, α_EE, A_BB, α_BB and the ratio, where they could be measured.
    pub fn quantities(&self) -> [Option<Measured>; 5] {
        let Some(fit) = &self.fit else { return [None; 5] };
        [Some(fit.ee.amplitude), fit.ee.slope, Some(fit.bb.amplitude), fit.bb.slope, fit.ratio]
    }

    /// Why some quantities are absent, or `ok`.
    pub fn status(&self) -> &'static str {
        match self.fit.as_ref().map(|fit| (fit.ee.slope, fit.bb.slope)) {
            None => "not enough data",
            Some((Some(_), Some(_))) => "ok",
            Some((Some(_), None)) => "BB too faint for a slope",
            Some((None, Some(_))) => "EE too faint for a slope",
            Some((None, None)) => "too faint for slopes",
        }
    }
}

impl Regions {
    /// One row for each patch. What could not be measured is blank.
    pub fn table(&self) -> Table {
        let twins = QUANTITIES.into_iter().flat_map(|name| [name.into(), format!("{name}_err")]);
        let after = ["chi2_EE", "chi2_BB", "observed", "region", "status"].map(String::from);
        let mut table =
            Table::new(["lon".into(), "lat".into()].into_iter().chain(twins).chain(after));
        for row in &self.regions {
            let mut cells: Vec<Cell> = vec![row.site.centre.lon.into(), row.site.centre.lat.into()];
            for measured in row.quantities() {
                cells.extend([measured.map(|m| m.value).into(), measured.map(|m| m.error).into()]);
            }
            cells.push(row.fit.as_ref().map(|fit| fit.ee.chi_squared).into());
            cells.push(row.fit.as_ref().map(|fit| fit.bb.chi_squared).into());
            cells.extend([row.observed.into(), row.site.region.into(), row.status().into()]);
            table.push(cells);
        }
        table
    }

    /// A panel for each of the first 24 patches, with its bandpowers and the fitted laws.
    pub fn figure(&self) -> Figure {
        let panel = |row: &Row| {
            let titled = |title: &str| Plot::new(title, "ℓ", "C [µK²]");
            let Some(fit) = &row.fit else {
                return titled(&format!("{}: {}", row.site, row.status()));
            };
            let draw = |plot: Plot, (name, law): (&str, &PowerLaw)| {
                let (values, errors): (Vec<_>, Vec<_>) =
                    law.bandpowers.iter().map(|band| (band.value, band.error)).unzip();
                plot.reference("", &fit.ell, &law.model)
                    .error_bars(name, &fit.ell, &values, &errors)
            };
            // A logarithmic axis would hide the negative bandpowers of a noisy cross-spectrum.
            let bands = || fit.ee.bandpowers.iter().chain(&fit.bb.bandpowers);
            let plot = titled(&row.site.to_string());
            let plot = if bands().all(|band| band.value > 0.0) { plot.log_y() } else { plot };
            [("EE", &fit.ee), ("BB", &fit.bb)].into_iter().fold(plot, draw)
        };
        Figure::new(self.regions.iter().take(PANELS).map(panel), 4)
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.region {
            Some(number) => f.pad(&format!("region {number} {}", self.centre)),
            None => f.pad(&self.centre.to_string()),
        }
    }
}

impl fmt::Display for Regions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:22}", "patch")?;
        QUANTITIES.iter().try_for_each(|name| write!(f, "{name:>18}"))?;
        for row in &self.regions {
            write!(f, "\n{:22}", row.site)?;
            if row.fit.is_none() {
                write!(f, "   {}: {:.0}% observed", row.status(), 100.0 * row.observed)?;
                continue;
            }
            for measured in row.quantities() {
                write!(f, " {:>17}", measured.map_or("too faint".into(), rounded))?;
            }
        }
        writeln!(f)
    }
}

/// The value and its error, to the error's second digit.
pub fn rounded(Measured { value, error }: Measured) -> String {
    match 1.0 - error.log10().floor() {
        digits @ ..=5.0 => format!("{value:.0$} ± {error:.0$}", digits.max(0.0) as usize),
        _ => format!("{value:.1e} ± {error:.0e}"),
    }
}
