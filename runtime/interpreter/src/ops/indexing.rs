//! Ops whose indices are operands.

use ferrule_core::Result;
use ferrule_ir::Dims;
use ferrule_ir::op::IndexingAxes;
use smallvec::SmallVec;

use super::movement::rearrange;
use super::{Arrays, Context, Regions, Scalars, finish};
use crate::array::{Array, for_each_index, other_axes, pick, place, position_of, zero_index};

/// A window's first index as the program gives it, which may be out of bounds.
type Start = SmallVec<[i128; 4]>;

fn start_from_scalars(scalars: &[&Array]) -> Start {
    scalars.iter().map(|scalar| scalar.number(0).integer()).collect()
}

/// The nearest start at which a window of `sizes` lies inside `dims`.
fn clamp(start: &[i128], sizes: &[usize], dims: &[usize]) -> Dims {
    let last = |axis: usize| (dims[axis] - sizes[axis]) as i128;
    (0..dims.len()).map(|axis| start[axis].clamp(0, last(axis)) as usize).collect()
}

fn add(start: &[usize], offset: &[usize], sum: &mut [usize]) {
    (0..sum.len()).for_each(|axis| sum[axis] = start[axis] + offset[axis]);
}

pub fn dynamic_slice(op: &Context<'_>) -> Result<Array> {
    let start = start_from_scalars(&op.operands[1..]);
    let start = clamp(&start, op.results[0].dims(), op.operands[0].dims());
    rearrange(op, |index, from| add(&start, index, from))
}

pub fn dynamic_update_slice(op: &Context<'_>) -> Result<Array> {
    let (operand, update) = (op.operands[0], op.operands[1]);
    let start = clamp(&start_from_scalars(&op.operands[2..]), update.dims(), operand.dims());
    let (mut result, mut to) = (operand.copy()?, start.clone());
    for_each_index(update.dims(), op.cancel, |position, index| {
        add(&start, index, &mut to);
        result.set(position_of(operand.dims(), &to), update.get(position));
        Ok(())
    })?;
    Ok(result.finish())
}

/// Pairs each element of `slices` (a gather's result or a scatter's updates) with one of the
/// operand, a window at a time.
struct Windows<'a> {
    axes: &'a IndexingAxes,
    indices: &'a Array,
    operand_dims: &'a [usize],
    slices_dims: &'a [usize],
}

impl Windows<'_> {
    /// The operand's axes along which a window extends.
    fn extended_axes(&self) -> Dims {
        other_axes(self.operand_dims.len(), &[&self.axes.collapsed, &self.axes.operand_batching])
    }

    /// Where the window for `batch`, an index of the indices less their vector axis, starts.
    fn start(&self, batch: &[usize]) -> Start {
        let IndexingAxes { indexed, index_vector, operand_batching, indices_batching, .. } =
            self.axes;
        let mut index = Dims::from_slice(batch);
        let mut start = Start::from_elem(0, self.operand_dims.len());
        index.insert(*index_vector, 0);
        for (entry, &axis) in indexed.iter().enumerate() {
            index[*index_vector] = entry;
            start[axis] = self.indices.number(position_of(self.indices.dims(), &index)).integer();
        }
        for (&axis, &indices_axis) in operand_batching.iter().zip(indices_batching) {
            start[axis] = index[indices_axis] as i128;
        }
        start
    }

    /// Visits pairs of positions, in the operand and in `slices`. `admit` gives the start at which
    /// to take a window, or nothing to skip it.
    fn visit(
        &self,
        op: &Context<'_>,
        admit: impl Fn(&[i128]) -> Option<Dims>,
        mut visit: impl FnMut(usize, usize) -> Result<()>,
    ) -> Result<()> {
        if self.operand_dims.contains(&0) || self.slices_dims.contains(&0) {
            return Ok(());
        }
        let (window_axes, extended) = (&self.axes.window, self.extended_axes());
        let batch_axes = other_axes(self.slices_dims.len(), &[window_axes]);
        let window_dims = pick(self.slices_dims, window_axes);
        let mut in_slices = zero_index(self.slices_dims.len());
        for_each_index(&pick(self.slices_dims, &batch_axes), op.cancel, |_, batch| {
            let Some(start) = admit(&self.start(batch)) else { return Ok(()) };
            let mut in_operand = start.clone();
            place(&mut in_slices, &batch_axes, batch);
            for_each_index(&window_dims, op.cancel, |_, offset| {
                place(&mut in_slices, window_axes, offset);
                for (&axis, step) in extended.iter().zip(offset) {
                    in_operand[axis] = start[axis] + step;
                }
                let in_operand = position_of(self.operand_dims, &in_operand);
                visit(in_operand, position_of(self.slices_dims, &in_slices))
            })
        })
    }
}

pub fn gather(op: &Context<'_>, axes: &IndexingAxes, slice_sizes: &[usize]) -> Result<Array> {
    let (operand, indices) = (op.operands[0], op.operands[1]);
    let (operand_dims, slices_dims) = (operand.dims(), op.results[0].dims());
    // A collapsed axis may have a slice size of 0, and is still read.
    let sizes: Dims = slice_sizes.iter().map(|&size| size.max(1)).collect();
    let mut result = op.zeroed_results()?.remove(0);
    let windows = Windows { axes, indices, operand_dims, slices_dims };
    let admit = |start: &[i128]| Some(clamp(start, &sizes, operand_dims));
    windows.visit(op, admit, |from, to| {
        result.set(to, operand.get(from));
        Ok(())
    })?;
    Ok(result.finish())
}

/// As in XLA, a window that is partly out of bounds is dropped whole.
pub fn scatter(op: &Context<'_>, axes: &IndexingAxes, regions: &mut dyn Regions) -> Result<Arrays> {
    let count = op.results.len();
    let (inputs, updates) = (&op.operands[..count], &op.operands[count + 1..]);
    let mut results = inputs.iter().map(|input| input.copy()).collect::<Result<Vec<_>>>()?;

    let (operand_dims, slices_dims) = (inputs[0].dims(), updates[0].dims());
    let windows = Windows { axes, indices: op.operands[count], operand_dims, slices_dims };
    let mut sizes = Dims::from_elem(1, operand_dims.len());
    place(&mut sizes, &windows.extended_axes(), &pick(slices_dims, &axes.window));
    let admit = |start: &[i128]| {
        let clamped = clamp(start, &sizes, operand_dims);
        clamped
            .iter()
            .zip(start)
            .all(|(&clamped, &given)| clamped as i128 == given)
            .then_some(clamped)
    };
    windows.visit(op, admit, |to, from| {
        let current = results.iter().map(|result| result.get(to));
        let arguments: Scalars =
            current.chain(updates.iter().map(|update| update.get(from))).collect();
        let combined = regions.apply(0, &arguments)?;
        results.iter_mut().zip(combined).for_each(|(result, bits)| result.set(to, bits));
        Ok(())
    })?;
    Ok(finish(results))
}
