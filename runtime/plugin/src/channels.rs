//! The host's end of a launch's channels: its callbacks and its device's feeds.

use std::collections::VecDeque;
use std::ffi::c_void;
use std::sync::Arc;
use std::time::Duration;

use ferrule_core::backend::DeviceId;
use ferrule_core::host::{Tensor, TensorMut, check_infeed};
use ferrule_core::sync::Mutex;
use ferrule_core::{Error, Event, HostCallbacks, Result, catch_panic};
use ferrule_ir::Shape;

use crate::abi;
use crate::block::Block;
use crate::connection::Connection;
use crate::event::{Work, as_callback, follow, to_plugin};

/// How often a launch that waits for a feed looks whether it was cancelled.
const CANCEL_INTERVAL: Duration = Duration::from_millis(20);

/// What a program's op exchanges tensors with.
#[derive(Clone, Copy)]
pub enum End {
    Infeed,
    Outfeed,
    Send(i64),
    Recv(i64),
}

impl End {
    pub fn is_outward(self) -> bool {
        matches!(self, Self::Outfeed | Self::Send(_))
    }
}

/// One op, with the plugin's channel for each of its tensors.
pub struct Transfer {
    pub end: End,
    pub tensors: Vec<(i64, Shape)>,
}

/// All of a program's traffic with the host.
pub struct Traffic {
    pub transfers: Vec<Transfer>,
    pub callbacks: HostCallbacks,
}

/// One op of one device's launch. Its channels take their turns in order.
struct Port {
    connection: Arc<Connection>,
    device: DeviceId,
    work: Arc<Work>,
    traffic: Arc<Traffic>,
    index: usize,
    /// The tensors that have been sent, with the bytes of the last; or those still to be received.
    staged: Mutex<(VecDeque<Block>, Option<usize>)>,
}

/// The callbacks of one device's launch, which must be kept until it ends.
#[derive(Default)]
pub struct Ports {
    pub sends: Vec<abi::SendCallbackInfo>,
    pub recvs: Vec<abi::RecvCallbackInfo>,
    ports: Vec<Arc<Port>>,
}

// SAFETY: the pointers lead to the ports, which any thread may use.
unsafe impl Send for Ports {}

impl Ports {
    pub fn new(
        traffic: &Arc<Traffic>,
        connection: &Arc<Connection>,
        device: DeviceId,
        work: &Arc<Work>,
    ) -> Self {
        let mut all = Self::default();
        for (index, transfer) in traffic.transfers.iter().enumerate() {
            let (connection, work, traffic) = (connection.clone(), work.clone(), traffic.clone());
            let staged = Mutex::default();
            let port = Arc::new(Port { connection, device, work, traffic, index, staged });
            let user_arg = Arc::as_ptr(&port).cast_mut().cast();
            for &(channel_id, _) in &transfer.tensors {
                if transfer.end.is_outward() {
                    all.sends.push(abi::SendCallbackInfo {
                        channel_id,
                        user_arg,
                        send_callback: Some(send),
                    });
                } else {
                    all.recvs.push(abi::RecvCallbackInfo {
                        channel_id,
                        user_arg,
                        recv_callback: Some(recv),
                    });
                }
            }
            all.ports.push(port);
        }
        all
    }
}

impl Port {
    fn transfer(&self) -> &Transfer {
        &self.traffic.transfers[self.index]
    }

    /// Takes a piece of the next tensor, and delivers them all after the last.
    fn accept(&self, piece: &[u8], is_last: bool) -> Result<()> {
        let Transfer { end, tensors } = self.transfer();
        let mut staged = self.staged.lock();
        let (blocks, filled) = &mut *staged;
        if filled.is_none() {
            blocks.push_back(Block::zeroed(&tensors[blocks.len()].1)?);
        }
        let (block, start) = (blocks.back_mut().expect("there is one now"), filled.unwrap_or(0));
        let (end_of_piece, size) = (start + piece.len(), block.bytes().len());
        if end_of_piece > size || (is_last && end_of_piece < size) {
            let why = format!("the plugin sent {end_of_piece} bytes for {}", block.shape);
            return Err(Error::internal(why));
        }
        block.bytes_mut()[start..end_of_piece].copy_from_slice(piece);
        *filled = (!is_last).then_some(end_of_piece);
        if !is_last || blocks.len() < tensors.len() {
            return Ok(());
        }
        let mut entry = Vec::from(std::mem::take(blocks));
        entry.iter_mut().for_each(Block::trim);
        let End::Send(channel) = *end else {
            let entry = entry.into_iter().map(|block| (block.shape.clone(), block)).collect();
            let outfeed = &self.connection.devices[self.device].outfeed;
            return outfeed.push(entry, |change| self.pause(change));
        };
        let operands: Vec<_> = entry
            .iter()
            .map(|block| Tensor { shape: &block.shape, bytes: block.bytes() })
            .collect();
        self.traffic.callbacks.sender(channel).expect("compiling checked")(&operands)
    }

