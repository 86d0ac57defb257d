//! Turns a simplified function into steps over buffers.
//!
//! Each region goes through these stages:
//! 1. `views` turns the ops that only move data into index maps;
//! 2. `fuse` decides which values reach memory, and grows a tree of computation behind each;
//! 3. `lower` writes the steps;
//! 4. `merge` joins loops over the same iterations, and `rows` groups what is left by rows;
//! 5. `schedule` lets readers go before the updates that would force a copy;
//! 6. `memory` removes copies and packs temporaries into one arena.

mod arena;
mod body;
mod cluster;
mod control;
mod display;
mod fuse;
mod label;
mod layout;
mod lower;
mod memory;
mod merge;
mod nest;
mod rows;
mod schedule;
mod step;

mod views;

use ferrule_core::host::Alias;
use ferrule_core::{Cancel, Result};
use ferrule_ir::{Function, Id, IdMap, Literal, Op, Region, ValueId, define_id};

pub use label::{Label, Labeller};
pub use layout::{Axis, Layout, Shift, Space};
pub use nest::{Access, Nest, Reduction, Sink, Source};
pub use step::{Control, Dot, Footprint, Opaque, Pointer, Rows, Step, Strided};

define_id! {
    /// Memory for one tensor.
    pub BufferId
}

impl BufferId {
    /// The buffer that is set aside for a value, should it need one.
    fn of(value: ValueId) -> Self {
        Self::new(value.index())
    }
}

/// A byte of a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    /// The buffer.
    pub buffer: BufferId,
    /// Bytes from its start.
    pub offset: usize,
}

impl From<BufferId> for Address {
    fn from(buffer: BufferId) -> Self {
        Self { buffer, offset: 0 }
    }
}

/// Where a buffer is.
#[derive(Clone, Debug)]
pub enum Home {
    /// Nowhere: it is unused, or one of [`Rows::locals`].
    None,
    /// The parameter at this position, which is never written.
    Parameter(usize),
    /// The result at this position.
    Result(usize),
    /// A constant. If it is a splat, it is a small one.
    Constant(Literal),
    /// The run's temporary memory.
    Temp,
    /// Part or all of another buffer.
    Within(Address),
}

/// A buffer's size and place.
#[derive(Clone, Debug)]
pub struct Buffer {
    /// Its size.
    pub bytes: usize,
    /// Its place.
    pub home: Home,
}

/// All that a back end must do to run a function.
#[derive(Debug)]
pub struct Plan<'f> {
    /// The work.
    pub steps: Vec<Step<'f>>,
    /// The memory.
    pub buffers: IdMap<BufferId, Buffer>,
    /// The size of [`Home::Temp`].
    pub temp_bytes: usize,
}

impl Plan<'_> {
    /// The same byte, in a buffer that is not [`Within`](Home::Within) another.
    pub fn resolve(&self, mut address: Address) -> Address {
        while let Home::Within(outer) = self.buffers[address.buffer].home {
            address = Address { offset: outer.offset + address.offset, ..outer };
        }
        address
    }
}

/// Asked about each `while` and its captures: does the back end run it whole, as an [`Opaque`]?
pub type TakesLoop<'a> = dyn FnMut(&Op, &[ValueId]) -> Result<bool> + 'a;

/// Plans the result of [`simplify`](crate::simplify).
pub fn plan<'f>(
    function: &'f Function,
    aliases: &[Alias],
    takes_loop: &mut TakesLoop<'_>,
    cancel: &Cancel,
) -> Result<Plan<'f>> {
    let _span = ferrule_core::trace::span("compile", "plan");
    let buffer = |value| Buffer { bytes: function.shape(value).byte_size(), home: Home::None };
    let mut planner = Planner {
        function,
        buffers: function.types.ids().map(buffer).collect(),
        values: function.types.ids().map(|_| views::Value::default()).collect(),
        takes_loop,
        cancel,
    };
    let Region { parameters, results, .. } = &function.body;
    for (position, &parameter) in parameters.iter().enumerate() {
        planner.buffers[BufferId::of(parameter)].home = Home::Parameter(position);
    }
    let mut destinations: Vec<_> =
        results.iter().map(|&v| planner.buffers.push(buffer(v))).collect();
    for alias in aliases {
        destinations[alias.result] = BufferId::of(parameters[alias.parameter]);
    }
    for (position, &destination) in destinations.iter().enumerate() {
        planner.buffers[destination].home = Home::Result(position);
    }
    let temp = planner.buffers.push(Buffer { bytes: 0, home: Home::Temp });
    let steps = planner.region(&function.body, parameters, &destinations, temp)?;
    Ok(Plan { steps, temp_bytes: planner.buffers[temp].bytes, buffers: planner.buffers })
}

/// What the stages share.
struct Planner<'f, 'a> {
    function: &'f Function,
    buffers: IdMap<BufferId, Buffer>,
    values: IdMap<ValueId, views::Value<'f>>,
    takes_loop: &'a mut TakesLoop<'a>,
    cancel: &'a Cancel,
}

impl<'f> Planner<'f, '_> {
    /// Plans a region whose parameters are in the buffers of `arguments`. It leaves its results
    /// in `destinations`, which may be among those, and grows `arena` to hold its temporaries.
    fn region(
        &mut self,
        region: &'f Region,
        arguments: &[ValueId],
        destinations: &[BufferId],
        arena: BufferId,
    ) -> Result<Vec<Step<'f>>> {
        self.find_views(region, arguments)?;
        let trees = self.fuse(region)?;
        let units = self.lower(region, &trees)?;
        let results: Vec<_> = region.results.iter().map(|&value| self.address(value)).collect();

        let mut units = cluster::run(units, &results, &merge::SameIterations, self.cancel)?;
        for with_products in [false, true] {
            let rule = rows::SameRows { buffers: &self.buffers, with_products };
            units = cluster::run(units, &results, &rule, self.cancel)?;
        }
        let steps = schedule::order(units);
        let exits: Vec<_> = results.into_iter().zip(destinations.iter().copied()).collect();
        memory::assign(steps, &exits, arena, &mut self.buffers)
    }

    fn new_buffer(&mut self, bytes: usize) -> BufferId {
        self.buffers.push(Buffer { bytes, home: Home::None })
    }
}
