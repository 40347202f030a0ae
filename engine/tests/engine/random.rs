//! Seeded random models and inputs, covering every operator and option.

use engine::format::*;

use crate::draft::{Draft, DraftOp};

/// SplitMix64: the same cases on every platform and with every release of every crate.
pub struct Random(pub u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ (z >> 31)
    }

    /// From `low` to `high`, both included.
    pub fn int(&mut self, low: i32, high: i32) -> i32 {
        (i64::from(low) + (self.next() % (u64::from(high.abs_diff(low)) + 1)) as i64) as i32
    }

    fn size(&mut self, low: u16, high: u16) -> u16 {
        self.int(low.into(), high.into()) as u16
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[(self.next() % choices.len() as u64) as usize]
    }

    fn one_in(&mut self, n: u64) -> bool {
        self.next().is_multiple_of(n)
    }

    fn floats(&mut self, count: usize, size: f32) -> Vec<f32> {
        (0..count).map(|_| self.int(-(1 << 23), 1 << 23) as f32 / 8_388_608.0 * size).collect()
    }

    fn channels(&mut self) -> u16 {
        let most = self.pick(&[2, 5, 9, 20, 40]);
        if self.one_in(5) { self.pick(&[8, 16, 32]) } else { self.size(1, most) }
    }

    /// A per-pixel model, or a patch model.
    pub fn model(&mut self, per_pixel: bool) -> Draft {
        let side = if per_pixel { 1 } else { self.pick(&[3, 9, 21]) };
        let input = Shape {
            height: self.size(1, side),
            width: self.size(1, side),
            channels: self.channels(),
        };
        let mut draft = Draft::new(input);
        draft.layouts = [(); 2].map(|()| self.pick(&[Layout::ChannelsFirst, Layout::ChannelsLast]));
        (draft.mix, draft.exponent) = (per_pixel && self.one_in(3), self.one_in(3));
        let inputs = usize::from(input.channels);
        let mixed = if draft.mix { self.channels() } else { input.channels };
        draft.entry_offset = self.floats(mixed.into(), 700.0);
        draft.entry_scale = match draft.mix {
            true => self.floats(inputs * usize::from(mixed), 32000.0 / inputs as f32),
            false => self.floats(inputs, 32000.0),
        };
        let mut tensors = vec![Shape { channels: mixed, ..input }];
        for _ in 0..self.size(1, 5) {
            let (sources, shape, op) = self.layer(&tensors, per_pixel);
            let slope = self.pick(&[0, 328, 6554, i16::MAX]);
            let activations = [Activation::Linear, Activation::LeakyRelu(slope), Activation::Tanh];
            let activation = self.pick(&activations[..if draft.exponent { 2 } else { 3 }]);
            draft = draft.then(&sources, shape, op, activation);
            tensors.push(shape);
        }
        let outputs = usize::from(tensors[tensors.len() - 1].channels);
        (draft.exit_scale, draft.exit_offset) =
            (self.floats(outputs, 0.01), self.floats(outputs, 1.0));
        if per_pixel && self.one_in(3) {
            draft.bypass = self.floats(outputs * inputs, 3.0);
        }
        draft.test_pixels = self.floats(7 * inputs, 1.0);
        draft
    }

    fn layer(&mut self, tensors: &[Shape], per_pixel: bool) -> (Vec<u16>, Shape, DraftOp) {
        let (last, from) = (tensors.len() as u16 - 1, tensors[tensors.len() - 1]);
        let like = |same: &dyn Fn(Shape) -> bool| -> Vec<u16> {
            (0..=last).filter(|&tensor| same(tensors[usize::from(tensor)])).collect()
        };
        match self.size(0, if per_pixel { 6 } else { 8 }) {
            0 => {
                let weights =
                    (0..2 * from.channels).map(|_| self.int(-32500, 32500) as i16).collect();
                let other = self.pick(&like(&|shape| shape == from));
                (vec![last, other], from, DraftOp::Add { weights, shift: self.pick(&[15, 16, 16]) })
            }
            1 => (vec![last], from, DraftOp::Other(Op::Identity)),
            7 => {
                let kernel = [self.size(1, 3), self.size(1, 3)];
                let (stride, pad) =
                    ([self.size(1, 3), self.size(1, 3)], kernel.map(|k| self.size(0, k - 1)));
                let height = (from.height + pad[0]).div_ceil(stride[0]);
                let width = (from.width + pad[1]).div_ceil(stride[1]);
                let op = Op::MaxPool(Window { kernel, stride, pad });
                (vec![last], Shape { height, width, ..from }, DraftOp::Other(op))
            }
            8 if from.pixels() < 200 => {
                let times = [self.size(1, 3), self.size(1, 3)];
                let shape =
                    Shape { height: from.height * times[0], width: from.width * times[1], ..from };
                (vec![last], shape, DraftOp::Other(Op::Upsample(times)))
            }
            _ => {
                let others =
                    like(&|shape| (shape.height, shape.width) == (from.height, from.width));
                let mut sources: Vec<_> =
                    (0..self.pick(&[0, 0, 1, 3])).map(|_| self.pick(&others)).collect();
                sources.push(last);
                let shapes: Vec<_> =
                    sources.iter().map(|&source| tensors[usize::from(source)]).collect();
                let (shape, op) = self.conv(&shapes, per_pixel);
                (sources, shape, op)
            }
        }
    }

    fn conv(&mut self, sources: &[Shape], per_pixel: bool) -> (Shape, DraftOp) {
        let (mut window, mut size) = (Window::POINT, [sources[0].height, sources[0].width]);
        let transposed = !per_pixel && sources[0].pixels() < 150 && self.one_in(2);
        for axis in (0..2).filter(|_| !per_pixel) {
            let (kernel, stride) = (self.pick(&[1, 2, 3, 3, 4, 5, 9]), self.pick(&[1, 1, 2, 2, 3]));
            // Sometimes past the kernel, so that whole windows lie in the padding.
            let (before, after) = (self.size(0, kernel), self.size(0, kernel));
            (window.kernel[axis], window.stride[axis], window.pad[axis]) = (kernel, stride, before);
            size[axis] = match transposed {
                true => (size[axis] * stride + kernel).saturating_sub(before + after).max(1),
                false => (size[axis] + before + after).saturating_sub(kernel) / stride + 1,
            };
        }
        let (channels, taps) = (self.channels(), window.kernel[0] * window.kernel[1]);
        let (largest, alike) = (self.pick(&[3, 200, 2000, 30000]), self.one_in(4));
        let mut weights = vec![];
        for source in (0..u32::from(channels) * u32::from(taps)).flat_map(|_| sources) {
            // Weights of one sign and size make the sums as large as the proof allows.
            let weight = |_| if alike { largest } else { self.int(-largest, largest) } as i16;
            weights.extend((0..source.channels).map(weight));
            weights.resize(weights.len().next_multiple_of(2), 0);
        }
        let terms = (weights.len() / usize::from(channels)) as u32;
        let growth = if alike { terms } else { terms.isqrt() } * largest as u32;
        let shift = (growth.ilog2() as i32 + self.int(-1, 2)).clamp(0, MAX_SHIFT.into()) as u8;
        let bias = (3000i64 << shift).min(i32::MAX.into()) as i32;
        let bias = (0..channels).map(|_| self.int(-bias, bias)).collect();
        let shape = Shape { height: size[0], width: size[1], channels };
        (shape, DraftOp::Conv { window, transposed, weights, bias, shift })
    }

    /// Samples that are faint, full-scale, far too bright or not finite.
    pub fn input(&mut self, draft: &Draft, samples: usize) -> Vec<f32> {
        let mut input = vec![];
        for _ in 0..samples {
            let size = self.pick(&[1e-3, 0.1, 0.5, 1.0, 1.0, 1.0, 1.0, 1.05, 3e4]);
            let mut sample = self.floats(draft.input.values(), size);
            if self.one_in(4) && !draft.mix {
                for (index, value) in sample.iter_mut().enumerate() {
                    let channel = match draft.layouts[0] {
                        Layout::ChannelsFirst => index / draft.input.pixels(),
                        Layout::ChannelsLast => index % usize::from(draft.input.channels),
                    };
                    *value = (32760.0 - draft.entry_offset[channel]) / draft.entry_scale[channel];
                }
            }
            if self.one_in(10) {
                let index = self.int(0, sample.len() as i32 - 1) as usize;
                sample[index] =
                    self.pick(&[f32::NAN, f32::NEG_INFINITY, -1.6375e30, f32::MAX, 1e-42]);
            }
            input.extend(sample);
        }
        input
    }
}
