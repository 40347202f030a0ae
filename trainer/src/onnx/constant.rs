//! Constant tensors, and the arithmetic that exporters do on weights and shapes.

use std::path::Path;

use ndarray::{Array, Array1, ArrayD, ArrayViewD, Axis, Dimension, Zip, arr0, concatenate};

use super::call::{Call, MAX_RANK, broadcast, index, product};
use super::elementwise::Arithmetic;
use super::operators::{Shared, refusal};
use super::proto::DataType;
use super::windows::Reduction;
use super::{MAX_CONSTANT_VALUES, Outcome};
use crate::graph::Binary;

/// Numbers of any type. An `f64` holds every weight exactly, and every size that is not "to the end".
#[derive(Clone)]
pub(super) struct Constant {
    pub values: ArrayD<f64>,
    pub kind: DataType,
}

impl Constant {
    pub fn list(values: impl IntoIterator<Item = f64>, kind: DataType) -> Self {
        Self { values: Array1::from_iter(values).into_dyn(), kind }
    }

    pub fn integers(&self) -> Vec<i64> {
        self.values.iter().map(|&value| value as i64).collect()
    }

    pub fn weights<D: Dimension>(&self) -> Outcome<Array<f32, D>> {
        let values = self.values.as_standard_layout().mapv(|value| value as f32);
        let wrong = format!("its weights have the unexpected shape {:?}", self.values.shape());
        values.into_dimensionality().map_err(|_| wrong)
    }

    /// The one axis of `dims` along which it varies when broadcast to them, if any, and its values
    /// there. `None` if it varies along several.
    pub fn along(&self, dims: &[usize]) -> Outcome<Option<(Option<usize>, Array1<f32>)>> {
        let shape = self.values.shape();
        if self.values.is_empty() || broadcast(shape, dims)? != dims {
            return Err(format!("its constant of shape {shape:?} does not fit its input"));
        }
        let (mut values, mut varying) = (self.values.view(), Vec::new());
        for at in 0..shape.len() {
            let first = values.index_axis(Axis(at), 0);
            if values.axis_iter(Axis(at)).skip(1).any(|other| other != first) {
                varying.push(at + dims.len() - shape.len());
            } else {
                values.collapse_axis(Axis(at), 0);
            }
        }
        let values = values.iter().map(|&value| value as f32);
        Ok((varying.len() < 2).then(|| (varying.first().copied(), values.collect())))
    }

    /// The value of a Constant node.
    pub fn literal(call: &Call, folder: Option<&Path>) -> Outcome<Self> {
        let given = call.node.attribute.first().ok_or("it has no value")?;
        let scalar = |value: f64, kind| Self { values: arr0(value).into_dyn(), kind };
        match given.name.as_str() {
            "value" => given.t.as_ref().ok_or("it has no value")?.read(folder),
            "value_float" => Ok(scalar(given.f.unwrap_or(0.0).into(), DataType::Float)),
            "value_int" => Ok(scalar(given.i.unwrap_or(0) as f64, DataType::Int64)),
            "value_floats" => {
                Ok(Self::list(given.floats.iter().map(|&v| v.into()), DataType::Float))
            }
            "value_ints" => Ok(Self::list(given.ints.iter().map(|&v| v as f64), DataType::Int64)),
            kind => Err(format!("it is a constant with {kind}; export weights as dense numbers")),
        }
    }

    fn combined(&self, other: &Self, how: Arithmetic) -> Outcome<ArrayD<f64>> {
        let dims = broadcast(self.values.shape(), other.values.shape())?;
        Ok(Zip::from(self.spread(&dims)?)
            .and(other.spread(&dims)?)
            .map_collect(|&a, &b| how.at(a, b)))
    }

    fn spread(&self, dims: &[usize]) -> Outcome<ArrayViewD<'_, f64>> {
        bounded(dims)?;
        self.values.broadcast(dims).ok_or_else(|| "its inputs differ in shape".to_owned())
    }
}

