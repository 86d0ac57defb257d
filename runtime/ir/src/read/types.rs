//! Types and signatures.

use super::Reader;
use crate::diagnostic::{Result, bail};
use crate::limits::check_shape;
use crate::{DYNAMIC, Diagnostic, Dims, ElementType, Shape, Type, Types};

impl Reader<'_> {
    pub(super) fn value_type(&mut self) -> Result<Type> {
        if let Some((shape, length)) = plain_tensor_type(self.cursor.rest()) {
            self.cursor.advance(length);
            return Ok(Type::Tensor(shape));
        }
        if self.cursor.eat_word("tensor") {
            return self.tensor_type().map(Type::Tensor);
        }
        if self.cursor.eat_word("tuple") {
            self.cursor.expect(b'<')?;
            return self
                .nested(|reader| reader.types_until(b'>'))
                .map(|types| Type::Tuple(types.into_vec()));
        }
        if self.cursor.eat_word("memref") {
            return Err(memref());
        }
        match self.cursor.name(b'!', "a type such as `tensor<2x3xf32>`")? {
            "!stablehlo.token" => Ok(Type::Token),
            // Asynchronous ops finish at once, so a future is its value.
            "!stablehlo.future" => {
                self.cursor.expect(b'<')?;
                let value_type = self.nested(Self::value_type)?;
                self.cursor.expect(b'>')?;
                Ok(value_type)
            }
            name => match self.type_aliases.get(name) {
                Some(aliased) => Ok(aliased.clone()),
                None => Err(unknown_type(name)),
            },
        }
    }

    fn tensor_type(&mut self) -> Result<Shape> {
        self.cursor.expect(b'<')?;
        let mut dims = Dims::new();
        loop {
            match self.cursor.peek() {
                b'0'..=b'9' => dims.push(self.cursor.size()?),
                b'?' => {
                    self.cursor.advance(1);
                    dims.push(DYNAMIC);
                }
                b'*' => return Err(unranked()),
                _ => break,
            }
            self.cursor.expect(b'x')?;
        }
        let shape = Shape::new(self.element_type()?, &dims);
        if self.cursor.peek() == b',' {
            return Err(encoded());
        }
        check_shape(&shape)?;
        self.cursor.expect(b'>')?;
        Ok(shape)
    }

    fn element_type(&mut self) -> Result<ElementType> {
        if self.cursor.peek() == b'!' {
            return Err(unknown_type(self.cursor.name(b'!', "a type")?));
        }
        let name = self.cursor.word("an element type")?;
        if name != "complex" {
            return real_element(name).ok_or_else(|| unknown_type(name));
        }
        self.cursor.expect(b'<')?;
        let element = match self.cursor.word("`f32` or `f64`")? {
            "f32" => ElementType::C64,
            "f64" => ElementType::C128,
            part => bail!("complex numbers have parts of f32 or f64, not {part}"),
        };
        self.cursor.expect(b'>')?;
        Ok(element)
    }

    pub(super) fn types_until(&mut self, close: u8) -> Result<Types> {
        let mut types = Types::new();
        self.list(close, |reader| reader.value_type().map(|item| types.push(item)))?;
        Ok(types)
    }

    /// One or more types with commas between them.
    pub(super) fn bare_types(&mut self) -> Result<Types> {
        let mut types = Types::from_buf([self.value_type()?]);
        while self.cursor.eat(b',') {
            types.push(self.value_type()?);
        }
        Ok(types)
    }

    /// `-> T` or `-> (T, U)`.
    pub(super) fn arrow_and_results(&mut self) -> Result<Types> {
        if !self.cursor.eat_text("->") {
            return Err(self.cursor.unexpected("`->`"));
        }
        if self.cursor.eat(b'(') { self.types_until(b')') } else { Ok([self.value_type()?].into()) }
    }
}

/// Half of a program is types such as `tensor<2x3xf32>`. This reads one in a single loop, and gives
/// its length. It leaves anything unusual, and every error, to the general code.
fn plain_tensor_type(text: &str) -> Option<(Shape, usize)> {
    const PREFIX: &str = "tensor<";
    let inner = text.strip_prefix(PREFIX)?;
    let (mut dims, mut rank, mut start) = ([0_usize; 8], 0, 0);
    for (at, byte) in inner.bytes().enumerate() {
        match byte {
            b'0'..=b'9' if at - start < 9 => {
                dims[rank] = dims[rank] * 10 + usize::from(byte - b'0')
            }
            b'x' if at > start && rank + 1 < dims.len() => (rank, start) = (rank + 1, at + 1),
            _ => break,
        }
    }
    let name = &inner[start..];
    let length = name.bytes().take(16).position(|byte| byte == b'>')?;
    let shape = Shape::new(real_element(&name[..length])?, &dims[..rank]);
    check_shape(&shape).ok()?;
    Some((shape, PREFIX.len() + start + length + 1))
}

/// The element type with this name, unless it is complex.
pub(super) fn real_element(name: &str) -> Option<ElementType> {
    match name {
        "f32" => Some(ElementType::F32),
        "i32" => Some(ElementType::S32),
        "index" => Some(ElementType::S64),
        _ => {
            // The specification writes `si32` for the text's `i32`.
            let name = if name.starts_with("si") { &name[1..] } else { name };
            ElementType::ALL.iter().copied().find(|element| element.name() == name)
        }
    }
}

pub(super) fn memref() -> Diagnostic {
    Diagnostic::unsupported("memref types are not supported; use tensors")
}

pub(super) fn unranked() -> Diagnostic {
    Diagnostic::unsupported("unranked tensors are not supported")
}

pub(super) fn encoded() -> Diagnostic {
    Diagnostic::unsupported(
        "tensors with an encoding (bounded sizes or sparsity) are not supported",
    )
}

pub(super) fn unknown_type(name: &str) -> Diagnostic {
    if name.starts_with("!quant.") {
        quantized(name)
    } else {
        Diagnostic::unsupported(format!("unknown type `{name}`"))
    }
}

pub(super) fn quantized(name: &str) -> Diagnostic {
    Diagnostic::unsupported(format!(
        "quantized types (`{name}`) are not supported; export the model with plain integer or \
         float tensors, or run StableHLO's `stablehlo-legalize-quant-to-math` pass on it"
    ))
}
