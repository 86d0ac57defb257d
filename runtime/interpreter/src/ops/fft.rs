//! Fourier transforms, summed as they are defined.

use std::f64::consts::TAU;

use ferrule_core::{Cancel, Result};
use ferrule_ir::op::FftKind;
use ferrule_ir::{Dims, ElementType};

use super::Context;
use crate::array::{Array, filled, position_of};
use crate::scalar::{Complex, Number};

pub fn fft(op: &Context<'_>, kind: FftKind, lengths: &[usize]) -> Result<Array> {
    if op.results[0].element_count() == 0 {
        return Ok(Array::splat(op.results[0], 0));
    }
    let mut array = op.operands[0].clone();
    let rank = array.shape.rank();
    for (axis, &len) in (rank - lengths.len()..).zip(lengths) {
        let inverse = matches!(kind, FftKind::Ifft | FftKind::Irfft);
        array = transform(&array, axis, len, inverse, op.cancel)?;
    }
    // A real transform keeps the start of the last axis, and its inverse the real parts.
    op.build_numbers(|_, index| array.number(position_of(array.dims(), index)))
}

/// Transforms one axis to `len` entries. Those that `input` lacks mirror the ones that it has.
fn transform(
    input: &Array,
    axis: usize,
    len: usize,
    inverse: bool,
    cancel: &Cancel,
) -> Result<Array> {
    let (turn, scale) = if inverse { (TAU, len as f64) } else { (-TAU, 1.0) };
    let mut roots = filled(len, Complex::ZERO)?;
    for (n, root) in roots.iter_mut().enumerate() {
        *root = Complex::cis(turn * n as f64 / len as f64);
        if (4 * n).is_multiple_of(len) {
            *root = Complex::new(root.re.round(), root.im.round());
        }
    }
    let mut dims = Dims::from_slice(input.dims());
    let stored = std::mem::replace(&mut dims[axis], len);
    let shape = input.shape.with_element(ElementType::C128).with_dims(&dims);
    Array::build(&shape, cancel, |_, index| {
        let mut from = Dims::from_slice(index);
        let terms = (0..len).map(|n| {
            from[axis] = if n < stored { n } else { len - n };
            let entry = input.number(position_of(input.dims(), &from)).complex();
            roots[n * index[axis] % len] * if n < stored { entry } else { entry.conj() }
        });
        Ok(Number::Complex(terms.sum::<Complex>() / scale).encode(ElementType::C128))
    })
}
