//! Ops that move elements to places that their operands give.

use super::elementwise::INTEGERS;
use super::layout::known;
use super::{
    AxisSet, Site, check_axes, check_one_per_axis, check_same_element, common_dims, fits,
    sizes_agree,
};
use crate::diagnostic::{Result, ensure};
use crate::op::IndexingAxes;
use crate::{Dims, Shape, Types};

/// Checks a block of `operand` and the scalars that give its corner.
fn check_block(operand: &Shape, block: &Shape, starts: &[&Shape]) -> Result<()> {
    check_one_per_axis("start indices", starts.len(), operand)?;
    for start in starts {
        ensure!(start.rank() == 0, "start indices must be scalars, not {start}");
        INTEGERS.check(start)?;
        check_same_element(starts[0], start)?;
    }
    ensure!(
        block.rank() == operand.rank()
            && block.dims().iter().zip(operand.dims()).all(|(&part, &whole)| fits(part, whole)),
        "{block} does not fit in {operand}"
    );
    Ok(())
}

pub(super) fn dynamic_slice(site: &Site<'_>) -> Result<Shape> {
    let (operands, result) = (site.all_tensors()?, known(site.stated_shape()?)?);
    check_block(operands[0], result, &operands[1..])?;
    Ok(operands[0].with_dims(result.dims()))
}

pub(super) fn dynamic_update_slice(site: &Site<'_>) -> Result<Shape> {
    let (operand, update) = (site.tensor(0)?, site.tensor(1)?);
    check_same_element(operand, update)?;
    check_block(operand, update, &site.all_tensors()?[2..])?;
    Ok(operand.clone())
}

/// What gather and scatter agree on about the gathered tensor, or the updates.
struct Indexed {
    /// The operand's axes that are not in a window.
    dropped: AxisSet,
    /// The axes that run over a window.
    window: AxisSet,
    /// The sizes of the other axes.
    batch: Dims,
}

fn check_indexing(
    axes: &IndexingAxes,
    names: [&str; 5],
    operand: &Shape,
    indices: &Shape,
) -> Result<Indexed> {
    let [window_name, collapsed_name, operand_batching_name, indices_batching_name, indexed_name] =
        names;
    let IndexingAxes {
        window,
        collapsed,
        operand_batching,
        indices_batching,
        indexed,
        index_vector,
    } = axes;
    INTEGERS.check(indices)?;
    ensure!(
        *index_vector <= indices.rank(),
        "index_vector_dim is {index_vector}, but the indices are {indices}"
    );
    let index_length = indices.dims().get(*index_vector).copied().unwrap_or(1);
    ensure!(
        sizes_agree(index_length, indexed.len()),
        "each index has {index_length} numbers, but {indexed_name} has {}",
        indexed.len()
    );

    for (name, list) in [
        (window_name, window),
        (collapsed_name, collapsed),
        (operand_batching_name, operand_batching),
    ] {
        ensure!(list.is_sorted(), "{name} must be in order, not {list:?}");
    }
    let with_batching = |name, list: &Dims| {
        check_axes(name, operand_batching.iter().chain(list).copied(), operand.rank())
    };
    check_axes(operand_batching_name, operand_batching.iter().copied(), operand.rank())?;
    with_batching(indexed_name, indexed)?;
    let dropped = with_batching(collapsed_name, collapsed)?;
    let listed = window.len() + collapsed.len() + operand_batching.len();
    ensure!(
        listed == operand.rank(),
        "{operand} has {} axes, but {window_name}, {collapsed_name} and {operand_batching_name} list {listed}",
        operand.rank()
    );

    let batching =
        check_axes(indices_batching_name, indices_batching.iter().copied(), indices.rank())?;
    ensure!(!batching.contains(*index_vector), "{indices_batching_name} includes index_vector_dim");
    ensure!(
        operand_batching.len() == indices_batching.len(),
        "{operand_batching_name} has {} axes, but {indices_batching_name} has {}",
        operand_batching.len(),
        indices_batching.len()
    );
    for (&a, &b) in operand_batching.iter().zip(indices_batching) {
        ensure!(
            sizes_agree(operand.dims()[a], indices.dims()[b]),
            "batching sizes differ: axis {a} of {operand} and axis {b} of {indices}"
        );
    }

    let batch: Dims = AxisSet(1 << index_vector).others(indices.dims()).collect();
    let window = check_axes(window_name, window.iter().copied(), batch.len() + window.len())?;
    Ok(Indexed { dropped, window, batch })
}

pub(super) fn gather(
    axes: &IndexingAxes,
    slice_sizes: &[usize],
    operand: &Shape,
    indices: &Shape,
) -> Result<Shape> {
    let Indexed { dropped, batch: mut dims, .. } =
        check_indexing(axes, IndexingAxes::GATHER_NAMES, operand, indices)?;
    check_one_per_axis("slice sizes", slice_sizes.len(), operand)?;
    for (&axis, size) in axes.window.iter().zip(dropped.others(slice_sizes)) {
        dims.insert(axis, size);
    }
    let result = operand.with_dims(&dims);
    for (axis, (&size, &whole)) in slice_sizes.iter().zip(operand.dims()).enumerate() {
        ensure!(fits(size, whole), "a slice of size {size} does not fit axis {axis} of {operand}");
        // An empty slice has no element to fill a result with.
        let may_be_empty = !result.is_static() || result.element_count() == 0;
        ensure!(
            !dropped.contains(axis) || sizes_agree(size, 1) || (size == 0 && may_be_empty),
            "axis {axis} is collapsed or batched, so its slice size must be 1, not {size}"
        );
    }
    Ok(result)
}

pub(super) fn scatter(axes: &IndexingAxes, site: &Site<'_>) -> Result<Types> {
    let operands = site.all_tensors()?;
    let count = operands.len() / 2;
    ensure!(
        count > 0 && operands.len() % 2 == 1,
        "expected inputs, indices and as many updates, found {} operands",
        operands.len()
    );
    let (inputs, indices, updates) = (&operands[..count], operands[count], &operands[count + 1..]);
    inputs.iter().zip(updates).try_for_each(|(input, update)| check_same_element(input, update))?;
    let input = inputs[0].with_dims(&common_dims(inputs)?);
    let update = updates[0].with_dims(&common_dims(updates)?);

    let Indexed { dropped, window, batch } =
        check_indexing(axes, IndexingAxes::SCATTER_NAMES, &input, indices)?;
    let rank = batch.len() + axes.window.len();
    ensure!(update.rank() == rank, "the updates must have {rank} axes, but are {update}");
    ensure!(
        window.others(update.dims()).zip(batch).all(|(a, b)| sizes_agree(a, b)),
        "outside their windows, the updates, {update}, must match the indices, {indices}"
    );
    for (&axis, whole) in axes.window.iter().zip(dropped.others(input.dims())) {
        ensure!(
            fits(update.dims()[axis], whole),
            "axis {axis} of the updates, {update}, does not fit in {input}"
        );
    }
    site.check_combiner(0, inputs)?;
    Ok(inputs.iter().map(|each| each.with_dims(input.dims()).into()).collect())
}
