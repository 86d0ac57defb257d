//! A scalar [`Body`] as statements, none of which is undefined for any operands.

use ferrule_compiler::scalar::{Binary, Body, Cast, Lane, Predicate, Scalar, ScalarId, Unary};
use ferrule_ir::IdMap;

use super::Code;

pub fn lane_type(lane: Lane) -> &'static str {
    match lane {
        Lane::Bool => "bool",
        Lane::I32 => "u32",
        Lane::I64 => "u64",
        Lane::F32 => "float",
        Lane::F64 => "double",
    }
}

fn signed_type(lane: Lane) -> &'static str {
    if lane.bits() == 64 { "i64" } else { "i32" }
}

/// What follows the name of a function from C's library.
fn suffix(lane: Lane) -> &'static str {
    if lane == Lane::F32 { "f" } else { "" }
}

impl Code {
    /// Computes `roots`, given an expression for each input.
    pub fn body(&mut self, body: &Body, inputs: &[String], roots: &[ScalarId]) -> Vec<String> {
        let mut is_needed = IdMap::filled(body.steps().len(), false);
        roots.iter().for_each(|&root| is_needed[root] = true);
        for (id, &(step, _)) in body.steps().iter().rev() {
            match bf16_rounding(body, step) {
                _ if !is_needed[id] => {}
                Some((number, _)) => is_needed[number] = true,
                None => step.operands().for_each(|operand| is_needed[operand] = true),
            }
        }
        let sees_bits = body.steps().iter().any(|(id, step)| {
            is_needed[id] && matches!(step, (Scalar::Cast(Cast::Bits, _), Lane::I32))
        });
        let mut names = IdMap::<ScalarId, String>::default();
        for (id, &(step, lane)) in body.steps().iter() {
            let name = match step {
                _ if !is_needed[id] => String::new(),
                Scalar::Constant(bits) => constant(lane, bits),
                Scalar::Cast(Cast::FromHalf, x) if sees_bits => {
                    self.define("float", from_f16_with_nans(&names[x]))
                }
                _ => self.define(lane_type(lane), expression(body, step, lane, inputs, &names)),
            };
            names.push(name);
        }
        roots.iter().map(|&root| names[root].clone()).collect()
    }
}

fn expression(
    body: &Body,
    step: Scalar,
    lane: Lane,
    inputs: &[String],
    names: &IdMap<ScalarId, String>,
) -> String {
    if let Some((number, shift)) = bf16_rounding(body, step) {
        return format!("to_bf16({}){shift}", names[number]);
    }
    match step {
        Scalar::Input(number) => inputs[number as usize].clone(),
        Scalar::Constant(bits) => constant(lane, bits),
        Scalar::Unary(op, x) => unary(op, lane, &names[x]),
        Scalar::Binary(op @ (Binary::ShiftLeft | Binary::ShiftRightLogical), x, y)
            if body.known_bits(y).is_some_and(|count| count < lane.bits().into()) =>
        {
            let operator = if op == Binary::ShiftLeft { "<<" } else { ">>" };
            format!("{} {operator} {}", names[x], names[y])
        }
        Scalar::Binary(op, x, y) => binary(op, lane, &names[x], &names[y]),
        Scalar::Compare(predicate, x, y) => compare(predicate, body.lane(x), &names[x], &names[y]),
        Scalar::Select(test, yes, no) => {
            format!("{} ? {} : {}", names[test], names[yes], names[no])
        }
        Scalar::Fma(x, y, z) | Scalar::MulAdd(x, y, z) => {
            format!("fma{}({}, {}, {})", suffix(lane), names[x], names[y], names[z])
        }
        Scalar::Cast(op, x) => cast(op, body.lane(x), lane, &names[x]),
    }
}

/// The device's conversion turns all NaNs into one, but the total order tells them apart.
fn from_f16_with_nans(x: &str) -> String {
    let nan = format!("({x} & 0x8000) << 16 | 0x7f800000 | ({x} & 0x3ff) << 13");
    format!("({x} & 0x7fff) > 0x7c00 ? __uint_as_float({nan}) : from_f16({x})")
}