/// Refuses an array before it is allocated.
pub(super) fn bounded(dims: &[usize]) -> Outcome<()> {
    let nonzero: Vec<usize> = dims.iter().map(|&dim| dim.max(1)).collect();
    if dims.len() > MAX_RANK || product(&nonzero) > MAX_CONSTANT_VALUES {
        return Err(format!("it needs {dims:?} values; the limit is {MAX_CONSTANT_VALUES} in all"));
    }
    Ok(())
}

pub(super) fn sizes(dims: &[i64]) -> Outcome<Vec<usize>> {
    let sizes: Result<Vec<usize>, _> = dims.iter().map(|&dim| dim.try_into()).collect();
    let sizes = sizes.map_err(|_| format!("the shape {dims:?} is negative"))?;
    bounded(&sizes).map(|()| sizes)
}

/// Evaluates a node whose inputs are all constant, as weight normalisation and shapes need.
pub(super) fn fold(call: &Call) -> Outcome<Constant> {
    let Constant { values, kind } = match Shared::named(call) {
        Some(shared) => fold_shared(call, shared)?,
        None => fold_other(call)?,
    };
    Ok(Constant { values: values.mapv_into(|value| kind.cast(value)), kind })
}

fn fold_shared(call: &Call, shared: Shared) -> Outcome<Constant> {
    let first = call.constant(0)?;
    let (mut kind, dims) = (first.kind, first.values.shape());
    let values = match shared {
        Shared::Identity => first.values.clone(),
        Shared::Cast => {
            kind = call.cast_type()?;
            first.values.clone()
        }
        Shared::Negate => -&first.values,
        Shared::Unary(op) => first.values.mapv(|x| op.at(0, [x; 3]).unwrap_or(f64::NAN)),
        Shared::Arithmetic(how) => {
            let mut result = first.clone();
            for input in 1..call.inputs.len() {
                result.values = result.combined(call.constant(input)?, how)?;
            }
            result.values
        }
        Shared::Where => {
            let (then, otherwise) = (call.constant(1)?, call.constant(2)?);
            let dims = broadcast(dims, &broadcast(then.values.shape(), otherwise.values.shape())?)?;
            kind = then.kind;
            let all = Zip::from(first.spread(&dims)?)
                .and(then.spread(&dims)?)
                .and(otherwise.spread(&dims)?);
            all.map_collect(|&test, &then, &otherwise| if test != 0.0 { then } else { otherwise })
        }
        Shared::Transpose => first.values.clone().permuted_axes(call.permutation(dims.len())?),
        Shared::Reshape(how) => {
            let dims = call.reshaped(how, dims)?;
            bounded(&dims)?;
            first.values.to_shape(dims).map_err(|error| error.to_string())?.into_owned()
        }
        Shared::Cut(cut) => {
            let mut values = first.values.clone();
            for (axis, positions) in call.picks(cut, dims)? {
                let mut kept = values.shape().to_vec();
                kept[axis] = positions.len();
                bounded(&kept)?;
                values = values.select(Axis(axis), &positions);
                if call.drops_axis(cut) {
                    values = values.remove_axis(Axis(axis));
                }
            }
            values
        }
        Shared::Concat => {
            let parts = (0..call.inputs.len()).map(|i| Ok(call.constant(i)?.values.view()));
            let parts: Vec<_> = parts.collect::<Outcome<_>>()?;
            bounded(&[parts.iter().map(|part| part.len()).sum()])?;
            let axis = Axis(index(call.int("axis", 0), dims.len())?);
            let same_rank = parts.iter().all(|part| part.ndim() == dims.len());
            let joined = same_rank.then(|| concatenate(axis, &parts).ok()).flatten();
            joined.ok_or("its inputs differ in shape")?
        }
        Shared::Expand => {
            first.spread(&broadcast(dims, &sizes(&call.constant(1)?.integers())?)?)?.to_owned()
        }
        Shared::Tile => {
            let times = sizes(&call.constant(1)?.integers())?;
            let tiled: Vec<usize> =
                dims.iter().zip(&times).map(|(dim, times)| dim * times).collect();
            bounded(&tiled)?;
            if times.len() != dims.len() {
                return Err(format!("{times:?} does not fit its input's {} axes", dims.len()));
            }
            ArrayD::from_shape_fn(tiled, |mut at| {
                at.slice_mut().iter_mut().zip(dims).for_each(|(at, dim)| *at %= dim);
                first.values[at]
            })
        }
        Shared::Reduce(how) => {
            let sums = |values: ArrayD<f64>| reduced(call, values, 0.0, |a, b| a + b);
            match how {
                Reduction::Sum => sums(first.values.clone())?,
                Reduction::Mean => {
                    let sums = sums(first.values.clone())?;
                    &sums * (sums.len() as f64 / first.values.len() as f64)
                }
                Reduction::L1 => sums(first.values.abs())?,
                Reduction::L2 => sums(first.values.pow2())?.sqrt(),
                Reduction::SumSquare => sums(first.values.pow2())?,
                Reduction::Max => reduced(call, first.values.clone(), f64::MIN, f64::max)?,
                Reduction::Min => reduced(call, first.values.clone(), f64::MAX, f64::min)?,
            }
        }
    };
    Ok(Constant { values, kind })
}

