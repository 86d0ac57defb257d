//! Groups steps that depend on each other only within rows, so that what passes between them stays
//! in cache. Softmax, layer norm and attention then cross memory once.

use ferrule_ir::IdMap;

use super::cluster::Join;
use super::{Address, Buffer, BufferId, Layout, Nest, Rows, Step, Strided};

/// Fewer rows than this do not share out evenly among threads.
const FEWEST_ROWS: usize = 8;

/// Below this many bytes, everything is in cache as it is.
const SMALLEST_BYTES: usize = 64 << 10;

/// Products with fewer results than this are faster as a batch than one at a time.
const SMALLEST_PRODUCT: usize = 256;

pub(super) struct SameRows<'a>(pub &'a IdMap<BufferId, Buffer>);

impl Join for SameRows<'_> {
    type Terms = usize;

    const SIBLINGS: bool = false;

    fn check(&self, early: &Step<'_>, late: &Step<'_>, passed: &[BufferId]) -> Option<usize> {
        const MOST_STEPS: usize = 32;
        let (early_steps, late_steps) = (members(early), members(late));
        let all = || early_steps.iter().chain(late_steps);
        if all().count() > MOST_STEPS || all().all(|step| step.bytes() < SMALLEST_BYTES) {
            return None;
        }
        let reads = late_steps.iter().map(|step| self.rows_read(step, passed));
        let writes = [early, late].into_iter().map(|step| self.rows_written(step));
        Some(reads.chain(writes).fold(0, gcd)).filter(|&count| count >= FEWEST_ROWS)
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
                Step::Rows(rows) => {
                    joined.steps.extend(rows.steps);
                    joined.locals.extend(rows.locals);
                }
                step => joined.steps.push(step),
            }
        }
        Step::Rows(joined)
    }
}

fn members<'a, 'f>(step: &'a Step<'f>) -> &'a [Step<'f>] {
    match step {
        Step::Rows(rows) => &rows.steps,
        step => std::slice::from_ref(step),
    }
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

// Each of these gives a number that the count of rows must divide: 0 allows any, and 1 none.
impl SameRows<'_> {
    fn rows_written(&self, step: &Step<'_>) -> usize {
        match step {
            Step::Nest(nest) => nest
                .sinks
                .iter()
                .map(|sink| self.rows_in(sink.access.buffer, &sink.access.layout))
                .fold(0, gcd),
            Step::Dot(dot) => {
                let (batching, each) =
                    dot.result.shape.dims().split_at(dot.axes.lhs_batching.len());
                let is_tiny = each.iter().product::<usize>() < SMALLEST_PRODUCT;
                if is_tiny {
                    1
                } else {
                    self.batches_of(&dot.result, &Vec::from_iter(0..batching.len()))
                }
            }
            Step::Rows(rows) => rows.count,
            _ => 1,
        }
    }

    fn rows_read(&self, step: &Step<'_>, passed: &[BufferId]) -> usize {
        match step {
            Step::Nest(nest) => self.rows_loaded(nest, passed),
            Step::Dot(dot) => {
                [(&dot.lhs, &dot.axes.lhs_batching), (&dot.rhs, &dot.axes.rhs_batching)]
                    .into_iter()
                    .map(|(side, batching)| {
                        let mut indices =
                            side.pointer.shifts.iter().map(|shift| shift.index.buffer);
                        if indices.any(|buffer| passed.contains(&buffer)) {
                            1
                        } else if passed.contains(&side.pointer.address.buffer) {
                            self.batches_of(side, batching)
                        } else {
                            0
                        }
                    })
                    .fold(0, gcd)
            }
            _ => 1,
        }
    }

    fn rows_loaded(&self, nest: &Nest, passed: &[BufferId]) -> usize {
        if nest.index_buffers().any(|buffer| passed.contains(&buffer)) {
            return 1;
        }
        let loads = nest.loads().filter(|load| passed.contains(&load.buffer));
        loads.map(|load| self.rows_in(load.buffer, &load.layout)).fold(0, gcd)
    }

    /// An access stays within rows if its outermost axis steps evenly through the whole buffer:
    /// straying from a row would take it out of bounds in the first or the last.
    fn rows_in(&self, buffer: BufferId, layout: &Layout) -> usize {
        let Some(outer) = layout.axes().first() else { return 1 };
        let bytes = self.0[buffer].bytes as isize;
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
