//! A running hash of output values.
//!
//! The XXH64 crates keep a path to a panic, which firmware must not link. On whole floats the
//! hash is short, and a test holds it to one of them.

const PRIMES: [u64; 5] = [
    0x9e37_79b1_85eb_ca87,
    0xc2b2_ae3d_27d4_eb4f,
    0x1656_67b1_9e37_79f9,
    0x85eb_ca77_c2b2_ae63,
    0x27d4_eb2f_1656_67c5,
];
/// The floats that the four accumulators take in one step.
const STRIPE: usize = 8;

/// XXH64, with seed 0, of floats as little-endian bytes. Equal digests mean equal bits.
#[derive(Clone, Debug)]
pub struct Digest {
    sums: [u64; 4],
    /// The stripe that is being filled.
    stripe: [f32; STRIPE],
    count: u64,
}

impl Default for Digest {
    fn default() -> Self {
        let sums = [PRIMES[0].wrapping_add(PRIMES[1]), PRIMES[1], 0, PRIMES[0].wrapping_neg()];
        Self { sums, stripe: [0.0; STRIPE], count: 0 }
    }
}

fn word([low, high]: [f32; 2]) -> u64 {
    u64::from(high.to_bits()) << 32 | u64::from(low.to_bits())
}

#[cfg_attr(target_os = "none", inline(never))]
fn round(sum: u64, word: u64) -> u64 {
    sum.wrapping_add(word.wrapping_mul(PRIMES[1])).rotate_left(31).wrapping_mul(PRIMES[0])
}

fn absorb(sums: &mut [u64; 4], stripe: &[f32; STRIPE]) {
    sums.iter_mut().zip(stripe.as_chunks().0).for_each(|(sum, &two)| *sum = round(*sum, word(two)));
}

impl Digest {
    /// The digest of `values` alone.
    pub fn of(values: &[f32]) -> u64 {
        let mut digest = Self::default();
        digest.update(values);
        digest.value()
    }

    /// Takes in more values. How they are split between calls does not matter.
    pub fn update(&mut self, mut values: &[f32]) {
        loop {
            while self.held() == 0
                && let Some((stripe, rest)) = values.split_first_chunk()
            {
                absorb(&mut self.sums, stripe);
                self.count += STRIPE as u64;
                values = rest;
            }
            let Some(&value) = values.split_off_first() else { return };
            self.stripe[self.held()] = value;
            self.count += 1;
            if self.held() == 0 {
                absorb(&mut self.sums, &self.stripe);
            }
        }
    }

    /// The digest of all values so far.
    pub fn value(&self) -> u64 {
        let step = |hash: u64| hash.wrapping_mul(PRIMES[0]).wrapping_add(PRIMES[3]);
        let mut hash = PRIMES[4];
        if self.count >= STRIPE as u64 {
            let turned = self.sums.iter().zip([1, 7, 12, 18]).map(|(sum, by)| sum.rotate_left(by));
            hash = turned.fold(0, u64::wrapping_add);
            hash = self.sums.iter().fold(hash, |hash, &sum| step(hash ^ round(0, sum)));
        }
        hash = hash.wrapping_add(self.count.wrapping_mul(4));
        let (pairs, single) = self.stripe[..self.held()].as_chunks();
        for &two in pairs {
            hash = step((hash ^ round(0, word(two))).rotate_left(27));
        }
        if let [last] = single {
            hash ^= u64::from(last.to_bits()).wrapping_mul(PRIMES[0]);
            hash = hash.rotate_left(23).wrapping_mul(PRIMES[1]).wrapping_add(PRIMES[2]);
        }
        hash = (hash ^ hash >> 33).wrapping_mul(PRIMES[1]);
        hash = (hash ^ hash >> 29).wrapping_mul(PRIMES[2]);
        hash ^ hash >> 32
    }

    fn held(&self) -> usize {
        self.count as usize % STRIPE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_xxh64_for_any_length_and_split() {
        let values: [f32; 40] = core::array::from_fn(|index| 1.7 * index as f32 - 9.0);
        let bytes = values.map(f32::to_le_bytes);
        for length in 0..=values.len() {
            let expected = twox_hash::XxHash64::oneshot(0, bytes[..length].as_flattened());
            for split in 0..=length {
                let mut digest = Digest::default();
                digest.update(&values[..split]);
                digest.update(&values[split..length]);
                assert_eq!(digest.value(), expected, "{length} values split at {split}");
            }
        }
    }
}
