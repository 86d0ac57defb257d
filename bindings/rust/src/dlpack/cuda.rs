//! Tensors in a GPU's memory.

use std::fmt::Write;

use ferrule_core::backend::ForeignMemory;

use super::{Layout, malformed};
use crate::{AddressSpace, Buffer, CompileOptions, Device, Error, Result, Shape};

pub(super) fn import(
    ordinal: i32,
    Layout { shape, data, byte_strides, .. }: Layout,
    owner: Box<dyn Send + Sync>,
    device: &Device,
    copy: Option<bool>,
) -> Result<Buffer> {
    if !device.is_local() || device.address_space() != (AddressSpace::Cuda { ordinal }) {
        return Err(Error::invalid_argument(format!(
            "the DLPack tensor is on CUDA device {ordinal}, which {device} is not"
        )));
    }
    let borrow = |shape: Shape, address, copy| {
        let memory = ForeignMemory { address, bytes: shape.byte_size(), owner };
        // SAFETY: each caller passes memory within the tensor, which its owner keeps unchanged.
        unsafe { device.client().borrow(device, shape, memory, copy) }
    };
    let (width, dims) = (shape.element().size() as isize, shape.dims());
    let strides = Vec::from_iter(byte_strides.iter().flatten().map(|stride| stride / width));
    let mut axes = dims.iter().zip(&strides).zip(shape.strides());
    if shape.element_count() == 0
        || axes.all(|((&size, &stride), dense)| size == 1 || stride == dense as isize)
    {
        return borrow(shape, data.addr(), copy);
    }
    if copy == Some(false) {
        return Err(Error::invalid_argument(format!(
            "sharing {shape} needs dense, row-major memory, but its strides are {strides:?}; allow \
             a copy"
        )));
    }

    // The elements are gathered, on the device, from the span between the lowest and the highest.
    let reach =
        dims.iter().zip(&strides).map(|(&size, &stride)| (size as i128 - 1) * stride as i128);
    let before: i128 = reach.clone().map(|reach| (-reach).max(0)).sum();
    let length = 1 + reach.map(i128::abs).sum::<i128>();
    if length > (isize::MAX / width) as i128 {
        return Err(malformed(format!("its strides {strides:?} span more than any memory")));
    }
    let span = Shape::new(shape.element(), &[length as usize]);
    let program = gathering(&span, &shape, &strides, before);
    let source = borrow(span, data.addr().wrapping_sub(before as usize * width as usize), None)?;
    let mut options = CompileOptions::default();
    options.device_assignment = Some(vec![vec![device.id()]]);
    let gathered = device.client().compile(program, &options)?.execute(&[&source])?.remove(0);
    // The source is free to change once this returns.
    gathered.block_until_ready().map(|()| gathered)
}

/// A program that picks a strided tensor, whose first element is at `first`, out of a vector.
fn gathering(span: &Shape, shape: &Shape, strides: &[isize], first: i128) -> String {
    let index = Shape::new(crate::ElementType::S64, shape.dims());
    let mut text = format!(
        "func.func @main(%span: {span}) -> {shape} {{
           %at0 = stablehlo.constant dense<{first}> : {index}\n"
    );
    for (axis, stride) in strides.iter().enumerate() {
        let next = axis + 1;
        let _infallible = writeln!(
            text,
            "%count{axis} = stablehlo.iota dim = {axis} : {index}
             %stride{axis} = stablehlo.constant dense<{stride}> : {index}
             %step{axis} = stablehlo.multiply %count{axis}, %stride{axis} : {index}
             %at{next} = stablehlo.add %at{axis}, %step{axis} : {index}"
        );
    }
    let rank = strides.len();
    text + &format!(
        r#"%all = "stablehlo.gather"(%span, %at{rank}) {{
             dimension_numbers = #stablehlo.gather<
               collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = {rank}>,
             slice_sizes = array<i64: 1>
           }} : ({span}, {index}) -> {shape}
           return %all : {shape}
         }}"#
    )
}
