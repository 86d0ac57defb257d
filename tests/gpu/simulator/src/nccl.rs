//! NCCL, among the devices of one process, with communicators that do not block.
//!
//! Each call becomes two pieces of work on its stream: one posts the device's bytes to its peers,
//! and one waits for theirs. Members that disagree fault, where real ones would hang or be wrong.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::ffi::{c_char, c_int};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use cudarc::driver::sys::CUresult::CUDA_ERROR_LAUNCH_FAILED;
use cudarc::nccl::sys::ncclDataType_t::{self as Type, *};
use cudarc::nccl::sys::ncclRedOp_t::{self as Op, *};
use cudarc::nccl::sys::ncclResult_t::{self as Status, *};
use cudarc::nccl::sys::{ncclConfig_t, ncclUniqueId};
use half::{bf16, f16};

use crate::world::{Fault, Handle, Progress, Work, world};
use crate::{complain, complaint, require};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    AllReduce(Op),
    ReduceScatter(Op),
    AllGather,
    Broadcast { root: usize },
    Message,
}

/// What both ends must agree on.
type Signature = (Kind, Type, usize);

/// The members of one communicator.
#[derive(Default)]
struct Clique {
    /// The device of each rank that has joined.
    devices: Vec<Option<usize>>,
    /// By source, target, and whether it is a send's.
    mail: HashMap<(usize, usize, bool), VecDeque<Letter>>,
}

type Letter = (Signature, Arc<[u8]>);

#[derive(Clone)]
struct Communicator {
    clique: Arc<Mutex<Clique>>,
    rank: usize,
    size: usize,
    device: usize,
    is_aborted: Arc<AtomicBool>,
    /// Work that reaches its stream only when the host has polled, as NCCL's own thread is in no hurry.
    unissued: Arc<Mutex<Vec<(Handle, Work)>>>,
}

/// The two halves of a call.
struct Call {
    communicator: Communicator,
    stream: Handle,
    post: Option<Work>,
    collect: Option<Work>,
}

/// By the number in their unique id.
static CLIQUES: Mutex<Vec<Arc<Mutex<Clique>>>> = Mutex::new(Vec::new());

thread_local! {
    static GROUP: RefCell<Option<Vec<Call>>> = const { RefCell::new(None) };
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic here ends the process")
}

fn width(element: Type) -> usize {
    match element {
        ncclFloat16 | ncclBfloat16 => 2,
        ncclInt32 | ncclUint32 | ncclFloat32 => 4,
        ncclInt64 | ncclUint64 | ncclFloat64 => 8,
        _ => 1,
    }
}

fn combine(element: Type, op: Op, totals: &mut [u8], operand: &[u8]) {
    macro_rules! each {
        ($type:ty, $sum:expr, $product:expr) => {
            for (total, next) in totals.as_chunks_mut().0.iter_mut().zip(operand.as_chunks().0) {
                let (a, b) = (<$type>::from_ne_bytes(*total), <$type>::from_ne_bytes(*next));
                let result: $type = match op {
                    ncclSum => $sum(a, b),
                    ncclProd => $product(a, b),
                    ncclMin => a.min(b),
                    _ => a.max(b),
                };
                *total = result.to_ne_bytes();
            }
        };
    }
    use std::ops::{Add, Mul};
    match element {
        ncclInt8 => each!(i8, i8::wrapping_add, i8::wrapping_mul),
        ncclInt32 => each!(i32, i32::wrapping_add, i32::wrapping_mul),
        ncclUint32 => each!(u32, u32::wrapping_add, u32::wrapping_mul),
        ncclInt64 => each!(i64, i64::wrapping_add, i64::wrapping_mul),
        ncclUint64 => each!(u64, u64::wrapping_add, u64::wrapping_mul),
        ncclFloat16 => each!(f16, f16::add, f16::mul),
        ncclBfloat16 => each!(bf16, bf16::add, bf16::mul),
        ncclFloat32 => each!(f32, f32::add, f32::mul),
        ncclFloat64 => each!(f64, f64::add, f64::mul),
        _ => each!(u8, u8::wrapping_add, u8::wrapping_mul),
    }
}

impl Communicator {
    fn has_formed(&self) -> bool {
        lock(&self.clique).devices.iter().all(Option::is_some)
    }

    fn post(&self, signature: Signature, from: u64, bytes: usize, targets: Vec<usize>) -> Work {
        let this = self.clone();
        Work::new("a collective", move |access| {
            let letter = (signature, Arc::from(access.read(from, bytes)?));
            for &target in &targets {
                let key = (this.rank, target, signature.0 == Kind::Message);
                lock(&this.clique).mail.entry(key).or_default().push_back(letter.clone());
            }
            Ok(())
        })
    }

