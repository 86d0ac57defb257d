//! How the devices of one launch reach each other, within a process and between processes.

use std::ffi::c_void;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use ferrule_ir::{ElementType, Grid, Module, Shape};
use xxhash_rust::xxh3::Xxh3;

use crate::backend::{DeviceBuffer, Memory};
use crate::{Cancel, Error, Event, Result};

/// Runs collectives, sends and receives in each device's order.
pub trait Communicator: Send + Sync {
    /// The devices that it joins.
    fn topology(&self) -> &Topology;

    /// Enters these local ranks into their team's next launch. It never waits.
    ///
    /// Launches must join in the order in which their devices will run them.
    fn join(&self, team: &Arc<Team>, ranks: &[usize]) -> Result<Vec<Arc<dyn Member>>>;

    /// Starts to wait for a tensor from any process. Gives the descriptor that its sender needs,
    /// and the event after which `memory` holds it.
    ///
    /// # Safety
    /// `memory` must have room for the tensor, and nothing else may use it before that event.
    unsafe fn receive(&self, _shape: &Shape, _memory: Arc<dyn Memory>) -> Result<(Vec<u8>, Event)> {
        Err(Error::unimplemented("these devices cannot receive buffers from other processes"))
    }

    /// Sends a buffer once it is ready, or else its failure, and gives the event for that.
    ///
    /// # Safety
    /// The buffer must hold a tensor of this shape.
    unsafe fn send(&self, _descriptor: &[u8], _shape: &Shape, _: DeviceBuffer) -> Result<Event> {
        Err(Error::unimplemented("these devices cannot send buffers to other processes"))
    }
}

/// One device's part in one launch.
pub trait Member: Send + Sync {
    /// Runs a collective. A device with a stream may return once it has been put on the stream.
    ///
    /// # Safety
    /// The pointers in `operands` must be as its fields say, until the collective has ended.
    unsafe fn exchange(&self, exchange: &Exchange, operands: &Operands<'_>) -> Result<()>;

    /// Says that the launch has ended here, even if it never ran, so that nobody waits for it.
    fn leave(&self, outcome: &Result<()>);
}

/// The memory and surroundings of one [`Exchange`], in the device's address space.
pub struct Operands<'a> {
    /// One dense tensor for each operand, which nothing writes.
    pub inputs: &'a [*const u8],
    /// Room for each result, which overlaps nothing else.
    pub outputs: &'a [*mut u8],
    /// The stream that orders the device's work. It is null for a device in host memory.
    pub stream: *mut c_void,
    /// Polled while waiting.
    pub cancel: &'a Cancel,
}

/// The devices of a job. Their ids count up through the processes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topology {
    /// This process's number.
    pub process_index: usize,
    /// How many devices each process has.
    pub device_counts: Vec<usize>,
}

impl Topology {
    /// A job of one process.
    pub fn alone(device_count: usize) -> Self {
        Self { process_index: 0, device_counts: vec![device_count] }
    }

    /// The ids of this process's devices.
    pub fn local_ids(&self) -> Range<usize> {
        let first = self.device_counts[..self.process_index].iter().sum();
        first..first + self.device_counts[self.process_index]
    }

    /// The process that has a device.
    pub fn process_of(&self, id: usize) -> usize {
        let ends = self.device_counts.iter().scan(0, |end, count| {
            *end += count;
            Some(*end)
        });
        ends.take_while(|&end| end <= id).count()
    }
}

/// The devices that run one executable together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Team {
    /// Its replicas and partitions.
    pub grid: Grid,
    /// The id of each rank's device.
    pub devices: Vec<usize>,
    /// A digest of the program's ops, by which a mistaken order of launches is noticed. It leaves
    /// out constants, which may differ between processes.
    pub program: u64,
}

impl Team {
    /// The team for a module, given its devices by replica and then by partition.
    pub fn new(module: &Module, assignment: &[Vec<usize>]) -> Self {
        let mut digest = Xxh3::new();
        let mut regions = Vec::from_iter(module.functions.values().map(|function| &function.body));
        while let Some(region) = regions.pop() {
            for op in &region.ops {
                digest.update(op.kind.name().as_bytes());
                regions.extend(&op.regions);
            }
        }
        Self { grid: module.grid(), devices: assignment.concat(), program: digest.digest() }
    }
}

