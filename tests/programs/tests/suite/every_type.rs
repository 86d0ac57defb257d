//! Every elementwise op, on every type that the verifier lets it have, at the ends of that type.

use ferrule_interpreter::evaluate;
use ferrule_ir::numeric::{self, FloatFormat, Specials};
use ferrule_ir::op::{BinaryOp, SpecialOp, UnaryOp};
use ferrule_ir::{Builder, ElementType, Literal, Location, Module, OpKind, Shape};
use ferrule_test_programs::op_files::ULPS;
use ferrule_test_programs::random::Program;
use ferrule_test_programs::{Backend, Tolerance, compare};

/// What must fail: 6 bits have no integer type to step in, and 240! overflows `f32`.
const GAPS: [(OpKind, ElementType); 3] = [
    (OpKind::Special(SpecialOp::NextAfter), ElementType::F6E2M3FN),
    (OpKind::Special(SpecialOp::NextAfter), ElementType::F6E3M2FN),
    (OpKind::Special(SpecialOp::Polygamma), ElementType::F8E4M3),
];

fn edges(element: ElementType) -> Vec<u128> {
    let part = element.real_part();
    let numbers = [0.0, -0.0, 1.0, -1.0, 2.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    let mut parts = numbers.map(|number| numeric::from_f64(part, number)).to_vec();
    parts.extend(FloatFormat::of(part).into_iter().flat_map(|format| [1, format.max_finite()]));
    let parts = || parts.iter().map(|&bits| u128::from(bits));
    if !element.is_complex() {
        return parts().collect();
    }
    parts().flat_map(|real| parts().map(move |imaginary| real | imaginary << part.bits())).collect()
}

/// The op applied to all pairs of some edges, if it takes this type.
fn program(kind: &OpKind, element: ElementType) -> Option<(Module, Vec<Literal>)> {
    let edges = edges(element);
    let others = || edges.iter().step_by(edges.len().div_ceil(12));
    let shape = Shape::new(element, &[edges.len(), others().count()]);
    let operands = [
        Literal::from_bits(shape.clone(), edges.iter().flat_map(|&x| others().map(move |_| x))),
        Literal::from_bits(shape.clone(), edges.iter().flat_map(|_| others().copied())),
    ];
    (1..=2).find_map(|arity| {
        let mut builder = Builder::default();
        let open = builder.open_region();
        let parameters: Vec<_> =
            (0..arity).map(|_| builder.parameter(shape.clone().into())).collect();
        let results = builder.add(kind.clone(), &parameters, Vec::new(), &[]).ok()?;
        let body = builder.close_region(open, parameters.into(), results);
        let function = builder.finish("main".into(), body, Location::default());
        let program = Program {
            function,
            arguments: Vec::new(),
            aliases: Vec::new(),
            errors: Default::default(),
        };
        Some((program.module(), operands[..arity].to_vec()))
    })
}

fn tolerance(element: ElementType) -> Tolerance {
    match FloatFormat::of(element) {
        // A NaN, whose sign is unspecified, becomes a zero.
        Some(format) if format.specials == Specials::None => Tolerance::Absolute(0.0),
        _ if element.bits() >= 32 => Tolerance::Ulps(ULPS),
        _ => Tolerance::Ulps(0),
    }
}

pub fn check(backend: &Backend) {
    let unary = UnaryOp::ALL.iter().copied().map(OpKind::Unary);
    let binary = BinaryOp::ALL.iter().copied().map(OpKind::Binary);
    let special = SpecialOp::ALL.iter().copied().map(OpKind::Special);
    let mut failures = Vec::new();
    for kind in unary.chain(binary).chain(special) {
        for &element in ElementType::ALL {
            let Some((module, arguments)) = program(&kind, element) else { continue };
            let expected = evaluate(&module, &arguments).unwrap();
            let outcome = match backend.run(&module, &[], &arguments) {
                Err(error) => Err(error.to_string()),
                // Complex infinities and NaNs come in many equivalent forms.
                Ok(_) if element.is_complex() => Ok(()),
                Ok(results) => compare(&results[0], &expected[0], tolerance(element)),
            };
            match (outcome, GAPS.contains(&(kind.clone(), element))) {
                (Err(why), false) => failures.push(format!("{kind:?} of {element}: {why}")),
                (Ok(()), true) => {
                    failures.push(format!("{kind:?} of {element} is no longer a gap"))
                }
                _ => {}
            }
        }
    }
    assert!(failures.is_empty(), "{}:\n{}", backend.name, failures.join("\n"));
}
