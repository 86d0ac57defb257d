//! Where tensors are: the plan's buffers, constants, and the scratch of one step.

use ferrule_compiler::plan::{self, Address, BufferId, Home, Plan};
use ferrule_ir::{ElementType, Literal, Shape};
use rustc_hash::FxHashMap;

use crate::{ALIGNMENT, Base, Place};

/// The alignment that cuBLASLt's fastest kernels like.
const GENEROUS_ALIGNMENT: usize = 256;

/// An offset that kernels work out: `clamp(index, 0, max) * stride`.
#[derive(Clone, Copy)]
pub struct Shift {
    pub index: Place,
    pub element: ElementType,
    pub max: usize,
    pub stride: isize,
}

/// An address, of which the host knows only `place`.
#[derive(Clone)]
pub struct Pointer {
    pub place: Place,
    /// In bytes.
    pub shifts: Vec<Shift>,
}

impl From<Place> for Pointer {
    fn from(place: Place) -> Self {
        Self { place, shifts: Vec::new() }
    }
}

impl Pointer {
    pub fn moved(&self, bytes: isize) -> Self {
        let offset = self.place.offset.wrapping_add_signed(bytes);
        Self { place: Place { offset, ..self.place }, shifts: self.shifts.clone() }
    }

    /// The [`alignment`] of this address.
    pub fn alignment(&self, steps: impl IntoIterator<Item = isize>) -> usize {
        alignment(self.place.offset, &self.shifts, steps)
    }
}

/// The largest power of two, up to [`ALIGNMENT`], that divides an offset after any shifts and any
/// number of `steps`.
pub fn alignment(offset: usize, shifts: &[Shift], steps: impl IntoIterator<Item = isize>) -> usize {
    let steps = shifts.iter().map(|shift| shift.stride).chain(steps);
    1 << steps.fold(offset | ALIGNMENT, |bits, step| bits | step as usize).trailing_zeros()
}

/// A dense tensor.
#[derive(Clone)]
pub struct Tensor {
    pub pointer: Pointer,
    pub shape: Shape,
}

impl Tensor {
    pub fn element(&self) -> ElementType {
        self.shape.element()
    }

    pub fn dims(&self) -> &[usize] {
        self.shape.dims()
    }

    pub fn count(&self) -> usize {
        self.shape.element_count()
    }

    pub fn strides(&self) -> Vec<isize> {
        self.shape.strides().into_iter().map(|stride| stride as isize).collect()
    }

    /// The same elements, along axes of these strides.
    pub fn view(&self, strides: impl Into<Vec<isize>>) -> View {
        View { pointer: self.pointer.clone(), element: self.element(), strides: strides.into() }
    }
}

/// Elements at any strides, along loops that its user knows.
#[derive(Clone)]
pub struct View {
    /// The element at which every loop starts.
    pub pointer: Pointer,
    pub element: ElementType,
    /// In elements.
    pub strides: Vec<isize>,
}

impl View {
    /// The lowest address that some loops reach, and how many elements past it they start.
    pub fn lowest(&self, extents: &[usize]) -> (Pointer, usize) {
        let back = |(extent, stride): (&usize, &isize)| {
            extent.saturating_sub(1) * stride.min(&0).unsigned_abs()
        };
        let start: usize = extents.iter().zip(&self.strides).map(back).sum();
        (self.pointer.moved(-((start * self.element.size()) as isize)), start)
    }

    /// The view that starts `steps` further along an axis.
    pub fn advanced(&self, axis: usize, steps: usize) -> Self {
        let bytes = self.strides[axis] * (steps * self.element.size()) as isize;
        Self { pointer: self.pointer.moved(bytes), ..self.clone() }
    }

    /// The view that runs backward along an axis of `extent`.
    pub fn reversed(&self, axis: usize, extent: usize) -> Self {
        let mut view = self.advanced(axis, extent.saturating_sub(1));
        view.strides[axis] *= -1;
        view
    }
}