    /// The next tensor for the program.
    fn supply(&self) -> Result<Block> {
        let blocks = &mut self.staged.lock().0;
        if blocks.is_empty() {
            *blocks = match self.transfer().end {
                End::Recv(channel) => self.ask_callback(channel)?.into(),
                _ => self.await_infeed()?.into(),
            };
        }
        Ok(blocks.pop_front().expect("a transfer has a tensor"))
    }

    fn shapes(&self) -> impl Iterator<Item = &Shape> {
        self.transfer().tensors.iter().map(|(_, shape)| shape)
    }

    fn ask_callback(&self, channel: i64) -> Result<Vec<Block>> {
        let mut blocks = self.shapes().map(Block::zeroed).collect::<Result<Vec<_>>>()?;
        let results = self.shapes().zip(&mut blocks);
        let mut results: Vec<_> =
            results.map(|(shape, block)| TensorMut { shape, bytes: block.bytes_mut() }).collect();
        self.traffic.callbacks.receiver(channel).expect("compiling checked")(&mut results)?;
        Ok(blocks)
    }

    fn await_infeed(&self) -> Result<Vec<Block>> {
        let entry = self.connection.devices[self.device].infeed.pop(|change| self.pause(change))?;
        check_infeed(self.shapes(), entry.iter().map(|(shape, _)| shape))?;
        Ok(entry.into_iter().map(|(_, block)| block).collect())
    }

    fn pause(&self, until: &Event) -> Result<()> {
        until.wait_timeout(CANCEL_INTERVAL);
        self.work.cancel.check().and(self.connection.closing.check())
    }
}

unsafe extern "C" fn send(
    chunk: *mut abi::Chunk,
    make_error: *mut abi::CallbackError,
    _total_bytes: usize,
    is_last: bool,
    port: *mut c_void,
) -> *mut abi::Error {
    // SAFETY: the port is kept until the launch ends, and the chunk is ours to free.
    unsafe {
        let (port, chunk) = (&*port.cast::<Port>(), *chunk);
        let (piece, mut outcome) = (abi::slice(chunk.data.cast(), chunk.size), Ok(()));
        as_callback(|| outcome = catch_panic(|| port.accept(piece, is_last)));
        chunk.deleter.inspect(|free| free(chunk.data, chunk.deleter_arg));
        to_plugin(outcome.inspect_err(|why| port.work.fail(why.clone())), make_error)
    }
}

/// The API gives this no way to fail but to leave the stream short, so the cause goes round it.
unsafe extern "C" fn recv(stream: *mut abi::CopyToDeviceStream, port: *mut c_void) {
    unsafe extern "C" fn free(_: *mut c_void, block: *mut c_void) {
        // SAFETY: the plugin calls this once, with the box made below.
        drop(unsafe { Box::from_raw(block.cast::<Block>()) });
    }
    // SAFETY: the port is kept until the launch ends, which it cannot while the stream is short.
    // The stream is ours to destroy, and the plugin takes the chunk.
    as_callback(|| unsafe {
        let port = &*port.cast::<Port>();
        let (plugin, work) = (port.connection.plugin, port.work.clone());
        let outcome = catch_panic(|| {
            let mut block = Box::new(port.supply()?);
            let (size, data) = (block.bytes().len(), block.bytes_mut().as_mut_ptr().cast());
            let deleter_arg = Box::into_raw(block).cast();
            let mut chunk = abi::Chunk { data, size, deleter: Some(free), deleter_arg };
            let added =
                call!(plugin, CopyToDeviceStreamAddChunkArgs { stream, chunk: &raw mut chunk })?;
            follow(plugin, added.transfer_complete, drop);
            Ok(())
        });
        outcome.unwrap_or_else(|why| work.fail(why));
        _ = call!(plugin, CopyToDeviceStreamDestroyArgs { stream });
    });
}
