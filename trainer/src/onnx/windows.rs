//! Imports the operators that work across pixels: convolution, pooling, resizing and padding.

use ndarray::{Array1, Array4, Ix1, Ix4, s};

use super::Outcome;
use super::call::{Call, indices};
use super::constant::bounded;
use super::flow::{Axis, Flow};
use super::import::Builder;
use super::rearrange::spatial;
use crate::graph::{Conv, Layout, NodeId, Op};

/// The largest kernel, stride, padding or scale factor.
const MAX_STEP: i64 = u16::MAX as i64;

impl Builder {
    pub fn conv(&mut self, call: &Call) -> Outcome<Flow> {
        let flow = image(call)?;
        let weights = plain_weights(call)?;
        let bias = bias(call, weights.dim().0)?;
        self.correlate(call, flow, weights, bias)
    }

    fn correlate(
        &mut self,
        call: &Call,
        flow: &Flow,
        weights: Array4<f32>,
        bias: Array1<f32>,
    ) -> Outcome<Flow> {
        let Sliding { stride, mut pad_before, output } =
            Sliding::read(call, flow, [weights.dim().2, weights.dim().3])?;
        let mut source = flow.node;
        if let Some(padding) = self.paddings.get(&source) {
            pad_before = [0, 1].map(|a| pad_before[a] + padding[a]);
            source = self.graph.nodes()[source].inputs[0];
        }
        let node =
            self.push(Op::Conv(Conv { weights, bias, stride, pad_before, output }), &[source])?;
        Ok(self.image_of(node, flow))
    }

    pub fn conv_transpose(&mut self, call: &Call) -> Outcome<Flow> {
        let flow = image(call)?;
        let weights = plain_weights(call)?;
        let kernel = [weights.dim().2, weights.dim().3];
        let stride = sizes(call, "strides", 1)?;
        let extra: [usize; 2] = sizes(call, "output_padding", 0)?;
        let pads: [usize; 4] = sizes(call, "pads", 0)?;
        let auto_pad = call.text("auto_pad", "NOTSET");
        let wanted = call.ints("output_shape").filter(|shape| shape.len() >= 2);
        let (mut pad_before, mut output) = ([0; 2], [0; 2]);
        for a in 0..2 {
            let full = (flow.dims[2 + a] - 1) * stride[a] + kernel[a] + extra[a];
            let stated = wanted.as_ref().map(|shape| shape[shape.len() - 2 + a].max(0) as usize);
            let same =
                auto_pad.starts_with("SAME").then_some(full.min(flow.dims[2 + a] * stride[a]));
            (pad_before[a], output[a]) = match stated.or(same) {
                Some(size) if auto_pad == "SAME_UPPER" => (full.saturating_sub(size) / 2, size),
                Some(size) => (full.saturating_sub(size).div_ceil(2), size),
                None => (pads[a], full.saturating_sub(pads[a] + pads[2 + a])),
            };
        }
        let conv = Conv { bias: bias(call, weights.dim().1)?, weights, stride, pad_before, output };
        let node = self.push(Op::ConvTranspose(conv), &[flow.node])?;
        Ok(self.image_of(node, flow))
    }

    pub fn pool(&mut self, call: &Call) -> Outcome<Flow> {
        let flow = image(call)?;
        let kernel = sizes(call, "kernel_shape", 0)?;
        let Sliding { stride, pad_before, output } = Sliding::read(call, flow, kernel)?;
        if sizes(call, "dilations", 1)? != [1, 1] {
            return Err("dilated pooling is not supported".to_owned());
        }
        let reach = [0, 1].map(|a| (output[a] - 1) * stride[a] + kernel[a]);
        let inside = pad_before == [0, 0] && (0..2).all(|a| reach[a] <= flow.dims[2 + a]);
        let zeros_count = call.int("count_include_pad", 0) != 0 && call.int("ceil_mode", 0) == 0;
        if !inside && !zeros_count {
            return Err("its windows overhang the input; pool without padding, over a size that they divide".to_owned());
        }
        if call.op() == "MaxPool" {
            let node = self.push(Op::MaxPool { kernel, stride }, &[flow.node])?;
            return Ok(self.image_of(node, flow));
        }
        self.correlate(call, flow, average(flow.dims[1], kernel)?, Array1::zeros(flow.dims[1]))
    }

