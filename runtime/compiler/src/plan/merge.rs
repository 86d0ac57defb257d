//! Makes one nest of two that run over the same iterations.

use super::cluster::Join;
use super::{BufferId, Layout, Nest, Space, Step};

/// Bounds on a merged nest, past which registers and prefetchers run out.
const MOST_STEPS: usize = 768;
const MOST_ACCESSES: usize = 40;
const MOST_REDUCTIONS: usize = 4;

/// The size below which saving a loop's start matters more than what the loop reads.
const SMALL: usize = 1024;

pub(super) struct SameIterations;

impl Join for SameIterations {
    type Terms = Space;

    const SIBLINGS: bool = true;

    fn check(&self, early: &Step<'_>, late: &Step<'_>, passed: &[BufferId]) -> Option<Space> {
        let (Step::Nest(early), Step::Nest(late)) = (early, late) else { return None };
        let space = early.space.refined(&late.space)?;
        let both = || [early, late].into_iter();
        let reductions: Vec<_> = both().flat_map(reduction_targets).collect();
        let fits = both().map(|nest| nest.body.steps().len()).sum::<usize>() <= MOST_STEPS
            && both().flat_map(Nest::layouts).count() <= MOST_ACCESSES
            && reductions.len() <= MOST_REDUCTIONS
            && reductions.windows(2).all(|pair| reduce_alike(pair[0], pair[1]));

        let mut handed_over = late.loads().filter(|load| passed.contains(&load.buffer));
        let is_legal = handed_over.all(|load| early.stored_at(load).is_some())
            && !late.index_buffers().any(|buffer| passed.contains(&buffer));

        let mut streamed = late.loads().filter(|load| load.layout.distinct() == space.count());
        let pays = !passed.is_empty()
            || space.count() <= SMALL
            || streamed.any(|load| early.loads().any(|other| other == load));
        (fits && is_legal && pays).then_some(space)
    }

    fn join<'f>(
        &self,
        early: Step<'f>,
        late: Step<'f>,
        space: Space,
        private: &[BufferId],
    ) -> Step<'f> {
        let (Step::Nest(mut nest), Step::Nest(late)) = (early, late) else {
            unreachable!("`check` accepts only nests")
        };
        nest.absorb(&late, space);
        nest.sinks.retain(|sink| !private.contains(&sink.access.buffer));
        Step::Nest(nest)
    }
}

fn reduction_targets(nest: &Nest) -> impl Iterator<Item = &Layout> {
    nest.sinks.iter().filter(|sink| sink.reduction.is_some()).map(|sink| &sink.access.layout)
}

/// Whether two reductions keep and reduce the same loops.
fn reduce_alike(a: &Layout, b: &Layout) -> bool {
    let pattern = |axis: &super::Axis| (axis.extent, axis.stride == 0);
    a.axes().iter().map(pattern).eq(b.axes().iter().map(pattern))
}