/// A collective on whole tensors, in the forms that NCCL has.
#[derive(Clone, Debug)]
pub struct Exchange {
    /// What happens within a group, to each operand.
    pub pattern: Pattern,
    /// The ranks in each group, or a permute's sources and targets. A rank that is in no group, or
    /// that is no target, gets zeros.
    pub groups: Vec<Vec<usize>>,
    /// The types of the operands, none of which is empty.
    pub operands: Vec<Shape>,
    digest: u64,
}

/// What an [`Exchange`] does. A tensor's *parts* are equal runs of its bytes, one for each member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pattern {
    /// Each gets the reduction of all the operands.
    AllReduce(Reduction),
    /// Member `i` gets the reduction of all the operands' parts `i`.
    ReduceScatter(Reduction),
    /// Part `i` of each result is member `i`'s operand.
    AllGather,
    /// Part `i` of member `j`'s result is part `j` of member `i`'s operand.
    AllToAll,
    /// Each gets the first member's operand.
    Broadcast,
    /// Each target gets its source's operand.
    Permute,
}

impl Pattern {
    /// The StableHLO op that each is most like.
    pub const NAMES: [&str; 6] = [
        "all_reduce",
        "reduce_scatter",
        "all_gather",
        "all_to_all",
        "collective_broadcast",
        "collective_permute",
    ];

    /// Its entry in [`NAMES`](Self::NAMES).
    pub fn name(self) -> &'static str {
        Self::NAMES[match self {
            Self::AllReduce(_) => 0,
            Self::ReduceScatter(_) => 1,
            Self::AllGather => 2,
            Self::AllToAll => 3,
            Self::Broadcast => 4,
            Self::Permute => 5,
        }]
    }
}

/// A way to combine elements that every [`Communicator`] has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "each is the StableHLO op of that meaning")]
pub enum Reduction {
    Sum,
    Product,
    Min,
    Max,
}

impl Reduction {
    /// Whether communicators reduce this type. Compiled code reduces the rest.
    pub fn takes(element: ElementType) -> bool {
        use ElementType::*;
        matches!(element, S8 | U8 | S32 | U32 | S64 | U64 | F16 | BF16 | F32 | F64)
    }
}

impl Exchange {
    /// Describes a collective.
    pub fn new(pattern: Pattern, groups: Vec<Vec<usize>>, operands: Vec<Shape>) -> Self {
        let mut digest = Xxh3::new();
        (pattern, &groups).hash(&mut digest);
        // Only the bytes count, since back ends may see them with other axes.
        operands.iter().for_each(|it| (it.element(), it.element_count()).hash(&mut digest));
        Self { pattern, groups, operands, digest: digest.finish() }
    }

    /// Equal for the members of one collective.
    pub fn digest(&self) -> u64 {
        self.digest
    }

    /// A rank's group, and its place there.
    pub fn group_of(&self, rank: usize) -> Option<(&[usize], usize)> {
        let place = |group: &[usize]| group.iter().position(|&member| member == rank);
        self.groups.iter().find_map(|group| Some((&group[..], place(group)?)))
    }

    /// The rank that a permute gives this one the operand of.
    pub fn source_of(&self, rank: usize) -> Option<usize> {
        self.groups.iter().find(|pair| pair[1] == rank).map(|pair| pair[0])
    }

    /// The rank that a permute gives this one's operand to.
    pub fn target_of(&self, rank: usize) -> Option<usize> {
        self.groups.iter().find(|pair| pair[0] == rank).map(|pair| pair[1])
    }

    /// The size of an operand's result.
    pub fn result_bytes(&self, operand: usize) -> usize {
        let bytes = self.operands[operand].byte_size();
        match self.pattern {
            Pattern::ReduceScatter(_) => bytes / self.groups[0].len(),
            Pattern::AllGather => bytes * self.groups[0].len(),
            _ => bytes,
        }
    }
}
