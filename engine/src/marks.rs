//! How withheld places spread through receptive fields. Such a place holds [`MARK`] in channel 0.

use crate::arithmetic::MARK;
use crate::operators::{ACROSS, DOWN, Site};

/// Whether the layer's place at `[row, column]` reads one that is `marked(source, row, column)`.
pub(crate) fn reaches(
    site: &Site,
    [row, column]: [usize; 2],
    marked: impl Fn(usize, usize, usize) -> bool,
) -> bool {
    let op = &site.layer.op;
    site.shapes().iter().enumerate().any(|(source, shape)| {
        let columns = op.reads(ACROSS, column, shape.width).positions();
        let mut rows = op.reads(DOWN, row, shape.height).positions();
        rows.any(|y| columns.clone().any(|x| marked(source, y, x)))
    })
}

/// Marks each place of one `row` of a layer that reads a withheld one, and says whether there was
/// none. Rows are `[column][paired channel]`, and `source(n, y)` is row `y` of source number `n`.
#[inline(never)]
pub(crate) fn spread<'a>(
    site: &Site,
    row: usize,
    source: &dyn Fn(usize, usize) -> &'a [i16],
    output: &mut [i16],
) -> bool {
    let (op, shape, mut clear) = (&site.layer.op, site.layer.shape, true);
    for (number, size) in site.shapes().iter().enumerate() {
        let pitch = size.paired_channels();
        for y in op.reads(DOWN, row, size.height).positions() {
            let values = source(number, y);
            let marked = |x: usize| values.get(x * pitch) == Some(&MARK);
            if !(0..size.width.into()).any(marked) {
                continue;
            }
            let mut mark = |column: usize| {
                if let Some(first) = output.get_mut(column * shape.paired_channels()) {
                    (*first, clear) = (MARK, false);
                }
            };
            // Marks are mostly few, so a sliding window is followed from them to its outputs.
            // Beside a small processor's sums, the other way is quick enough.
            if let Some((window, transposed)) =
                op.window().filter(|_| cfg!(vector) && shape.width > 1)
            {
                let axis = window.axes(transposed)[ACROSS];
                for x in (0..size.width.into()).filter(|&x| marked(x)) {
                    axis.outputs(x, shape.width).for_each(&mut mark);
                }
            } else {
                let reads =
                    |&column: &usize| op.reads(ACROSS, column, size.width).positions().any(marked);
                (0..shape.width.into()).filter(reads).for_each(mark);
            }
        }
    }
    clear
}
