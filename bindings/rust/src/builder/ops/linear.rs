//! Products, transforms and solvers.

use ferrule_ir::op::{Convolution, DotAxes, FftKind, Transposition, TriangularSolve};
use ferrule_ir::{DYNAMIC, OpKind, Values};

use super::Window;
use super::layout::{inferred, size_of_axis};
use crate::builder::XlaOp;
use crate::builder::emitter::{Emitter, Outcome, ensure};
use crate::{ElementType, Result, Shape};

/// The axes that [`dot_general`] pairs up.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs, reason = "StableHLO's specification defines each field")]
pub struct DotDimensionNumbers {
    pub lhs_contracting_dimensions: Vec<usize>,
    pub rhs_contracting_dimensions: Vec<usize>,
    pub lhs_batch_dimensions: Vec<usize>,
    pub rhs_batch_dimensions: Vec<usize>,
}

/// The product of vectors or matrices.
#[track_caller]
pub fn dot(lhs: &XlaOp, rhs: &XlaOp, preferred: Option<ElementType>) -> Result<XlaOp> {
    lhs.builder.emit("dot", |e| {
        let (left, right) = (lhs.array_shape()?, rhs.array_shape()?);
        ensure!(
            [left, right].iter().all(|shape| (1..=2).contains(&shape.rank())),
            "expected vectors or matrices, found {left} and {right}; for more axes use dot_general"
        );
        let axes = DotAxes {
            lhs_contracting: [left.rank() - 1][..].into(),
            rhs_contracting: [0][..].into(),
            ..DotAxes::default()
        };
        let rank = left.rank() + right.rank() - 2;
        product(e, OpKind::DotGeneral(Box::new(axes)), [lhs, rhs], rank, preferred)
    })
}

/// A product over any axes. The result has the batch axes, then the rest of `lhs`, then of `rhs`.
#[track_caller]
pub fn dot_general(
    lhs: &XlaOp,
    rhs: &XlaOp,
    numbers: &DotDimensionNumbers,
    preferred: Option<ElementType>,
) -> Result<XlaOp> {
    let axes = Box::new(DotAxes {
        lhs_batching: numbers.lhs_batch_dimensions[..].into(),
        rhs_batching: numbers.rhs_batch_dimensions[..].into(),
        lhs_contracting: numbers.lhs_contracting_dimensions[..].into(),
        rhs_contracting: numbers.rhs_contracting_dimensions[..].into(),
    });
    lhs.builder.emit("dot_general", |e| {
        let lost = axes.lhs_batching.len() + 2 * axes.lhs_contracting.len();
        let rank = (lhs.array_shape()?.rank() + rhs.array_shape()?.rank()).saturating_sub(lost);
        product(e, OpKind::DotGeneral(axes), [lhs, rhs], rank, preferred)
    })
}

fn product(
    e: &mut Emitter<'_>,
    kind: OpKind,
    factors: [&XlaOp; 2],
    rank: usize,
    preferred: Option<ElementType>,
) -> Outcome<Values> {
    let mut operands = e.arrays(&factors)?;
    let Some(element) = preferred else { return e.op(kind, &operands) };
    for operand in &mut operands {
        let shape = e.shape(*operand);
        if shape.element().class() != element.class() {
            *operand = e.op_as(OpKind::Convert, &[*operand], shape.with_element(element))?[0];
        }
    }
    e.op_as(kind, &operands, Shape::new(element, &vec![DYNAMIC; rank]))
}

/// Which axes of a convolution's arrays mean what.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs, reason = "StableHLO's specification defines each field")]
pub struct ConvolutionDimensionNumbers {
    pub input_batch_dimension: usize,
    pub input_feature_dimension: usize,
    pub input_spatial_dimensions: Vec<usize>,
    pub kernel_input_feature_dimension: usize,
    pub kernel_output_feature_dimension: usize,
    pub kernel_spatial_dimensions: Vec<usize>,
    pub output_batch_dimension: usize,
    pub output_feature_dimension: usize,
    pub output_spatial_dimensions: Vec<usize>,
}

/// A convolution. The window has one entry for each spatial axis, and the kernel's sizes.
#[track_caller]
pub fn conv_general_dilated(
    lhs: &XlaOp,
    rhs: &XlaOp,
    window: &Window,
    numbers: &ConvolutionDimensionNumbers,
    feature_group_count: usize,
    batch_group_count: usize,
    preferred: Option<ElementType>,
) -> Result<XlaOp> {
    lhs.builder.emit("convolution", |e| {
        let sizes = numbers.kernel_spatial_dimensions.iter().map(|&axis| size_of_axis(rhs, axis));
        let convolution = Box::new(Convolution {
            window: window.axes(&sizes.collect::<Outcome<Vec<_>>>()?)?,
            input_batch: numbers.input_batch_dimension,
            input_feature: numbers.input_feature_dimension,
            input_spatial: numbers.input_spatial_dimensions[..].into(),
            kernel_input_feature: numbers.kernel_input_feature_dimension,
            kernel_output_feature: numbers.kernel_output_feature_dimension,
            kernel_spatial: numbers.kernel_spatial_dimensions[..].into(),
            output_batch: numbers.output_batch_dimension,
            output_feature: numbers.output_feature_dimension,
            output_spatial: numbers.output_spatial_dimensions[..].into(),
            feature_groups: feature_group_count,
            batch_groups: batch_group_count,
        });
        let rank = lhs.array_shape()?.rank();
        product(e, OpKind::Convolution(convolution), [lhs, rhs], rank, preferred)
    })
}

/// Which Fourier transform.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FftType {
    /// Forward, of complex numbers.
    Fft,
    /// Its inverse.
    Ifft,
    /// Forward, of real numbers.
    Rfft,
    /// Its inverse.
    Irfft,
}

/// A Fourier transform of the last axes, which have these lengths.
#[track_caller]
pub fn fft(operand: &XlaOp, fft_type: FftType, fft_length: &[usize]) -> Result<XlaOp> {
    let kind = match fft_type {
        FftType::Fft => FftKind::Fft,
        FftType::Ifft => FftKind::Ifft,
        FftType::Rfft => FftKind::Rfft,
        FftType::Irfft => FftKind::Irfft,
    };
    inferred(OpKind::Fft { kind, lengths: fft_length.into() }, operand, &[])
}

/// The Cholesky factors of a batch of matrices.
#[track_caller]
pub fn cholesky(a: &XlaOp, lower: bool) -> Result<XlaOp> {
    inferred(OpKind::Cholesky { lower }, a, &[])
}

/// What [`triangular_solve`] does to its matrix first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transpose {
    /// Nothing.
    No,
    /// It transposes it.
    Yes,
    /// It transposes and conjugates it.
    Adjoint,
}

/// The `x` for which `a x = b`, or with `left_side` false, `x a = b`.
#[track_caller]
pub fn triangular_solve(
    a: &XlaOp,
    b: &XlaOp,
    left_side: bool,
    lower: bool,
    unit_diagonal: bool,
    transpose_a: Transpose,
) -> Result<XlaOp> {
    let transposition = match transpose_a {
        Transpose::No => Transposition::None,
        Transpose::Yes => Transposition::Transpose,
        Transpose::Adjoint => Transposition::Adjoint,
    };
    let solve = TriangularSolve { left_side, lower, unit_diagonal, transposition };
    inferred(OpKind::TriangularSolve(solve), a, &[b])
}
