use fastrand::Rng;
use ferrule_core::{Cancel, Code};
use ferrule_cpu_base::{Isa, Pool};
use ferrule_ir::ElementType::{self, BF16, F32, F64, S32, S64, U8, U32};
use ferrule_ir::op::{BinaryOp, Direction, UnaryOp};
use ferrule_ir::{Builder, Literal, OpKind, Region, Shape, ValueId};

use crate::case::Case;
use crate::regions::{apply, binary, compare, constant, region};
use crate::values::{any_type, awkward, one_of, small, uniform};

/// What JAX compares a float as: one zero, and one NaN.
fn canonical(builder: &mut Builder, element: ElementType, x: ValueId) -> ValueId {
    let [zero, nan] = [0.0, f64::NAN].map(|value| constant(builder, element, value));
    let is_zero = compare(builder, Direction::Eq, x, zero);
    let merged = apply(builder, OpKind::Select, &[is_zero, zero, x]);
    let is_nan = compare(builder, Direction::Ne, x, x);
    apply(builder, OpKind::Select, &[is_nan, nan, merged])
}

/// Compares the first `directions.len()` operands in turn, as JAX does if `as_jax`.
fn comparator(
    builder: &mut Builder,
    elements: &[ElementType],
    directions: &[Direction],
    as_jax: bool,
) -> Region {
    let parameters: Vec<_> = elements.iter().flat_map(|&element| [element; 2]).collect();
    region(builder, &parameters, |builder, x| {
        let mut less = None;
        for (index, &direction) in directions.iter().enumerate().rev() {
            let (element, part) = (elements[index], elements[index].real_part());
            let parts = [Some(UnaryOp::Imag), Some(UnaryOp::Real), None];
            for &unary in if element.is_complex() { &parts[..2] } else { &parts[2..] } {
                let keys = [x[2 * index], x[2 * index + 1]].map(|value| {
                    let value =
                        unary.map_or(value, |op| apply(builder, OpKind::Unary(op), &[value]));
                    if as_jax && part.is_float() { canonical(builder, part, value) } else { value }
                });
                let total_order = part.is_float();
                let first = apply(builder, OpKind::Compare { direction, total_order }, &keys);
                less = Some(less.map_or(first, |rest| {
                    let equal = OpKind::Compare { direction: Direction::Eq, total_order };
                    let equal = apply(builder, equal, &keys);
                    let tie = binary(builder, BinaryOp::And, equal, rest);
                    binary(builder, BinaryOp::Or, first, tie)
                }));
            }
        }
        vec![less.unwrap()]
    })
}

fn sort(inputs: Vec<Literal>, axis: usize, directions: &[Direction], as_jax: bool) -> Case {
    let elements: Vec<_> = inputs.iter().map(|input| input.shape().element()).collect();
    Case::with_regions(OpKind::Sort { axis }, inputs, |builder| {
        vec![comparator(builder, &elements, directions, as_jax)]
    })
}

#[test]
fn keys_of_every_type() {
    for seed in 0..240 {
        let rng = &mut Rng::with_seed(seed);
        let mut dims = [one_of(rng, &[1, 1, 2, 5]), one_of(rng, &[1, 1, 1, 3]), 1];
        dims[2] = rng.usize(..60 / (dims[0] * dims[1]) + 2);
        let axis = rng.usize(..3);
        dims.swap(axis, 2);
        let elements: Vec<_> = (0..one_of(rng, &[1, 1, 2, 3])).map(|_| any_type(rng)).collect();
        let keys = 0..rng.usize(1..=elements.len());
        let directions: Vec<_> =
            keys.map(|_| one_of(rng, &[Direction::Lt, Direction::Gt])).collect();
        let inputs = elements.iter().map(|&element| awkward(rng, element, &dims)).collect();
        let case = sort(inputs, axis, &directions, rng.bool());
        case.check();
        let usual = elements.iter().all(|element| !element.is_float() || element.bits() > 8);
        assert!(!(usual && case.compiled.get()), "{elements:?} went unrecognised");
    }
}

