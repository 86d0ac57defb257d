//! Runs fused nests: the outer loops and the threads here, the inner two in an engine.

mod shape;
pub mod sweep;

use std::ops::Range;

use ferrule_compiler::plan::{Nest, Reduction, Sink};
use ferrule_compiler::scalar::{Body, Scalar, ScalarId};
use ferrule_core::Result;
use ferrule_cpu_base::{Isa, Shared};
use ferrule_ir::Dims;
use smallvec::SmallVec;

use crate::engine::{Code, Engines};
use crate::memory::{Memory, Place};
use crate::tiles::Routine;
use crate::work::Run;
use shape::{Shape, Split};
use sweep::{Operand, Output, Sweep};

type Pointers = SmallVec<[*mut u8; 12]>;

/// The output of one reduction.
struct Reduced {
    operand: usize,
    width: usize,
    reduction: Reduction,
    combine: Routine,
}

/// A compiled nest.
pub struct Loop {
    shape: Shape,
    /// The sources, then the sinks.
    places: Vec<Place>,
    code: Code,
    reduced: Vec<Reduced>,
    /// The number of scalars in each reduction's output.
    outputs: usize,
    split: Split,
    /// The loops in the order that they are walked, the innermost last, with their steps.
    walk: SmallVec<[(usize, usize); 4]>,
    /// Whether one call of the code does everything.
    is_one_call: bool,
}

/// How a group of rows uses one of its nests.
#[derive(Clone, Copy)]
pub struct Blocks {
    /// It asks for runs that start and end at multiples of this many iterations, or at the end.
    pub length: usize,
    /// The sources from this one on are only to be brought into cache.
    pub first_prefetch: usize,
}

/// A nest with its body ready for an engine, before it is known how it will be split.
pub struct Prepared<'a> {
    nest: &'a Nest,
    body: Body,
    roots: Vec<ScalarId>,
    shape: Shape,
}

impl<'a> Prepared<'a> {
    pub fn new(nest: &'a Nest) -> Self {
        let mut roots: Vec<_> = nest.sinks.iter().map(|sink| sink.value).collect();
        let body = nest.body.prune(&mut roots);
        let instructions =
            body.steps().values().map(|&(step, lane)| crate::engine::cost(step, lane)).sum();
        Self { nest, shape: Shape::new(nest, instructions), body, roots }
    }

    pub fn cost(&self) -> u64 {
        self.shape.cost
    }

    pub fn compile(
        self,
        places: Vec<Place>,
        blocks: Option<Blocks>,
        engines: &mut Engines,
    ) -> Loop {
        let Self { nest, body, roots, shape } = self;
        let sinks = || nest.sinks.iter().zip(nest.sources.len()..);
        let reduced: Vec<_> = sinks()
            .filter_map(|(sink, operand)| {
                let reduction = sink.reduction?;
                let step = Scalar::Binary(reduction.monoid.op, sink.value, sink.value);
                let combine = Routine::new(step, sink.access.lane, sink.access.lane, Isa::Portable);
                Some(Reduced { operand, width: sink.access.width, reduction, combine })
            })
            .collect();
        let first_reduced = nest.sinks.iter().find(|sink| sink.reduction.is_some());
        let outputs = first_reduced.map_or(1, |sink| sink.access.layout.distinct());
        let split =
            blocks.map_or_else(|| shape.split(outputs), |blocks| Split::Runs(blocks.length));

        let lanes = nest.sources.iter().map(|source| source.lane());
        let lanes = lanes.chain(nest.sinks.iter().map(|sink| sink.access.lane));
        let operands = shape.streams.iter().zip(lanes).map(|(stream, lane)| Operand {
            width: stream.width,
            lane,
            row_stride: stream.strides[shape.row],
            column_stride: stream.strides[shape.column],
        });
        let outputs_of_sweep = sinks().zip(roots).map(|((sink, operand), value)| Output {
            operand,
            value,
            monoid: sink.reduction.map(|reduction| reduction.monoid),
            follows_previous: (operand - nest.sources.len())
                .checked_sub(1)
                .is_some_and(|previous| follows(sink, &nest.sinks[previous])),
        });
        let code = engines.compile(Sweep {
            steps: body.steps().clone(),
            operands: operands.collect(),
            outputs: outputs_of_sweep.collect(),
            prefetches: blocks.map_or(0..0, |blocks| blocks.first_prefetch..nest.sources.len()),
            columns: shape.extents[shape.column],
            cuts: shape.cuts(split),
        });

        let outer =
            (0..shape.extents.len()).filter(|&axis| axis != shape.row && axis != shape.column);
        let inner = [(shape.row, shape.tile.0), (shape.column, shape.tile.1)];
        let walk: SmallVec<_> = outer.map(|axis| (axis, 1)).chain(inner).collect();
        let is_one_call = matches!(split, Split::Runs(length) if length >= shape.count())
            && walk.iter().all(|&(axis, step)| shape.extents[axis] <= step);
        Loop { shape, places, code, reduced, outputs, split, walk, is_one_call }
    }
}

