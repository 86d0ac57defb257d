//! Chooses how to walk a nest: which loop fills the vectors, and how threads share the rest.
//!
//! Every choice follows from the nest alone, so no result depends on the number of threads.

use std::cmp::Reverse;

use ferrule_compiler::plan::{Layout, Nest};
use ferrule_ir::Dims;

use super::sweep::Cuts;
use crate::work::TASK_NANOS;

/// Elements in the widest vector. Loops are cut at multiples of it where they can be.
pub const VECTOR: usize = 16;

/// The strides of one source or sink.
pub struct Stream {
    pub strides: Vec<isize>,
    /// `None` for a position, which touches no memory.
    pub width: Option<usize>,
    pub writes: bool,
}

impl Stream {
    /// Whether a vector along `axis` must be put together or taken apart lane by lane.
    fn is_scattered(&self, axis: usize) -> bool {
        self.width.is_some_and(|width| ![0, width as isize].contains(&self.strides[axis]))
    }
}

/// How a nest's iterations are shared out.
#[derive(Clone, Copy, Debug)]
pub enum Split {
    /// Runs of this many iterations, which share no output.
    Runs(usize),
    /// Runs of this many iterations, each reducing into outputs of its own that are then combined.
    Partials(usize),
    /// Ranges of this many steps along a loop that is not reduced.
    Along { axis: usize, steps: usize },
}

/// A nest's loops, with the part that each plays.
pub struct Shape {
    /// At least two; the outermost first.
    pub extents: Dims,
    /// The iterations in one step of each loop.
    pub inside: Dims,
    pub streams: Vec<Stream>,
    pub row: usize,
    pub column: usize,
    /// The most rows and columns in one call of the sweep.
    pub tile: (usize, usize),
    /// Whether each loop is reduced.
    reduced: Vec<bool>,
    /// Whether some stream is contiguous along the rows instead of the columns.
    transposes: bool,
    /// Nanoseconds for all iterations, on one thread.
    pub cost: u64,
}

impl Shape {
    pub fn new(nest: &Nest, step_count: usize) -> Self {
        let mut extents = nest.space.extents();
        while extents.len() < 2 {
            extents.insert(0, 1);
        }
        let inside = (0..extents.len()).map(|axis| extents[axis + 1..].iter().product()).collect();
        let sources =
            nest.sources.iter().map(|source| (source.access().map(|load| load.width), false));
        let sinks = nest.sinks.iter().map(|sink| (Some(sink.access.width), true));
        let stream = |(layout, (width, writes)): (&Layout, _)| {
            let strides =
                layout.strides(&extents).expect("a nest's layouts are linear in its loops");
            Stream { strides, width, writes }
        };
        let streams: Vec<_> = nest.layouts().zip(sources.chain(sinks)).map(stream).collect();
        let is_reduced = |axis: usize| {
            extents[axis] > 1
                && streams.iter().any(|stream| stream.writes && stream.strides[axis] == 0)
        };
        let reduced = (0..extents.len()).map(is_reduced).collect();
        let mut shape = Self {
            extents,
            inside,
            streams,
            row: 0,
            column: 0,
            tile: (1, 1),
            reduced,
            transposes: false,
            cost: 0,
        };
        shape.choose_columns(step_count);
        shape.choose_rows();
        shape
    }

    pub fn count(&self) -> usize {
        self.extents[0] * self.inside[0]
    }

    fn choose_columns(&mut self, step_count: usize) {
        let costs = (0..self.extents.len()).rev().map(|axis| (self.cycles(axis, step_count), axis));
        let (cycles, axis) = costs.min_by(|a, b| a.0.total_cmp(&b.0)).expect("there are two loops");
        self.column = axis;
        self.cost = (cycles / 3.0 * self.count() as f64) as u64;
    }

    /// Roughly the cycles for each iteration with `axis` in the vector lanes.
    fn cycles(&self, axis: usize, step_count: usize) -> f64 {
        let extent = self.extents[axis] as f64;
        let (vectors, leftover) = ((extent / 8.0).ceil(), extent % 8.0);
        let stream = |stream: &Stream| match (stream.strides[axis], stream.writes) {
            (stride, _) if stream.width.is_some_and(|width| stride == 2 * width as isize) => {
                extent * 0.5 + leftover
            }
            _ if stream.is_scattered(axis) => extent * if stream.writes { 1.6 } else { 1.0 },
            (0, true) => vectors + 8.0,
            (0, false) => vectors * 0.5,
            _ => extent * stream.width.unwrap_or(1) as f64 / 16.0 + leftover,
        };
        let memory: f64 = self.streams.iter().map(|each| stream(each) + 0.5).sum();
        (memory + vectors * step_count as f64 * 0.5 + 3.0) / extent
    }

