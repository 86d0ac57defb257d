//! Keeping a worker off its leader's processor.
//!
//! Linux often starts or wakes a thread beside the one that woke it, and can take hundreds of
//! milliseconds to part them. Until then the two take turns, and a kernel runs at half speed.

#[cfg(target_os = "linux")]
pub use linux::{current_cpu, leave_cpu};

#[cfg(target_os = "linux")]
mod linux {
    /// The processor that this thread was on a moment ago.
    pub fn current_cpu() -> Option<usize> {
        // SAFETY: the call has no arguments and no effects.
        usize::try_from(unsafe { libc::sched_getcpu() }).ok()
    }

    /// Moves this thread to another processor that it may use, if any, without pinning it there.
    pub fn leave_cpu(cpu: usize) {
        let size = size_of::<libc::cpu_set_t>();
        // SAFETY: a set is plain bits, each call is told its size, and `cpu` is checked against it.
        unsafe {
            let mut allowed: libc::cpu_set_t = std::mem::zeroed();
            if cpu < 8 * size && libc::sched_getaffinity(0, size, &raw mut allowed) == 0 {
                let mut others = allowed;
                libc::CPU_CLR(cpu, &mut others);
                if libc::sched_setaffinity(0, size, &raw const others) == 0 {
                    libc::sched_setaffinity(0, size, &raw const allowed);
                }
            }
        }
    }

    #[test]
    fn leaving_keeps_the_affinity() {
        let allowed = || {
            let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
            status.lines().find(|line| line.starts_with("Cpus_allowed:")).unwrap().to_owned()
        };
        let before = allowed();
        leave_cpu(current_cpu().unwrap());
        assert_eq!(allowed(), before);
    }
}

#[cfg(not(target_os = "linux"))]
pub fn current_cpu() -> Option<usize> {
    None
}

#[cfg(not(target_os = "linux"))]
pub fn leave_cpu(_: usize) {}
