//! Runs the programs in `ops/*.mlir`, whose comments say what they must return.
//!
//! ```text
//! // types: f32 f64
//! // run: [-0.0, 2.0] == [0.0, -2.0]
//! func.func @main(%x: tensor<2x$T>) -> tensor<2x$T> { ... }
//! ```
//!
//! A line `// -----` separates programs. With `types`, a program is run once for each, as `$T`.
//! Each `run` gives arguments and then results, and goes on in lines that start `//   `. After `==`
//! results are exact, but for which NaN; after `~=` they are within [`ULPS`]. One element stands
//! for a whole tensor. Besides numbers there are `0x` bits, `nan`, `inf`, `max`, a float's
//! smallest `tiny`, and an integer's `min` and width in `bits`.

use std::fs;
use std::path::Path;

use ferrule_ir::{parse, verify};

use crate::backend::{parameter_shapes, result_shapes};
use crate::values::parse_list;
use crate::{Backend, Tolerance, compare};

/// How far a result may be from one given after `~=`.
pub const ULPS: u64 = 8;

/// One program of a file, with `$T` filled in.
pub struct Program {
    /// Its file, line and type.
    pub place: String,
    /// The program with its comments.
    pub text: String,
}

/// The programs of every file.
pub fn programs() -> Vec<Program> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("ops");
    let mut programs = Vec::new();
    for entry in fs::read_dir(folder).expect("the folder is part of this crate") {
        let path = entry.expect("the folder can be listed").path();
        let (text, mut line) = (fs::read_to_string(&path).expect("op files are text"), 1);
        for program in text.split("// -----\n") {
            let types = program.lines().find_map(|line| line.strip_prefix("// types: "));
            programs.extend(types.unwrap_or_default().split(' ').map(|name| Program {
                place: format!("{}:{line} {name}", path.display()),
                text: program.replace("$T", name),
            }));
            line += program.lines().count() + 1;
        }
    }
    programs
}

/// Runs every file on every back end.
///
/// # Panics
/// With a list of the failures, if there are any.
pub fn check(backends: &[Backend]) {
    let (programs, mut failures) = (programs(), Vec::new());
    for Program { place, text } in &programs {
        let found = failures_of(text, backends).unwrap_or_else(|unreadable| vec![unreadable]);
        failures.extend(found.iter().map(|why| format!("{place}: {why}")));
    }
    assert!(
        !programs.is_empty() && failures.is_empty(),
        "{} failures\n{}",
        failures.len(),
        failures.join("\n")
    );
}

fn failures_of(program: &str, backends: &[Backend]) -> Result<Vec<String>, String> {
    let module = parse(program.as_bytes()).and_then(verify).map_err(|error| error.to_string())?;
    let joined = program.replace("\n//   ", " ");
    let runs: Vec<_> = joined.lines().filter_map(|line| line.strip_prefix("// run:")).collect();
    if runs.is_empty() {
        return Err("the program is never run".into());
    }
    let mut failures = Vec::new();
    for (number, run) in (1..).zip(runs) {
        let ((arguments, expected), ulps) = match run.split_once("==") {
            Some(sides) => (sides, 0),
            None => (run.split_once("~=").ok_or("a run needs == or ~=")?, ULPS),
        };
        let arguments = parse_list(arguments, &parameter_shapes(&module))?;
        let expected = parse_list(expected, &result_shapes(&module))?;
        for backend in backends {
            let mut fail = |why| failures.push(format!("run {number} on {}: {why}", backend.name));
            match backend.run(&module, &[], &arguments) {
                Err(error) => fail(error.to_string()),
                Ok(results) => {
                    for (n, (got, expected)) in results.iter().zip(&expected).enumerate() {
                        if let Err(why) = compare(got, expected, Tolerance::Ulps(ulps)) {
                            fail(format!("result {n}: {why}"));
                        }
                    }
                }
            }
        }
    }
    Ok(failures)
}
