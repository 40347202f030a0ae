//! The boards by name, and how each is emulated.

use engine::format::BOARD_LAYERS;
use engine::{Model, Stream};

use super::emulator::Emulator;
use super::faults::Faulty;
use super::{Error, Faults, Link, Rig, Session, Sim};
use crate::message::{MAX_VALUES, PIECE_MULTIPLE, SMALL_FRAME_VALUES};
use crate::partition;

/// Somewhere to run the application.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Platform {
    name: &'static str,
    /// `None` for a thread of this process.
    machine: Option<Machine>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Machine {
    pub program: &'static str,
    /// The Debian packages that provide the program.
    pub packages: &'static str,
    pub options: &'static [&'static str],
    /// For a whole emulated board, as opposed to a process.
    pub system: Option<System>,
    /// The length of `MODEL` in the board's linker script.
    pub partition_bytes: usize,
    /// What its linker script leaves for the arena.
    pub arena_bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct System {
    /// The origin of `MODEL` in the board's linker script.
    pub partition_address: u32,
    /// QEMU lets each instruction take `2^shift` ns, which makes the board's clock count them.
    pub shift: u32,
    pub clock_mhz: u32,
    /// Whether the link is semihosting, and not the UART.
    pub semihosted: bool,
}

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
/// The RAM that a Cortex-M image's variables take, at most.
const STATICS: usize = 16;

const fn cortex_m(
    name: &'static str,
    options: &'static [&'static str],
    clock_mhz: u32,
    (partition_address, partition_bytes): (u32, usize),
    arena_bytes: usize,
) -> Platform {
    let system = Some(System { partition_address, shift: 7, clock_mhz, semihosted: true });
    let (program, packages) = ("qemu-system-arm", "qemu-system-arm");
    Platform {
        name,
        machine: Some(Machine { program, packages, options, system, partition_bytes, arena_bytes }),
    }
}

const fn roomy(
    name: &'static str,
    [program, packages]: [&'static str; 2],
    options: &'static [&'static str],
    system: Option<System>,
) -> Platform {
    let (partition_bytes, arena_bytes) = (64 * MIB, 16 * MIB);
    let machine = Machine { program, packages, options, system, partition_bytes, arena_bytes };
    Platform { name, machine: Some(machine) }
}

impl Platform {
    /// The application in this process. It needs nothing installed.
    pub const SIM: Self = Self { name: "sim", machine: None };

    /// The emulated Cortex-M4, whose cycles are modelled.
    pub const CORTEX_M4: Self = cortex_m(
        "cortex-m4",
        &["-M", "mps2-an386"],
        25,
        (0x2_0000, 960 * KIB),
        168 * KIB - STATICS,
    );

    /// The emulated Cortex-M0, whose frames are short.
    const CORTEX_M0: Self =
        cortex_m("cortex-m0", &["-M", "microbit"], 16, (0x1_0000, 192 * KIB), 4 * KIB - STATICS);

    /// Every platform.
    pub const ALL: &[Self] = &[
        Self::SIM,
        Self::CORTEX_M0,
        Self::CORTEX_M4,
        cortex_m(
            "cortex-m7",
            &["-M", "mps2-an500"],
            25,
            (0x6000_0000, 16 * MIB),
            4 * MIB - 32 * KIB - STATICS,
        ),
        cortex_m(
            "cortex-m55",
            &["-M", "mps3-an547"],
            32,
            (0x6000_0000, 64 * MIB),
            4 * MIB - STATICS,
        ),
        roomy(
            "riscv32",
            ["qemu-system-riscv32", "qemu-system-misc"],
            &["-M", "virt", "-bios", "none"],
            Some(System {
                partition_address: 0x8400_0000,
                shift: 0,
                clock_mhz: 1000,
                semihosted: true,
            }),
        ),
        roomy(
            "leon3",
            ["qemu-system-sparc", "qemu-system-sparc"],
            &["-M", "leon3_generic"],
            Some(System {
                partition_address: 0x4400_0000,
                shift: 5,
                clock_mhz: 40,
                semihosted: false,
            }),
        ),
        roomy(
            "s390x",
            ["qemu-s390x", "qemu-user libc6-s390x-cross"],
            &["-L", "/usr/s390x-linux-gnu"],
            None,
        ),
        roomy("wasm32", ["node", "nodejs"], &["-e", include_str!("wasm32.js"), "--"], None),
    ];

    /// Its name on the command line.
    pub const fn name(self) -> &'static str {
        self.name
    }

    /// The instructions, not cycles, in this many ticks of an emulated board's clock.
    pub fn instructions(self, ticks: u64) -> Option<u64> {
        let System { shift, clock_mhz, .. } = self.machine?.system?;
        Some((u128::from(ticks) * 1000 / (u128::from(clock_mhz) << shift)) as u64)
    }

    /// Flashes the model `file` and starts the application, with these `faults` to come.
    pub fn start(self, file: &[u8], faults: &Faults) -> Result<Session, Error> {
        let image = partition::image(file);
        let rig: Box<dyn Rig> = match self.machine {
            Some(machine) => Box::new(Emulator::start(self.name, machine, &image)?),
            None => Box::new(Sim::holding(file, Stream::arena_bytes(&Model::load(file)?))?),
        };
        let link: Box<dyn Link> =
            if faults.kinds.is_empty() { rig } else { Box::new(Faulty::new(rig, image, faults)) };
        Session::new(link, file)
    }

    /// Whether it has room for `model`, whose file has `file_bytes`.
    pub fn fits(self, model: &Model, file_bytes: usize) -> bool {
        let frame_values = if self == Self::CORTEX_M0 { SMALL_FRAME_VALUES } else { MAX_VALUES };
        let has_room = |machine: Machine| {
            partition::HEADER_BYTES + file_bytes <= machine.partition_bytes
                && Stream::arena_bytes(model) <= machine.arena_bytes
        };
        model.network().layers.len() <= BOARD_LAYERS
            && usize::from(model.input().channels.max(model.output().channels)) <= frame_values
            && self.machine.is_none_or(has_room)
    }
}

/// Whether a real STM32F405 has room for `model`, whose file has `file_bytes`.
pub fn fits_stm32f405(model: &Model, file_bytes: usize) -> bool {
    // From `stm32f405.x`: a slot is three sectors of 128 KiB, less its header.
    let (slot_bytes, arena_bytes) = (3 * 128 * KIB - PIECE_MULTIPLE, 102 * KIB - STATICS);
    Platform::SIM.fits(model, file_bytes)
        && file_bytes <= slot_bytes
        && Stream::arena_bytes(model) <= arena_bytes
}
