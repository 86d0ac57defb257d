//! A random program with its inputs, and the verdict on a back end's run of it.

use std::fmt;

use ferrule_core::host::Alias;
use ferrule_interpreter::evaluate;
use ferrule_ir::{Function, FunctionId, Id, Literal, Module, ValueId};
use rustc_hash::FxHashMap;

use super::generator::Generator;
use crate::values::list_text;
use crate::{Backend, Tolerance, compare};

/// Values are printed with a program if there are no more than this.
const PRINTED_ELEMENTS: usize = 400;

/// A program and its inputs. It prints as an op file.
#[derive(Clone)]
pub struct Program {
    /// The code.
    pub function: Function,
    /// The value of each parameter.
    pub arguments: Vec<Literal>,
    /// The results that live in a parameter's memory.
    pub aliases: Vec<Alias>,
    /// How far each value may be from the interpreter's.
    pub errors: FxHashMap<ValueId, f64>,
}

impl Program {
    /// The program for a seed.
    pub fn generate(seed: u64) -> Self {
        Generator::new(seed).program()
    }

    /// The code as a module.
    pub fn module(&self) -> Module {
        Module {
            name: String::new(),
            functions: [self.function.clone()].into_iter().collect(),
            entry: FunctionId::new(0),
            num_replicas: None,
            num_partitions: None,
            files: Vec::new(),
        }
    }

    /// The interpreter's results.
    pub fn expected(&self) -> Vec<Literal> {
        evaluate(&self.module(), &self.arguments).expect("random programs are small and pure")
    }

    /// Runs the program on back ends that must match `expected` closely and each other exactly.
    pub fn check(&self, group: &[Backend], expected: &[Literal]) -> Result<(), String> {
        let (module, mut first) = (self.module(), None::<Vec<Literal>>);
        for backend in group {
            let results = backend.run(&module, &self.aliases, &self.arguments);
            let results = results.map_err(|error| format!("{}: {error}", backend.name))?;
            for (n, (got, id)) in results.iter().zip(&self.function.body.results).enumerate() {
                let (other, reference, tolerance) = match &first {
                    None => ("the interpreter", &expected[n], Tolerance::Absolute(self.errors[id])),
                    Some(first) => (&*group[0].name, &first[n], Tolerance::Ulps(0)),
                };
                compare(got, reference, tolerance).map_err(|why| {
                    format!("{} against {other}: result {n}: {why}", backend.name)
                })?;
            }
            first.get_or_insert(results);
        }
        Ok(())
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let expected = self.expected();
        let counts = self.arguments.iter().chain(&expected).map(|x| x.shape().element_count());
        if counts.sum::<usize>() <= PRINTED_ELEMENTS {
            writeln!(f, "// run: {} == {}", list_text(&self.arguments), list_text(&expected))?;
        }
        for Alias { parameter, result } in &self.aliases {
            writeln!(f, "// Result {result} is in the memory of parameter {parameter}.")?;
        }
        self.module().fmt(f)
    }
}
