//! What a forked child must not use, and must not keep open.
//!
//! A child that held its parent's socket, as a data loader's worker would, would hide the
//! parent's death from the coordinator.

use std::io::{self, IoSlice};
use std::ops::Deref;
use std::os::fd::{AsRawFd, RawFd};
use std::pin::Pin;
use std::sync::Once;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::task::{Context, Poll};

use ferrule_core::{Error, Result};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

static FORKS: AtomicU64 = AtomicU64::new(0);
/// A bit for each descriptor below Linux's usual ceiling. A child may take no lock to read it.
static UNSHARED: [AtomicU64; 1 << 14] = [const { AtomicU64::new(0) }; 1 << 14];
static WORDS_USED: AtomicUsize = AtomicUsize::new(0);

fn watch_forks() {
    static ONCE: Once = Once::new();
    // SAFETY: the handler makes only async-signal-safe calls.
    ONCE.call_once(|| unsafe {
        libc::pthread_atfork(None, None, Some(in_child));
    });
}

/// Points the descriptors at nothing. Closing them would let their numbers be used twice.
extern "C" fn in_child() {
    FORKS.fetch_add(1, SeqCst);
    // SAFETY: the path is a C string.
    let null = unsafe { libc::open(c"/dev/null".as_ptr(), libc::O_RDWR | libc::O_CLOEXEC) };
    for (index, word) in UNSHARED[..WORDS_USED.swap(0, SeqCst)].iter().enumerate() {
        let bits = word.swap(0, SeqCst);
        for bit in (0..64).filter(|bit| bits >> bit & 1 == 1) {
            // SAFETY: the descriptor belongs to an `Unshared`, which the child does not use.
            unsafe { libc::dup3(null, (index * 64 + bit) as i32, libc::O_CLOEXEC) };
        }
    }
    // SAFETY: it was opened above.
    unsafe { libc::close(null) };
}

/// The process in which something with threads was made.
#[derive(Clone, Copy)]
pub(crate) struct Origin(u64);

impl Origin {
    pub fn here() -> Self {
        watch_forks();
        Self(FORKS.load(SeqCst))
    }

    pub fn is_here(self) -> bool {
        self.0 == FORKS.load(SeqCst)
    }

    pub fn check(self, what: &str) -> Result<()> {
        if self.is_here() {
            return Ok(());
        }
        Err(Error::failed_precondition(format!(
            "this {what} was made before a fork and cannot be used in the child; make a new one \
             there, or start processes with the \"spawn\" method"
        )))
    }
}

/// A socket or file that forked children do not inherit.
pub(crate) struct Unshared<T: AsRawFd>(T);

impl<T: AsRawFd> Unshared<T> {
    pub fn new(inner: T) -> Self {
        watch_forks();
        let fd = inner.as_raw_fd() as usize;
        if let Some(word) = UNSHARED.get(fd / 64) {
            WORDS_USED.fetch_max(fd / 64 + 1, SeqCst);
            word.fetch_or(1 << (fd % 64), SeqCst);
        }
        Self(inner)
    }
}

impl<T: AsRawFd> Drop for Unshared<T> {
    fn drop(&mut self) {
        let fd = self.0.as_raw_fd() as usize;
        if let Some(word) = UNSHARED.get(fd / 64) {
            word.fetch_and(!(1 << (fd % 64)), SeqCst);
        }
    }
}

impl<T: AsRawFd> Deref for Unshared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl AsyncRead for Unshared<TcpStream> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Unshared<TcpStream> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write_vectored(cx, parts)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}

impl<T: AsRawFd> AsRawFd for Unshared<T> {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}
