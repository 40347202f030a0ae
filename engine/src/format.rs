//! The `.sieve` file: plain data, before any check. `docs/arithmetic.md` specifies it.
//!
//! A network is an [`Entry`] from floats to 16-bit tensor 0, a list of [`Layer`]s of which number
//! `i` makes tensor `i + 1`, and an [`Exit`] from the last tensor back to floats.

use heapless::Vec;
use serde::{Deserialize, Serialize};

use crate::LoadError;
pub use crate::numbers::Numbers;

/// The first four bytes of every model.
pub const MAGIC: [u8; 4] = *b"SIEV";
/// The format version that this engine reads and writes.
pub const VERSION: u16 = 1;
/// The most layers in a model. The table lives on the stack, so bare metal gets a shorter one.
pub const MAX_LAYERS: usize = if cfg!(target_os = "none") { 32 } else { 256 };
/// The most tensors that one convolution reads.
pub const MAX_SOURCES: usize = 4;
/// The largest rescaling shift.
pub const MAX_SHIFT: u8 = 24;
/// The most taps along one axis of a window.
pub const MAX_KERNEL: u16 = 256;
/// The largest step of a window.
pub const MAX_STRIDE: u16 = 64;
/// The largest model file.
pub const MAX_BYTES: usize = 1 << 30;
/// The most values in all of a model's tensors together, for one sample.
pub const MAX_VALUES: u64 = 1 << 29;

// Sixteen tables check a large model ten times faster, at 16 KiB that firmware cannot spare.
type Table = crc::Table<{ if cfg!(target_os = "none") { 1 } else { 16 } }>;
static CRC32: crc::Crc<u32, Table> = crc::Crc::<u32, Table>::new(&crc::CRC_32_ISO_HDLC);

/// Everything in a model file.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Network<'a> {
    /// TOML text about bands, units, beam, training ranges and recipe. The engine only carries it.
    pub card: &'a str,
    /// From the caller's floats to tensor 0.
    pub entry: Entry<'a>,
    /// In order of execution; at least one.
    pub layers: Vec<Layer<'a>, MAX_LAYERS>,
    /// From the last tensor to the caller's floats.
    pub exit: Exit<'a>,
    /// A known answer.
    pub self_test: SelfTest<'a>,
}

/// The size of one sample's tensor. In a per-pixel model every height and width is 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    /// Rows.
    pub height: u16,
    /// Columns.
    pub width: u16,
    /// Values in each pixel.
    pub channels: u16,
}

/// How the caller's floats of one sample are ordered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Layout {
    /// `[channel][row][column]`, as in PyTorch.
    ChannelsFirst,
    /// `[row][column][channel]`, as in Keras.
    ChannelsLast,
}

/// `t[j] = offset[j] + scale[j]·x[j]`, or with a mix `offset[j] + Σ scale[j][i]·x[i]`, in `f32`.
/// Tensor 0 is `t·2⁻ᵉ` rounded to the nearest integer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry<'a> {
    /// The caller's input.
    pub shape: Shape,
    /// Its order.
    pub layout: Layout,
    /// Whether `scale` is a matrix. Per-pixel models only.
    pub mix: bool,
    /// Whether each sample takes the least `e ≥ 0` for which all `|t|·2⁻ᵉ < 32766`, up to
    /// [`MAX_EXPONENT`](crate::arithmetic::MAX_EXPONENT); else `e = 0`.
    /// Biases shrink by `2⁻ᵉ` and the exit grows by `2ᵉ`, so it suits any network without tanh.
    pub exponent: bool,
    /// One for each channel, or with a mix `[channel of tensor 0][input channel]`.
    #[serde(borrow)]
    pub scale: Numbers<'a, f32>,
    /// One for each channel of tensor 0.
    pub offset: Numbers<'a, f32>,
}

/// `y[k] = q[k]·scale[k]·2ᵉ + offset[k] + Σ bypass[k][i]·x[i]`, in `f32`, from left to right.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exit<'a> {
    /// The order of the caller's output.
    pub layout: Layout,
    /// One for each channel of the last tensor.
    #[serde(borrow)]
    pub scale: Numbers<'a, f32>,
    /// Likewise.
    pub offset: Numbers<'a, f32>,
    /// Empty, or for a per-pixel model `[output channel][input channel]`.
    pub bypass: Numbers<'a, f32>,
}

/// One operator and the activation that follows it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layer<'a> {
    /// The earlier tensors that it reads: up to four for a convolution, two for a sum, else one.
    pub sources: Vec<u16, MAX_SOURCES>,
    /// The tensor that it makes.
    pub shape: Shape,
    /// What it computes.
    #[serde(borrow)]
    pub op: Op<'a>,
    /// Applied to the operator's rounded result.
    pub activation: Activation,
}

/// An operator on 16-bit tensors.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Op<'a> {
    /// A convolution, or a dense layer, over the channels of all its sources in turn.
    Conv(#[serde(borrow)] Conv<'a>),
    /// `(a·weights[c][0] + b·weights[c][1]) / 2^shift`, rounded.
    Add {
        /// Two for each channel, with `|w₀| + |w₁| ≤ 65000`.
        weights: Numbers<'a, i16>,
        /// At most [`MAX_SHIFT`].
        shift: u8,
    },
    /// The source unchanged, for an activation whose input is also read elsewhere.
    Identity,
    /// The largest value under the window; padding takes no part.
    MaxPool(Window),
    /// Each pixel repeated this many times down and across.
    Upsample([u16; 2]),
}

