//! The attributes of the three dialects, in the forms that their text is read into.

use std::rc::Rc;

use super::Decoder;
use super::bytes::Bytes;
use super::file::{Encoding, Entry};
use super::types::Kind;
use crate::diagnostic::{Result, bail};
use crate::numeric::{to_f64, to_integer};
use crate::read::attribute::{Attribute, Attributes};
use crate::read::dense::{elided, from_raw_bytes};
use crate::{ElementType, Type};

/// The codes of VHLO's attributes.
pub(super) mod vhlo {
    pub const ARRAY: u64 = 1;
    pub const BOOLEAN: u64 = 2;
    pub const COMPARISON_DIRECTION: u64 = 3;
    pub const COMPARISON_TYPE: u64 = 4;
    pub const DICTIONARY: u64 = 6;
    pub const FFT_TYPE: u64 = 7;
    pub const FLOAT: u64 = 8;
    pub const INTEGER: u64 = 9;
    pub const RNG_ALGORITHM: u64 = 12;
    pub const RNG_DISTRIBUTION: u64 = 13;
    pub const STRING: u64 = 14;
    pub const TENSOR: u64 = 15;
    pub const TRANSPOSE: u64 = 16;
    pub const TYPE: u64 = 17;
    pub const SUB_AXIS: u64 = 21;
    pub const AXIS_REFERENCE: u64 = 22;
    pub const MESH_GROUPS: u64 = 23;
    pub const MESH_AXIS: u64 = 24;
    pub const MESH: u64 = 25;
}

/// The codes of the builtin attributes.
mod builtin {
    pub const ARRAY: u64 = 0;
    pub const DICTIONARY: u64 = 1;
    pub const STRING: u64 = 2;
    pub const TYPED_STRING: u64 = 3;
    pub const SYMBOL: u64 = 4;
    pub const TYPE: u64 = 6;
    pub const UNIT: u64 = 7;
    pub const INTEGER: u64 = 8;
    pub const FLOAT: u64 = 9;
    pub const RESOURCE: u64 = 16;
    pub const DENSE: u64 = 18;
}

/// The codes of Shardy's attributes.
mod shardy {
    pub const MANUAL_AXES: u64 = 0;
    pub const MESH_AXIS: u64 = 1;
    pub const MESH: u64 = 2;
    pub const SUB_AXIS: u64 = 3;
    pub const AXIS_REFERENCE: u64 = 4;
    pub const CUT: u64 = 5;
    pub const SHARDING: u64 = 6;
    pub const SHARDINGS: u64 = 7;
    pub const UNREDUCED_SHARDING: u64 = 15;
    pub const UNREDUCED_SHARDINGS: u64 = 16;
    pub const SHARDING_WITH_REDUCTION: u64 = 17;
}

