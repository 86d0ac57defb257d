//! Finds the line of the user's source from which an op came.

use rustc_hash::FxHashMap;

use super::file::{Encoding, Entry, File};
use crate::Location;
use crate::limits::MAX_NESTING;

pub(super) struct Locations<'f, 't> {
    file: &'f File<'t>,
    /// What each attribute that has been asked for gave.
    known: Vec<Option<Location>>,
    /// The names that [`Location::file`] counts, and the number of each by its string's.
    pub files: Vec<String>,
    file_numbers: FxHashMap<usize, u32>,
}

impl<'f, 't> Locations<'f, 't> {
    pub fn new(file: &'f File<'t>) -> Self {
        let (files, file_numbers) = Default::default();
        Self { file, known: vec![None; file.attributes.len()], files, file_numbers }
    }

    /// The innermost place that an attribute names. Locations only serve messages, so one that
    /// cannot be read counts as unknown.
    pub fn at(&mut self, index: usize) -> Location {
        self.find(index, 0).unwrap_or_default()
    }

    fn find(&mut self, index: usize, depth: usize) -> Option<Location> {
        let location = match *self.known.get(index)? {
            Some(location) => location,
            None if depth >= MAX_NESTING => return None,
            None => {
                self.known[index] = Some(Location::default());
                let location = self.decode(self.file.attributes[index], depth + 1)?;
                *self.known[index].insert(location)
            }
        };
        Some(location).filter(|location| location.line > 0)
    }

    fn decode(&mut self, entry: Entry<'t>, depth: usize) -> Option<Location> {
        const CALL_SITE: usize = 10;
        const POINT: usize = 11;
        const FUSED: usize = 12;
        const FUSED_WITH_METADATA: usize = 13;
        const NAMED: usize = 14;
        const RANGE: usize = 22;

        let Entry { encoding: Encoding::Builtin, mut bytes } = entry else { return None };
        let mut next = || bytes.index().ok();
        let parts = match next()? {
            code @ (POINT | RANGE) => {
                let name = next()?;
                let count = if code == RANGE { next()? } else { 2 };
                let mut numbers = (0..count).map_while(|_| u32::try_from(next()?).ok());
                let (line, column) = (numbers.next()?, numbers.next().unwrap_or(0));
                return Some(Location { file: self.file_number(name)?, line, column });
            }
            NAMED => next().map(|_name| 1)?,
            // The callee, and then the caller.
            CALL_SITE => 2,
            FUSED | FUSED_WITH_METADATA => next()?,
            _ => return None,
        };
        (0..parts).map_while(|_| next()).find_map(|part| self.find(part, depth))
    }

    fn file_number(&mut self, attribute: usize) -> Option<u32> {
        let mut bytes = self.file.attributes.get(attribute)?.bytes;
        let (_code, string) = (bytes.index().ok()?, bytes.index().ok()?);
        let name = self.file.strings.get(string)?;
        Some(*self.file_numbers.entry(string).or_insert_with(|| {
            self.files.push(String::from_utf8_lossy(name).into_owned());
            self.files.len() as u32
        }))
    }
}
