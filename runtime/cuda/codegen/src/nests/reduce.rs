//! Loops with reductions. The order of combining follows from shapes alone, and no atomic is
//! used, so each run gives the same bits.

use ferrule_compiler::plan::Reduction;
use ferrule_compiler::scalar::Scalar;
use ferrule_ir::ElementType;

use super::iterate::{FEWEST_VECTORIZED, Totals, Vector};
use super::{Home, Loops, Sink, Stream};
use crate::c::{BUSY_THREADS, Code, THREADS, WARP, binary, emit, lane_type, open};
use crate::compile::{Compiler, block_for};

/// The fewest steps for each thread at which more threads still pay for combining their totals.
const STEPS_EACH: usize = 4;

/// The most steps that each thread takes, rather than have a second kernel finish the work.
const MOST_STEPS_UNSPLIT: usize = 16;

/// The threads that share one total: `lanes` of them, `spacing` apart. Both are powers of two.
#[derive(Clone, Copy)]
pub struct Team {
    pub lanes: usize,
    pub spacing: usize,
}

impl Team {
    /// For `rows` totals, each over `steps` neighbouring vectors.
    pub fn for_rows(rows: usize, steps: usize) -> Self {
        let wanted = (2 * BUSY_THREADS / rows).clamp(WARP, THREADS);
        let lanes = wanted.min(steps.div_ceil(STEPS_EACH)).next_power_of_two();
        Self { lanes, spacing: 1 }
    }

    /// For `columns` totals that lie side by side, each over `steps`.
    fn for_columns(columns: usize, steps: usize) -> Self {
        let spacing = columns.next_power_of_two().min(WARP);
        let wanted = (BUSY_THREADS / columns).min(steps / STEPS_EACH).next_power_of_two();
        Self { lanes: wanted.min(THREADS / spacing), spacing }
    }

    /// The threads of a block, if there are `all` in all.
    pub fn block(self, all: usize) -> usize {
        if self.lanes * self.spacing > WARP && self.lanes > 1 { THREADS } else { block_for(all) }
    }
}

impl Loops {
    /// Leaves each of a team's threads with the totals of them all. The whole block must get here.
    pub(super) fn combine(&self, code: &mut Code, totals: &Totals, team: Team) {
        let Team { lanes, spacing } = team;
        let (span, width) = (lanes * spacing, totals.width);
        let each = |code: &mut Code, write: &dyn Fn(&mut Code, usize, &str, Reduction)| {
            emit!(code, "#pragma unroll\nfor (int v = 0; v < {width}; ++v) {{");
            for (n, (_, reduction)) in self.reductions().enumerate() {
                write(code, n, &format!("{}[v]", totals.names[n]), reduction);
            }
            code.close();
        };
        let absorb = |code: &mut Code, total: &str, other: &str, Reduction { monoid, .. }| {
            let other = code.define(lane_type(monoid.lane), other);
            emit!(code, "{total} = {};", binary(monoid.op, monoid.lane, total, &other));
        };
        if lanes > 1 && spacing < WARP {
            emit!(code, "#pragma unroll");
            open!(code, "for (int d = {spacing}; d < {}; d *= 2)", span.min(WARP));
            each(code, &|code, _, total, reduction| {
                absorb(code, total, &format!("__shfl_xor_sync(~0u, {total}, d)"), reduction);
            });
            code.close();
        }
        if span <= WARP {
            return;
        }

        let (warps, slots) = (span / WARP, THREADS / WARP * spacing);
        let arrays = self.reductions().map(|(_, Reduction { monoid, .. })| {
            code.shared_items(
                lane_type(monoid.lane),
                monoid.lane.bits() as usize / 8,
                width * slots,
            )
        });
        let arrays: Vec<_> = arrays.collect();
        let slot = |n: usize, warp: &str| {
            format!("{}[v * {slots} + ({warp}) * {spacing} + t % {spacing}]", arrays[n])
        };
        each(code, &|code, n, total, _| {
            emit!(
                code,
                "if (t % {WARP} < {spacing}) {} = {total};",
                slot(n, &format!("t / {WARP}"))
            );
        });
        code.barrier();
        each(code, &|code, n, total, reduction| {
            let first = format!("t / {span} * {warps}");
            emit!(code, "{total} = {};", slot(n, &first));
            open!(code, "for (int w = 1; w < {warps}; ++w)");
            absorb(code, total, &slot(n, &format!("{first} + w")), reduction);
            code.close();
        });
    }
}

