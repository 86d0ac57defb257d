//! A program as the user gave it.

use std::sync::OnceLock;

use ferrule_ir::Verified;

use crate::{Result, trace};

/// A program's bytes, read and verified on demand: a back end may accept ops that we do not know.
pub struct Source {
    bytes: Box<[u8]>,
    module: OnceLock<Result<Verified>>,
}

impl Source {
    /// A program that is yet to be read.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        ferrule_ir::check_size(bytes)?;
        Ok(Self { bytes: bytes.into(), module: OnceLock::new() })
    }

    pub(crate) fn from_module(module: Verified) -> Self {
        Self { bytes: Box::default(), module: OnceLock::from(Ok(module)) }
    }

    /// Puts a changed program in the place of the one that was read. The bytes stay as they were.
    pub(crate) fn replace_module(&mut self, module: Verified) {
        self.module = OnceLock::from(Ok(module));
    }

    /// What the user gave, unless the program was made in memory.
    pub fn bytes(&self) -> Option<&[u8]> {
        Some(&*self.bytes).filter(|bytes| !bytes.is_empty())
    }

    /// The program, or why it is wrong.
    pub fn module(&self) -> Result<&Verified> {
        let read = || {
            let parsing = trace::span("compile", "parse");
            let module = ferrule_ir::parse(&self.bytes)?;
            drop(parsing);
            let _span = trace::span("compile", "verify");
            Ok(ferrule_ir::verify(module)?)
        };
        self.module.get_or_init(read).as_ref().map_err(Clone::clone)
    }
}
