//! Compiled programs, and the memory of their launches.

mod blas;
mod graph;
mod load;
mod run;

use std::collections::BTreeMap;
use std::sync::Arc;

use ferrule_core::backend::{DeviceBuffer, DeviceBuffers, DeviceId, Program, Shard};
use ferrule_core::collective::Team;
use ferrule_core::host::Links;
use ferrule_core::sync::Mutex;
use ferrule_core::{Cancel, CompileOptions, Event, Result, Signature};
use ferrule_cuda_codegen::{Schedule, Step};
use ferrule_ir::{Grid, Verified};

pub(crate) use blas::Blas;
use load::Loaded;
use run::{Frame, Run};

use crate::api::NcclApi;
use crate::backend::Runtime;
use crate::device::Device;
use crate::lane::{Effort, Issue};
use crate::memory::{Block, GRAIN, GpuMemory, address_of, take_block};
use crate::nccl::Member;

pub(crate) struct GpuProgram {
    compiled: Arc<Compiled>,
    /// The temporaries and the products' workspace.
    temp_bytes: usize,
    effort: Effort,
    /// For a program with collectives.
    peers: Option<(Arc<Team>, Arc<NcclApi>)>,
}

struct Compiled {
    runtime: Arc<Runtime>,
    signature: Signature,
    /// For each result, the parameter whose memory it takes.
    donors: Vec<Option<usize>>,
    grid: Grid,
    links: Links,
    schedule: Schedule,
    /// By compute capability.
    images: BTreeMap<u32, Vec<u8>>,
    /// For each device that has had it.
    loaded: Vec<Mutex<Option<Arc<Loaded>>>>,
}

impl GpuProgram {
    pub fn compile(
        runtime: &Arc<Runtime>,
        module: &Verified,
        links: Links,
        options: &CompileOptions,
        cancel: &Cancel,
    ) -> Result<Self> {
        let signature = Signature::of(module)?;
        let mut schedule = ferrule_cuda_codegen::compile(module, &signature.aliases, cancel)?;
        let (source, mut images) = (std::mem::take(&mut schedule.source), BTreeMap::new());
        for device in runtime.devices.iter().filter(|_| !schedule.kernels.is_empty()) {
            let architecture = device.context.architecture;
            if !images.contains_key(&architecture) {
                cancel.check()?;
                let image =
                    runtime.nvrtc()?.compile_cached(&source, architecture, &runtime.cache)?;
                images.entry(architecture).or_insert(image);
            }
        }
        let assignment = options.device_assignment.as_deref();
        let team = assignment.filter(|_| module.has_collectives() && module.grid() != Grid::SINGLE);
        let peers = team.map(|it| Ok((Arc::new(Team::new(module, it)), runtime.nccl()?)));
        let peers = Option::<Result<_>>::transpose(peers)?;

        let is_straight = |step: &Step| {
            matches!(step, Step::Launch { .. } | Step::Copy { .. } | Step::Product(_))
        };
        let is_brief = peers.is_none() && schedule.steps.iter().all(is_straight);
        let mut donors = vec![None; signature.results.len()];
        signature.aliases.iter().for_each(|alias| donors[alias.result] = Some(alias.parameter));
        let compiled = Arc::new(Compiled {
            runtime: runtime.clone(),
            loaded: runtime.devices.iter().map(|_| Mutex::default()).collect(),
            grid: module.grid(),
            signature,
            donors,
            links,
            schedule,
            images,
        });

        let local = runtime.collectives.topology.local_ids();
        let homes = assignment.map_or_else(|| vec![local.start], <[_]>::concat);
        let mut temp_bytes = compiled.schedule.temp_bytes;
        for id in homes.into_iter().filter(|id| local.contains(id)) {
            temp_bytes = temp_bytes.max(compiled.scratch(&*compiled.load(id - local.start)?).1);
        }
        let effort = if is_brief { Effort::Brief } else { Effort::Unbounded };
        Ok(Self { compiled, temp_bytes, effort, peers })
    }

    fn submit(
        &self,
        (device, rank): (DeviceId, usize),
        member: Option<Arc<Member>>,
        arguments: &mut DeviceBuffers,
        results: &mut DeviceBuffers,
    ) -> Event {
        let (compiled, arguments) = (self.compiled.clone(), std::mem::take(arguments));
        let inputs = arguments.iter().map(|argument| argument.ready.clone()).collect();
        let memories = Vec::from_iter(compiled.donors.iter().map(|_| GpuMemory::unfilled()));
        let launch = Launch { device, rank, member, arguments, targets: memories.clone() };
        let compute = &self.compiled.runtime.devices[device].compute;
        let done = compute.submit(inputs, self.effort, move |issue| compiled.issue(launch, issue));
        results.extend(
            memories.into_iter().map(|memory| DeviceBuffer { memory, ready: done.clone() }),
        );
        done
    }
}

/// One device's launch, before it is issued.
struct Launch {
    device: DeviceId,
    rank: usize,
    member: Option<Arc<Member>>,
    arguments: DeviceBuffers,
    targets: Vec<Arc<GpuMemory>>,
}

