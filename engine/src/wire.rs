//! A [`Network`] as the bytes of a file, and back.
//!
//! Fields are taken one by one: a derived decoder knows only one version, puts several copies of
//! the layer table on the stack, and is too large for firmware.

use heapless::Vec;
use serde::Serialize;

use crate::LoadError;
use crate::format::*;
use crate::numbers::Number;

// Sixteen tables check a large model ten times faster, at 16 KiB that firmware cannot spare.
type Tables = crc::Table<{ if cfg!(target_os = "none") { 1 } else { 16 } }>;
static CRC32: crc::Crc<u32, Tables> = crc::Crc::<u32, Tables>::new(&crc::CRC_32_ISO_HDLC);

const LAYOUTS: [Layout; 2] = [Layout::ChannelsFirst, Layout::ChannelsLast];
const BORDERS: [Border; 4] = [Border::Zero, Border::Edge, Border::Reflect, Border::Wrap];

impl<'a> Network<'a> {
    /// The whole file, in a growable buffer such as a `Vec<u8>`. It is an error if the network uses
    /// what its version lacks.
    pub fn encode<B: Default + Extend<u8> + AsRef<[u8]>>(&self) -> Result<B, postcard::Error> {
        let mut writer = Writer { file: B::default(), version: self.version };
        writer.file.extend(MAGIC.into_iter().chain((self.version as u16).to_le_bytes()));
        writer.network(self)?;
        let mut file = writer.file;
        let checksum = CRC32.checksum(file.as_ref());
        file.extend(checksum.to_le_bytes());
        if self.version == Version::One && Network::decode(file.as_ref()).as_ref() != Ok(self) {
            return Err(postcard::Error::SerdeSerCustom);
        }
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
        let mut network = Self::default();
        network.read(file).map(|()| network)
    }

    /// Like [`decode`](Self::decode), in place.
    pub(crate) fn read(&mut self, file: &'a [u8]) -> Result<(), LoadError> {
        Self::verify(file)?;
        let after_magic = file.get(MAGIC.len()..).unwrap_or_default();
        let Some((version, [rest @ .., _, _, _, _])) = after_magic.split_first_chunk() else {
            return Err(LoadError::Malformed);
        };
        let version = match u16::from_le_bytes(*version) {
            1 => Version::One,
            2 => Version::Two,
            other => return Err(LoadError::Version(other)),
        };
        let mut reader = Reader { rest, version, sound: true };
        (self.version, self.card, self.entry) = (version, reader.text(), reader.entry());
        self.layers.clear();
        for _ in 0..reader.unsigned::<u16>() {
            self.layers.push(reader.layer()).map_err(|_| LoadError::Malformed)?;
        }
        self.exit = reader.exit();
        self.self_test = SelfTest { pixels: reader.array(), digest: reader.varint() };
        self.extra = reader.added(Reader::array).unwrap_or_default();
        if reader.sound && reader.rest.is_empty() { Ok(()) } else { Err(LoadError::Malformed) }
    }
}

/// Gives a default for whatever does not decode, and remembers that it did.
struct Reader<'a> {
    rest: &'a [u8],
    version: Version,
    sound: bool,
}

impl<'a> Reader<'a> {
    /// Every integer but a byte is a varint, so one decoder serves them all.
    #[inline(never)]
    fn varint(&mut self) -> u64 {
        let taken = postcard::take_from_bytes(self.rest);
        self.sound &= taken.is_ok();
        let value;
        (value, self.rest) = taken.unwrap_or_default();
        value
    }

    #[inline(never)]
    fn unsigned<T: TryFrom<u64> + Default>(&mut self) -> T {
        self.varint().try_into().unwrap_or_else(|_| self.refuse(T::default()))
    }

    #[inline(never)]
    fn signed<T: TryFrom<i32> + Default>(&mut self) -> T {
        let zigzag: u32 = self.unsigned();
        let value = (zigzag >> 1) as i32 ^ -((zigzag & 1) as i32);
        value.try_into().unwrap_or_else(|_| self.refuse(T::default()))
    }

    #[inline(never)]
    fn byte(&mut self) -> u8 {
        self.rest.split_off_first().copied().unwrap_or_else(|| self.refuse(0))
    }