    /// Resize and Upsample, where they repeat each pixel a whole number of times.
    pub fn resize(&mut self, call: &Call) -> Outcome<Flow> {
        let mut flow = call.flow(0)?.clone();
        let mode = call.text("mode", "nearest");
        if mode != "nearest" {
            return Err(format!(
                "mode {mode} is not supported; use nearest, or a transposed convolution"
            ));
        }
        let rank = flow.dims.len();
        let old = call.op() == "Upsample" || call.opset < 11;
        let axes = indices(&call.ints("axes").unwrap_or_else(|| (0..rank as i64).collect()), rank)?;
        let scales: Vec<f64> = match (call.optional(if old { 1 } else { 2 })?, call.optional(3)?) {
            (Some(scales), _) => scales.values.iter().copied().collect(),
            (_, Some(sizes)) => sizes
                .values
                .iter()
                .zip(&axes)
                .map(|(size, &at)| size / flow.dims[at] as f64)
                .collect(),
            _ => call
                .attribute("scales")
                .iter()
                .flat_map(|given| &given.floats)
                .map(|&scale| scale.into())
                .collect(),
        };
        if scales.len() != axes.len()
            || call.text("keep_aspect_ratio_policy", "stretch") != "stretch"
        {
            return Err("it needs one scale or size for each axis".to_owned());
        }
        let mut factor = [1, 1];
        for (at, scale) in axes.into_iter().zip(scales).filter(|&(_, scale)| scale != 1.0) {
            let times = scale as usize;
            let whole = times as f64 == scale && (2..=MAX_STEP as usize).contains(&times);
            let (a, axis) = spatial_axis(&flow, at)?;
            let length = flow.dims[at];
            if !whole
                || bounded(&[length, times]).is_err()
                || !(old || repeats(call, length, times))
            {
                return Err(format!(
                    "scaling {length} pixels by {scale} in its way does not repeat each equally"
                ));
            }
            factor[a] = times;
            flow = flow.resized(flow.node, at, axis, length * times);
        }
        Ok(flow.on(self.upsample(flow.node, factor)?))
    }

    pub fn pad(&mut self, call: &Call) -> Outcome<Flow> {
        let mut flow = call.flow(0)?.clone();
        let rank = flow.dims.len();
        let pads = call.argument(1, "pads")?.unwrap_or_default();
        let axes = indices(
            &call.argument(3, "axes")?.unwrap_or_else(|| (0..rank as i64).collect()),
            rank,
        )?;
        if pads.len() != 2 * axes.len()
            || pads.iter().any(|pad| !(-MAX_STEP..=MAX_STEP).contains(pad))
        {
            return Err(format!("its pads {pads:?} do not fit its input"));
        }
        let (mut start, mut size) = ([0, 0], self.graph.shape(flow.node).size());
        for (i, &at) in axes.iter().enumerate() {
            let (before, after) = (pads[i], pads[axes.len() + i]);
            if (before, after) == (0, 0) {
                continue;
            }
            let mode = call.text("mode", "constant");
            let value = call.number(2, "value")?.unwrap_or(0.0);
            if mode != "constant" || value != 0.0 {
                return Err(format!(
                    "it pads in mode {mode} with {value}; only constant zeros are supported"
                ));
            }
            let (a, axis) = spatial_axis(&flow, at)?;
            (start[a], size[a]) = (-before, (size[a] as i64 + before + after).max(0) as usize);
            flow = flow.resized(flow.node, at, axis, size[a]);
        }
        Ok(flow.on(self.frame(flow.node, start, size)?))
    }

