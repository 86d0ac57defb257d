//! Compiles groups of rows: how many rows to take at a time, and where their locals go.

use ferrule_compiler::plan::{Access, Dot, Nest, Rows, Source, Step};
use ferrule_core::Result;
use ferrule_cpu_base::Target;
use ferrule_ir::Dims;
use ferrule_ir::op::DotAxes;

use super::{Compiler, without};
use crate::loops::{Blocks, Prepared};
use crate::memory::{Base, Fixed};
use crate::rows::{Batched, Member, RowGroup};

/// The bytes of its widest step that a group has in hand. L2 holds several such, and blocks small
/// enough for L1 lose more in starting loops than they gain.
const BLOCK_BYTES: usize = 64 << 10;

/// Tensors smaller than this are likely to be in a near cache already.
const SMALLEST_PREFETCHED: usize = 1 << 20;

/// A thread's scratch: the locals, and after them room for one product.
#[derive(Default)]
struct Scratch {
    local_bytes: usize,
    product_bytes: usize,
}

impl Compiler<'_> {
    pub(super) fn group(&mut self, rows: &Rows<'_>) -> Result<RowGroup> {
        let mut scratch = Scratch::default();
        let mut group = self.nested_group(rows, None, &mut scratch)?;
        group.local_bytes = scratch.local_bytes;
        group.thread_bytes = scratch.local_bytes.saturating_add(scratch.product_bytes);
        let threads = self.target.threads.min(group.rows.div_ceil(group.block));
        self.reserve(group.thread_bytes.saturating_mul(threads));
        Ok(group)
    }

    /// `outer_block` is how many of these rows an enclosing group has in hand.
    fn nested_group(
        &mut self,
        rows: &Rows<'_>,
        outer_block: Option<usize>,
        scratch: &mut Scratch,
    ) -> Result<RowGroup> {
        let Rows { count, steps, locals } = rows;
        let widest = steps.iter().map(Step::bytes).max().unwrap_or(0) / count;
        let most = outer_block.unwrap_or(count.div_ceil(8));
        let block = match (BLOCK_BYTES / widest.max(1)).clamp(1, most) {
            many @ 8.. => many / 8 * 8,
            few => few,
        };
        let depth = usize::from(outer_block.is_some());
        for &local in locals {
            if self.places.stands_alone(local) {
                let row_bytes = self.places.bytes(local) / count;
                let (base, offset) =
                    (Base::Local { depth, row_bytes }, scratch.local_bytes as isize);
                self.places.set(local, Fixed { base, offset });
                scratch.local_bytes += (block * row_bytes).next_multiple_of(64);
            }
        }
        // Blocks start afresh with each outer block.
        let grain =
            if outer_block.is_none_or(|outer| outer.is_multiple_of(block)) { block } else { 1 };
        let mut prefetcher = self.prefetcher(rows, block).filter(|_| depth == 0);
        let member = |(position, step): (usize, &Step<'_>)| match step {
            Step::Nest(nest) => {
                let extended =
                    prefetcher.take_if(|(host, _)| *host == position).map(|(_, nest)| nest);
                let blocks = Blocks {
                    length: nest.space.count() / count * grain,
                    first_prefetch: nest.sources.len(),
                };
                let nest = extended.as_ref().unwrap_or(nest);
                let places = self.places.of_nest(nest);
                Ok(Member::Loop(Box::new(Prepared::new(nest).compile(
                    places,
                    Some(blocks),
                    &mut self.engines,
                ))))
            }
            Step::Dot(dot) => {
                let product = self.batched(dot)?;
                let bytes = product.kernel.scratch_bytes().next_multiple_of(64);
                scratch.product_bytes = scratch.product_bytes.max(bytes);
                Ok(Member::Product(Box::new(product)))
            }
            Step::Rows(inner) => Ok(Member::Group(self.nested_group(
                inner,
                Some(inner.count / count * block),
                scratch,
            )?)),
            _ => unreachable!("nothing else is grouped"),
        };
        let members = steps.iter().enumerate().map(member).collect::<Result<_>>()?;
        Ok(RowGroup { members, rows: *count, block, depth, local_bytes: 0, thread_bytes: 0 })
    }

    /// The position of the nest that computes most, and that nest with a further source for each
    /// stream of memory that the others will want next. Left alone, a group would wait for memory
    /// and compute by turns.
    fn prefetcher(&self, rows: &Rows<'_>, block: usize) -> Option<(usize, Nest)> {
        let nests = || {
            rows.steps.iter().enumerate().filter_map(|(position, step)| match step {
                Step::Nest(nest) => Some((position, nest)),
                _ => None,
            })
        };
        let (host, nest) = nests().max_by_key(|(_, nest)| Prepared::new(nest).cost())?;
        let (mut extended, mut seen) = (nest.clone(), rows.locals.clone());
        for (position, other) in
            nests().filter(|(_, other)| other.space.count() == nest.space.count())
        {
            for access in other.loads().chain(other.sinks.iter().map(|sink| &sink.access)) {
                let &Access { buffer, ref layout, width, .. } = access;
                let bytes = layout.count() * width;
                let block_bytes = bytes / rows.count * block;
                let streams = matches!(layout.axes(), [axis] if axis.stride == width as isize);
                if !streams || seen.contains(&buffer) {
                    continue;
                }
                seen.push(buffer);
                if position != host
                    && bytes >= SMALLEST_PREFETCHED
                    && block_bytes <= 4 * BLOCK_BYTES
                {
                    let mut ahead = access.clone();
                    ahead.layout.offset += if position < host { block_bytes as isize } else { 0 };
                    extended.sources.push(Source::Load(ahead));
                }
            }
        }
        Some((host, extended))
    }

    fn batched(&mut self, Dot { axes, lhs, rhs, result }: &Dot<'_>) -> Result<Batched> {
        let leading: Dims = (0..axes.lhs_batching.len()).collect();
        let sides = [(lhs, &axes.lhs_batching), (rhs, &axes.rhs_batching), (result, &leading)];
        let renumbered = |contracting: &Dims, batching: &Dims| {
            contracting
                .iter()
                .map(|&axis| axis - batching.iter().filter(|&&b| b < axis).count())
                .collect()
        };
        let entry_axes = DotAxes {
            lhs_contracting: renumbered(&axes.lhs_contracting, &axes.lhs_batching),
            rhs_contracting: renumbered(&axes.rhs_contracting, &axes.rhs_batching),
            ..DotAxes::default()
        };
        let [a, b, c] = sides.map(|(side, batching)| without(side, batching));
        let kernel =
            ferrule_cpu_products::dot(&entry_axes, a, b, c, Target { threads: 1, ..self.target })?;
        let tensors = sides.map(|(side, batching)| {
            let size = side.shape.element().size() as isize;
            (
                self.places.pointer(&side.pointer),
                batching.iter().map(|&axis| side.strides[axis] * size).collect(),
            )
        });
        Ok(Batched { kernel, batch: result.shape.dims()[..leading.len()].into(), tensors })
    }
}
