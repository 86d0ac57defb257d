//! Fused loops: maps, transposes, reductions, and groups of them that share their rows.

mod iterate;
mod map;
mod reduce;
mod rows;

use std::cmp::Reverse;

use ferrule_compiler::Monoid;
use ferrule_compiler::plan::{Access, BufferId, Layout, Nest, Reduction};
use ferrule_compiler::scalar::{Binary, Body, Element, Lane, Scalar, ScalarId, storage_lane};
use ferrule_ir::{ElementType, OpKind};

use crate::compile::Compiler;
use crate::memory::{Places, Pointer, Shift, Tensor, View};

/// Where a [`Stream`] is.
#[derive(Clone)]
enum Home {
    Global(Pointer),
    /// In shared memory, at this `char *`, which is aligned to 16.
    Shared(String, Vec<Shift>),
    /// Nowhere: its offsets are its values.
    Counting(Vec<Shift>),
}

/// A scalar for each iteration.
#[derive(Clone)]
struct Stream {
    home: Home,
    /// In bytes, as are the strides. No iteration's offset is negative.
    offset: isize,
    strides: Vec<isize>,
    width: usize,
    lane: Lane,
}

#[derive(Clone)]
struct Sink {
    stream: Stream,
    value: ScalarId,
    reduction: Option<Reduction>,
    /// The type of a reduction's total, and the one to store it as.
    conversion: Option<[ElementType; 2]>,
}

/// A [`Nest`] whose memory has its place, and whose loops can be split and reordered.
#[derive(Clone)]
pub struct Loops {
    extents: Vec<usize>,
    sources: Vec<Stream>,
    pub body: Body,
    sinks: Vec<Sink>,
}

impl Loops {
    pub fn new(extents: &[usize]) -> Self {
        Self {
            extents: extents.into(),
            sources: Vec::new(),
            body: Body::default(),
            sinks: Vec::new(),
        }
    }

    /// `shared` says where in shared memory some buffers are.
    pub fn of(nest: &Nest, places: &mut Places<'_>, shared: &[(BufferId, String)]) -> Self {
        let extents = nest.space.extents().to_vec();
        let mut stream = |buffer: Option<BufferId>, layout: &Layout, width, lane| {
            let shifts = places.shifts(&layout.shifts);
            let outermost = buffer.map(|buffer| places.outermost(buffer));
            let home = match (buffer, shared.iter().find(|(local, _)| Some(*local) == outermost)) {
                (None, _) => Home::Counting(shifts),
                (_, Some((_, pointer))) => Home::Shared(pointer.clone(), shifts),
                (Some(buffer), _) => Home::Global(Pointer { place: places.place(buffer), shifts }),
            };
            let strides = layout.strides(&extents).expect("layouts are linear in their nest");
            Stream { home, offset: layout.offset, strides, width, lane }
        };
        let sources = nest.sources.iter().map(|source| {
            let (buffer, width) = source.access().map(|load| (load.buffer, load.width)).unzip();
            stream(buffer, source.layout(), width.unwrap_or(0), source.lane())
        });
        let sources = sources.collect();
        let sinks = nest.sinks.iter().map(|sink| {
            let &Access { buffer, ref layout, width, lane } = &sink.access;
            let stream = stream(Some(buffer), layout, width, lane);
            Sink { stream, value: sink.value, reduction: sink.reduction, conversion: None }
        });
        let sinks = sinks.collect();
        Self { extents, sources, body: nest.body.clone(), sinks }
    }

    /// A stream for each part of a view's elements.
    fn streams(&self, view: &View) -> impl Iterator<Item = Stream> + use<> {
        let (size, width) = (view.element.size(), view.element.real_part().size());
        let strides: Vec<_> = view.strides.iter().map(|stride| stride * size as isize).collect();
        let (lowest, start) = view.lowest(&self.extents);
        let (home, lane) = (Home::Global(lowest), storage_lane(view.element));
        (0..size).step_by(width).map(move |part| Stream {
            home: home.clone(),
            offset: (start * size + part) as isize,
            strides: strides.clone(),
            width,
            lane,
        })
    }

    /// A view's elements, converted to `element`.
    pub fn load(&mut self, view: &View, element: ElementType) -> Element {
        let first = self.sources.len();
        self.sources.extend(self.streams(view));
        let raw = Element::from_parts(view.element, |part| {
            self.body.push(Scalar::Input((first + part) as u32), storage_lane(view.element))
        });
        let value = self.body.decode(view.element, raw);
        self.body.apply(&OpKind::Convert, &[(value, view.element)], element)
    }

    /// Stores a value of type `element`, converted to the view's.
    pub fn store(&mut self, view: &View, value: Element, element: ElementType) {
        let value = self.body.apply(&OpKind::Convert, &[(value, element)], view.element);
        for (stream, value) in self.streams(view).zip(self.body.encode(view.element, value).parts())
        {
            self.sinks.push(Sink { stream, value, reduction: None, conversion: None });
        }
    }

