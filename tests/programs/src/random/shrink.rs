//! Cuts a failing program down to a small one that fails too.

use ferrule_core::host::Alias;
use ferrule_ir::{Region, ValueId};
use rustc_hash::FxHashSet;

use super::Program;

pub fn shrink(mut program: Program, fails: impl Fn(&Program) -> bool) -> Program {
    loop {
        let smaller = candidates(&program).map(without_dead_code).find(&fails);
        match smaller {
            Some(smaller) => program = smaller,
            None => return program,
        }
    }
}

/// Programs with fewer results, ops or aliases, the boldest cuts first.
fn candidates(program: &Program) -> impl Iterator<Item = Program> {
    let Region { ops, results, .. } = &program.function.body;
    let earlier =
        ops[..ops.len().saturating_sub(1)].iter().flat_map(|op| op.results.iter().copied());
    let earlier =
        earlier.filter(|id| program.errors.get(id).is_some_and(|error| error.is_finite()));
    let droppable = if results.len() > 1 { results.len() } else { 0 };
    let computed = (0..ops.len()).rev().filter(|&n| !ops[n].operands.is_empty());
    (0..droppable)
        .map(|n| without_result(program, n))
        .chain(earlier.map(|id| returning(program, &[id])))
        .chain(computed.map(|n| with_op_as_parameters(program, n)))
        .chain((0..program.aliases.len()).map(|n| {
            let mut smaller = program.clone();
            smaller.aliases.remove(n);
            smaller
        }))
}

fn without_result(program: &Program, dropped: usize) -> Program {
    let mut smaller = program.clone();
    smaller.function.body.results.remove(dropped);
    smaller.aliases.retain_mut(|Alias { result, .. }| close_gap(result, dropped));
    smaller
}

/// Renumbers a position after `dropped` is removed, and says whether it is still there.
fn close_gap(position: &mut usize, dropped: usize) -> bool {
    let survives = *position != dropped;
    *position -= usize::from(*position > dropped);
    survives
}

fn returning(program: &Program, results: &[ValueId]) -> Program {
    let mut changed = program.clone();
    changed.function.body.results = results.into();
    changed.aliases.clear();
    changed
}

/// The program with one op's results computed beforehand and passed in.
fn with_op_as_parameters(program: &Program, n: usize) -> Program {
    let mut smaller = program.clone();
    let results = smaller.function.body.ops.remove(n).results;
    smaller.arguments.extend(without_dead_code(returning(program, &results)).expected());
    smaller.function.body.parameters.extend(results);
    smaller
}

fn without_dead_code(mut program: Program) -> Program {
    let (body, mut live) = (&mut program.function.body, FxHashSet::default());
    sweep(body, &mut live);
    for n in (0..body.parameters.len()).rev() {
        let aliased = program.aliases.iter().any(|alias| alias.parameter == n);
        if !aliased && !live.contains(&body.parameters[n]) {
            body.parameters.remove(n);
            program.arguments.remove(n);
            program.aliases.retain_mut(|Alias { parameter, .. }| close_gap(parameter, n));
        }
    }
    program
}

fn sweep(region: &mut Region, live: &mut FxHashSet<ValueId>) {
    live.extend(&region.results);
    region.ops.reverse();
    region.ops.retain_mut(|op| {
        let needed = op.results.iter().any(|result| live.contains(result));
        if needed {
            live.extend(&op.operands);
            op.regions.iter_mut().for_each(|inner| sweep(inner, live));
        }
        needed
    });
    region.ops.reverse();
}
