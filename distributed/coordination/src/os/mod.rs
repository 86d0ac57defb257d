//! All that is particular to Unix, and all of the crate's unsafe code.

mod fork;
mod sigterm;

use std::os::fd::AsRawFd;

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

/// Grows the process's table of descriptors in one step. Left to double as nodes connect, it
/// stalls each time until every processor has passed through the scheduler, for 10 ms or more.
pub(crate) fn make_room_for_descriptors(any: &impl AsRawFd, more: u32) {
    let last = (any.as_raw_fd() + more as i32).max(libc::FD_SETSIZE as i32 - 1);
    // SAFETY: this makes a new descriptor, at `last` or above, and closes that and no other.
    unsafe {
        let copy = libc::fcntl(any.as_raw_fd(), libc::F_DUPFD_CLOEXEC, last);
        if copy >= 0 {
            libc::close(copy);
        }
    }
}
