//! The tests' side: putting the library where the back end finds it.

use std::ffi::{CStr, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{env, fs};

use xxhash_rust::xxh3::xxh3_64;

const FILE: &str = "libferrule_gpu_simulator.so";
const ALIASES: [&str; 4] = ["libcuda.so.1", "libnvrtc.so.13", "libcublasLt.so.13", "libnccl.so.2"];

/// The folder that cargo built this executable into, and the one to install under.
fn build_folders() -> (PathBuf, PathBuf) {
    let executable = env::current_exe().expect("the executable has a path");
    let built = executable.parent().expect("a file is in a folder");
    let profile = if built.ends_with("deps") { built.parent().unwrap_or(built) } else { built };
    (built.to_owned(), profile.join("simulated-cuda"))
}

/// A folder in which the simulator has the name of each of NVIDIA's libraries.
///
/// # Panics
/// If cargo has not built it beside this executable, or the folder cannot be written.
pub fn install() -> PathBuf {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    let install = || -> std::io::Result<PathBuf> {
        let (built, root) = build_folders();
        let library =
            fs::read(built.join(FILE)).or_else(|_| fs::read(built.join("deps").join(FILE)))?;
        // Named by its contents, so that a new build never changes what a process has mapped.
        let folder = root.join(format!("{:016x}", xxh3_64(&library)));
        if !folder.exists() {
            let draft = folder.with_extension(std::process::id().to_string());
            fs::create_dir_all(&draft)?;
            fs::write(draft.join(FILE), library)?;
            for alias in ALIASES {
                std::os::unix::fs::symlink(FILE, draft.join(alias))?;
            }
            // Another process may have got there first.
            fs::rename(&draft, &folder).or_else(|_| fs::remove_dir_all(&draft))?;
        }
        Ok(folder)
    };
    FOLDER.get_or_init(|| install().expect("cannot install the simulator")).clone()
}

/// Where the simulator keeps each source that it compiles, as `HASH.cu`.
pub fn kernel_folder() -> PathBuf {
    kernels_beside(&install().join(FILE))
}

pub(crate) fn kernels_beside(library: &Path) -> PathBuf {
    let root = library.ancestors().nth(2).unwrap_or(Path::new("."));
    env::var_os("FERRULE_SIMULATOR_CACHE").map_or_else(|| root.join("kernels"), PathBuf::from)
}

/// The file that this code was loaded from.
pub(crate) fn own_path() -> PathBuf {
    // SAFETY: all zeros is a valid `Dl_info`, and for an address within a loaded file the call
    // points `dli_fname` at a name that lives as long as the file is loaded.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        assert!(libc::dladdr(own_path as *const c_void, &raw mut info) != 0);
        OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()).into()
    }
}
