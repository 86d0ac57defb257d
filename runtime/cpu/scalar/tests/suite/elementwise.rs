//! Every elementwise op on every type that it takes, with variable and with constant operands.

use ferrule_cpu_scalar::ScalarFunction;
use ferrule_interpreter::evaluate;
use ferrule_ir::numeric;
use ferrule_ir::op::{BinaryOp, Direction, SpecialOp, UnaryOp};
use ferrule_ir::{
    Builder, ElementType, FunctionId, Id, Literal, Location, Module, OpKind, Shape, Type,
};
use ferrule_test_programs::{Tolerance, compare};

use crate::Memory;

const SAMPLES: usize = 300;

#[derive(Clone, Debug)]
struct Case {
    kind: OpKind,
    arity: usize,
    /// The second operand, if it is a constant.
    constant: Option<f64>,
    result: Option<ElementType>,
}

fn case(kind: OpKind, arity: usize) -> Case {
    Case { kind, arity, constant: None, result: None }
}

/// A function of three tensors with one result for each case, and the cases that are valid.
fn module(element: ElementType, dims: &[usize], cases: &[Case]) -> (Module, Vec<Case>) {
    let (mut builder, shape) = (Builder::default(), Shape::new(element, dims));
    let open = builder.open_region();
    let parameters = [(); 3].map(|()| builder.parameter(shape.clone().into()));
    let (mut results, mut valid) = (Vec::new(), Vec::new());
    for case in cases {
        let mut operands = parameters;
        if let Some(value) = case.constant {
            let literal = match element.is_integer() {
                true => Literal::from_integer(shape.clone(), value as i128),
                false => Literal::from_f64(shape.clone(), value),
            };
            operands[1] =
                builder.push(OpKind::Constant(literal), &[], vec![], [shape.clone().into()])[0];
        }
        if case.kind == OpKind::Select {
            let unequal = OpKind::Compare { direction: Direction::Ne, total_order: false };
            operands[0] = builder.add(unequal, &operands[..2], vec![], &[]).unwrap()[0];
        }
        let stated: Vec<Type> =
            case.result.iter().map(|&to| shape.with_element(to).into()).collect();
        if let Ok(values) = builder.add(case.kind.clone(), &operands[..case.arity], vec![], &stated)
        {
            results.push(values[0]);
            valid.push(case.clone());
        }
    }
    let body = builder.close_region(open, parameters.into_iter().collect(), results.into());
    let functions =
        [builder.finish("main".into(), body, Location::default())].into_iter().collect();
    let entry = FunctionId::new(0);
    (
        Module {
            name: String::new(),
            functions,
            entry,
            num_replicas: None,
            num_partitions: None,
            files: Vec::new(),
        },
        valid,
    )
}

/// Special values, ties, any bits and plain numbers. Complex numbers are only plain.
fn samples(element: ElementType, rng: &mut fastrand::Rng) -> Literal {
    let (real, width) = (element.real_part(), element.real_part().bits());
    let specials = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    let mut part = || match rng.u8(if element.is_complex() { 4 } else { 0 }..6) {
        0 => numeric::from_f64(real, specials[rng.usize(..specials.len())]),
        1 | 2 => rng.u64(..) >> (64 - width),
        // A short number, with at most the lowest bit set below it, is at or next to a tie.
        3 => ((rng.u64(..) >> 52 << rng.u32(..64)) ^ rng.u64(..2)) & (u64::MAX >> (64 - width)),
        _ => numeric::from_f64(real, (rng.f64() - 0.5) * f64::from(1 << rng.u8(..5))),
    };
    let mut bits = || match element.is_complex() {
        true => u128::from(part()) | u128::from(part()) << width,
        false => part().into(),
    };
    Literal::from_bits(Shape::new(element, &[SAMPLES]), (0..SAMPLES).map(|_| bits()))
}

fn tolerance(case: &Case, element: ElementType, expected: &Literal) -> Tolerance {
    use UnaryOp::*;
    let inexact = match case.kind {
        OpKind::Unary(Cbrt | Cos | Exp | Exp2 | Expm1 | Log | Log1p | Log2 | Logistic | Rsqrt)
        | OpKind::Unary(Sin | Tan | Tanh)
        | OpKind::Binary(BinaryOp::Power | BinaryOp::Atan2)
        | OpKind::Special(_) => true,
        OpKind::Unary(Abs | Sign | Sqrt)
        | OpKind::Binary(BinaryOp::Multiply | BinaryOp::Divide)
        | OpKind::Fma => element.is_complex(),
        _ => false,
    };
    let magnitude = expected.f64_at(0).hypot(expected.imaginary_at(0));
    // Products cancel, and in c128 the interpreter has no digits to spare either.
    match (element, &case.kind) {
        _ if !inexact => Tolerance::Ulps(0),
        (ElementType::C64, OpKind::Binary(BinaryOp::Multiply)) => {
            Tolerance::Absolute(2e-7 * magnitude)
        }
        (ElementType::C64, OpKind::Fma) => Tolerance::Absolute(2e-5),
        (ElementType::C128, OpKind::Fma | OpKind::Binary(BinaryOp::Power | BinaryOp::Atan2)) => {
            Tolerance::Absolute(2e-14 * magnitude.max(1.0))
        }
        (ElementType::C128, _) => Tolerance::Absolute(2e-15 * magnitude),
        (ElementType::F32 | ElementType::F64, _) => Tolerance::Ulps(4),
        // Where there is no NaN, one becomes a zero of an unspecified sign.
        _ if element.bits() < 8 && magnitude == 0.0 => Tolerance::Absolute(0.0),
        _ => Tolerance::Ulps(1),
    }
}

