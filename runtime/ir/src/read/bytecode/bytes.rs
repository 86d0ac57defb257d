//! The numbers, blobs and sections that bytecode is made of.

use crate::Diagnostic;
use crate::diagnostic::Result;

/// What is left to read of some part of a file.
#[derive(Clone, Copy, Default)]
pub(super) struct Bytes<'t> {
    rest: &'t [u8],
    /// Where `rest` ends in the file.
    end: usize,
}

impl<'t> Bytes<'t> {
    pub fn new(file: &'t [u8]) -> Self {
        Self { rest: file, end: file.len() }
    }

    pub fn rest(&self) -> &'t [u8] {
        self.rest
    }

    fn position(&self) -> usize {
        self.end - self.rest.len()
    }

    #[cold]
    pub fn damaged(&self, what: &str) -> Diagnostic {
        let position = self.position();
        Diagnostic::invalid(format!(
            "the bytecode is damaged or cut short: at byte {position}, {what}"
        ))
    }

    #[inline]
    pub fn take(&mut self, count: usize) -> Result<&'t [u8]> {
        self.rest.split_off(..count).ok_or_else(|| self.damaged("the data ends too soon"))
    }

    /// Splits off the next `count` bytes.
    #[inline]
    pub fn part(&mut self, count: usize) -> Result<Self> {
        Ok(Self { rest: self.take(count)?, end: self.position() })
    }

    #[inline]
    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.take(1)?[0])
    }

    /// A number whose first byte's trailing zeros count the bytes that follow.
    #[inline]
    pub fn number(&mut self) -> Result<u64> {
        let first = self.byte()?;
        if first & 1 == 1 {
            return Ok(u64::from(first >> 1));
        }
        let more = first.trailing_zeros();
        let high =
            self.take(more as usize)?.iter().rfold(0, |high, &byte| high << 8 | u64::from(byte));
        Ok(if first == 0 { high } else { (high << 8 | u64::from(first)) >> (more + 1) })
    }

    /// A number in zigzag form.
    #[inline]
    pub fn signed(&mut self) -> Result<i64> {
        let (magnitude, is_negative) = self.flagged()?;
        Ok(if is_negative { !(magnitude as i64) } else { magnitude as i64 })
    }

    #[inline]
    pub fn index(&mut self) -> Result<usize> {
        Ok(self.number()? as usize)
    }

    /// A number, and the flag in its lowest bit.
    #[inline]
    pub fn flagged(&mut self) -> Result<(usize, bool)> {
        let number = self.index()?;
        Ok((number >> 1, number & 1 == 1))
    }

    /// The index of something that may be absent.
    pub fn optional(&mut self) -> Result<Option<usize>> {
        self.flagged().map(|(index, is_present)| is_present.then_some(index))
    }

    /// How many things follow, each of at least one byte. So it is safe to make room for them.
    #[inline]
    pub fn count(&mut self) -> Result<usize> {
        match self.index()? {
            count if count <= self.rest.len() => Ok(count),
            _ => Err(self.damaged("a list is longer than its data")),
        }
    }

    /// Reads an index into `table`.
    #[inline]
    pub fn pick<'a, T>(&mut self, table: &'a [T]) -> Result<&'a T> {
        let index = self.index()?;
        self.look_up(table, index)
    }

    #[inline]
    pub fn look_up<'a, T>(&self, table: &'a [T], index: usize) -> Result<&'a T> {
        table.get(index).ok_or_else(|| self.damaged("an index is out of range"))
    }

    /// Bytes that follow their count.
    #[inline]
    pub fn blob(&mut self) -> Result<Self> {
        let count = self.index()?;
        self.part(count)
    }

    /// `count` bytes, after the padding that aligns them within the file.
    pub fn aligned(&mut self, count: usize, alignment: usize) -> Result<Self> {
        if !alignment.is_power_of_two() {
            return Err(self.damaged("an alignment is not a power of two"));
        }
        self.take(self.position().wrapping_neg() % alignment)?;
        self.part(count)
    }

    /// A section's number and contents.
    pub fn section(&mut self) -> Result<(u8, Self)> {
        const IS_ALIGNED: u8 = 0x80;
        let (id, length) = (self.byte()?, self.index()?);
        let alignment = if id & IS_ALIGNED == 0 { 1 } else { self.index()? };
        Ok((id & !IS_ALIGNED, self.aligned(length, alignment)?))
    }

    pub fn text(&self, bytes: &'t [u8]) -> Result<&'t str> {
        str::from_utf8(bytes).map_err(|_| self.damaged("a name is not UTF-8"))
    }
}