/// The result of arithmetic that a step rounds to bf16, and the shift that puts the bits in place.
///
/// The shared passes round such a result by adding to its bits, which suits a NaN whose low half
/// is zero. A GPU's NaN is `0x7fffffff`, which that would turn into -0.
fn bf16_rounding(body: &Body, step: Scalar) -> Option<(ScalarId, &'static str)> {
    let with_constant = |step, op, constant| match step {
        Scalar::Binary(found, x, y) if found == op && body.known_bits(y) == Some(constant) => {
            Some(x)
        }
        _ => None,
    };
    let in_place = with_constant(step, Binary::And, 0xffff_0000).map(|x| (x, " << 16"));
    let stored = || with_constant(step, Binary::ShiftRightLogical, 16).map(|x| (x, ""));
    let (biased, shift) = in_place.or_else(stored)?;
    let Scalar::Binary(Binary::Add, nearly_half, parity) = body.step(biased) else { return None };
    let bits = with_constant(body.step(nearly_half), Binary::Add, 0x7fff)?;
    let upper = with_constant(body.step(parity), Binary::And, 1)?;
    let Scalar::Cast(Cast::Bits, number) = body.step(bits) else { return None };
    let is_rounding = with_constant(body.step(upper), Binary::ShiftRightLogical, 16) == Some(bits)
        && body.lane(number) == Lane::F32
        && matches!(body.step(number), Scalar::Binary(..));
    is_rounding.then_some((number, shift))
}

pub fn constant(lane: Lane, bits: u64) -> String {
    match lane {
        Lane::Bool => (bits != 0).to_string(),
        Lane::I32 => format!("{bits}u"),
        Lane::I64 => format!("{bits}ull"),
        // An f32 is also an f64, and 17 digits of that are far from any tie.
        _ if lane.number(bits).is_normal() || lane.number(bits) == 0.0 => {
            format!("({:e}{})", lane.number(bits), suffix(lane))
        }
        _ => cast(Cast::Bits, lane.as_integer(), lane, &constant(lane.as_integer(), bits)),
    }
}

fn unary(op: Unary, lane: Lane, x: &str) -> String {
    let long = if lane == Lane::I64 { "ll" } else { "" };
    let function = match op {
        Unary::Not if lane == Lane::Bool => return format!("!{x}"),
        Unary::Not => return format!("~{x}"),
        Unary::Clz => return format!("__clz{long}({x})"),
        Unary::Popcnt => return format!("__popc{long}({x})"),
        Unary::Negate => return format!("-{x}"),
        Unary::Abs => "fabs",
        Unary::Sqrt => "sqrt",
        Unary::Floor => "floor",
        Unary::Ceil => "ceil",
        Unary::Trunc => "trunc",
        Unary::RoundEven => "rint",
        Unary::Cbrt => "cbrt",
        Unary::Cos => "cos",
        Unary::Erf => "erf",
        Unary::Exp => "exp",
        Unary::Expm1 => "expm1",
        Unary::Log => "log",
        Unary::Log1p => "log1p",
        Unary::Logistic => "logistic",
        Unary::Sin => "sin",
        Unary::Tan => "tan",
        Unary::Tanh => "tanh",
    };
    format!("{function}{}({x})", suffix(lane))
}

