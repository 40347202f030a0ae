//! Imports Resize and Upsample, as a [`Grid`] for each axis.

use super::Outcome;
use super::call::{Call, indices};
use super::flow::{Axis, Flow};
use super::import::Builder;
use super::windows::MAX_STEP;
use crate::graph::{Grid, Op, Resize, gcd};

impl Builder {
    pub fn resize(&mut self, call: &Call) -> Outcome<Flow> {
        let mut flow = call.flow(0)?.clone();
        let linear = match call.text("mode", "nearest").as_str() {
            "nearest" => false,
            "linear" | "bilinear" => true,
            mode => return Err(format!("it resizes in mode {mode}; use nearest or bilinear")),
        };
        let (rank, dims) = (flow.rank(), flow.dims());
        let old = call.op() == "Upsample" || call.opset < 11;
        let axes = indices(&call.ints("axes").unwrap_or_else(|| (0..rank as i64).collect()), rank)?;
        let scales: Vec<f64> = match (call.optional(if old { 1 } else { 2 })?, call.optional(3)?) {
            (Some(scales), _) => scales.values.iter().copied().collect(),
            (None, Some(sizes)) => {
                sizes.values.iter().zip(&axes).map(|(size, &at)| size / dims[at] as f64).collect()
            }
            (None, None) => call.floats("scales").unwrap_or_default(),
        };
        if scales.len() != axes.len()
            || call.text("keep_aspect_ratio_policy", "stretch") != "stretch"
        {
            return Err("it needs one scale or size for each axis".to_owned());
        }
        let mut changes = Vec::new();
        for (at, scale) in axes.into_iter().zip(scales).filter(|&(_, scale)| scale != 1.0) {
            if call.int("antialias", 0) != 0 && scale < 1.0 {
                return Err("it shrinks with antialiasing; use average pooling".to_owned());
            }
            flow = self.along(&flow, at, &[Axis::Column, Axis::Row])?.0;
            changes.push((at, scale));
        }
        let shape = self.graph.shape(flow.node);
        let mut resize = Resize { grids: [Grid::SAME; 2], linear, size: shape.size() };
        let mut free = vec![Axis::Row, Axis::Column];
        if changes.len() == 1 {
            free.reverse();
        }
        for (at, scale) in changes {
            let axis =
                flow.role(at, shape, &free).ok_or("it resizes more than rows and columns")?;
            free.retain(|&other| other != axis);
            let a = usize::from(axis == Axis::Column);
            (resize.grids[a], resize.size[a]) = grid(call, old, linear, dims[at], scale)?;
            flow = flow.resized(flow.node, at, axis, resize.size[a]);
        }
        let factor = resize.grids.map(|grid| grid.divisor as usize);
        let repeats = |a: usize| {
            (resize.grids[a].step, resize.grids[a].start, resize.size[a])
                == (1, 0, shape.size()[a] * factor[a])
        };
        let node = if repeats(0) && repeats(1) && (!linear || factor == [1, 1]) {
            self.upsample(flow.node, factor)?
        } else {
            self.push(Op::Resize(resize), &[flow.node])?
        };
        Ok(flow.on(node))
    }
}

/// The grid and the new length of an axis of `length` pixels that grows by `scale`.
fn grid(call: &Call, old: bool, linear: bool, length: usize, scale: f64) -> Outcome<(Grid, usize)> {
    // The scale is m / n, with the least n that gives it to the precision of a float.
    let close = |&n: &i64| ((scale * n as f64).round() / n as f64 / scale - 1.0).abs() < 1e-7;
    let from = length as i64;
    let n = [from]
        .into_iter()
        .chain(1..=4096)
        .find(close)
        .filter(|_| (0.0..MAX_STEP as f64).contains(&scale));
    let n = n.ok_or_else(|| format!("its scale {scale} is no simple fraction; give a size"))?;
    let m = (scale * n as f64).round() as i64;
    let to = from * m / n;
    let coordinates =
        call.text("coordinate_transformation_mode", if old { "asymmetric" } else { "half_pixel" });
    let [step, start, divisor] = match coordinates.as_str() {
        "asymmetric" => [n, 0, m],
        "pytorch_half_pixel" | "align_corners" if to == 1 => [1, 0, 1],
        "half_pixel" | "pytorch_half_pixel" => [2 * n, n - m, 2 * m],
        "half_pixel_symmetric" => [2 * n, n - m + from * m % n, 2 * m],
        "tf_half_pixel_for_nn" => [2 * n, n, 2 * m],
        "align_corners" => [(from - 1).max(1), 0, (to - 1).max(1)],
        mode => return Err(format!("its coordinates are {mode}; use half_pixel or align_corners")),
    };
    // The grid rounds down, so any other rounding moves its start.
    let start = match call
        .text("nearest_mode", if old { "floor" } else { "round_prefer_floor" })
        .as_str()
    {
        _ if linear => 2 * start,
        "floor" => 2 * start,
        "ceil" => 2 * (start + divisor) - 1,
        "round_prefer_floor" => 2 * start + divisor - 1,
        "round_prefer_ceil" => 2 * start + divisor,
        mode => return Err(format!("its nearest_mode {mode} is not one of ONNX's")),
    };
    let common = gcd(2 * step as usize, 2 * divisor as usize);
    let common = if linear { gcd(common, start.unsigned_abs() as usize) } else { common } as i64;
    let [step, start, divisor] = [2 * step, start, 2 * divisor].map(|part| part.div_euclid(common));
    Ok((Grid { step, start, divisor }, to as usize))
}
