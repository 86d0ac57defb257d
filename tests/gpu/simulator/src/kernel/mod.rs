//! Kernels, compiled by the host's C++ compiler with a call before each load and store.

mod grid;
mod intrinsics;
mod shadow;

use std::fmt::Write;
use std::ops::Range;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, fs};

use libloading::Library;
use xxhash_rust::xxh3::xxh3_128;

use crate::install::{kernels_beside, own_path};
use crate::memory::GARBAGE;

const PRELUDE: &str = include_str!("prelude.h");
/// For GCC. The sanitizers' own libraries are left out: [`intrinsics`] has what they call.
const FLAGS: &str = "-x c++ -std=c++17 -O0 -w -pipe -fPIC -fvisibility=hidden -fno-exceptions \
    -fno-rtti -fno-asynchronous-unwind-tables -fno-stack-protector -fno-strict-aliasing \
    -ffp-contract=off -fno-math-errno -nostdinc -nostdlib -shared -s \
    -fsanitize=kernel-address,bounds,integer-divide-by-zero \
    --param=asan-instrumentation-with-call-threshold=0 --param=asan-stack=0 --param=asan-globals=0";

/// A kernel of some source.
#[derive(Clone)]
pub struct Kernel {
    pub name: String,
    pub parameters: usize,
    /// For each parameter, whether it is `__restrict__`.
    restricted: Vec<bool>,
    pub most_threads: u32,
}

fn kernels(source: &str) -> impl Iterator<Item = Kernel> {
    source.split("__launch_bounds__(").skip(1).filter_map(|rest| {
        let (bounds, rest) = rest.split_once(')')?;
        let (name, rest) = rest.split_once('(')?;
        let parameters = rest.split_once(')')?.0.split(',').filter(|each| each.contains('*'));
        let restricted = Vec::from_iter(parameters.map(|each| each.contains("__restrict__")));
        Some(Kernel {
            name: name.trim().to_owned(),
            parameters: restricted.len(),
            restricted,
            most_threads: bounds.split(',').next()?.trim().parse().ok()?,
        })
    })
}

/// A loaded module.
pub struct Code {
    library: Library,
    kernels: Vec<Kernel>,
    /// Its constants and shared memory.
    image: Range<usize>,
    shared: Range<usize>,
}

impl Code {
    /// The library for a source, from the cache if it is there; or the compiler's complaints.
    pub fn compile(source: &str) -> Result<PathBuf, String> {
        static DRAFTS: AtomicUsize = AtomicUsize::new(0);
        let simulator = own_path();
        let folder = kernels_beside(&simulator);
        let name = |text: &str| folder.join(format!("{:032x}", xxh3_128(text.as_bytes())));
        let kept = name(source).with_extension("cu");
        let mut whole = format!("{PRELUDE}#line 1 {kept:?}\n{source}\n");
        for Kernel { name, parameters, .. } in kernels(source) {
            let list: Vec<_> = (0..parameters).map(|at| format!("a[{at}]")).collect();
            let call = format!("{name}({});", list.join(", "));
            writeln!(whole, "SIMULATOR_ENTRY void run_{name}(char** a) {{ {call} }}").unwrap();
        }
        let library = name(&format!("{FLAGS}{whole}")).with_extension("so");
        if library.exists() {
            return Ok(library);
        }

        let serial = DRAFTS.fetch_add(1, Ordering::Relaxed);
        let draft = folder.join(format!("{}-{serial}.draft", std::process::id()));
        let input = draft.with_extension("cc");
        let compiler = env::var_os("CXX").unwrap_or("g++".into());
        let build = || -> std::io::Result<_> {
            fs::create_dir_all(&folder)?;
            fs::write(&draft, source)?;
            fs::rename(&draft, &kept)?;
            fs::write(&input, &whole)?;
            let mut command = Command::new(&compiler);
            command.args(FLAGS.split_whitespace()).arg(&input).args(["-x", "none"]).arg(&simulator);
            let output = command.args(["-lm", "-o"]).arg(&draft).output();
            fs::remove_file(&input)?;
            let output = output?;
            if !output.status.success() {
                return Ok(Err(String::from_utf8_lossy(&output.stderr).into_owned()));
            }
            fs::rename(&draft, &library)?;
            Ok(Ok(library.clone()))
        };
        build().map_err(|why| format!("cannot compile with {compiler:?} in {folder:?}: {why}"))?
    }

    pub fn load(source: &str) -> Result<Self, String> {
        let path = Self::compile(source)?;
        let mut bounds = [0_usize; 3];
        let _running = crate::world::world();
        // SAFETY: the library runs nothing when loaded, and has the prelude's function. What lies
        // between its last two bounds is writable, and no kernel is running.
        let library = unsafe {
            let library = Library::new(path).map_err(|why| format!("{why:?}"))?;
            let find = library.get::<extern "C" fn(&mut [usize; 3])>(c"simulated_bounds");
            find.map_err(|why| format!("{why:?}"))?(&mut bounds);
            spoil(bounds[1]..bounds[2]);
            library
        };
        let [image, shared, end] = bounds;
        let kernels = kernels(source).collect();
        Ok(Self { library, kernels, image: image..end, shared: shared..end })
    }

    pub fn kernel(&self, name: &str) -> Option<Kernel> {
        self.kernels.iter().find(|kernel| kernel.name == name).cloned()
    }
}

/// Fills host memory with garbage.
///
/// # Safety
/// It must be writable, and nothing may be using it.
unsafe fn spoil(range: Range<usize>) {
    if !range.is_empty() {
        let start = std::ptr::with_exposed_provenance_mut::<u8>(range.start);
        // SAFETY: the caller's promise.
        unsafe { start.write_bytes(GARBAGE, range.len()) };
    }
}
