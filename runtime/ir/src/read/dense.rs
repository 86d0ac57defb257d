//! The values of constants.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use super::Reader;
use super::cursor::{Cursor, hex_byte};
use crate::diagnostic::{Result, bail, ensure};
use crate::numeric::from_f64;
use crate::{Diagnostic, ElementClass, ElementType, Literal, Shape, Type};

impl<'t> Reader<'t> {
    /// Reads what follows `dense`: `<values> : type`.
    pub(super) fn dense(&mut self) -> Result<Literal> {
        // The values mean nothing without the type, so that is read first.
        let values = self.cursor.clone();
        self.cursor.skip_group()?;
        let shape = self.constant_type()?;
        let after = std::mem::replace(&mut self.cursor, values);
        let literal = dense_values(&mut self.cursor, shape)?;
        self.cursor = after;
        Ok(literal)
    }

    /// Reads what follows `dense_resource`: `<name> : type`.
    pub(super) fn dense_resource(&mut self) -> Result<Literal> {
        self.cursor.expect(b'<')?;
        let name = resource_name(&mut self.cursor)?;
        let resources = self.resources.get_or_insert_with(|| index_resources(self.cursor.rest()));
        // The data starts with four bytes that give its alignment.
        let Some(digits) = resources.get(name).and_then(|data| data.get("0x".len() + 8..)) else {
            return Err(elided());
        };
        self.cursor.expect(b'>')?;
        let shape = self.constant_type()?;
        hexadecimal(digits, shape)
    }

    fn constant_type(&mut self) -> Result<Shape> {
        self.cursor.expect(b':')?;
        match self.value_type()? {
            Type::Tensor(shape) if shape.is_static() => Ok(shape),
            other => bail!("a constant must be a tensor of known sizes, not {other}"),
        }
    }
}

fn literal(shape: Shape, bytes: &[u8]) -> Literal {
    let bytes = if shape.element_count() == 0 { &[] } else { bytes };
    Literal::new(shape, bytes)
}

pub(super) fn elided() -> Diagnostic {
    Diagnostic::invalid(
        "this constant's values were elided when the program was printed; print it again without \
         `large_elements_limit` or `--mlir-elide-elementsattrs-if-larger`, as \
         `jax.jit(f).lower(*args).as_text()` does",
    )
}

fn resource_name<'t>(cursor: &mut Cursor<'t>) -> Result<&'t str> {
    if cursor.peek() == b'"' { cursor.raw_string() } else { cursor.word("a resource's name") }
}

/// Finds each `name: "0x..."` in the `{-# ... #-}` that ends a file.
fn index_resources(text: &str) -> FxHashMap<&str, &str> {
    let mut resources = FxHashMap::default();
    let mut cursor = Cursor::new(text.rsplit_once("{-#").map_or("", |(_, section)| section));
    while let Ok(name) = resource_name(&mut cursor) {
        cursor.eat(b':');
        if let Ok(data) = cursor.raw_string() {
            resources.insert(name, data);
        }
        while cursor.eat(b'{') || cursor.eat(b'}') || cursor.eat(b',') {}
    }
    resources
}

fn dense_values(cursor: &mut Cursor<'_>, shape: Shape) -> Result<Literal> {
    cursor.expect(b'<')?;
    let mut bytes = Vec::new();
    match cursor.peek() {
        b'>' => {
            ensure!(shape.element_count() == 0, "a constant of type {shape} has no values");
        }
        b'"' => {
            let Some(digits) = cursor.raw_string()?.strip_prefix("0x") else {
                bail!("a constant's string must start with `0x`")
            };
            let literal = hexadecimal(digits, shape)?;
            return cursor.expect(b'>').map(|()| literal);
        }
        b'[' => nested_values(cursor, &shape, 0, &mut bytes)?,
        _ => element(cursor, shape.element(), &mut bytes)?,
    }
    cursor.expect(b'>')?;
    Ok(literal(shape, &bytes))
}

