//! Factorizations, and the other routines that StableHLO leaves to custom calls.

use super::elementwise::complex_of;
use super::{Site, check_same_element, fits, sizes_agree};
use crate::diagnostic::{Result, bail, ensure};
use crate::op::Routine;
use crate::shape::refine_dims;
use crate::{DYNAMIC, ElementType, Shape, Type, Types};

/// The batch of matrices that a routine takes its sizes from.
struct Matrices<'a> {
    shape: &'a Shape,
    batch: &'a [usize],
}

impl Matrices<'_> {
    /// A tensor with these sizes for each matrix.
    fn each(&self, dims: &[usize]) -> Shape {
        self.shape.with_dims(&[self.batch, dims].concat())
    }

    /// Checks that another operand has these sizes for each matrix.
    fn check(&self, what: &str, operand: &Shape, dims: &[usize]) -> Result<()> {
        let (expected, matrices) = (self.each(dims).with_element(operand.element()), self.shape);
        let agrees = refine_dims(operand.dims(), expected.dims()).is_some();
        ensure!(agrees, "with {matrices}, {what} must be {expected}, not {operand}");
        Ok(())
    }

    fn check_taus(&self, taus: &Shape, most: usize) -> Result<()> {
        check_same_element(self.shape, taus)?;
        self.check("the taus", taus, &[DYNAMIC])?;
        let count = taus.dims()[self.batch.len()];
        ensure!(fits(count, most), "{} cannot hold {count} reflectors", self.shape);
        Ok(())
    }
}

pub(super) fn infer(routine: Routine, site: &Site<'_>) -> Result<Types> {
    use ElementType::{C64, C128, F32, F64, S32};
    use Routine::*;

    let a = match routine {
        TridiagonalSolve | TridiagonalSolvePerturbed => site.tensors::<4>()?[3],
        HouseholderLeft | HouseholderLeftAdjoint | HouseholderRight | HouseholderRightAdjoint => {
            site.tensors::<3>()?[0]
        }
        QrPivoted | HouseholderProduct => site.tensors::<2>()?[0],
        _ => site.tensors::<1>()?[0],
    };
    if !matches!(a.element(), F32 | F64 | C64 | C128) {
        bail!("expected f32, f64 or a complex type, found {a}");
    }
    let &[ref batch @ .., m, n] = a.dims() else { bail!("expected matrices, found {a}") };
    let matrices = Matrices { shape: a, batch };
    let each = |dims: &[usize]| matrices.each(dims);
    let real = |size: usize| each(&[size]).with_element(a.element().real_part());
    let indices = |size: usize| {
        ensure!(fits(size, i32::MAX as usize), "{a} is too large for indices of 32 bits");
        Ok(each(&[size]).with_element(S32))
    };
    let square = || {
        ensure!(sizes_agree(m, n), "expected square matrices, found {a}");
        Ok(())
    };
    let least = if m == DYNAMIC || n == DYNAMIC { DYNAMIC } else { m.min(n) };
    let gaps = if n == DYNAMIC { DYNAMIC } else { n.saturating_sub(1) };

    let shapes = match routine {
        Lu => vec![a.clone(), indices(least)?, indices(m)?],
        Qr => vec![a.clone(), each(&[least])],
        QrPivoted => {
            let marks = site.tensor(1)?;
            ensure!(marks.element() == S32, "the marks must be of i32, not {marks}");
            matrices.check("the marks", marks, &[n])?;
            vec![a.clone(), indices(n)?, each(&[least])]
        }
        HouseholderProduct => {
            ensure!(fits(n, m), "{a} has more columns than rows");
            matrices.check_taus(site.tensor(1)?, least)?;
            vec![a.clone()]
        }
        HouseholderLeft | HouseholderLeftAdjoint | HouseholderRight | HouseholderRightAdjoint => {
            let (c, is_left) =
                (site.tensor(2)?, matches!(routine, HouseholderLeft | HouseholderLeftAdjoint));
            matrices.check_taus(site.tensor(1)?, least)?;
            check_same_element(a, c)?;
            matrices.check(
                "the other factor",
                c,
                &if is_left { [m, DYNAMIC] } else { [DYNAMIC, m] },
            )?;
            vec![c.clone()]
        }
        EighLower | EighUpper => square().map(|()| vec![a.clone(), real(n)])?,
        SvdValues => vec![real(least)],
        SvdThin => vec![real(least), each(&[m, least]), each(&[least, n])],
        SvdFull => vec![real(least), each(&[m, m]), each(&[n, n])],
        EigValues | EigLeft | EigRight | EigBoth => {
            square()?;
            let values = complex_of(&real(n))?;
            let vectors = a.with_element(values.element());
            let sides = usize::from(routine != EigValues) + usize::from(routine == EigBoth);
            [vec![values], vec![vectors; sides]].concat()
        }
        Schur => square().map(|()| vec![a.clone(); 2])?,
        Hessenberg => square().map(|()| vec![a.clone(), each(&[gaps])])?,
        TridiagonalLower | TridiagonalUpper => {
            square().map(|()| vec![a.clone(), real(n), real(gaps), each(&[gaps])])?
        }
        TridiagonalSolve | TridiagonalSolvePerturbed => {
            for position in 0..3 {
                check_same_element(a, site.tensor(position)?)?;
                matrices.check("each diagonal", site.tensor(position)?, &[m])?;
            }
            vec![a.clone()]
        }
    };
    Ok(shapes.into_iter().map(Type::from).collect())
}