    #[inline(never)]
    fn flag(&mut self) -> bool {
        self.choice([false, true])
    }

    /// A length, and that many bytes, which hold whole numbers of this `size`.
    #[inline(never)]
    fn bytes(&mut self, size: usize) -> &'a [u8] {
        let length = self.unsigned::<u32>() as usize;
        self.sound &= length.is_multiple_of(size);
        self.rest.split_off(..length).unwrap_or_else(|| self.refuse(&[]))
    }

    fn text(&mut self) -> &'a str {
        str::from_utf8(self.bytes(1)).unwrap_or_else(|_| self.refuse(""))
    }

    /// A field that version 1 lacks.
    fn added<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> Option<T> {
        (self.version > Version::One).then(|| read(self))
    }

    fn refuse<T>(&mut self, placeholder: T) -> T {
        self.sound = false;
        placeholder
    }

    fn choice<T: Copy, const N: usize>(&mut self, variants: [T; N]) -> T {
        let chosen = variants.get(usize::from(self.byte())).copied();
        chosen.unwrap_or_else(|| self.refuse(variants[0]))
    }

    fn array<T: Number>(&mut self) -> Numbers<'a, T> {
        Numbers::new(self.bytes(size_of::<T>()))
    }

    #[inline(never)]
    fn pair(&mut self) -> [u16; 2] {
        [self.unsigned(), self.unsigned()]
    }

    #[inline(never)]
    fn shape(&mut self) -> Shape {
        Shape { height: self.unsigned(), width: self.unsigned(), channels: self.unsigned() }
    }

    #[inline(never)]
    fn window(&mut self) -> Window {
        let (kernel, stride, pad) = (self.pair(), self.pair(), self.pair());
        Window { kernel, stride, pad, dilation: self.added(Self::pair).unwrap_or([1, 1]) }
    }

    fn grid(&mut self) -> Grid {
        Grid { step: self.unsigned(), start: self.signed(), divisor: self.unsigned() }
    }

    fn passes(&mut self) -> Passes {
        Passes { first: self.byte(), trusted: self.byte(), bits: self.byte() }
    }

    fn entry(&mut self) -> Entry<'a> {
        Entry {
            shape: self.shape(),
            layout: self.choice(LAYOUTS),
            mix: self.flag(),
            exponent: self.flag(),
            scale: self.array(),
            offset: self.array(),
            clip: self.added(Self::array).unwrap_or_default(),
            passes: self.added(Self::passes).unwrap_or_default(),
        }
    }

    fn exit(&mut self) -> Exit<'a> {
        Exit {
            layout: self.choice(LAYOUTS),
            scale: self.array(),
            offset: self.array(),
            bypass: self.array(),
            softmax: self.added(Self::flag).unwrap_or_default(),
        }
    }

    fn layer(&mut self) -> Layer<'a> {
        let mut sources = Vec::new();
        for _ in 0..self.unsigned::<u16>() {
            self.sound &= sources.push(self.unsigned()).is_ok();
        }
        Layer { sources, shape: self.shape(), op: self.op(), activation: self.activation() }
    }

    fn op(&mut self) -> Op<'a> {
        match self.byte() {
            0 => Op::Conv(Conv {
                window: self.window(),
                transposed: self.flag(),
                weights: self.array(),
                bias: self.array(),
                shift: self.byte(),
                groups: self.added(Self::unsigned).unwrap_or(1),
            }),
            1 => Op::Add { weights: self.array(), shift: self.byte() },
            2 => Op::Identity,
            3 => Op::MaxPool(self.window()),
            4 => Op::Upsample(self.pair()),
            _ if self.version == Version::One => self.refuse(Op::Identity),
            5 => Op::Depthwise(Depthwise {
                window: self.window(),
                weights: self.array(),
                bias: self.array(),
                shift: self.byte(),
            }),
            6 => Op::Multiply { shift: self.byte() },
            7 => Op::AveragePool { window: self.window(), gain: self.byte() },
            8 => Op::DepthToSpace(self.pair()),
            9 => Op::Pad { before: [self.signed(), self.signed()], border: self.choice(BORDERS) },
            10 => Op::Resize { grids: [self.grid(), self.grid()], linear: self.flag() },
            _ => self.refuse(Op::Identity),
        }
    }

    fn activation(&mut self) -> Activation<'a> {
        match self.byte() {
            0 => Activation::Linear,
            1 => Activation::LeakyRelu(self.signed()),
            2 => Activation::Tanh,
            _ if self.version == Version::One => self.refuse(Activation::Linear),
            3 => Activation::Prelu(self.array()),
            4 => Activation::Clip { low: self.signed(), high: self.signed() },
            5 => Activation::Table(Table {
                coefficients: self.array(),
                saturate: [self.flag(), self.flag()],
            }),
            _ => self.refuse(Activation::Linear),
        }
    }
}