/// `(bias[c]·2⁻ᵉ + Σ weight·value) / 2^shift`, rounded. A dense layer has [`Window::POINT`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Conv<'a> {
    /// Which source pixels meet which taps.
    pub window: Window,
    /// Whether tap `k` carries source position `i` to output `i·stride + k − pad`. Otherwise
    /// output `o` reads source position `o·stride + k − pad`.
    pub transposed: bool,
    /// `[output channel][tap row][tap column][source][channel]`. A source with an odd number of
    /// channels gets one more weight, a zero, so that weights come in pairs.
    #[serde(borrow)]
    pub weights: Numbers<'a, i16>,
    /// One for each output channel, in the units of the sum.
    pub bias: Numbers<'a, i32>,
    /// At most [`MAX_SHIFT`].
    pub shift: u8,
}

/// A sliding window; each pair is `[rows, columns]`. The layer's shape says where it stops, and
/// with that the padding at the bottom and right.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window {
    /// Taps.
    pub kernel: [u16; 2],
    /// Step.
    pub stride: [u16; 2],
    /// Padding at the top and left; for a transposed convolution, what is cropped there.
    pub pad: [u16; 2],
}

/// A function of one 16-bit value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Activation {
    /// None.
    Linear,
    /// Negative values times this slope, in units of 2⁻¹⁵ and not negative. Zero is a ReLU.
    LeakyRelu(i16),
    /// From [`TANH_INPUT_ONE`](crate::arithmetic::TANH_INPUT_ONE) steps a unit to
    /// [`TANH_OUTPUT_ONE`](crate::arithmetic::TANH_OUTPUT_ONE). Its input may have any size.
    Tanh,
}

/// A test vector that travels with the model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SelfTest<'a> {
    /// `[pixel][input channel]`, at least one pixel. Each is a sample of a per-pixel model; for a
    /// patch model they repeat, row after row, to fill one patch.
    #[serde(borrow)]
    pub pixels: Numbers<'a, f32>,
    /// The [`Digest`](crate::Digest) of the output, pixel by pixel with channels last.
    pub digest: u64,
}

impl Window {
    /// One tap, as in a dense layer.
    pub const POINT: Self = Self { kernel: [1, 1], stride: [1, 1], pad: [0, 0] };
}

impl Shape {
    /// A single pixel.
    pub const fn pixel(channels: u16) -> Self {
        Self { height: 1, width: 1, channels }
    }

    /// Height times width.
    pub const fn pixels(self) -> usize {
        self.height as usize * self.width as usize
    }

    /// All the values of one sample.
    pub const fn values(self) -> usize {
        self.pixels() * self.channels as usize
    }

    /// The channel count rounded up to a whole number of pairs.
    pub const fn paired_channels(self) -> usize {
        (self.channels as usize + 1) & !1
    }
}

impl Layout {
    /// Where `channel` of `pixel`, counted row after row, lies in a sample of this `shape`.
    pub const fn index(self, shape: Shape, pixel: usize, channel: usize) -> usize {
        match self {
            Self::ChannelsFirst => channel * shape.pixels() + pixel,
            Self::ChannelsLast => pixel * shape.channels as usize + channel,
        }
    }
}

impl<'a> Network<'a> {
    /// The whole file, in a growable buffer such as a `Vec<u8>`.
    pub fn encode<B: Default + Extend<u8> + AsRef<[u8]>>(&self) -> Result<B, postcard::Error> {
        let mut file = B::default();
        file.extend(MAGIC.into_iter().chain(VERSION.to_le_bytes()));
        let mut file = postcard::to_extend(self, file)?;
        let checksum = CRC32.checksum(file.as_ref());
        file.extend(checksum.to_le_bytes());
        Ok(file)
    }

    /// Checks a file's size, magic bytes and checksum, and nothing else.
    pub fn verify(file: &[u8]) -> Result<(), LoadError> {
        if file.len() > MAX_BYTES {
            return Err(LoadError::TooLarge);
        }
        file.strip_prefix(&MAGIC).ok_or(LoadError::NotAModel)?;
        let (checked, checksum) = file.split_last_chunk().ok_or(LoadError::Checksum)?;
        if CRC32.checksum(checked) != u32::from_le_bytes(*checksum) {
            return Err(LoadError::Checksum);
        }
        Ok(())
    }

    /// Checks a file's framing and checksum, and borrows its contents.
    pub fn decode(file: &'a [u8]) -> Result<Self, LoadError> {
        Self::verify(file)?;
        let after_magic = file.get(MAGIC.len()..).unwrap_or_default();
        let Some((version, [body @ .., _, _, _, _])) = after_magic.split_first_chunk() else {
            return Err(LoadError::Malformed);
        };
        match u16::from_le_bytes(*version) {
            VERSION => {}
            other => return Err(LoadError::Version(other)),
        }
        // Field by field: a derived decoder puts several copies of the layer table on the stack.
        let mut rest = body;
        let (card, entry, count): (_, _, usize) = take(&mut rest)?;
        let mut layers = Vec::new();
        for _ in 0..count {
            layers.push(take(&mut rest)?).map_err(|_| LoadError::Malformed)?;
        }
        let (exit, self_test) = take(&mut rest)?;
        if !rest.is_empty() {
            return Err(LoadError::Malformed);
        }
        Ok(Self { card, entry, layers, exit, self_test })
    }
}

fn take<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Result<T, LoadError> {
    let value;
    (value, *bytes) = postcard::take_from_bytes(bytes).map_err(|_| LoadError::Malformed)?;
    Ok(value)
}
