//! Names the library, so that kernels link to whichever copy of it the process has loaded.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libferrule_gpu_simulator.so");
}