/// Each operand may be written more than once.
pub fn binary(op: Binary, lane: Lane, x: &str, y: &str) -> String {
    let (signed, width, f) = (signed_type(lane), lane.bits(), suffix(lane));
    let (unsigned, ones) = (lane_type(lane), constant(lane.as_integer(), lane.mask()));
    match (op, lane) {
        (Binary::Add, _) => format!("{x} + {y}"),
        (Binary::Sub, _) => format!("{x} - {y}"),
        (Binary::Mul, _) => format!("{x} * {y}"),
        (Binary::And, _) => format!("{x} & {y}"),
        (Binary::Or, _) => format!("{x} | {y}"),
        (Binary::Xor, _) => format!("{x} ^ {y}"),
        (Binary::Div, Lane::F32 | Lane::F64) => format!("{x} / {y}"),
        (Binary::Rem, Lane::F32 | Lane::F64) => format!("fmod{f}({x}, {y})"),
        (Binary::Div, _) => format!(
            "{y} == 0 ? {ones} : {y} == {ones} ? 0 - {x} : ({unsigned})(({signed}){x} / ({signed}){y})"
        ),
        (Binary::Rem, _) => format!(
            "{y} == 0 ? {x} : {y} == {ones} ? 0 : ({unsigned})(({signed}){x} % ({signed}){y})"
        ),
        (Binary::DivUnsigned, _) => format!("{y} == 0 ? {ones} : {x} / {y}"),
        (Binary::RemUnsigned, _) => format!("{y} == 0 ? {x} : {x} % {y}"),
        (Binary::Min, Lane::F32) => format!("min_nan({x}, {y})"),
        (Binary::Max, Lane::F32) => format!("max_nan({x}, {y})"),
        (Binary::Min, Lane::F64) => format!("min_f64({x}, {y})"),
        (Binary::Max, Lane::F64) => format!("max_f64({x}, {y})"),
        (Binary::Min, _) => format!("({signed}){x} < ({signed}){y} ? {x} : {y}"),
        (Binary::Max, _) => format!("({signed}){x} > ({signed}){y} ? {x} : {y}"),
        (Binary::MinUnsigned | Binary::Lesser, _) => format!("{x} < {y} ? {x} : {y}"),
        (Binary::MaxUnsigned | Binary::Greater, _) => format!("{x} > {y} ? {x} : {y}"),
        (Binary::ShiftLeft, _) => format!("{y} < {width} ? {x} << {y} : 0"),
        (Binary::ShiftRightLogical, _) => format!("{y} < {width} ? {x} >> {y} : 0"),
        (Binary::ShiftRightArithmetic, _) => {
            format!("({signed}){x} >> ({y} < {width} ? {y} : {})", width - 1)
        }
        (Binary::Pow, _) => format!("pow{f}({x}, {y})"),
        (Binary::Atan2, _) => format!("atan2{f}({x}, {y})"),
    }
}

fn compare(predicate: Predicate, lane: Lane, x: &str, y: &str) -> String {
    let (operator, is_signed) = match predicate {
        Predicate::Eq => ("==", false),
        Predicate::Ne => ("!=", false),
        Predicate::Lt => ("<", !lane.is_float()),
        Predicate::Le => ("<=", !lane.is_float()),
        Predicate::LtUnsigned => ("<", false),
        Predicate::LeUnsigned => ("<=", false),
    };
    let reading = if is_signed { format!("({})", signed_type(lane)) } else { String::new() };
    format!("{reading}{x} {operator} {reading}{y}")
}

pub fn cast(op: Cast, from: Lane, to: Lane, x: &str) -> String {
    let target = lane_type(to);
    match (op, to) {
        _ if from == to => x.into(),
        (Cast::Bits, Lane::F32) => format!("__uint_as_float({x})"),
        (Cast::Bits, Lane::F64) => format!("__longlong_as_double({x})"),
        (Cast::Bits, Lane::I64) => format!("(u64)__double_as_longlong({x})"),
        (Cast::Bits, _) => format!("__float_as_uint({x})"),
        (Cast::FromHalf, _) => format!("from_f16({x})"),
        (Cast::ToHalf, _) => format!("to_f16({x})"),
        (_, Lane::I32 | Lane::I64) if from.is_float() => saturate(op == Cast::Signed, from, to, x),
        (Cast::Signed, _) if !from.is_float() => format!("({target})({}){x}", signed_type(from)),
        _ => format!("({target}){x}"),
    }
}

/// A float as an integer.
fn saturate(is_signed: bool, from: Lane, to: Lane, x: &str) -> String {
    let greatest = to.mask() >> u32::from(is_signed);
    let limit = constant(from, from.nearest(greatest as f64 + 1.0));
    let (target, signed) = (lane_type(to), signed_type(to));
    let below = match is_signed {
        true => {
            let least = constant(to, greatest + 1);
            format!("{x} > -{limit} ? ({target})({signed}){x} : {x} == {x} ? {least} : 0")
        }
        false => format!("{x} > 0 ? ({target}){x} : 0"),
    };
    format!("{x} >= {limit} ? {} : {below}", constant(to, greatest))
}