    /// The `size` pixels of a node from `start` on, with zeros where they lie outside it.
    pub fn frame(&mut self, source: NodeId, start: [i64; 2], size: [usize; 2]) -> Outcome<NodeId> {
        let shape = self.graph.shape(source);
        let spare = [0, 1].map(|a| shape.size()[a] as i64 - start[a] - size[a] as i64);
        if start == [0, 0] && spare == [0, 0] {
            return Ok(source);
        }
        let [cut, added] = [1, -1].map(|sign| start.map(|start| (sign * start).max(0) as usize));
        if added == [0, 0] && spare.iter().all(|&spare| spare >= 0) {
            return self.crop(source, cut, size);
        }
        let kept =
            [0, 1].map(|a| shape.size()[a].saturating_sub(cut[a] + spare[a].max(0) as usize));
        let source = if kept == shape.size() { source } else { self.crop(source, cut, kept)? };
        let node = self.push(Op::Conv(shifted(shape.channels, added, size)?), &[source])?;
        self.paddings.insert(node, added);
        Ok(node)
    }

    fn crop(&mut self, source: NodeId, cut: [usize; 2], size: [usize; 2]) -> Outcome<NodeId> {
        let nodes = self.graph.nodes();
        // Exporters add the bias of a transposed convolution before they crop it.
        let affine =
            matches!(nodes[source].op, Op::Affine { .. }).then(|| nodes[source].op.clone());
        let maker = &nodes[if affine.is_some() { nodes[source].inputs[0] } else { source }];
        let Op::ConvTranspose(conv) = &maker.op else {
            let copy = shifted(nodes[source].shape.channels, cut, size)?;
            return self.push(Op::ConvTranspose(copy), &[source]);
        };
        let pad_before = [0, 1].map(|a| conv.pad_before[a] + cut[a]);
        let conv = Conv { pad_before, output: size, ..conv.clone() };
        let cropped = self.push(Op::ConvTranspose(conv), &[maker.inputs[0]])?;
        affine.map_or(Ok(cropped), |affine| self.push(affine, &[cropped]))
    }

    fn image_of(&self, node: NodeId, input: &Flow) -> Flow {
        Flow::new(node, self.graph.shape(node), Layout::ChannelsFirst, input.dims[0])
    }
}

/// Where the windows of a convolution or a pool lie.
struct Sliding {
    stride: [usize; 2],
    pad_before: [usize; 2],
    output: [usize; 2],
}

impl Sliding {
    fn read(call: &Call, flow: &Flow, kernel: [usize; 2]) -> Outcome<Self> {
        let stride = sizes(call, "strides", 1)?;
        let pads: [usize; 4] = sizes(call, "pads", 0)?;
        let auto_pad = call.text("auto_pad", "NOTSET");
        let (mut pad_before, mut output) = ([0; 2], [0; 2]);
        for a in 0..2 {
            let input = flow.dims[2 + a];
            let same = input.div_ceil(stride[a]);
            let total = ((same - 1) * stride[a] + kernel[a]).saturating_sub(input);
            (pad_before[a], output[a]) = match auto_pad.as_str() {
                "SAME_UPPER" => (total / 2, same),
                "SAME_LOWER" => (total.div_ceil(2), same),
                "NOTSET" | "VALID" | "" => {
                    let spare = (pads[a] + input + pads[2 + a]).checked_sub(kernel[a]);
                    let spare = spare
                        .ok_or_else(|| format!("its kernel {kernel:?} is larger than its input"))?;
                    let steps = spare / stride[a];
                    let one_more = call.int("ceil_mode", 0) != 0 && steps * stride[a] < spare;
                    let starts_inside = (steps + 1) * stride[a] < pads[a] + input;
                    (pads[a], steps + 1 + usize::from(one_more && starts_inside))
                }
                other => return Err(format!("auto_pad {other} is not supported")),
            };
        }
        Ok(Self { stride, pad_before, output })
    }
}

fn image<'a>(call: &'a Call) -> Outcome<&'a Flow> {
    let flow = call.flow(0)?;
    flow.require_image().map(|()| flow)
}

/// Whether the axis at `at` is rows (0) or columns (1).
fn spatial_axis(flow: &Flow, at: usize) -> Outcome<(usize, Axis)> {
    let of_image = (flow.require_image().is_ok() && at >= 2).then(|| at - 2);
    let a = spatial(flow.axes[at]).or(of_image);
    let a = a.ok_or_else(|| {
        format!("it changes the {:?} axis; only rows and columns may change", flow.axes[at])
    })?;
    Ok((a, [Axis::Row, Axis::Column][a]))
}

