//! How many steps each tensor of a stream has at any time, and how many of them it must keep.
//!
//! All of it follows from one number, the inputs so far. That is why cuts between calls cannot
//! matter, and why a stream's state needs no counter but its clock.

use crate::check::require;
use crate::format::{Layer, MAX_KERNEL, MAX_LAYERS, Network, Op};
use crate::operators::{ACROSS, DOWN, Ends, Timing};
use crate::{Fault, LoadError, Model};

/// The most steps that a tensor keeps, and the most that it gains in one round. Their sum is the
/// width of a piece, and must fit its 16-bit fields.
pub(super) const MAX_STEPS: i32 = (1 << 14) - 1;
/// The most inputs that a network may take to settle into its period, or to give its last output.
const MAX_CLOCK: i32 = 1 << 16;
/// The largest `up` and `down` of one layer.
const MAX_RATE: i32 = 256;
/// The largest size of a layer's `extra`, lead and reach back.
const MAX_OFFSET: i32 = 1 << 17;
/// The most steps of any tensor within [`MAX_CLOCK`]. Twice this, times [`MAX_RATE`], fits 32 bits.
const MAX_COUNT: i32 = 1 << 21;

/// A number of steps for each tensor.
pub(super) type Counts = [i32; MAX_LAYERS + 1];

/// One layer's way along the stream.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pace {
    timing: Timing,
    extra: i32,
}

impl Pace {
    pub fn of(network: &Network, index: usize) -> Option<Self> {
        let timing = network.layers.get(index)?.op.timing()?;
        Some(Self { timing, extra: network.extra.at(index) })
    }

    #[cfg_attr(not(vector), inline(never))]
    fn scaled(self, steps: i32, offset: i32) -> i32 {
        let Timing { up, down, .. } = self.timing;
        ((steps * up + offset).max(0) / down.max(1)).min(2 * MAX_COUNT)
    }

    /// Its outputs from a source that ends after these `steps`.
    fn length(self, steps: i32) -> i32 {
        if steps == 0 { 0 } else { self.scaled(steps, self.extra) }
    }

    /// The source steps that give no output yet: a mirror at the start reads ahead.
    fn wait(self) -> i32 {
        if self.timing.ends == Ends::Mirrored { self.timing.lead.max(0) } else { 0 }
    }

    /// Its outputs that these `steps` settle, wherever the source may end.
    fn settled(self, steps: i32) -> i32 {
        if steps <= self.wait() { 0 } else { self.scaled(steps, self.timing.lead.min(self.extra)) }
    }

    /// The most outputs that this many more source `steps` can settle.
    pub fn growth(self, steps: i32) -> i32 {
        self.scaled(steps, self.timing.down - 1).max(self.settled(self.wait() + steps))
    }

    /// The first source position that `output` or a later one reads; negative in the padding.
    #[cfg_attr(not(vector), inline(never))]
    pub fn oldest(self, output: i32) -> i32 {
        let Timing { up, down, back, .. } = self.timing;
        output.saturating_mul(down).saturating_add(back).div_euclid(up.max(1))
    }

    /// The latest source steps that it would read again if the source ended now.
    #[cfg_attr(not(vector), inline(never))]
    pub fn kept(self) -> i32 {
        match self.timing.ends {
            Ends::Exact | Ends::Nothing => 0,
            Ends::Outermost => 1,
            Ends::Mirrored => (self.extra - self.timing.lead).max(0) + 1,
        }
    }
}

/// The count of a layer's shortest source.
#[cfg_attr(not(vector), inline(never))]
pub(super) fn shortest(layer: &Layer, counts: &Counts) -> i32 {
    layer.sources.iter().map(|&source| at(counts, source.into())).fold(i32::MAX, i32::min)
}

#[cfg_attr(not(vector), inline(never))]
pub(super) fn at(counts: &Counts, tensor: usize) -> i32 {
    counts.get(tensor).copied().unwrap_or(0)
}

/// Fills `counts` from that of tensor 0, by one `rule` for every layer, and returns the last.
#[inline(never)]
fn count(network: &Network, steps: i32, rule: fn(Pace, i32) -> i32, counts: &mut Counts) -> i32 {
    let mut last = steps;
    counts[0] = steps;
    for (index, layer) in network.layers.iter().enumerate() {
        last = Pace::of(network, index).map_or(0, |pace| rule(pace, shortest(layer, counts)));
        counts.get_mut(index + 1).into_iter().for_each(|count| *count = last);
    }
    last
}

/// Each tensor's steps that are settled at this `clock`; returns those of the output.
pub(super) fn settled(network: &Network, clock: i32, counts: &mut Counts) -> i32 {
    count(network, clock, Pace::settled, counts)
}

/// Each tensor's length in a stream of these `steps`; returns that of the output.
pub(super) fn lengths(network: &Network, steps: i32, counts: &mut Counts) -> i32 {
    count(network, steps, Pace::length, counts)
}

