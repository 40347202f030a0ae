//! A crate without `std` or an allocator that cleans pixels with a built-in model.
#![no_std]

use engine::{Digest, Engine, Kernel, Model};

/// Turns each pixel's five bands into its CMB, and returns the digest of the result.
///
/// ```
/// let file = include_bytes!("../wmap-t.sieve");
/// let mut cmb = [0.0];
/// on_board::clean(file, &[[70.0; 5]], &mut cmb).unwrap();
/// assert!((cmb[0] - 70.0).abs() < 20.0, "what all bands see alike is the CMB");
/// ```
pub fn clean(file: &[u8], bands: &[[f32; 5]], cmb: &mut [f32]) -> Option<u64> {
    let engine = Engine::new(Model::load(file).ok()?, Kernel::Portable, &mut []).ok()?;
    engine.run(bands.as_flattened(), cmb, &mut [0; 4096]).ok()?;
    Some(Digest::of(cmb))
}
