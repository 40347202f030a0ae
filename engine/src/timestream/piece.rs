//! A layer's next steps, as a patch of height 1 that a kernel can run.

use super::wide;
use crate::arithmetic::MARK;
use crate::format::{Activation, Conv, Depthwise, MAX_SOURCES, Op, Shape};
use crate::operators::{ACROSS, Operands, Site};
use crate::{Model, marks, rows};

/// Some steps of one layer. Its site has the widths of this piece, and the padding that is left
/// at its start; as in any patch, positions outside the sources take no part.
pub(crate) struct Piece<'a> {
    #[allow(dead_code, reason = "for the kernels")]
    pub model: &'a Model<'a>,
    /// The layer's number in the model.
    #[allow(dead_code, reason = "for the kernels")]
    pub index: usize,
    pub site: Site<'a>,
    /// Each is `[step][paired channel]`, aligned to a pair, and then the kernel's slack.
    pub sources: [&'a [i16]; MAX_SOURCES],
    /// Whether a source may hold [`MARK`], and so the largest value of all.
    pub marked: bool,
}

/// What a kernel supplies to run streams. Outputs are `[step][paired channel]`.
pub(crate) trait Steps: Sync {
    /// The pairs past the end of each source that it may read. They may hold anything.
    fn slack(&self) -> usize {
        0
    }

    /// The scratch that its pieces need, when none has more than this many `steps` in or out.
    fn scratch_bytes(&self, _model: &Model, _steps: usize) -> usize {
        0
    }

    /// Writes the piece with its activation, if there is a quick way to, and says whether it did so
    /// with every result in the activation's domain.
    fn fused(&self, _piece: &Piece, _scratch: &mut [u8], _output: &mut [i16]) -> bool {
        false
    }

    /// Writes the operator's results, saturated to 16 bits and before the activation.
    fn results(&self, piece: &Piece, scratch: &mut [u8], output: &mut [i16]);

    /// As [`rows::activate`].
    fn activate(&self, activation: Activation, shape: Shape, row: &mut [i16]) -> bool {
        rows::activate(activation, shape, row)
    }
}

impl Operands for Piece<'_> {
    fn place(&self, source: usize, _: usize, column: usize) -> &[i16] {
        let Some(shape) = self.site.sources.get(source) else { return &[] };
        let start = column * shape.paired_channels();
        self.source(source).get(start..start + usize::from(shape.channels)).unwrap_or_default()
    }

    fn exponent(&self) -> u32 {
        0
    }
}

impl<'a> Piece<'a> {
    /// The steps of source number `source`, without the slack.
    pub fn source(&self, source: usize) -> &'a [i16] {
        let values = self
            .site
            .sources
            .get(source)
            .map_or(0, |shape| usize::from(shape.width) * shape.paired_channels());
        self.sources.get(source).and_then(|steps| steps.get(..values)).unwrap_or_default()
    }

    /// Fills `output`, and says whether no place of it is withheld. `unrounded` holds the entry
    /// values of the withheld places, if the source is tensor 0.
    #[inline(never)]
    pub(super) fn make(
        &self,
        steps: &dyn Steps,
        unrounded: &[u32],
        scratch: &mut [u8],
        output: &mut [i16],
    ) -> bool {
        let (site, layer) = (&self.site, self.site.layer);
        let mut clear = steps.fused(self, scratch, output) || {
            steps.results(self, scratch, output);
            steps.activate(layer.activation, layer.shape, output)
        };
        if !self.marked || marks::spread(site, 0, &|source, _| self.source(source), output) {
            return clear;
        }
        clear = wide::takes(layer);
        let channels = usize::from(site.sources[0].channels);
        let value = |step: usize, channel: usize| match self.place(0, 0, step) {
            [MARK, ..] => {
                f32::from_bits(unrounded.get(step * channels + channel).map_or(0, |&t| t))
            }
            values => values.get(channel).map_or(0.0, |&value| value.into()),
        };
        let places = output.chunks_mut(layer.shape.paired_channels().max(1)).enumerate();
        for (column, place) in places.take(if clear { usize::MAX } else { 0 }) {
            if matches!(place, [MARK, ..]) && !wide::compute(site, column, value, place) {
                place.fill(MARK);
                clear = false;
            }
        }
        clear
    }
}

impl Op<'_> {
    /// Moves the origin of its columns to this `output`, and to this position of its `source`.
    ///
    /// Where an offset does not fit its field, the piece reads nothing but padding.
    #[inline(never)]
    pub(super) fn move_origin(&mut self, output: i32, source: i32) {
        let moved = |pad: u16, by: i32| (i32::from(pad) + by).clamp(0, u16::MAX.into()) as u16;
        match self {
            Self::Conv(Conv { window, transposed: true, .. }) => {
                let by = output - source * i32::from(window.stride[ACROSS]);
                window.pad[ACROSS] = moved(window.pad[ACROSS], by);
            }
            Self::Conv(Conv { window, transposed: false, .. })
            | Self::Depthwise(Depthwise { window, .. })
            | Self::MaxPool(window)
            | Self::AveragePool { window, .. } => {
                let by = source - output * i32::from(window.stride[ACROSS]);
                window.pad[ACROSS] = moved(window.pad[ACROSS], by);
            }
            Self::Pad { before, .. } => {
                before[ACROSS] =
                    crate::arithmetic::saturate(i32::from(before[ACROSS]) + source - output);
            }
            Self::Resize { grids: [_, grid], .. } => {
                grid.start += output * grid.step as i32 - source * grid.divisor as i32;
            }
            // Their pieces start on a whole source step.
            Self::Add { .. }
            | Self::Multiply { .. }
            | Self::Identity
            | Self::Upsample(_)
            | Self::DepthToSpace(_) => {}
        }
    }
}
