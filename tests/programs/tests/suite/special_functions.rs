//! The error of `expand`'s formulas, against the interpreter's series. docs/numerics.md states it.

use ferrule_interpreter::evaluate;
use ferrule_ir::numeric::FloatFormat;
use ferrule_ir::{ElementType, Literal, Shape, parse, verify};
use ferrule_test_programs::Backend;

const POINTS: usize = 1000;

/// Where a function is sampled.
#[derive(Clone, Copy)]
enum Domain {
    /// Evenly between two numbers.
    Linear(f64, f64),
    /// Evenly among the floats of both signs.
    Everywhere,
    /// Ever closer to 1, from below and from above.
    AroundOne,
}

use Domain::*;

/// A promise about one function.
struct Limit {
    op: &'static str,
    /// The first operand, if there are two.
    first: Option<f64>,
    domains: &'static [Domain],
    /// A smaller result's error is measured in the ULPs of this one.
    floor: f64,
    /// For `f32` and for `f64`.
    ulps: [f64; 2],
}

const fn limit(op: &'static str, ulps: [f64; 2], domains: &'static [Domain]) -> Limit {
    Limit { op, first: None, domains, floor: 0.0, ulps }
}

const UNIT: &[Domain] = &[Linear(-1.0, 1.0), AroundOne, Everywhere];
const TO_OVERFLOW: &[Domain] =
    &[Linear(-4.0, 4.0), Linear(80.0, 90.0), Linear(700.0, 711.0), Everywhere];

const LIMITS: &[Limit] = &[
    limit("acos", [4.0, 4.0], UNIT),
    limit("asin", [4.0, 4.0], UNIT),
    limit("atan", [4.0, 4.0], UNIT),
    limit("acosh", [4.0, 4.0], &[Linear(1.0, 9.0), AroundOne, Everywhere]),
    limit("asinh", [4.0, 4.0], &[Linear(-4.0, 4.0), Everywhere]),
    limit("atanh", [4.0, 4.0], UNIT),
    limit("cosh", [4.0, 4.0], TO_OVERFLOW),
    limit("sinh", [4.0, 4.0], TO_OVERFLOW),
    limit("erf_inv", [5.0, 10.0], UNIT),
    limit("erfc", [6.0, 10.0], &[Linear(-6.0, 2.0)]),
    limit("erfc", [70.0, 10.0], &[Linear(2.0, 28.0), Everywhere]),
    limit("bessel_i1e", [6.0, 12.0], &[Linear(-40.0, 40.0), Everywhere]),
    limit("lgamma", [8.0, 8.0], &[Linear(0.0, 20.0), AroundOne]),
    Limit { floor: 4.0, ..limit("lgamma", [10.0, 10.0], &[Linear(-20.0, 0.0), Everywhere]) },
    Limit { floor: 1.0, ..limit("digamma", [8.0, 8.0], &[Linear(0.0, 20.0)]) },
    Limit { floor: 4.0, ..limit("digamma", [8.0, 8.0], &[Linear(-20.0, 0.0), Everywhere]) },
    Limit { first: Some(2.0), ..limit("zeta", [8.0, 8.0], &[Linear(-20.0, 20.0)]) },
    Limit { first: Some(1.25), ..limit("zeta", [8.0, 8.0], &[Linear(0.0, 20.0)]) },
    Limit { first: Some(1.0), ..limit("polygamma", [8.0, 8.0], &[Linear(-20.0, 20.0)]) },
    Limit { first: Some(4.0), ..limit("polygamma", [8.0, 8.0], &[Linear(0.0, 20.0)]) },
];

fn samples(domain: Domain, format: FloatFormat) -> impl Iterator<Item = f64> {
    (0..POINTS).map(move |n| {
        // Multiples of the golden ratio spread evenly and have full mantissas.
        let t = (n as f64 * 0.618_033_988_749_895).fract();
        let sign = if n % 2 == 0 { 1.0 } else { -1.0 };
        match domain {
            Linear(low, high) => low + (high - low) * t,
            Everywhere => sign * format.decode((t * format.max_finite() as f64) as u64),
            AroundOne => 1.0 + sign * (-t * f64::from(format.mantissa_bits + 2)).exp2(),
        }
    })
}

/// The largest error in ULPs, and where it is.
fn worst_error(backend: &Backend, limit: &Limit, element: ElementType) -> (f64, f64) {
    let &Limit { op, first, domains, floor, .. } = limit;
    let format = FloatFormat::of(element).unwrap();
    let points: Vec<_> = domains.iter().flat_map(|&domain| samples(domain, format)).collect();
    let shape = Shape::new(element, &[points.len()]);
    let (operands, types) = match first {
        Some(_) => ("%a, %x", format!("{shape}, {shape}")),
        None => ("%x", shape.to_string()),
    };
    let text = format!(
        "func.func @main(%a: {shape}, %x: {shape}) -> {shape} {{
          %y = \"chlo.{op}\"({operands}) : ({types}) -> {shape}
          return %y : {shape}
        }}"
    );
    let module = parse(text.as_bytes()).and_then(verify).unwrap();
    let arguments = [
        Literal::from_f64(shape.clone(), first.unwrap_or(0.0)),
        Literal::from_f64s(shape, &points),
    ];
    let expected = evaluate(&module, &arguments).unwrap().remove(0);
    let got = backend.run(&module, &[], &arguments).unwrap().remove(0);
    let errors = points.iter().enumerate().map(|(n, &x)| {
        let (got, expected) = (got.f64_at(n), expected.f64_at(n));
        let size = format.encode(expected.abs().max(floor)).max(1);
        let ulps = (got - expected).abs() / (format.decode(size) - format.decode(size - 1));
        let same = got == expected || got.is_nan() && expected.is_nan();
        (
            if same {
                0.0
            } else if ulps.is_nan() {
                f64::INFINITY
            } else {
                ulps
            },
            x,
        )
    });
    errors.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap()
}

pub fn check(backend: &Backend) {
    let mut within = true;
    for limit in LIMITS {
        for (element, allowed) in [ElementType::F32, ElementType::F64].into_iter().zip(limit.ulps) {
            let (error, x) = worst_error(backend, limit, element);
            println!("{} {element}: {error:.1} ULPs at {x:e}, of {allowed} allowed", limit.op);
            within &= error <= allowed;
        }
    }
    assert!(within, "{} is past a limit", backend.name);
}
