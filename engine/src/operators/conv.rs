//! The operators that weigh a window.

use super::{ACROSS, At, DOWN, Operands, Operator, Site, Timing, Traits};
use crate::Fault;
use crate::arithmetic::{half, rescale, shrink};
use crate::check::require;
use crate::format::{Conv, Depthwise, MAX_SHIFT, MAX_SOURCES, Numbers, Window};
use crate::geometry::Taps;
use crate::overflow::{self, Run};

impl Window {
    /// Its rows times its columns.
    pub const fn taps(&self) -> usize {
        self.kernel[0] as usize * self.kernel[1] as usize
    }

    /// Visits the source row, the column and the tap's number of every tap that lies in the source.
    #[inline(always)]
    pub(crate) fn visit(
        &self,
        transposed: bool,
        site: &Site,
        [row, column]: [usize; 2],
        mut visit: impl FnMut(usize, usize, usize),
    ) {
        let ([down, across], source) = (self.axes(transposed), site.sources[0]);
        let columns = across.taps(column, source.width);
        for (y, tap_row) in down.taps(row, source.height).weighted() {
            for (x, tap_column) in columns.weighted() {
                visit(y, x, tap_row * across.kernel as usize + tap_column);
            }
        }
    }
}

/// Whether the weight before `end` is zero in every tap of this `length`.
fn ends_with_zero(weights: Numbers<i16>, length: usize, end: usize) -> bool {
    (end - 1..weights.len()).step_by(length.max(1)).all(|index| weights.at(index) == 0)
}

impl Conv<'_> {
    /// The weights in one tap of one filter.
    pub(crate) fn tap_length(&self, site: &Site) -> usize {
        site.tap_length() / usize::from(self.groups).max(1)
    }

    /// The first channel of the source that the filter of output `channel` reads.
    pub(crate) fn first_channel(&self, site: &Site, channel: usize) -> usize {
        let filters = site.layer.shape.channels / self.groups.max(1);
        channel / usize::from(filters).max(1) * self.tap_length(site)
    }
}

impl Operator for Conv<'_> {
    const NAME: &'static str = "Conv";
    const TRAITS: Traits = Traits { sources: [1, MAX_SOURCES], scales: true, keeps_peak: false };

    fn check(&self, site: &Site) -> Result<Run, Fault> {
        let (sources, filters) = (site.shapes(), usize::from(site.layer.shape.channels));
        require(sources.iter().all(|each| each.size() == site.sources[0].size()), Fault::Shape)?;
        site.check_window(&self.window, !self.transposed)?;
        if self.groups != 1 {
            let (groups, channels) = (usize::from(self.groups), site.sources[0].channels.into());
            require(sources.len() == 1 && !self.transposed, Fault::Sources)?;
            let shared = |count: usize, shares| count.checked_rem(shares) == Some(0);
            require(shared(filters, groups) && shared(channels, 2 * groups), Fault::Shape)?;
        }
        let tap = self.tap_length(site);
        let length = self.window.taps().checked_mul(tap).ok_or(Fault::Length)?;
        require(length.checked_mul(filters) == Some(self.weights.len()), Fault::Length)?;
        require(self.bias.len() == filters, Fault::Length)?;
        let mut end = 0;
        for source in sources {
            end += source.paired_channels();
            let paired = source.channels % 2 == 0 || ends_with_zero(self.weights, tap, end);
            require(paired, Fault::Value)?;
        }
        require(self.shift <= MAX_SHIFT, Fault::Overflow)?;
        overflow::prove(self, length).ok_or(Fault::Overflow)
    }

    fn reads(&self, axis: usize, output: usize, size: u16) -> Taps {
        self.axes()[axis].taps(output, size)
    }

    fn result(&self, site: &Site, at: At, operands: &impl Operands) -> i32 {
        let (length, first) = (self.tap_length(site), self.first_channel(site, at.channel));
        let filter = self.weights.row(at.channel, self.window.taps() * length);
        let mut sum = i64::from(shrink(self.bias.at(at.channel), operands.exponent()));
        self.window.visit(self.transposed, site, [at.row, at.column], |y, x, tap| {
            let mut weights = filter.row(tap, length).bytes().as_chunks().0;
            for (source, shape) in site.shapes().iter().enumerate() {
                let values = operands.place(source, y, x).get(first..).unwrap_or_default();
                for (&weight, &value) in weights.iter().zip(values) {
                    sum += i64::from(i16::from_le_bytes(weight)) * i64::from(value);
                }
                weights = weights.get(shape.paired_channels()..).unwrap_or_default();
            }
        });
        rescale(sum, self.shift)
    }

    fn timing(&self) -> Option<Timing> {
        Some(Timing::of_window(self.axes()[ACROSS]))
    }

    fn is_dense(&self) -> bool {
        Window { dilation: [1, 1], ..self.window } == Window::POINT && self.groups == 1
    }

    fn products(&self, site: &Site) -> u64 {
        let inputs: u64 = site.shapes().iter().map(|source| u64::from(source.channels)).sum();
        let places = if self.transposed { site.sources[0] } else { site.layer.shape }.pixels();
        let filter = self.window.taps() as u64 * (inputs / u64::from(self.groups.max(1)));
        filter * u64::from(site.layer.shape.channels) * places as u64
    }
}

impl Operator for Depthwise<'_> {
    const NAME: &'static str = "Depthwise";
    const TRAITS: Traits = Traits { sources: [1, 1], scales: true, keeps_peak: false };

    fn check(&self, site: &Site) -> Result<Run, Fault> {
        site.keeps_channels()?;
        site.check_window(&self.window, true)?;
        let (channels, pitch) = (usize::from(site.layer.shape.channels), site.tap_length());
        require(self.window.taps().checked_mul(pitch) == Some(self.weights.len()), Fault::Length)?;
        require(self.bias.len() == channels, Fault::Length)?;
        require(channels == pitch || ends_with_zero(self.weights, pitch, pitch), Fault::Value)?;
        require(self.shift <= MAX_SHIFT, Fault::Overflow)?;
        for (channel, bias) in self.bias.iter().enumerate() {
            let size = |tap| u32::from(self.weights.at(tap * pitch + channel).unsigned_abs()) << 15;
            let start = bias.unsigned_abs() + half(self.shift) as u32;
            let bound = (0..self.window.taps()).map(size).fold(start, u32::saturating_add);
            require(bound <= i32::MAX as u32, Fault::Overflow)?;
        }
        Ok(Run::Whole)
    }

    fn reads(&self, axis: usize, output: usize, size: u16) -> Taps {
        self.window.axes(false)[axis].taps(output, size)
    }

    fn result(&self, site: &Site, at: At, operands: &impl Operands) -> i32 {
        let pitch = site.layer.shape.paired_channels();
        let mut sum = i64::from(shrink(self.bias.at(at.channel), operands.exponent()));
        self.window.visit(false, site, [at.row, at.column], |row, column, tap| {
            let weight = self.weights.at(tap * pitch + at.channel);
            sum += i64::from(weight) * operands.value(0, At { row, column, ..at });
        });
        rescale(sum, self.shift)
    }

    fn timing(&self) -> Option<Timing> {
        Some(Timing::of_window(self.window.axes(false)[ACROSS]))
    }

    fn is_dense(&self) -> bool {
        false
    }

    fn products(&self, site: &Site) -> u64 {
        let [rows, columns] = [DOWN, ACROSS].map(|axis| u64::from(self.window.kernel[axis]));
        rows * columns * site.layer.shape.values() as u64
    }
}
