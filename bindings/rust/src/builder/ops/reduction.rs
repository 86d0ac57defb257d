//! Ops that combine or order the elements along axes or in windows.

use ferrule_ir::op::{BatchNormKind, Direction, SliceRange, WindowAxis};
use ferrule_ir::{OpKind, Type, ValueId, Values};

use super::layout::{inferred, size_of_axis};
use crate::builder::emitter::{Emitter, Outcome, ensure};
use crate::builder::{Value, XlaBuilder, XlaComputation, XlaOp};
use crate::{Result, Shape};

/// How a window slides. Each list has an entry for each axis, or is empty for the plain choice.
#[derive(Clone, Debug, Default)]
pub struct Window {
    /// The step from one place to the next.
    pub strides: Vec<usize>,
    /// The elements added before and after.
    pub padding: Vec<(i64, i64)>,
    /// The spacing of the input's elements: a convolution's `lhs_dilation`.
    pub base_dilations: Vec<usize>,
    /// The spacing of the window's elements: a convolution's `rhs_dilation`.
    pub window_dilations: Vec<usize>,
    /// Whether a convolution's kernel is reversed.
    pub reversal: Vec<bool>,
}

impl Window {
    pub(super) fn axes(&self, sizes: &[usize]) -> Outcome<Vec<WindowAxis>> {
        for (what, count) in [
            ("strides", self.strides.len()),
            ("pairs of padding", self.padding.len()),
            ("base dilations", self.base_dilations.len()),
            ("window dilations", self.window_dilations.len()),
            ("reversals", self.reversal.len()),
        ] {
            let rank = sizes.len();
            ensure!(count == 0 || count == rank, "the window has {rank} axes, but {count} {what}");
        }
        let axis = |(at, &size): (usize, &usize)| {
            let step = |steps: &[usize]| steps.get(at).copied().unwrap_or(1);
            let (pad_low, pad_high) = self.padding.get(at).copied().unwrap_or_default();
            WindowAxis {
                size,
                stride: step(&self.strides),
                pad_low,
                pad_high,
                base_dilation: step(&self.base_dilations),
                window_dilation: step(&self.window_dilations),
                reversed: self.reversal.get(at) == Some(&true),
            }
        };
        Ok(sizes.iter().enumerate().map(axis).collect())
    }
}

fn combine(
    e: &mut Emitter<'_>,
    kind: OpKind,
    [operands, initial]: [&[&XlaOp]; 2],
    combiner: &XlaComputation,
) -> Outcome<Values> {
    ensure!(operands.len() == initial.len(), "each operand needs one initial value");
    let (operands, combiner) = (e.arrays(&[operands, initial].concat())?, e.region_of(combiner)?);
    e.add(kind, &operands, vec![combiner], &[])
}

/// Combines the elements along some axes. Several operands give a tuple.
#[track_caller]
pub fn reduce(
    builder: &XlaBuilder,
    operands: &[&XlaOp],
    init_values: &[&XlaOp],
    combiner: &XlaComputation,
    dimensions: &[usize],
) -> Result<XlaOp> {
    let kind = OpKind::Reduce { axes: dimensions.into() };
    builder.emit(kind.name(), |e| combine(e, kind, [operands, init_values], combiner))
}

/// Combines the elements in each place of a window. Several operands give a tuple.
#[track_caller]
pub fn reduce_window(
    builder: &XlaBuilder,
    operands: &[&XlaOp],
    init_values: &[&XlaOp],
    combiner: &XlaComputation,
    window_dimensions: &[usize],
    window: &Window,
) -> Result<XlaOp> {
    builder.emit("reduce_window", |e| {
        let kind = OpKind::ReduceWindow(window.axes(window_dimensions)?);
        combine(e, kind, [operands, init_values], combiner)
    })
}

/// Combines each element of `source` into the position that `select` picks in its window.
#[track_caller]
pub fn select_and_scatter(
    operand: &XlaOp,
    select: &XlaComputation,
    window_dimensions: &[usize],
    window: &Window,
    source: &XlaOp,
    init_value: &XlaOp,
    scatter: &XlaComputation,
) -> Result<XlaOp> {
    operand.builder.emit("select_and_scatter", |e| {
        let kind = OpKind::SelectAndScatter(window.axes(window_dimensions)?);
        let regions = vec![e.region_of(select)?, e.region_of(scatter)?];
        e.add(kind, &e.arrays(&[operand, source, init_value])?, regions, &[])
    })
}

/// What [`sort`] orders by.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Order<'a> {
    /// The first so many operands, rising, with floats in their total order.
    Keys(usize),
    /// Whether one goes before the other, given two scalars of each operand.
    Comparator(&'a XlaComputation),
}

