//! The pieces of a stream, each of which is a layer on a patch of one row.

use heapless::Vec;

use super::filters::Operands;
use super::layers::{self, fuses};
use super::simd::{SLACK, Simd};
use super::{Family, Processor, Vector, operators, tensor, with};
use crate::OneThread;
use crate::arithmetic::in_range;
use crate::format::{Activation, MAX_SOURCES, Shape};
use crate::operators::ACROSS;
use crate::timestream::{Piece, Steps};

impl Steps for Vector<'_> {
    fn slack(&self) -> usize {
        SLACK / 2
    }

    fn fused(&self, piece: &Piece, _: &mut [u8], output: &mut [i16]) -> bool {
        let activation = piece.site.layer.activation;
        fuses(activation, piece.marked)
            && with!(self.processor, |simd| self.filter(simd, piece, activation, output))
                .is_some_and(|peak| in_range(peak.into()))
    }

    fn results(&self, piece: &Piece, _: &mut [u8], output: &mut [i16]) {
        with!(self.processor, |simd| {
            if self.filter(simd, piece, Activation::Linear, output).is_none() {
                operators::results(simd, &piece.site, &piece.sources, 0, output);
            }
        })
    }

    fn activate(&self, activation: Activation, shape: Shape, row: &mut [i16]) -> bool {
        let places = (shape, shape.paired_channels());
        !with!(self.processor, |simd| tensor::finish(simd, activation, places, row)).marked
    }
}

impl Vector<'_> {
    /// Runs the piece if it is a filter's, and returns the peak of the results that are checked.
    fn filter<S: Simd>(
        &self,
        simd: S,
        piece: &Piece,
        activation: Activation,
        output: &mut [i16],
    ) -> Option<u16> {
        let Family::Stream(layers) = &self.family else { return None };
        let (filter, layer) =
            (layers::filter(piece.model.network(), piece.index)?, piece.site.layer);
        let sources: Vec<_, MAX_SOURCES> =
            piece.sources.into_iter().take(layer.sources.len()).collect();
        let peak = |source| tensor::peak(simd, piece.source(source));
        let operands = Operands {
            sources: &sources,
            source_size: [1, piece.site.sources[0].width.into()],
            output_size: [1, layer.shape.width.into()],
            pad: layer.op.window().map_or(0, |(window, _)| window.pad[ACROSS].into()),
            exponent: 0,
            peak: match filter.sums_channels() {
                true => (0..sources.len()).map(peak).fold(0, u16::max),
                false => 1 << 15,
            },
            activation,
        };
        let prepared = layers.prepared(piece.index, self.packed);
        Some(filter.run(simd, prepared, operands, output, &mut [], &OneThread))
    }
}
