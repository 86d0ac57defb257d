//! The ops that compute tensors from tensors.

mod batch_norm;
mod collective;
mod elementwise;
mod fft;
mod indexing;
mod linalg;
mod movement;
mod products;
mod random;
mod reductions;
mod sorting;

use std::cell::Cell;

use ferrule_core::{Cancel, Error, Result};
use ferrule_ir::{OpKind, Shape};
use smallvec::{SmallVec, smallvec};

pub use self::collective::collective;
use crate::array::{Array, ArrayMut};
use crate::scalar::{Bits, Number};

pub type Arrays = SmallVec<[Array; 2]>;
pub type Scalars = SmallVec<[Bits; 8]>;

/// An op's regions, as functions on elements.
pub trait Regions {
    fn apply(&mut self, region: usize, arguments: &[Bits]) -> Result<Scalars>;

    /// The op that the first region applies to its parameters, if that is all it does.
    fn sole_op(&self) -> Option<&OpKind>;
}

/// What one op works with.
pub struct Context<'a> {
    pub operands: SmallVec<[&'a Array; 4]>,
    pub results: SmallVec<[&'a Shape; 2]>,
    pub cancel: &'a Cancel,
    /// How far the run's stream for `rng` has been read.
    pub rng_counter: &'a Cell<u64>,
}

impl Context<'_> {
    /// The first result, with each element computed from its position and its index.
    fn build(&self, mut element: impl FnMut(usize, &[usize]) -> Bits) -> Result<Array> {
        Array::build(self.results[0], self.cancel, |position, index| Ok(element(position, index)))
    }

    /// As `build`, for elements that are still to be rounded.
    fn build_numbers(&self, mut number: impl FnMut(usize, &[usize]) -> Number) -> Result<Array> {
        let element = self.results[0].element();
        self.build(|position, index| number(position, index).encode(element))
    }

    fn zeroed_results(&self) -> Result<Vec<ArrayMut>> {
        self.results.iter().map(|shape| ArrayMut::zeros(shape)).collect()
    }
}

fn finish(results: Vec<ArrayMut>) -> Arrays {
    results.into_iter().map(ArrayMut::finish).collect()
}

/// Computes an op that is neither control flow nor an effect.
pub fn compute(kind: &OpKind, op: &Context<'_>, regions: &mut dyn Regions) -> Result<Arrays> {
    match kind {
        OpKind::Map => elementwise::map(op, regions),
        OpKind::Scatter { axes } => indexing::scatter(op, axes, regions),
        OpKind::Reduce { axes } => reductions::reduce(op, axes, regions),
        OpKind::ReduceWindow(window) => reductions::reduce_window(op, window, regions),
        OpKind::SelectAndScatter(window) => reductions::select_and_scatter(op, window, regions),
        OpKind::Sort { axis } => sorting::sort(op, *axis, regions),
        OpKind::TopK { k } => sorting::top_k(op, *k),
        OpKind::Linalg(routine) => linalg::routine(op, *routine),
        OpKind::RngBitGenerator(algorithm) => random::bit_generator(op, *algorithm),
        OpKind::BatchNorm { kind, epsilon_bits, feature_axis } => {
            batch_norm::batch_norm(op, *kind, f32::from_bits(*epsilon_bits).into(), *feature_axis)
        }
        _ => Ok(smallvec![single_result(kind, op)?]),
    }
}

fn single_result(kind: &OpKind, op: &Context<'_>) -> Result<Array> {
    let integer = |value: usize| Number::Integer(value as i128);
    match kind {
        OpKind::Constant(literal) => Array::from_literal(literal),
        OpKind::Iota { axis } => op.build_numbers(|_, index| integer(index[*axis])),
        OpKind::GetDimensionSize { axis } => {
            op.build_numbers(|_, _| integer(op.operands[0].dims()[*axis]))
        }

        OpKind::BitcastConvert => elementwise::bitcast(op),
        OpKind::Reshape => Ok(op.operands[0].reshape(op.results[0])),
        OpKind::BroadcastInDim { axes } => movement::broadcast(op, axes),
        OpKind::Transpose { permutation } => movement::transpose(op, permutation),
        OpKind::Reverse { axes } => movement::reverse(op, axes),
        OpKind::Slice(ranges) => movement::slice(op, ranges),
        OpKind::Pad(padding) => movement::pad(op, padding),
        OpKind::Concatenate { axis } => movement::concatenate(op, *axis),
        OpKind::DynamicSlice => indexing::dynamic_slice(op),
        OpKind::DynamicUpdateSlice => indexing::dynamic_update_slice(op),
        OpKind::Gather { axes, slice_sizes } => indexing::gather(op, axes, slice_sizes),

        OpKind::DotGeneral(axes) => products::dot_general(op, axes),
        OpKind::Convolution(convolution) => products::convolution(op, convolution),
        OpKind::Fft { kind, lengths } => fft::fft(op, *kind, lengths),
        OpKind::Cholesky { lower } => linalg::cholesky(op, *lower),
        OpKind::TriangularSolve(solve) => linalg::triangular_solve(op, solve),
        OpKind::Rng(distribution) => random::rng(op, *distribution),

        OpKind::Sharding(_) => {
            Err(Error::unimplemented("a sharded program must be partitioned first"))
        }
        OpKind::Dynamic(_) => {
            Err(Error::unimplemented("a program with dynamic shapes must be specialized first"))
        }
        _ => elementwise::apply(kind, op),
    }
}