/// Sorts arrays together along an axis, stably. Several operands give a tuple.
#[track_caller]
pub fn sort(
    builder: &XlaBuilder,
    operands: &[&XlaOp],
    order: Order<'_>,
    dimension: usize,
) -> Result<XlaOp> {
    builder.emit("sort", |e| {
        let operands = e.arrays(operands)?;
        let comparator = match order {
            Order::Comparator(comparator) => e.region_of(comparator)?,
            Order::Keys(keys) => {
                let count = operands.len();
                ensure!((1..=count).contains(&keys), "{count} operands cannot give {keys} keys");
                let elements = operands.iter().flat_map(|&operand| [e.shape(operand).element(); 2]);
                let pairs: Vec<Type> = elements.map(|each| Shape::scalar(each).into()).collect();
                e.region(&pairs, |e, pairs| precedes(e, &pairs[..2 * keys]))?
            }
        };
        e.add(OpKind::Sort { axis: dimension }, &operands, vec![comparator], &[])
    })
}

/// Whether the first of each pair is less, at the first pair that differs.
fn precedes(e: &mut Emitter<'_>, pairs: &[ValueId]) -> Outcome<Values> {
    let mut later = Values::new();
    for pair in pairs.rchunks(2) {
        let total_order = e.shape(pair[0]).element().is_float();
        let less = e.op(OpKind::Compare { direction: Direction::Lt, total_order }, pair)?;
        later = if later.is_empty() {
            less
        } else {
            let same = e.op(OpKind::Compare { direction: Direction::Eq, total_order }, pair)?;
            e.op(OpKind::Select, &[same[0], later[0], less[0]])?
        };
    }
    Ok(later)
}

/// A tuple of the `k` greatest elements along the last axis, and their indices.
#[track_caller]
pub fn top_k(operand: &XlaOp, k: usize) -> Result<XlaOp> {
    inferred(OpKind::TopK { k }, operand, &[])
}

/// A tuple of each operand's first `top_k` elements along an axis, in the comparator's order.
/// XLA may approximate this, and here it is exact.
#[track_caller]
pub fn approx_top_k(
    builder: &XlaBuilder,
    operands: &[&XlaOp],
    top_k: usize,
    dimension: usize,
    comparator: &XlaComputation,
) -> Result<XlaOp> {
    builder.emit_value("approx_top_k", |e| {
        for operand in operands {
            let size = size_of_axis(operand, dimension)?;
            ensure!(top_k <= size, "an axis of size {size} has no top {top_k}");
        }
        let (operands, comparator) = (e.arrays(operands)?, e.region_of(comparator)?);
        let mut leaves =
            e.add(OpKind::Sort { axis: dimension }, &operands, vec![comparator], &[])?;
        for leaf in &mut leaves {
            let whole = |&size| SliceRange::new(0, size, 1);
            let mut ranges: Vec<_> = e.shape(*leaf).dims().iter().map(whole).collect();
            ranges[dimension] = SliceRange::new(0, top_k, 1);
            *leaf = e.op(OpKind::Slice(ranges), &[*leaf])?[0];
        }
        let shape = Type::Tuple(leaves.iter().map(|&leaf| e.type_of(leaf).clone()).collect());
        Ok(Value { shape, leaves })
    })
}

fn batch_norm(kind: BatchNormKind, epsilon: f32, feature_axis: usize) -> OpKind {
    OpKind::BatchNorm { kind, epsilon_bits: epsilon.to_bits(), feature_axis }
}

/// A tuple of the normalized operand, and each feature's mean and variance.
#[track_caller]
pub fn batch_norm_training(
    operand: &XlaOp,
    scale: &XlaOp,
    offset: &XlaOp,
    epsilon: f32,
    feature_index: usize,
) -> Result<XlaOp> {
    inferred(batch_norm(BatchNormKind::Training, epsilon, feature_index), operand, &[scale, offset])
}

/// The operand, normalized by a given mean and variance.
#[track_caller]
pub fn batch_norm_inference(
    operand: &XlaOp,
    scale: &XlaOp,
    offset: &XlaOp,
    mean: &XlaOp,
    variance: &XlaOp,
    epsilon: f32,
    feature_index: usize,
) -> Result<XlaOp> {
    let kind = batch_norm(BatchNormKind::Inference, epsilon, feature_index);
    inferred(kind, operand, &[scale, offset, mean, variance])
}

/// A tuple of the gradients of [`batch_norm_training`] for its operand, scale and offset.
#[track_caller]
pub fn batch_norm_grad(
    operand: &XlaOp,
    scale: &XlaOp,
    mean: &XlaOp,
    variance: &XlaOp,
    grad_output: &XlaOp,
    epsilon: f32,
    feature_index: usize,
) -> Result<XlaOp> {
    let kind = batch_norm(BatchNormKind::Grad, epsilon, feature_index);
    inferred(kind, operand, &[scale, mean, variance, grad_output])
}
