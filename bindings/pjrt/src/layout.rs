//! Layouts. A buffer is always dense and row-major.

use abi::BufferMemoryLayoutType;
use ferrule::{Error, Result, Shape};

use crate::abi;
use crate::buffer::Buffer;
use crate::handle::{give, give_bytes};

pub struct RowMajor {
    pub rank: usize,
}

/// The axes of an array of `shape` in this layout, the slowest first. Null means row-major.
pub unsafe fn axis_order(
    layout: *const abi::BufferMemoryLayout,
    shape: &Shape,
) -> Result<Vec<usize>> {
    let mut order: Vec<_> = (0..shape.rank()).collect();
    // SAFETY: the caller's promise; the layout's type says which member holds.
    let is_dense = unsafe {
        let Some(layout) = layout.as_ref() else { return Ok(order) };
        if layout.r#type == BufferMemoryLayoutType::TILED {
            let tiled = &layout.layout.tiled;
            let axes = abi::slice(tiled.minor_to_major, tiled.minor_to_major_size);
            let is_permutation = axes.len() == order.len()
                && order.iter().all(|&axis| axes.contains(&(axis as i64)));
            order = axes.iter().rev().map(|&axis| axis as usize).collect();
            is_permutation && tiled.num_tiles == 0
        } else {
            let strides = &layout.layout.strides;
            let strides = abi::slice(strides.byte_strides, strides.num_byte_strides);
            let dense = shape.strides().into_iter().map(|each| each * shape.element().size());
            strides.iter().map(|&stride| stride as usize).eq(dense)
        }
    };
    let refusal = || format!("the layout for {shape} has tiles, gaps or the wrong axes");
    is_dense.then_some(order).ok_or_else(|| Error::unimplemented(refusal()))
}

/// Refuses a layout that a buffer cannot have.
pub unsafe fn check_row_major(layout: *const abi::BufferMemoryLayout, shape: &Shape) -> Result<()> {
    // SAFETY: the caller's promise.
    if layout.is_null() || unsafe { axis_order(layout, shape)? }.is_sorted() {
        return Ok(());
    }
    Err(Error::unimplemented(format!("a buffer of {shape} can only be row-major")))
}

pub fn serialize(this: &RowMajor, args: &mut abi::LayoutsMemoryLayoutSerializeArgs) -> Result<()> {
    let axes: Vec<_> = (0..this.rank).rev().map(|axis| axis.to_string()).collect();
    (
        args.serialized_bytes,
        args.serialized_bytes_size,
        args.serialized_layout,
        args.serialized_layout_deleter,
    ) = give_bytes(format!("{{{}}}", axes.join(",")).into());
    Ok(())
}

pub fn of_buffer(this: &Buffer, args: &mut abi::LayoutsBufferMemoryLayoutArgs) -> Result<()> {
    args.layout = give(RowMajor { rank: this.dims().len() });
    Ok(())
}

pub fn client_default(args: &mut abi::LayoutsClientGetDefaultLayoutArgs) -> Result<()> {
    args.layout = give(RowMajor { rank: args.num_dims });
    Ok(())
}

pub fn topology_default(args: &mut abi::LayoutsTopologyGetDefaultLayoutArgs) -> Result<()> {
    args.layout = give(RowMajor { rank: args.num_dims });
    Ok(())
}
