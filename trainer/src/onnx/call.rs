//! One ONNX node with its inputs resolved, and the index rules that constants and tensors share.

use std::rc::Rc;

use super::Outcome;
use super::constant::Constant;
use super::flow::Flow;
use super::proto::{Attribute, DataType, Node};

/// What a name in the file stands for.
#[derive(Clone)]
pub(super) enum Value {
    Constant(Rc<Constant>),
    Flow(Flow),
}

impl Value {
    pub fn dims(&self) -> Vec<usize> {
        match self {
            Self::Constant(constant) => constant.values.shape().to_vec(),
            Self::Flow(flow) => flow.dims(),
        }
    }

    pub fn flow(&self) -> Option<&Flow> {
        match self {
            Self::Constant(_) => None,
            Self::Flow(flow) => Some(flow),
        }
    }
}

/// The operators that give the same values other lengths.
#[derive(Clone, Copy)]
pub(super) enum Reshaping {
    Reshape,
    Flatten,
    Squeeze,
    Unsqueeze,
}

/// The operators that keep some positions along an axis.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cut {
    Slice,
    Split,
    Gather,
}

/// A cut takes memory for each position along its axis, even in an empty array.
const MAX_CUT_AXIS: usize = 1 << 20;

pub(super) struct Call<'a> {
    pub node: &'a Node,
    /// `None` where an optional input is left out.
    pub inputs: Vec<Option<Value>>,
    /// Which of the node's outputs is wanted.
    pub output: usize,
    pub opset: i64,
}

