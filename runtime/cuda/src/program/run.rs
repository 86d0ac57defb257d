//! Issuing one launch's tasks to the compute stream.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use ferrule_core::host::{Effects, Links, Tensor, TensorMut};
use ferrule_core::{Error, Result};
use ferrule_cuda_codegen::{ALIGNMENT, Base, External, Place};
use ferrule_ir::{Grid, OpKind, Shape};
use xxhash_rust::xxh3::Xxh3;

use super::load::{Command, Task};
use crate::context::Stream;
use crate::device::Device;
use crate::lane::Issue;
use crate::memory::Staged;
use crate::nccl::Member;

/// A graph's launch costs about as much as this many of its commands would alone.
const SHORTEST_GRAPH: usize = 2;
/// How far a counted loop gets ahead of the device, which bounds the wait to cancel it.
const TRIPS_AHEAD: u64 = 128;

/// The addresses of one launch.
pub(super) struct Frame {
    pub parameters: Vec<u64>,
    pub results: Vec<u64>,
    pub temp: u64,
    pub workspace: u64,
    pub constants: u64,
}

impl Frame {
    fn locate(&self, place: Place) -> u64 {
        place.offset as u64
            + match place.base {
                Base::Parameter(at) => self.parameters[at],
                Base::Result(at) => self.results[at],
                Base::Temp => self.temp,
                Base::Constants => self.constants,
            }
    }

    pub fn digest(&self) -> u128 {
        let mut digest = Xxh3::new();
        let addresses = self.parameters.iter().chain(&self.results).chain([&self.temp]);
        addresses.for_each(|address| digest.update(&address.to_ne_bytes()));
        digest.digest128()
    }

    /// # Safety
    /// As for [`Run::tasks`].
    unsafe fn issue(&self, commands: &[Command], stream: &Stream) -> Result<()> {
        let (mut addresses, mut parameters) = (Vec::new(), Vec::<*mut c_void>::new());
        // SAFETY: the caller's promise. The driver copies a kernel's parameters during the call.
        commands.iter().try_for_each(|command| unsafe {
            match *command {
                Command::Launch { ref function, blocks, threads, ref arguments } => {
                    addresses.clear();
                    addresses.extend(arguments.iter().map(|&place| self.locate(place)));
                    parameters.clear();
                    parameters.extend(addresses.iter_mut().map(|it| ptr::from_mut(it).cast()));
                    let (f, s, p) = (function.0, stream.raw(), parameters.as_mut_ptr());
                    let driver = stream.driver();
                    driver
                        .cuLaunchKernel(f, blocks, 1, 1, threads, 1, 1, 0, s, p, ptr::null_mut())
                        .check()
                }
                Command::Copy { from, to, bytes } => {
                    stream.copy(self.locate(to), self.locate(from), bytes)
                }
                Command::Product(ref matmul) => {
                    matmul.issue(matmul.places.map(|it| self.locate(it)), self.workspace, stream)
                }
            }
        })
    }
}

pub(super) struct Run<'a, 'b> {
    pub device: &'a Device,
    pub issue: &'a mut Issue<'b>,
    pub frame: &'a Frame,
    /// The frame's [digest](Frame::digest).
    pub addresses: u128,
    pub links: &'a Links,
    pub grid: Grid,
    pub rank: usize,
    pub member: Option<&'a Member>,
    /// What passes between the host and the device. The issue holds it too.
    pub staged: Option<Arc<Staged>>,
}

impl Run<'_, '_> {
    /// # Safety
    /// The tasks must be those of the program that the frame is for, on this device, and the
    /// frame's memory must not be used for anything else until the stream is past them.
    pub unsafe fn tasks(&mut self, tasks: &[Task]) -> Result<()> {
        // SAFETY: the caller's promise.
        tasks.iter().try_for_each(|task| unsafe { self.task(task) })
    }

    unsafe fn task(&mut self, task: &Task) -> Result<()> {
        let (frame, stream, cancel) = (self.frame, self.issue.stream, self.issue.cancel);
        // SAFETY: the promise of `tasks`, which covers the tasks within these.
        unsafe {
            match task {
                Task::Straight(commands, _) if commands.len() < SHORTEST_GRAPH => {
                    frame.issue(commands, stream)
                }
                Task::Straight(commands, graphs) => {
                    let issue = |stream: &Stream| frame.issue(commands, stream);
                    graphs.lock().replay(self.addresses, stream, &self.device.capture, issue)
                }
                Task::Repeat { trips, body } => (1..=*trips).try_for_each(|trip| {
                    cancel.check()?;
                    self.tasks(body)?;
                    if trip.is_multiple_of(TRIPS_AHEAD) { self.wait() } else { Ok(()) }
                }),
                Task::While { condition, predicate, body } => loop {
                    cancel.check()?;
                    self.tasks(condition)?;
                    if self.read(*predicate)? == [0] {
                        return Ok(());
                    }
                    self.tasks(body)?;
                },
                Task::Case { index, branches } => {
                    let index = u32::from_le_bytes(self.read(*index)?) as usize;
                    branches.get(index).or(branches.last()).map_or(Ok(()), |it| self.tasks(it))
                }
                Task::External(external) => self.external(external),
            }
        }
    }

