//! Groups steps that depend on each other only within rows, so that what passes between them stays
//! in cache. Softmax, layer norm and attention then cross memory once.

use ferrule_ir::IdMap;

use super::cluster::Join;
use super::{Address, Buffer, BufferId, Dot, Layout, Rows, Shift, Step, Strided};

/// Fewer rows than this do not share out evenly among threads.
const FEWEST_ROWS: usize = 8;

/// Below this many bytes, everything is in cache as it is.
const SMALLEST_BYTES: usize = 64 << 10;

/// Products with fewer results than this are faster as a batch than one at a time.
const SMALLEST_PRODUCT: usize = 256;

/// Nests are grouped first, by the finest rows that they share. Products then join those groups by
/// the coarser rows of their batch, so a group may hold another.
#[derive(Clone, Copy)]
pub(super) struct SameRows<'a> {
    pub buffers: &'a IdMap<BufferId, Buffer>,
    pub with_products: bool,
}

impl Join for SameRows<'_> {
    type Terms = usize;

    const SIBLINGS: bool = false;

    fn check(&self, early: &Step<'_>, late: &Step<'_>, passed: &[BufferId]) -> Option<usize> {
        const MOST_STEPS: usize = 32;
        let (early_steps, late_steps) = (self.members(early), self.members(late));
        let all = || early_steps.iter().chain(late_steps);
        if all().any(is_product) != self.with_products
            || all().count() > MOST_STEPS
            || all().all(|step| step.bytes() < SMALLEST_BYTES)
        {
            return None;
        }
        let limits =
            all().flat_map(|step| [self.independent_rows(step), self.rows_of(step, passed)]);
        let counts = [early, late].into_iter().filter_map(|step| match step {
            Step::Rows(rows) => Some(rows.count),
            _ => None,
        });
        Some(limits.chain(counts).fold(0, gcd)).filter(|&count| count >= FEWEST_ROWS)
    }

    fn join<'f>(
        &self,
        early: Step<'f>,
        late: Step<'f>,
        count: usize,
        private: &[BufferId],
    ) -> Step<'f> {
        let mut joined = Rows { count, steps: Vec::new(), locals: private.to_vec() };
        for step in [early, late] {
            match step {
                Step::Rows(rows) if self.dissolves(&rows) => {
                    joined.steps.extend(rows.steps);
                    joined.locals.extend(rows.locals);
                }
                step => joined.steps.push(step),
            }
        }
        Step::Rows(joined)
    }
}

fn is_product(step: &Step<'_>) -> bool {
    matches!(step, Step::Dot(_))
}

impl SameRows<'_> {
    fn dissolves(&self, rows: &Rows<'_>) -> bool {
        rows.steps.iter().any(is_product) == self.with_products
    }

    fn members<'s, 'f>(&self, step: &'s Step<'f>) -> &'s [Step<'f>] {
        match step {
            Step::Rows(rows) if self.dissolves(rows) => &rows.steps,
            step => std::slice::from_ref(step),
        }
    }

    /// Whether `step`, which writes `new`, can do so over `old`, a buffer of the same size.
    pub fn can_overwrite(&self, step: &Step<'_>, old: BufferId, new: BufferId) -> bool {
        let reads_old = |step: &Step<'_>| step.footprint().reads.contains(&old);
        match step {
            Step::Nest(nest) => nest.can_overwrite(old, new),
            Step::Rows(Rows { count, steps, .. }) => {
                let writer = steps.iter().position(|step| step.footprint().writes.contains(&new));
                writer.is_some_and(|writer| {
                    self.rows_of(step, &[old, new]).is_multiple_of(*count)
                        && !steps[writer + 1..].iter().any(reads_old)
                        && (!reads_old(&steps[writer])
                            || self.can_overwrite(&steps[writer], old, new))
                })
            }
            _ => false,
        }
    }
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

// Each of these gives a number that the count of rows must divide: 0 allows any, and 1 none.
impl SameRows<'_> {
    /// Into how many runs a step's work divides, such that no two write the same memory.
    fn independent_rows(&self, step: &Step<'_>) -> usize {
        match step {
            Step::Nest(nest) => {
                let reduced = nest.sinks.iter().filter(|sink| sink.reduction.is_some());
                let rows =
                    reduced.map(|sink| self.rows_in(sink.access.buffer, &sink.access.layout));
                rows.fold(nest.space.count(), gcd)
            }
            Step::Dot(dot) => {
                let (batch, each) = dot.result.shape.dims().split_at(dot.axes.lhs_batching.len());
                let is_tiny = each.iter().product::<usize>() < SMALLEST_PRODUCT;
                if is_tiny { 1 } else { batch.iter().product() }
            }
            Step::Rows(rows) => rows.count,
            _ => 1,
        }
    }

    /// Into how many runs a step's work divides, such that each touches only its own run of the
    /// buffers `passed`.
    fn rows_of(&self, step: &Step<'_>, passed: &[BufferId]) -> usize {
        let is_index = |shifts: &[Shift]| shifts.iter().any(|s| passed.contains(&s.index.buffer));
        match step {
            Step::Nest(nest) if !nest.layouts().any(|layout| is_index(&layout.shifts)) => nest
                .loads()
                .chain(nest.sinks.iter().map(|sink| &sink.access))
                .filter(|access| passed.contains(&access.buffer))
                .map(|access| self.rows_in(access.buffer, &access.layout))
                .fold(0, gcd),
            Step::Rows(rows) => {
                rows.steps.iter().map(|step| self.rows_of(step, passed)).fold(0, gcd)
            }
            Step::Dot(dot) if ![&dot.lhs, &dot.rhs].iter().any(|s| is_index(&s.pointer.shifts)) => {
                let Dot { axes, lhs, rhs, result } = &**dot;
                let leading = (0..axes.lhs_batching.len()).collect();
                [(lhs, &axes.lhs_batching), (rhs, &axes.rhs_batching), (result, &leading)]
                    .into_iter()
                    .filter(|(tensor, _)| passed.contains(&tensor.pointer.address.buffer))
                    .map(|(tensor, batching)| self.batches_of(tensor, batching))
                    .fold(0, gcd)
            }
            _ => 1,
        }
    }

    /// An access stays within rows if its outermost axis steps evenly through the whole buffer:
    /// straying from a row would take it out of bounds in the first or the last.
    fn rows_in(&self, buffer: BufferId, layout: &Layout) -> usize {
        let Some(outer) = layout.axes().first() else { return 1 };
        let bytes = self.buffers[buffer].bytes as isize;
        let (least, most) = layout.reach();
        let fits = outer.stride * outer.extent as isize == bytes && least >= 0 && most < bytes;
        if fits { outer.extent } else { 1 }
    }

    /// A product stays within rows if its batch steps evenly through the whole buffer.
    fn batches_of(&self, tensor: &Strided, batching: &[usize]) -> usize {
        let size = tensor.shape.element().size() as isize;
        let axis = |axis: usize| (tensor.shape.dims()[axis], tensor.strides[axis] * size);
        let rest = (0..tensor.shape.rank()).filter(|other| !batching.contains(other));
        if tensor.shape.element_count() == 0 {
            return 1;
        }
        let Address { buffer, offset } = tensor.pointer.address;
        let mut layout =
            Layout::new(offset as isize, batching.iter().copied().chain(rest).map(axis));
        layout.shifts.clone_from(&tensor.pointer.shifts);
        let batch = batching.iter().map(|&batch| axis(batch).0).product();
        gcd(batch, self.rows_in(buffer, &layout))
    }
}
