//! `ferrule info`: what this build can do on this machine.

use ferrule::{Attribute, Client, CpuOptions, Result};

use crate::print_line;

pub(crate) fn run() -> Result<()> {
    let build = if cfg!(debug_assertions) { "unoptimized" } else { "optimized" };
    let (version, machine) = (env!("CARGO_PKG_VERSION"), std::env::consts::ARCH);
    print_line(format_args!("ferrule {version} ({machine}, {build})"))?;
    describe("cpu", ferrule::get_cpu_client(&CpuOptions::default()))?;
    describe("interpreter", Ok(ferrule::get_interpreter_client()))?;
    print_line(format_args!("gpu: missing: this release has no GPU back end"))
}

fn describe(name: &str, client: Result<Client>) -> Result<()> {
    let client = match client {
        Ok(client) => client,
        Err(why) => return print_line(format_args!("{name}: missing: {why}")),
    };
    let devices: Vec<_> = client.devices().iter().map(ToString::to_string).collect();
    print_line(format_args!("{name}:\n  devices: {}", devices.join(", ")))?;
    for (attribute, value) in client.device(0)?.attributes() {
        let attribute = attribute.trim_start_matches("num_").replace('_', " ");
        match value {
            Attribute::Integer(number) => print_line(format_args!("  {attribute}: {number}"))?,
            Attribute::Text(text) => print_line(format_args!("  {attribute}: {text}"))?,
            other => print_line(format_args!("  {attribute}: {other:?}"))?,
        }
    }
    Ok(())
}