    fn choose_rows(&mut self) {
        let column = self.column;
        let others = || (0..self.extents.len()).rev().filter(|&axis| axis != column);
        let crosswise = others().find(|&axis| {
            let runs_along = |s: &Stream| s.width == Some(s.strides[axis].unsigned_abs());
            let is_far = |s: &Stream| s.strides[column].unsigned_abs() > 64;
            self.streams.iter().any(|s| s.is_scattered(column) && is_far(s) && runs_along(s))
        });
        // The innermost loop keeps memory in order, unless it makes the calls too short.
        let is_enough = |&axis: &usize| self.extents[axis] * self.extents[column] >= 256;
        let longest = || others().min_by_key(|&axis| Reverse(self.extents[axis]));
        self.row =
            crosswise.or(others().find(is_enough)).or_else(longest).expect("there are two loops");
        self.transposes = crosswise.is_some();

        let is_innermost = self.inside[column] == 1;
        self.tile = match () {
            // Whole cache lines on both sides, and few enough to stay in L1 at any stride.
            () if self.transposes && !self.reduced[column] => (256, VECTOR),
            // Later rows come back to the same cache lines.
            () if !is_innermost => (256, 512),
            () if self.reduced[self.row] && !self.reduced[column] => (2048, 2048),
            // Short chains of additions keep long sums accurate.
            () if self.reduced[column] => (512, 8192),
            () => (256, 1 << 16),
        };
    }

    /// The iterations that share outputs with no others: those from the first reduced loop in.
    pub fn granule(&self) -> usize {
        self.reduced
            .iter()
            .position(|&is| is)
            .map_or(1, |axis| self.extents[axis] * self.inside[axis])
    }

    /// `outputs` is the number of scalars that each reduction gives.
    pub fn split(&self, outputs: usize) -> Split {
        const MOST_PARTIALS: usize = 64;
        const MOST_TASKS: usize = 1 << 14;
        /// As many as a group of rows has, so that grouping never changes how a sum is split.
        const ENOUGH_GRANULES: usize = 8;

        let (count, granule) = (self.count(), self.granule());
        let tasks = ((self.cost / TASK_NANOS) as usize).clamp(1, MOST_TASKS);
        if tasks == 1 || count / granule >= ENOUGH_GRANULES {
            return Split::Runs(self.run_length(tasks).next_multiple_of(granule));
        }
        let partials = tasks.min(MOST_PARTIALS).min(count / outputs / 32);
        let kept = (0..self.extents.len()).filter(|&axis| !self.reduced[axis]);
        match kept.max_by_key(|&axis| self.extents[axis]) {
            Some(axis) if partials < tasks.min(4) => {
                let unit = if axis == self.column { 16 * VECTOR } else { 1 };
                Split::Along {
                    axis,
                    steps: self.extents[axis].div_ceil(tasks).next_multiple_of(unit),
                }
            }
            _ => Split::Partials(self.run_length(partials.max(1))),
        }
    }

    /// The length of about `tasks` runs that cut as few loops as they can.
    fn run_length(&self, tasks: usize) -> usize {
        let crosswise = if self.transposes { VECTOR * self.inside[self.row] } else { 1 };
        let efficient = (4 * VECTOR).min(self.extents[self.column]) * self.inside[self.column];
        let wanted = self.count().div_ceil(tasks).max(crosswise).max(efficient).min(self.count());
        let axis = self.inside.iter().position(|&inside| inside <= wanted).expect("the last is 1");
        wanted.next_multiple_of(self.inside[axis] * if axis == self.column { VECTOR } else { 1 })
    }

    /// Where a split, and then the tiles, may cut the columns.
    pub fn cuts(&self, split: Split) -> Cuts {
        let (extent, inside) = (self.extents[self.column], self.inside[self.column]);
        let by_split = match split {
            Split::Along { axis, .. } if axis == self.column => Cuts::BetweenVectors,
            Split::Along { .. } => Cuts::Nowhere,
            Split::Runs(length) | Split::Partials(length) => {
                let restarts_evenly =
                    extent * inside == self.count() || extent.is_multiple_of(VECTOR);
                if length >= self.count() || length.is_multiple_of(extent * inside) {
                    Cuts::Nowhere
                } else if length.is_multiple_of(VECTOR * inside) && restarts_evenly {
                    Cuts::BetweenVectors
                } else {
                    Cuts::Anywhere
                }
            }
        };
        by_split.max(if extent > self.tile.1 { Cuts::BetweenVectors } else { Cuts::Nowhere })
    }
}
