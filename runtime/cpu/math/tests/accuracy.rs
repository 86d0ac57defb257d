//! Measures each function's error in units in the last place. `--nocapture` shows the table, and
//! `FERRULE_MATH_SAMPLES` sets how many operands are tried.

use ferrule_compiler::scalar::{Binary, Body, Lane, Scalar, ScalarId, Unary, evaluate};
use ferrule_cpu_base::Isa;
use ferrule_cpu_math::{
    Schedule, binary_tile_function, expand, expand_step, shortcuts, tile_function,
};
use ferrule_ir::IdMap;

#[derive(Clone, Copy, Debug)]
enum Function {
    Unary(Unary),
    Binary(Binary),
    Exp2,
}

/// The greatest error allowed for f32, against the exact value, and for f64, against libm's.
const BOUNDS: [(Function, f64, f64); 15] = [
    (Function::Unary(Unary::Exp), 1.5, 1.0),
    (Function::Exp2, 1.5, 1.0),
    (Function::Unary(Unary::Expm1), 2.0, 2.0),
    (Function::Unary(Unary::Log), 1.5, 2.0),
    (Function::Unary(Unary::Log1p), 1.5, 2.0),
    (Function::Unary(Unary::Tanh), 3.0, 4.0),
    (Function::Unary(Unary::Logistic), 3.0, 4.0),
    (Function::Unary(Unary::Erf), 3.5, 2.0),
    (Function::Unary(Unary::Sin), 2.5, 2.0),
    (Function::Unary(Unary::Cos), 2.5, 2.0),
    (Function::Unary(Unary::Tan), 3.0, 3.0),
    (Function::Unary(Unary::Cbrt), 1.0, 1.0),
    (Function::Binary(Binary::Pow), 1.0, 1.0),
    (Function::Binary(Binary::Atan2), 2.5, 2.0),
    (Function::Binary(Binary::Rem), 0.0, 0.0),
];

/// Pairs of special values, then random ones: of any size, moderate, and next to multiples of pi/2.
fn operands(lane: Lane) -> Vec<[u64; 2]> {
    let edges = [0.0, 0.5, 1.0, 2.0, 3.0, 88.72, 103.9, 709.78, 745.1, 8388609.0, 1e30];
    let edges = edges.into_iter().chain([f64::INFINITY, f64::NAN]).map(|x| lane.nearest(x));
    let edges = edges.chain([1, lane.nearest(f64::INFINITY) - 1]);
    let edges: Vec<u64> = edges.flat_map(|x| [x, x | lane.nearest(-0.0)]).collect();
    let mut pairs: Vec<_> =
        edges.iter().flat_map(|&a| edges.iter().map(move |&b| [a, b])).collect();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut draw = || match rng.u8(..8) {
        0 => rng.u64(..) & lane.mask(),
        1 => lane
            .nearest(f64::from(rng.u32(..1_000_000) >> rng.u8(..16)) * std::f64::consts::FRAC_PI_2),
        _ => lane.nearest((rng.f64() * 2.0 - 1.0) * 2_f64.powi(rng.i32(-4..11))),
    };
    let samples = std::env::var("FERRULE_MATH_SAMPLES").map_or(4000, |n| n.parse().unwrap());
    pairs.extend((0..samples).map(|_| [draw(), draw()]));
    pairs
}

fn step_of(function: Function, body: &mut Body, lane: Lane) -> Scalar {
    let [a, b] = [0, 1].map(|input| body.push(Scalar::Input(input), lane));
    match function {
        Function::Unary(op) => Scalar::Unary(op, a),
        Function::Binary(op) => Scalar::Binary(op, a, b),
        Function::Exp2 => {
            Scalar::Binary(Binary::Pow, body.push(Scalar::Constant(lane.nearest(2.0)), lane), a)
        }
    }
}

fn run_steps(body: &Body, root: ScalarId, operands: &[[u64; 2]]) -> Vec<u64> {
    let mut values = IdMap::filled(body.steps().len(), 0);
    let mut run = |inputs: &[u64; 2]| {
        for (id, &(step, lane)) in body.steps().iter() {
            let (mut bits, mut first) = ([0; 3], None);
            for (position, operand) in step.operands().enumerate() {
                bits[position] = values[operand];
                first = first.or(Some(body.lane(operand)));
            }
            if let Scalar::Input(input) = step {
                bits[0] = inputs[input as usize];
            }
            values[id] = evaluate(step, lane, first.unwrap_or(lane), bits);
        }
        values[root]
    };
    operands.iter().map(&mut run).collect()
}