/// The operators that only constants may meet.
fn fold_other(call: &Call) -> Outcome<Constant> {
    let mut kind = call.constant(0).map_err(|_| refusal(call))?.kind;
    let first = call.constant(0)?;
    let values = match call.op() {
        "ConstantOfShape" => {
            let fill =
                call.attribute("value").map(|_| Constant::literal(call, None)).transpose()?;
            kind = fill.as_ref().map_or(DataType::Float, |fill| fill.kind);
            let fill = fill.and_then(|fill| fill.values.first().copied());
            ArrayD::from_elem(sizes(&first.integers())?, fill.unwrap_or(0.0))
        }
        "Range" => {
            let [start, end, step] =
                [0, 1, 2].map(|input| call.number(input, "")?.ok_or("it lacks a limit".to_owned()));
            let (start, step) = (start?, step?);
            let count = ((end? - start) / step).ceil() as usize;
            bounded(&[count])?;
            Array1::from_shape_fn(count, |i| start + i as f64 * step).into_dyn()
        }
        "ReduceProd" => reduced(call, first.values.clone(), 1.0, |a, b| a * b)?,
        "Clip" => {
            let (low, high) = (call.number(1, "min")?, call.number(2, "max")?);
            first.values.mapv(|x| x.max(low.unwrap_or(x))).mapv_into(|x| x.min(high.unwrap_or(x)))
        }
        // Spectral normalisation multiplies a weight matrix by vectors.
        "MatMul" => {
            let second = call.constant(1)?;
            let (rank, other) = (first.values.ndim(), second.values.ndim());
            let inner = second.values.shape().first();
            if rank > 2 || other > 2 || inner.is_none() || first.values.shape().last() != inner {
                return Err("its constants are not matrices that fit".to_owned());
            }
            let mut left = first.clone();
            if other == 2 {
                left.values.insert_axis_inplace(Axis(rank));
            }
            left.combined(second, Arithmetic::Other(Binary::Mul))?.sum_axis(Axis(rank - 1))
        }
        _ => return Err(refusal(call)),
    };
    Ok(Constant { values, kind })
}

fn reduced(
    call: &Call,
    mut values: ArrayD<f64>,
    start: f64,
    step: fn(f64, f64) -> f64,
) -> Outcome<ArrayD<f64>> {
    for at in call.reduced_axes(values.ndim())?.into_iter().rev() {
        values = values.fold_axis(Axis(at), start, |&a, &b| step(a, b));
        if call.int("keepdims", 1) != 0 {
            values.insert_axis_inplace(Axis(at));
        }
    }
    Ok(values)
}
