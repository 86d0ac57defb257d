//! A back end shaped like a GPU's: the host cannot address its memory, and all work waits its turn
//! on a stream, which is in no hurry. It keeps the traits honest about both.

use std::any::Any;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use ferrule::{
    AddressSpace, Client, CompileOptions, Error, Event, HostArray, HostBufferSemantics,
    MemoryStats, Result, Shape, Tensor, TensorMut,
};
use ferrule_core::backend::{
    Backend, DeviceBuffer, DeviceBuffers, DeviceId, DeviceInfo, Memory, Platform, Program,
};
use ferrule_core::host::{Effects, Frame, HostCompiler, HostProgram};
use ferrule_core::sync::Mutex;
use ferrule_core::{Cancel, Producer, Signature, Source, catch_panic};
use ferrule_interpreter::Interpreter;
use ferrule_ir::op::CustomCall;

use crate::Wishes;

const DELAY: Duration = Duration::from_micros(500);
const CAPACITY: usize = 1 << 30;

pub fn client(wishes: Wishes) -> Client {
    let name = "deferred".to_owned();
    let info =
        DeviceInfo { kind: name.clone(), address_space: AddressSpace::Opaque, attributes: vec![] };
    let platform = Platform { name, version: "1".into(), devices: vec![info; wishes.devices] };
    let devices = (0..wishes.devices).map(|_| Device::new()).collect();
    Client::new(
        Box::new(Deferred { platform, devices }),
        wishes.asynchronous,
        ferrule_compiler::PASSES,
    )
}

struct Deferred {
    platform: Platform,
    devices: Arc<[Device]>,
}

struct Device {
    compute: Stream,
    uploads: Stream,
    stats: Arc<Mutex<MemoryStats>>,
    infeed: mpsc::Sender<Vec<Bytes>>,
    effects: Arc<Mutex<mpsc::Receiver<Vec<Bytes>>>>,
}

impl Device {
    fn new() -> Self {
        let (infeed, entries) = mpsc::channel();
        let effects = Arc::new(Mutex::new(entries));
        Self {
            compute: Stream::new(),
            uploads: Stream::new(),
            stats: Arc::default(),
            infeed,
            effects,
        }
    }

    fn allocate(&self, size: usize) -> Result<Arc<DeviceMemory>> {
        let mut stats = self.stats.lock();
        if size > CAPACITY - stats.bytes_in_use {
            return Err(Error::resource_exhausted(format!("cannot allocate {size} bytes")));
        }
        stats.bytes_in_use += size;
        stats.peak_bytes_in_use = stats.peak_bytes_in_use.max(stats.bytes_in_use);
        Ok(Arc::new(DeviceMemory {
            bytes: Mutex::new(Bytes::garbage(size)),
            stats: self.stats.clone(),
        }))
    }
}

/// Bytes that are aligned for any element.
#[derive(Clone)]
struct Bytes {
    words: Vec<u128>,
    size: usize,
}

impl Bytes {
    fn garbage(size: usize) -> Self {
        Self { words: vec![u128::MAX; size.div_ceil(16)], size }
    }

    fn of(array: &HostArray<'_>) -> Self {
        let mut bytes = Self::garbage(array.shape().byte_size());
        // SAFETY: the words are fresh, and have room for the array.
        unsafe { array.copy_to(bytes.as_mut_ptr()) };
        bytes
    }

    fn as_mut_ptr(&mut self) -> *mut u8 {
        self.words.as_mut_ptr().cast()
    }
}

struct DeviceMemory {
    bytes: Mutex<Bytes>,
    stats: Arc<Mutex<MemoryStats>>,
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        self.stats.lock().bytes_in_use -= self.bytes.get_mut().size;
    }
}

impl Memory for DeviceMemory {
    fn address(&self) -> Option<*const u8> {
        None
    }

    fn is_borrowed(&self) -> bool {
        false
    }
}

/// Where a transfer to the host lands.
#[derive(Default)]
struct Staging(std::sync::OnceLock<Bytes>);

impl Memory for Staging {
    fn address(&self) -> Option<*const u8> {
        self.0.get().map(|bytes| bytes.words.as_ptr().cast())
    }

    fn is_borrowed(&self) -> bool {
        false
    }
}

fn read(buffer: &DeviceBuffer) -> Bytes {
    buffer.memory_as::<DeviceMemory>().bytes.lock().clone()
}

/// A thread that runs jobs in order, each a little late.
struct Stream {
    jobs: mpsc::Sender<Box<dyn FnOnce() + Send>>,
    id: std::thread::ThreadId,
}

