//! The `.sieve` file: plain data, before any check. `docs/arithmetic.md` specifies it.
//!
//! A network is an [`Entry`] from floats to 16-bit tensor 0, a list of [`Layer`]s of which number
//! `i` makes tensor `i + 1`, and an [`Exit`] from the last tensor back to floats.

use heapless::Vec;

pub use crate::numbers::Numbers;

/// The first four bytes of every model.
pub const MAGIC: [u8; 4] = *b"SIEV";
/// The latest format version. This engine reads all up to it.
pub const VERSION: u16 = Version::Two as u16;
/// The most layers in a model that a board takes. Their table lives on the stack.
pub const BOARD_LAYERS: usize = 64;
/// The most layers in a model.
pub const MAX_LAYERS: usize = if cfg!(target_os = "none") { BOARD_LAYERS } else { 256 };
/// The most tensors that one convolution reads.
pub const MAX_SOURCES: usize = 4;
/// The largest rescaling shift.
pub const MAX_SHIFT: u8 = 24;
/// The largest gain of an average.
pub const MAX_GAIN: u8 = 15;
/// The most taps along one axis of a window, unless the output has size 1 along it.
pub const MAX_KERNEL: u16 = 256;
/// The largest distance from the first tap of a dilated window to its last.
pub const MAX_DILATED: u32 = 32767;
/// The largest step and divisor of a [`Grid`].
pub const MAX_DIVISOR: u32 = 1 << 17;
/// The segments of a [`Table`].
pub const TABLE_SEGMENTS: usize = 64;
/// The largest step of a window.
pub const MAX_STRIDE: u16 = 64;
/// The largest model file.
pub const MAX_BYTES: usize = 1 << 30;
/// The most values in all of a model's tensors together, for one sample.
pub const MAX_VALUES: u64 = 1 << 29;

/// The rules that a file follows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Version {
    /// Five operators, one pass, and a sample is withheld as a whole.
    One = 1,
    /// Every operator, streams, and places that are withheld one by one.
    #[default]
    Two = 2,
}

/// Everything in a model file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Network<'a> {
    /// Which rules it follows.
    pub version: Version,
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
    /// Empty unless this is a stream along the columns. Then, from a source of any length `n`,
    /// layer `i` makes `⌊(n·up + extra[i]) / down⌋` steps, at its operator's rate.
    pub extra: Numbers<'a, i32>,
}

/// The size of one sample's tensor. In a per-pixel model every height and width is 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    /// Rows.
    pub height: u16,
    /// Columns.
    pub width: u16,
    /// Values in each pixel.
    pub channels: u16,
}

/// How the caller's floats of one sample are ordered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Layout {
    /// `[channel][row][column]`, as in PyTorch.
    ChannelsFirst,
    /// `[row][column][channel]`, as in Keras.
    #[default]
    ChannelsLast,
}

/// `t[j] = offset[j] + scale[j]·x[j]`, or with a mix `offset[j] + Σ scale[j][i]·x[i]`, in `f32`.
/// Tensor 0 is `t·2⁻ᵉ` rounded to the nearest integer.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Entry<'a> {
    /// The caller's input.
    pub shape: Shape,
    /// Its order.
    pub layout: Layout,
    /// Whether `scale` is a matrix. Per-pixel models only.
    pub mix: bool,
    /// Whether `e` follows the size of each sample; else `e = 0`. Biases shrink by `2⁻ᵉ` and the
    /// exit grows by `2ᵉ`, so it suits any network that scales with its input.
    pub exponent: bool,
    /// One for each channel, or with a mix `[channel of tensor 0][input channel]`.
    pub scale: Numbers<'a, f32>,
    /// One for each channel of tensor 0.
    pub offset: Numbers<'a, f32>,
    /// Empty, or `[input channel][low, high]`: bounds that each `x` is first kept within.
    pub clip: Numbers<'a, f32>,
    /// How a patch with an exponent is run.
    pub passes: Passes,
}