impl<'a> Call<'a> {
    pub fn op(&self) -> &'a str {
        self.node.op_type.as_str()
    }

    pub fn value(&self, index: usize) -> Outcome<&Value> {
        let value = self.inputs.get(index).and_then(Option::as_ref);
        value.ok_or_else(|| format!("its input {index} is missing"))
    }

    pub fn flow(&self, index: usize) -> Outcome<&Flow> {
        match self.value(index)? {
            Value::Flow(flow) => Ok(flow),
            Value::Constant(_) => {
                Err(format!("its input {index} must come from the network's input"))
            }
        }
    }

    pub fn constant(&self, index: usize) -> Outcome<&Constant> {
        match self.value(index)? {
            Value::Constant(constant) => Ok(constant),
            Value::Flow(_) => Err(format!("its input {index} must be a constant")),
        }
    }

    /// A constant input that may be left out or be empty.
    pub fn optional(&self, index: usize) -> Outcome<Option<&Constant>> {
        match self.value(index) {
            Ok(_) => Ok(Some(self.constant(index)?).filter(|constant| !constant.values.is_empty())),
            Err(_) => Ok(None),
        }
    }

    pub fn attribute(&self, name: &str) -> Option<&'a Attribute> {
        self.node.attribute.iter().find(|attribute| attribute.name == name)
    }

    pub fn int(&self, name: &str, default: i64) -> i64 {
        self.attribute(name).map_or(default, |attribute| attribute.i.unwrap_or(0))
    }

    pub fn float(&self, name: &str, default: f32) -> f32 {
        self.attribute(name).map_or(default, |attribute| attribute.f.unwrap_or(0.0))
    }

    pub fn ints(&self, name: &str) -> Option<Vec<i64>> {
        self.attribute(name).map(|attribute| attribute.ints.clone())
    }

    pub fn floats(&self, name: &str) -> Option<Vec<f64>> {
        self.attribute(name).map(|given| given.floats.iter().map(|&value| value.into()).collect())
    }

    pub fn text(&self, name: &str, default: &str) -> String {
        let given = self.attribute(name).map(|attribute| String::from_utf8_lossy(&attribute.s));
        given.map_or_else(|| default.to_owned(), String::from)
    }

    /// Integers that older operator sets hold in an attribute and newer ones in an input.
    pub fn argument(&self, index: usize, name: &str) -> Outcome<Option<Vec<i64>>> {
        Ok(self.optional(index)?.map(Constant::integers).or_else(|| self.ints(name)))
    }

    /// A number that older operator sets hold in an attribute and newer ones in an input.
    pub fn number(&self, index: usize, name: &str) -> Outcome<Option<f64>> {
        let input = self.optional(index)?.and_then(|constant| constant.values.first().copied());
        Ok(input
            .or_else(|| self.attribute(name).map(|attribute| attribute.f.unwrap_or(0.0).into())))
    }

    /// The type that a Cast or a CastLike makes.
    pub fn cast_type(&self) -> Outcome<DataType> {
        match self.value(1) {
            Ok(Value::Constant(like)) => Ok(like.kind),
            Ok(Value::Flow(_)) => Ok(DataType::Float),
            Err(_) => DataType::known(self.int("to", 0)),
        }
    }

    /// The axes over which a reduction runs, in rising order.
    pub fn reduced_axes(&self, rank: usize) -> Outcome<Vec<usize>> {
        let given = indices(&self.argument(1, "axes")?.unwrap_or_default(), rank)?;
        let all = given.is_empty() && self.int("noop_with_empty_axes", 0) == 0;
        Ok((0..rank).filter(|at| all || given.contains(at)).collect())
    }

    /// The order of axes after a Transpose.
    pub fn permutation(&self, rank: usize) -> Outcome<Vec<usize>> {
        let order = self.ints("perm").unwrap_or_else(|| (0..rank as i64).rev().collect());
        if order.len() != rank || (0..rank as i64).any(|axis| !order.contains(&axis)) {
            return Err(format!("perm {order:?} is no order of {rank} axes"));
        }
        Ok(order.into_iter().map(|axis| axis as usize).collect())
    }

    /// The dimensions after a Reshape, Flatten, Squeeze or Unsqueeze.
    pub fn reshaped(&self, how: Reshaping, dims: &[usize]) -> Outcome<Vec<usize>> {
        let rank = dims.len();
        let result = match how {
            Reshaping::Flatten => {
                let at = self.int("axis", 1);
                let at = if at == rank as i64 { rank } else { index(at, rank)? };
                vec![product(&dims[..at]), product(&dims[at..])]
            }
            Reshaping::Squeeze => {
                let axes =
                    self.argument(1, "axes")?.map(|axes| indices(&axes, rank)).transpose()?;
                let dropped =
                    |a: usize| axes.as_ref().map_or(dims[a] == 1, |axes| axes.contains(&a));
                (0..rank).filter(|&a| !dropped(a)).map(|a| dims[a]).collect()
            }
            Reshaping::Unsqueeze => {
                let axes = self.argument(1, "axes")?.unwrap_or_default();
                let (rank, mut old) = (rank + axes.len(), dims.iter().copied());
                let axes = indices(&axes, rank.min(MAX_RANK))?;
                (0..rank.min(MAX_RANK + 1))
                    .filter_map(|a| if axes.contains(&a) { Some(1) } else { old.next() })
                    .collect()
            }
            Reshaping::Reshape => {
                let wanted = self.argument(1, "shape")?.unwrap_or_default();
                let size = |(a, &size): (usize, &i64)| match size {
                    0 if self.int("allowzero", 0) == 0 => dims.get(a).copied().unwrap_or(0),
                    size => size.unsigned_abs() as usize,
                };
                let mut result: Vec<usize> = wanted.iter().enumerate().map(size).collect();
                if let Some(open) = wanted.iter().position(|&size| size == -1) {
                    result[open] = product(dims) / product(&result).max(1);
                }
                result
            }
        };
        let same_size = product(&result) == product(dims);
        let fits = same_size && result.len() <= MAX_RANK;
        fits.then_some(result).ok_or_else(|| "the new shape does not fit its input".to_owned())
    }

    /// The axes that a Slice, Split or Gather cuts, each with the positions that it keeps.
    pub fn picks(&self, cut: Cut, dims: &[usize]) -> Outcome<Vec<(usize, Vec<usize>)>> {
        if dims.iter().any(|&dim| dim > MAX_CUT_AXIS) {
            return Err(format!(
                "it cuts an array of {dims:?}; the limit is {MAX_CUT_AXIS} an axis"
            ));
        }
        if cut == Cut::Slice {
            return self.slices(dims);
        }
        let axis = index(self.int("axis", 0), dims.len())?;
        let size = dims[axis];
        if cut == Cut::Gather {
            let positions = self.constant(1)?;
            if positions.values.ndim() > 1 {
                return Err("its indices have more than one axis".to_owned());
            }
            return Ok(vec![(axis, indices(&positions.integers(), size)?)]);
        }
        let even = vec![size.div_ceil(self.node.output.len()) as i64; self.node.output.len()];
        let lengths = self.argument(1, "split")?.unwrap_or(even);
        let end = |parts: usize| -> usize {
            let sum = lengths.iter().take(parts).map(|&n| n.clamp(0, size as i64) as usize);
            sum.sum::<usize>().min(size)
        };
        Ok(vec![(axis, (end(self.output)..end(self.output + 1)).collect())])
    }

    /// Whether the cut axis vanishes, as in a Gather of one scalar index.
    pub fn drops_axis(&self, cut: Cut) -> bool {
        cut == Cut::Gather && self.value(1).is_ok_and(|value| value.dims().is_empty())
    }

    fn slices(&self, dims: &[usize]) -> Outcome<Vec<(usize, Vec<usize>)>> {
        let starts = self.argument(1, "starts")?.unwrap_or_default();
        let ends = self.argument(2, "ends")?.unwrap_or_default();
        let count = starts.len();
        let axes = self.argument(3, "axes")?.unwrap_or_else(|| (0..count as i64).collect());
        let steps = self.argument(4, "steps")?.unwrap_or_else(|| vec![1; count]);
        let axes = indices(&axes, dims.len())?;
        let repeated = (1..axes.len().min(MAX_RANK + 1)).any(|i| axes[..i].contains(&axes[i]));
        if [ends.len(), axes.len(), steps.len()] != [count; 3] || steps.contains(&0) || repeated {
            return Err("its starts, ends, axes and steps do not agree".to_owned());
        }
        let cut = |i: usize| {
            let size = dims[axes[i]] as i64;
            let [start, end] = [starts[i], ends[i]].map(|at| if at < 0 { at + size } else { at });
            let step = steps[i].unsigned_abs() as usize;
            let positions: Vec<i64> = if steps[i] > 0 {
                (start.max(0)..end.min(size)).step_by(step).collect()
            } else {
                (end.clamp(-1, size) + 1..=start.max(0).min(size - 1)).rev().step_by(step).collect()
            };
            (axes[i], positions.into_iter().map(|at| at as usize).collect())
        };
        Ok((0..count).map(cut).collect())
    }
}

