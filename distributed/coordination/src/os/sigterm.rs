//! Noticing SIGTERM beside whatever handler the program has.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};
use std::{mem, process, ptr};

use ferrule_core::sync::Mutex;

type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

static RECEIVED: AtomicU64 = AtomicU64::new(0);
/// The process whose watches are counted; any other is a forked child of it.
static WATCHER: AtomicU32 = AtomicU32::new(0);
static WATCHES: Mutex<usize> = Mutex::new(0);
/// The action that ours displaced. Never freed, since a handler may be reading it.
static DISPLACED: AtomicPtr<libc::sigaction> = AtomicPtr::new(ptr::null_mut());
/// Stops the loop that arises when the displaced handler passes signals on to ours.
static PASSING_ON: AtomicBool = AtomicBool::new(false);

extern "C" fn on_sigterm(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    RECEIVED.fetch_add(1, SeqCst);
    // SAFETY: it is null or a leaked box that is never written.
    let Some(displaced) = (unsafe { DISPLACED.load(SeqCst).as_ref() }) else { return };
    match displaced.sa_sigaction {
        // SAFETY: both calls are async-signal-safe. A child is ended as if we were not here.
        libc::SIG_DFL if process::id() != WATCHER.load(SeqCst) => unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        },
        libc::SIG_DFL | libc::SIG_IGN => {}
        _ if PASSING_ON.swap(true, SeqCst) => {}
        address => {
            // SAFETY: the address was installed as a handler, and the flag gives its signature.
            unsafe {
                if displaced.sa_flags & libc::SA_SIGINFO != 0 {
                    mem::transmute::<usize, Handler>(address)(signal, info, context);
                } else {
                    mem::transmute::<usize, extern "C" fn(c_int)>(address)(signal);
                }
            }
            PASSING_ON.store(false, SeqCst);
        }
    }
}

/// The present action, unless it is ours.
fn foreign_action() -> Option<libc::sigaction> {
    // SAFETY: all zeros is a valid `sigaction`, and a null new action only reads the present one.
    let action = unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(libc::SIGTERM, ptr::null(), &mut action);
        action
    };
    (action.sa_sigaction != on_sigterm as Handler as usize).then_some(action)
}

/// While one of these lives, SIGTERM is noted and does not end the process.
pub(crate) struct SigtermWatch {
    before: u64,
    process: u32,
}

impl SigtermWatch {
    pub fn new() -> Self {
        let watch = Self { before: RECEIVED.load(SeqCst), process: process::id() };
        let mut watches = WATCHES.lock();
        if WATCHER.swap(watch.process, SeqCst) != watch.process {
            *watches = 0;
        }
        *watches += 1;
        drop(watches);
        watch.stay_in_front();
        watch
    }

    pub fn has_fired(&self) -> bool {
        RECEIVED.load(SeqCst) != self.before
    }

    /// Installs our handler again if the program has since installed one, which ours then calls.
    pub fn stay_in_front(&self) {
        let _one_at_a_time = WATCHES.lock();
        let Some(displaced) = foreign_action() else { return };
        let mut ours = displaced;
        ours.sa_sigaction = on_sigterm as Handler as usize;
        ours.sa_flags = ours.sa_flags & !libc::SA_RESETHAND | libc::SA_SIGINFO;
        if matches!(displaced.sa_sigaction, libc::SIG_DFL | libc::SIG_IGN) {
            ours.sa_flags |= libc::SA_RESTART;
        }
        DISPLACED.store(Box::into_raw(Box::new(displaced)), SeqCst);
        // SAFETY: `on_sigterm` is async-signal-safe and has the signature of SA_SIGINFO.
        unsafe { libc::sigaction(libc::SIGTERM, &ours, ptr::null_mut()) };
    }
}

impl Drop for SigtermWatch {
    fn drop(&mut self) {
        if self.process != process::id() {
            return;
        }
        let mut watches = WATCHES.lock();
        *watches -= 1;
        if *watches == 0 && foreign_action().is_none() {
            // SAFETY: ours is installed, so this points to the action that it displaced.
            unsafe { libc::sigaction(libc::SIGTERM, DISPLACED.load(SeqCst), ptr::null_mut()) };
        }
    }
}
