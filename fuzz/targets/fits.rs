//! A FITS file, read in every way. So that a change in length does not shift every later card, the
//! input has one card on each line. The line after `END` is repeated to fill one block of data,
//! unless it is empty.
#![no_main]

use std::{fs, sync::LazyLock};

use rayon::{ThreadPool, ThreadPoolBuilder};
use sky::fits::{Fits, MapFile, ReadOptions, read_mask};
use sky::instrument::Sigma0;
use sky::{Ordering, Stokes};
use tempfile::TempDir;

const CARD: usize = 80;
const BLOCK: usize = 2880;
/// A partial sky may state any nside, and is then rightly spread over that many pixels.
const MAX_NSIDE: usize = 16;

static FOLDER: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().unwrap());
/// This thread alone, so that coverage is repeatable.
static POOL: LazyLock<ThreadPool> =
    LazyLock::new(|| ThreadPoolBuilder::new().num_threads(1).use_current_thread().build().unwrap());

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let path = FOLDER.path().join("map.fits");
    // Rewriting a file in place makes some file systems flush it.
    _ = fs::remove_file(&path);
    fs::write(&path, laid_out(text)).unwrap();
    POOL.install(|| read(&path, text.len()));
});

fn laid_out(text: &[u8]) -> Vec<u8> {
    let (mut file, mut lines) = (Vec::new(), text.split(|&byte| byte == b'\n'));
    while let Some(line) = lines.next() {
        file.extend(line);
        file.resize(file.len().next_multiple_of(CARD), b' ');
        if line == b"END" {
            file.resize(file.len().next_multiple_of(BLOCK), b' ');
            let data = lines.next().unwrap_or_default();
            let repeated = data.repeat(BLOCK.div_ceil(data.len().max(1)));
            file.extend(&repeated[..repeated.len().min(BLOCK)]);
        }
    }
    file
}

fn read(path: &std::path::Path, choice: usize) -> Option<()> {
    for hdu in Fits::open(path).ok()?.hdus {
        (0..hdu.columns().len()).for_each(|index| _ = hdu.column_at(index));
    }
    let file = MapFile::open(path).ok()?;
    _ = (file.ghz(), file.beam_arcmin(), file.stokes());
    file.columns().for_each(|column| _ = file.visit_column(column, |_| ()));
    if file.nside().get() > MAX_NSIDE {
        return None;
    }
    let chosen = |bit: usize| choice >> bit & 1 == 1;
    let ordering = chosen(0).then_some(Ordering::Ring);
    _ = read_mask(path, ordering);
    let options = ReadOptions {
        stokes: if chosen(1) { vec![Stokes::Q, Stokes::U] } else { Vec::new() },
        unit: chosen(2).then(|| "mK_CMB".parse().unwrap()),
        ordering,
        weights: true,
        sigma0: Some(Sigma0 { temperature_uk: 1400.0, polarization_uk: 1500.0 }),
        ..ReadOptions::default()
    };
    file.planes(&options).ok()?.to_map().ok().map(drop)
}
