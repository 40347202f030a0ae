//! Pictures of the whole sky and of flat patches.

use std::f64::consts::{FRAC_PI_2, PI};

use kuva::backend::raster::RasterBackend;
use kuva::render::color::Color;
use kuva::render::render::{Primitive, Scene, TextAnchor};
use ndarray::ArrayView2;
use rayon::prelude::*;
use sky::Grid;

use crate::{Error, Result};

/// The height of the sky in picture pixels; it is twice as wide.
const SKY_HEIGHT: usize = 300;
const MARGIN: usize = 20;
const TITLE_HEIGHT: usize = 40;
const BAR_HEIGHT: usize = 14;
const PANEL_HEIGHT: usize = TITLE_HEIGHT + SKY_HEIGHT + 60;

/// Evenly spaced colours from the most negative value to the most positive.
const COLOURS: [[f64; 3]; 7] = [
    [10.0, 30.0, 110.0],
    [35.0, 105.0, 190.0],
    [130.0, 195.0, 235.0],
    [250.0, 243.0, 230.0],
    [250.0, 175.0, 95.0],
    [215.0, 75.0, 35.0],
    [110.0, 5.0, 20.0],
];
const MISSING: Color = Color::Rgb(150, 150, 150);

/// One sky with its title and colour bar.
#[derive(Clone, Debug)]
pub struct Panel<'a> {
    /// The line above the sky.
    pub title: String,
    /// One value in µK for each pixel of `grid`. NaN is drawn grey.
    pub values: &'a [f32],
    /// Where the values lie.
    pub grid: Grid,
    /// The colours run from minus this to plus this. None fits all but the brightest 2% of pixels.
    pub limit: Option<f64>,
}

/// A PNG file of skies in the Mollweide projection, `columns` to a row. Longitude zero is in the
/// middle and grows to the left.
pub fn mollweide(panels: &[Panel<'_>], columns: usize) -> Result<Vec<u8>> {
    let picture = |panel: &Panel<'_>| {
        let picture = Picture::sky(panel.title.clone(), panel.values, panel.grid)?;
        let limit = panel.limit.unwrap_or(picture.range[1]);
        Ok(picture.scaled([-limit, limit], "µK"))
    };
    png(&panels.iter().map(picture).collect::<Result<Vec<_>>>()?, columns)
}

/// A PNG file of pictures, `columns` to a row.
pub fn png(pictures: &[Picture], columns: usize) -> Result<Vec<u8>> {
    let widest = pictures.iter().map(|picture| picture.width).max();
    let width = widest.ok_or_else(|| Error::invalid("there is no picture to draw"))? + 2 * MARGIN;
    let columns = columns.clamp(1, pictures.len());
    let rows = pictures.len().div_ceil(columns);
    let mut scene = Scene::new((columns * width) as f64, (rows * PANEL_HEIGHT) as f64);
    for (at, picture) in pictures.iter().enumerate() {
        picture.draw(at % columns * width, at / columns * PANEL_HEIGHT, &mut scene.elements);
    }
    let png = RasterBackend::new().with_scale(1.0).render_scene(&scene);
    png.map_err(|cause| Error::invalid(format!("the picture cannot be drawn: {cause}")))
}

/// A sky or a patch with its title and colour bar. NaN is drawn grey. The colours are centred on
/// 0 µK and fit all but the brightest 2% of pixels, unless it is [scaled](Picture::scaled).
#[derive(Clone, Debug)]
pub struct Picture {
    title: String,
    range: [f64; 2],
    unit: String,
    width: usize,
    /// Column, row and value.
    pixels: Vec<(usize, usize, f64)>,
}

impl Picture {
    /// One value for each pixel of `grid`, in the projection of [`mollweide`].
    pub fn sky(title: impl Into<String>, values: &[f32], grid: Grid) -> Result<Self> {
        if values.len() != grid.pixels() {
            return Err(Error::invalid("a picture of the sky needs a value for each pixel"));
        }
        let row = |row| sky_row(values, grid, row).map(move |(column, value)| (column, row, value));
        let pixels = (0..SKY_HEIGHT).into_par_iter().flat_map_iter(row).collect();
        Ok(Self::new(title.into(), values, 2 * SKY_HEIGHT, pixels))
    }

    /// A square image whose row 0 is at the bottom.
    pub fn patch(title: impl Into<String>, image: ArrayView2<f32>) -> Self {
        let (rows, columns) = image.dim();
        let pixel = |(row, column)| {
            let at = [(SKY_HEIGHT - 1 - row) * rows / SKY_HEIGHT, column * columns / SKY_HEIGHT];
            (column, row, image.get(at).map_or(f64::NAN, |&value| value.into()))
        };
        let pixels = ndarray::indices((SKY_HEIGHT, SKY_HEIGHT)).into_iter().map(pixel).collect();
        Self::new(title.into(), &Vec::from_iter(image.iter().copied()), SKY_HEIGHT, pixels)
    }

    fn new(title: String, values: &[f32], width: usize, pixels: Vec<(usize, usize, f64)>) -> Self {
        let limit = fitting_limit(values);
        Self { title, range: [-limit, limit], unit: "µK".into(), width, pixels }
    }

