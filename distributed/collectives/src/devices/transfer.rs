//! Buffers that one process makes and any other fills.
//!
//! A transfer is two messages under the receiver's number: a note, which is empty or else holds the
//! failure of the sender's buffer, and the elements.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ferrule_core::backend::{DeviceBuffer, Memory};
use ferrule_core::sync::Mutex;
use ferrule_core::{Code, Error, Event, Producer, Promise, Result};
use ferrule_ir::Shape;

use super::Job;
use super::network::{self, Network, explain};
use crate::call::{to_bytes, to_words};
use crate::{Array, Work};

/// A note is a status code and a text, followed by zeros.
const NOTE_BYTES: usize = 512;

/// A descriptor is the job, the node and its number for the buffer, and then the type as text.
const ADDRESS_BYTES: usize = 24;

/// How many of the descriptors that it has used a sender remembers, to refuse a second use.
const REMEMBERED: usize = 4096;

pub(super) struct Transfers {
    job_id: u64,
    made: AtomicU64,
    used: Mutex<VecDeque<(u64, u64)>>,
}

/// A receive that can be given up on. Its memory stays with the message.
#[derive(Default)]
struct Arrival(Mutex<Option<Promise>>);

impl Arrival {
    fn complete(&self, outcome: Result<()>) {
        let promise = self.0.lock().take();
        if let Some(promise) = promise {
            promise.complete(outcome);
        }
    }
}

impl Producer for Arrival {
    fn interrupt(&self) {
        self.complete(Err(Error::cancelled(
            "the wait for another process's buffer was interrupted",
        )));
    }
}

/// Collectives have the tags from 0 up.
fn tag(number: u64) -> i64 {
    !number.cast_signed()
}

fn address_of(memory: &dyn Memory) -> Result<*mut u8> {
    let address = memory.address().ok_or_else(|| Error::internal("the buffer has no address"));
    address.map(<*const u8>::cast_mut)
}

impl Transfers {
    pub(super) fn new(job_id: u64) -> Self {
        Self { job_id, made: AtomicU64::new(0), used: Mutex::default() }
    }

    /// # Safety
    /// `memory` must have room for the tensor, and nothing else may use it before the event.
    pub(super) unsafe fn receive(
        &self,
        job: &Job,
        shape: &Shape,
        memory: Arc<dyn Memory>,
    ) -> Result<(Vec<u8>, Event)> {
        let (network, topology) = (job.network()?, job.topology.clone());
        let number = self.made.fetch_add(1, Ordering::Relaxed);
        let address: [u8; ADDRESS_BYTES] =
            to_bytes([self.job_id, topology.process_index as u64, number]);
        let descriptor = [&address, shape.to_string().as_bytes()].concat();

        let (array, note) = Array::lend(vec![0_u8; NOTE_BYTES]);
        // SAFETY: the caller's promise, and the array keeps the memory.
        let elements =
            unsafe { network::bytes(address_of(&*memory)?, shape.byte_size(), true, memory) };
        network.receive(array, None, tag(number))?;
        let work = network.receive(elements, None, tag(number))?;
        let arrival = Arc::new(Arrival::default());
        let (promise, event) = Event::pending(Some(arrival.clone()));
        *arrival.0.lock() = Some(promise);
        work.event().on_complete(move |outcome| {
            let outcome = outcome.map_err(|error| explain(error, &topology, None));
            arrival.complete(outcome.and_then(|()| read_note(&note.take_back()?)));
        });
        Ok((descriptor, event))
    }

    /// # Safety
    /// The buffer must hold a tensor of this shape.
    pub(super) unsafe fn send(
        &self,
        job: &Job,
        descriptor: &[u8],
        shape: &Shape,
        buffer: DeviceBuffer,
    ) -> Result<Event> {
        let (node, number) = self.take_descriptor(job, descriptor, shape)?;
        let (network, topology, len) =
            (job.network()?.clone(), job.topology.clone(), shape.byte_size());
        let (promise, sent) = Event::pending(None);
        let DeviceBuffer { memory, ready } = buffer;
        ready.on_complete(move |outcome| {
            let elements = match &outcome {
                Ok(()) => address_of(&*memory).map(|data| {
                    // SAFETY: the buffer is ready, and nothing writes memory that has two holders.
                    unsafe { network::bytes(data, len, false, memory) }
                }),
                Err(_) => zeros(len),
            };
            let note = write_note(topology.process_index, &outcome);
            match elements.and_then(|elements| post(&network, node, number, note, elements)) {
                Err(error) => promise.complete(Err(error)),
                Ok(work) => work.event().on_complete(move |delivery| {
                    promise
                        .complete(outcome.and(delivery.map_err(|it| explain(it, &topology, None))));
                    drop(network);
                }),
            }
        });
        Ok(sent)
    }

    /// The node and number that a descriptor stands for, if it suits this tensor and is unused.
    fn take_descriptor(&self, job: &Job, descriptor: &[u8], shape: &Shape) -> Result<(usize, u64)> {
        let refuse = |why: String| Err(Error::invalid_argument(why));
        let parts = descriptor.split_at_checked(ADDRESS_BYTES);
        let parts = parts.map(|(address, wanted)| (to_words(address), wanted));
        let Some(([_, node, number], wanted)) = parts.filter(|&([job_id, node, number], _)| {
            job_id == self.job_id
                && node < job.topology.device_counts.len() as u64
                && tag(number) < 0
        }) else {
            return refuse(
                "these bytes are not a descriptor from make_cross_host_receive_buffers, or they are \
                 from a client of another job"
                    .into(),
            );
        };
        if wanted != shape.to_string().as_bytes() {
            let wanted = String::from_utf8_lossy(wanted);
            return refuse(format!("node {node} expects {wanted}, but the buffer is {shape}"));
        }
        let mut used = self.used.lock();
        if used.contains(&(node, number)) {
            return refuse("the descriptor has been used, and serves only once".into());
        }
        if used.len() == REMEMBERED {
            used.pop_front();
        }
        used.push_back((node, number));
        Ok((node as usize, number))
    }
}

fn post(network: &Network, node: usize, number: u64, note: Array, elements: Array) -> Result<Work> {
    network.send(note, node, tag(number))?;
    network.send(elements, node, tag(number))
}

/// What stands in for the elements of a buffer that failed, since the receiver waits for some.
fn zeros(len: usize) -> Result<Array> {
    let mut bytes = Vec::<u8>::new();
    let refuse =
        |_| Error::resource_exhausted(format!("cannot allocate {len} bytes for a transfer"));
    bytes.try_reserve_exact(len).map_err(refuse)?;
    bytes.resize(len, 0);
    Ok(Array::lend(bytes).0)
}

fn write_note(node: usize, outcome: &Result<()>) -> Array {
    let mut note = Vec::new();
    if let Err(error) = outcome {
        note.push(error.code() as u8);
        note.extend(format!("the buffer from node {node} failed: {}", error.message()).bytes());
    }
    note.resize(NOTE_BYTES, 0);
    Array::lend(note).0
}

fn read_note(note: &[u8]) -> Result<()> {
    let text = String::from_utf8_lossy(&note[1..]);
    match note[0] {
        0 => Ok(()),
        code => Err(Error::new(Code::from_number(code.into()), text.trim_end_matches('\0'))),
    }
}
