//! Regions of exact zeros, which `map * mask` and many map-makers leave where nothing was observed.
//!
//! A zero can also be data. So zeros are missing only in a map that has a region of them, which is
//! a zero whose six neighbours are all zero.

use std::f64::consts::TAU;
use std::sync::Arc;

use super::stored::{BLOCK, Values, gather, slices};
use crate::healpix::reorder;
use crate::{Grid, Nside, Ordering, Result, Stokes};

/// For each Stokes parameter of `values`, the pixels that are missing, if any are.
pub fn find(values: &Values<'_>, witness: Option<&Values<'_>>) -> Result<Vec<Option<Arc<[bool]>>>> {
    let mut found = Vec::new();
    // Q and U are blanked together.
    for field in Stokes::fields(&values.stokes) {
        let missing = missing(values, field, witness)?.map(Arc::<[bool]>::from);
        found.extend(field.iter().map(|_| missing.clone()));
    }
    Ok(found)
}

fn missing(
    values: &Values<'_>,
    field: &[Stokes],
    witness: Option<&Values<'_>>,
) -> Result<Option<Vec<bool>>> {
    let (grid, census) = (values.grid, Census::of(values, field)?);
    // In a map of rounded values, about as many pixels are 0 by chance as are one step above it.
    if census.smallest == f32::INFINITY || census.zeros <= census.at_smallest {
        return Ok(None);
    }
    let zero = in_ordering(grid, Ordering::Ring, census.zero);
    let around = |pixel: usize| neighbours(grid.nside(), pixel).into_iter();
    let is_inside = |pixel: usize| zero[pixel] && around(pixel).all(|near| zero[near]);
    if !(0..zero.len()).any(is_inside) {
        return Ok(None);
    }
    let mut missing = zero.clone();
    if census.at_smallest > 4 {
        for (pixel, missing) in missing.iter_mut().enumerate().filter(|(_, zero)| **zero) {
            *missing = is_inside(pixel) || around(pixel).any(is_inside);
        }
    } else if let [stokes] = *field {
        // A lone zero is data, unless it is in both Q and U, or in another band too.
        let follows_zero = |pixel: usize| pixel > 0 && zero[pixel - 1];
        let is_lone = |&pixel: &usize| {
            zero[pixel] && !follows_zero(pixel) && !around(pixel).any(|near| zero[near])
        };
        let lone: Vec<_> = (0..zero.len()).filter(is_lone).collect();
        lone.iter().for_each(|&pixel| missing[pixel] = false);
        if let Some(witness) = witness.filter(|witness| witness.stokes.contains(&stokes)) {
            let pixels: Vec<_> = lone.iter().map(|&at| witness.grid.renumber_ring(at)).collect();
            let seen = gather(1, &pixels, |first, out| witness.read(field, first, out))?;
            lone.iter().zip(&seen[0]).for_each(|(&pixel, &value)| missing[pixel] = value == 0.0);
        }
    }
    Ok(Some(in_ordering(Grid::ring(grid.nside()), grid.ordering(), missing)))
}

/// The result of one pass over a field.
struct Census {
    /// For each pixel, whether all the field's planes are zero there.
    zero: Vec<bool>,
    zeros: usize,
    /// The least size above zero, and the number of values that have it.
    smallest: f32,
    at_smallest: usize,
}

impl Census {
    fn of(values: &Values<'_>, field: &[Stokes]) -> Result<Self> {
        let mut zero = vec![true; values.grid.pixels()];
        let (mut smallest, mut at_smallest) = (f32::INFINITY, 0);
        for (number, zero) in zero.chunks_mut(BLOCK).enumerate() {
            let mut block = vec![vec![0.0; zero.len()]; field.len()];
            values.read(field, number * BLOCK, &mut slices(&mut block))?;
            for plane in &block {
                zero.iter_mut().zip(plane).for_each(|(zero, &value)| *zero &= value == 0.0);
            }
            for size in block[0].iter().map(|value| value.abs()).filter(|&size| size > 0.0) {
                if size <= smallest {
                    (smallest, at_smallest) =
                        (size, 1 + at_smallest * usize::from(size == smallest));
                }
            }
        }
        Ok(Self { zeros: zero.iter().filter(|&&zero| zero).count(), zero, smallest, at_smallest })
    }
}

fn in_ordering(grid: Grid, ordering: Ordering, flags: Vec<bool>) -> Vec<bool> {
    if grid.ordering() == ordering { flags } else { reorder(grid.nside(), &flags, ordering) }
}

/// The two nearest pixels in a pixel's own ring and in each ring beside it, in RING order.
fn neighbours(nside: Nside, pixel: usize) -> [usize; 6] {
    let index = nside.ring_of(pixel);
    let own = nside.ring(index);
    let along = pixel - own.start;
    let [[a, b], [c, d]] =
        [index.saturating_sub(1), (index + 1).min(nside.ring_count() - 1)].map(|index| {
            let ring = nside.ring(index);
            let west = ((own.phi(along) - ring.phi(0)) / TAU + 1.0) * ring.len as f64;
            [0, 1].map(|step| ring.start + (west as usize + step) % ring.len)
        });
    let [e, f] = [own.len - 1, 1].map(|step| own.start + (along + step) % own.len);
    [a, b, c, d, e, f]
}
