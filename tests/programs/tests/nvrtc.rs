//! Real NVRTC compiles every source that other tests have given the simulated driver.
//! `make test-nvrtc` runs this, after them.

use std::path::{Path, PathBuf};
use std::{fs, thread};

use ferrule_cuda::Nvrtc;

const ARCHITECTURES: [u32; 2] = [80, 90];

fn failures(nvrtc: &Nvrtc, sources: &[PathBuf], architecture: u32) -> Vec<String> {
    let failure = |path: &Path| {
        let why = match nvrtc.compile(&fs::read_to_string(path).unwrap(), architecture) {
            Ok(image) if image.starts_with(b"\x7fELF") => return None,
            Ok(_) => "the result is no cubin".into(),
            Err(error) => error.to_string(),
        };
        Some(format!("{} for sm_{architecture}: {why}", path.display()))
    };
    sources.iter().filter_map(|path| failure(path)).collect()
}

#[test]
fn compiles_every_kernel_for_ampere_and_hopper() {
    let (nvrtc, folder) = (&Nvrtc::load(&[]).unwrap(), ferrule_gpu_simulator::kernel_folder());
    let files = fs::read_dir(&folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    let sources = &Vec::from_iter(files.filter(|path| path.extension() == Some("cu".as_ref())));
    assert!(!sources.is_empty(), "{} is empty: run the other tests first", folder.display());

    let failures = thread::scope(|scope| {
        let threads = ARCHITECTURES.map(|each| scope.spawn(move || failures(nvrtc, sources, each)));
        threads.map(|thread| thread.join().unwrap()).concat()
    });
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    println!("NVRTC {} compiled {} sources for each", nvrtc.describe(), sources.len());
}