impl Compiler<'_> {
    /// The loops are in the order of their largest stream.
    pub(super) fn reduce_loops(&mut self, loops: &Loops) {
        let rank = loops.extents.len();
        let (kept, reduced) = loops.kept_and_reduced(0..rank);
        let (outputs, length) = (loops.count_of(&kept), loops.count_of(&reduced));
        let along_rows = reduced.last().is_some_and(|&axis| axis + 1 == rank);
        let vector = match loops.count() {
            ..FEWEST_VECTORIZED => Vector::SINGLE,
            _ => loops.vector(rank - 1, if along_rows { 8 } else { 4 }),
        };
        let (across, along) = if along_rows { (1, vector.width) } else { (vector.width, 1) };
        let (columns, steps) = (outputs / across, length / along);
        let team = if along_rows { Team::for_rows } else { Team::for_columns }(columns, steps);
        let Team { lanes, spacing } = team;
        let (span, tiles) = (lanes * spacing, columns.div_ceil(spacing));
        let splits = match steps / lanes {
            ..=MOST_STEPS_UNSPLIT => 1,
            each => (BUSY_THREADS / (tiles * span)).clamp(1, each / (2 * STEPS_EACH)),
        };
        let (all, mut code) = (splits * tiles * span, Code::default());
        let threads = team.block(all);

        emit!(code, "const I g = b * {threads} + t, lane = g / {spacing} % {lanes};");
        emit!(code, "const I split = g / {};", tiles * span);
        emit!(code, "const I out = (g / {span} % {tiles} * {spacing} + g % {spacing}) * {across};");
        emit!(code, "const bool works = split < {splits} && out < {outputs};");
        let totals = loops.start_totals(&mut code, across);
        open!(code, "if (works)");
        code.unroll(loops.unrolling(vector));
        let (first, step) = (format!("(split * {lanes} + lane) * {along}"), splits * lanes * along);
        open!(code, "for (I r = {first}; r < {length}; r += {step})");
        loops.iterate(&mut code, &[("out", &kept), ("r", &reduced)], vector, Some(&totals), &[]);
        emit!(code, "}}\n}}");
        loops.combine(&mut code, &totals, team);

        let rest = (splits > 1).then(|| self.second_stage(loops, &kept, splits));
        open!(code, "if (works && lane == 0)");
        match &rest {
            None => loops.store_totals(&mut code, &totals, &[("out", &kept)], vector),
            Some(rest) => {
                let axes: Vec<_> = (1..=kept.len()).collect();
                let at = [("split", &[0][..]), ("out", &axes)];
                let vector = Vector { axis: kept.len(), ..vector };
                rest.writing_sources().store_totals(&mut code, &totals, &at, vector);
            }
        }
        code.close();
        self.launch(code, all.div_ceil(threads), threads);
        rest.into_iter().for_each(|rest| self.loops(rest));
    }

    /// The loops that combine `splits` partial totals of each reduction, from scratch.
    fn second_stage(&mut self, first: &Loops, kept: &[usize], splits: usize) -> Loops {
        let kept_extents = kept.iter().map(|&axis| first.extents[axis]);
        let mut loops = Loops::new(&[splits].into_iter().chain(kept_extents).collect::<Vec<_>>());
        for (sink, Reduction { monoid, .. }) in first.reductions() {
            let (lane, width) = (monoid.lane, monoid.lane.bits() as usize / 8);
            let words = if width == 4 { ElementType::U32 } else { ElementType::U64 };
            let partials = self.places.scratch(words, &loops.extents);
            let strides = partials.strides().iter().map(|stride| stride * width as isize).collect();
            let value = loops.body.push(Scalar::Input(loops.sources.len() as u32), lane);
            let home = Home::Global(partials.pointer);
            loops.sources.push(Stream { home, offset: 0, strides, width, lane });
            let strides = [0].into_iter().chain(kept.iter().map(|&axis| sink.stream.strides[axis]));
            let stream = Stream { strides: strides.collect(), ..sink.stream.clone() };
            loops.sinks.push(Sink { stream, value, ..*sink });
        }
        loops
    }
}

impl Loops {
    /// For a second stage, the reductions that fill what it reads.
    fn writing_sources(&self) -> Self {
        let mut loops = self.clone();
        for (sink, source) in loops.sinks.iter_mut().zip(&self.sources) {
            let bare = |Reduction { monoid, .. }| Reduction { monoid, initial: monoid.identity };
            let reduction = sink.reduction.map(bare);
            *sink = Sink { stream: source.clone(), value: sink.value, reduction, conversion: None };
        }
        loops
    }
}
