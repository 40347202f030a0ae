//! Where the firmware runs.

use std::fmt;

use firmware_sim::DEFAULT_BAUD;
use firmware_sim::host::Platform;

use crate::{Error, Result};

/// A board that Skysieve starts itself, or one that is already running behind a serial port.
#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    /// In this process, or in an emulator.
    Platform(Platform),
    /// A serial port.
    Device {
        /// Such as `/dev/ttyACM0` or `COM3`.
        path: String,
        /// Bits a second.
        baud: u32,
    },
}

impl Target {
    /// A platform's name in any letter case, or the path of a serial port. Only a port takes `baud`.
    pub fn named(name: &str, baud: Option<u32>) -> Result<Self> {
        let platform = Platform::ALL.iter().find(|each| each.name().eq_ignore_ascii_case(name));
        match (platform, baud) {
            (Some(&platform), None) => Ok(Self::Platform(platform)),
            (Some(_), Some(_)) => {
                Err(Error::invalid(format!("`--baud` is for a serial port, and {name} is none")))
            }
            (None, Some(0)) => {
                Err(Error::invalid("`--baud 0` is no rate; give the board's, such as 115200"))
            }
            (None, _) if is_port(name) => {
                Ok(Self::Device { path: name.to_owned(), baud: baud.unwrap_or(DEFAULT_BAUD) })
            }
            (None, _) => {
                let names: Vec<_> = Platform::ALL.iter().map(|each| each.name()).collect();
                Err(Error::invalid(format!(
                    "there is no board {name:?}; use one of {}, or a serial port such as /dev/ttyACM0",
                    names.join(", ")
                )))
            }
        }
    }
}

/// Whether `name` is meant as a port, and is no misspelt platform.
fn is_port(name: &str) -> bool {
    let is_com = name
        .to_ascii_uppercase()
        .strip_prefix("COM")
        .is_some_and(|number| number.parse::<u32>().is_ok());
    is_com || name.contains(['/', '\\']) || std::path::Path::new(name).exists()
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Platform(platform) => f.write_str(platform.name()),
            Self::Device { path, .. } => f.write_str(path),
        }
    }
}