fn nested_values(
    cursor: &mut Cursor<'_>,
    shape: &Shape,
    axis: usize,
    bytes: &mut Vec<u8>,
) -> Result<()> {
    let Some(&size) = shape.dims().get(axis) else {
        ensure!(cursor.peek() != b'[', "these values nest deeper than the axes of {shape}");
        return element(cursor, shape.element(), bytes);
    };
    cursor.expect(b'[')?;
    let mut count = 0;
    while cursor.peek() != b']' {
        nested_values(cursor, shape, axis + 1, bytes)?;
        count += 1;
        if !cursor.eat(b',') {
            break;
        }
    }
    ensure!(
        count == size || cursor.peek() != b']',
        "axis {axis} of {shape} needs {size} values, but has {count}"
    );
    cursor.expect(b']')
}

fn element(cursor: &mut Cursor<'_>, element: ElementType, bytes: &mut Vec<u8>) -> Result<()> {
    if !element.is_complex() {
        return real_number(cursor, element, bytes);
    }
    cursor.expect(b'(')?;
    real_number(cursor, element.real_part(), bytes)?;
    cursor.expect(b',')?;
    real_number(cursor, element.real_part(), bytes)?;
    cursor.expect(b')')
}

fn real_number(cursor: &mut Cursor<'_>, element: ElementType, bytes: &mut Vec<u8>) -> Result<()> {
    let start = cursor.clone();
    let text = cursor.number()?;
    let Some(bits) = number_bits(text, element) else {
        *cursor = start;
        return Err(if text == "..." {
            elided()
        } else {
            cursor.unexpected(&format!("a value of type {element}"))
        });
    };
    bytes.extend_from_slice(&bits.to_le_bytes()[..element.size()]);
    Ok(())
}

fn number_bits(text: &str, element: ElementType) -> Option<u64> {
    let count = 1_i128 << element.bits();
    let (value, least) = match (element.class(), text) {
        (ElementClass::Pred, "true") => (1, 0),
        (ElementClass::Pred, "false") => (0, 0),
        (ElementClass::Float, _) if !text.starts_with("0x") => {
            return text.parse().ok().map(|value| from_f64(element, value));
        }
        // `i8` has no sign in MLIR, so -1 and 255 are both values of it.
        (ElementClass::Signed, _) => (integer(text)?, -count / 2),
        _ => (integer(text)?, 0),
    };
    (least..count).contains(&value).then_some((value & (count - 1)) as u64)
}

/// The value of a decimal or hexadecimal integer.
pub(super) fn integer(text: &str) -> Option<i128> {
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
    let magnitude = match digits.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => digits.parse(),
    };
    Some(sign * i128::from(magnitude.ok()?))
}

fn hexadecimal(digits: &str, shape: Shape) -> Result<Literal> {
    let (pairs, odd) = digits.as_bytes().as_chunks();
    // Not `all`: without an early exit the loop is vectorized.
    let valid =
        digits.bytes().fold(odd.is_empty(), |valid, digit| valid & digit.is_ascii_hexdigit());
    ensure!(valid, "a constant's string must hold pairs of hexadecimal digits");
    from_raw_bytes(shape, pairs.iter().map(|&[high, low]| hex_byte(high, low)).collect())
}

/// A constant from MLIR's bytes for every element, or for one that stands for all.
pub(super) fn from_raw_bytes(shape: Shape, mut bytes: Cow<'_, [u8]>) -> Result<Literal> {
    let (element, count) = (shape.element(), shape.element_count());
    if element == ElementType::Pred && bytes.len() != count && bytes.len() == count.div_ceil(8) {
        // Bytecode and older printers pack eight booleans into a byte.
        bytes = (0..count).map(|position| (bytes[position / 8] >> (position % 8)) & 1).collect();
    }
    ensure!(
        bytes.len() == shape.byte_size() || bytes.len() == element.size(),
        "a constant of type {shape} needs {} bytes, but has {}",
        shape.byte_size(),
        bytes.len()
    );
    match element.bits() {
        1 => bytes.to_mut().iter_mut().for_each(|byte| *byte = u8::from(*byte != 0)),
        bits @ ..8 => bytes.to_mut().iter_mut().for_each(|byte| *byte &= (1 << bits) - 1),
        _ => {}
    }
    Ok(literal(shape, &bytes))
}
