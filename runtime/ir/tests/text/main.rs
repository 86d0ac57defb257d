//! The reader, the verifier and the printer, seen from outside.

mod bytecode;
mod collectives;
mod constants;
mod forms;
mod limits;
mod messages;
mod mutation;
mod sharding;

use ferrule_ir::{Diagnostic, Location, Module, OpKind, Region, Type, Verified, parse, verify};

const EVERY_OP: &str = include_str!("every_op.mlir");
const SHARDED: &str = include_str!("sharded.mlir");

fn try_read(source: impl AsRef<[u8]>) -> Result<Verified, Diagnostic> {
    verify(parse(source.as_ref())?)
}

#[track_caller]
fn read(source: impl AsRef<[u8]>) -> Verified {
    try_read(source).unwrap_or_else(|error| panic!("{error}"))
}

#[track_caller]
fn refusal(source: impl AsRef<[u8]>) -> Diagnostic {
    try_read(source).expect_err("the program should be refused")
}

/// A function of these parameters that returns nothing. Its body starts at 2:1.
fn program(parameters: &str, body: &str) -> String {
    format!("func.func @main({parameters}) {{\n{body}\nreturn\n}}")
}

/// Every op with its result types and its place.
fn ops(module: &Module) -> Vec<(OpKind, Vec<Type>, Location)> {
    let mut found = Vec::new();
    for function in module.functions.values() {
        let mut regions: Vec<&Region> = vec![&function.body];
        while let Some(region) = regions.pop() {
            for op in &region.ops {
                let types = op.results.iter().map(|&value| function.types[value].clone());
                found.push((op.kind.clone(), types.collect(), op.location));
                regions.extend(&op.regions);
            }
        }
    }
    found
}

/// Checks that printing and reading changes nothing but locations and the numbering of values.
#[track_caller]
fn assert_round_trips(module: &Verified) {
    let text = module.to_string();
    let again = try_read(&text).unwrap_or_else(|error| panic!("{error} in\n{text}"));
    assert_eq!(again.to_string(), text);
    let unplaced =
        |module| ops(module).into_iter().map(|(kind, types, _)| (kind, types)).collect::<Vec<_>>();
    assert_eq!(unplaced(&again), unplaced(module));
}
