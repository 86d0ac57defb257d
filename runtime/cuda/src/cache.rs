//! Compiled kernels on disk, named by all that went into them.
//!
//! A file is an image and then its XXH3-128. Processes may share the folder: each file appears
//! whole, and one that is damaged is made again. The cache never fails a compile.

use std::path::{Path, PathBuf};
use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::SystemTime;
use std::{env, fs, io};

use ferrule_core::Result;
use xxhash_rust::xxh3::xxh3_128;

/// Past this size, a client's first write removes the files that have gone unused the longest.
const CAPACITY: u64 = 1 << 30;

pub(crate) struct Cache {
    folder: Option<PathBuf>,
    pruned: Once,
    warned: Once,
}

fn default_folder() -> Option<PathBuf> {
    let absolute = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let shared = || absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")));
    env::var_os("FERRULE_CACHE_DIR").map(PathBuf::from).or_else(|| Some(shared()?.join("ferrule")))
}

impl Cache {
    pub fn new(folder: Option<PathBuf>) -> Self {
        let folder = folder.or_else(default_folder).filter(|path| !path.as_os_str().is_empty());
        Self { folder: folder.map(|it| it.join("cuda")), pruned: Once::new(), warned: Once::new() }
    }

    pub fn get_or_make(
        &self,
        recipe: &[u8],
        make: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        let Some(folder) = &self.folder else { return make() };
        let path = folder.join(format!("{:032x}.image", xxh3_128(recipe)));
        if let Some(image) = read(&path) {
            return Ok(image);
        }
        let image = make()?;
        self.pruned.call_once(|| prune(folder, CAPACITY));
        if let Err(why) = write(folder, &path, &image) {
            let warn = || tracing::warn!("cannot keep kernels in {}: {why}", folder.display());
            self.warned.call_once(warn);
        }
        Ok(image)
    }
}

fn read(path: &Path) -> Option<Vec<u8>> {
    let bytes = fs::read(path).ok()?;
    let (image, &checksum) = bytes.split_last_chunk()?;
    // This only decides what is pruned first.
    drop(fs::File::open(path).and_then(|file| file.set_modified(SystemTime::now())));
    (xxh3_128(image) == u128::from_le_bytes(checksum)).then(|| image.to_vec())
}

fn write(folder: &Path, path: &Path, image: &[u8]) -> io::Result<()> {
    static DRAFTS: AtomicUsize = AtomicUsize::new(0);
    let serial = DRAFTS.fetch_add(1, Ordering::Relaxed);
    let draft = path.with_extension(format!("{}-{serial}.image", std::process::id()));
    fs::create_dir_all(folder)?;
    fs::write(&draft, [image, &xxh3_128(image).to_le_bytes()].concat())
        .and_then(|()| fs::rename(&draft, path))
        .inspect_err(|_| drop(fs::remove_file(&draft)))
}

fn prune(folder: &Path, capacity: u64) {
    let describe = |entry: fs::DirEntry| {
        let (path, file) = (entry.path(), entry.metadata().ok()?);
        (path.extension()? == "image").then_some((file.modified().ok()?, file.len(), path))
    };
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut files = Vec::from_iter(entries.filter_map(describe));
    files.sort_unstable();
    let mut kept = 0;
    for (_, size, path) in files.into_iter().rev() {
        kept += size;
        if kept > capacity {
            drop(fs::remove_file(path));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn images_are_kept_until_they_are_damaged_or_the_oldest() {
        let root = env::temp_dir().join(format!("ferrule-cache-test-{}", std::process::id()));
        let (cache, folder) = (Cache::new(Some(root.clone())), root.join("cuda"));
        let get = |recipe: &str, fresh: u8| {
            cache.get_or_make(recipe.as_bytes(), || Ok(vec![fresh; 100])).unwrap()[0]
        };
        assert_eq!([get("a", 1), get("a", 2)], [1, 1]);
        let file = folder.read_dir().unwrap().next().unwrap().unwrap().path();
        fs::write(&file, [1; 116]).unwrap();
        assert_eq!([get("a", 3), get("a", 4), get("b", 5)], [3, 3, 5]);

        let yesterday = SystemTime::now() - Duration::from_secs(24 * 3600);
        fs::File::open(&file).unwrap().set_modified(yesterday).unwrap();
        prune(&folder, 200);
        assert_eq!([get("b", 6), get("a", 7)], [5, 7]);

        let unwritable = Cache::new(Some(file));
        assert_eq!(unwritable.get_or_make(b"a", || Ok(vec![8])), Ok(vec![8]));
        fs::remove_dir_all(root).unwrap();
    }
}
