//! Why a model is refused, or cannot run.

use thiserror::Error;

use crate::format::{MAX_BYTES, MAX_LAYERS, MAX_VALUES, VERSION};

/// Why a file is not a usable model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Error)]
#[non_exhaustive]
pub enum LoadError {
    /// The magic bytes are absent.
    #[error("not a Skysieve model; make one with `skysieve train` or `skysieve quantize`")]
    NotAModel,
    /// The bytes are not those that were written.
    #[error("the model is damaged or cut short (its checksum fails); copy or export it again")]
    Checksum,
    /// Another release wrote the file.
    #[error(
        "the model has format version {0} and this engine reads up to {VERSION}; update Skysieve"
    )]
    Version(u16),
    /// The checksum holds, but the contents do not decode.
    #[error("the model is malformed, or has over {MAX_LAYERS} layers; export it again")]
    Malformed,
    /// The file or its tensors pass the limits.
    #[error("the model is over {MAX_BYTES} bytes or {MAX_VALUES} values; use a smaller network")]
    TooLarge,
    /// The entry, exit or self-test does not fit the layers.
    #[error("the model's input or output {0}; export it again")]
    Ends(Fault),
    /// One layer is unsound.
    #[error("layer {0} {1}; export the model again")]
    Layer(usize, Fault),
}

/// What is wrong with one part of a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Error)]
#[non_exhaustive]
pub enum Fault {
    /// A source is not an earlier tensor, or their number is wrong for the operator.
    #[error("reads the wrong tensors")]
    Sources,
    /// A size is zero, or does not follow from the sources.
    #[error("has an impossible shape")]
    Shape,
    /// A kernel or stride is zero or past its limit, or a pooling window is empty.
    #[error("has an impossible kernel, stride or padding")]
    Window,
    /// An array is too long or too short.
    #[error("has the wrong number of weights")]
    Length,
    /// A float is not finite, a slope, bound or table is invalid, or a padding weight is not zero.
    #[error("holds an invalid value")]
    Value,
    /// Some input could overflow a sum.
    #[error("has weights whose sum could overflow")]
    Overflow,
    /// A mix or bypass in a patch model, or an exponent before a layer that does not scale.
    #[error("uses a scaling that does not suit its layers")]
    Scaling,
    /// A stream has a layer that needs the whole signal, or passes the limits of a stream.
    #[error("cannot run along a stream")]
    Stream,
}

/// Why a loaded model cannot run on these buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Error)]
#[non_exhaustive]
pub enum RunError {
    /// The processor lacks the kernel's instructions.
    #[error("this processor cannot run that kernel")]
    Unavailable,
    /// The buffer for repacked weights is too short.
    #[error("the kernel needs {needed} bytes for its weights")]
    Packed {
        /// Bytes.
        needed: usize,
    },
    /// The arena is too short.
    #[error("the arena must have {needed} bytes")]
    Arena {
        /// Bytes.
        needed: usize,
    },
    /// The buffers do not hold the same whole number of samples.
    #[error("input and output must hold the same whole number of samples")]
    Length,
    /// Only per-pixel models take planes.
    #[error("only a per-pixel model takes its channels as separate planes")]
    NotPerPixel,
    /// A stream was fed before the survey of its patch was complete, or surveyed too much.
    #[error("each patch must be surveyed whole, once, before it is fed")]
    Survey,
    /// A stream was asked of another kind of model, or a patch of a stream model.
    #[error("only a model along time runs as a stream, and it runs as nothing else")]
    NotAStream,
    /// A stream's state is too short, was never started, or was fed after its end.
    #[error("a stream needs {needed} bytes of state, and must be started before it is fed")]
    State {
        /// Bytes.
        needed: usize,
    },
    /// The output of a stream cannot take what one more input makes.
    #[error("the stream's output must have room for {needed} steps")]
    Room {
        /// Steps.
        needed: usize,
    },
    /// The model's own test vector gave another digest.
    #[error("the model's self-test gave digest {found:016x}, not {expected:016x}")]
    SelfTest {
        /// What the engine computed.
        found: u64,
        /// What the model holds.
        expected: u64,
    },
}
