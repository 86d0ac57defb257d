//! The ways in: as a back end, and as a plain function.

use std::{ptr, slice};

use ferrule_core::host::{Alias, Effects, Frame, HostCompiler, HostProgram, ProgramInfo};
use ferrule_core::{Cancel, Error, Result};
use ferrule_ir::{Literal, Module, Shape};

use crate::array::Array;
use crate::machine::Machine;
use crate::value::{Value, arrays_in, shapes_in};

/// The reference back end. Its programs are the modules themselves.
#[derive(Clone, Copy, Debug, Default)]
pub struct Interpreter;

impl HostCompiler for Interpreter {
    fn compile(&self, module: &Module, _: &[Alias], _: &Cancel) -> Result<Box<dyn HostProgram>> {
        Ok(Box::new(Program(module.clone())))
    }
}

struct Program(Module);

impl HostProgram for Program {
    fn info(&self) -> ProgramInfo {
        ProgramInfo::default()
    }

    unsafe fn run(&self, frame: &Frame<'_>) -> Result<()> {
        // Parameters are copied before any result is written, which makes every alias harmless.
        let parameters = parameter_shapes(&self.0).into_iter().zip(frame.parameters);
        let arguments = parameters.map(|(shape, &start)| {
            let len = shape.byte_size();
            let start = if len == 0 { ptr::dangling() } else { start };
            // SAFETY: the caller passes a tensor of this shape, which nothing writes meanwhile.
            Array::from_bytes(shape, unsafe { slice::from_raw_parts(start, len) })
        });
        let arguments = arguments.collect::<Result<_>>()?;
        let results = call_entry(&self.0, arguments, frame.cancel, Some(frame.effects))?;
        for (array, &start) in results.iter().zip(frame.results) {
            let len = array.shape.byte_size();
            let start = if len == 0 { ptr::dangling_mut() } else { start };
            // SAFETY: the caller gives room for this result, which nothing else uses, and the
            // borrows of the parameters have ended.
            array.write_to(unsafe { slice::from_raw_parts_mut(start, len) });
        }
        Ok(())
    }
}

/// Runs a verified module that has static shapes and no effects.
///
/// Arguments and results are the tensors of the entry function's signature: tuples are flattened
/// and tokens are left out.
pub fn evaluate(module: &Module, arguments: &[Literal]) -> Result<Vec<Literal>> {
    let expected = parameter_shapes(module);
    let given: Vec<_> = arguments.iter().map(Literal::shape).collect();
    if given != expected {
        let [expected, given] = [expected, given]
            .map(|shapes| shapes.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "));
        return Err(Error::invalid_argument(format!("expected ({expected}), but got ({given})")));
    }
    let arguments = arguments.iter().map(Array::from_literal).collect::<Result<_>>()?;
    let results = call_entry(module, arguments, &Cancel::default(), None)?;
    let literal = |array: &Array| Ok(Literal::new(array.shape.clone(), &array.copy()?.bytes));
    results.iter().map(literal).collect()
}

fn parameter_shapes(module: &Module) -> Vec<&Shape> {
    let entry = &module.functions[module.entry];
    entry.body.parameters.iter().flat_map(|&id| shapes_in(&entry.types[id])).collect()
}

fn call_entry(
    module: &Module,
    arguments: Vec<Array>,
    cancel: &Cancel,
    effects: Option<&dyn Effects>,
) -> Result<Vec<Array>> {
    let (entry, mut arguments) = (&module.functions[module.entry], arguments.into_iter());
    let parameters = entry.body.parameters.iter();
    let arguments = parameters.map(|&id| Value::assemble(&entry.types[id], &mut arguments));
    let results = Machine::new(module, cancel, effects).call(module.entry, arguments.collect())?;
    Ok(arrays_in(&results).into_iter().cloned().collect())
}
