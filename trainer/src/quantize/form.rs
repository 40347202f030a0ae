//! A node's value as a linear function of the engine's tensors, at each pixel.
//!
//! Joins, sums, normalisations and dense layers only rewrite such a form. They cost nothing until
//! an activation or a window needs the value itself.

use std::collections::BTreeMap;

use ndarray::{Array1, Array2};

/// Tensor 0 is the entry's, and stage `i` makes tensor `i + 1`.
pub(super) type TensorId = usize;

/// One channel of one tensor.
pub(super) type Channel = (TensorId, usize);

/// `offset + Σ factor·channel`.
#[derive(Clone, Debug, Default)]
pub(super) struct Row {
    pub terms: Vec<(Channel, f64)>,
    pub offset: f64,
}

#[derive(Clone, Debug)]
pub(super) struct Form {
    /// One for each channel of the node.
    pub rows: Vec<Row>,
    /// A tensor of the node's height and width, for when no term is left.
    pub anchor: TensorId,
}

impl Row {
    /// The factor of a row that reads at most one channel.
    pub fn factor(&self) -> f64 {
        self.terms.first().map_or(0.0, |term| term.1)
    }

    /// `offset + Σ factor·row`.
    fn sum<'a>(rows: impl IntoIterator<Item = (&'a Self, f64)>, mut offset: f64) -> Self {
        let size = offset.abs();
        let mut terms = BTreeMap::new();
        for (row, factor) in rows.into_iter().filter(|&(_, factor)| factor != 0.0) {
            offset += factor * row.offset;
            for &(channel, weight) in &row.terms {
                *terms.entry(channel).or_insert(0.0) += factor * weight;
            }
        }
        // An offset that has cancelled must read as none, or it would cost a layer.
        let offset = if offset.abs() < 1e-12 * size { 0.0 } else { offset };
        Self { terms: terms.into_iter().collect(), offset }
    }
}

impl Form {
    /// The tensor itself.
    pub fn of(tensor: TensorId, channels: usize) -> Self {
        let row = |channel| Row { terms: vec![((tensor, channel), 1.0)], offset: 0.0 };
        Self { rows: (0..channels).map(row).collect(), anchor: tensor }
    }

    pub fn joined<'a>(forms: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut joined = Self { rows: Vec::new(), anchor: 0 };
        for form in forms {
            joined.rows.extend_from_slice(&form.rows);
            joined.anchor = form.anchor;
        }
        joined
    }

    pub fn affine(&self, scale: &Array1<f32>, offset: &Array1<f32>) -> Self {
        let row = |(c, row)| Row::sum([(row, f64::from(scale[c]))], offset[c].into());
        self.with(self.rows.iter().enumerate().map(row))
    }

    pub fn dense(&self, weights: &Array2<f32>, bias: &Array1<f32>) -> Self {
        self.with(weights.rows().into_iter().zip(bias).map(|(weights, &bias)| {
            Row::sum(self.rows.iter().zip(weights.iter().map(|&weight| weight.into())), bias.into())
        }))
    }

    pub fn plus(&self, other: &Self) -> Self {
        let rows = self.rows.iter().zip(&other.rows);
        self.with(rows.map(|(left, right)| Row::sum([(left, 1.0), (right, 1.0)], 0.0)))
    }

    pub fn with(&self, rows: impl Iterator<Item = Row>) -> Self {
        Self { rows: rows.collect(), anchor: self.anchor }
    }

    /// The same function of other channels.
    pub fn redirected(mut self, to: impl Fn(Channel) -> Channel) -> Self {
        for (channel, _) in self.rows.iter_mut().flat_map(|row| &mut row.terms) {
            *channel = to(*channel);
        }
        Self { anchor: to((self.anchor, 0)).0, ..self }
    }

    /// The tensors that it reads, in order: at least one.
    pub fn sources(&self) -> Vec<TensorId> {
        let terms = self.rows.iter().flat_map(|row| &row.terms);
        let mut sources: Vec<TensorId> = terms.map(|&((tensor, _), _)| tensor).collect();
        sources.sort_unstable();
        sources.dedup();
        if sources.is_empty() { vec![self.anchor] } else { sources }
    }

    pub fn has_offset(&self) -> bool {
        self.rows.iter().any(|row| row.offset != 0.0)
    }

    /// Whether no row mixes channels.
    pub fn is_selection(&self) -> bool {
        self.rows.iter().all(|row| row.terms.len() <= 1)
    }

    /// Whether row `c` reads only channel `c` of `tensor`.
    pub fn is_diagonal(&self, tensor: TensorId) -> bool {
        let own = |(c, row): (usize, &Row)| row.terms.iter().all(|term| term.0 == (tensor, c));
        self.rows.iter().enumerate().all(own)
    }
}
