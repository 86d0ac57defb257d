//! A finished program.

use std::fmt;
use std::sync::Arc;

use ferrule_ir::{Type, ValueId, Verified};

use super::one_or_tuple;
use crate::{Client, CompileOptions, Executable, Result};

/// A verified program, to compile or to use inside another. It displays as StableHLO text.
#[derive(Clone, Debug)]
pub struct XlaComputation {
    pub(super) module: Arc<Verified>,
    parameters: Vec<Type>,
    result: Type,
}

impl XlaComputation {
    pub(super) fn new(module: Verified, parameters: Vec<Type>, result: Type) -> Self {
        Self { module: Arc::new(module), parameters, result }
    }

    /// Reads StableHLO. Several results count as one tuple.
    pub fn parse(program: impl AsRef<[u8]>) -> Result<Self> {
        let program = program.as_ref().to_vec();
        let module = ferrule_core::run_compiler(move |_| {
            Ok(ferrule_ir::verify(ferrule_ir::parse(&program)?)?)
        })?;
        let entry = &module.functions[module.entry];
        let types = |values: &[ValueId]| values.iter().map(|&v| entry.types[v].clone()).collect();
        let (parameters, results) = (types(&entry.body.parameters), types(&entry.body.results));
        Ok(Self::new(module, parameters, one_or_tuple(results)))
    }

    /// The name of its builder or module.
    pub fn name(&self) -> &str {
        &self.module.name
    }

    /// The types of its parameters.
    pub fn parameter_shapes(&self) -> &[Type] {
        &self.parameters
    }

    /// The type of its result.
    pub fn result_shape(&self) -> &Type {
        &self.result
    }

    /// Compiles it. Unlike its text, it tells profiles which line of yours made each op.
    pub fn compile(&self, client: &Client, options: &CompileOptions) -> Result<Executable> {
        client.compile_module(Verified::clone(&self.module), options)
    }
}

impl fmt::Display for XlaComputation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.module.fmt(f)
    }
}
