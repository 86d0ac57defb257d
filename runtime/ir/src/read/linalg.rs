//! The custom calls for linear algebra: our own, XLA's, and jaxlib's calls of LAPACK.

use super::Statement;
use super::attribute::Attributes;
use super::rewrite::splat;
use crate::diagnostic::{Result, bail, ensure};
use crate::op::{BinaryOp, DynamicOp, Routine, Transposition, TriangularSolve, UnaryOp};
use crate::{Builder, Diagnostic, Dims, OpKind, Shape, Type, ValueId, Values};

/// Reads a custom call, if its target is one of these.
pub(super) fn custom_call(
    target: &str,
    op: &Statement<'_>,
    builder: &mut Builder,
) -> Result<Option<Values>> {
    let routine = match target {
        "LuDecomposition" => Some(Routine::Lu),
        "Qr" => Some(Routine::Qr),
        "ProductOfElementaryHouseholderReflectors" => Some(Routine::HouseholderProduct),
        "Eigh" => Some(match op.attributes.bytes("backend_config")?.first() {
            Some(b'0') => Routine::EighUpper,
            _ => Routine::EighLower,
        }),
        "tridiagonal_solve_perturbed_ffi" => Some(Routine::TridiagonalSolvePerturbed),
        _ => Routine::from_name(target),
    };
    if let Some(routine) = routine {
        let operands = Call::new(op)?.operands;
        return builder
            .add(OpKind::Linalg(routine), operands, Vec::new(), &op.result_types)
            .map(Some);
    }
    let name = target.strip_prefix("lapack_").and_then(|name| name.strip_suffix("_ffi"));
    match name.and_then(|name| name.strip_prefix(['s', 'd', 'c', 'z'])) {
        Some(name) => Call::new(op)?.lapack(name, builder),
        None => Ok(None),
    }
}

struct Call<'a, 't> {
    op: &'a Statement<'t>,
    operands: &'a [ValueId],
    /// In a polymorphic program, the sizes of each result.
    sizes: &'a [ValueId],
}

impl<'a, 't> Call<'a, 't> {
    fn new(op: &'a Statement<'t>) -> Result<Self> {
        let sizes = op.attributes.axes("indices_of_shape_operands")?;
        let first = op.operands.len().saturating_sub(sizes.len());
        if !sizes.iter().copied().eq(first..op.operands.len()) {
            return Err(op.attributes.wrong("indices_of_shape_operands", "the last operands"));
        }
        let (operands, sizes) = op.operands.split_at(first);
        Ok(Self { op, operands, sizes })
    }