impl Loop {
    pub fn cost(&self) -> u64 {
        self.shape.cost
    }

    pub fn count(&self) -> usize {
        self.shape.count()
    }

    pub fn scratch_bytes(&self) -> usize {
        match self.split {
            Split::Partials(length) => {
                self.count().div_ceil(length) * self.reduced.len() * self.partial_bytes()
            }
            Split::Runs(_) | Split::Along { .. } => 0,
        }
    }

    fn partial_bytes(&self) -> usize {
        (self.outputs * size_of::<u64>()).next_multiple_of(64)
    }

    /// Runs every iteration.
    ///
    /// # Safety
    /// `run` must be of the program that this was compiled for, with the steps before it done.
    pub unsafe fn run(&self, run: &Run<'_>) -> Result<()> {
        // SAFETY: the plan keeps every access within its buffer. Each split gives its tasks
        // iterations whose stores are disjoint, or else outputs of their own.
        unsafe {
            let mut pointers = self.locate(&run.memory);
            if self.is_one_call {
                self.start_reductions(&pointers, 0..self.outputs);
                let Shape { extents, row, column, .. } = &self.shape;
                self.code.call(run.machine_code, &mut pointers, extents[*row], extents[*column]);
                return Ok(());
            }
            let shared = Shared::new((&pointers[..], run));
            match self.split {
                Split::Runs(length) => {
                    run.pool.for_each(self.count().div_ceil(length), &|task, _| {
                        let &(pointers, run) = shared.get();
                        self.run_granules(pointers, self.nth_run(task, length), run);
                    })
                }
                Split::Partials(length) => self.run_partials(&pointers, length, run),
                Split::Along { axis, steps } => {
                    self.start_reductions(&pointers, 0..self.outputs);
                    let extent = self.shape.extents[axis];
                    run.pool.for_each(extent.div_ceil(steps), &|task, _| {
                        let &(pointers, run) = shared.get();
                        let mut part = self.whole();
                        part[axis] = task * steps..extent.min((task + 1) * steps);
                        self.run_box(pointers, &part, run);
                    });
                }
            }
        }
        run.cancel.check()
    }

    /// Runs some whole rows of a group on this thread.
    ///
    /// # Safety
    /// As for [`run`](Self::run); `iterations` must be one of the blocks that was compiled for.
    pub unsafe fn run_rows(&self, memory: &Memory<'_>, iterations: Range<usize>, run: &Run<'_>) {
        // SAFETY: the caller's promise.
        unsafe { self.run_granules(&self.locate(memory), iterations, run) }
    }

    unsafe fn locate(&self, memory: &Memory<'_>) -> Pointers {
        // SAFETY: earlier steps wrote the indices.
        self.places.iter().map(|place| unsafe { memory.locate(place) }).collect()
    }

    fn nth_run(&self, task: usize, length: usize) -> Range<usize> {
        task * length..self.count().min((task + 1) * length)
    }

    fn whole(&self) -> SmallVec<[Range<usize>; 4]> {
        self.shape.extents.iter().map(|&extent| 0..extent).collect()
    }

    unsafe fn start_reductions(&self, pointers: &[*mut u8], outputs: Range<usize>) {
        for reduced in &self.reduced {
            // SAFETY: the operand points at `self.outputs` scalars, and these are the caller's.
            unsafe {
                fill(
                    pointers[reduced.operand],
                    reduced.width,
                    outputs.clone(),
                    reduced.reduction.initial,
                )
            };
        }
    }

    /// Runs iterations that share their outputs with no others.
    unsafe fn run_granules(&self, pointers: &[*mut u8], iterations: Range<usize>, run: &Run<'_>) {
        // SAFETY: outputs are in the order of the kept loops, so a run of granules owns a run.
        unsafe {
            if !self.reduced.is_empty() {
                let each = self.count() / self.outputs;
                self.start_reductions(pointers, iterations.start / each..iterations.end / each);
            }
            self.run_range(pointers, &mut self.whole(), 0, iterations, run);
        }
    }

