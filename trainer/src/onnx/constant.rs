//! Constant tensors: reading them, and the arithmetic that exporters do on weights and shapes.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path};

use ndarray::{Array, Array1, ArrayD, ArrayViewD, Axis, Dimension, Zip, arr0, concatenate};
use onnx_rs::ast::{AttributeType, DataLocation, DataType, TensorProto};

use super::call::{Call, MAX_RANK, broadcast, index, product};
use super::{MAX_CONSTANT_VALUES, MAX_FILE_BYTES, Outcome};

/// A cut takes memory for each position along its axis, even in an empty array.
const MAX_CUT_AXIS: usize = 1 << 20;

/// Numbers of any type. An `f64` holds every weight exactly, and every size that is not "to the end".
#[derive(Clone)]
pub(super) struct Constant {
    pub values: ArrayD<f64>,
    pub integer: bool,
}

impl Constant {
    pub fn list(values: impl IntoIterator<Item = f64>, integer: bool) -> Self {
        Self { values: Array1::from_iter(values).into_dyn(), integer }
    }

    pub fn integers(&self) -> Vec<i64> {
        self.values.iter().map(|&value| value as i64).collect()
    }

    pub fn weights<D: Dimension>(&self) -> Outcome<Array<f32, D>> {
        let values = self.values.as_standard_layout().mapv(|value| value as f32);
        let wrong = format!("its weights have the unexpected shape {:?}", self.values.shape());
        values.into_dimensionality().map_err(|_| wrong)
    }

    /// Decodes a tensor, which may keep its bytes in a file of `folder`.
    pub fn read(tensor: &TensorProto, folder: Option<&Path>) -> Outcome<Self> {
        let dims = sizes(tensor.dims())?;
        let external = match tensor.data_location() {
            DataLocation::External => Some(external_bytes(tensor, folder)?),
            DataLocation::Default => None,
        };
        let kind = tensor.data_type();
        let raw =
            external.as_deref().map(|bytes| TensorProto::from_raw("", Vec::new(), kind, bytes));
        let data = raw.as_ref().unwrap_or(tensor);
        let values: Option<Vec<f64>> = match (kind, data.as_raw()) {
            (DataType::Float, _) => {
                data.as_f32().map(|all| all.iter().map(|&v| v.into()).collect())
            }
            (DataType::Double, _) => data.as_f64().map(Vec::from),
            (DataType::Int64, _) => {
                data.as_i64().map(|all| all.iter().map(|&v| v as f64).collect())
            }
            (DataType::Bool, Some(bytes)) => Some(bytes.iter().map(|&v| v.into()).collect()),
            (DataType::Int32 | DataType::Bool, _) => {
                data.as_i32().map(|all| all.iter().map(|&v| v.into()).collect())
            }
            _ => {
                return Err(format!(
                    "'{}' holds {kind:?}; export the network in float32",
                    tensor.name()
                ));
            }
        };
        let values = ArrayD::from_shape_vec(dims, values.unwrap_or_default()).map_err(|_| {
            format!("the data of '{}' do not fill its shape {:?}", tensor.name(), tensor.dims())
        })?;
        Ok(Self { values, integer: !is_float(kind as i64) })
    }

    /// The value of a Constant node.
    pub fn literal(call: &Call, folder: Option<&Path>) -> Outcome<Self> {
        let attribute = call.node.attribute.first().ok_or("it has no value")?;
        let scalar = |value: f64, integer| Self { values: arr0(value).into_dyn(), integer };
        match (&attribute.t, attribute.r#type) {
            (Some(tensor), _) => Self::read(tensor, folder),
            (_, AttributeType::Float) => Ok(scalar(attribute.f.into(), false)),
            (_, AttributeType::Int) => Ok(scalar(attribute.i as f64, true)),
            (_, AttributeType::Floats) => {
                Ok(Self::list(attribute.floats.iter().map(|&v| v.into()), false))
            }
            (_, AttributeType::Ints) => {
                Ok(Self::list(attribute.ints.iter().map(|&v| v as f64), true))
            }
            (_, kind) => Err(format!("constants of type {kind:?} are not supported")),
        }
    }

    fn spread(&self, dims: &[usize]) -> Outcome<ArrayViewD<'_, f64>> {
        bounded(dims)?;
        self.values.broadcast(dims).ok_or_else(|| "its inputs differ in shape".to_owned())
    }
}

/// Whether an ONNX type code names `f32` or `f64`.
pub(super) fn is_float(kind: i64) -> bool {
    kind == DataType::Float as i64 || kind == DataType::Double as i64
}

/// Refuses an array before it is allocated.
pub(super) fn bounded(dims: &[usize]) -> Outcome<()> {
    let nonzero: Vec<usize> = dims.iter().map(|&dim| dim.max(1)).collect();
    if dims.len() > MAX_RANK || product(&nonzero) > MAX_CONSTANT_VALUES {
        return Err(format!("it needs {dims:?} values; the limit is {MAX_CONSTANT_VALUES} in all"));
    }
    Ok(())
}

fn sizes(dims: &[i64]) -> Outcome<Vec<usize>> {
    let sizes: Result<Vec<usize>, _> = dims.iter().map(|&dim| dim.try_into()).collect();
    let sizes = sizes.map_err(|_| format!("the shape {dims:?} is negative"))?;
    bounded(&sizes).map(|()| sizes)
}