/// The most steps that each tensor gains from this many inputs, and the largest of those.
#[inline(never)]
pub(super) fn growths(network: &Network, block: i32, counts: &mut Counts) -> i32 {
    let mut largest = block;
    counts[0] = block;
    for (index, layer) in network.layers.iter().enumerate() {
        let most = layer.sources.iter().map(|&source| at(counts, source.into())).fold(0, i32::max);
        let growth = Pace::of(network, index).map_or(0, |pace| pace.growth(most));
        counts.get_mut(index + 1).into_iter().for_each(|count| *count = growth);
        largest = largest.max(growth);
    }
    largest
}

/// What a dry run of a stream's clock finds. A model's proves that no count overflows.
#[derive(Clone, Debug)]
pub(crate) struct Schedule {
    /// The latest steps of each tensor that a later round may read.
    history: [u16; MAX_LAYERS + 1],
    /// The inputs after which every tensor has gained a whole number of steps.
    period: i32,
    /// From this clock on, no layer feels the start, and all repeats with the period.
    steady: i32,
    latency: i32,
}

impl Schedule {
    pub const EMPTY: Self = Self { history: [0; MAX_LAYERS + 1], period: 0, steady: 0, latency: 0 };

    /// Checks a network whose layers have passed their own checks, and becomes its schedule.
    #[inline(never)]
    pub fn plan(&mut self, network: &Network) -> Result<(), LoadError> {
        let refused = LoadError::Ends(Fault::Stream);
        if network.entry.exponent || network.entry.shape.height != 1 {
            return Err(refused);
        }
        let mut counts = [0; MAX_LAYERS + 1];
        counts[0] = 1;
        for (index, layer) in network.layers.iter().enumerate() {
            let checked = check_layer(network, index, layer);
            let joined = checked.and_then(|pace| extend_period(&mut counts, index, layer, pace));
            joined.map_err(|fault| LoadError::Layer(index, fault))?;
        }
        *self = Self { period: counts[0], steady: MAX_CLOCK, ..Self::EMPTY };
        let fits = growths(network, 1, &mut counts) <= MAX_STEPS;
        require(fits, Fault::Stream).map_err(|_| refused)?;
        self.rehearse(network, &mut counts).map_err(|_| refused)
    }

    /// Runs the clock from the start through one steady period.
    fn rehearse(&mut self, network: &Network, counts: &mut Counts) -> Result<(), Fault> {
        let small =
            |counts: &Counts| counts.iter().take(network.layers.len() + 1).all(|&n| n < MAX_COUNT);
        let (mut clock, mut flushed) = (0, 0);
        while clock < self.steady + self.period {
            clock += 1;
            let length = lengths(network, clock, counts);
            require(small(counts), Fault::Stream)?;
            flushed = flushed.max(clock);
            while settled(network, flushed, counts) < length && flushed < MAX_CLOCK {
                flushed += 1;
            }
            require(small(counts) && flushed < MAX_CLOCK, Fault::Stream)?;
            self.latency = self.latency.max(flushed - clock);
            settled(network, clock, counts);
            if self.keep_history(network, counts)? {
                self.steady = self.steady.min(clock);
            }
        }
        Ok(())
    }

    /// Makes each history long enough for these `counts`, and says whether they are steady.
    fn keep_history(&mut self, network: &Network, counts: &Counts) -> Result<bool, Fault> {
        let mut steady = true;
        for (index, layer) in network.layers.iter().enumerate() {
            let (pace, made) =
                (Pace::of(network, index).ok_or(Fault::Stream)?, at(counts, index + 1));
            for source in layer.sources.iter().map(|&source| usize::from(source)) {
                let steps = (at(counts, source) - pace.oldest(made).max(0)).max(pace.kept());
                require(steps <= MAX_STEPS, Fault::Stream)?;
                let history = self.history.get_mut(source).ok_or(Fault::Stream)?;
                *history = (*history).max(steps as u16);
            }
            steady &= made > 0 && pace.oldest(made) > 0 && shortest(layer, counts) >= pace.kept();
        }
        Ok(steady)
    }

    /// The steps of `tensor` that are kept between rounds.
    pub fn history(&self, tensor: usize) -> usize {
        self.history.get(tensor).map_or(0, |&steps| steps.into())
    }

    /// The earliest clock at which the stream behaves as at this one. It keeps all counts small.
    pub fn wound_back(&self, clock: i32) -> i32 {
        if clock < self.steady {
            clock
        } else {
            self.steady + (clock - self.steady) % self.period.max(1)
        }
    }

    /// Whether a stream can be at this `clock` between calls, having this `length` if it has ended.
    pub fn allows(&self, clock: i32, length: Option<i32>) -> bool {
        let fed = length.unwrap_or(clock);
        (0..self.steady + self.period).contains(&fed) && (fed..=fed + self.latency).contains(&clock)
    }

