//! NOR flash whose power can fail in the middle of any byte.

use std::sync::{Arc, Mutex, PoisonError};

use embedded_storage::nor_flash::{
    ErrorType, NorFlash, NorFlashErrorKind, ReadNorFlash, check_erase, check_read, check_write,
};
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use crate::MappedFlash;

const ERASED: u8 = 0xff;

/// A simulated board's supply, shared by its flash, its processor and the host's switch.
#[derive(Clone, Debug, Default)]
pub(super) struct Power(Arc<Mutex<Supply>>);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Supply {
    #[default]
    Steady,
    /// It lasts for this many more bytes to be erased or written.
    Failing {
        bytes: usize,
    },
    Off,
}

impl Power {
    pub fn get(&self) -> Supply {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn set(&self, supply: Supply) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = supply;
    }

    /// Draws the power for `wanted` bytes, and says for how many it lasted.
    fn draw(&self, wanted: usize) -> usize {
        let (lasted, left) = match self.get() {
            Supply::Steady => (wanted, Supply::Steady),
            Supply::Failing { bytes } if bytes > wanted => {
                (wanted, Supply::Failing { bytes: bytes - wanted })
            }
            Supply::Failing { bytes } => (bytes, Supply::Off),
            Supply::Off => (0, Supply::Off),
        };
        self.set(left);
        lasted
    }
}

/// Erasing only sets bits, and writing only clears them.
pub(super) struct SimFlash {
    bytes: Vec<u8>,
    power: Power,
    generator: Xoshiro256PlusPlus,
}

impl SimFlash {
    pub fn erased(bytes: usize, power: Power) -> Self {
        let generator = Xoshiro256PlusPlus::seed_from_u64(bytes as u64);
        Self { bytes: vec![ERASED; bytes], power, generator }
    }

    /// Brings `length` bytes from `offset` to their `target`, for as long as the power lasts. Of the
    /// `unit` bytes that are under way when it fails, some bits get there and some do not.
    fn change(
        &mut self,
        (offset, length, unit): (usize, usize, usize),
        target: impl Fn(usize, u8) -> u8,
    ) -> Result<(), NorFlashErrorKind> {
        if self.power.get() == Supply::Off {
            return Err(NorFlashErrorKind::Other);
        }
        let lasted = self.power.draw(length);
        let whole = if lasted == length { length } else { lasted - lasted % unit };
        for (index, byte) in
            self.bytes[offset..][..length].iter_mut().enumerate().take(whole + unit)
        {
            let arrived = index < whole || self.generator.random_range(0..unit) <= lasted % unit;
            let bits = if index < whole { ERASED } else { self.generator.random() };
            if arrived {
                *byte ^= (*byte ^ target(index, *byte)) & bits;
            }
        }
        if lasted == length { Ok(()) } else { Err(NorFlashErrorKind::Other) }
    }
}

impl ErrorType for SimFlash {
    type Error = NorFlashErrorKind;
}

impl ReadNorFlash for SimFlash {
    const READ_SIZE: usize = 1;

    fn read(&mut self, offset: u32, bytes: &mut [u8]) -> Result<(), Self::Error> {
        check_read(self, offset, bytes.len())?;
        bytes.copy_from_slice(&self.bytes[offset as usize..][..bytes.len()]);
        Ok(())
    }

    fn capacity(&self) -> usize {
        self.bytes.len()
    }
}

impl NorFlash for SimFlash {
    const WRITE_SIZE: usize = 4;
    const ERASE_SIZE: usize = 256;

    fn erase(&mut self, from: u32, to: u32) -> Result<(), Self::Error> {
        check_erase(self, from, to)?;
        self.change((from as usize, (to - from) as usize, Self::ERASE_SIZE), |_, _| ERASED)
    }

    fn write(&mut self, offset: u32, bytes: &[u8]) -> Result<(), Self::Error> {
        check_write(self, offset, bytes.len())?;
        self.change((offset as usize, bytes.len(), Self::WRITE_SIZE), |at, old| old & bytes[at])
    }
}

impl MappedFlash for SimFlash {
    fn mapped(&self) -> &[u8] {
        &self.bytes
    }
}
