//! Host `send` and `recv`. The runtime takes their callbacks when it compiles, and PJRT gives them
//! with each launch, so the compiled ones look up those of the launch that is running.

use std::collections::VecDeque;
use std::ffi::c_void;
use std::sync::Arc;

use abi::{Chunk, RecvCallback, SendCallback};
use ferrule::{Device, Error, Event, Execution, HostCallbacks, Result, Tensor, TensorMut};
use ferrule_core::Promise;
use ferrule_core::sync::Mutex;

use crate::abi;
use crate::error::{callback_error, take_outcome};
use crate::event::{UserData, give_event};
use crate::handle::give;

/// The callbacks of one launch, with their channels.
#[derive(Default)]
struct Callbacks {
    sends: Vec<(i64, SendCallback, UserData)>,
    recvs: Vec<(i64, RecvCallback, UserData)>,
}

/// The host's end of one executable's channels.
#[derive(Default)]
pub struct Channels {
    /// The launches that have not ended. They are all on one device, which runs them in order.
    launches: Mutex<VecDeque<Callbacks>>,
    /// The device and the end of the latest launch. Held while one is made.
    latest: Mutex<(usize, Event)>,
}

impl Callbacks {
    unsafe fn read(options: *const abi::ExecuteOptions) -> Self {
        let mut callbacks = Self::default();
        if options.is_null() {
            return callbacks;
        }
        // SAFETY: the caller's promise. Every version of the struct has these fields.
        unsafe {
            if (*options).num_send_ops > 0 {
                let all = abi::slice(*(*options).send_callbacks, (*options).num_send_ops).iter();
                callbacks.sends.extend(all.filter_map(|info| {
                    Some((info.channel_id, info.send_callback?, UserData(info.user_arg)))
                }));
            }
            if (*options).num_recv_ops > 0 {
                let all = abi::slice(*(*options).recv_callbacks, (*options).num_recv_ops).iter();
                callbacks.recvs.extend(all.filter_map(|info| {
                    Some((info.channel_id, info.recv_callback?, UserData(info.user_arg)))
                }));
            }
        }
        callbacks
    }
}

impl Channels {
    /// Has the program's ops on one channel come here.
    pub fn connect(self: &Arc<Self>, channel: i64, callbacks: &mut HostCallbacks) {
        let (sender, receiver) = (self.clone(), self.clone());
        callbacks.on_send(channel, move |tensors| sender.send(channel, tensors));
        callbacks.on_recv(channel, move |tensors| receiver.recv(channel, tensors));
    }

    /// Makes a launch through `start`, with the callbacks in `options`.
    pub unsafe fn serve(
        self: &Arc<Self>,
        options: *const abi::ExecuteOptions,
        device: &Device,
        start: impl FnOnce() -> Result<Execution>,
    ) -> Result<Execution> {
        let mut latest = self.latest.lock();
        if latest.0 != device.id() {
            // Its outcome is for its own waiters.
            let _outcome = latest.1.settle()?;
        }
        // SAFETY: the caller's promise.
        self.launches.lock().push_back(unsafe { Callbacks::read(options) });
        let execution = start().inspect_err(|_| drop(self.launches.lock().pop_back()))?;
        let (this, (promise, ended)) = (self.clone(), Event::pending(None));
        execution.token.event().on_complete(move |_| {
            this.launches.lock().pop_front();
            promise.complete(Ok(()));
        });
        *latest = (device.id(), ended);
        Ok(execution)
    }

    fn find<F: Copy>(
        &self,
        channel: i64,
        list: fn(&Callbacks) -> &[(i64, F, UserData)],
    ) -> Result<(F, UserData)> {
        let launches = self.launches.lock();
        let found = launches.front().and_then(|it| list(it).iter().find(|each| each.0 == channel));
        found.map(|&(_, callback, data)| (callback, data)).ok_or_else(|| {
            Error::invalid_argument(format!(
                "the launch has no host callback for channel {channel}"
            ))
        })
    }

