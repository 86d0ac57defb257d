//! The types of VHLO, and the builtin ones that Shardy's ops use.

use super::Decoder;
use super::bytes::Bytes;
use super::file::{Encoding, Entry};
use crate::ElementType::{self, *};
use crate::diagnostic::{Result, bail};
use crate::limits::check_shape;
use crate::read::types::{self as refuse, real_element};
use crate::{DYNAMIC, Diagnostic, Dims, Shape, Type, Types};

/// What an entry among the types is. The bytes that follow its code say the rest.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Real(ElementType),
    /// Only a `dot_general`'s algorithm can name it.
    Tf32,
    Complex,
    Tensor,
    Token,
    Tuple,
    Future,
    Function,
    /// Stands for an attribute that is left out.
    None,
}

/// The kind of a type, and the bytes after its code.
pub(super) fn kind(entry: Entry<'_>) -> Result<(Kind, Bytes<'_>)> {
    let Entry { encoding, mut bytes } = entry;
    let kind = match encoding {
        Encoding::Vhlo => vhlo(bytes.number()?)?,
        Encoding::Builtin => builtin(&mut bytes)?,
        Encoding::Stablehlo => (bytes.number()? == 0).then_some(Kind::Token),
        // Older writers have no codes for the narrow floats.
        Encoding::Text if bytes.rest().len() < 32 => {
            let name = bytes.text(bytes.rest())?.trim_end_matches('\0');
            Some(Kind::Real(real_element(name).ok_or_else(|| refuse::unknown_type(name))?))
        }
        Encoding::Text | Encoding::Shardy | Encoding::Unknown => None,
    };
    match kind {
        Some(kind) => Ok((kind, bytes)),
        None => {
            Err(Diagnostic::unsupported("the program has a type that is not part of StableHLO"))
        }
    }
}

fn vhlo(code: u64) -> Result<Option<Kind>> {
    let element = match code {
        0 => Pred,
        2..=7 => [BF16, F16, F32, F64, F8E4M3FN, F8E5M2][code as usize - 2],
        9..=19 => [S64, S4, S8, S16, S32, S64, U4, U8, U16, U32, U64][code as usize - 9],
        27..=29 => [F8E4M3FNUZ, F8E5M2FNUZ, F8E4M3B11FNUZ][code as usize - 27],
        31 => S2,
        32 => U2,
        35..=40 => [F8E4M3, F8E3M4, F4E2M1FN, F6E2M3FN, F6E3M2FN, F8E8M0FNU][code as usize - 35],
        1 => return Ok(Some(Kind::Complex)),
        8 => return Ok(Some(Kind::Function)),
        20 => return Ok(Some(Kind::Tensor)),
        22 => return Ok(Some(Kind::Token)),
        23 => return Ok(Some(Kind::Tuple)),
        33 => return Ok(Some(Kind::None)),
        34 => return Ok(Some(Kind::Tf32)),
        42 => return Ok(Some(Kind::Future)),
        21 => return Err(refuse::encoded()),
        24 | 30 => return Err(refuse::quantized("!quant.uniform")),
        25 => return Err(refuse::unranked()),
        41 => return Err(refuse::memref()),
        _ => return Ok(None),
    };
    Ok(Some(Kind::Real(element)))
}

fn builtin(bytes: &mut Bytes<'_>) -> Result<Option<Kind>> {
    const NARROW: [ElementType; 11] = [
        F8E5M2,
        F8E4M3,
        F8E4M3FN,
        F8E5M2FNUZ,
        F8E4M3FNUZ,
        F8E4M3B11FNUZ,
        F8E3M4,
        F4E2M1FN,
        F6E2M3FN,
        F6E3M2FN,
        F8E8M0FNU,
    ];
    Ok(Some(match bytes.index()? {
        0 => {
            // The width, over two bits that are 2 if it has no sign.
            let bits = bytes.number()?;
            let name = format!("{}i{}", if bits & 3 == 2 { "u" } else { "" }, bits >> 2);
            Kind::Real(real_element(&name).ok_or_else(|| refuse::unknown_type(&name))?)
        }
        1 => Kind::Real(S64),
        2 => Kind::Function,
        code @ 3..=6 => Kind::Real([BF16, F16, F32, F64][code - 3]),
        9 => Kind::Complex,
        12 => Kind::None,
        13 => Kind::Tensor,
        15 => Kind::Tuple,
        21 => Kind::Tf32,
        code @ 22..=32 => Kind::Real(NARROW[code - 22]),
        10 | 11 | 16 | 17 => return Err(refuse::memref()),
        14 => return Err(refuse::encoded()),
        18 => return Err(refuse::unranked()),
        _ => return Ok(None),
    }))
}

impl<'t> Decoder<'_, 't> {
    /// Reads the index of a type, and gives its kind and the rest of its entry.
    pub(super) fn kind(&self, bytes: &mut Bytes<'t>) -> Result<(Kind, Bytes<'t>)> {
        kind(*bytes.pick(&self.file.types)?)
    }

    /// Reads the index of a value's type.
    pub(super) fn value_type(&mut self, bytes: &mut Bytes<'t>) -> Result<Type> {
        let index = bytes.index()?;
        self.value_type_at(index, bytes)
    }

    pub(super) fn value_type_at(&mut self, index: usize, place: &Bytes<'t>) -> Result<Type> {
        self.step(0)?;
        if let Some(shape) = place.look_up(&self.shapes, index)? {
            return Ok(shape.clone().into());
        }
        let (kind, mut bytes) = kind(self.file.types[index])?;
        match kind {
            Kind::Tensor => {
                let shape = self.shape(&mut bytes)?;
                self.shapes[index] = Some(shape.clone());
                Ok(shape.into())
            }
            Kind::Token => Ok(Type::Token),
            Kind::Tuple => Ok(Type::Tuple(self.nested(|this| this.types(&mut bytes))?.into_vec())),
            // Asynchronous ops finish at once, so a future is its value.
            Kind::Future => match self.nested(|this| this.types(&mut bytes))?.into_inner() {
                Ok([value_type]) => Ok(value_type),
                Err(_) => Err(Diagnostic::unsupported("a future must hold one value")),
            },
            _ => bail!("a value must be a tensor, a tuple or a token"),
        }
    }

    /// Reads a count, and as many indices of types.
    pub(super) fn types(&mut self, bytes: &mut Bytes<'t>) -> Result<Types> {
        let mut types = Types::new();
        for _ in 0..bytes.count()? {
            types.push(self.value_type(bytes)?);
        }
        Ok(types)
    }

    fn shape(&self, bytes: &mut Bytes<'t>) -> Result<Shape> {
        let rank = bytes.count()?;
        let size = |_| match bytes.signed()? {
            i64::MIN => Ok(DYNAMIC),
            size @ 0.. => Ok(size as usize),
            _ => Err(bytes.damaged("a size is negative")),
        };
        let dims = (0..rank).map(size).collect::<Result<Dims>>()?;
        let element = match self.kind(bytes)? {
            (Kind::Real(element), _) => element,
            (Kind::Complex, mut part) => match self.kind(&mut part)?.0 {
                Kind::Real(F32) => C64,
                Kind::Real(F64) => C128,
                _ => bail!("complex numbers have parts of f32 or f64"),
            },
            (Kind::Tf32, _) => return Err(refuse::unknown_type("tf32")),
            _ => bail!("a tensor's elements must be numbers"),
        };
        let shape = Shape::new(element, &dims);
        check_shape(&shape).map(|()| shape)
    }
}