struct Job {
    cancel: Cancel,
    stream: std::thread::ThreadId,
}

impl Producer for Job {
    fn interrupt(&self) {
        self.cancel.cancel();
    }

    fn fence(&self) -> Option<&dyn Any> {
        Some(&self.stream)
    }
}

impl Stream {
    fn new() -> Self {
        let (jobs, queue) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        let thread = std::thread::spawn(move || queue.into_iter().for_each(|job| job()));
        Self { jobs, id: thread.thread().id() }
    }

    fn submit(
        &self,
        inputs: Vec<Event>,
        work: impl FnOnce(&Cancel) -> Result<()> + Send + 'static,
    ) -> Event {
        let (cancel, stream) = (Cancel::default(), self.id);
        let (promise, event) =
            Event::pending(Some(Arc::new(Job { cancel: cancel.clone(), stream })));
        // Work on this stream is ordered already; only that on others needs a wait.
        let after = move |input: &Event| match input.fence().and_then(<dyn Any>::downcast_ref) {
            Some(other) if stream == *other => input.outcome().expect("a stream keeps its order"),
            _ => input.wait(),
        };
        let job = move || {
            std::thread::sleep(DELAY);
            promise.complete(catch_panic(|| {
                inputs.iter().try_for_each(after).and_then(|()| work(&cancel))
            }));
        };
        self.jobs.send(Box::new(job)).unwrap();
        event
    }
}

impl Backend for Deferred {
    fn platform(&self) -> &Platform {
        &self.platform
    }

    fn compile(
        &self,
        source: &Source,
        _: &CompileOptions,
        cancel: &Cancel,
    ) -> Result<Box<dyn Program>> {
        let module = source.module()?;
        let signature = Signature::of(module)?;
        let code = Interpreter.compile(module, &signature.aliases, cancel)?.into();
        Ok(Box::new(Kernel { code, signature, devices: self.devices.clone() }))
    }

    fn admit(&self, _: DeviceId) -> Result<()> {
        Ok(())
    }

    fn put(
        &self,
        device: DeviceId,
        array: HostArray<'_>,
        semantics: HostBufferSemantics,
    ) -> Result<DeviceBuffer> {
        let device = &self.devices[device];
        let memory = device.allocate(array.shape().byte_size())?;
        let source: Box<dyn FnOnce() -> Bytes + Send> = match (array.into_owned(), semantics) {
            (Ok(array), HostBufferSemantics::ImmutableUntilTransferCompletes) => {
                Box::new(move || Bytes::of(&array))
            }
            (Ok(array) | Err(array), _) => {
                let staged = Bytes::of(&array);
                Box::new(move || staged)
            }
        };
        let target = memory.clone();
        let ready = device.uploads.submit(Vec::new(), move |_| {
            *target.bytes.lock() = source();
            Ok(())
        });
        Ok(DeviceBuffer { memory, ready })
    }

    fn get(&self, from: DeviceId, buffer: &DeviceBuffer, _: &Shape) -> Result<DeviceBuffer> {
        let memory = Arc::new(Staging::default());
        let (source, target) = (buffer.clone(), memory.clone());
        let ready = self.devices[from].compute.submit(vec![buffer.ready.clone()], move |_| {
            target.0.get_or_init(|| read(&source));
            Ok(())
        });
        Ok(DeviceBuffer { memory, ready })
    }

    fn copy(
        &self,
        _: DeviceId,
        buffer: &DeviceBuffer,
        shape: &Shape,
        to: DeviceId,
    ) -> Result<DeviceBuffer> {
        let memory = self.devices[to].allocate(shape.byte_size())?;
        let (source, target) = (buffer.clone(), memory.clone());
        let ready = self.devices[to].compute.submit(vec![buffer.ready.clone()], move |_| {
            *target.bytes.lock() = read(&source);
            Ok(())
        });
        Ok(DeviceBuffer { memory, ready })
    }

    fn memory_stats(&self, device: DeviceId) -> MemoryStats {
        *self.devices[device].stats.lock()
    }

    fn infeed(&self, device: DeviceId, entry: &[HostArray<'_>]) -> Result<()> {
        self.devices[device].infeed.send(entry.iter().map(Bytes::of).collect()).unwrap();
        Ok(())
    }
}

struct Kernel {
    code: Arc<dyn HostProgram>,
    signature: Signature,
    devices: Arc<[Device]>,
}

impl Program for Kernel {
    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn code_bytes(&self) -> usize {
        0
    }

    fn temp_bytes(&self) -> usize {
        0
    }