/// Works in place, as the back end may.
fn run_tile(function: Function, lane: Lane, isa: Isa, operands: &[[u64; 2]]) -> Option<Vec<u64>> {
    let size = lane.bits() as usize / 8;
    let [mut a, b] = [0, 1].map(|side| {
        let word = |pairs: &[[u64; 2]]| pairs.iter().rev().fold(0_u64, |w, x| w << 32 | x[side]);
        operands.chunks(8 / size).map(word).collect::<Vec<u64>>()
    });
    let (out, count) = (a.as_mut_ptr().cast::<u8>(), operands.len());
    // SAFETY: both vectors hold `count` floats.
    unsafe {
        match function {
            Function::Unary(op) => tile_function(op, lane, isa).unwrap()(out, out, count),
            Function::Binary(op) => {
                binary_tile_function(op, lane, isa).unwrap()(out, out, b.as_ptr().cast(), count);
            }
            Function::Exp2 => return None,
        }
    }
    Some((0..count).map(|i| a[i * size / 8] >> (i * size % 8 * 8) & lane.mask()).collect())
}

fn error(lane: Lane, got: u64, want: f64) -> f64 {
    let rounded = lane.nearest(want);
    let (value, nearest) = (lane.number(got), lane.number(rounded));
    if !value.is_finite() || !nearest.is_finite() || want == 0.0 {
        let same = got == rounded || (value.is_nan() && want.is_nan());
        return if same { 0.0 } else { f64::INFINITY };
    }
    let binade = rounded & lane.nearest(f64::INFINITY);
    (value - want).abs() / (lane.number(binade + 1) - lane.number(binade))
}

/// Prints the worst error of every form of each function, and holds it to its bound.
fn measure(lane: Lane) {
    let operands = operands(lane);
    let widened: Vec<_> = operands.iter().map(|x| x.map(|x| lane.number(x).to_bits())).collect();
    let mut failures = Vec::new();
    for (function, single_bound, double_bound) in BOUNDS {
        let mut reference = Body::default();
        let step = step_of(function, &mut reference, Lane::F64);
        let root = reference.push(step, Lane::F64);
        let expected = run_steps(&reference, root, &widened);

        let mut body = Body::default();
        let step = step_of(function, &mut body, lane);
        let plain = body.push(step, lane);
        let mut roots = [plain];
        let expanded = expand(&body, &mut roots);
        let mut forms = vec![("steps", run_steps(&expanded, roots[0], &operands))];
        let mut short = expand_step(&mut body, step, lane, Schedule::Latency);
        for [condition, value] in shortcuts(&mut body, step).into_iter().rev() {
            short = body.push(Scalar::Select(condition, value, short), lane);
        }
        forms.push(("latency", run_steps(&body, short, &operands)));
        for isa in Isa::available() {
            forms.extend(run_tile(function, lane, isa, &operands).map(|got| (isa.name(), got)));
        }

        let mut row = format!("{lane:?} {function:?}:");
        for (form, results) in forms {
            let errors = results.iter().zip(&expected).zip(&operands);
            let errors =
                errors.map(|((&got, &want), x)| (error(lane, got, f64::from_bits(want)), x));
            let (worst, at) = errors.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
            row += &format!(" {form} {worst:.2}");
            if worst > if lane == Lane::F32 { single_bound } else { double_bound } {
                let at = at.map(|x| lane.number(x));
                failures.push(format!("{function:?} as {form} is {worst} ULP off at {at:?}"));
            }
        }
        println!("{row}");
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn single_precision_is_within_its_bounds() {
    measure(Lane::F32);
}

#[test]
fn double_precision_is_within_its_bounds() {
    measure(Lane::F64);
}

#[test]
fn saturating_functions_reach_their_limits_and_never_pass_them() {
    for lane in [Lane::F32, Lane::F64] {
        let ramp = (0..3000).map(|i| f64::from(i) / 64.0).chain([f64::INFINITY]);
        let operands: Vec<_> = ramp.map(|x| [lane.nearest(x); 2]).collect();
        for op in [Unary::Tanh, Unary::Logistic, Unary::Erf] {
            for isa in Isa::available() {
                let results = run_tile(Function::Unary(op), lane, isa, &operands).unwrap();
                assert!(results.iter().all(|&y| lane.number(y) <= 1.0), "{op:?} {lane:?}");
                assert!(results[2600..].iter().all(|&y| lane.number(y) == 1.0), "{op:?} {lane:?}");
            }
        }
    }
}
