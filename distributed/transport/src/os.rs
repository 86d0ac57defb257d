//! All that this crate asks of Linux.

use std::ffi::{CStr, c_int};
use std::io::{self, IoSlice};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::ptr::{self, NonNull};
use std::sync::Once;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

fn checked<T: PartialOrd + Default>(status: T) -> io::Result<T> {
    if status < T::default() { Err(io::Error::last_os_error()) } else { Ok(status) }
}

/// One bit for each descriptor that is [`Uninherited`].
static SOCKETS: [AtomicU64; 1024] = [const { AtomicU64::new(0) }; 1024];

/// A child that kept its parent's sockets open would hide the parent's death from its peers.
extern "C" fn disown_sockets() {
    // SAFETY: these calls are async-signal-safe. Each descriptor stays open for its owner to close.
    unsafe {
        let nothing = libc::open(c"/dev/null".as_ptr(), libc::O_RDWR | libc::O_CLOEXEC);
        for (word, bits) in SOCKETS.iter().enumerate() {
            let mut bits = bits.load(Ordering::Relaxed);
            while bits != 0 {
                let socket = word as c_int * 64 + bits.trailing_zeros() as c_int;
                libc::dup3(nothing, socket, libc::O_CLOEXEC);
                bits &= bits - 1;
            }
        }
        libc::close(nothing);
    }
}

/// Keeps a socket from forked children. It must be dropped before the socket is.
pub(crate) struct Uninherited(RawFd);

impl Uninherited {
    pub(crate) fn new(socket: &impl AsRawFd) -> Self {
        watch_forks();
        let this = Self(socket.as_raw_fd());
        if let Some((word, bit)) = this.mark() {
            word.fetch_or(bit, Ordering::Relaxed);
        }
        this
    }

    fn mark(&self) -> Option<(&'static AtomicU64, u64)> {
        let number = self.0 as usize;
        Some((SOCKETS.get(number / 64)?, 1 << (number % 64)))
    }
}

impl Drop for Uninherited {
    fn drop(&mut self) {
        if let Some((word, bit)) = self.mark() {
            word.fetch_and(!bit, Ordering::Relaxed);
        }
    }
}

static FORKS: AtomicU64 = AtomicU64::new(0);

fn watch_forks() {
    extern "C" fn count_fork() {
        FORKS.fetch_add(1, Ordering::SeqCst);
    }
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        // SAFETY: the handlers are async-signal-safe.
        unsafe { libc::pthread_atfork(Some(count_fork), None, Some(disown_sockets)) };
    });
}

/// A number that every fork after the first [`Socket`] changes, in the parent and in the child.
pub(crate) fn forks() -> u64 {
    FORKS.load(Ordering::SeqCst)
}

/// A connected stream socket that never blocks, and that a forked child does not inherit.
pub(crate) struct Socket {
    _mark: Uninherited,
    descriptor: OwnedFd,
}

impl Socket {
    pub(crate) fn new(socket: impl Into<OwnedFd>) -> Self {
        let descriptor = socket.into();
        Self { _mark: Uninherited::new(&descriptor), descriptor }
    }

    pub(crate) fn raw(&self) -> RawFd {
        self.descriptor.as_raw_fd()
    }

    /// Sends small writes at once, and gives up on a silent host after about half a minute.
    pub(crate) fn tune_tcp(&self) {
        for (level, name, value) in [
            (libc::IPPROTO_TCP, libc::TCP_NODELAY, 1),
            (libc::SOL_SOCKET, libc::SO_KEEPALIVE, 1),
            (libc::IPPROTO_TCP, libc::TCP_KEEPIDLE, 10),
            (libc::IPPROTO_TCP, libc::TCP_KEEPINTVL, 5),
            (libc::IPPROTO_TCP, libc::TCP_KEEPCNT, 4),
        ] {
            let (value, size): (c_int, _) = (value, size_of::<c_int>() as _);
            // SAFETY: the option is an int. A refusal leaves a socket that still works.
            unsafe { libc::setsockopt(self.raw(), level, name, (&raw const value).cast(), size) };
        }
    }

    /// Whether the other end has closed. This reads nothing.
    pub(crate) fn is_hung_up(&self) -> bool {
        let mut watch =
            [Watch(libc::pollfd { fd: self.raw(), events: libc::POLLRDHUP, revents: 0 })];
        poll(&mut watch, Duration::ZERO);
        watch[0].has_fired()
    }