struct Writer<B> {
    file: B,
    version: Version,
}

impl<B: Default + Extend<u8>> Writer<B> {
    fn put(&mut self, fields: impl Serialize) -> postcard::Result<()> {
        self.file = postcard::to_extend(&fields, core::mem::take(&mut self.file))?;
        Ok(())
    }

    /// Fields that version 1 lacks.
    fn added(&mut self, fields: impl Serialize) -> postcard::Result<()> {
        if self.version > Version::One { self.put(fields) } else { Ok(()) }
    }

    fn network(&mut self, network: &Network) -> postcard::Result<()> {
        let Network { card, entry, layers, exit, self_test, extra, .. } = network;
        let Passes { first, trusted, bits } = entry.passes;
        self.put((card, entry.shape.size(), entry.shape.channels, entry.layout as u8))?;
        self.put((entry.mix, entry.exponent, entry.scale, entry.offset))?;
        self.added((entry.clip, first, trusted, bits))?;
        self.put(layers.len())?;
        for layer in layers {
            self.put((layer.sources.as_slice(), layer.shape.size(), layer.shape.channels))?;
            self.op(&layer.op)?;
            self.activation(layer.activation)?;
        }
        self.put((exit.layout as u8, exit.scale, exit.offset, exit.bypass))?;
        self.added(exit.softmax)?;
        self.put((self_test.pixels, self_test.digest))?;
        self.added(extra)
    }

    /// An operator's number, and the window that is its first field.
    fn windowed(&mut self, number: u8, window: &Window) -> postcard::Result<()> {
        self.put((number, window.kernel, window.stride, window.pad))?;
        self.added(window.dilation)
    }

    fn op(&mut self, op: &Op) -> postcard::Result<()> {
        match op {
            Op::Conv(Conv { window, transposed, weights, bias, shift, groups }) => {
                self.windowed(0, window)?;
                self.put((transposed, weights, bias, shift))?;
                self.added(groups)
            }
            Op::Add { weights, shift } => self.put((1u8, weights, shift)),
            Op::Identity => self.put(2u8),
            Op::MaxPool(window) => self.windowed(3, window),
            Op::Upsample(factors) => self.put((4u8, factors)),
            Op::Depthwise(Depthwise { window, weights, bias, shift }) => {
                self.windowed(5, window)?;
                self.put((weights, bias, shift))
            }
            Op::Multiply { shift } => self.put((6u8, shift)),
            Op::AveragePool { window, gain } => {
                self.windowed(7, window)?;
                self.put(gain)
            }
            Op::DepthToSpace(factors) => self.put((8u8, factors)),
            Op::Pad { before, border } => self.put((9u8, before, *border as u8)),
            Op::Resize { grids, linear } => {
                self.put((10u8, grids.map(|grid| (grid.step, grid.start, grid.divisor)), linear))
            }
        }
    }

    fn activation(&mut self, activation: Activation) -> postcard::Result<()> {
        match activation {
            Activation::Linear => self.put(0u8),
            Activation::LeakyRelu(slope) => self.put((1u8, slope)),
            Activation::Tanh => self.put(2u8),
            Activation::Prelu(slopes) => self.put((3u8, slopes)),
            Activation::Clip { low, high } => self.put((4u8, low, high)),
            Activation::Table(table) => self.put((5u8, table.coefficients, table.saturate)),
        }
    }
}