    unsafe fn run_partials(&self, pointers: &[*mut u8], length: usize, run: &Run<'_>) {
        let tasks = self.count().div_ceil(length);
        let partial = |run: &Run<'_>, task: usize, i: usize| {
            run.scratch.wrapping_add((task * self.reduced.len() + i) * self.partial_bytes())
        };
        // SAFETY: `scratch_bytes` made room for each task's partial outputs.
        unsafe {
            let shared = Shared::new((pointers, run));
            run.pool.for_each(tasks, &|task, _| {
                let &(pointers, run) = shared.get();
                let mut pointers = Pointers::from_slice(pointers);
                for (i, reduced) in self.reduced.iter().enumerate() {
                    pointers[reduced.operand] = partial(run, task, i);
                    fill(
                        partial(run, task, i),
                        reduced.width,
                        0..self.outputs,
                        reduced.reduction.monoid.identity,
                    );
                }
                self.run_range(&pointers, &mut self.whole(), 0, self.nth_run(task, length), run);
            });
            self.start_reductions(pointers, 0..self.outputs);
            for (i, reduced) in self.reduced.iter().enumerate() {
                let total = pointers[reduced.operand];
                for task in 0..tasks {
                    reduced.combine.apply(
                        total,
                        [total, partial(run, task, i), total],
                        self.outputs,
                    );
                }
            }
        }
    }

    /// Covers a run of the iterations of the loops from `axis` in with as few boxes as it takes.
    /// `part` holds the position in the outer loops.
    unsafe fn run_range(
        &self,
        pointers: &[*mut u8],
        part: &mut [Range<usize>],
        axis: usize,
        Range { start, end }: Range<usize>,
        run: &Run<'_>,
    ) {
        let inside = self.shape.inside[axis];
        if self.shape.extents[axis] == 1 && inside > 1 {
            // SAFETY: the caller's promise.
            return unsafe { self.run_range(pointers, part, axis + 1, start..end, run) };
        }
        let whole = start.div_ceil(inside)..end / inside;
        let within = |part: &mut [Range<usize>], step: usize| {
            part[axis] = step..step + 1;
            let first = step * inside;
            let iterations = start.max(first) - first..end.min(first + inside) - first;
            // SAFETY: the caller's promise.
            unsafe { self.run_range(pointers, part, axis + 1, iterations, run) };
        };
        if whole.start > whole.end {
            within(part, whole.end);
        } else {
            if start % inside != 0 {
                within(part, whole.start - 1);
            }
            if !whole.is_empty() {
                part[axis] = whole.clone();
                // SAFETY: the caller's promise.
                unsafe { self.run_box(pointers, part, run) };
            }
            if end % inside != 0 {
                within(part, whole.end);
            }
        }
        part[axis] = 0..self.shape.extents[axis];
    }

    /// Runs a range of each loop, a tile at a time. Stops early if the run is cancelled.
    unsafe fn run_box(&self, pointers: &[*mut u8], part: &[Range<usize>], run: &Run<'_>) {
        let Shape { row, column, tile, streams, .. } = &self.shape;
        let mut index: Dims = part.iter().map(|range| range.start).collect();
        let mut moved = Pointers::from_slice(pointers);
        while !run.is_cancelled() {
            for ((moved, pointer), stream) in moved.iter_mut().zip(pointers).zip(streams) {
                let terms =
                    index.iter().zip(&stream.strides).map(|(&i, stride)| i as isize * stride);
                *moved = pointer.wrapping_offset(terms.sum());
            }
            let rows = tile.0.min(part[*row].end - index[*row]);
            let columns = tile.1.min(part[*column].end - index[*column]);
            // SAFETY: the tile lies within the caller's box.
            unsafe { self.code.call(run.machine_code, &mut moved, rows, columns) };
            let advanced = self.walk.iter().rev().any(|&(axis, step)| {
                let next = index[axis] + step;
                index[axis] = if next < part[axis].end { next } else { part[axis].start };
                next < part[axis].end
            });
            if !advanced {
                break;
            }
        }
    }
}

/// Whether `sink` always stores just after `previous`, as an imaginary part does.
fn follows(sink: &Sink, previous: &Sink) -> bool {
    let mut next = previous.access.clone();
    next.layout.offset += next.width as isize;
    sink.access == next
}

/// Sets the scalars in `range`, of 4 or 8 bytes, to `bits`.
unsafe fn fill(start: *mut u8, width: usize, range: Range<usize>, bits: u64) {
    for i in range {
        // SAFETY: the caller owns these scalars.
        unsafe {
            if width == 4 {
                start.cast::<u32>().add(i).write(bits as u32)
            } else {
                start.cast::<u64>().add(i).write(bits)
            }
        }
    }
}
