//! Ops that move elements.

use ferrule_ir::op::{IndexingAxes, Padding, SliceRange};
use ferrule_ir::{Literal, OpKind};

use crate::builder::emitter::{Outcome, ensure};
use crate::builder::{XlaBuilder, XlaComputation, XlaOp};
use crate::{ElementType, Result, Shape};

#[track_caller]
pub(super) fn inferred(kind: OpKind, first: &XlaOp, rest: &[&XlaOp]) -> Result<XlaOp> {
    first.builder.emit(kind.name(), |e| e.op(kind, &e.arrays(&[&[first], rest].concat())?))
}

/// Repeats an array along new leading axes of these sizes.
#[track_caller]
pub fn broadcast(operand: &XlaOp, sizes: &[usize]) -> Result<XlaOp> {
    let dims = [sizes, operand.shape().as_tensor().map_or(&[], Shape::dims)].concat();
    broadcast_in_dim(operand, &dims, &Vec::from_iter(sizes.len()..dims.len()))
}

/// Repeats an array to the sizes `shape`, where its axis `i` becomes `broadcast_dimensions[i]`.
#[track_caller]
pub fn broadcast_in_dim(
    operand: &XlaOp,
    shape: &[usize],
    broadcast_dimensions: &[usize],
) -> Result<XlaOp> {
    operand.builder.emit("broadcast_in_dim", |e| {
        Ok([e.spread(e.array(operand)?, shape, broadcast_dimensions)?][..].into())
    })
}

/// The same elements, in row-major order, with other sizes.
#[track_caller]
pub fn reshape(operand: &XlaOp, new_sizes: &[usize]) -> Result<XlaOp> {
    operand.builder.emit("reshape", |e| {
        e.op_as(OpKind::Reshape, &[e.array(operand)?], operand.array_shape()?.with_dims(new_sizes))
    })
}

/// Makes one axis of several that follow each other.
#[track_caller]
pub fn collapse(operand: &XlaOp, dimensions: &[usize]) -> Result<XlaOp> {
    operand.builder.emit("collapse", |e| {
        let (shape, first) = (operand.array_shape()?, dimensions.first().copied().unwrap_or(0));
        let (mut dims, joined) =
            (shape.dims().to_vec(), first..first.saturating_add(dimensions.len()));
        ensure!(
            joined.end <= dims.len() && dimensions.iter().copied().eq(joined.clone()),
            "{dimensions:?} are not consecutive axes of {shape}"
        );
        if !joined.is_empty() {
            let size = dims.drain(joined).product();
            dims.insert(first, size);
        }
        e.op_as(OpKind::Reshape, &[e.array(operand)?], shape.with_dims(&dims))
    })
}

/// The array whose axis `i` is the operand's `permutation[i]`.
#[track_caller]
pub fn transpose(operand: &XlaOp, permutation: &[usize]) -> Result<XlaOp> {
    inferred(OpKind::Transpose { permutation: permutation.into() }, operand, &[])
}

/// Reverses some axes.
#[track_caller]
pub fn rev(operand: &XlaOp, dimensions: &[usize]) -> Result<XlaOp> {
    inferred(OpKind::Reverse { axes: dimensions.into() }, operand, &[])
}

/// A block, with a start, a limit and a stride for each axis.
#[track_caller]
pub fn slice(
    operand: &XlaOp,
    starts: &[usize],
    limits: &[usize],
    strides: &[usize],
) -> Result<XlaOp> {
    operand.builder.emit("slice", |e| {
        let counts = [starts.len(), limits.len(), strides.len()];
        ensure!(
            counts == [starts.len(); 3],
            "the numbers of starts, limits and strides are {counts:?}"
        );
        let range = |axis| SliceRange::new(starts[axis], limits[axis], strides[axis]);
        e.op(OpKind::Slice((0..starts.len()).map(range).collect()), &[e.array(operand)?])
    })
}

/// A [`slice()`] along one axis.
#[track_caller]
pub fn slice_in_dim(
    operand: &XlaOp,
    start: usize,
    limit: usize,
    stride: usize,
    dimension: usize,
) -> Result<XlaOp> {
    operand.builder.emit("slice", |e| {
        size_of_axis(operand, dimension)?;
        let whole = |&size| SliceRange::new(0, size, 1);
        let mut ranges: Vec<_> = operand.array_shape()?.dims().iter().map(whole).collect();
        ranges[dimension] = SliceRange::new(start, limit, stride);
        e.op(OpKind::Slice(ranges), &[e.array(operand)?])
    })
}

pub(super) fn size_of_axis(operand: &XlaOp, axis: usize) -> Outcome<usize> {
    let shape = operand.array_shape()?;
    ensure!(axis < shape.rank(), "{shape} has no axis {axis}");
    Ok(shape.dims()[axis])
}

