//! `ferrule info`: what this build can do on this machine.

use ferrule::{Attribute, Client, CpuOptions, Device, GpuOptions, Result};

use crate::print_line;

pub(crate) fn run() -> Result<()> {
    let build = if cfg!(debug_assertions) { "unoptimized" } else { "optimized" };
    let (version, machine) = (env!("CARGO_PKG_VERSION"), std::env::consts::ARCH);
    print_line(format_args!("ferrule {version} ({machine}, {build})"))?;
    describe("cpu", ferrule::get_cpu_client(&CpuOptions::default()))?;
    describe("interpreter", Ok(ferrule::get_interpreter_client()))?;
    let mut options = GpuOptions::default();
    // Looking must not take memory from the programs that are running.
    options.allocator.preallocate = false;
    let client = ferrule::get_gpu_client(&options);
    let is_present = client.is_ok();
    describe("gpu", client)?;
    if is_present {
        for (library, found) in ferrule_cuda::describe_libraries(&options) {
            let found = found.unwrap_or_else(|why| format!("missing: {}", why.message()));
            print_line(format_args!("  {library}: {found}"))?;
        }
    }
    Ok(())
}

fn describe(name: &str, client: Result<Client>) -> Result<()> {
    let client = match client {
        Ok(client) => client,
        Err(why) => return print_line(format_args!("{name}: missing: {why}")),
    };
    let label = |device: &Device| match device.kind() {
        kind if kind == name => device.to_string(),
        kind => format!("{device} ({kind})"),
    };
    let devices: Vec<_> = client.devices().iter().map(label).collect();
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
