//! Tries the library on a host: pixels of five little-endian floats in, their digest out.

use std::io::Read;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut bytes = Vec::new();
    std::io::stdin().read_to_end(&mut bytes)?;
    let values: Vec<_> = bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
    let (file, bands) = (include_bytes!("../wmap-t.sieve"), values.as_chunks().0);
    let digest = on_board::clean(file, bands, &mut vec![0.0; bands.len()]);
    println!("{:016x}", digest.ok_or("the model does not take five bands")?);
    Ok(())
}
