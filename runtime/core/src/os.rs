//! All that this crate asks of the operating system.

use std::ptr::{self, NonNull};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use crate::{Error, Result};

/// How many forks lie between this process and the first that used the library.
static FORKS: AtomicU32 = AtomicU32::new(0);

/// Tells whether this is still the process that made something. Threads do not survive a fork.
#[derive(Clone, Copy, Debug)]
pub struct ForkGuard(u32);

impl ForkGuard {
    /// A guard for this process.
    pub fn new() -> Self {
        extern "C" fn count_fork() {
            FORKS.fetch_add(1, Ordering::Relaxed);
        }
        static WATCHING: AtomicBool = AtomicBool::new(false);
        if !WATCHING.load(Ordering::Acquire) {
            // SAFETY: the handler only touches an atomic, which is async-signal-safe. A race
            // registers it twice, which counts a fork twice and harms nothing.
            unsafe { libc::pthread_atfork(None, None, Some(count_fork)) };
            WATCHING.store(true, Ordering::Release);
        }
        Self(FORKS.load(Ordering::Relaxed))
    }

    /// Whether this is a descendant of the process that made the guard.
    #[inline]
    pub fn forked(self) -> bool {
        self.0 != FORKS.load(Ordering::Relaxed)
    }

    /// Fails with `FAILED_PRECONDITION` in such a descendant.
    #[inline]
    pub fn check(self) -> Result<()> {
        if self.forked() {
            return Err(Error::failed_precondition(
                "this client was made before the process called fork(), and its threads stayed \
                 in the parent; make a new client in the child, or start workers with \"spawn\"",
            ));
        }
        Ok(())
    }
}

impl Default for ForkGuard {
    fn default() -> Self {
        Self::new()
    }
}

/// The most memory that the process can use: the machine's with its swap, or its cgroup's limit.
pub(crate) fn memory_limit() -> usize {
    static LIMIT: OnceLock<usize> = OnceLock::new();
    *LIMIT.get_or_init(|| {
        // SAFETY: all zeros is a valid `sysinfo`, and the call writes only into it.
        let (status, info) = unsafe {
            let mut info: libc::sysinfo = std::mem::zeroed();
            (libc::sysinfo(&raw mut info), info)
        };
        let machine = match status {
            0 => ((info.totalram + info.totalswap) as usize).saturating_mul(info.mem_unit as usize),
            _ => isize::MAX as usize,
        };
        cgroup_memory_limit().map_or(machine, |limit| limit.min(machine))
    })
}

/// The memory that the process holds and the system cannot take back: that with no file behind it.
pub(crate) fn resident_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let field = status.lines().find_map(|line| line.strip_prefix("RssAnon:"))?;
    field.trim().strip_suffix(" kB")?.parse::<usize>().ok()?.checked_mul(1024)
}

/// The tightest limit on the way from the process's cgroup to the root.
fn cgroup_memory_limit() -> Option<usize> {
    let groups = std::fs::read_to_string("/proc/self/cgroup").ok()?;
    let limits = groups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (root, file) = match controllers {
            "" => ("/sys/fs/cgroup", "memory.max"),
            "memory" => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            _ => return None,
        };
        let read = |group: &std::path::Path| {
            let text = std::fs::read_to_string(format!("{root}{}/{file}", group.display()));
            text.ok()?.trim().parse::<usize>().ok()
        };
        std::path::Path::new(group).ancestors().filter_map(read).min()
    });
    limits.min()
}

/// The size of a transparent huge page.
pub(crate) const HUGE_PAGE: usize = 2 << 20;

/// Fresh pages that start on a huge page, and are advised to be made of them.
pub(crate) struct Mapping {
    base: NonNull<u8>,
    length: usize,
}

impl Mapping {
    /// Maps `size` bytes, if the system has them.
    pub(crate) fn new(size: usize) -> Option<Self> {
        let length = size.checked_add(HUGE_PAGE)?;
        let (access, kind) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: an anonymous mapping at an address of the kernel's choice disturbs nothing.
        let base = unsafe { libc::mmap(ptr::null_mut(), length, access, kind, -1, 0) };
        if base == libc::MAP_FAILED {
            return None;
        }
        let mapping = Self { base: NonNull::new(base.cast())?, length };
        // SAFETY: the range lies in the mapping, and the advice changes no contents. It fails
        // where there are no huge pages, which only costs speed.
        unsafe { libc::madvise(mapping.start().cast(), size, libc::MADV_HUGEPAGE) };
        Some(mapping)
    }

    /// The first usable byte.
    pub(crate) fn start(&self) -> *mut u8 {
        self.base.as_ptr().map_addr(|address| address.next_multiple_of(HUGE_PAGE))
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the whole of a mapping that only this value owns.
        unsafe { libc::munmap(self.base.as_ptr().cast(), self.length) };
    }
}

/// Asks the allocator to return its free pages to the system.
pub(crate) fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call has no preconditions.
    unsafe {
        libc::malloc_trim(0)
    };
}