/// An f8E8M0FNU result at its least may underflow in f32, where the interpreter's f64 does not.
fn is_loose(expected: &Literal, position: usize) -> bool {
    expected.shape().element() == ElementType::F8E8M0FNU && expected.bits_at(position) == 0
}

fn check(types: impl Fn(ElementType) -> bool, cases: &[Case]) {
    let (mut rng, mut failures) = (fastrand::Rng::with_seed(7), Vec::new());
    for &element in ElementType::ALL.iter().filter(|&&element| types(element)) {
        let (scalar, valid) = module(element, &[], cases);
        let arguments = [(); 3].map(|()| samples(element, &mut rng));
        let expected = evaluate(&module(element, &[SAMPLES], &valid).0, &arguments).unwrap();

        let function = &scalar.functions[scalar.entry];
        let compiled = ScalarFunction::compile(function, &function.body, &[]).unwrap();
        let mut inputs = arguments.each_ref().map(Memory::holding);
        let mut outputs: Vec<_> = expected.iter().map(|x| Memory::new(x.shape())).collect();
        for i in 0..SAMPLES {
            let inputs = inputs.each_mut().map(|input| input.at(i).cast_const());
            let outputs: Vec<_> = outputs.iter_mut().map(|output| output.at(i)).collect();
            // SAFETY: these are elements of the types that the function takes and gives.
            unsafe { compiled.call(inputs.as_ptr(), outputs.as_ptr()) };
        }

        let pick = |x: &Literal, i| Literal::new(x.shape().with_dims(&[]), x.element_bytes(i));
        for ((case, got), want) in valid.iter().zip(&outputs).zip(&expected) {
            let got = got.literal();
            let differing = (0..SAMPLES).filter(|&i| got.element_bytes(i) != want.element_bytes(i));
            let mut wrong = differing.filter(|&i| !is_loose(want, i)).filter_map(|i| {
                let want = pick(want, i);
                let why = compare(&pick(&got, i), &want, tolerance(case, element, &want)).err()?;
                let operands =
                    arguments.each_ref().map(|x| (x.bits_at(i), x.f64_at(i), x.imaginary_at(i)));
                Some(format!("{element} {case:?} of {:x?}: {why}", &operands[..case.arity]))
            });
            failures.extend(wrong.next());
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn unary_ops() {
    let mut cases: Vec<_> = UnaryOp::ALL.iter().map(|&op| case(OpKind::Unary(op), 1)).collect();
    cases.push(case(OpKind::Special(SpecialOp::Erf), 1));
    check(|_| true, &cases);
}

#[test]
fn ops_with_several_operands() {
    let mut cases: Vec<_> = BinaryOp::ALL.iter().map(|&op| case(OpKind::Binary(op), 2)).collect();
    for &direction in Direction::ALL {
        cases.extend(
            [false, true].map(|total_order| case(OpKind::Compare { direction, total_order }, 2)),
        );
    }
    cases.extend([OpKind::Select, OpKind::Clamp, OpKind::Fma].map(|kind| case(kind, 3)));
    check(|_| true, &cases);
}

#[test]
fn conversions() {
    for &from in ElementType::ALL {
        let mut cases = Vec::new();
        for &to in ElementType::ALL {
            cases.push(Case { result: Some(to), ..case(OpKind::Convert, 1) });
            if to.bits() == from.bits() {
                cases.push(Case { result: Some(to), ..case(OpKind::BitcastConvert, 1) });
            }
        }
        for (exponent_bits, mantissa_bits) in [(1, 0), (3, 2), (5, 10), (8, 7), (11, 30)] {
            cases.push(case(OpKind::ReducePrecision { exponent_bits, mantissa_bits }, 1));
        }
        check(|element| element == from, &cases);
    }
}

#[test]
fn constant_operands_fold_to_the_same_results() {
    use ElementType::{BF16, F32, F64, S8, S32, S64, U16, U32, U64};
    let with_constants = |constants: &[f64]| -> Vec<Case> {
        let cases = |&op| {
            constants
                .iter()
                .map(move |&x| Case { constant: Some(x), ..case(OpKind::Binary(op), 2) })
        };
        BinaryOp::ALL.iter().filter(|&&op| op != BinaryOp::Atan2).flat_map(cases).collect()
    };
    let integers = [0.0, 1.0, -1.0, 3.0, 7.0, -7.0, 16.0, -16.0, 32.0, 641.0, -2147483648.0];
    check(|x| [S8, S32, S64, U16, U32, U64].contains(&x), &with_constants(&integers));
    let floats = [0.0, -0.0, 1.0, -1.0, 2.0, 3.0, 0.5, -0.5, 1.5, -1.5, f64::INFINITY, f64::NAN];
    check(|x| [BF16, F32, F64].contains(&x), &with_constants(&floats));
}
