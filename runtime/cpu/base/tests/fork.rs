//! A process of its own, since forking beside other tests' threads could copy a held lock.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use ferrule_cpu_base::Pool;

fn two_tasks_meet(pool: &Pool) -> bool {
    let (arrived, met) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let deadline = Instant::now() + Duration::from_secs(60);
    pool.for_each(2, &|_, _| {
        arrived.fetch_add(1, SeqCst);
        while arrived.load(SeqCst) < 2 && Instant::now() < deadline {
            std::thread::sleep(Duration::from_micros(100));
        }
        met.fetch_add(usize::from(arrived.load(SeqCst) == 2), SeqCst);
    });
    met.into_inner() == 2
}

#[test]
fn a_forked_child_gets_workers_of_its_own() {
    let (used, dropped) = (Pool::new(2), Pool::new(2));
    assert!(two_tasks_meet(&used) && two_tasks_meet(&dropped));
    // SAFETY: the child uses only the pools and the allocator, and leaves through `_exit`.
    let child = unsafe { libc::fork() };
    if child == 0 {
        drop(dropped);
        let code = i32::from(!two_tasks_meet(&used));
        drop(used);
        // SAFETY: ending the process is always sound.
        unsafe { libc::_exit(code) };
    }
    let mut status = -1;
    // SAFETY: `status` is a live integer.
    assert_eq!(unsafe { libc::waitpid(child, &raw mut status, 0) }, child);
    assert_eq!(status, 0);
}