    /// Sends what fits, and with it a file if this is a Unix socket.
    pub(crate) fn send(&self, parts: &[IoSlice<'_>], file: Option<&OwnedFd>) -> io::Result<usize> {
        let mut control = [0_u64; 4];
        // SAFETY: all zeros is a valid header, an `IoSlice` is an `iovec`, and `control` is aligned
        // and has room for one descriptor.
        unsafe {
            let mut message: libc::msghdr = std::mem::zeroed();
            (message.msg_iov, message.msg_iovlen) = (parts.as_ptr() as *mut _, parts.len() as _);
            if let Some(file) = file {
                message.msg_control = control.as_mut_ptr().cast();
                message.msg_controllen = libc::CMSG_SPACE(size_of::<RawFd>() as _) as _;
                let header = &mut *libc::CMSG_FIRSTHDR(&message);
                (header.cmsg_level, header.cmsg_type) = (libc::SOL_SOCKET, libc::SCM_RIGHTS);
                header.cmsg_len = libc::CMSG_LEN(size_of::<RawFd>() as _) as _;
                let slot = libc::CMSG_DATA(libc::CMSG_FIRSTHDR(&message));
                slot.cast::<RawFd>().write(file.as_raw_fd());
            }
            let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
            checked(libc::sendmsg(self.raw(), &message, flags)).map(isize::cast_unsigned)
        }
    }

    /// Takes what has arrived. The end of the stream is an error.
    pub(crate) fn receive(&self, into: &mut [u8]) -> io::Result<usize> {
        let (start, length) = (into.as_mut_ptr().cast(), into.len());
        // SAFETY: the call writes only into the slice.
        match checked(unsafe { libc::recv(self.raw(), start, length, libc::MSG_DONTWAIT) })? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            count => Ok(count.cast_unsigned()),
        }
    }

    /// Takes one byte and the file that was sent with it.
    pub(crate) fn receive_file(&self) -> io::Result<OwnedFd> {
        let file = self.receive_with_file(&mut [0])?;
        file.ok_or_else(|| io::Error::other("no file came with the message"))
    }

    /// Takes some bytes, and the file if one came with the last. The end of the stream is an error.
    pub(crate) fn receive_with_file(&self, into: &mut [u8]) -> io::Result<Option<OwnedFd>> {
        let mut control = [0_u64; 4];
        let mut part = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
        // SAFETY: all zeros is a valid header, and it points only at the slice and the locals above.
        // The kernel has installed any descriptor that it reports, and nothing else owns it.
        unsafe {
            let mut message: libc::msghdr = std::mem::zeroed();
            (message.msg_iov, message.msg_iovlen) = (&raw mut part, 1);
            message.msg_control = control.as_mut_ptr().cast();
            message.msg_controllen = libc::CMSG_LEN(size_of::<RawFd>() as _) as _;
            let flags = libc::MSG_DONTWAIT | libc::MSG_CMSG_CLOEXEC;
            if checked(libc::recvmsg(self.raw(), &mut message, flags))? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            let header = libc::CMSG_FIRSTHDR(&message);
            if header.is_null() || (*header).cmsg_type != libc::SCM_RIGHTS {
                return Ok(None);
            }
            Ok(Some(OwnedFd::from_raw_fd(libc::CMSG_DATA(header).cast::<RawFd>().read())))
        }
    }
}

/// Whether a call failed only because it would have had to wait.
pub(crate) fn is_not_yet(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
}

/// A descriptor, and what to wait for on it.
#[repr(transparent)]
pub struct Watch(libc::pollfd);

impl Watch {
    pub(crate) fn new(fd: RawFd, read: bool, write: bool) -> Self {
        let events = if read { libc::POLLIN } else { 0 } | if write { libc::POLLOUT } else { 0 };
        Self(libc::pollfd { fd: if events == 0 { -1 } else { fd }, events, revents: 0 })
    }

    /// Whether the last [`poll`] ended because of this.
    pub fn has_fired(&self) -> bool {
        self.0.revents != 0
    }
}

/// Sleeps until a watch fires, a signal comes or the time is up.
pub fn poll(watches: &mut [Watch], timeout: Duration) {
    let milliseconds = timeout.as_micros().div_ceil(1000).min(c_int::MAX as u128) as c_int;
    // SAFETY: a watch is a `pollfd`. A failure reads as an early return, which callers expect.
    unsafe { libc::poll(watches.as_mut_ptr().cast(), watches.len() as _, milliseconds) };
}

/// Wakes a thread in [`wait`](crate::wait) from another thread.
pub struct Bell(OwnedFd);

impl Bell {
    /// A bell that has not rung.
    pub fn new() -> io::Result<Self> {
        // SAFETY: the call has no preconditions, and gives a descriptor that nothing else owns.
        unsafe {
            let fd = checked(libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK))?;
            Ok(Self(OwnedFd::from_raw_fd(fd)))
        }
    }

    /// Ends the present wait, or else the next.
    pub fn ring(&self) {
        // SAFETY: the descriptor is an eventfd.
        unsafe { libc::eventfd_write(self.0.as_raw_fd(), 1) };
    }

    /// Forgets that the bell has rung.
    pub fn silence(&self) {
        // SAFETY: the descriptor is an eventfd.
        unsafe { libc::eventfd_read(self.0.as_raw_fd(), &mut 0) };
    }

    /// What [`poll`] needs in order to hear the bell.
    pub fn watch(&self) -> Watch {
        Watch::new(self.0.as_raw_fd(), true, false)
    }
}

