//! The `ferrule` command, behind both the stand-alone binary and the Python package's script.

#![deny(unsafe_code)]

mod access;
mod info;
mod launch;
#[expect(unsafe_code, reason = "an array is made in place on the file's bytes")]
mod npy;
mod preempt;
mod run;
mod serve;
mod status;

use std::ffi::OsString;
use std::io::{self, Write};

use clap::{Parser, Subcommand};

/// A small, fast runtime for StableHLO.
#[derive(Parser)]
#[command(name = "ferrule", bin_name = "ferrule", no_binary_name = true, version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Train a small model in two processes, and preempt one of them.
    Demo,
    /// Show the version, devices, vector instructions and threads.
    Info,
    /// Compile a StableHLO file and run it.
    Run(run::Arguments),
    /// Run a job's coordinator.
    Serve(serve::Arguments),
    /// Run a coordinator and a job's workers on this host.
    Launch(launch::Arguments),
    /// Show who is alive in a job, and who waits for whom.
    Status(status::Arguments),
    /// Ask a job to reach a sync point, as SIGTERM to one of its nodes would.
    Preempt(access::Target),
    /// Print the key that opens the HTTP port of a coordinator with a token.
    HttpKey(access::Token),
}

/// Runs a command line, given without the program's name, and returns its exit status: 0 for
/// success, 1 for a failure and 2 for a wrong command line.
pub fn main(arguments: Vec<OsString>) -> u8 {
    let command = match Arguments::try_parse_from(arguments) {
        Ok(arguments) => arguments.command,
        Err(message) => {
            // With nowhere to print, the status is all that is left to report.
            let _ = message.print();
            return if message.use_stderr() { 2 } else { 0 };
        }
    };
    ferrule::log_to_stderr();
    let outcome = match command {
        // The Python package's script runs it before coming here.
        Command::Demo => {
            Err(ferrule::Error::unimplemented("the demo is in the Python package only"))
        }
        Command::Info => info::run(),
        Command::Run(arguments) => run::run(&arguments),
        Command::Serve(arguments) => serve::run(&arguments),
        Command::Launch(arguments) => match launch::run(&arguments) {
            Ok(status) => return status,
            Err(error) => Err(error),
        },
        Command::Status(arguments) => status::run(&arguments),
        Command::Preempt(target) => preempt::run(&target),
        Command::HttpKey(token) => access::print_http_key(&token),
    };
    match outcome {
        Ok(()) => 0,
        Err(error) => {
            eprintln!("ferrule: {error}");
            1
        }
    }
}

/// Writes a line to standard output. A reader that has left, such as `head`, is no failure.
fn print_line(line: std::fmt::Arguments<'_>) -> ferrule::Result<()> {
    match writeln!(io::stdout(), "{line}") {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(ferrule::Error::unavailable(format!("cannot write to standard output: {cause}")))
        }
        _ => Ok(()),
    }
}