impl<'t> Decoder<'_, 't> {
    /// Reads the index of an attribute.
    pub(super) fn attribute(&mut self, bytes: &mut Bytes<'t>) -> Result<Attribute<'t>> {
        let index = bytes.index()?;
        self.attribute_at(index, bytes)
    }

    pub(super) fn attribute_at(
        &mut self,
        index: usize,
        place: &Bytes<'t>,
    ) -> Result<Attribute<'t>> {
        let Entry { encoding, mut bytes } = *place.look_up(&self.file.attributes, index)?;
        self.step(bytes.rest().len() / 16)?;
        if let Some(constant) = &self.constants[index] {
            return Ok(Attribute::Alias(constant.clone()));
        }
        let attribute = self.nested(|this| match encoding {
            Encoding::Vhlo => this.vhlo(&mut bytes),
            Encoding::Builtin => this.builtin(&mut bytes),
            Encoding::Shardy => this.shardy(&mut bytes),
            Encoding::Stablehlo | Encoding::Text | Encoding::Unknown => Ok(Attribute::Opaque),
        })?;
        Ok(match attribute {
            Attribute::Dense(_) => {
                Attribute::Alias(self.constants[index].insert(Rc::new(attribute)).clone())
            }
            other => other,
        })
    }

    /// Reads the index of the attribute `name`. For some names, a plain value means more.
    pub(super) fn named(&mut self, name: &str, bytes: &mut Bytes<'t>) -> Result<Attribute<'t>> {
        let mut again = *bytes;
        Ok(match (self.attribute(bytes)?, name) {
            (callee, "callee" | "decomposition") => self.symbol(callee),
            (Attribute::List(callees), "called_computations") => {
                Attribute::List(callees.into_iter().map(|callee| self.symbol(callee)).collect())
            }
            (Attribute::Fields(fields, _), "backend_config" | "mhlo.backend_config") => {
                Attribute::Fields(fields, self.spelling(&mut again)?.into())
            }
            (value, _) => value,
        })
    }

    fn symbol(&mut self, name: Attribute<'t>) -> Attribute<'t> {
        match name {
            Attribute::Bytes(name) => {
                Attribute::Symbol(self.assembly.intern(String::from_utf8_lossy(name)))
            }
            other => other,
        }
    }

    fn vhlo(&mut self, bytes: &mut Bytes<'t>) -> Result<Attribute<'t>> {
        use vhlo::*;
        let member = |bytes: &mut Bytes<'t>, names: &[&'static str]| {
            bytes.pick(names).map(|name| Attribute::Word(name))
        };
        match bytes.number()? {
            ARRAY => self.list(bytes),
            BOOLEAN => Ok(Attribute::Integer((bytes.number()? != 0).into())),
            DICTIONARY => self.dictionary(bytes),
            FLOAT | INTEGER => self.number(bytes),
            STRING => self.string(bytes),
            TENSOR => self.dense(bytes, |_, bytes| bytes.blob()),
            TYPE => self.type_attribute(bytes),

            COMPARISON_DIRECTION => member(bytes, &["EQ", "NE", "GE", "GT", "LE", "LT"]),
            COMPARISON_TYPE => {
                member(bytes, &["NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"])
            }
            FFT_TYPE => member(bytes, &["FFT", "IFFT", "RFFT", "IRFFT"]),
            RNG_ALGORITHM => member(bytes, &["DEFAULT", "THREE_FRY", "PHILOX"]),
            RNG_DISTRIBUTION => member(bytes, &["INVALID", "UNIFORM", "NORMAL"]),
            TRANSPOSE => {
                member(bytes, &["TRANSPOSE_INVALID", "NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"])
            }

            SUB_AXIS => Ok(Attribute::List(vec![integer(bytes)?, integer(bytes)?])),
            AXIS_REFERENCE => {
                let name = self.attribute(bytes)?;
                let part = (bytes.number()? != 0).then(|| bytes.index()).transpose()?;
                self.with_optional(("name", name), "sub_axis_info", part, bytes)
            }
            MESH_GROUPS => Ok(Attribute::structure([
                ("mesh", self.attribute(bytes)?),
                ("axes", self.attribute(bytes)?),
            ])),
            MESH_AXIS => Ok(Attribute::structure([
                ("name", self.attribute(bytes)?),
                ("size", integer(bytes)?),
            ])),
            MESH => {
                let (axes, ids) = (self.attribute(bytes)?, bytes.optional()?);
                self.with_optional(("axes", axes), "device_ids", ids, bytes)
            }
            _ => Ok(Attribute::Opaque),
        }
    }

    fn builtin(&mut self, bytes: &mut Bytes<'t>) -> Result<Attribute<'t>> {
        use builtin::*;
        match bytes.number()? {
            ARRAY => self.list(bytes),
            DICTIONARY => self.dictionary(bytes),
            STRING | TYPED_STRING => self.string(bytes),
            SYMBOL => self.attribute(bytes).map(|name| self.symbol(name)),
            TYPE => self.type_attribute(bytes),
            UNIT => Ok(Attribute::Integer(1)),
            INTEGER | FLOAT => self.number(bytes),
            DENSE => self.dense(bytes, |_, bytes| bytes.blob()),
            RESOURCE => self.dense(bytes, |this, bytes| {
                let mut resource = *bytes.pick(&this.file.resources)?;
                if resource.rest().is_empty() {
                    return Err(elided());
                }
                let (alignment, size) = (resource.index()?, resource.index()?);
                resource.aligned(size, alignment)
            }),
            _ => Ok(Attribute::Opaque),
        }
    }

    fn shardy(&mut self, bytes: &mut Bytes<'t>) -> Result<Attribute<'t>> {
        use shardy::*;
        match bytes.number()? {
            MANUAL_AXES => {
                let count = bytes.count()?;
                let axis = |_| Ok(Attribute::structure([("name", self.attribute(bytes)?)]));
                (0..count).map(axis).collect::<Result<_>>().map(Attribute::List)
            }
            MESH_AXIS => {
                Ok(Attribute::structure([("name", self.string(bytes)?), ("size", integer(bytes)?)]))
            }
            MESH => {
                let (axes, count) = (self.list(bytes)?, bytes.count()?);
                self.step(16 * count)?;
                let ids = (0..count).map(|_| integer(bytes)).collect::<Result<_>>()?;
                Ok(Attribute::structure([("axes", axes), ("device_ids", Attribute::List(ids))]))
            }
            SUB_AXIS => Ok(Attribute::List(vec![integer(bytes)?, integer(bytes)?])),
            AXIS_REFERENCE => {
                let (name, part) = (self.string(bytes)?, bytes.optional()?);
                self.with_optional(("name", name), "sub_axis_info", part, bytes)
            }
            CUT => {
                let (axes, is_closed) = (self.list(bytes)?, bytes.byte()? != 0);
                Ok(Attribute::structure([
                    ("axes", axes),
                    ("is_open", Attribute::Integer((!is_closed).into())),
                ]))
            }
            code @ (SHARDING | UNREDUCED_SHARDING | SHARDING_WITH_REDUCTION) => {
                let mut fields = Attributes::default();
                fields.push("mesh", self.attribute(bytes)?);
                fields.push("cuts", self.list(bytes)?);
                fields.push("replicated", self.list(bytes)?);
                if code != SHARDING {
                    fields.push("unreduced", self.list(bytes)?);
                }
                if code == SHARDING_WITH_REDUCTION {
                    let reduction = bytes.signed()? as usize;
                    fields.push(
                        "reduction",
                        Attribute::Word(bytes.look_up(&["sum", "max", "min"], reduction)?),
                    );
                }
                Ok(fields.into())
            }
            SHARDINGS | UNREDUCED_SHARDINGS => self.list(bytes),
            _ => Ok(Attribute::Opaque),
        }
    }

    /// A structure of one field, and of a second if there is an index for it.
    fn with_optional(
        &mut self,
        first: (&'t str, Attribute<'t>),
        name: &'t str,
        index: Option<usize>,
        place: &Bytes<'t>,
    ) -> Result<Attribute<'t>> {
        Ok(match index {
            Some(index) => Attribute::structure([first, (name, self.attribute_at(index, place)?)]),
            None => Attribute::structure([first]),
        })
    }

    fn list(&mut self, bytes: &mut Bytes<'t>) -> Result<Attribute<'t>> {
        (0..bytes.count()?)
            .map(|_| self.attribute(bytes))
            .collect::<Result<_>>()
            .map(Attribute::List)
    }

    fn dictionary(&mut self, bytes: &mut Bytes<'t>) -> Result<Attribute<'t>> {
        let mut fields = Attributes::default();
        for _ in 0..bytes.count()? {
            let Attribute::Bytes(name) = self.attribute(bytes)? else {
                return Err(bytes.damaged("an attribute's name is not a string"));
            };
            let name = bytes.text(name)?;
            fields.push(name, self.named(name, bytes)?);
        }
        Ok(fields.into())
    }

    fn string(&mut self, bytes: &mut Bytes<'t>) -> Result<Attribute<'t>> {
        let string = *bytes.pick(&self.file.strings)?;
        self.step(string.len()).map(|()| Attribute::Bytes(string))
    }

    /// Reads a type, and the bits of a number of that type.
    pub(super) fn scalar(&self, bytes: &mut Bytes<'t>) -> Result<Option<(ElementType, u64)>> {
        let Ok((Kind::Real(element), _)) = self.kind(bytes) else { return Ok(None) };
        let bits = if element.bits() <= 8 { bytes.byte()?.into() } else { bytes.signed()? as u64 };
        Ok(Some((element, bits & (u64::MAX >> (64 - element.bits())))))
    }

    fn number(&self, bytes: &mut Bytes<'t>) -> Result<Attribute<'t>> {
        Ok(match self.scalar(bytes)? {
            Some((element, bits)) if element.is_float() => Attribute::Float(to_f64(element, bits)),
            Some((element, bits)) => {
                to_integer(element, bits).try_into().map_or(Attribute::Opaque, Attribute::Integer)
            }
            None => Attribute::Opaque,
        })
    }

    fn dense(
        &mut self,
        bytes: &mut Bytes<'t>,
        data: fn(&Self, &mut Bytes<'t>) -> Result<Bytes<'t>>,
    ) -> Result<Attribute<'t>> {
        let shape = match self.value_type(bytes)? {
            Type::Tensor(shape) if shape.is_static() => shape,
            other => bail!("a constant must be a tensor of known sizes, not {other}"),
        };
        let data = data(self, bytes)?.rest();
        // Many constants may name one resource, and each gets a copy.
        self.step(data.len().saturating_mul(16))?;
        Ok(Attribute::Dense(Box::new(from_raw_bytes(shape, data.into())?)))
    }

    fn type_attribute(&mut self, bytes: &mut Bytes<'t>) -> Result<Attribute<'t>> {
        Ok(match self.kind(bytes) {
            Ok((Kind::Real(element), _)) => Attribute::Word(element.name()),
            Ok((Kind::Tf32, _)) => Attribute::Word("tf32"),
            Ok((Kind::Function, mut signature)) => {
                self.types(&mut signature)?;
                Attribute::Signature(Box::new(self.types(&mut signature)?))
            }
            _ => Attribute::Opaque,
        })
    }
}

fn integer<'t>(bytes: &mut Bytes<'_>) -> Result<Attribute<'t>> {
    bytes.signed().map(Attribute::Integer)
}