    /// The values at the two ends of the colour bar.
    pub fn range(&self) -> [f64; 2] {
        self.range
    }

    /// The same with other ends and another unit.
    #[must_use]
    pub fn scaled(self, range: [f64; 2], unit: &str) -> Self {
        Self { range, unit: unit.into(), ..self }
    }

    fn draw(&self, left: usize, top: usize, scene: &mut Vec<Primitive>) {
        let [low, high] = self.range;
        let (centre, reach) = (0.5 * (high + low), 0.5 * (high - low));
        let (middle, image_top) = (left + MARGIN + self.width / 2, top + TITLE_HEIGHT);
        let bar_width = self.width * 3 / 5;
        let (bar_left, bar_top) = (middle - bar_width / 2, image_top + SKY_HEIGHT + 12);
        let image = (self.pixels.iter())
            .map(|(x, y, value)| {
                (left + MARGIN + x, image_top + y, colour((value - centre) / reach))
            })
            .collect();
        let shade = |at: usize| colour((2 * at + 1) as f64 / bar_width as f64 - 1.0);
        let bar = (0..bar_width).map(|at| (bar_left + at, bar_top, shade(at))).collect();
        scene.extend([strokes(image, 1), strokes(bar, BAR_HEIGHT)]);
        let labels = bar_top + BAR_HEIGHT + 18;
        let number = |value: f64| (value as f32).to_string().replace('-', "−");
        scene.extend([
            text(middle, top + 27, 17, self.title.clone()),
            text(bar_left, labels, 14, number(low)),
            text(middle, labels, 14, format!("{} {}", number(centre), self.unit)),
            text(bar_left + bar_width, labels, 14, number(high)),
        ]);
    }
}

/// The column and value of each picture pixel of a row that is inside the ellipse.
fn sky_row(values: &[f32], grid: Grid, row: usize) -> impl Iterator<Item = (usize, f64)> {
    let height = 1.0 - (2 * row + 1) as f64 / SKY_HEIGHT as f64;
    let angle = height.asin();
    let theta = FRAC_PI_2 - ((2.0 * angle + (2.0 * angle).sin()) / PI).asin();
    (0..2 * SKY_HEIGHT).filter_map(move |column| {
        let phi = PI * (1.0 - (column as f64 + 0.5) / SKY_HEIGHT as f64) / angle.cos();
        (phi.abs() <= PI).then(|| (column, values[grid.pixel_at(theta, phi)].into()))
    })
}

/// The 98th percentile of the values' sizes, rounded up to one digit.
fn fitting_limit(values: &[f32]) -> f64 {
    let some = values.iter().step_by((values.len() / 100_000) | 1);
    let mut sizes: Vec<_> = some.map(|value| value.abs()).filter(|size| size.is_normal()).collect();
    if sizes.is_empty() {
        return 1.0;
    }
    let rank = sizes.len() * 98 / 100;
    let size = f64::from(*sizes.select_nth_unstable_by(rank, f32::total_cmp).1);
    let exponent = size.log10().floor();
    // Through text, so that the label reads 0.3 and not 0.30000000000000004.
    format!("{}e{exponent}", (size / 10f64.powf(exponent)).ceil()).parse().unwrap_or(size)
}

/// The colour of a value from −1 to 1; values beyond take the ends'.
fn colour(value: f64) -> Color {
    if value.is_nan() {
        return MISSING;
    }
    let place = (value.clamp(-1.0, 1.0) + 1.0) / 2.0 * (COLOURS.len() - 1) as f64;
    let below = (place as usize).min(COLOURS.len() - 2);
    let mix = |channel: usize| {
        let (from, to) = (COLOURS[below][channel], COLOURS[below + 1][channel]);
        (from + (to - from) * (place - below as f64)).round() as u8
    };
    Color::Rgb(mix(0), mix(1), mix(2))
}

/// Upright strokes one pixel wide.
fn strokes(places: Vec<(usize, usize, Color)>, height: usize) -> Primitive {
    let (w, h) = (vec![1.0; places.len()], vec![height as f64; places.len()]);
    let (x, y, fills) = places.into_iter().map(|(x, y, fill)| (x as f64, y as f64, fill)).collect();
    Primitive::RectBatch { x, y, w, h, fills }
}

fn text(x: usize, y: usize, size: u32, content: String) -> Primitive {
    let (x, y, anchor) = (x as f64, y as f64, TextAnchor::Middle);
    Primitive::Text { x, y, content, size, anchor, rotate: None, bold: false, color: None }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn longitude_grows_to_the_left_and_north_is_up() {
        let grid = Grid::ring(sky::Nside::new(16).unwrap());
        let along = |axis: usize, row: usize, column: usize| {
            let values: Vec<_> =
                (0..grid.pixels()).map(|at| grid.vector(at)[axis] as f32).collect();
            sky_row(&values, grid, row).find(|&(at, _)| at == column).unwrap().1
        };
        assert!(along(0, SKY_HEIGHT / 2, SKY_HEIGHT) > 0.99);
        assert!(along(1, SKY_HEIGHT / 2, SKY_HEIGHT / 2) > 0.99);
        assert!(along(2, 0, SKY_HEIGHT) > 0.99);
    }
}
