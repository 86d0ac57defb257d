//! `dot_general` as a contraction.

use ferrule_core::{Error, Result};
use ferrule_cpu_base::{Kernel, Target};
use ferrule_ir::op::DotAxes;
use ferrule_ir::{ElementType, Shape};

use crate::contraction::{Axis, Contraction};
use crate::product::{Memory, Product, View};

/// A tensor whose pointer is to the element with all indices 0.
#[derive(Clone, Debug)]
pub struct Strided {
    /// The sizes and the element type.
    pub shape: Shape,
    /// The distance between neighbours along each axis, in elements.
    pub strides: Vec<isize>,
}

impl Strided {
    /// A row-major tensor.
    pub fn dense(shape: Shape) -> Self {
        Self { strides: shape.strides().into_iter().map(|stride| stride as isize).collect(), shape }
    }
}

/// Plans a verified `dot_general`. The operands may have any strides, and the result those of a
/// dense tensor with its axes in any order.
///
/// A kernel that is planned for one thread leaves the pool alone.
pub fn dot(
    axes: &DotAxes,
    lhs: Strided,
    rhs: Strided,
    result: Strided,
    target: Target,
) -> Result<Box<dyn Kernel>> {
    let view = |memory, Strided { shape, strides }: Strided| {
        if strides.len() != shape.rank() {
            return Err(Error::internal(format!(
                "dot_general: {shape} has the strides {strides:?}"
            )));
        }
        Ok(View::new(memory, &shape, strides))
    };
    let mut operands = [view(Memory::Lhs, lhs)?, view(Memory::Rhs, rhs)?];
    let result = view(Memory::Result, result)?;
    let mut product =
        Product::new([operands[0].element, operands[1].element, result.element], target);
    if operands.iter().any(|operand| operand.dims.contains(&0)) {
        return product.zeros(&result);
    }
    let sums = product.sums_for(&result)?;

    let widen_in_place = operands
        .iter()
        .all(|operand| product.widens(operand.element) || product.is_native(operand.element))
        && operands.iter().any(|operand| product.widens(operand.element))
        && widening_pays(axes, &operands, &sums, target);
    let smaller = usize::from(operands[1].stored() <= operands[0].stored());
    for (index, operand) in operands.iter_mut().enumerate() {
        let rotate = product.is_complex() && index == smaller;
        if rotate || !(widen_in_place || product.is_native(operand.element)) {
            *operand = product.stage(operand, &operand.bounds(), rotate)?;
        }
    }
    let views = [&operands[0], &operands[1], &sums];
    let (outputs, depth) = loops(axes, views);
    product.contract(views, outputs, depth);
    Ok(product.finish(&sums, &result))
}

/// Whether to read bf16 or f16 operands as they are, which only some methods can, or to copy first.
fn widening_pays(axes: &DotAxes, operands: &[View; 2], sums: &View, target: Target) -> bool {
    let cycles = |[lhs, rhs]: &[View; 2]| {
        let (outputs, depth) = loops(axes, [lhs, rhs, sums]);
        Contraction::estimate(&outputs, &depth, [lhs.element, rhs.element, sums.element], target)
    };
    let mut widened = operands.clone();
    let mut copying = 0.0;
    for operand in widened.iter_mut().filter(|operand| operand.element != ElementType::F32) {
        operand.element = ElementType::F32;
        operand.strides.iter_mut().for_each(|stride| *stride *= 2);
        copying += operand.stored() as f64;
    }
    cycles(operands) <= cycles(&widened) + copying
}

/// The axes of the result, and those that are summed over.
fn loops(axes: &DotAxes, [lhs, rhs, sums]: [&View; 3]) -> (Vec<Axis>, Vec<Axis>) {
    let paired = |(&left, &right): (&usize, &usize)| Axis {
        size: lhs.dims[left],
        strides: [lhs.strides[left], rhs.strides[right], 0],
    };
    let mut outputs: Vec<_> =
        axes.lhs_batching.iter().zip(&axes.rhs_batching).map(paired).collect();
    let sides = [
        (lhs, &axes.lhs_batching, &axes.lhs_contracting),
        (rhs, &axes.rhs_batching, &axes.rhs_contracting),
    ];
    for (side, (operand, batching, contracting)) in sides.into_iter().enumerate() {
        for axis in (0..operand.dims.len())
            .filter(|axis| !batching.contains(axis) && !contracting.contains(axis))
        {
            let mut strides = [0; 3];
            strides[side] = operand.strides[axis];
            outputs.push(Axis { size: operand.dims[axis], strides });
        }
    }
    for (axis, &stride) in outputs.iter_mut().zip(&sums.strides) {
        axis.strides[2] = stride;
    }
    (outputs, axes.lhs_contracting.iter().zip(&axes.rhs_contracting).map(paired).collect())
}
