//! A model's numbers as NumPy files, and its other fields as JSON, under the manual's names.

use engine::format::{Activation, Layer, Layout, Network, Op, Shape, TABLE_SEGMENTS, Window};
use ndarray::ArrayD;
use ndarray_npy::WritableElement;
use serde_json::{Value, json};

use super::folder::Folder;
use crate::Result;

/// Writes `network.json`, and the files that it names.
pub(super) fn write(network: &Network, folder: &mut Folder) -> Result<()> {
    let Network { entry, exit, .. } = network;
    let layers = network.layers.iter().zip(1..).map(|(each, tensor)| layer(each, tensor, folder));
    let layers = layers.collect::<Result<Vec<_>>>()?;
    let (inputs, mut ends) =
        (usize::from(entry.shape.channels), Arrays { folder, suffix: String::new() });
    let mixed = if entry.mix { &[inputs][..] } else { &[] };
    let description = json!({
        "version": network.version as u16,
        "entry": {
            "shape": shape(entry.shape),
            "layout": layout(entry.layout),
            "mix": entry.mix,
            "exponent": entry.exponent,
            "scale": ends.write("entry-scale", entry.scale.iter(), mixed)?,
            "offset": ends.write("entry-offset", entry.offset.iter(), &[])?,
            "clip": ends.write("entry-clip", entry.clip.iter(), &[2])?,
            "passes": {"first": entry.passes.first, "trusted": entry.passes.trusted, "bits": entry.passes.bits},
        },
        "layers": layers,
        "exit": {
            "layout": layout(exit.layout),
            "scale": ends.write("exit-scale", exit.scale.iter(), &[])?,
            "offset": ends.write("exit-offset", exit.offset.iter(), &[])?,
            "bypass": ends.write("exit-bypass", exit.bypass.iter(), &[inputs])?,
            "softmax": exit.softmax,
        },
        "extra": network.extra.iter().collect::<Vec<_>>(),
    });
    folder.bytes("network.json", format!("{description:#}\n"))
}

fn layer(layer: &Layer, tensor: usize, folder: &mut Folder) -> Result<Value> {
    let mut arrays = Arrays { folder, suffix: format!("-{tensor:02}") };
    let mut op = match &layer.op {
        Op::Conv(conv) => {
            let [rows, columns] = conv.window.kernel.map(usize::from);
            let tap = conv.weights.len() / conv.bias.len() / conv.window.taps();
            json!({
                "window": window(&conv.window),
                "transposed": conv.transposed,
                "weights": arrays.write("weights", conv.weights.iter(), &[rows, columns, tap])?,
                "bias": arrays.write("bias", conv.bias.iter(), &[])?,
                "shift": conv.shift,
                "groups": conv.groups,
            })
        }
        Op::Depthwise(filter) => {
            let inner = [filter.window.kernel[1].into(), layer.shape.paired_channels()];
            json!({
                "window": window(&filter.window),
                "weights": arrays.write("weights", filter.weights.iter(), &inner)?,
                "bias": arrays.write("bias", filter.bias.iter(), &[])?,
                "shift": filter.shift,
            })
        }
        Op::Add { weights, shift } => {
            json!({"weights": arrays.write("weights", weights.iter(), &[2])?, "shift": shift})
        }
        Op::Multiply { shift } => json!({"shift": shift}),
        Op::Identity => json!({}),
        Op::MaxPool(each) => json!({"window": window(each)}),
        Op::AveragePool { window: each, gain } => json!({"window": window(each), "gain": gain}),
        Op::Upsample([down, across]) | Op::DepthToSpace([down, across]) => {
            json!({"down": down, "across": across})
        }
        Op::Pad { before, border } => json!({"before": before, "border": format!("{border:?}")}),
        Op::Resize { grids, linear } => {
            let grids =
                grids.map(|g| json!({"step": g.step, "start": g.start, "divisor": g.divisor}));
            json!({"grids": grids, "linear": linear})
        }
    };
    let mut activation = match layer.activation {
        Activation::Linear | Activation::Tanh => json!({}),
        Activation::LeakyRelu(slope) => json!({"slope": slope}),
        Activation::Prelu(slopes) => json!({"slopes": arrays.write("slopes", slopes.iter(), &[])?}),
        Activation::Clip { low, high } => json!({"low": low, "high": high}),
        Activation::Table(table) => json!({
            "coefficients": arrays.write("table", table.coefficients.iter(), &[TABLE_SEGMENTS])?,
            "saturate": table.saturate,
        }),
    };
    (op["name"], activation["name"]) = (layer.op.name().into(), layer.activation.name().into());
    let sources = layer.sources.as_slice();
    Ok(
        json!({"tensor": tensor, "sources": sources, "shape": shape(layer.shape), "op": op, "activation": activation}),
    )
}

fn shape(shape: Shape) -> [u16; 3] {
    [shape.height, shape.width, shape.channels]
}

fn layout(layout: Layout) -> &'static str {
    match layout {
        Layout::ChannelsFirst => "channels first",
        Layout::ChannelsLast => "channels last",
    }
}

fn window(Window { kernel, stride, pad, dilation }: &Window) -> Value {
    json!({"kernel": kernel, "stride": stride, "pad": pad, "dilation": dilation})
}

struct Arrays<'a, 'b> {
    folder: &'a mut Folder<'b>,
    suffix: String,
}

impl Arrays<'_, '_> {
    /// Writes an array whose axes after the first are `inner`, and returns its file's name; none if
    /// it is empty.
    fn write<T: WritableElement>(
        &mut self,
        name: &str,
        values: impl ExactSizeIterator<Item = T>,
        inner: &[usize],
    ) -> Result<Option<String>> {
        let rows = values.len() / inner.iter().product::<usize>();
        if rows == 0 {
            return Ok(None);
        }
        let array = ArrayD::from_shape_vec([&[rows], inner].concat(), values.collect());
        let name = format!("{name}{}.npy", self.suffix);
        self.folder.array(&name, array.expect("loading checked its length").view())?;
        Ok(Some(name))
    }
}