/// A patch is run at rising exponents, and each place keeps the first outputs that it is given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Passes {
    /// The largest exponent of the first pass: up to it, even the faint sky keeps its precision.
    pub first: u8,
    /// The largest exponent whose rounding is small enough for any output. At least `first`.
    pub trusted: u8,
    /// Past `trusted`, an output or the patch's typical input must reach `2^bits` steps.
    pub bits: u8,
}

/// `y[k] = q[k]·scale[k]·2ᵉ + offset[k] + Σ bypass[k][i]·x[i]`, in `f32`, from left to right.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Exit<'a> {
    /// The order of the caller's output.
    pub layout: Layout,
    /// One for each channel of the last tensor.
    pub scale: Numbers<'a, f32>,
    /// Likewise.
    pub offset: Numbers<'a, f32>,
    /// Empty, or for a per-pixel model `[output channel][input channel]`.
    pub bypass: Numbers<'a, f32>,
    /// Whether the outputs are `2^y[k] / Σ 2^y`, over the channels of each place.
    pub softmax: bool,
}

/// One operator and the activation that follows it.
#[derive(Clone, Debug, PartialEq)]
pub struct Layer<'a> {
    /// The earlier tensors that it reads: up to four for a convolution, two for a sum or a product,
    /// else one.
    pub sources: Vec<u16, MAX_SOURCES>,
    /// The tensor that it makes.
    pub shape: Shape,
    /// What it computes.
    pub op: Op<'a>,
    /// Applied to the operator's rounded result.
    pub activation: Activation<'a>,
}

/// An operator on 16-bit tensors.
#[derive(Clone, Debug, PartialEq)]
pub enum Op<'a> {
    /// A convolution, or a dense layer, over the channels of all its sources in turn.
    Conv(Conv<'a>),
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
    /// A convolution of each channel on its own.
    Depthwise(Depthwise<'a>),
    /// `a·b / 2^shift`, rounded. The second source is repeated along each axis of size 1.
    Multiply {
        /// At most [`MAX_SHIFT`].
        shift: u8,
    },
    /// The mean of the source under the window, times `2^gain`; padding takes no part.
    AveragePool {
        /// As large as the source, for a global pool.
        window: Window,
        /// At most [`MAX_GAIN`].
        gain: u8,
    },
    /// Each pixel's channels, seen as `[row][column][channel]`, spread over a block this many
    /// down and across: ONNX's mode DCR.
    DepthToSpace([u16; 2]),
    /// The source, moved and continued past its edges, or cropped, to the layer's shape.
    Pad {
        /// The rows and columns put before the source; negative ones are cut off.
        before: [i16; 2],
        /// What lies outside the source.
        border: Border,
    },
    /// The source on another grid.
    Resize {
        /// Rows, then columns.
        grids: [Grid; 2],
        /// Whether to interpolate bilinearly; else positions are rounded down.
        linear: bool,
    },
}

/// `(bias[c]·2⁻ᵉ + Σ weight·value) / 2^shift`, rounded. A dense layer has [`Window::POINT`].
#[derive(Clone, Debug, PartialEq)]
pub struct Conv<'a> {
    /// Which source pixels meet which taps.
    pub window: Window,
    /// Whether tap `k` carries source position `i` to output `i·stride + k − pad`. Otherwise
    /// output `o` reads source position `o·stride + k·dilation − pad`.
    pub transposed: bool,
    /// `[output channel][tap row][tap column][source][channel]`. A source with an odd number of
    /// channels gets one more weight, a zero, so that weights come in pairs.
    pub weights: Numbers<'a, i16>,
    /// One for each output channel, in the units of the sum.
    pub bias: Numbers<'a, i32>,
    /// At most [`MAX_SHIFT`].
    pub shift: u8,
    /// With more than one, there is one source, and each equal share of the filters reads and has
    /// weights for only its own share of the channels, which is even.
    pub groups: u16,
}

