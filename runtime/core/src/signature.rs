//! What a program takes and gives, and which results reuse which parameters.

use std::collections::{HashMap, VecDeque};

use ferrule_ir::{Donation, Function, Module, Shape, Type, ValueId};

use crate::host::Alias;
use crate::{Error, Result};

/// The tensors of an entry function. Tuples are flattened and tokens are left out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Signature {
    /// The type of each argument.
    pub parameters: Vec<Shape>,
    /// The type of each result.
    pub results: Vec<Shape>,
    /// The arguments that a launch consumes, and the results that take their memory.
    pub aliases: Vec<Alias>,
}

/// Tensors, and where those of each value start, with one more entry for the end.
fn flatten(function: &Function, values: &[ValueId]) -> (Vec<Shape>, Vec<usize>) {
    let (mut shapes, mut starts) = (Vec::new(), vec![0]);
    for &value in values {
        let mut pending = vec![&function.types[value]];
        while let Some(next) = pending.pop() {
            match next {
                Type::Tensor(shape) => shapes.push(shape.clone()),
                Type::Tuple(members) => pending.extend(members.iter().rev()),
                _ => {}
            }
        }
        starts.push(shapes.len());
    }
    (shapes, starts)
}

impl Signature {
    /// The parameters alone, which may have unknown sizes.
    pub(crate) fn parameters_of(module: &Module) -> Vec<Shape> {
        let entry = &module.functions[module.entry];
        flatten(entry, &entry.body.parameters).0
    }

    /// The results alone, likewise.
    pub(crate) fn results_of(module: &Module) -> Vec<Shape> {
        let entry = &module.functions[module.entry];
        flatten(entry, &entry.body.results).0
    }

    /// The signature of a module's entry function.
    pub fn of(module: &Module) -> Result<Self> {
        let entry = &module.functions[module.entry];
        let (parameters, parameter_starts) = flatten(entry, &entry.body.parameters);
        let (results, result_starts) = flatten(entry, &entry.body.results);
        let mut signature = Self { parameters, results, aliases: Vec::new() };
        let mut taken = vec![false; signature.results.len()];
        let mut donors = Vec::new();
        for &(position, donation) in &entry.donations {
            let from = parameter_starts[position]..parameter_starts[position + 1];
            let Donation::ToResult(target) = donation else {
                donors.extend(from);
                continue;
            };
            let refuse = |why: &str| {
                let place = entry.location;
                Error::invalid_argument(format!(
                    "{}:{}: tf.aliasing_output gives parameter {position} to result {target}, {why}",
                    place.line, place.column
                ))
            };
            let to = match result_starts.get(target..).unwrap_or_default() {
                &[start, end, ..] if end - start == from.len() => start..end,
                [_, _, ..] => return Err(refuse("which holds another number of tensors")),
                _ => return Err(refuse("which does not exist")),
            };
            for (parameter, result) in from.zip(to) {
                let (given, wanted) =
                    (&signature.parameters[parameter], &signature.results[result]);
                if given.byte_size() != wanted.byte_size() {
                    return Err(refuse(&format!("but {given} and {wanted} differ in size")));
                }
                if std::mem::replace(&mut taken[result], true) {
                    return Err(refuse("which has another parameter's memory already"));
                }
                signature.aliases.push(Alias { parameter, result });
            }
        }
        // The same type is likely the same quantity, updated in place, so those pair up first.
        signature.pair(&mut donors, &mut taken, Shape::clone);
        signature.pair(&mut donors, &mut taken, Shape::byte_size);
        Ok(signature)
    }

    /// Gives each donor the first free result with the same key, and keeps those that find none.
    fn pair<K: std::hash::Hash + Eq>(
        &mut self,
        donors: &mut Vec<usize>,
        taken: &mut [bool],
        key: fn(&Shape) -> K,
    ) {
        if donors.is_empty() {
            return;
        }
        let mut free = HashMap::<K, VecDeque<usize>>::new();
        for (result, shape) in self.results.iter().enumerate().filter(|&(at, _)| !taken[at]) {
            free.entry(key(shape)).or_default().push_back(result);
        }
        donors.retain(|&parameter| {
            let found =
                free.get_mut(&key(&self.parameters[parameter])).and_then(VecDeque::pop_front);
            if let Some(result) = found {
                taken[result] = true;
                self.aliases.push(Alias { parameter, result });
            }
            found.is_none()
        });
    }
}
