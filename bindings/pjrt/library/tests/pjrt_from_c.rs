//! Builds the C example against XLA's own header, and runs it on our library.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

fn run_example(name: &str, variables: &[(&str, &str)]) -> Output {
    let package = std::env::var_os("PJRT_PACKAGE").expect("PJRT_PACKAGE names XLA's CPU plugin");
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../examples/pjrt/saxpy.c");
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let mut compiler = Command::new("cc");
    compiler.args(["-Wall", "-Werror", "-isystem"]).arg(PathBuf::from(package).join("include"));
    assert!(compiler.arg(source).arg("-ldl").arg("-o").arg(&program).status().unwrap().success());

    let library = std::env::current_exe().unwrap().with_file_name("libferrule_pjrt_plugin.so");
    Command::new(program).arg(library).envs(variables.iter().copied()).output().unwrap()
}

#[test]
fn the_example_prints_its_result() {
    let output = run_example("saxpy", &[]);
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    assert_eq!(String::from_utf8_lossy(&output.stdout), "ferrule: 12 24 36 48\n");
    assert!(output.status.success());
}

#[test]
fn a_failure_reaches_c_as_an_error() {
    let output = run_example("saxpy-failing", &[("FERRULE_CPU_DEVICES", "many")]);
    assert!(
        String::from_utf8_lossy(&output.stderr).contains("FERRULE_CPU_DEVICES must be a count")
    );
    assert_eq!(output.status.code(), Some(1));
}