impl Compiled {
    /// Its kernels and constants on a device. It has them from the start where it is assigned.
    fn load(&self, device: DeviceId) -> Result<Arc<Loaded>> {
        let mut slot = self.loaded[device].lock();
        if let Some(loaded) = &*slot {
            return Ok(loaded.clone());
        }
        let image = self.images.get(&self.runtime.devices[device].context.architecture);
        let loaded = Loaded::new(&self.runtime, device, &self.schedule, image.map(Vec::as_slice))?;
        Ok(slot.insert(Arc::new(loaded)).clone())
    }

    /// Where the workspace starts in a launch's own block, and that block's size.
    fn scratch(&self, loaded: &Loaded) -> (usize, usize) {
        let temp_bytes = self.schedule.temp_bytes;
        let start = temp_bytes.checked_next_multiple_of(GRAIN).unwrap_or(usize::MAX);
        match loaded.workspace_bytes {
            0 => (0, temp_bytes),
            bytes => (start, start.saturating_add(bytes)),
        }
    }

    /// A block for each result. One that has a donor starts with the donor's contents.
    fn results(
        &self,
        device: &Device,
        arguments: &mut [DeviceBuffer],
        issue: &Issue<'_>,
    ) -> Result<Vec<Block>> {
        let block = |(shape, donor): (&ferrule_ir::Shape, &Option<usize>)| {
            if let Some(block) = donor.and_then(|at| take_block(&mut arguments[at])) {
                return Ok(block);
            }
            let block =
                device.allocator.allocate_for(issue.done, shape.byte_size(), issue.stream)?;
            if let &Some(at) = donor {
                // SAFETY: the signature pairs only tensors of one size, and the launch keeps both.
                unsafe {
                    issue.stream.copy(
                        block.address,
                        address_of(&arguments[at]),
                        shape.byte_size(),
                    )?
                };
            }
            Ok(block)
        };
        self.signature.results.iter().zip(&self.donors).map(block).collect()
    }

    fn issue(&self, launch: Launch, issue: &mut Issue<'_>) -> Result<()> {
        let Launch { device: id, rank, member, mut arguments, targets } = launch;
        let (device, loaded) = (&self.runtime.devices[id], self.load(id)?);
        issue.hold(loaded.clone());
        for argument in &arguments {
            match argument.memory_as::<GpuMemory>().block() {
                Some(block) => block.note(issue.done),
                None => issue.hold(argument.memory.clone()),
            }
        }
        let parameters = arguments.iter().map(address_of).collect();
        let blocks = self.results(device, &mut arguments, issue)?;
        let (workspace, size) = self.scratch(&loaded);
        let temp = device.allocator.allocate_for(issue.done, size, issue.stream)?;
        let frame = Frame {
            parameters,
            results: blocks.iter().map(|block| block.address).collect(),
            temp: temp.address,
            workspace: temp.address + workspace as u64,
            constants: address_of(&loaded.constants),
        };
        let (member, cancel, addresses) = (member.as_deref(), issue.cancel, frame.digest());
        let (frame, links, grid) = (&frame, &self.links, self.grid);
        let mut run =
            Run { device, issue, frame, addresses, links, grid, rank, member, staged: None };
        let mut tasks = || {
            // SAFETY: the client checked the arguments' types, and the other blocks have the
            // program's sizes. Each is held by this launch or has it noted.
            unsafe { run.tasks(&loaded.tasks)? };
            // A peer may yet fail it, and no work must be issued on the strength of it before then.
            member.map_or(Ok(()), |_| run.wait())
        };
        match member {
            Some(member) => member.attend(cancel, tasks)?,
            None => tasks()?,
        }
        for (target, block) in targets.iter().zip(blocks) {
            target.fill(block);
        }
        Ok(())
    }
}

impl Program for GpuProgram {
    fn signature(&self) -> &Signature {
        &self.compiled.signature
    }

    fn code_bytes(&self) -> usize {
        let Compiled { images, schedule, .. } = &*self.compiled;
        images.values().next().map_or(0, Vec::len) + schedule.constants.len()
    }

    fn temp_bytes(&self) -> usize {
        self.temp_bytes
    }

    fn launch(
        &self,
        device: DeviceId,
        arguments: &mut DeviceBuffers,
        results: &mut DeviceBuffers,
    ) -> Result<Event> {
        Ok(self.submit((device, 0), None, arguments, results))
    }

    fn launch_shards(&self, shards: &mut [Shard]) -> Result<()> {
        let collectives = &self.compiled.runtime.collectives;
        let ranks = Vec::from_iter(shards.iter().map(|shard| shard.rank));
        // Under this lock, every device gets the launches of all threads in one order.
        let order = self.peers.as_ref().map(|_| collectives.order.lock());
        let members = self.peers.as_ref().map(|(team, api)| collectives.join(api, team, &ranks));
        for (at, Shard { device, rank, arguments, results, done }) in shards.iter_mut().enumerate()
        {
            let member = members.as_ref().map(|members| members[at].clone());
            *done = self.submit((*device, *rank), member.clone(), arguments, results);
            if let Some(member) = member {
                done.on_complete(move |outcome| member.leave(&outcome));
            }
        }
        drop(order);
        Ok(())
    }
}