    /// Sums a value of the machine type `element` along the loops where the view's stride is 0.
    pub fn sum(&mut self, view: &View, value: Element, element: ElementType) {
        let monoid = Monoid { op: Binary::Add, lane: storage_lane(element), identity: 0 };
        let reduction = Some(Reduction { monoid, initial: 0 });
        let conversion = Some([element.real_part(), view.element.real_part()]);
        for (stream, value) in self.streams(view).zip(value.parts()) {
            self.sinks.push(Sink { stream, value, reduction, conversion });
        }
    }

    fn count(&self) -> usize {
        self.extents.iter().product()
    }

    fn count_of(&self, axes: &[usize]) -> usize {
        axes.iter().map(|&axis| self.extents[axis]).product()
    }

    fn all_streams(&self) -> impl Iterator<Item = &Stream> {
        self.sources.iter().chain(self.sinks.iter().map(|sink| &sink.stream))
    }

    fn all_streams_mut(&mut self) -> impl Iterator<Item = &mut Stream> {
        self.sources.iter_mut().chain(self.sinks.iter_mut().map(|sink| &mut sink.stream))
    }

    fn reductions(&self) -> impl Iterator<Item = (&Sink, Reduction)> {
        self.sinks.iter().filter_map(|sink| Some((sink, sink.reduction?)))
    }

    /// Parts some axes into those that the reductions keep and those that they reduce.
    fn kept_and_reduced(&self, axes: impl Iterator<Item = usize>) -> (Vec<usize>, Vec<usize>) {
        let first = self.reductions().next().map(|(sink, _)| &sink.stream.strides);
        axes.partition(|&axis| first.is_none_or(|strides| strides[axis] != 0))
    }

    /// How many bytes a stream touches.
    fn footprint(&self, stream: &Stream) -> usize {
        let moving = self.extents.iter().zip(&stream.strides).filter(|(_, stride)| **stride != 0);
        moving.fold(stream.width, |bytes, (&extent, _)| bytes.saturating_mul(extent))
    }

    /// Orders the loops as a stream with these strides lies in memory, and merges what it can.
    fn follow(&mut self, strides: &[isize]) {
        let mut order: Vec<_> = (0..strides.len()).filter(|&n| self.extents[n] != 1).collect();
        // Where windows overlap, neighbouring threads take neighbouring windows.
        let (kept, _) = self.kept_and_reduced(0..strides.len());
        order.sort_by_key(|axis| {
            (strides[*axis] != 0, Reverse(strides[*axis].unsigned_abs()), kept.contains(axis))
        });
        let (mut extents, mut inner_axes) = (Vec::<usize>::new(), Vec::<usize>::new());
        for axis in order {
            let extent = self.extents[axis];
            let continues = |&outer: &usize| {
                self.all_streams().all(|s| s.strides[outer] == s.strides[axis] * extent as isize)
            };
            let outside = inner_axes.pop_if(|outer| continues(outer)).and_then(|_| extents.pop());
            extents.push(outside.unwrap_or(1) * extent);
            inner_axes.push(axis);
        }
        self.extents = extents;
        for stream in self.all_streams_mut() {
            stream.strides = inner_axes.iter().map(|&axis| stream.strides[axis]).collect();
        }
    }

    /// Makes two loops of one. The second has `inner` iterations.
    fn split(&mut self, axis: usize, inner: usize) {
        self.extents[axis] /= inner;
        self.extents.insert(axis + 1, inner);
        for stream in self.all_streams_mut() {
            stream.strides.insert(axis, stream.strides[axis] * inner as isize);
        }
    }
}

impl Compiler<'_> {
    pub fn loops(&mut self, mut loops: Loops) {
        if loops.count() == 0 || loops.sinks.is_empty() {
            return;
        }
        if loops.reductions().next().is_none() {
            loops.follow(&loops.sinks[0].stream.strides.clone());
            return self.map(loops);
        }
        let largest = loops.all_streams().max_by_key(|stream| loops.footprint(stream));
        loops.follow(&largest.expect("there is a sink").strides.clone());
        self.reduce_loops(&loops);
    }

    /// Clears every bit of a tensor.
    pub fn clear(&mut self, tensor: &Tensor) {
        let mut loops = Loops::new(&[tensor.shape.byte_size()]);
        let zero = loops.body.constant(ElementType::U8, &[0]);
        loops.store(&View { element: ElementType::U8, ..tensor.view([1]) }, zero, ElementType::U8);
        self.loops(loops);
    }

    /// Copies elements, and converts them if the types differ.
    pub fn copy(&mut self, extents: &[usize], from: &View, to: &View) {
        let mut loops = Loops::new(extents);
        let value = loops.load(from, to.element);
        loops.store(to, value, to.element);
        self.loops(loops);
    }
}