    fn config(&self) -> Result<&Attributes<'t>> {
        let attributes = &self.op.attributes;
        let has_own_name = attributes.has("mhlo.backend_config");
        attributes.fields(if has_own_name { "mhlo.backend_config" } else { "backend_config" })
    }

    /// The value that goes with an option, which LAPACK gives as a letter.
    fn choice<T: Copy>(&self, name: &str, choices: &[(char, T)]) -> Result<T> {
        let letter = self.config()?.size(name)?;
        let found = choices.iter().find(|&&(known, _)| known as usize == letter);
        found.map(|&(_, value)| value).ok_or_else(|| {
            Diagnostic::unsupported(format!("`{name}` is {letter}, which JAX does not write"))
        })
    }

    fn is_lower(&self) -> Result<bool> {
        self.choice("uplo", &[('L', true), ('U', false)])
    }

    /// LAPACK reads columns, so any other layout would have XLA work on transposes.
    fn check_layouts(&self, builder: &Builder) -> Result<()> {
        let is_by_columns = |name: &str, position: usize, rank: usize| {
            let layouts = self.op.attributes.items(name).unwrap_or_default();
            let mut axes = Vec::new();
            layouts.get(position).and_then(|layout| layout.flatten(&mut axes, rank));
            axes.starts_with(&[rank as i64 - 2, rank as i64 - 1])
        };
        let rank = |value: &Type| value.as_tensor().map_or(0, Shape::rank);
        let operands: Vec<_> =
            self.operands.iter().map(|&each| rank(builder.type_of(each))).collect();
        let results: Vec<_> = self.op.result_types.iter().map(rank).collect();
        let most = operands.iter().copied().max().unwrap_or(0);
        for (name, ranks) in [("operand_layouts", operands), ("result_layouts", results)] {
            if (0..ranks.len()).any(|at| ranks[at] == most && !is_by_columns(name, at, most)) {
                let why = format!("`{name}` must give each matrix by columns, as JAX's do");
                return Err(Diagnostic::unsupported(why));
            }
        }
        Ok(())
    }

    /// A result whose elements all have these bits.
    fn filled(&self, result: usize, bits: u64, builder: &mut Builder) -> Result<ValueId> {
        let Some(Type::Tensor(shape)) = self.op.result_types.get(result) else {
            bail!("result {result} must be a tensor")
        };
        let Some(&sizes) = self.sizes.get(result).filter(|_| !shape.is_static()) else {
            return splat(shape, bits, builder);
        };
        let operands = [splat(&Shape::scalar(shape.element()), bits, builder)?, sizes];
        let broadcast = DynamicOp::BroadcastInDim { axes: Dims::new() };
        Ok(builder.add(broadcast.into(), &operands, Vec::new(), &[shape.clone().into()])?[0])
    }

    /// What a LAPACK routine stands for.
    fn meaning(&self, name: &str) -> Result<Option<OpKind>> {
        use Routine::*;
        let wanted = |name| self.choice(name, &[('V', true), ('N', false)]);
        let routine = match name {
            "potrf" => return Ok(Some(OpKind::Cholesky { lower: self.is_lower()? })),
            "trsm" => return self.triangular_solve().map(Some),
            "getrf" => Lu,
            "geqrf" => Qr,
            "geqp3" => QrPivoted,
            "orgqr" | "ungqr" => HouseholderProduct,
            "ormqr" | "unmqr" => {
                match (self.config()?.flag("left")?, self.config()?.flag("transpose")?) {
                    (true, false) => HouseholderLeft,
                    (true, true) => HouseholderLeftAdjoint,
                    (false, false) => HouseholderRight,
                    (false, true) => HouseholderRightAdjoint,
                }
            }
            "syevd" | "heevd" => self.choice("uplo", &[('L', EighLower), ('U', EighUpper)])?,
            "gesdd" | "gesvd" => {
                self.choice("mode", &[('N', SvdValues), ('S', SvdThin), ('A', SvdFull)])?
            }
            "geev" => match (wanted("compute_left")?, wanted("compute_right")?) {
                (false, false) => EigValues,
                (true, false) => EigLeft,
                (false, true) => EigRight,
                (true, true) => EigBoth,
            },
            "gees" => self.choice("sort", &[('N', Schur)])?,
            "gehrd" => Hessenberg,
            "sytrd" | "hetrd" => {
                self.choice("uplo", &[('L', TridiagonalLower), ('U', TridiagonalUpper)])?
            }
            "gtsv" => Routine::TridiagonalSolve,
            _ => return Ok(None),
        };
        Ok(Some(OpKind::Linalg(routine)))
    }

    fn triangular_solve(&self) -> Result<OpKind> {
        use Transposition::{Adjoint, None, Transpose};
        ensure!(self.operands.len() == 2, "only the form without `alpha` is supported");
        Ok(OpKind::TriangularSolve(TriangularSolve {
            left_side: self.choice("side", &[('L', true), ('R', false)])?,
            lower: self.is_lower()?,
            unit_diagonal: self.choice("diag", &[('U', true), ('N', false)])?,
            transposition: self
                .choice("trans_x", &[('N', None), ('T', Transpose), ('C', Adjoint)])?,
        }))
    }

    /// Gives the results in the places where jaxlib has them. Those that JAX never reads are zero,
    /// and so is `info`, which JAX reads only to put in the NaNs that a failure has here already.
    fn lapack(&self, name: &str, builder: &mut Builder) -> Result<Option<Values>> {
        let Some(kind) = self.meaning(name)? else { return Ok(None) };
        self.check_layouts(builder)?;
        let first = self.op.operand_shape(builder, 0)?;
        let is_complex = first.element().is_complex();
        if name == "gehrd" {
            let range = (self.config()?.size("low")?, Some(&self.config()?.size("high")?));
            ensure!(range == (1, first.dims().last()), "`low` and `high` must span the matrix");
        }
        let made = builder.add(kind.clone(), self.operands, Vec::new(), &[])?;
        let mut results: Vec<_> = made.iter().copied().map(Some).collect();
        match name {
            "getrf" => {
                let from_one = [made[1], self.filled(1, 1, builder)?];
                let pivots =
                    builder.add(OpKind::Binary(BinaryOp::Add), &from_one, Vec::new(), &[])?;
                results = vec![Some(made[0]), Some(pivots[0])];
            }
            "gesdd" | "gesvd" => results.insert(0, None),
            "gtsv" => results = vec![None, None, None, Some(made[0])],
            "geev" => {
                if kind == OpKind::Linalg(Routine::EigRight) {
                    results.insert(1, None);
                }
                if !is_complex {
                    let mut part = |op| builder.add(OpKind::Unary(op), &made[..1], Vec::new(), &[]);
                    results.splice(
                        ..1,
                        [Some(part(UnaryOp::Real)?[0]), Some(part(UnaryOp::Imag)?[0])],
                    );
                }
            }
            _ => {}
        }
        results.resize(results.len().max(self.op.result_types.len()), None);
        let value = |(position, made): (usize, Option<ValueId>)| {
            made.map_or_else(|| self.filled(position, 0, builder), Ok)
        };
        results.into_iter().enumerate().map(value).collect::<Result<_>>().map(Some)
    }
}
