//! Arithmetic on indices that are known while compiling.

use ferrule_ir::Dims;

use super::{Lowered, MOST_ELEMENTS, Refusal};

/// Every index of a small shape, in row-major order.
pub fn all(dims: &[usize]) -> Lowered<impl Iterator<Item = Dims> + use<>> {
    let count = dims.iter().fold(1_usize, |count, &size| count.saturating_mul(size));
    if count > MOST_ELEMENTS {
        return Err(Refusal::TooLarge);
    }
    let dims = Dims::from_slice(dims);
    Ok((0..count).map(move |mut position| {
        let mut index = dims.clone();
        for entry in index.iter_mut().rev() {
            (*entry, position) = (position % *entry, position / *entry);
        }
        index
    }))
}

/// The row-major position of the index whose entry on each axis `entry` gives.
pub fn position(dims: &[usize], mut entry: impl FnMut(usize) -> usize) -> usize {
    dims.iter().enumerate().fold(0, |position, (axis, size)| position * size + entry(axis))
}

/// The position of the index that has these `entries` on these `axes`, and 0 on the others.
pub fn offset(strides: &[usize], axes: &[usize], entries: &[usize]) -> usize {
    axes.iter().zip(entries).map(|(&axis, entry)| strides[axis] * entry).sum()
}

/// The entries of `values` at `axes`.
pub fn pick(values: &[usize], axes: &[usize]) -> Dims {
    axes.iter().map(|&axis| values[axis]).collect()
}

/// The axes below `rank` that are in none of the lists.
pub fn other_axes(rank: usize, taken: &[&[usize]]) -> Dims {
    (0..rank).filter(|axis| !taken.iter().any(|list| list.contains(axis))).collect()
}

/// The position of the element that is at `spread(axis)` on each axis once padding and holes are
/// added, if that is an element. `layout(axis)` gives the padding before it and its dilation.
pub fn unpad(
    dims: &[usize],
    spread: impl Fn(usize) -> i128,
    layout: impl Fn(usize) -> (i64, i128),
) -> Option<usize> {
    dims.iter().enumerate().try_fold(0, |position, (axis, &size)| {
        let (low, dilation) = layout(axis);
        let shifted = spread(axis) - i128::from(low);
        let inside = shifted % dilation == 0 && (0..size as i128).contains(&(shifted / dilation));
        inside.then(|| position * size + (shifted / dilation) as usize)
    })
}