    fn collect(&self, signature: Signature, to: u64, sources: Vec<usize>) -> Work {
        let (this, (kind, element, count)) = (self.clone(), signature);
        Work::blocking("a collective", move |access| {
            let mail = &mut lock(&this.clique).mail;
            let keys = sources.iter().map(|&source| (source, this.rank, kind == Kind::Message));
            if this.is_aborted.load(Relaxed) {
                return Ok(Progress::Done);
            } else if keys.clone().any(|key| mail.get(&key).is_none_or(VecDeque::is_empty)) {
                return Ok(Progress::Blocked);
            }
            let letters = Vec::from_iter(keys.filter_map(|key| mail.get_mut(&key)?.pop_front()));
            if let Some((other, _)) = letters.iter().find(|(other, _)| *other != signature) {
                let why =
                    format!("rank {} is in {signature:?}, and a peer in {other:?}", this.rank);
                return Err(Fault(CUDA_ERROR_LAUNCH_FAILED, why));
            }
            let (parts, length) =
                (letters.iter().map(|(_, bytes)| &bytes[..]), count * width(element));
            let reduce = |op, start: usize| {
                let mut parts = parts.clone().map(|part| &part[start..start + length]);
                let mut totals = parts.next().unwrap_or_default().to_vec();
                parts.for_each(|part| combine(element, op, &mut totals, part));
                totals
            };
            let result = match kind {
                Kind::AllReduce(op) => reduce(op, 0),
                Kind::ReduceScatter(op) => reduce(op, this.rank * length),
                Kind::Broadcast { root } => letters[root].1.to_vec(),
                Kind::AllGather | Kind::Message => parts.flatten().copied().collect(),
            };
            access.write(to, result.len())?.copy_from_slice(&result);
            Ok(Progress::Done)
        })
    }

    fn call(
        &self,
        buffers: &[u64],
        stream: Handle,
        post: Option<Work>,
        collect: Option<Work>,
    ) -> Status {
        let add = || {
            require!(self.has_formed(), ncclInvalidUsage, "the communicator is still forming");
            require!(lock(&self.unissued).is_empty(), ncclInvalidUsage, "a call is in progress");
            let mut world = world();
            let is_current = world.current() == Ok(self.device);
            require!(
                is_current,
                ncclUnhandledCudaError,
                "its device is not current, or has faulted"
            );
            // Within a process, NCCL's kernels may go straight to the buffers of their peers.
            let peers = Vec::from_iter(lock(&self.clique).devices.iter().flatten().copied());
            let is_hidden = |&at: &u64| peers.iter().any(|&peer| world.is_hidden_from(at, peer));
            require!(
                !buffers.iter().any(is_hidden),
                ncclUnhandledCudaError,
                "a buffer is in a pool that a linked peer has no access to"
            );
            let stream = world.live_stream(stream).map_err(|_| ncclInvalidArgument)?;
            let call = Call { communicator: self.clone(), stream, post, collect };
            let added = GROUP.with_borrow_mut(|group| group.as_mut().map(|calls| calls.push(call)));
            added.ok_or_else(|| complain(ncclInvalidUsage, "only calls in groups are simulated"))
        };
        add().err().unwrap_or(ncclSuccess)
    }

