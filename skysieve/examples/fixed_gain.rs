//! `clean cmb` at 1° with a fixed gain in place of its perceptron, for `bench/separation.py`.
//!
//! Usage: fixed_gain KNEE INSTRUMENT OUT.fits MAP...

use sky::fits::Header;
use sky::harmonics::Beam;
use sky::needlets::{Gain, NeedletFilter, Settings};
use sky::observation::{Expected, Input, Observation, OpenOptions};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().collect();
    let [_, knee, instrument, output, maps @ ..] = &arguments[..] else {
        return Err("usage: fixed_gain KNEE INSTRUMENT OUT.fits MAP...".into());
    };
    let inputs: Vec<_> = maps.iter().map(Input::file).collect();
    let options = OpenOptions { instrument: Some(instrument.into()), ..OpenOptions::default() };
    let observation = Observation::open(&inputs, &options, &Expected::default())?;
    let (gain, beam) = (Gain::Fixed(knee.parse()?), Some(Beam::gaussian(60.0)?));
    let settings = Settings { gain, beam, nside: None };
    let (filter, cmb) = NeedletFilter::fit(&observation, &settings, &|| Ok(()))?;
    Ok(filter.band(&observation).write(output.as_ref(), &cmb, &Header::new())?)
}