    fn launch(
        &self,
        device: DeviceId,
        arguments: &mut DeviceBuffers,
        results: &mut DeviceBuffers,
    ) -> Result<Event> {
        let device = &self.devices[device];
        // As on a GPU, memory is chosen now, before the work that fills the arguments has run.
        let memory = |(position, shape): (usize, &Shape)| -> Result<Arc<DeviceMemory>> {
            let alias = self.signature.aliases.iter().find(|alias| alias.result == position);
            match alias
                .map(|alias| &mut arguments[alias.parameter])
                .and_then(|donor| donor.is_exclusive().then_some(donor))
            {
                Some(donor) => {
                    Ok((donor.memory.clone() as Arc<dyn Any + Send + Sync>).downcast().unwrap())
                }
                None => device.allocate(shape.byte_size()),
            }
        };
        let memories =
            match self.signature.results.iter().enumerate().map(memory).collect::<Result<Vec<_>>>()
            {
                Ok(memories) => memories,
                Err(cause) => {
                    let failed = Event::completed(Err(cause));
                    let nothing =
                        DeviceBuffer { memory: device.allocate(0)?, ready: failed.clone() };
                    results.resize(self.signature.results.len(), nothing);
                    return Ok(failed);
                }
            };
        let inputs = arguments.iter().map(|argument| argument.ready.clone()).collect();
        let (code, aliases) = (self.code.clone(), self.signature.aliases.clone());
        let (arguments, targets, entries) =
            (std::mem::take(arguments), memories.clone(), device.effects.clone());
        let done = device.compute.submit(inputs, move |cancel| {
            let mut inputs: Vec<_> = arguments.iter().map(read).collect();
            let mut outputs: Vec<_> =
                targets.iter().map(|target| target.bytes.lock().clone()).collect();
            aliases
                .iter()
                .for_each(|alias| outputs[alias.result] = inputs[alias.parameter].clone());
            let results: Vec<_> = outputs.iter_mut().map(Bytes::as_mut_ptr).collect();
            let mut parameters: Vec<_> =
                inputs.iter_mut().map(|input| input.as_mut_ptr().cast_const()).collect();
            aliases.iter().for_each(|alias| parameters[alias.parameter] = results[alias.result]);
            assert_eq!(code.info().temp_bytes, 0);
            let (temp, effects) = (std::ptr::without_provenance_mut(64), &Infeed(&entries, cancel));
            // SAFETY: every pointer is to a private, aligned copy of its tensor's size.
            unsafe {
                code.run(&Frame {
                    parameters: &parameters,
                    results: &results,
                    temp,
                    cancel,
                    effects,
                })?
            };
            targets.iter().zip(outputs).for_each(|(target, output)| *target.bytes.lock() = output);
            Ok(())
        });
        results.extend(
            memories.into_iter().map(|memory| DeviceBuffer { memory, ready: done.clone() }),
        );
        Ok(done)
    }
}

/// The one effect that this device has.
struct Infeed<'a>(&'a Mutex<mpsc::Receiver<Vec<Bytes>>>, &'a Cancel);

fn lacking() -> Result<()> {
    Err(Error::unimplemented("this device has only infeed"))
}

impl Effects for Infeed<'_> {
    fn infeed(&self, results: &mut [TensorMut<'_>]) -> Result<()> {
        let entry = loop {
            match self.0.lock().recv_timeout(DELAY) {
                Ok(entry) => break entry,
                Err(mpsc::RecvTimeoutError::Timeout) => self.1.check()?,
                Err(mpsc::RecvTimeoutError::Disconnected) => {
                    return Err(Error::cancelled("no client"));
                }
            }
        };
        if !results.iter().map(|result| result.bytes.len()).eq(entry.iter().map(|bytes| bytes.size))
        {
            return Err(Error::invalid_argument("the infeed entry has another size"));
        }
        for (result, given) in results.iter_mut().zip(entry) {
            let bytes = given.words.iter().flat_map(|word| word.to_ne_bytes());
            result.bytes.iter_mut().zip(bytes).for_each(|(to, from)| *to = from);
        }
        Ok(())
    }

    fn outfeed(&self, _: &[Tensor<'_>]) -> Result<()> {
        lacking()
    }

    fn send(&self, _: i64, _: &[Tensor<'_>]) -> Result<()> {
        lacking()
    }

    fn recv(&self, _: i64, _: &mut [TensorMut<'_>]) -> Result<()> {
        lacking()
    }

    fn custom_call(&self, _: &CustomCall, _: &[Tensor<'_>], _: &mut [TensorMut<'_>]) -> Result<()> {
        lacking()
    }
}
