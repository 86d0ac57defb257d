//! Turns a plan's addresses into those that a run can find.

use ferrule_compiler::plan::{self, Address, BufferId, Home, Nest, Plan, Pointer};
use ferrule_ir::Literal;
use rustc_hash::FxHashMap;

use crate::memory::{Base, Constant, Fixed, Place, Shift};

pub struct Places<'p> {
    plan: &'p Plan<'p>,
    /// The constants that are used, in the order of [`Base::Constant`].
    pub constants: Vec<Constant>,
    /// The buffers whose places are not simply their homes.
    known: FxHashMap<BufferId, Fixed>,
}

impl<'p> Places<'p> {
    pub fn new(plan: &'p Plan<'p>) -> Self {
        Self { plan, constants: Vec::new(), known: FxHashMap::default() }
    }

    pub fn bytes(&self, buffer: BufferId) -> usize {
        self.plan.buffers[buffer].bytes
    }

    /// Whether a buffer has memory of its own, and is not within another's.
    pub fn stands_alone(&self, buffer: BufferId) -> bool {
        self.plan.resolve(buffer.into()).buffer == buffer
    }

    /// Gives a group's local buffer its place.
    pub fn set(&mut self, buffer: BufferId, place: Fixed) {
        self.known.insert(buffer, place);
    }

    pub fn fixed(&mut self, address: impl Into<Address>) -> Fixed {
        let Address { buffer, offset } = self.plan.resolve(address.into());
        let start = self.known.get(&buffer).copied().unwrap_or_else(|| {
            let base = match &self.plan.buffers[buffer].home {
                &Home::Parameter(position) => Base::Parameter(position),
                &Home::Result(position) => Base::Result(position),
                Home::Temp => Base::Temp,
                Home::Constant(literal) => return self.constant(buffer, literal),
                Home::None | Home::Within(_) => unreachable!("the plan places what its steps use"),
            };
            Fixed { base, offset: 0 }
        });
        Fixed { offset: start.offset + offset as isize, ..start }
    }

    fn constant(&mut self, buffer: BufferId, literal: &Literal) -> Fixed {
        let fixed = Fixed { base: Base::Constant(self.constants.len()), offset: 0 };
        self.constants.push(Constant::new(literal));
        self.known.insert(buffer, fixed);
        fixed
    }

    pub fn pointer(&mut self, pointer: &Pointer) -> Place {
        Place { fixed: self.fixed(pointer.address), shifts: self.shifts(&pointer.shifts) }
    }

    /// Where iteration 0 finds each of a nest's sources and sinks.
    pub fn of_nest(&mut self, nest: &Nest) -> Vec<Place> {
        let sources = nest.sources.iter().map(|source| source.access().map(|load| load.buffer));
        let buffers = sources.chain(nest.sinks.iter().map(|sink| Some(sink.access.buffer)));
        let place = |(buffer, layout): (Option<BufferId>, &plan::Layout)| {
            let start =
                buffer.map_or(Fixed { base: Base::Zero, offset: 0 }, |buffer| self.fixed(buffer));
            let fixed = Fixed { offset: start.offset + layout.offset, ..start };
            Place { fixed, shifts: self.shifts(&layout.shifts) }
        };
        buffers.zip(nest.layouts()).map(place).collect()
    }

    fn shifts(&mut self, shifts: &[plan::Shift]) -> Box<[Shift]> {
        let shift = |&plan::Shift { index, element, max, stride }: &plan::Shift| Shift {
            index: self.fixed(index),
            element,
            max,
            stride,
        };
        shifts.iter().map(shift).collect()
    }
}
