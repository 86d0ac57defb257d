//! Triangular factors and systems, and the factorizations that the CPU has too.

use std::mem::MaybeUninit;

use ferrule_core::{Error, Result};
use ferrule_ir::ElementType;
use ferrule_ir::op::{BinaryOp, Routine, Transposition, TriangularSolve};
use ferrule_linalg::Solver;

use super::{Arrays, Context, finish};
use crate::array::{Array, ArrayMut, filled};
use crate::scalar::{Complex, Number, binary};

/// Arithmetic that stays real for real operands, where a complex infinity would make NaNs.
fn arithmetic(op: BinaryOp, a: Number, b: Number) -> Number {
    binary(op, ElementType::F64, a, b)
}

/// `total - a * b`.
fn less_product(total: Number, a: Number, b: Number) -> Number {
    arithmetic(BinaryOp::Subtract, total, arithmetic(BinaryOp::Multiply, a, b))
}

/// The other triangle is zero. A matrix that is not positive definite gives a triangle of NaN.
pub fn cholesky(op: &Context<'_>, lower: bool) -> Result<Array> {
    let (a, mut result) = (op.operands[0], ArrayMut::zeros(op.results[0])?);
    let n = a.dims()[a.shape.rank() - 1];
    if result.bytes.is_empty() {
        return Ok(result.finish());
    }
    // The upper factor of a matrix is the transposed lower factor of its transpose.
    let at = |row: usize, column: usize| if lower { row * n + column } else { column * n + row };
    let triangle = || (0..n).flat_map(|i| (0..=i).map(move |j| (i, j)));
    for start in (0..a.shape.element_count()).step_by(n * n) {
        let (mut factor, mut definite) = (filled(n * n, Number::Real(0.0))?, true);
        for (i, j) in triangle() {
            op.cancel.check()?;
            let rest = (0..j).fold(a.number(start + at(i, j)), |rest, k| {
                less_product(rest, factor[at(i, k)], factor[at(j, k)].conj())
            });
            factor[at(i, j)] = if i == j {
                definite &= rest.real() > 0.0;
                Number::Real(rest.real().sqrt())
            } else {
                arithmetic(BinaryOp::Divide, rest, factor[at(j, j)])
            };
        }
        let nan = Number::Complex(Complex::new(f64::NAN, f64::NAN));
        for position in triangle().map(|(i, j)| at(i, j)) {
            let entry = if definite { factor[position] } else { nan };
            result.set(start + position, entry.encode(a.element()));
        }
    }
    Ok(result.finish())
}

pub fn triangular_solve(op: &Context<'_>, solve: &TriangularSolve) -> Result<Array> {
    let (a, b, mut result) = (op.operands[0], op.operands[1], ArrayMut::zeros(op.results[0])?);
    if result.bytes.is_empty() {
        return Ok(result.finish());
    }
    let [.., rows, columns] = *b.dims() else { unreachable!("verified to hold matrices") };
    // `x a = b` is `aᵀ xᵀ = bᵀ`, so both sides come down to systems `m x = b` on vectors.
    let (n, systems) = if solve.left_side { (rows, columns) } else { (columns, rows) };
    let transposed = (solve.transposition != Transposition::None) == solve.left_side;
    let forward = solve.lower != transposed;
    let row_at_step = |step: usize| if forward { step } else { n - 1 - step };
    let mut x = filled(n, Number::Real(0.0))?;
    for batch in 0..b.shape.element_count() / (rows * columns) {
        let m = |i: usize, j: usize| {
            let entry = a.number(batch * n * n + if transposed { j * n + i } else { i * n + j });
            if solve.transposition == Transposition::Adjoint { entry.conj() } else { entry }
        };
        for (system, step) in (0..systems).flat_map(|system| (0..n).map(move |step| (system, step)))
        {
            op.cancel.check()?;
            let i = row_at_step(step);
            let (row, column) = if solve.left_side { (i, system) } else { (system, i) };
            let position = (batch * rows + row) * columns + column;
            let solved = (0..step).map(row_at_step);
            let rest = solved.fold(b.number(position), |rest, j| less_product(rest, m(i, j), x[j]));
            x[i] = if solve.unit_diagonal {
                rest
            } else {
                arithmetic(BinaryOp::Divide, rest, m(i, i))
            };
            result.set(position, x[i].encode(b.element()));
        }
    }
    Ok(result.finish())
}

/// No specification says which of the right answers a factorization gives, so there is no second
/// implementation here. Tests multiply the factors back together instead.
pub fn routine(op: &Context<'_>, routine: Routine) -> Result<Arrays> {
    let dims: Vec<_> = op.operands.iter().map(|operand| operand.dims()).collect();
    let solver = Solver::new(routine.name(), op.operands[0].element().name(), &dims)
        .ok_or_else(|| Error::internal(format!("{} has no solver", routine.name())))?;
    let mut results = op.zeroed_results()?;
    if results.iter().all(|result| result.bytes.is_empty()) {
        return Ok(finish(results));
    }
    let copies = op.operands.iter().map(|operand| operand.copy()).collect::<Result<Vec<_>>>()?;
    let mut scratch = filled(solver.scratch_bytes(), MaybeUninit::uninit())?;
    let in_turn = |tasks: usize, work: &(dyn Fn(usize) + Sync)| (0..tasks).for_each(work);
    let part = |bytes: usize, problem: usize| {
        problem * (bytes / solver.count())..(problem + 1) * (bytes / solver.count())
    };
    for problem in 0..solver.count() {
        op.cancel.check()?;
        let operands: Vec<_> = copies
            .iter()
            .map(|ArrayMut { bytes, .. }| &bytes[part(bytes.len(), problem)])
            .collect();
        let mut parts: Vec<_> = results
            .iter_mut()
            .map(|result| {
                let own = part(result.bytes.len(), problem);
                &mut result.bytes[own]
            })
            .collect();
        solver.run(1, &operands, &mut parts, &mut scratch, &in_turn);
    }
    Ok(finish(results))
}