    /// The inputs after the last by which every output is settled.
    pub fn latency(&self) -> i32 {
        self.latency
    }
}

fn check_layer(network: &Network, index: usize, layer: &Layer) -> Result<Pace, Fault> {
    let (pace, site) = (Pace::of(network, index).ok_or(Fault::Stream)?, network.site(layer));
    let Timing { up, down, lead, back, ends } = pace.timing;
    let near = |offset: i32| (-MAX_OFFSET..=MAX_OFFSET).contains(&offset);
    require(
        up.max(down) <= MAX_RATE && near(lead) && near(back) && near(pace.extra),
        Fault::Stream,
    )?;
    require(ends != Ends::Exact || pace.extra == 0, Fault::Stream)?;
    let width = site.sources[0].width;
    require(site.shapes().iter().all(|source| source.width == width), Fault::Stream)?;
    require(layer.shape.height == 1, Fault::Stream)?;
    require(pace.length(width.into()) == layer.shape.width.into(), Fault::Shape)?;
    if let Some((window, _)) = layer.op.window() {
        let flat = [window.kernel[DOWN], window.stride[DOWN], window.dilation[DOWN]] == [1; 3];
        require(
            flat && window.pad[DOWN] == 0 && window.kernel[ACROSS] <= MAX_KERNEL,
            Fault::Stream,
        )?;
    }
    // At any length, a pool's last window must start within the source.
    let pools = matches!(layer.op, Op::MaxPool(_) | Op::AveragePool { .. });
    require(!pools || pace.extra < down - back, Fault::Window).map(|()| pace)
}

/// `rates` holds each tensor's steps in one period. This adds a layer's, and lengthens the period
/// until that is whole.
fn extend_period(rates: &mut Counts, index: usize, layer: &Layer, pace: Pace) -> Result<(), Fault> {
    let (rate, Timing { up, down, .. }) = (shortest(layer, rates), pace.timing);
    require(layer.sources.iter().all(|&source| at(rates, source.into()) == rate), Fault::Stream)?;
    let (gained, down) = (rate * up, down.max(1));
    let times = (1..down).find(|times| gained % down * times % down == 0).unwrap_or(down);
    for (tensor, rate) in rates.iter_mut().enumerate().take(index + 2) {
        *rate = if tensor > index { gained.saturating_mul(times) / down } else { *rate * times };
        require(*rate < MAX_CLOCK, Fault::Stream)?;
    }
    Ok(())
}

impl Model<'_> {
    /// By how many input steps a stream's outputs lag: once `n + latency` have come, the engine has
    /// given as many outputs as a stream of `n` has. It is 0 for a causal network, and for a model
    /// that is no stream.
    pub fn latency(&self) -> usize {
        self.schedule().map_or(0, |schedule| schedule.latency as usize)
    }

    /// The fewest input steps from which a stream makes a whole number of steps in every tensor.
    pub fn stream_period(&self) -> usize {
        self.schedule().map_or(1, |schedule| schedule.period as usize)
    }

    /// How far back a stream's outputs see: the output that lies at input step `t` depends on no
    /// input before `t − history`. Output `j` lies at `j` times the input steps for each output.
    pub fn history(&self) -> usize {
        let Some(&Schedule { steady, period, .. }) = self.schedule() else { return 0 };
        let (network, mut oldest) = (self.network(), [0; MAX_LAYERS + 1]);
        let gain =
            settled(network, steady + period, &mut oldest) - settled(network, steady, &mut oldest);
        let reach = |output: i32| {
            oldest.fill(i32::MAX);
            oldest[network.layers.len()] = output;
            for (index, layer) in network.layers.iter().enumerate().rev() {
                let first =
                    Pace::of(network, index).map_or(0, |pace| pace.oldest(oldest[index + 1]));
                for source in layer.sources.iter().map(|&source| usize::from(source)) {
                    oldest[source] = oldest[source].min(first);
                }
            }
            let place = (output as u64 * period as u64).div_ceil(gain as u64);
            (place as i64 - i64::from(oldest[0])).max(0) as usize
        };
        (0..gain).map(reach).max().unwrap_or(0)
    }

    /// The output steps of a whole stream of this many `input_steps`.
    pub fn output_steps(&self, input_steps: u64) -> u64 {
        let Some(&Schedule { steady, period, .. }) = self.schedule() else { return 0 };
        let length =
            |steps: u64| lengths(self.network(), steps as i32, &mut [0; MAX_LAYERS + 1]) as u64;
        let (steady, period) = (steady as u64, period as u64);
        let periods = input_steps.saturating_sub(steady) / period.max(1);
        let gain = length(steady + period) - length(steady);
        length(input_steps - periods * period).saturating_add(periods.saturating_mul(gain))
    }
}
