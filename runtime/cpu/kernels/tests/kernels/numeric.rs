use fastrand::Rng;
use ferrule_ir::ElementType::{self, BF16, C64, C128, F16, F32, F64, U64};
use ferrule_ir::op::{FftKind, RngAlgorithm, Transposition, TriangularSolve};
use ferrule_ir::{Literal, OpKind, Shape};

use crate::case::Case;
use crate::values::{any_type, one_of, tensor, uniform};

fn tolerance(element: ElementType) -> f64 {
    match element.real_part() {
        F64 => 1e-13,
        F32 => 5e-6,
        _ => 1e-2,
    }
}

fn check_fft(rng: &mut Rng, kind: FftKind, batch: usize, lengths: &[usize]) {
    let complex = one_of(rng, &[C64, C128]);
    let mut dims = [&[batch], lengths].concat();
    if kind == FftKind::Irfft {
        dims[lengths.len()] = dims[lengths.len()] / 2 + 1;
    }
    let input =
        uniform(rng, if kind == FftKind::Rfft { complex.real_part() } else { complex }, &dims);
    Case::new(OpKind::Fft { kind, lengths: lengths.into() }, vec![input])
        .check_close(tolerance(complex));
}

#[test]
fn fft() {
    for seed in 0..160 {
        let rng = &mut Rng::with_seed(seed);
        let (kind, axes, batch) =
            (one_of(rng, FftKind::ALL), one_of(rng, &[1, 1, 2, 3]), rng.usize(..4));
        let lengths: Vec<_> = (0..axes).map(|_| rng.usize(1..[80, 14, 7][axes - 1])).collect();
        check_fft(rng, kind, batch, &lengths);
    }
}

#[test]
fn fft_on_several_threads() {
    let rng = &mut Rng::with_seed(1);
    for &kind in FftKind::ALL {
        check_fft(rng, kind, 1501, &[3, 4]);
    }
}

/// Matrices whose triangles are well conditioned, or else have one negative pivot.
fn dominant(rng: &mut Rng, element: ElementType, count: usize, n: usize, spoil: bool) -> Literal {
    let parts = if element.is_complex() { 2 } else { 1 };
    let (mut at, spoiled) = (0, spoil.then(|| rng.usize(..(count * n).max(1))));
    tensor(element, &[count, n, n], || {
        let (row, column, real) = (at / parts / n, at / parts % n, at % parts == 0);
        at += 1;
        match row % n == column && real {
            true if spoiled == Some(row) => -1.0,
            true => 2.0 + rng.f64(),
            false => (2.0 * rng.f64() - 1.0) / n as f64,
        }
    })
}

fn any_batch(rng: &mut Rng) -> (ElementType, usize, usize) {
    let (count, most) = one_of(rng, &[(1, 12), (1, 50), (2, 36), (9, 8), (19, 5), (8, 15), (0, 3)]);
    (one_of(rng, &[F32, F32, F64, F64, C64, C128, BF16, F16]), count, rng.usize(..most))
}

#[test]
fn cholesky() {
    let large = [(F32, 1, 130), (F64, 4, 45), (F32, 700, 4)];
    for seed in 0..150 {
        let rng = &mut Rng::with_seed(seed as u64);
        let (element, count, n) = large.get(seed).copied().unwrap_or_else(|| any_batch(rng));
        let input = dominant(rng, element, count, n, seed % 4 == 3);
        Case::new(OpKind::Cholesky { lower: rng.bool() }, vec![input])
            .check_close(tolerance(element));
    }
}

#[test]
fn triangular_solve() {
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let ((element, count, n), sides) = match seed {
            0..2 => ((F64, 1, 70), 61),
            2 => ((F32, 1, 200), 3),
            _ => (any_batch(rng), one_of(rng, &[0, 1, 1, 3, 5, 17, 34])),
        };
        let solve = TriangularSolve {
            left_side: rng.bool(),
            lower: rng.bool(),
            unit_diagonal: rng.bool(),
            transposition: one_of(rng, Transposition::ALL),
        };
        let dims = if solve.left_side { [count, n, sides] } else { [count, sides, n] };
        let inputs = vec![dominant(rng, element, count, n, false), uniform(rng, element, &dims)];
        Case::new(OpKind::TriangularSolve(solve), inputs).check_close(tolerance(element));
    }
}

#[test]
fn random_bits() {
    for seed in 0..400 {
        let rng = &mut Rng::with_seed(seed);
        let algorithm = one_of(rng, RngAlgorithm::ALL);
        let words = if algorithm == RngAlgorithm::ThreeFry { 2 } else { rng.usize(2..=3) };
        // Counters that are about to carry.
        let word = |_| one_of(&mut rng.fork(), &[rng.u64(..), u64::MAX - 2, 0xffff_fffd]).into();
        let state = Literal::from_bits(Shape::new(U64, &[words]), (0..words).map(word));
        let element = Some(any_type(rng)).filter(|e| e.is_integer() || e.is_float()).unwrap_or(U64);
        let mut dims: Vec<_> = (0..rng.u8(..4)).map(|_| rng.usize(..8)).collect();
        if seed < 8 {
            dims = vec![rng.usize(60..70), rng.usize(270..280)];
        }
        let stated = [state.shape().clone(), Shape::new(element, &dims)];
        Case::with_captures(
            OpKind::RngBitGenerator(algorithm),
            vec![state],
            1,
            &stated,
            |_, _| vec![],
        )
        .check();
    }
}
