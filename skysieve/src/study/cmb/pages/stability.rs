//! Whether the spectra stay as they are when more of the Galaxy is cut.

use super::Pages;
use super::spectra::Agreement;
use crate::study::Report;
use crate::study::cmb::estimates::Checks;
use crate::study::cmb::measure::WIDER;

impl Pages<'_> {
    pub fn stability(&self, checks: &Checks, report: &mut Report) {
        report.heading("Stability under a wider mask");
        let Some(share) = checks.wider_share else {
            report.text("A wider mask would leave too little sky for these bins.");
            return report
                .finding("Stability under a wider mask was not tested: too little sky is left.");
        };
        report.value("wider_sky_fraction", share);
        let (zeros, mut agreement) =
            (vec![0.0; self.survey.bins.count()], Agreement::new(self.survey));
        let mut table =
            self.table(self.survey.pairs().map(|pair| (pair.to_string(), WIDER, pair.to_string())));
        for pair in self.survey.pairs() {
            let Some((wider, own)) = self.get(WIDER, pair).zip(self.get(self.headline(), pair))
            else {
                continue;
            };
            let shift = wider.less(own);
            agreement.add(pair, (WIDER, &shift), ("no change", &zeros));
            table = table.with_column(format!("{pair}_shift"), shift.values.clone());
            table = table.with_column(format!("{pair}_shift_err"), shift.errors());
        }
        let subject =
            format!("for the change under a wider mask, with {:.0}% of the sky", 100.0 * share);
        agreement.judge(&subject, "stability", report);
        report.text(format!(
            "The same map was measured again without the brightest of the sky that the mask keeps, \
             on {:.0}% of the sky's modes in place of {:.0}%. A foreground that is left in the map \
             would move the spectra by more than the simulations move.",
            100.0 * share,
            100.0 * self.survey.mask.sky_fraction()
        ));
        report.figure(
            "stability",
            "the change of each bin over the error of that change.",
            agreement.panels,
        );
        report.table("stability", "D_ℓ in µK² under the wider mask, and its change.", table);
    }
}
