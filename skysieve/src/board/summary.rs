//! What a board has done.

use std::fmt;

use firmware_sim::QuickLook;
use firmware_sim::host::Outcome;
use firmware_sim::message::Health;
use serde::Serialize;

/// What a board has done so far.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct BoardSummary {
    /// The platform's name, or the port's.
    pub board: String,
    /// Instructions that an emulated board spent in inference, link excluded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instructions: Option<u64>,
    /// Likewise from bytes in to bytes out, link included.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub loop_instructions: Option<u64>,
    /// Cycles of inference: modelled on the emulated Cortex-M4, and counted on a real board.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cycles: Option<u64>,
    /// The frequency of a real board's core.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cycles_per_second: Option<u32>,
    /// The board's own counts since its last reset.
    pub health: Health,
    /// Requests sent again, because a frame was lost or the board was slow to answer.
    pub resent: u64,
    /// Times that the board forgot the session, or was unplugged.
    pub resets: u64,
    /// Times that the model was sent to the board.
    pub uploads: u64,
    /// Bytes on the link, in both directions.
    pub link_bytes: u64,
    /// Those bytes over the time of the runs, on a serial port.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub link_bytes_per_second: Option<f64>,
    /// For a model that gives Q and U, the most polarized pixel that the board saw.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quick_look: Option<QuickLook>,
}

impl BoardSummary {
    /// Adds the counts of one run.
    pub(super) fn book(&mut self, outcome: Outcome) {
        (self.health, self.cycles_per_second) = (outcome.health, outcome.cycles_per_second);
        self.cycles = outcome.modelled_cycles.map(|cycles| cycles + self.cycles.unwrap_or(0));
        self.resent += outcome.resent;
        self.resets += outcome.resets;
        self.uploads += outcome.uploads;
        self.link_bytes += outcome.link_bytes;
        let looks = outcome.quick_look.into_iter().chain(self.quick_look);
        self.quick_look = looks
            .filter(|look| look.amplitude.is_finite())
            .max_by_key(|look| (look.amplitude.to_bits(), look.angle_degrees.to_bits()));
    }
}

impl fmt::Display for BoardSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { board, health, resent, resets, link_bytes, .. } = self;
        let Health { missing, out_of_range, bad_frames, stack_bytes, .. } = health;
        write!(f, "board    {board}")?;
        match (self.instructions, self.cycles, self.cycles_per_second) {
            (Some(count), Some(cycles), _) => {
                write!(f, ", emulated: {cycles} modelled cycles, {count} instructions")?
            }
            (Some(count), None, _) => write!(f, ", emulated: {count} instructions (not cycles)")?,
            (None, Some(cycles), Some(hertz)) => {
                write!(f, ": {cycles} cycles at {} MHz", f64::from(hertz) / 1e6)?
            }
            (None, _, _) => {}
        }
        if *stack_bytes > 0 {
            write!(f, ", {stack_bytes} bytes of stack")?;
        }
        if let Some(rate) = self.link_bytes_per_second {
            let sent = if self.uploads > 0 { ", the model among them" } else { "" };
            write!(f, "\nlink     {link_bytes} bytes at {:.1} kB/s{sent}", rate / 1e3)?;
        }
        write!(f, "\nhealth   {missing} missing, {out_of_range} out of range, ")?;
        writeln!(f, "{bad_frames} bad frames, {resent} sent again, {resets} resets")?;
        self.quick_look.map_or(Ok(()), |look| {
            writeln!(f, "peak     polarization {:.1} at {:.1}°", look.amplitude, look.angle_degrees)
        })
    }
}