fn external_bytes(tensor: &TensorProto, folder: Option<&Path>) -> Outcome<Vec<u8>> {
    let entry =
        |key| tensor.external_data().iter().find(|entry| entry.key == key).map(|entry| entry.value);
    let number = |key, default: u64| {
        entry(key)
            .map_or(Ok(default), str::parse)
            .map_err(|_| format!("the {key} of its weights is no number"))
    };
    let location = entry("location").unwrap_or_default();
    let inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    let folder = folder.filter(|_| Path::new(location).components().all(inside));
    let folder = folder
        .ok_or_else(|| format!("its weights are in '{location}', which is not beside the model"))?;
    let (offset, length) = (number("offset", 0)?, number("length", MAX_FILE_BYTES)?);
    let mut bytes = Vec::new();
    let read = File::open(folder.join(location)).and_then(|mut file| {
        file.seek(SeekFrom::Start(offset))?;
        file.take(length.min(MAX_FILE_BYTES)).read_to_end(&mut bytes)
    });
    read.map_err(|error| {
        format!("its weights are in '{location}': {error}; keep that file beside the model")
    })?;
    Ok(bytes)
}

/// Evaluates a node whose inputs are all constant.
pub(super) fn fold(call: &Call) -> Outcome<Constant> {
    let first = call.constant(0)?;
    let (mut integer, dims) = (first.integer, first.values.shape());
    let values = match call.op() {
        "Identity" => first.values.clone(),
        "Cast" | "CastLike" => {
            integer = call.constant(1).map_or(!is_float(call.int("to", 0)), |like| like.integer);
            first.values.clone()
        }
        "Neg" => -&first.values,
        "Sqrt" => first.values.sqrt(),
        "Reciprocal" => first.values.recip(),
        "Floor" => first.values.floor(),
        "Ceil" => first.values.ceil(),
        "Not" => 1.0 - &first.values,
        "Transpose" => first.values.clone().permuted_axes(call.permutation(dims.len())?),
        "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze" => {
            let reshaped = first.values.to_shape(call.reshaped(dims)?);
            reshaped.map_err(|error| error.to_string())?.into_owned()
        }
        "Slice" | "Split" | "Gather" if dims.iter().any(|&dim| dim > MAX_CUT_AXIS) => {
            return Err(format!(
                "it cuts a constant of {dims:?}; the limit is {MAX_CUT_AXIS} an axis"
            ));
        }
        "Slice" | "Split" | "Gather" => {
            let mut values = first.values.clone();
            for (axis, positions) in call.picks(dims)? {
                bounded(&[values.len() / dims[axis].max(1), positions.len()])?;
                values = values.select(Axis(axis), &positions);
                if call.drops_axis() {
                    values = values.remove_axis(Axis(axis));
                }
            }
            values
        }
        "Concat" => {
            let parts = (0..call.inputs.len()).map(|i| Ok(call.constant(i)?.values.view()));
            let parts: Vec<_> = parts.collect::<Outcome<_>>()?;
            bounded(&[parts.iter().map(|part| part.len()).sum()])?;
            let axis = Axis(index(call.int("axis", 0), dims.len())?);
            let same_rank = parts.iter().all(|part| part.ndim() == dims.len());
            let joined = same_rank.then(|| concatenate(axis, &parts).ok()).flatten();
            joined.ok_or("its inputs differ in shape")?
        }
        "ConstantOfShape" => {
            let fill =
                call.attribute("value").map(|_| Constant::literal(call, None)).transpose()?;
            integer = fill.as_ref().is_some_and(|fill| fill.integer);
            let fill = fill.and_then(|fill| fill.values.first().copied());
            ArrayD::from_elem(sizes(&first.integers())?, fill.unwrap_or(0.0))
        }
        "Expand" => {
            first.spread(&broadcast(dims, &sizes(&call.constant(1)?.integers())?)?)?.to_owned()
        }
        "ReduceProd" if dims.len() == 1 => {
            let kept = vec![1; usize::from(call.int("keepdims", 1) != 0)];
            ArrayD::from_elem(kept, first.values.product())
        }
        "Where" => {
            let (then, otherwise) = (call.constant(1)?, call.constant(2)?);
            let dims = broadcast(dims, &broadcast(then.values.shape(), otherwise.values.shape())?)?;
            integer = then.integer;
            let all = Zip::from(first.spread(&dims)?)
                .and(then.spread(&dims)?)
                .and(otherwise.spread(&dims)?);
            all.map_collect(|&test, &then, &otherwise| if test != 0.0 { then } else { otherwise })
        }
        op => {
            let operation = binary(op)?;
            let second = call.constant(1)?;
            let dims = broadcast(dims, second.values.shape())?;
            Zip::from(first.spread(&dims)?)
                .and(second.spread(&dims)?)
                .map_collect(|&a, &b| operation(a, b))
        }
    };
    Ok(Constant { values: if integer { values.mapv_into(f64::trunc) } else { values }, integer })
}

fn binary(op: &str) -> Outcome<fn(f64, f64) -> f64> {
    Ok(match op {
        "Add" => |a, b| a + b,
        "Sub" => |a, b| a - b,
        "Mul" => |a, b| a * b,
        "Div" => |a, b| a / b,
        "Pow" => libm::pow,
        "Mod" => f64::rem_euclid,
        "Max" => f64::max,
        "Min" => f64::min,
        "Equal" => |a, b| (a == b).into(),
        "Less" => |a, b| (a < b).into(),
        "Greater" => |a, b| (a > b).into(),
        op => return Err(format!("the operator {op} is not supported on constants")),
    })
}
