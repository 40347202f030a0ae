//! Where a network's arithmetic is done.

use std::str::FromStr;

/// A processor to train on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Device {
    /// This machine's cores.
    #[default]
    Cpu,
    /// The default graphics processor, through wgpu.
    #[cfg(feature = "wgpu")]
    Gpu,
}

impl Device {
    pub(super) fn burn(self) -> burn::tensor::Device {
        match self {
            Self::Cpu => burn::tensor::Device::flex(),
            #[cfg(feature = "wgpu")]
            Self::Gpu => burn::tensor::Device::wgpu(Default::default()),
        }
    }
}

impl FromStr for Device {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name {
            "cpu" => Ok(Self::Cpu),
            #[cfg(feature = "wgpu")]
            "gpu" => Ok(Self::Gpu),
            #[cfg(not(feature = "wgpu"))]
            "gpu" => Err("this build has no GPU support; rebuild it with `--features wgpu`"),
            _ => Err("the devices are cpu and gpu"),
        }
    }
}
