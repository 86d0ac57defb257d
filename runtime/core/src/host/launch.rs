//! Giving a host program its memory, on the calling thread or the device's.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::HostDevice;
use super::effects::{Links, Role, Surroundings};
use super::memory::{HostMemory, address_of, copy_buffer, take_block};
use super::pool::Block;
use super::queue::{Open, in_callback};
use super::{Frame, HostProgram, ProgramInfo};
use crate::backend::{DeviceBuffer, DeviceBuffers, DeviceId, Program, Shard};
use crate::collective::{Communicator, Team};
use crate::{Cancel, Error, Event, Result, Signature, StandardFloats, catch_panic, trace};

/// Shorter programs run on the calling thread: handing them over would take about as long.
const INLINE_NANOS: u64 = 100_000;

type Blocks = SmallVec<[Block; 2]>;

/// A [`HostProgram`] as a back end's program.
pub(super) struct Launcher(Arc<Linked>);

/// The other devices of a program that has collectives, and the way to them.
pub(super) type Peers = (Arc<Team>, Arc<dyn Communicator>);

struct Linked {
    program: Box<dyn HostProgram>,
    info: ProgramInfo,
    signature: Signature,
    /// For each result, the parameter whose memory it takes.
    donors: Vec<Option<usize>>,
    links: Links,
    devices: Arc<[HostDevice]>,
    peers: Option<Peers>,
    /// Never raised: for runs too short to interrupt.
    uncancelled: Cancel,
}

impl Launcher {
    pub(super) fn new(
        program: Box<dyn HostProgram>,
        signature: Signature,
        links: Links,
        devices: Arc<[HostDevice]>,
        peers: Option<Peers>,
    ) -> Self {
        let mut donors = vec![None; signature.results.len()];
        signature.aliases.iter().for_each(|alias| donors[alias.result] = Some(alias.parameter));
        let (info, uncancelled) = (program.info(), Cancel::default());
        Self(Arc::new(Linked {
            program,
            info,
            signature,
            donors,
            links,
            devices,
            peers,
            uncancelled,
        }))
    }
}

impl Linked {
    /// Runs on arguments whose events have succeeded, and leaves a block for each result.
    fn run(
        &self,
        device: DeviceId,
        role: &Role,
        arguments: &mut [DeviceBuffer],
        blocks: &mut Blocks,
        cancel: &Cancel,
    ) -> Result<()> {
        let _span = trace::span("launch", "launch").with("device", device);
        let (device, _floats) = (&self.devices[device], StandardFloats::enter());
        let mut parameters: SmallVec<[_; 8]> = arguments.iter().map(address_of).collect();
        let mut results = SmallVec::<[_; 8]>::with_capacity(self.donors.len());
        blocks.reserve(self.donors.len());
        for (shape, &donor) in self.signature.results.iter().zip(&self.donors) {
            let size = shape.byte_size();
            let block = match donor {
                None => device.pool.allocate(size)?,
                Some(parameter) => {
                    let argument = &mut arguments[parameter];
                    let block = match take_block(argument) {
                        Some(block) => block,
                        // SAFETY: the signature pairs only tensors of one size.
                        None => unsafe { copy_buffer(&device.pool, argument, size)? },
                    };
                    parameters[parameter] = block.as_ptr();
                    block
                }
            };
            results.push(block.as_ptr());
            blocks.push(block);
        }
        let temp = (self.info.temp_bytes > 0).then(|| device.pool.allocate(self.info.temp_bytes));
        let temp = temp.transpose()?;
        let frame = Frame {
            parameters: &parameters,
            results: &results,
            temp: temp.as_ref().map_or(Block::EMPTY, Block::as_ptr),
            cancel,
            effects: &Surroundings { links: &self.links, device, role, cancel },
        };
        // SAFETY: the client checked the arguments' types, and `arguments` keeps their memory. The
        // blocks have the results' sizes and are this run's alone, a donor's included.
        unsafe { self.program.run(&frame) }
    }

    /// Whether this many runs are quicker done than handed over.
    fn is_brief(&self, runs: usize) -> bool {
        self.info.cost.is_some_and(|cost| cost.saturating_mul(runs as u64) < INLINE_NANOS)
    }

    #[inline]
    fn run_inline(
        &self,
        device: DeviceId,
        role: &Role,
        arguments: &mut DeviceBuffers,
        results: &mut DeviceBuffers,
    ) -> Event {
        let mut blocks = Blocks::new();
        let outcome =
            catch_panic(|| self.run(device, role, arguments, &mut blocks, &self.uncancelled));
        if outcome.is_err() {
            let failed = Event::completed(outcome);
            results.resize(self.donors.len(), HostMemory::unfilled().into_buffer(failed.clone()));
            return failed;
        }
        let ready = |block| HostMemory::filled(block).into_buffer(Event::ready());
        results.extend(blocks.into_iter().map(ready));
        Event::ready()
    }

