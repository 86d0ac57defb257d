//! Fuzz targets for Ferrule's parsers. `make fuzz` runs them under libFuzzer.
//!
//! A target gives its input to the product as a user or a peer would. It panics if the product
//! does, or reports an internal error, or cannot read what it wrote itself.

#![deny(unsafe_code)]

mod targets;
mod words;

use ferrule::{Code, Result};

pub use words::mutate_words;

/// One parser, and where to start on it.
pub struct Target {
    /// What the command line and the folders of `found` call it.
    pub name: &'static str,
    /// Runs one input, and tells whether the product accepted it.
    pub run: fn(&[u8]) -> bool,
    /// Inputs that the product accepts.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Whether [`mutate_words`] suits its inputs.
    pub is_text: bool,
}

/// All of them.
pub const TARGETS: [Target; 8] = {
    use targets::*;
    [
        Target { name: "text", run: program::run, seeds: program::texts, is_text: true },
        Target { name: "bytecode", run: program::run, seeds: program::artifacts, is_text: false },
        Target { name: "executable", run: stored::run, seeds: stored::seeds, is_text: true },
        Target { name: "journal", run: journal::run, seeds: journal::seeds, is_text: false },
        Target { name: "transport", run: transport::run, seeds: transport::seeds, is_text: false },
        Target { name: "rpc", run: rpc::run, seeds: rpc::seeds, is_text: false },
        Target { name: "npy", run: npy::run, seeds: npy::seeds, is_text: true },
        Target { name: "options", run: options::run, seeds: options::seeds, is_text: false },
    ]
};

/// The value, unless the product refused the input and said why.
#[track_caller]
fn accepted<T>(outcome: Result<T>) -> Option<T> {
    if let Err(error) = &outcome {
        assert!(error.code() != Code::Internal && !error.message().is_empty(), "{error}");
    }
    outcome.ok()
}
