//! The text of a custom call's dictionary, which is the form in which its target gets it.

use std::fmt::Write;

use super::Decoder;
use super::attributes::vhlo;
use super::bytes::Bytes;
use super::file::{Encoding, Entry};
use crate::diagnostic::Result;
use crate::numeric::to_integer;
use crate::print::{Quoted, float, is_bare_name};
use crate::read::attribute::Attribute;

impl<'t> Decoder<'_, 't> {
    /// Reads the index of an attribute, and gives its text.
    pub(super) fn spelling(&mut self, bytes: &mut Bytes<'t>) -> Result<String> {
        let mut text = String::new();
        self.spell(bytes, &mut text).map(|()| text)
    }

    fn spell(&mut self, place: &mut Bytes<'t>, text: &mut String) -> Result<()> {
        let index = place.index()?;
        let Entry { encoding, mut bytes } = *place.look_up(&self.file.attributes, index)?;
        let start = text.len();
        let _ = match if encoding == Encoding::Vhlo { bytes.number()? } else { 0 } {
            code @ (vhlo::ARRAY | vhlo::DICTIONARY) => {
                return self.nested(|this| this.spell_items(code == vhlo::DICTIONARY, bytes, text));
            }
            vhlo::BOOLEAN => write!(text, "{}", bytes.number()? != 0),
            vhlo::FLOAT | vhlo::INTEGER => match self.scalar(&mut bytes)? {
                Some((element, bits)) if element.is_float() => {
                    write!(text, "{} : {element}", float(element, bits))
                }
                Some((element, bits)) => write!(text, "{} : {element}", to_integer(element, bits)),
                None => write!(text, "unit"),
            },
            _ => match self.attribute_at(index, place)?.resolved() {
                Attribute::Bytes(string) => write!(text, "{}", Quoted(string)),
                Attribute::Dense(literal) => write!(text, "{literal}"),
                Attribute::Word(word) => write!(text, "{word}"),
                _ => write!(text, "unit"),
            },
        };
        self.step(text.len() - start)
    }

    fn spell_items(
        &mut self,
        are_named: bool,
        mut bytes: Bytes<'t>,
        text: &mut String,
    ) -> Result<()> {
        text.push(if are_named { '{' } else { '[' });
        for position in 0..bytes.count()? {
            text.push_str(if position == 0 { "" } else { ", " });
            if are_named {
                let quoted = self.spelling(&mut bytes)?;
                let bare = quoted.trim_matches('"');
                text.push_str(if is_bare_name(bare) { bare } else { &quoted });
                text.push_str(" = ");
            }
            self.spell(&mut bytes, text)?;
        }
        text.push(if are_named { '}' } else { ']' });
        self.step(0)
    }
}