    fn collective(&self, signature: Signature, (from, to): (u64, u64), stream: Handle) -> Status {
        let ((kind, element, count), all) = (signature, Vec::from_iter(0..self.size));
        let bytes = count * width(element);
        let sent = match kind {
            Kind::AllReduce(op) | Kind::ReduceScatter(op) if op as u32 > ncclMin as u32 => {
                return complain(ncclInvalidArgument, "the reduction is not simulated");
            }
            Kind::ReduceScatter(_) => bytes * self.size,
            Kind::Broadcast { root } if root >= self.size => {
                return complain(ncclInvalidArgument, "there is no such root");
            }
            _ => bytes,
        };
        if !(from | to).is_multiple_of(width(element) as u64) {
            return complain(ncclInvalidArgument, "a buffer is not aligned to its elements");
        }
        let post = self.post(signature, from, sent, all.clone());
        self.call(&[from, to], stream, Some(post), Some(self.collect(signature, to, all)))
    }
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetErrorString(_: Status) -> *const c_char {
    complaint()
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetUniqueId(id: &mut ncclUniqueId) -> Status {
    let mut cliques = lock(&CLIQUES);
    let text = format!("{:064}{:064}", std::process::id(), cliques.len());
    id.internal = std::array::from_fn(|at| text.as_bytes()[at] as c_char);
    cliques.push(Arc::default());
    ncclSuccess
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommInitRankConfig(
    communicator: &mut *mut Communicator,
    size: c_int,
    id: ncclUniqueId,
    rank: c_int,
    config: &ncclConfig_t,
) -> Status {
    let mut join = || {
        // The padding after the last field of 2.24 is a field in later releases.
        let filled = std::mem::offset_of!(ncclConfig_t, splitShare) + size_of::<c_int>();
        let is_initialized = config.magic == 0xcafe_beef && config.size == filled;
        require!(is_initialized, ncclInvalidArgument, "the config is not initialized");
        require!(config.blocking == 0, ncclInvalidUsage, "blocking is not simulated");
        require!(
            (0..size).contains(&rank),
            ncclInvalidArgument,
            "there is no rank {rank} of {size}"
        );
        let device = world().current().map_err(|_| ncclUnhandledCudaError)?;
        let text = String::from_iter(id.internal.map(|byte| char::from(byte.to_ne_bytes()[0])));
        let number = text.strip_prefix(&format!("{:064}", std::process::id()));
        let clique = number.and_then(|it| lock(&CLIQUES).get(it.parse::<usize>().ok()?).cloned());
        let clique =
            clique.ok_or_else(|| complain(ncclSystemError, "the id is not this process's"))?;
        let (rank, size, mut members) = (rank as usize, size as usize, lock(&clique));
        let devices = &mut members.devices;
        require!(devices.is_empty() || devices.len() == size, ncclInvalidUsage, "the sizes differ");
        devices.resize(size, None);
        require!(!devices.contains(&Some(device)), ncclInvalidUsage, "duplicate GPU detected");
        require!(devices[rank].replace(device).is_none(), ncclInvalidUsage, "the rank is taken");
        drop(members);
        let (is_aborted, unissued) = Default::default();
        let joined = Communicator { clique, rank, size, device, is_aborted, unissued };
        *communicator = Box::into_raw(Box::new(joined));
        Ok(())
    };
    join().err().unwrap_or(ncclInProgress)
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommGetAsyncError(communicator: &Communicator, state: &mut Status) -> Status {
    let unissued = std::mem::take(&mut *lock(&communicator.unissued));
    let is_idle = unissued.is_empty() && communicator.has_formed();
    *state = if is_idle { ncclSuccess } else { ncclInProgress };
    for (stream, work) in unissued {
        if world().submit(stream, work).is_err() {
            *state = ncclUnhandledCudaError;
        }
    }
    ncclSuccess
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommAbort(communicator: Box<Communicator>) -> Status {
    communicator.is_aborted.store(true, Relaxed);
    lock(&communicator.unissued).clear();
    ncclSuccess
}

#[unsafe(no_mangle)]
extern "C" fn ncclGroupStart() -> Status {
    match GROUP.replace(Some(Vec::new())) {
        None => ncclSuccess,
        Some(_) => complain(ncclInvalidUsage, "nested groups are not simulated"),
    }
}

/// A group's calls make progress together, so all post before any waits.
#[unsafe(no_mangle)]
extern "C" fn ncclGroupEnd() -> Status {
    let Some(calls) = GROUP.take() else { return complain(ncclInvalidUsage, "no group is open") };
    let posts = calls.iter().map(|call| (call, &call.post));
    for (call, half) in posts.chain(calls.iter().map(|call| (call, &call.collect))) {
        lock(&call.communicator.unissued).extend(half.clone().map(|work| (call.stream, work)));
    }
    if calls.is_empty() { ncclSuccess } else { ncclInProgress }
}

#[unsafe(no_mangle)]
extern "C" fn ncclAllReduce(
    from: u64,
    to: u64,
    count: usize,
    element: Type,
    op: Op,
    communicator: &Communicator,
    stream: Handle,
) -> Status {
    communicator.collective((Kind::AllReduce(op), element, count), (from, to), stream)
}

#[unsafe(no_mangle)]
extern "C" fn ncclReduceScatter(
    from: u64,
    to: u64,
    received: usize,
    element: Type,
    op: Op,
    communicator: &Communicator,
    stream: Handle,
) -> Status {
    communicator.collective((Kind::ReduceScatter(op), element, received), (from, to), stream)
}

#[unsafe(no_mangle)]
extern "C" fn ncclAllGather(
    from: u64,
    to: u64,
    sent: usize,
    element: Type,
    communicator: &Communicator,
    stream: Handle,
) -> Status {
    communicator.collective((Kind::AllGather, element, sent), (from, to), stream)
}

#[unsafe(no_mangle)]
extern "C" fn ncclBroadcast(
    from: u64,
    to: u64,
    count: usize,
    element: Type,
    root: c_int,
    communicator: &Communicator,
    stream: Handle,
) -> Status {
    let kind = Kind::Broadcast { root: root as usize };
    communicator.collective((kind, element, count), (from, to), stream)
}

#[unsafe(no_mangle)]
extern "C" fn ncclSend(
    from: u64,
    count: usize,
    element: Type,
    peer: c_int,
    communicator: &Communicator,
    stream: Handle,
) -> Status {
    if peer as usize >= communicator.size {
        return complain(ncclInvalidArgument, "there is no such peer");
    }
    let (signature, bytes) = ((Kind::Message, element, count), count * width(element));
    let post = communicator.post(signature, from, bytes, vec![peer as usize]);
    communicator.call(&[from], stream, Some(post), None)
}

#[unsafe(no_mangle)]
extern "C" fn ncclRecv(
    to: u64,
    count: usize,
    element: Type,
    peer: c_int,
    communicator: &Communicator,
    stream: Handle,
) -> Status {
    if peer as usize >= communicator.size {
        return complain(ncclInvalidArgument, "there is no such peer");
    }
    let collect = communicator.collect((Kind::Message, element, count), to, vec![peer as usize]);
    communicator.call(&[to], stream, None, Some(collect))
}