/// A file of zeros with no name, whose pages are reserved and whose size cannot change.
pub(crate) fn memory_file(size: usize) -> io::Result<OwnedFd> {
    let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
    // SAFETY: the name is a C string, nothing else owns the descriptor, and the rest act on it.
    unsafe {
        let file = OwnedFd::from_raw_fd(checked(libc::memfd_create(c"ferrule".as_ptr(), flags))?);
        while let Err(error) = checked(libc::fallocate(file.as_raw_fd(), 0, 0, size as _)) {
            if error.kind() != io::ErrorKind::Interrupted {
                return Err(error);
            }
        }
        let seals = libc::F_SEAL_SHRINK | libc::F_SEAL_GROW;
        checked(libc::fcntl(file.as_raw_fd(), libc::F_ADD_SEALS, seals))?;
        Ok(file)
    }
}

pub(crate) fn file_size(file: &OwnedFd) -> io::Result<usize> {
    Ok(std::fs::File::from(file.try_clone()?).metadata()?.len() as usize)
}

/// How many processors the host has. A rank's own affinity says little: launchers pin each to one.
pub fn processors() -> usize {
    // SAFETY: the call has no preconditions.
    unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }.max(1) as usize
}

pub(crate) fn page_size() -> usize {
    // SAFETY: the call has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Ranges of a file, side by side in memory.
pub(crate) struct Mapping {
    start: NonNull<u8>,
    length: usize,
}

// SAFETY: a mapping belongs to the process, not to a thread.
unsafe impl Send for Mapping {}
// SAFETY: it gives access to its memory only as a raw pointer.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Each range is an offset and a length, in whole pages. They may repeat.
    pub(crate) fn new(file: &OwnedFd, ranges: &[(usize, usize)]) -> io::Result<Self> {
        let size = file_size(file)?;
        if ranges.iter().any(|(offset, length)| offset + length > size) {
            return Err(io::Error::other("the shared file is too short"));
        }
        let mapped = |address: *mut libc::c_void| match NonNull::new(address.cast::<u8>()) {
            Some(start) if address != libc::MAP_FAILED => Ok(start),
            _ => Err(io::Error::last_os_error()),
        };
        let length = ranges.iter().map(|range| range.1).sum();
        // SAFETY: the first call reserves addresses of the kernel's choice, and the others replace
        // only parts of those.
        unsafe {
            let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
            let start = mapped(libc::mmap(ptr::null_mut(), length, libc::PROT_NONE, kind, -1, 0))?;
            let (mapping, mut at) = (Self { start, length }, start.as_ptr());
            let access = libc::PROT_READ | libc::PROT_WRITE;
            let kind = libc::MAP_SHARED | libc::MAP_FIXED | libc::MAP_POPULATE;
            for &(offset, length) in ranges {
                mapped(libc::mmap(at.cast(), length, access, kind, file.as_raw_fd(), offset as _))?;
                at = at.add(length);
            }
            Ok(mapping)
        }
    }

    pub(crate) fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the whole of a mapping that only this value owns.
        unsafe { libc::munmap(self.start().cast(), self.length) };
    }
}

/// The address of a Unix socket that is no file, and ends with its listener.
pub(crate) fn local_address(name: &str) -> io::Result<std::os::unix::net::SocketAddr> {
    std::os::unix::net::SocketAddr::from_abstract_name(name)
}

/// Equal for processes that can reach each other's [`local_address`]es.
pub(crate) fn host_identity() -> String {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let network = std::fs::metadata("/proc/thread-self/ns/net").map_or(0, |it| it.ino());
    format!("{}/{network}", boot.trim())
}

/// The name and address of each interface that is up, IPv4 first, without link-local addresses.
pub(crate) fn interfaces() -> io::Result<Vec<(String, IpAddr)>> {
    let (mut found, mut first) = (Vec::new(), ptr::null_mut());
    // SAFETY: the list is valid until it is freed, and each address is of the type that it names.
    unsafe {
        checked(libc::getifaddrs(&mut first))?;
        let entries = std::iter::successors(first.as_ref(), |entry| entry.ifa_next.as_ref());
        for entry in entries.filter(|entry| entry.ifa_flags & libc::IFF_UP as u32 != 0) {
            let address = match entry.ifa_addr.as_ref().map(|it| c_int::from(it.sa_family)) {
                Some(libc::AF_INET) => {
                    let raw = entry.ifa_addr.cast::<libc::sockaddr_in>().read_unaligned();
                    IpAddr::from(Ipv4Addr::from(raw.sin_addr.s_addr.to_ne_bytes()))
                }
                Some(libc::AF_INET6) => {
                    let raw = entry.ifa_addr.cast::<libc::sockaddr_in6>().read_unaligned();
                    match Ipv6Addr::from(raw.sin6_addr.s6_addr) {
                        address if address.is_unicast_link_local() => continue,
                        address => address.into(),
                    }
                }
                _ => continue,
            };
            found.push((CStr::from_ptr(entry.ifa_name).to_string_lossy().into_owned(), address));
        }
        libc::freeifaddrs(first);
    }
    found.sort_by_key(|(_, address)| address.is_ipv6());
    Ok(found)
}
