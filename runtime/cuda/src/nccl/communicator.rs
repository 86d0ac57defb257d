//! One device's end of one NCCL communicator.
//!
//! It never blocks: a call that would is polled, so that it can be given up when a peer is lost.

use std::ffi::{c_char, c_int, c_uint};
use std::sync::Arc;

use cudarc::nccl::sys::ncclDataType_t::{self, *};
use cudarc::nccl::sys::ncclResult_t::ncclInProgress;
use cudarc::nccl::sys::{ncclComm, ncclConfig_t, ncclRedOp_t, ncclUniqueId};
use ferrule_core::collective::{Exchange, Pattern, Reduction};
use ferrule_core::{Error, Result};
use ferrule_ir::ElementType;

use crate::api::{Explain, Handle, NcclApi, Status, asked, pointer};
use crate::context::{Context, Stream};

/// What the members of a communicator find each other by.
pub(super) type UniqueId = [u8; 128];

pub(super) struct Communicator {
    api: Arc<NcclApi>,
    context: Arc<Context>,
    handle: Handle<ncclComm>,
    /// NCCL may read this after the call that it was given to has returned.
    _config: Box<Config>,
}

struct Config(ncclConfig_t);

// SAFETY: its one pointer is null.
unsafe impl Send for Config {}
// SAFETY: as above.
unsafe impl Sync for Config {}

/// Accepts a call that has been started.
fn started(status: Status<'_, NcclApi>) -> Result<()> {
    if status.code == ncclInProgress as c_uint { Ok(()) } else { status.check() }
}

pub(super) fn unique_id(api: &NcclApi) -> Result<UniqueId> {
    let mut id = ncclUniqueId { internal: [0; 128] };
    // SAFETY: it writes one id.
    unsafe { api.ncclGetUniqueId(&raw mut id) }.check()?;
    Ok(id.internal.map(|byte| byte.to_ne_bytes()[0]))
}

fn arithmetic(element: ElementType, reduction: Reduction) -> Result<(ncclDataType_t, ncclRedOp_t)> {
    let data_type = match element {
        ElementType::S8 => ncclInt8,
        ElementType::U8 => ncclUint8,
        ElementType::S32 => ncclInt32,
        ElementType::U32 => ncclUint32,
        ElementType::S64 => ncclInt64,
        ElementType::U64 => ncclUint64,
        ElementType::F16 => ncclFloat16,
        ElementType::BF16 => ncclBfloat16,
        ElementType::F32 => ncclFloat32,
        ElementType::F64 => ncclFloat64,
        _ => return Err(Error::internal(format!("NCCL was asked to reduce {element}"))),
    };
    let op = match reduction {
        Reduction::Sum => ncclRedOp_t::ncclSum,
        Reduction::Product => ncclRedOp_t::ncclProd,
        Reduction::Min => ncclRedOp_t::ncclMin,
        Reduction::Max => ncclRedOp_t::ncclMax,
    };
    Ok((data_type, op))
}

impl Communicator {
    /// Starts to join, for a thread in `context`. It can be used once it [is idle](Self::is_idle).
    pub fn new(
        api: &Arc<NcclApi>,
        context: &Arc<Context>,
        id: UniqueId,
        (position, size): (usize, usize),
    ) -> Result<Self> {
        // `NCCL_CONFIG_INITIALIZER` of 2.24. NCCL copies `size` bytes over its defaults, so that
        // leaves out the padding, where later releases have the network's traffic class.
        const UNSET: c_int = c_int::MIN;
        let mut config = Box::new(Config(ncclConfig_t {
            size: std::mem::offset_of!(ncclConfig_t, splitShare) + size_of::<c_int>(),
            magic: 0xcafe_beef,
            version: 22_400,
            blocking: 0,
            cgaClusterSize: UNSET,
            minCTAs: UNSET,
            maxCTAs: UNSET,
            netName: std::ptr::null(),
            splitShare: UNSET,
        }));
        let id = ncclUniqueId { internal: id.map(|byte| c_char::from_ne_bytes([byte])) };
        let (mut raw, size, rank) = (std::ptr::null_mut(), size as c_int, position as c_int);
        // SAFETY: it reads the config, and writes one handle before it returns.
        started(unsafe {
            api.ncclCommInitRankConfig(&raw mut raw, size, id, rank, &raw mut config.0)
        })?;
        Ok(Self {
            api: api.clone(),
            context: context.clone(),
            handle: Handle(raw),
            _config: config,
        })
    }