/// The standard library's stable sort, for sizes at which the interpreter is slow.
fn check_large(rng: &mut Rng, element: ElementType, dims: [usize; 3], with_positions: bool) {
    let [_, length, inner] = dims;
    let keys =
        if element.is_float() && rng.bool() { uniform } else { awkward }(rng, element, &dims);
    let count = keys.shape().element_count();
    let key = |at| match keys.f64_at(at) {
        _ if element.is_integer() => keys.integer_at(at),
        value if value.is_nan() => i128::MAX,
        value => i128::from(value.abs().to_bits()) * if value < 0.0 { -1 } else { 1 },
    };
    let mut order = vec![0; count];
    for start in (0..count).filter(|at| at / inner % length == 0) {
        let line = (0..length).map(|step| start + step * inner);
        let mut sorted: Vec<_> = line.clone().map(|at| (key(at), at)).collect();
        sorted.sort();
        line.zip(sorted).for_each(|(to, (_, from))| order[to] = from);
    }
    let mut inputs = vec![keys.clone()];
    inputs.extend(
        with_positions.then(|| Literal::from_bits(Shape::new(S32, &dims), 0..count as u128)),
    );
    let permute =
        |x: &Literal| Literal::from_bits(x.shape().clone(), order.iter().map(|&at| x.bits_at(at)));
    let want: Vec<_> = inputs.iter().map(permute).collect();
    sort(inputs, 1, &[Direction::Lt], true).check_against(&want, |got, want| {
        (got != want).then(|| (0..count).find(|&at| got.bits_at(at) != want.bits_at(at)).unwrap())
    });
}

#[test]
fn rows_of_every_length() {
    let rng = &mut Rng::with_seed(1);
    for length in (1..70).chain((0..30).map(|step| 70 + step * step * 5)).chain([128, 1024, 4096]) {
        let element = one_of(rng, &[F32, F32, BF16, F64, S32, S64, U32, U8]);
        let (rows, inner) = one_of(rng, &[(1, 1), (9, 1), (5, 1), (2, 3)]);
        let with_positions = rng.bool();
        check_large(rng, element, [rows, length, inner], with_positions);
    }
    check_large(rng, F32, [700, 7, 1], true);
    check_large(rng, F32, [3, 40, 70], false);
}

#[test]
fn long_rows() {
    let rng = &mut Rng::with_seed(2);
    for element in [F32, F32, BF16, F64, S64, S64, U8] {
        check_large(rng, element, [1, 17_000, 1], false);
    }
    check_large(rng, F32, [2, 17_000, 1], true);
    check_large(rng, F32, [1, 70_000, 1], true);
    check_large(rng, S32, [1, 70_000, 1], false);
}

#[test]
fn top_k() {
    for seed in 0..200 {
        let rng = &mut Rng::with_seed(seed);
        let element = Some(any_type(rng)).filter(|element| !element.is_complex()).unwrap_or(F32);
        let longest = one_of(rng, &[10, 100, 500]);
        let dims = [one_of(rng, &[1, 2, 9]), rng.usize(1..longest)];
        let most = one_of(rng, &[4, 20, 500]).min(dims[1]);
        Case::new(OpKind::TopK { k: rng.usize(0..=most) }, vec![awkward(rng, element, &dims)])
            .check();
    }
}

/// Compares `(a op b) & mask` with zero.
fn by_bits(values: Literal, op: BinaryOp, mask: f64) -> Case {
    Case::with_regions(OpKind::Sort { axis: 0 }, vec![values], |builder| {
        vec![region(builder, &[S32; 2], |builder, x| {
            let [mask, zero] = [mask, 0.0].map(|value| constant(builder, S32, value));
            let mixed = binary(builder, op, x[0], x[1]);
            let masked = binary(builder, BinaryOp::And, mixed, mask);
            vec![compare(builder, Direction::Gt, masked, zero)]
        })]
    })
}

#[test]
fn any_comparator() {
    let rng = &mut Rng::with_seed(3);
    // Bit 8 of a small difference is its sign.
    let case = by_bits(small(rng, S32, &[37, 3]), BinaryOp::Subtract, 256.0);
    case.check();
    assert!(case.compiled.get());
}

#[test]
fn a_comparator_that_is_no_order_loses_nothing() {
    let values = awkward(&mut Rng::with_seed(4), S32, &[100]);
    let contents = |tensor: &Literal| {
        let mut bits: Vec<_> = (0..100).map(|at| tensor.bits_at(at)).collect();
        bits.sort();
        bits
    };
    by_bits(values.clone(), BinaryOp::Xor, 1.0)
        .check_against(&[values], |got, want| (contents(got) != contents(want)).then_some(0));
}

#[test]
fn a_cancelled_sort_says_so() {
    let cancel = Cancel::default();
    cancel.cancel();
    for (dims, threads) in [([1, 20_000], 1), ([1, 20_000], 3), ([100, 200], 3)] {
        let case =
            sort(vec![uniform(&mut Rng::with_seed(5), F64, &dims)], 1, &[Direction::Lt], true);
        let error = case.run(Isa::Portable, &Pool::new(threads), &cancel).unwrap_err();
        assert_eq!(error.code(), Code::Cancelled);
    }
}
