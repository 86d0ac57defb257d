//! Parameters, constants and random numbers.

use ferrule_ir::op::{RngAlgorithm, RngDistribution};
use ferrule_ir::{Literal, OpKind};

use crate::builder::emitter::check_given;
use crate::builder::{Type, XlaBuilder, XlaOp};
use crate::{Element, ElementType, HostArray, Result, Shape};

/// The computation's parameter of this number. Numbers start at 0 and leave no gap.
#[track_caller]
pub fn parameter(builder: &XlaBuilder, number: usize, shape: impl Into<Type>) -> Result<XlaOp> {
    builder.emit_value("parameter", |e| e.parameter(number, shape.into()))
}

/// A copy of an array.
#[track_caller]
pub fn constant(builder: &XlaBuilder, value: &HostArray<'_>) -> Result<XlaOp> {
    builder.emit("constant", |e| {
        check_given(&value.shape().clone().into())?;
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(value.shape().byte_size()).map_err(|_| {
            ferrule_ir::Diagnostic::too_large(format!("there is no memory for {}", value.shape()))
        })?;
        bytes.resize(value.shape().byte_size(), 0);
        // SAFETY: the new vector has room for every element.
        unsafe { value.copy_to(bytes.as_mut_ptr()) };
        e.op(OpKind::Constant(Literal::new(value.shape().clone(), &bytes)), &[])
    })
}

/// A constant with no axes.
#[track_caller]
pub fn scalar<T: Element>(builder: &XlaBuilder, value: T) -> Result<XlaOp> {
    constant(builder, &HostArray::from_slice(&[value], &[])?)
}

/// An array that counts from 0 along one axis.
#[track_caller]
pub fn iota(builder: &XlaBuilder, shape: Shape, iota_dimension: usize) -> Result<XlaOp> {
    builder.emit("iota", |e| e.op_as(OpKind::Iota { axis: iota_dimension }, &[], shape))
}

/// A counter-based generator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RandomAlgorithm {
    /// The back end's choice.
    Default,
    /// ThreeFry, whose state is two `u64`.
    ThreeFry,
    /// Philox, whose state is two or three `u64`.
    Philox,
}

/// A tuple of the next state, and random bits of this shape.
#[track_caller]
pub fn rng_bit_generator(algorithm: RandomAlgorithm, state: &XlaOp, shape: Shape) -> Result<XlaOp> {
    let kind = OpKind::RngBitGenerator(match algorithm {
        RandomAlgorithm::Default => RngAlgorithm::Default,
        RandomAlgorithm::ThreeFry => RngAlgorithm::ThreeFry,
        RandomAlgorithm::Philox => RngAlgorithm::Philox,
    });
    let results = [state.shape().clone(), shape.into()];
    state.builder.emit(kind.name(), |e| e.add(kind, &[e.array(state)?], Vec::new(), &results))
}

/// Numbers from `a` up to but not including `b`.
#[track_caller]
pub fn rng_uniform(a: &XlaOp, b: &XlaOp, shape: Shape) -> Result<XlaOp> {
    rng(RngDistribution::Uniform, [a, b], shape)
}

/// Numbers with this mean and standard deviation.
#[track_caller]
pub fn rng_normal(mu: &XlaOp, sigma: &XlaOp, shape: Shape) -> Result<XlaOp> {
    rng(RngDistribution::Normal, [mu, sigma], shape)
}

#[track_caller]
fn rng(distribution: RngDistribution, parameters: [&XlaOp; 2], shape: Shape) -> Result<XlaOp> {
    parameters[0].builder.emit("rng", |e| {
        let mut operands = e.arrays(&parameters)?;
        let sizes: Vec<_> = shape.dims().iter().map(|&size| size as i128).collect();
        let sizes = Literal::from_integers(Shape::new(ElementType::S64, &[sizes.len()]), &sizes);
        operands.push(e.constant(sizes)?);
        e.op_as(OpKind::Rng(distribution), &operands, shape)
    })
}
