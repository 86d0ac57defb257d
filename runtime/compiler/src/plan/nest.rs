//! The description of one fused loop.

use ferrule_ir::{ElementType, IdMap};

use super::BufferId;
use super::layout::{Layout, Space};
use crate::Monoid;
use crate::scalar::{Body, Element, Lane, Scalar, ScalarId, storage_lane};

/// A scalar in memory for each iteration of a [`Nest`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    /// The memory.
    pub buffer: BufferId,
    /// Maps iterations to byte offsets.
    pub layout: Layout,
    /// The scalar's size in bytes.
    pub width: usize,
    /// The scalar's type. A narrower one is zero-extended on load and cut on store.
    pub lane: Lane,
}

impl Access {
    /// The accesses to each part of the elements at `layout`'s positions.
    fn parts(
        buffer: BufferId,
        layout: &Layout,
        element: ElementType,
    ) -> impl Iterator<Item = Self> {
        let (width, lane) = (element.real_part().size(), storage_lane(element));
        (0..element.size()).step_by(width).map(move |part| {
            let mut layout = layout.scaled(element.size());
            layout.offset += part as isize;
            Self { buffer, layout, width, lane }
        })
    }
}

/// What a [`Scalar::Input`] of a nest's body stands for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    /// A scalar in memory.
    Load(Access),
    /// The position itself, as an integer.
    Position(Layout, Lane),
}

impl Source {
    /// The map from iterations to byte offsets or to positions.
    pub fn layout(&self) -> &Layout {
        match self {
            Self::Load(Access { layout, .. }) | Self::Position(layout, _) => layout,
        }
    }

    /// The memory, if it is a load.
    pub fn access(&self) -> Option<&Access> {
        match self {
            Self::Load(access) => Some(access),
            Self::Position(..) => None,
        }
    }

    /// The input's type.
    pub fn lane(&self) -> Lane {
        match self {
            Self::Load(Access { lane, .. }) | Self::Position(_, lane) => *lane,
        }
    }
}

/// How the iterations that share a [`Sink`]'s position are combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reduction {
    /// The operator.
    pub monoid: Monoid,
    /// The bits that each position starts from.
    pub initial: u64,
}

/// Where a value of a nest's body goes.
#[derive(Clone, Debug)]
pub struct Sink {
    /// The memory. That of a reduction is a whole buffer, with stride 0 along the reduced loops.
    pub access: Access,
    /// What is written.
    pub value: ScalarId,
    /// `None` for a plain store.
    pub reduction: Option<Reduction>,
}

/// Loops around a scalar body. Iterations are independent but for reductions, and each does all
/// its loads before its stores, so a store may replace what the same iteration loaded.
#[derive(Clone, Debug)]
pub struct Nest {
    /// The loops. Every layout here is linear in them.
    pub space: Space,
    /// The body's inputs, by number.
    pub sources: Vec<Source>,
    /// What one iteration computes.
    pub body: Body,
    /// The outputs.
    pub sinks: Vec<Sink>,
}

impl Nest {
    pub(super) fn new(space: Space) -> Self {
        Self { space, sources: Vec::new(), body: Body::default(), sinks: Vec::new() }
    }

    /// Every access that reads.
    pub fn loads(&self) -> impl Iterator<Item = &Access> {
        self.sources.iter().filter_map(Source::access)
    }

    /// Every layout: those of the sources, then those of the sinks.
    pub fn layouts(&self) -> impl Iterator<Item = &Layout> {
        let sinks = self.sinks.iter().map(|sink| &sink.access.layout);
        self.sources.iter().map(Source::layout).chain(sinks)
    }

    /// The buffers that hold the indices of dynamic slices.
    pub(super) fn index_buffers(&self) -> impl Iterator<Item = BufferId> {
        self.layouts().flat_map(|layout| &layout.shifts).map(|shift| shift.index.buffer)
    }

    pub(super) fn input(&mut self, source: Source) -> ScalarId {
        let lane = source.lane();
        let number = self.sources.iter().position(|known| *known == source).unwrap_or_else(|| {
            self.sources.push(source);
            self.sources.len() - 1
        });
        self.body.push(Scalar::Input(number as u32), lane)
    }

    /// The elements at `layout`'s positions in a buffer of `element`s.
    pub(super) fn load(
        &mut self,
        buffer: BufferId,
        layout: &Layout,
        element: ElementType,
    ) -> Element {
        let mut parts =
            Access::parts(buffer, layout, element).map(|part| self.input(Source::Load(part)));
        let raw = match (parts.next().expect("an element has a part"), parts.next()) {
            (real, None) => Element::Real(real),
            (real, Some(imaginary)) => Element::Complex(real, imaginary),
        };
        drop(parts);
        self.body.decode(element, raw)
    }

    pub(super) fn store(
        &mut self,
        buffer: BufferId,
        layout: &Layout,
        (value, element): (Element, ElementType),
        reduction: Option<Reduction>,
    ) {
        let raw = self.body.encode(element, value);
        let parts = Access::parts(buffer, layout, element).zip(raw.parts());
        self.sinks.extend(parts.map(|(access, value)| Sink { access, value, reduction }));
    }

    /// The value that this nest stores just where `load` reads.
    pub(super) fn stored_at(&self, load: &Access) -> Option<ScalarId> {
        let same = |sink: &&Sink| sink.reduction.is_none() && sink.access == *load;
        self.sinks.iter().find(same).map(|sink| sink.value)
    }

    /// Appends the work of a later nest, which takes what this one stores from registers.
    pub(super) fn absorb(&mut self, later: &Self, space: Space) {
        self.space = space;
        let mut renamed = IdMap::<ScalarId, ScalarId>::default();
        for &(step, lane) in later.body.steps().values() {
            let value = match step {
                Scalar::Input(number) => {
                    let source = &later.sources[number as usize];
                    let stored = source.access().and_then(|load| self.stored_at(load));
                    stored.unwrap_or_else(|| self.input(source.clone()))
                }
                _ => self.body.push(step.map(|operand| renamed[operand]), lane),
            };
            renamed.push(value);
        }
        let sinks =
            later.sinks.iter().map(|sink| Sink { value: renamed[sink.value], ..sink.clone() });
        self.sinks.extend(sinks);
    }

    pub(super) fn redirect_loads(&mut self, old: BufferId, new: BufferId) {
        for source in &mut self.sources {
            if let Source::Load(load) = source
                && load.buffer == old
            {
                load.buffer = new;
            }
        }
    }

    /// Whether `new` may take the memory of `old`: each iteration reads only what it replaces.
    pub(super) fn can_overwrite(&self, old: BufferId, new: BufferId) -> bool {
        let replaces = |load: &Access| self.stored_at(&Access { buffer: new, ..load.clone() });
        self.sinks.iter().all(|sink| sink.access.buffer != new || sink.reduction.is_none())
            && self.loads().filter(|load| load.buffer == old).all(|load| replaces(load).is_some())
            && self.index_buffers().all(|buffer| buffer != old)
    }
}
