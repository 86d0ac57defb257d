//! Generates the messages, and one table of all methods, with no need for `protoc`.

use std::error::Error;
use std::fmt::Write;
use std::path::PathBuf;
use std::{env, fs};

const FILES: [&str; 3] =
    ["xla/coordination.proto", "ferrule/coordination.proto", "ferrule/journal.proto"];

fn main() -> Result<(), Box<dyn Error>> {
    for file in FILES {
        println!("cargo::rerun-if-changed={file}");
    }
    let descriptors = protox::compile(FILES, ["."])?;

    let rust_path = |name: &str| name.replace('.', "::");
    let mut table = String::from("methods! {\n");
    for file in &descriptors.file {
        for service in &file.service {
            for method in &service.method {
                writeln!(
                    table,
                    "{} \"/{}.{}/{0}\" crate{} => crate{},",
                    method.name(),
                    file.package(),
                    service.name(),
                    rust_path(method.input_type()),
                    rust_path(method.output_type()),
                )?;
            }
        }
    }
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("methods.rs"), table + "}\n")?;

    prost_build::Config::new().bytes(["."]).btree_map(["."]).compile_fds(descriptors)?;
    Ok(())
}