    fn send(&self, channel: i64, tensors: &[Tensor<'_>]) -> Result<()> {
        unsafe extern "C" fn free(_: *mut c_void, owner: *mut c_void) {
            // SAFETY: C calls this once, with the box below.
            drop(unsafe { Box::from_raw(owner.cast::<Vec<u8>>()) });
        }
        let (callback, data) = self.find(channel, |callbacks| &callbacks.sends)?;
        let mut bytes = tensors.iter().map(|tensor| tensor.bytes).collect::<Vec<_>>().concat();
        let size = bytes.len();
        let mut chunk = Chunk {
            data: bytes.as_mut_ptr().cast(),
            size,
            deleter: Some(free),
            deleter_arg: Box::into_raw(Box::new(bytes)).cast(),
        };
        // SAFETY: C keeps its callbacks until the launch has ended.
        unsafe { take_outcome(callback(&mut chunk, callback_error(), size, true, data.get())) }
    }

    fn recv(&self, channel: i64, tensors: &mut [TensorMut<'_>]) -> Result<()> {
        let (callback, data) = self.find(channel, |callbacks| &callbacks.recvs)?;
        let total = tensors.iter().map(|tensor| tensor.bytes.len()).sum();
        let (promise, filled) = Event::pending(None);
        let bytes = Arc::new(Mutex::new(Vec::with_capacity(total)));
        let stream = Stream { total, bytes: bytes.clone(), promise: Mutex::new(Some(promise)) };
        stream.end_if_full();
        // SAFETY: C keeps its callbacks until the launch has ended.
        unsafe { callback(give(stream), data.get()) };
        filled.wait()?;
        let bytes = bytes.lock();
        let mut rest = &bytes[..];
        for tensor in tensors {
            let (own, after) = rest.split_at(tensor.bytes.len());
            tensor.bytes.copy_from_slice(own);
            rest = after;
        }
        Ok(())
    }
}

/// What C fills for one `recv`.
pub struct Stream {
    total: usize,
    bytes: Arc<Mutex<Vec<u8>>>,
    promise: Mutex<Option<Promise>>,
}

impl Stream {
    fn end_if_full(&self) {
        let is_full = self.bytes.lock().len() == self.total;
        if let Some(promise) = self.promise.lock().take_if(|_| is_full) {
            promise.complete(Ok(()));
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if let Some(promise) = self.promise.get_mut().take() {
            let (given, total) = (self.bytes.lock().len(), self.total);
            let why = format!("recv: the host closed its stream after {given} of {total} bytes");
            promise.complete(Err(Error::aborted(why)));
        }
    }
}

pub unsafe fn add_chunk(
    this: &Stream,
    args: &mut abi::CopyToDeviceStreamAddChunkArgs,
) -> Result<()> {
    // SAFETY: the caller's promise.
    let chunk = unsafe { args.chunk.as_ref() };
    let chunk = chunk.ok_or_else(|| Error::invalid_argument("the PJRT_Chunk is null"))?;
    let mut bytes = this.bytes.lock();
    let outcome = match this.total - bytes.len() {
        room if room < chunk.size => Err(Error::invalid_argument(format!(
            "the chunk has {} bytes, but the stream has room for {room}",
            chunk.size
        ))),
        _ => {
            // SAFETY: the chunk is ours until it goes to its deleter.
            bytes.extend_from_slice(unsafe { abi::slice(chunk.data.cast(), chunk.size) });
            Ok(())
        }
    };
    drop(bytes);
    // SAFETY: this is the chunk's last use.
    chunk.deleter.inspect(|delete| unsafe { delete(chunk.data, chunk.deleter_arg) });
    this.end_if_full();
    args.transfer_complete = give_event(Event::completed(outcome));
    Ok(())
}

pub fn total_bytes(this: &Stream, args: &mut abi::CopyToDeviceStreamTotalBytesArgs) -> Result<()> {
    args.total_bytes = this.total as i64;
    Ok(())
}

pub fn current_bytes(
    this: &Stream,
    args: &mut abi::CopyToDeviceStreamCurrentBytesArgs,
) -> Result<()> {
    args.current_bytes = this.bytes.lock().len() as i64;
    Ok(())
}

pub fn granule_size(args: &mut abi::CopyToDeviceStreamGranuleSizeArgs) -> Result<()> {
    args.granule_size_in_bytes = 1;
    Ok(())
}
