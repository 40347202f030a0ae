//! Pictures of the whole sky and of flat patches.

mod colours;
mod maps;

use std::f64::consts::{FRAC_PI_2, PI};

use kuva::backend::raster::RasterBackend;
use kuva::render::color::Color;
use kuva::render::render::{Primitive, Scene, TextAnchor};
use ndarray::ArrayView2;
use rayon::prelude::*;
use sky::Grid;

pub use self::colours::Colours;
pub use self::maps::{PlotOptions, Plotted, plot, plot_map};
use crate::{Error, Result};

/// The usual height of an image in picture pixels; a sky is twice as wide.
const HEIGHT: usize = 300;
const MARGIN: usize = 20;
const TITLE_HEIGHT: usize = 40;
const BAR_HEIGHT: usize = 14;
/// Room for the colour bar and its labels.
const FOOT_HEIGHT: usize = 60;

/// A PNG file of pictures, `columns` to a row.
pub fn png(pictures: &[Picture], columns: usize) -> Result<Vec<u8>> {
    let widest = pictures.iter().map(|picture| picture.width).max();
    let width = widest.ok_or_else(|| Error::invalid("there is no picture to draw"))? + 2 * MARGIN;
    let tallest = pictures.iter().map(|picture| picture.height).max().unwrap_or(HEIGHT);
    let height = TITLE_HEIGHT + tallest + FOOT_HEIGHT;
    let columns = columns.clamp(1, pictures.len());
    let rows = pictures.len().div_ceil(columns);
    let mut scene = Scene::new((columns * width) as f64, (rows * height) as f64);
    for (at, picture) in pictures.iter().enumerate() {
        picture.draw(at % columns * width, at / columns * height, &mut scene.elements);
    }
    let png = RasterBackend::new().with_scale(1.0).render_scene(&scene);
    png.map_err(|cause| Error::invalid(format!("the picture cannot be drawn: {cause}")))
}

/// A sky or a patch with its title and colour bar. NaN is drawn grey. The colours are centred on
/// 0 µK and fit all but the brightest 2% of pixels, unless it is [scaled](Picture::scaled) or
/// [coloured](Picture::coloured).
#[derive(Clone, Debug)]
pub struct Picture {
    title: String,
    colours: Colours,
    range: [f64; 2],
    unit: String,
    width: usize,
    height: usize,
    /// Column, row and value.
    pixels: Vec<(usize, usize, f64)>,
}

impl Picture {
    /// One value for each pixel of `grid`, in the Mollweide projection. Longitude zero is in the
    /// middle and grows to the left.
    pub fn sky(title: impl Into<String>, values: &[f32], grid: Grid) -> Result<Self> {
        if values.len() != grid.pixels() {
            return Err(Error::invalid("a picture of the sky needs a value for each pixel"));
        }
        Self::projected(title.into(), HEIGHT, grid, |pixels| Ok(gather(values, pixels)))
    }

    /// `read` gives the values of the HEALPix pixels that show.
    fn projected(
        title: String,
        height: usize,
        grid: Grid,
        read: impl FnOnce(&[usize]) -> Result<Vec<f32>>,
    ) -> Result<Self> {
        let row =
            |row| sky_row(grid, height, row).map(move |(column, pixel)| ((column, row), pixel));
        let (places, shown): (Vec<_>, Vec<_>) =
            (0..height).into_par_iter().flat_map_iter(row).unzip();
        let pixels =
            places.into_iter().zip(read(&shown)?).map(|((x, y), value)| (x, y, value.into()));
        Ok(Self::new(title, 2 * height, height, pixels.collect()))
    }

    /// A square image whose row 0 is at the bottom.
    pub fn patch(title: impl Into<String>, image: ArrayView2<f32>) -> Self {
        let (rows, columns) = image.dim();
        let pixel = |(row, column)| {
            let at = [(HEIGHT - 1 - row) * rows / HEIGHT, column * columns / HEIGHT];
            (column, row, image.get(at).map_or(f64::NAN, |&value| value.into()))
        };
        let pixels = ndarray::indices((HEIGHT, HEIGHT)).into_iter().map(pixel).collect();
        Self::new(title.into(), HEIGHT, HEIGHT, pixels)
    }

    fn new(title: String, width: usize, height: usize, pixels: Vec<(usize, usize, f64)>) -> Self {
        let colours = Colours::Diverging;
        let picture =
            Self { title, colours, range: [0.0; 2], unit: "µK".into(), width, height, pixels };
        picture.coloured(colours)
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

    /// The same in other colours, with the ends and the unit that [`Colours`] describes for them.
    #[must_use]
    pub fn coloured(self, colours: Colours) -> Self {
        let unit = match colours {
            Colours::Diverging | Colours::Sequential => self.unit.clone(),
            Colours::Mask => String::new(),
            Colours::Cyclic => "°".into(),
        };
        Self { colours, range: colours.fitting_range(self.values()), unit, ..self }
    }

    fn values(&self) -> Vec<f64> {
        self.pixels.iter().map(|&(_, _, value)| value).filter(|value| value.is_finite()).collect()
    }

    fn draw(&self, left: usize, top: usize, scene: &mut Vec<Primitive>) {
        let [low, high] = self.range;
        let (middle, image_top) = (left + MARGIN + self.width / 2, top + TITLE_HEIGHT);
        let bar_width = self.width * 3 / 5;
        let (bar_left, bar_top) = (middle - bar_width / 2, image_top + self.height + 12);
        let colour = |value: f64| self.colours.at((value - low) / (high - low));
        let place = |&(x, y, value): &(usize, usize, f64)| {
            (left + MARGIN + x, image_top + y, colour(value))
        };
        let shade = |at: usize| self.colours.at((at as f64 + 0.5) / bar_width as f64);
        let bar = (0..bar_width).map(|at| (bar_left + at, bar_top, shade(at))).collect();
        scene.extend([
            strokes(self.pixels.iter().map(place).collect(), 1),
            strokes(bar, BAR_HEIGHT),
        ]);
        let labels = bar_top + BAR_HEIGHT + 18;
        let number = |value: f64| crate::plot::tick_label(value).replace('-', "−");
        scene.extend([
            text(middle, top + 27, 17, self.title.clone()),
            text(bar_left, labels, 14, number(low)),
            text(middle, labels, 14, format!("{} {}", number(0.5 * (low + high)), self.unit)),
            text(bar_left + bar_width, labels, 14, number(high)),
        ]);
    }
}

fn gather(values: &[f32], pixels: &[usize]) -> Vec<f32> {
    pixels.iter().map(|&pixel| values[pixel]).collect()
}

/// The column and the HEALPix pixel of each picture pixel of a row that is inside the ellipse.
fn sky_row(grid: Grid, height: usize, row: usize) -> impl Iterator<Item = (usize, usize)> {
    let angle = (1.0 - (2 * row + 1) as f64 / height as f64).asin();
    let theta = FRAC_PI_2 - ((2.0 * angle + (2.0 * angle).sin()) / PI).asin();
    (0..2 * height).filter_map(move |column| {
        let phi = PI * (1.0 - (column as f64 + 0.5) / height as f64) / angle.cos();
        (phi.abs() <= PI).then(|| (column, grid.pixel_at(theta, phi)))
    })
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
            grid.vector(sky_row(grid, HEIGHT, row).find(|&(at, _)| at == column).unwrap().1)[axis]
        };
        assert!(along(0, HEIGHT / 2, HEIGHT) > 0.99);
        assert!(along(1, HEIGHT / 2, HEIGHT / 2) > 0.99);
        assert!(along(2, 0, HEIGHT) > 0.99);
    }
}