/// An attribute of `N` numbers, none below its `default`.
fn sizes<const N: usize>(call: &Call, name: &str, default: i64) -> Outcome<[usize; N]> {
    let given = call.ints(name).unwrap_or_else(|| vec![default; N]);
    let sizes = <[i64; N]>::try_from(&given[..]).ok();
    let sizes = sizes.filter(|sizes| sizes.iter().all(|size| (default..=MAX_STEP).contains(size)));
    let sizes = sizes.ok_or_else(|| {
        format!("its {name} {given:?} must be {N} numbers from {default} to {MAX_STEP}")
    })?;
    Ok(sizes.map(|size| size as usize))
}

fn bias(call: &Call, outputs: usize) -> Outcome<Array1<f32>> {
    call.optional(2)?.map_or(Ok(Array1::zeros(outputs)), |bias| bias.weights::<Ix1>())
}

/// A convolution's weights, with zeros between its groups and between dilated taps.
fn plain_weights(call: &Call) -> Outcome<Array4<f32>> {
    let weights = call.constant(1)?.weights::<Ix4>()?;
    let (first, second, rows, columns) = weights.dim();
    let [down, across] = sizes(call, "dilations", 1)?;
    let groups = call.int("group", 1).clamp(0, MAX_STEP) as usize;
    if weights.is_empty() || groups == 0 || first % groups != 0 {
        return Err(format!("its weights {:?} do not form {groups} groups", weights.shape()));
    }
    if call.ints("kernel_shape").is_some_and(|stated| stated != [rows as i64, columns as i64]) {
        return Err(format!("its kernel_shape is not that of its weights {:?}", weights.shape()));
    }
    let dims = [first, second * groups, (rows - 1) * down + 1, (columns - 1) * across + 1];
    bounded(&dims)?;
    let mut plain = Array4::zeros(dims);
    for (group, block) in weights.axis_chunks_iter(ndarray::Axis(0), first / groups).enumerate() {
        let [along, over] = [first / groups, second].map(|size| group * size..(group + 1) * size);
        plain.slice_mut(s![along, over, ..;down, ..;across]).assign(&block);
    }
    Ok(plain)
}

/// Weights that average each channel over a window.
fn average(channels: usize, [rows, columns]: [usize; 2]) -> Outcome<Array4<f32>> {
    let dims = [channels, channels, rows, columns];
    bounded(&dims)?;
    Ok(Array4::from_shape_fn(dims, |(to, from, ..)| {
        f32::from(to == from) / (rows * columns) as f32
    }))
}

/// A copy: moved down and right as a convolution, up and left as a transposed one.
fn shifted(channels: usize, by: [usize; 2], output: [usize; 2]) -> Outcome<Conv> {
    let weights = average(channels, [1, 1])?;
    Ok(Conv { weights, bias: Array1::zeros(channels), stride: [1, 1], pad_before: by, output })
}

/// Whether a Resize's rules for coordinates and rounding give each pixel `times` copies.
fn repeats(call: &Call, length: usize, times: usize) -> bool {
    let coordinates = call.text("coordinate_transformation_mode", "half_pixel");
    let rounding = call.text("nearest_mode", "round_prefer_floor");
    let (scale, last) = (times as f64, (length - 1) as f64);
    (0..length * times).all(|output| {
        let at = output as f64;
        let source = match coordinates.as_str() {
            "asymmetric" => at / scale,
            "half_pixel" | "pytorch_half_pixel" | "half_pixel_symmetric" => {
                (at + 0.5) / scale - 0.5
            }
            "tf_half_pixel_for_nn" => (at + 0.5) / scale,
            "align_corners" => at * last / (length * times - 1) as f64,
            _ => return false,
        };
        let nearest = match rounding.as_str() {
            "floor" => source.floor(),
            "ceil" => source.ceil(),
            "round_prefer_floor" => (source - 0.5).ceil(),
            "round_prefer_ceil" => (source + 0.5).floor(),
            _ => return false,
        };
        nearest.clamp(0.0, last) as usize == output / times
    })
}
