//! The kernels by name, and which of them this processor can run.

use core::fmt;

/// A way to run a model. All give the same bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kernel {
    /// Plain loops with 64-bit sums.
    Reference,
    /// For any processor, in the least memory: a [`Stream`](crate::Stream).
    Portable,
    /// 128-bit vectors on 64-bit Arm.
    Neon,
    /// 256-bit vectors on x86-64.
    Avx2,
    /// 512-bit vectors with a fused multiply-add of 16-bit pairs, on x86-64.
    Avx512Vnni,
}

impl Kernel {
    /// Every kernel, slowest first.
    pub const ALL: &[Self] =
        &[Self::Reference, Self::Portable, Self::Neon, Self::Avx2, Self::Avx512Vnni];

    /// Its name on the command line.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Reference => "reference",
            Self::Portable => "portable",
            Self::Neon => "neon",
            Self::Avx2 => "avx2",
            Self::Avx512Vnni => "avx512-vnni",
        }
    }

    /// The kernel of this name, in any letter case.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|kernel| kernel.name().eq_ignore_ascii_case(name))
    }

    /// Whether this processor can run it.
    pub fn is_available(self) -> bool {
        #[cfg(vector)]
        if crate::vector::Processor::detect(self).is_some() {
            return true;
        }
        matches!(self, Self::Reference | Self::Portable)
    }

    /// The kernels that this processor can run, slowest first.
    pub fn available() -> impl DoubleEndedIterator<Item = Self> {
        Self::ALL.iter().copied().filter(|kernel| kernel.is_available())
    }

    /// The fastest kernel that this processor can run.
    pub fn fastest() -> Self {
        Self::available().next_back().unwrap_or(Self::Reference)
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
