//! The `ferrule` command as a stand-alone binary.

use std::process::ExitCode;

fn main() -> ExitCode {
    ferrule_cli::main(std::env::args_os().skip(1).collect()).into()
}
