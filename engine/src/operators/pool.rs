//! The largest and the mean of a window.

use super::{ACROSS, At, Operands, Operator, Site, Timing, Traits};
use crate::Fault;
use crate::arithmetic::rescale;
use crate::check::require;
use crate::format::{MAX_GAIN, Window};
use crate::geometry::Taps;
use crate::overflow::Run;

/// The mean, times `2^gain`, of `count` values with this `sum`.
///
/// `|sum|·⌊2³¹ / count⌋` is at most 2⁴⁶, so the result fits 32 bits at any gain.
#[inline(always)]
pub(crate) fn average(sum: i64, count: usize, gain: u8) -> i32 {
    rescale(sum * i64::from((1u32 << 31) / (count as u32).max(1)), 31u8.wrapping_sub(gain))
}

fn check(window: &Window, site: &Site) -> Result<Run, Fault> {
    site.keeps_channels()?;
    site.check_window(window, false)?;
    let (shape, source, [down, across]) = (site.layer.shape, site.sources[0], window.axes(false));
    let axes = [(down, shape.height, source.height), (across, shape.width, source.width)];
    for &(axis, outputs, size) in &axes {
        let covered = |output: u16| axis.taps(output.into(), size).count > 0;
        require(covered(0) && covered(outputs - 1), Fault::Window)?;
    }
    Ok(Run::Whole)
}

pub(super) struct Max<'a>(pub &'a Window);

impl Operator for Max<'_> {
    const NAME: &'static str = "MaxPool";
    const TRAITS: Traits = Traits { sources: [1, 1], scales: true, keeps_peak: true };

    fn check(&self, site: &Site) -> Result<Run, Fault> {
        check(self.0, site)
    }

    fn reads(&self, axis: usize, output: usize, size: u16) -> Taps {
        self.0.axes(false)[axis].taps(output, size)
    }

    fn result(&self, site: &Site, at: At, operands: &impl Operands) -> i32 {
        let mut largest = i16::MIN.into();
        self.0.visit(false, site, [at.row, at.column], |row, column, _| {
            largest = operands.value(0, At { row, column, ..at }).max(largest);
        });
        largest as i32
    }

    fn timing(&self) -> Option<Timing> {
        Some(Timing::of_window(self.0.axes(false)[ACROSS]))
    }

    fn is_dense(&self) -> bool {
        false
    }

    fn products(&self, _: &Site) -> u64 {
        0
    }
}

pub(super) struct Average<'a> {
    pub window: &'a Window,
    pub gain: u8,
}

impl Operator for Average<'_> {
    const NAME: &'static str = "AveragePool";
    const TRAITS: Traits = Traits { sources: [1, 1], scales: true, keeps_peak: false };

    fn check(&self, site: &Site) -> Result<Run, Fault> {
        require(self.gain <= MAX_GAIN, Fault::Overflow)?;
        check(self.window, site)
    }

    fn reads(&self, axis: usize, output: usize, size: u16) -> Taps {
        self.window.axes(false)[axis].taps(output, size)
    }

    fn result(&self, site: &Site, at: At, operands: &impl Operands) -> i32 {
        let (mut sum, mut count) = (0, 0);
        self.window.visit(false, site, [at.row, at.column], |row, column, _| {
            (sum, count) = (sum + operands.value(0, At { row, column, ..at }), count + 1);
        });
        average(sum, count, self.gain)
    }

    fn timing(&self) -> Option<Timing> {
        Some(Timing::of_window(self.window.axes(false)[ACROSS]))
    }

    fn is_dense(&self) -> bool {
        false
    }

    fn products(&self, site: &Site) -> u64 {
        site.layer.shape.values() as u64
    }
}