    /// Whether its last call has got as far as the stream. A lost peer may show as an error.
    pub fn is_idle(&self) -> Result<bool> {
        // SAFETY: it writes one status, which is read as a plain number.
        let state = asked(|it: *mut c_uint| unsafe {
            self.api.ncclCommGetAsyncError(self.handle.0, it.cast())
        })?;
        match state {
            0 => Ok(true),
            _ if state == ncclInProgress as c_uint => Ok(false),
            _ => Err(self.api.explain("NCCL", state)),
        }
    }

    /// Starts a collective of `size` members as one group of calls. A permute's members are the
    /// whole team, in which this one is `rank`.
    ///
    /// # Safety
    /// The addresses must be those of the exchange's tensors until the stream is past it.
    pub unsafe fn start(
        &self,
        exchange: &Exchange,
        (rank, size): (usize, usize),
        (inputs, outputs): (&[u64], &[u64]),
        stream: &Stream,
    ) -> Result<()> {
        let (api, this, stream) = (&self.api, self.handle.0, stream.raw().cast());
        // SAFETY: the caller's promise. Each call stays within its operand and its result.
        let each = |at: usize| unsafe {
            let (shape, from, to) = (&exchange.operands[at], inputs[at], outputs[at]);
            let (count, bytes) = (shape.element_count(), shape.byte_size());
            let send = |from, bytes, peer: usize| {
                started(api.ncclSend(pointer(from), bytes, ncclUint8, peer as c_int, this, stream))
            };
            let receive = |to, bytes, peer: usize| {
                started(api.ncclRecv(pointer(to), bytes, ncclUint8, peer as c_int, this, stream))
            };
            let (input, output) = (pointer(from), pointer(to));
            match exchange.pattern {
                Pattern::AllReduce(reduction) => {
                    let (element, op) = arithmetic(shape.element(), reduction)?;
                    started(api.ncclAllReduce(input, output, count, element, op, this, stream))
                }
                Pattern::ReduceScatter(reduction) => {
                    let ((element, op), part) =
                        (arithmetic(shape.element(), reduction)?, count / size);
                    started(api.ncclReduceScatter(input, output, part, element, op, this, stream))
                }
                Pattern::AllGather => {
                    started(api.ncclAllGather(input, output, bytes, ncclUint8, this, stream))
                }
                Pattern::Broadcast => {
                    started(api.ncclBroadcast(input, output, bytes, ncclUint8, 0, this, stream))
                }
                Pattern::AllToAll => (0..size).try_for_each(|peer| {
                    let (part, offset) = (bytes / size, (peer * (bytes / size)) as u64);
                    send(from + offset, part, peer).and_then(|()| receive(to + offset, part, peer))
                }),
                Pattern::Permute => {
                    exchange.target_of(rank).map_or(Ok(()), |peer| send(from, bytes, peer))?;
                    exchange.source_of(rank).map_or(Ok(()), |peer| receive(to, bytes, peer))
                }
            }
        };
        // SAFETY: the group is ended below, whatever happens within it.
        unsafe { api.ncclGroupStart() }.check()?;
        let calls = (0..inputs.len()).try_for_each(each);
        // SAFETY: this thread started it.
        calls.and(started(unsafe { api.ncclGroupEnd() }))
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        // SAFETY: this is its last use. Unlike destroying, this ends work that waits for a peer.
        self.context.clean_up(|_| unsafe { self.api.ncclCommAbort(self.handle.0) }.ignore());
    }
}