/// The memory of one program.
pub struct Places<'p> {
    plan: &'p Plan<'p>,
    /// The locals of groups, which the plan leaves to the back end.
    locals: FxHashMap<BufferId, Place>,
    literals: FxHashMap<Literal, Place>,
    pub constants: Vec<u8>,
    /// Where the scratch in use ends. Setting it back frees what was taken since.
    pub scratch_end: usize,
    pub temp_bytes: usize,
}

impl<'p> Places<'p> {
    pub fn new(plan: &'p Plan<'p>) -> Self {
        Self {
            plan,
            locals: FxHashMap::default(),
            literals: FxHashMap::default(),
            constants: Vec::new(),
            scratch_end: plan.temp_bytes,
            temp_bytes: plan.temp_bytes,
        }
    }

    pub fn bytes(&self, buffer: BufferId) -> usize {
        self.plan.buffers[buffer].bytes
    }

    /// The buffer whose memory this one is in.
    pub fn outermost(&self, buffer: BufferId) -> BufferId {
        self.plan.resolve(buffer.into()).buffer
    }

    pub fn place(&mut self, address: impl Into<Address>) -> Place {
        let Address { buffer, offset } = self.plan.resolve(address.into());
        let base = match &self.plan.buffers[buffer].home {
            &Home::Parameter(position) => Base::Parameter(position),
            &Home::Result(position) => Base::Result(position),
            Home::Temp => Base::Temp,
            Home::Constant(literal) => return self.constant(literal).pointer.place.after(offset),
            Home::None | Home::Within(_) => return self.locals[&buffer].after(offset),
        };
        Place { base, offset }
    }

    pub fn pointer(&mut self, pointer: &plan::Pointer) -> Pointer {
        Pointer { place: self.place(pointer.address), shifts: self.shifts(&pointer.shifts) }
    }

    pub fn shifts(&mut self, shifts: &[plan::Shift]) -> Vec<Shift> {
        let shift = |&plan::Shift { index, element, max, stride }: &plan::Shift| Shift {
            index: self.place(index),
            element,
            max,
            stride,
        };
        shifts.iter().map(shift).collect()
    }

    pub fn constant(&mut self, literal: &Literal) -> Tensor {
        let shape = literal.shape().clone();
        let place = *self.literals.entry(literal.clone()).or_insert_with(|| {
            let is_large = shape.byte_size() >= GENEROUS_ALIGNMENT;
            let alignment = if is_large { GENEROUS_ALIGNMENT } else { ALIGNMENT };
            let offset = self.constants.len().next_multiple_of(alignment);
            self.constants.resize(offset, 0);
            let copies = if literal.is_splat() { shape.element_count() } else { 1 };
            (0..copies).for_each(|_| self.constants.extend_from_slice(literal.bytes()));
            Place { base: Base::Constants, offset }
        });
        Tensor { pointer: place.into(), shape }
    }

    /// A constant `u64`.
    pub fn number(&mut self, number: usize) -> Place {
        let literal = Literal::from_integer(Shape::scalar(ElementType::U64), number as i128);
        self.constant(&literal).pointer.place
    }

    /// Memory that lasts until the end of the plan's current step.
    pub fn scratch(&mut self, element: ElementType, dims: &[usize]) -> Tensor {
        // Past this, no device has the memory, and the run fails when it asks.
        const LARGEST: usize = 1 << 60;
        let bytes = dims.iter().fold(element.size(), |bytes, &size| bytes.saturating_mul(size));
        let offset = self.scratch_end.next_multiple_of(GENEROUS_ALIGNMENT);
        self.scratch_end = offset.saturating_add(bytes).min(LARGEST);
        self.temp_bytes = self.temp_bytes.max(self.scratch_end);
        let place = Place { base: Base::Temp, offset };
        Tensor { pointer: place.into(), shape: Shape::new(element, dims) }
    }

    /// Gives a group's local its whole size in scratch.
    pub fn spill(&mut self, local: BufferId) {
        let place = self.scratch(ElementType::U8, &[self.bytes(local)]).pointer.place;
        self.locals.insert(local, place);
    }
}
