//! A running hash of output values.

use core::hash::Hasher;

use twox_hash::XxHash64;

/// XXH64, with seed 0, of floats as little-endian bytes. Equal digests mean equal bits.
#[derive(Clone, Debug, Default)]
pub struct Digest(XxHash64);

impl Digest {
    /// The digest of `values` alone.
    pub fn of(values: &[f32]) -> u64 {
        let mut digest = Self::default();
        digest.update(values);
        digest.value()
    }

    /// Takes in more values. How they are split between calls does not matter.
    pub fn update(&mut self, values: &[f32]) {
        if cfg!(target_endian = "little") {
            self.0.write(bytemuck::cast_slice(values));
        } else {
            values.iter().for_each(|value| self.0.write(&value.to_le_bytes()));
        }
    }

    /// The digest of all values so far.
    pub fn value(&self) -> u64 {
        self.0.finish()
    }
}