    /// A callback's launches run one after another, so they cannot meet in a collective.
    #[cold]
    fn enqueue_nested(self: &Arc<Self>, shards: &mut [Shard]) -> Result<()> {
        if self.peers.is_some() {
            return Err(Error::failed_precondition(
                "a host callback cannot launch a program with collectives, whose devices may be \
                 waiting for the callback",
            ));
        }
        let mut arguments = shards.iter().flat_map(|shard| &shard.arguments);
        arguments.try_for_each(|argument| argument.ready.check_reachable())?;
        shards.iter_mut().try_for_each(|Shard { device, rank, arguments, results, done }| {
            let role = Role { rank: *rank, member: None };
            self.devices[*device].launches.route(|queue| {
                *done = self.enqueue(queue.open()?, *device, role, arguments, results);
                Ok(())
            })
        })
    }

    fn enqueue(
        self: &Arc<Self>,
        queue: Open<'_>,
        device: DeviceId,
        role: Role,
        arguments: &mut DeviceBuffers,
        results: &mut DeviceBuffers,
    ) -> Event {
        let inputs = arguments.iter().filter(|each| !is_ready(each)).map(|each| each.ready.clone());
        let inputs = inputs.collect();
        let memories: Vec<_> = self.donors.iter().map(|_| HostMemory::unfilled()).collect();
        let (linked, targets, mut arguments) =
            (self.clone(), memories.clone(), std::mem::take(arguments));
        let work = move |cancel: &Cancel| {
            let mut blocks = Blocks::new();
            linked.run(device, &role, &mut arguments, &mut blocks, cancel)?;
            targets.iter().zip(blocks).for_each(|(memory, block)| memory.fill(block));
            Ok(())
        };
        let done = queue.push(inputs, self.info.cost.map(Duration::from_nanos), Box::new(work));
        results.extend(memories.into_iter().map(|memory| memory.into_buffer(done.clone())));
        done
    }
}

fn is_ready(argument: &DeviceBuffer) -> bool {
    matches!(argument.ready.outcome(), Some(Ok(())))
}

impl Program for Launcher {
    fn signature(&self) -> &Signature {
        &self.0.signature
    }

    fn code_bytes(&self) -> usize {
        self.0.info.code_bytes
    }

    fn temp_bytes(&self) -> usize {
        self.0.info.temp_bytes
    }

    fn launch(
        &self,
        device: DeviceId,
        arguments: &mut DeviceBuffers,
        results: &mut DeviceBuffers,
    ) -> Result<Event> {
        let (this, role) = (&self.0, Role::default());
        if this.is_brief(1) && arguments.iter().all(is_ready) {
            return Ok(this.run_inline(device, &role, arguments, results));
        }
        arguments.iter().try_for_each(|argument| argument.ready.check_reachable())?;
        let launches = &this.devices[device].launches;
        launches.route(|queue| Ok(this.enqueue(queue.open()?, device, role, arguments, results)))
    }

    fn launch_shards(&self, shards: &mut [Shard]) -> Result<()> {
        let this = &self.0;
        let mut all_arguments = shards.iter().flat_map(|shard| &shard.arguments);
        if this.peers.is_none() && this.is_brief(shards.len()) && all_arguments.all(is_ready) {
            for Shard { device, rank, arguments, results, done } in shards {
                let role = Role { rank: *rank, member: None };
                *done = this.run_inline(*device, &role, arguments, results);
            }
            return Ok(());
        }

        if in_callback() {
            return this.enqueue_nested(shards);
        }

        // All the queues are held before any gets its job. So every device sees launches and copies
        // in one order, and none can come to wait in a collective for a peer that is stuck behind it.
        let mut shards = Vec::from_iter(shards);
        shards.sort_unstable_by_key(|shard| shard.device);
        let queues = shards.iter().map(|shard| this.devices[shard.device].launches.open());
        let queues = queues.collect::<Result<Vec<_>>>()?;
        let ranks = Vec::from_iter(shards.iter().map(|shard| shard.rank));
        let members = match &this.peers {
            Some((team, communicator)) => communicator.join(team, &ranks)?,
            None => Vec::new(),
        };
        for (position, (shard, queue)) in shards.iter_mut().zip(queues).enumerate() {
            let Shard { device, rank, arguments, results, done } = &mut **shard;
            let role = Role { rank: *rank, member: members.get(position).cloned() };
            *done = this.enqueue(queue, *device, role, arguments, results);
        }
        for (shard, member) in shards.iter().zip(members) {
            shard.done.on_complete(move |outcome| member.leave(&outcome));
        }
        Ok(())
    }
}