/// The most axes of any value.
pub(super) const MAX_RANK: usize = 8;

/// A position among `count`; negative ones count from the end.
pub(super) fn index(at: i64, count: usize) -> Outcome<usize> {
    let from_start = if at < 0 { at + count as i64 } else { at };
    let inside = usize::try_from(from_start).ok().filter(|&at| at < count);
    inside.ok_or_else(|| format!("axis or index {at} lies outside the {count} that exist"))
}

pub(super) fn indices(all: &[i64], count: usize) -> Outcome<Vec<usize>> {
    all.iter().map(|&at| index(at, count)).collect()
}

pub(super) fn product(dims: &[usize]) -> usize {
    dims.iter().fold(1, |product, &dim| product.saturating_mul(dim))
}

/// The dimensions that NumPy's broadcasting makes of two.
pub(super) fn broadcast(left: &[usize], right: &[usize]) -> Outcome<Vec<usize>> {
    let size = |dims: &[usize], back: usize| dims.iter().rev().nth(back).copied().unwrap_or(1);
    let joint = |back: usize| match (size(left, back), size(right, back)) {
        (1, size) | (size, 1) => Ok(size),
        (size, other) if size == other => Ok(size),
        _ => Err(format!(
            "its inputs differ in shape along an axis ({} and {})",
            size(left, back),
            size(right, back)
        )),
    };
    (0..left.len().max(right.len())).rev().map(joint).collect()
}
