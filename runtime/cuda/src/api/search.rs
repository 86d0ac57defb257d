//! Finding the libraries: where the user says, in NVIDIA's pip wheels, or in a system install.

use std::env;
use std::error::Error as _;
use std::path::{Path, PathBuf};

use ferrule_core::sync::Mutex;
use ferrule_core::{Error, Result};
use libloading::Library;

use super::{BlasApi, Driver, NcclApi, NvrtcApi};

/// Where each wheel keeps its libraries, within `nvidia`. Those of CUDA 13 share a folder.
const WHEELS: [&str; 4] = ["cu13", "cuda_nvrtc", "cublas", "nccl"];
/// The major versions of CUDA whose interfaces match the tables, the newest first.
const MAJORS: [u32; 2] = [13, 12];

static SITE_PACKAGES: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Names a folder that Python packages are installed in, for clients made from now on.
pub fn add_site_packages(folder: PathBuf) {
    let mut known = SITE_PACKAGES.lock();
    if !known.contains(&folder) {
        known.push(folder);
    }
}

/// The places to look, in order. An empty one stands for the system's loader.
pub(crate) struct Search {
    folders: Vec<PathBuf>,
    /// The newest version of CUDA that the driver can run.
    pub newest: u32,
}

/// A library that is loaded for good, since unloading NVIDIA's is not safe.
pub(super) struct Found {
    library: &'static Library,
    pub path: PathBuf,
}

impl Found {
    /// # Safety
    /// `F` must be the function's type.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> Result<F> {
        // SAFETY: the caller's promise, and the library is never unloaded.
        unsafe { self.library.get::<F>(name) }.map(|symbol| *symbol).map_err(|_| {
            let path = self.path.display();
            Error::failed_precondition(format!("{path} has no {name}: it is too old, or damaged"))
        })
    }
}

fn load(path: &Path) -> Result<Found, String> {
    // SAFETY: the file has the name of one of NVIDIA's libraries, in a place that the user chose.
    match unsafe { Library::new(path) } {
        Ok(library) => Ok(Found { library: Box::leak(Box::new(library)), path: path.to_owned() }),
        Err(why) => Err(why.source().map_or_else(|| why.to_string(), ToString::to_string)),
    }
}

impl Search {
    pub fn new(first: &[PathBuf]) -> Self {
        let mut folders = first.to_vec();
        folders.extend(env::split_paths(&env::var_os("FERRULE_CUDA_PATH").unwrap_or_default()));
        folders.retain(|folder| !folder.as_os_str().is_empty());
        for site in &*SITE_PACKAGES.lock() {
            folders.extend(WHEELS.map(|wheel| site.join("nvidia").join(wheel).join("lib")));
        }
        folders.push(PathBuf::new());
        let roots = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(env::var_os);
        for root in roots.chain(["/usr/local/cuda".into()]).filter(|root| !root.is_empty()) {
            folders.extend(["lib64", "lib"].map(|folder| Path::new(&root).join(folder)));
        }
        Self { folders, newest: MAJORS[0] }
    }

    fn open(&self, what: &str, names: &[String], advice: &str) -> Result<Found> {
        let mut complaints = Vec::new();
        for folder in &self.folders {
            let is_loader = folder.as_os_str().is_empty();
            for path in names.iter().map(|name| folder.join(name)) {
                match (is_loader || path.exists()).then(|| load(&path)) {
                    Some(Ok(found)) => return Ok(found),
                    Some(Err(why)) => complaints.push(why),
                    None => {}
                }
            }
        }
        let complaints = complaints.join("; ");
        Err(Error::failed_precondition(format!("{what} is missing ({complaints}). {advice}")))
    }

    fn toolkit(&self, what: &str, names: &[String]) -> Result<Found> {
        let extra = if self.newest == 12 { "cuda12" } else { "cuda" };
        let advice = format!(
            "Install it with pip install 'ferrule[{extra}]', or name its folder in FERRULE_CUDA_PATH"
        );
        self.open(what, names, &advice)
    }

    fn versions(&self, stem: &str) -> Vec<String> {
        let usable = MAJORS.iter().filter(|&&major| major <= self.newest);
        usable.map(|major| format!("{stem}.so.{major}")).collect()
    }

    pub fn driver(&self) -> Result<Driver> {
        let advice =
            "A GPU client needs an NVIDIA GPU and its driver; the CPU client needs neither";
        Driver::from(self.open("the NVIDIA driver", &["libcuda.so.1".into()], advice)?)
    }

    pub fn nvrtc(&self) -> Result<NvrtcApi> {
        let found = self.toolkit("NVRTC", &self.versions("libnvrtc"))?;
        // NVRTC opens this by its bare name, and not every build looks beside itself.
        let neighbours = found.path.parent().and_then(|folder| folder.read_dir().ok());
        for neighbour in neighbours.into_iter().flatten().flatten() {
            if neighbour.file_name().to_string_lossy().starts_with("libnvrtc-builtins.so.") {
                drop(load(&neighbour.path()));
            }
        }
        NvrtcApi::from(found)
    }

    pub fn blas(&self) -> Result<BlasApi> {
        BlasApi::from(self.toolkit("cuBLASLt", &self.versions("libcublasLt"))?)
    }

    pub fn nccl(&self) -> Result<NcclApi> {
        NcclApi::from(self.toolkit("NCCL", &["libnccl.so.2".into()])?)
    }
}
