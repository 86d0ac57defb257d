//! All that is particular to Unix, and all of the crate's unsafe code.

mod fork;
mod sigterm;

pub(crate) use fork::{Origin, Unshared};
pub(crate) use sigterm::SigtermWatch;

/// Lifts the soft limit on open files to the hard one: a coordinator has a socket for each node.
pub fn raise_open_file_limit() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls get a pointer to a live `rlimit`.
    unsafe {
        if libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 {
            limit.rlim_cur = limit.rlim_max;
            libc::setrlimit(libc::RLIMIT_NOFILE, &limit);
        }
    }
}