    /// Waits until the device has done all that has been issued.
    pub fn wait(&self) -> Result<()> {
        match self.member {
            Some(member) => member.wait(self.issue.stream, self.issue.cancel),
            None => self.issue.stream.synchronize(),
        }
    }

    /// Pinned memory, which the host may touch only after a [`wait`](Self::wait).
    fn stage(&mut self, size: usize) -> Result<*mut u8> {
        if let Some(staged) = self.staged.as_ref().filter(|staged| staged.size >= size) {
            return Ok(staged.start());
        }
        let staged = Arc::new(self.device.staging.allocate(size)?);
        self.issue.hold(staged.clone());
        Ok(self.staged.insert(staged).start())
    }

    unsafe fn read<const N: usize>(&mut self, place: Place) -> Result<[u8; N]> {
        let staged = self.stage(N)?;
        // SAFETY: both have `N` bytes, and the copy has ended before they are read.
        unsafe {
            self.issue.stream.download(staged, self.frame.locate(place), N)?;
            self.wait()?;
            Ok(staged.cast::<[u8; N]>().read())
        }
    }

    unsafe fn external(&mut self, external: &External) -> Result<()> {
        let External { kind, operands, results, exchange } = external;
        let (frame, stream) = (self.frame, self.issue.stream);
        if let Some(exchange) = exchange {
            let [inputs, outputs] = [operands, results]
                .map(|tensors| Vec::from_iter(tensors.iter().map(|&(at, _)| frame.locate(at))));
            let member = self.member.ok_or_else(|| Error::internal("a collective has no team"))?;
            // SAFETY: these are the exchange's tensors.
            return unsafe {
                member.exchange(exchange, &inputs, &outputs, stream, self.issue.cancel)
            };
        }
        if let (OpKind::ReplicaId | OpKind::PartitionId, [(place, _)]) = (kind, &results[..]) {
            let (replica, partition) = self.grid.place(self.rank);
            let id = if matches!(kind, OpKind::ReplicaId) { replica } else { partition } as u32;
            let to = frame.locate(*place);
            // SAFETY: the result is one `u32`.
            return unsafe { stream.driver().cuMemsetD32Async(to, id, 1, stream.raw()) }.check();
        }

        // The rest are the user's own host code, so their tensors go to the host and back.
        let room = |(_, shape): &(Place, Shape)| shape.byte_size().next_multiple_of(ALIGNMENT);
        let mut next = self.stage(operands.iter().chain(results).map(room).sum())?;
        let [inputs, outputs] = [operands, results].map(|tensors| {
            Vec::from_iter(tensors.iter().map(|tensor @ (place, shape)| {
                let after = next.wrapping_add(room(tensor));
                (std::mem::replace(&mut next, after), frame.locate(*place), shape)
            }))
        });
        // SAFETY: each tensor has its own part of the pinned memory, which the host touches only
        // while the stream is idle.
        unsafe {
            for &(host, device, shape) in &inputs {
                stream.download(host, device, shape.byte_size())?;
            }
            self.wait()?;
            let given = inputs.iter().map(|&(host, _, shape)| Tensor {
                shape,
                bytes: std::slice::from_raw_parts(host, shape.byte_size()),
            });
            let wanted = outputs.iter().map(|&(host, _, shape)| TensorMut {
                shape,
                bytes: std::slice::from_raw_parts_mut(host, shape.byte_size()),
            });
            self.call_host(kind, &Vec::from_iter(given), &mut Vec::from_iter(wanted))?;
            outputs
                .iter()
                .try_for_each(|&(host, to, shape)| stream.upload(to, host, shape.byte_size()))
        }
    }

    fn call_host(
        &self,
        kind: &OpKind,
        operands: &[Tensor<'_>],
        results: &mut [TensorMut<'_>],
    ) -> Result<()> {
        let effects = self.device.host.effects(self.links, self.issue.cancel);
        match kind {
            OpKind::Infeed => effects.infeed(results),
            OpKind::Outfeed => effects.outfeed(operands),
            OpKind::Send(channel) => effects.send(channel.id, operands),
            OpKind::Recv(channel) => effects.recv(channel.id, results),
            OpKind::CustomCall(call) => effects.custom_call(call, operands, results),
            _ => Err(Error::internal(format!("{} was left to the host", kind.name()))),
        }
    }
}
