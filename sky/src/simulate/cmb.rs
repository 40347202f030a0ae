//! The CMB's theoretical spectrum.

use std::f64::consts::TAU;

/// A table of D_ℓ in µK²: TT, EE, BB and TE.
#[derive(Clone, Debug, PartialEq)]
pub struct CmbSpectrum {
    /// Rows of ℓ, TT, EE, BB, TE, by rising ℓ.
    rows: Vec<[f64; 5]>,
}

impl CmbSpectrum {
    /// Lensed ΛCDM without tensors for the Planck 2018 parameters, up to ℓ = 4100.
    pub fn built_in() -> Self {
        let lines = include_str!("../../data/cmb_spectrum.txt").lines();
        let row = |line: &str| {
            let mut cells = line.split(' ').map(|cell| cell.parse().expect("a number"));
            std::array::from_fn(|_| cells.next().expect("five columns"))
        };
        Self { rows: lines.filter(|line| !line.starts_with('#')).map(row).collect() }
    }

    /// C_ℓ of TT, EE, BB and TE in µK² sr, interpolated between rows and zero outside them.
    pub fn at(&self, ell: f64) -> [f64; 4] {
        let above = self.rows.partition_point(|row| row[0] < ell);
        let Some(high) = self.rows.get(above).filter(|_| ell >= self.rows[0][0].max(2.0)) else {
            return [0.0; 4];
        };
        let low = &self.rows[above.saturating_sub(1)];
        let share = if above == 0 { 0.0 } else { (ell - low[0]) / (high[0] - low[0]) };
        let scale = TAU / (ell * (ell + 1.0));
        [1, 2, 3, 4].map(|column| (low[column] + share * (high[column] - low[column])) * scale)
    }
}
