//! Arrays of little-endian numbers, borrowed from a model's bytes at any alignment.

use core::{fmt, marker::PhantomData};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

/// A number that a model stores.
pub trait Number: Copy + Default {
    /// Reads the number at `index`, if `bytes` reach that far.
    fn read(bytes: &[u8], index: usize) -> Option<Self>;
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl Number for $number {
            #[inline(always)]
            fn read(bytes: &[u8], index: usize) -> Option<Self> {
                bytes.as_chunks().0.get(index).copied().map(Self::from_le_bytes)
            }
        }
    )*};
}
numbers!(i16, i32, f32);

/// Little-endian numbers in borrowed bytes.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Numbers<'a, T> {
    bytes: &'a [u8],
    number: PhantomData<T>,
}

impl<'a, T: Number> Numbers<'a, T> {
    /// Views `bytes` as numbers.
    pub const fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, number: PhantomData }
    }

    /// The bytes as stored.
    pub const fn bytes(self) -> &'a [u8] {
        self.bytes
    }

    /// How many numbers there are.
    pub const fn len(self) -> usize {
        self.bytes.len() / size_of::<T>()
    }

    /// Whether there are none.
    pub const fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// The number at `index`, or zero past the end, so that reading never panics.
    #[inline(always)]
    pub fn at(self, index: usize) -> T {
        T::read(self.bytes, index).unwrap_or_default()
    }

    /// Row `index` of a matrix with rows of `length`; empty past the end.
    #[inline(always)]
    pub fn row(self, index: usize, length: usize) -> Self {
        let size = length * size_of::<T>();
        Self::new(self.bytes.get(index * size..(index + 1) * size).unwrap_or_default())
    }

    /// The numbers in order.
    #[inline(always)]
    pub fn iter(self) -> impl ExactSizeIterator<Item = T> + Clone {
        (0..self.len()).map(move |index| self.at(index))
    }
}

impl<T> Serialize for Numbers<'_, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.bytes)
    }
}

impl<'de: 'a, 'a, T: Number> Deserialize<'de> for Numbers<'a, T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = <&[u8]>::deserialize(deserializer)?;
        if bytes.len() % size_of::<T>() != 0 {
            return Err(D::Error::custom("an array ends inside a number"));
        }
        Ok(Self::new(bytes))
    }
}

impl<T: Number> fmt::Debug for Numbers<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{} numbers]", self.len())
    }
}
