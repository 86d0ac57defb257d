//! Prints constants so that they read back with the same bits.

use std::fmt::{self, Display, Formatter};

use crate::numeric::{from_f64, to_f64, to_integer};
use crate::{ElementClass, ElementType, Literal};

/// Larger constants are printed in hexadecimal, as MLIR prints them.
const MOST_DECIMAL_ELEMENTS: usize = 100;

impl Display for Literal {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (element, count) = (self.shape().element(), self.shape().element_count());
        f.write_str("dense<")?;
        match count {
            0 => {}
            _ if self.is_splat() => write_element(f, self, 0)?,
            // Versions of MLIR disagree on how booleans are packed.
            1..=MOST_DECIMAL_ELEMENTS => write_nested(f, self, self.shape().dims(), &mut 0)?,
            _ if element == ElementType::Pred => {
                write_nested(f, self, self.shape().dims(), &mut 0)?
            }
            _ => write_hexadecimal(f, self.bytes())?,
        }
        write!(f, "> : {}", self.shape())
    }
}

fn write_hexadecimal(f: &mut Formatter<'_>, bytes: &[u8]) -> fmt::Result {
    let digit = |nibble: u8| b"0123456789ABCDEF"[usize::from(nibble)] as char;
    f.write_str("\"0x")?;
    for chunk in bytes.chunks(4096) {
        let digits = chunk.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]);
        f.write_str(&digits.collect::<String>())?;
    }
    f.write_str("\"")
}

fn write_nested(
    f: &mut Formatter<'_>,
    literal: &Literal,
    dims: &[usize],
    position: &mut usize,
) -> fmt::Result {
    let [size, inner @ ..] = dims else {
        *position += 1;
        return write_element(f, literal, *position - 1);
    };
    for index in 0..*size {
        f.write_str(if index == 0 { "[" } else { ", " })?;
        write_nested(f, literal, inner, position)?;
    }
    f.write_str("]")
}

fn write_element(f: &mut Formatter<'_>, literal: &Literal, position: usize) -> fmt::Result {
    let (element, bits) = (literal.shape().element(), literal.bits_at(position));
    match element.class() {
        ElementClass::Pred => write!(f, "{}", bits != 0),
        ElementClass::Signed | ElementClass::Unsigned => {
            write!(f, "{}", to_integer(element, bits as u64))
        }
        ElementClass::Float => f.write_str(&float(element, bits as u64)),
        ElementClass::Complex => {
            let part = element.real_part();
            write!(
                f,
                "({}, {})",
                float(part, bits as u64),
                float(part, (bits >> part.bits()) as u64)
            )
        }
    }
}

/// A float in decimal if that is exact, and otherwise its bits. Bits above its width are ignored.
pub(crate) fn float(element: ElementType, bits: u64) -> String {
    let bits = bits & (u64::MAX >> (64 - element.bits()));
    let value = to_f64(element, bits);
    let mut text = if element == ElementType::F64 {
        format!("{value:?}")
    } else {
        format!("{:?}", value as f32)
    };
    // MLIR reads `1e10` as an integer and a word.
    if !text.contains('.') {
        text = text.replace('e', ".0e");
    }
    if value.is_finite() && text.parse().is_ok_and(|read| from_f64(element, read) == bits) {
        return text;
    }
    format!("0x{bits:0width$X}", width = 2 * element.size())
}
