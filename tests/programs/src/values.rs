//! Tensors as the text of `// run:` lines, and how close two must be.

use ferrule_ir::numeric::{self, FloatFormat};
use ferrule_ir::{ElementType, Literal, Shape};

/// How far a float, or each part of a complex number, may be from the expected one. Any NaN matches
/// any other, and integers must always be equal.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tolerance {
    /// This many steps between neighbouring floats, where -0 and +0 differ.
    Ulps(u64),
    /// This distance, where -0 and +0 are the same.
    Absolute(f64),
}

/// Says where two tensors of one shape first differ by more than `tolerance`.
pub fn compare(got: &Literal, expected: &Literal, tolerance: Tolerance) -> Result<(), String> {
    if got == expected {
        return Ok(());
    }
    let format = FloatFormat::of(expected.shape().element().real_part());
    let matches = |&position: &usize| {
        got.bits_at(position) == expected.bits_at(position)
            || format.is_some_and(|format| {
                [Literal::f64_at, Literal::imaginary_at].iter().all(|part| {
                    close(format, part(got, position), part(expected, position), tolerance)
                }) && got.bits_at(position) >> 1 >> (got.shape().element().bits() - 1) == 0
            })
    };
    let mut wrong = (0..expected.shape().element_count()).filter(|position| !matches(position));
    let Some(first) = wrong.next() else { return Ok(()) };
    Err(format!(
        "element {first} of {} is {}, not {} within {tolerance:?}; {} more are wrong",
        expected.shape(),
        element_text(got, first),
        element_text(expected, first),
        wrong.count(),
    ))
}

fn close(format: FloatFormat, got: f64, expected: f64, tolerance: Tolerance) -> bool {
    if !got.is_finite() || !expected.is_finite() {
        return got == expected || got.is_nan() && expected.is_nan();
    }
    match tolerance {
        Tolerance::Absolute(distance) => (got - expected).abs() <= distance,
        Tolerance::Ulps(steps) => format.encode(got).abs_diff(format.encode(expected)) <= steps,
    }
}

fn element_text(literal: &Literal, position: usize) -> String {
    match literal.shape().element() {
        element if element.is_complex() => {
            format!("({:?}, {:?})", literal.f64_at(position), literal.imaginary_at(position))
        }
        element if element.is_float() => format!("{:?}", literal.f64_at(position)),
        _ => literal.integer_at(position).to_string(),
    }
}

/// The text that [`parse_list`] reads.
pub fn list_text(literals: &[Literal]) -> String {
    let tensor = |literal: &Literal| {
        let elements = (0..literal.shape().element_count()).map(|i| element_text(literal, i));
        format!("[{}]", elements.collect::<Vec<_>>().join(", "))
    };
    literals.iter().map(tensor).collect::<Vec<_>>().join(", ")
}

/// Reads tensors of these shapes from a list with commas. Brackets inside a tensor are for the eye.
pub fn parse_list(text: &str, shapes: &[Shape]) -> Result<Vec<Literal>, String> {
    let mut depth = 0;
    let items = text.split(|c| {
        depth += i32::from("[(".contains(c)) - i32::from("])".contains(c));
        c == ',' && depth == 0
    });
    let items: Vec<_> = items.filter(|item| !item.trim().is_empty()).collect();
    if items.len() != shapes.len() {
        return Err(format!("{} tensors are given for {}", items.len(), shapes.len()));
    }
    items.iter().zip(shapes).map(|(item, shape)| parse_tensor(item, shape)).collect()
}

fn parse_tensor(text: &str, shape: &Shape) -> Result<Literal, String> {
    let element = shape.element();
    let words = text.split(|c| "[](), ".contains(c)).filter(|word| !word.is_empty());
    let parts = words.map(|word| {
        parse_number(word, element.real_part()).ok_or_else(|| format!("{word} is no {element}"))
    });
    let parts = parts.collect::<Result<Vec<_>, _>>()?;
    let elements = parts.chunks(if element.is_complex() { 2 } else { 1 }).map(|parts| {
        parts
            .iter()
            .rev()
            .fold(0, |bits, &part| bits << element.real_part().bits() | u128::from(part))
    });
    if ![1, shape.element_count()].contains(&elements.len()) {
        return Err(format!("{} elements are given for {shape}", elements.len()));
    }
    Ok(Literal::from_bits(shape.clone(), elements))
}

fn parse_number(word: &str, element: ElementType) -> Option<u64> {
    if let Some(digits) = word.strip_prefix("0x") {
        return u64::from_str_radix(digits, 16).ok();
    }
    if let Some(format) = FloatFormat::of(element) {
        return Some(match word {
            "max" => format.max_finite(),
            "-max" => format.max_finite() | format.sign_mask(),
            "tiny" => 1,
            "-tiny" => 1 | format.sign_mask(),
            _ => format.encode(word.parse().ok()?),
        });
    }
    let value = match word {
        "min" => *numeric::integer_range(element).start(),
        "max" => *numeric::integer_range(element).end(),
        "bits" => element.bits().into(),
        _ => word.parse().ok()?,
    };
    Some(numeric::from_integer(element, value))
}