/// `(bias[c]·2⁻ᵉ + Σ weight·value) / 2^shift`, rounded, within channel `c`. The sum fits 32 bits.
#[derive(Clone, Debug, PartialEq)]
pub struct Depthwise<'a> {
    /// Which source pixels meet which taps.
    pub window: Window,
    /// `[tap row][tap column][channel]`, with a zero after an odd number of channels.
    pub weights: Numbers<'a, i16>,
    /// One for each channel, in the units of the sum.
    pub bias: Numbers<'a, i32>,
    /// At most [`MAX_SHIFT`].
    pub shift: u8,
}

/// How a source is continued past its edges.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Border {
    /// With zeros.
    Zero,
    /// With its outermost values.
    Edge,
    /// Mirrored about its outermost values.
    Reflect,
    /// Periodically.
    Wrap,
}

/// Output `o` lies at source position `(o·step + start) / divisor`, kept within the source.
///
/// From `n` to `m` pixels, half-pixel alignment is `(2n, n − m, 2m)`, and aligned corners are
/// `(n − 1, 0, m − 1)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    /// From 1 to [`MAX_DIVISOR`].
    pub step: u32,
    /// Negative where the first outputs lie before the source.
    pub start: i32,
    /// From 1 to [`MAX_DIVISOR`].
    pub divisor: u32,
}

/// A sliding window; each pair is `[rows, columns]`. The layer's shape says where it stops, and
/// with that the padding at the bottom and right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// Taps.
    pub kernel: [u16; 2],
    /// Step.
    pub stride: [u16; 2],
    /// Padding at the top and left; for a transposed convolution, what is cropped there.
    pub pad: [u16; 2],
    /// The distance between taps. It is 1 in pools and transposed convolutions.
    pub dilation: [u16; 2],
}

/// A function of one 16-bit value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation<'a> {
    /// None.
    Linear,
    /// Negative values times this slope, in units of 2⁻¹⁵ and not negative. Zero is a ReLU.
    LeakyRelu(i16),
    /// From [`TANH_INPUT_ONE`](crate::arithmetic::TANH_INPUT_ONE) steps a unit to
    /// [`TANH_OUTPUT_ONE`](crate::arithmetic::TANH_OUTPUT_ONE). Its input may have any size.
    Tanh,
    /// Negative values times their channel's slope, in units of 2⁻¹⁵ and of either sign.
    Prelu(Numbers<'a, i16>),
    /// Values of any size, kept within these bounds.
    Clip {
        /// In range.
        low: i16,
        /// In range, and at least `low`.
        high: i16,
    },
    /// Any other function.
    Table(Table<'a>),
}

/// A cubic in each of [`TABLE_SEGMENTS`] equal parts of the 16-bit inputs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Table<'a> {
    /// `[power][segment]`, of a variable that runs from −½ to ½ across the segment.
    pub coefficients: Numbers<'a, i16>,
    /// Whether the function is constant below the table, and whether above it, so that inputs of
    /// any size on that side are taken.
    pub saturate: [bool; 2],
}

/// A test vector that travels with the model.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SelfTest<'a> {
    /// `[pixel][input channel]`, at least one pixel. Each is a sample of a per-pixel model; for a
    /// patch model they repeat, row after row, to fill one patch.
    pub pixels: Numbers<'a, f32>,
    /// The [`Digest`](crate::Digest) of the output, pixel by pixel with channels last.
    pub digest: u64,
}

impl Window {
    /// One tap, as in a dense layer.
    pub const POINT: Self = Self { kernel: [1, 1], stride: [1, 1], pad: [0, 0], dilation: [1, 1] };
}

impl Shape {
    /// A single pixel.
    pub const fn pixel(channels: u16) -> Self {
        Self { height: 1, width: 1, channels }
    }

    /// Height, then width.
    pub const fn size(self) -> [u16; 2] {
        [self.height, self.width]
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
