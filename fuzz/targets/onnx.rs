//! An ONNX file. Whatever is imported must also be exported, or cut into pieces, without a panic.
#![no_main]

// The importer needs only these two of the trainer's modules, which spares a second build of burn.
#[allow(dead_code, unused_imports)]
#[path = "../../trainer/src/graph/mod.rs"]
mod graph;
#[allow(dead_code, unused_imports)]
#[path = "../../trainer/src/onnx/mod.rs"]
mod onnx;

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};

const INTEGERS: [i64; 16] =
    [0, 1, 2, 3, 4, 7, 13, -1, -2, -5, 1 << 16, 1 << 27, 1 << 31, 1 << 32, i64::MAX, i64::MIN];
const NAMES: &str = "Add AveragePool BatchNormalization Cast CastLike Clip Concat Constant \
    ConstantOfShape Conv ConvTranspose Div Dropout Equal Expand Flatten Floor Gather Gemm Identity \
    LeakyRelu MatMul Max MaxPool Mul Neg PRelu Pad Range Reciprocal Relu Reshape Resize Scaler Shape \
    Sigmoid Slice Split Sqrt Squeeze Sub Sum Tanh Tile Transpose Unsqueeze Upsample Where \
    DepthToSpace SpaceToDepth Erf Gelu GatherND GlobalAveragePool GlobalMaxPool If LogSoftmax Mean Min \
    LinearClassifier Pow ReduceL2 ReduceMax ReduceMean ReduceProd Size Softmax CRD align_corners linear \
    asymmetric reflect edge wrap blocksize keepdims allowzero count_include_pad nearest_mode \
    SAME_LOWER SAME_UPPER VALID auto_pad axes axis ceil_mode dilations group kernel_shape mode \
    num_outputs output_padding output_shape pads perm split strides transA transB value_ints";

fuzz_target!(|bytes: &[u8]| {
    if let Ok(graph) = onnx::import(bytes) {
        let _ = onnx::try_export(&graph);
        if graph.is_stream() {
            let _ = graph.in_pieces(&[], 1500);
        }
    }
});

// Nearly any change of bytes spoils a length in protobuf, so most changes are made to one field.
fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    let mut dice = Dice(seed.into());
    match mutated(&data[..size], &mut dice) {
        Some(bytes) if bytes.len() <= max_size && dice.below(16) > 0 => {
            data[..bytes.len()].copy_from_slice(&bytes);
            bytes.len()
        }
        _ => fuzzer_mutate(data, size, max_size),
    }
});

struct Dice(u64);

impl Dice {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.0 >> 33) as usize % limit
    }

    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())]
    }
}

#[derive(Clone)]
enum Value {
    Integer(u64),
    Float([u8; 4]),
    Bytes(Vec<u8>),
}

/// A message's keys and values. Postcard writes integers and byte strings as protobuf does.
fn fields(mut bytes: &[u8]) -> Option<Vec<(u64, Value)>> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let (key, rest): (u64, _) = postcard::take_from_bytes(bytes).ok()?;
        let (value, rest) = match key % 8 {
            0 => postcard::take_from_bytes(rest).map(|(n, rest)| (Value::Integer(n), rest)),
            2 => postcard::take_from_bytes::<&[u8]>(rest).map(|(b, r)| (Value::Bytes(b.into()), r)),
            5 => postcard::take_from_bytes(rest).map(|(float, rest)| (Value::Float(float), rest)),
            _ => return None,
        }
        .ok()?;
        fields.push((key, value));
        bytes = rest;
    }
    (!fields.is_empty()).then_some(fields)
}

/// The message with one field, at any depth, changed, repeated or removed.
fn mutated(message: &[u8], dice: &mut Dice) -> Option<Vec<u8>> {
    let mut fields = fields(message)?;
    // The longer of two, or the graph would get no more attention than the producer's name.
    let length =
        |at: &usize| if let Value::Bytes(bytes) = &fields[*at].1 { bytes.len() } else { 0 };
    let at = [(); 2].map(|()| dice.below(fields.len())).into_iter().max_by_key(length)?;
    match (dice.below(24), &mut fields[at].1) {
        (0, _) => _ = fields.remove(at),
        (1, _) => fields.insert(dice.below(fields.len()), fields[at].clone()),
        (2..8, Value::Integer(number)) => *number = dice.below(20) as u64,
        (_, Value::Integer(number)) => *number = dice.pick(&INTEGERS) as u64,
        (_, Value::Float(float)) => *float = any_float(dice),
        (_, Value::Bytes(bytes)) => match mutated(bytes, dice) {
            Some(inner) if dice.below(8) > 0 => *bytes = inner,
            _ => mutate_bytes(bytes, dice),
        },
    }
    fields.iter().try_fold(Vec::new(), |message, (key, value)| {
        match value {
            Value::Integer(number) => postcard::to_extend(&(key, number), message),
            Value::Float(float) => postcard::to_extend(&(key, float), message),
            Value::Bytes(bytes) => postcard::to_extend(&(key, &bytes[..]), message),
        }
        .ok()
    })
}

fn any_float(dice: &mut Dice) -> [u8; 4] {
    dice.pick(&[0.0, 0.5, 1.0, 2.0, -1.0, 1e9, 1e30, f32::INFINITY, f32::NAN]).to_le_bytes()
}

/// Treats `bytes` as a name, as raw numbers or as anything.
fn mutate_bytes(bytes: &mut Vec<u8>, dice: &mut Dice) {
    let size = bytes.len();
    match dice.below(4) {
        0 | 1 if bytes.iter().all(u8::is_ascii_graphic) => {
            *bytes = dice.pick(&NAMES.split(' ').collect::<Vec<_>>()).into();
        }
        0 | 1 if size >= 8 => {
            bytes.as_chunks_mut().0[dice.below(size / 8)] = dice.pick(&INTEGERS).to_le_bytes();
        }
        2 if size >= 4 => bytes.as_chunks_mut().0[dice.below(size / 4)] = any_float(dice),
        _ => {
            bytes.resize(size + 16, 0);
            let size = fuzzer_mutate(bytes, size, size + 16);
            bytes.truncate(size);
        }
    }
}