/// The size of an axis, as an `i32`.
#[track_caller]
pub fn get_dimension_size(operand: &XlaOp, dimension: usize) -> Result<XlaOp> {
    operand.builder.emit("get_dimension_size", |e| {
        let size = size_of_axis(operand, dimension)?;
        ensure!(i32::try_from(size).is_ok(), "the size {size} is too large for an i32");
        let size = Literal::from_integer(Shape::scalar(ElementType::S32), size as i128);
        e.op(OpKind::Constant(size), &[])
    })
}

/// Pads each axis by (low, high, interior) elements. Negative edges cut.
#[track_caller]
pub fn pad(operand: &XlaOp, value: &XlaOp, padding: &[(i64, i64, usize)]) -> Result<XlaOp> {
    let padding = padding.iter().map(|&(low, high, interior)| Padding { low, high, interior });
    inferred(OpKind::Pad(padding.collect()), operand, &[value])
}

/// Joins arrays along an axis.
#[track_caller]
pub fn concat_in_dim(builder: &XlaBuilder, operands: &[&XlaOp], dimension: usize) -> Result<XlaOp> {
    let kind = OpKind::Concatenate { axis: dimension };
    builder.emit(kind.name(), |e| e.op(kind, &e.arrays(operands)?))
}

/// A block whose start is computed, and is moved so that the block fits.
#[track_caller]
pub fn dynamic_slice(operand: &XlaOp, starts: &[&XlaOp], slice_sizes: &[usize]) -> Result<XlaOp> {
    operand.builder.emit("dynamic_slice", |e| {
        let result = operand.array_shape()?.with_dims(slice_sizes);
        e.op_as(OpKind::DynamicSlice, &e.arrays(&[&[operand], starts].concat())?, result)
    })
}

/// The operand with a block replaced. The start is moved so that the block fits.
#[track_caller]
pub fn dynamic_update_slice(operand: &XlaOp, update: &XlaOp, starts: &[&XlaOp]) -> Result<XlaOp> {
    inferred(OpKind::DynamicUpdateSlice, operand, &[&[update], starts].concat())
}

/// How [`gather`] relates its arrays.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs, reason = "StableHLO's specification defines each field")]
pub struct GatherDimensionNumbers {
    pub offset_dims: Vec<usize>,
    pub collapsed_slice_dims: Vec<usize>,
    pub start_index_map: Vec<usize>,
    pub index_vector_dim: usize,
    pub operand_batching_dims: Vec<usize>,
    pub start_indices_batching_dims: Vec<usize>,
}

/// A block of the operand for each index.
#[track_caller]
pub fn gather(
    operand: &XlaOp,
    start_indices: &XlaOp,
    numbers: &GatherDimensionNumbers,
    slice_sizes: &[usize],
) -> Result<XlaOp> {
    let axes = Box::new(IndexingAxes {
        window: numbers.offset_dims[..].into(),
        collapsed: numbers.collapsed_slice_dims[..].into(),
        operand_batching: numbers.operand_batching_dims[..].into(),
        indices_batching: numbers.start_indices_batching_dims[..].into(),
        indexed: numbers.start_index_map[..].into(),
        index_vector: numbers.index_vector_dim,
    });
    inferred(OpKind::Gather { axes, slice_sizes: slice_sizes.into() }, operand, &[start_indices])
}

/// How [`scatter`] relates its arrays.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs, reason = "StableHLO's specification defines each field")]
pub struct ScatterDimensionNumbers {
    pub update_window_dims: Vec<usize>,
    pub inserted_window_dims: Vec<usize>,
    pub scatter_dims_to_operand_dims: Vec<usize>,
    pub index_vector_dim: usize,
    pub input_batching_dims: Vec<usize>,
    pub scatter_indices_batching_dims: Vec<usize>,
}

/// The inputs with a block of the updates combined into them at each index.
#[track_caller]
pub fn scatter(
    inputs: &[&XlaOp],
    indices: &XlaOp,
    updates: &[&XlaOp],
    combiner: &XlaComputation,
    numbers: &ScatterDimensionNumbers,
) -> Result<XlaOp> {
    let axes = Box::new(IndexingAxes {
        window: numbers.update_window_dims[..].into(),
        collapsed: numbers.inserted_window_dims[..].into(),
        operand_batching: numbers.input_batching_dims[..].into(),
        indices_batching: numbers.scatter_indices_batching_dims[..].into(),
        indexed: numbers.scatter_dims_to_operand_dims[..].into(),
        index_vector: numbers.index_vector_dim,
    });
    indices.builder.emit("scatter", |e| {
        ensure!(inputs.len() == updates.len(), "each input needs one array of updates");
        let operands = e.arrays(&[inputs, &[indices], updates].concat())?;
        let combiner = e.region_of(combiner)?;
        e.add(OpKind::Scatter { axes }, &operands, vec![combiner], &[])
    })
}
