//! Factorizations of each matrix in a batch. StableHLO has no ops for them, so they print as
//! Ferrule's own custom calls.

use ferrule_ir::op::{Direction, Padding, Routine, SliceRange, SpecialOp};
use ferrule_ir::{Literal, OpKind, ValueId, Values};

use super::layout::inferred;
use crate::builder::XlaOp;
use crate::builder::emitter::{Emitter, Outcome};
use crate::{ElementType, Result, Shape};

/// A tuple of `L` and `U` in one matrix, the pivots, and the order in which `L U` has the rows.
#[track_caller]
pub fn lu(a: &XlaOp) -> Result<XlaOp> {
    inferred(OpKind::Linalg(Routine::Lu), a, &[])
}

/// A tuple of `R` with the Householder reflectors below it, and the reflectors' scales.
#[track_caller]
pub fn qr_decomposition(a: &XlaOp) -> Result<XlaOp> {
    inferred(OpKind::Linalg(Routine::Qr), a, &[])
}

/// The first columns of `Q`, as many as `a` has, from the results of [`qr_decomposition`].
#[track_caller]
pub fn product_of_elementary_householder_reflectors(a: &XlaOp, taus: &XlaOp) -> Result<XlaOp> {
    inferred(OpKind::Linalg(Routine::HouseholderProduct), a, &[taus])
}

/// A tuple of `Q` and `R`. With `full_matrices`, `Q` is square even for a tall matrix.
#[track_caller]
pub fn qr(a: &XlaOp, full_matrices: bool) -> Result<XlaOp> {
    a.builder.emit("qr", |e| {
        let factored = e.op(OpKind::Linalg(Routine::Qr), &[e.array(a)?])?;
        let shape = e.shape(factored[0]);
        let (rows, columns) = (shape.dims()[shape.rank() - 2], shape.dims()[shape.rank() - 1]);
        let inner = if full_matrices { rows } else { rows.min(columns) };
        let reflectors = resized(e, factored[0], [rows, inner])?;
        let q = e.op(OpKind::Linalg(Routine::HouseholderProduct), &[reflectors, factored[1]])?;
        let r = resized(e, factored[0], [inner, columns])?;
        Ok(Values::from_slice(&[q[0], upper_triangle(e, r)?]))
    })
}

/// Matrices that are cut, or padded with zeros, to these sizes.
fn resized(e: &mut Emitter<'_>, matrices: ValueId, sizes: [usize; 2]) -> Outcome<ValueId> {
    let shape = e.shape(matrices);
    let wanted = [&shape.dims()[..shape.rank() - 2], &sizes[..]].concat();
    let pairs = || shape.dims().iter().copied().zip(wanted.iter().copied());
    let ranges = pairs().map(|(has, wants)| SliceRange::new(0, has.min(wants), 1));
    let cut = e.op(OpKind::Slice(ranges.collect()), &[matrices])?[0];
    let lacking = pairs().map(|(has, wants)| wants.saturating_sub(has) as i64);
    let padding = lacking.map(|high| Padding { high, ..Padding::default() });
    let zero = e.constant(Literal::from_f64(Shape::scalar(shape.element()), 0.0))?;
    Ok(e.op(OpKind::Pad(padding.collect()), &[cut, zero])?[0])
}

fn upper_triangle(e: &mut Emitter<'_>, matrices: ValueId) -> Outcome<ValueId> {
    let shape = e.shape(matrices);
    let indices = shape.with_element(ElementType::S64);
    let row = e.op_as(OpKind::Iota { axis: shape.rank() - 2 }, &[], indices.clone())?[0];
    let column = e.op_as(OpKind::Iota { axis: shape.rank() - 1 }, &[], indices)?[0];
    let at_most = OpKind::Compare { direction: Direction::Le, total_order: false };
    let is_upper = e.op(at_most, &[row, column])?[0];
    let zeros = e.constant(Literal::from_f64(shape, 0.0))?;
    Ok(e.op(OpKind::Select, &[is_upper, matrices, zeros])?[0])
}

/// A tuple of the eigenvectors, as columns, and the rising eigenvalues of a self-adjoint matrix, of
/// which only one triangle is read.
#[track_caller]
pub fn eigh(a: &XlaOp, lower: bool) -> Result<XlaOp> {
    inferred(OpKind::Linalg(if lower { Routine::EighLower } else { Routine::EighUpper }), a, &[])
}

/// A tuple of the square `U`, the falling singular values `d` and the square `V`, for which `a` is
/// `U diag(d) Vᴴ`.
#[track_caller]
pub fn svd(a: &XlaOp) -> Result<XlaOp> {
    a.builder.emit("svd", |e| {
        let factors = e.op(OpKind::Linalg(Routine::SvdFull), &[e.array(a)?])?;
        let shape = e.shape(factors[2]);
        let batch = shape.rank() - 2;
        let permutation = (0..batch).chain([batch + 1, batch]).collect();
        let mut v = e.op(OpKind::Transpose { permutation }, &[factors[2]])?[0];
        if shape.element().is_complex() {
            v = e.op(OpKind::Special(SpecialOp::Conj), &[v])?[0];
        }
        Ok(Values::from_slice(&[factors[1], factors[0], v]))
    })
}
