//! A group of nests as one kernel, in which a team of threads takes each row through all of them.
//! What passes between the nests stays in shared memory.

use ferrule_compiler::plan::{Access, BufferId, Nest, Rows, Step};
use ferrule_core::Result;

use super::iterate::{FEWEST_VECTORIZED, Vector};
use super::reduce::Team;
use super::{Home, Loops, Stream};
use crate::c::{BUSY_THREADS, Code, MOST_ARGUMENTS, THREADS, emit, open};
use crate::compile::Compiler;
use crate::{ALIGNMENT, Place};

/// The shared memory for a block's locals. With more, too few blocks would run at once.
const LOCAL_BYTES: usize = 32 << 10;

/// Rows that are longer than this need more than a block each, unless there are many.
const LONGEST_FEW_ROWS: usize = 16 << 10;

/// The longest reduction that one thread does alone, where a row has several.
const LONGEST_SERIAL: usize = 32;

impl<'p> Compiler<'p> {
    pub fn rows(&mut self, rows: &Rows<'p>) -> Result<()> {
        let stands_alone = |local: &BufferId| self.places.outermost(*local) == *local;
        let locals: Vec<_> = rows.locals.iter().copied().filter(stands_alone).collect();
        if self.fused_rows(rows, &locals).is_none() {
            locals.iter().for_each(|&local| self.places.spill(local));
            rows.steps.iter().try_for_each(|step| self.step(step))?;
        }
        Ok(())
    }

    /// Gives nothing, and launches nothing, if the steps are better run one by one.
    fn fused_rows(&mut self, rows: &Rows<'_>, locals: &[BufferId]) -> Option<()> {
        let count = rows.count;
        let nests = rows.steps.iter().map(|step| match step {
            Step::Nest(nest) if suits_a_team(nest, count) => Some(nest),
            _ => None,
        });
        let nests = nests.collect::<Option<Vec<_>>>()?;
        let longest = nests.iter().map(|nest| nest.space.count() / count).max()?;
        let tensors = nests.iter().flat_map(|nest| nest.layouts()).map(|l| 1 + l.shifts.len());
        if tensors.sum::<usize>() > MOST_ARGUMENTS
            || (longest > LONGEST_FEW_ROWS && count * THREADS < BUSY_THREADS / 2)
        {
            return None;
        }

        let row_bytes = |local| (self.places.bytes(local) / count).next_multiple_of(ALIGNMENT);
        let mut locals: Vec<_> = locals.iter().map(|&local| (row_bytes(local), local)).collect();
        locals.sort_unstable();
        let all_bytes: usize = locals.iter().map(|&(bytes, _)| bytes).sum();
        // Threads take four elements at a time, where rows are long enough to share out that way.
        let steps = if longest >= 64 { longest / 4 } else { longest };
        let mut team = Team::for_rows(count, steps);
        while team.lanes < THREADS && THREADS / team.lanes * all_bytes > LOCAL_BYTES / 2 {
            team.lanes *= 2;
        }
        let (mut code, lanes, side_by_side) = (Code::default(), team.lanes, THREADS / team.lanes);
        emit!(code, "const I lane = t % {lanes}, row = b * {side_by_side} + t / {lanes};");
        let mut shared = Vec::new();
        for (bytes, local) in locals {
            if code.shared_bytes + side_by_side * bytes > LOCAL_BYTES {
                self.places.spill(local);
                continue;
            }
            let array = code.shared_items("Pack<u32, 4>", 16, side_by_side * bytes / 16);
            let mine = code.define("char*", format_args!("(char*){array} + t / {lanes} * {bytes}"));
            shared.push((local, mine));
        }
        let loops = nests.into_iter().map(|nest| Loops::of(nest, &mut self.places, &shared));
        let loops: Vec<_> = loops.collect();
        code.unrestricted = handed_over(&loops);
        for (position, loops) in loops.into_iter().enumerate() {
            if position > 0 {
                code.barrier();
            }
            loops.one_row(&mut code, count, team);
        }
        self.launch(code, count.div_ceil(side_by_side), THREADS);
        Some(())
    }
}

/// The tensors in global memory that one of the nests writes, and another touches.
fn handed_over(nests: &[Loops]) -> Vec<Place> {
    let place_of = |stream: &Stream| match &stream.home {
        Home::Global(pointer) => Some(pointer.place),
        _ => None,
    };
    let is_common = |place: &Place| {
        let touches = |nest: &&Loops| nest.all_streams().any(|it| place_of(it) == Some(*place));
        nests.iter().filter(touches).count() > 1
    };
    let sinks = nests.iter().flat_map(|nest| &nest.sinks);
    sinks.filter_map(|sink| place_of(&sink.stream)).filter(is_common).collect()
}

/// How many of the loops count rows, and how much of the last of them lies within a row.
fn row_loops(extents: &[usize], rows: usize) -> Option<(usize, usize)> {
    let mut rest = rows;
    for (axis, &extent) in extents.iter().enumerate() {
        if extent.is_multiple_of(rest) {
            return Some((axis + 1, extent / rest));
        }
        rest = rest.is_multiple_of(extent).then(|| rest / extent)?;
    }
    None
}

/// Whether a nest's rows are whole loops, and a team can share the work of one and still touch
/// neighbouring addresses.
fn suits_a_team(nest: &Nest, rows: usize) -> bool {
    let count = nest.space.count();
    let reduced = nest.sinks.iter().filter(|sink| sink.reduction.is_some());
    let mut totals = reduced.map(|sink| sink.access.layout.distinct());
    let is_transposed = |load: &Access| {
        let last = load.layout.axes().last().map_or(0, |axis| axis.stride.unsigned_abs());
        count > rows && load.layout.distinct() == count && last > 8 * load.width
    };
    count > 0
        && row_loops(&nest.space.extents(), rows).is_some()
        && totals.all(|totals| totals == rows || count / totals <= LONGEST_SERIAL)
        && !nest.loads().any(is_transposed)
}

impl Loops {
    /// The work of the row `row`, shared among a team.
    fn one_row(mut self, code: &mut Code, rows: usize, team: Team) {
        let (outer, within) = row_loops(&self.extents, rows).expect("the nest suits a team");
        if within > 1 {
            self.split(outer - 1, within);
        }
        for stream in self.all_streams_mut() {
            if matches!(stream.home, Home::Shared(..)) {
                stream.strides[..outer].fill(0);
            }
        }
        let (lanes, rank) = (team.lanes, self.extents.len());
        let (row_axes, inner): (Vec<_>, Vec<_>) = (0..rank).partition(|&axis| axis < outer);
        let (kept, reduced) = self.kept_and_reduced(inner.iter().copied());
        let (row, length) = (("row", &row_axes[..]), self.count_of(&inner));
        let reduces = self.reductions().next().is_some();

        if reduces && !kept.is_empty() {
            let outputs = self.count_of(&kept);
            open!(code, "for (I out = lane; row < {rows} && out < {outputs}; out += {lanes})");
            let totals = self.start_totals(code, 1);
            let step = code.count_to(self.count_of(&reduced));
            let at = [row, ("out", &kept), (&step, &reduced)];
            self.iterate(code, &at, Vector::SINGLE, Some(&totals), &[]);
            code.close();
            self.store_totals(code, &totals, &at[..2], Vector::SINGLE);
            return code.close();
        }
        let vector = match self.count() {
            ..FEWEST_VECTORIZED => Vector::SINGLE,
            _ => self.vector(rank - 1, length.div_ceil(lanes).next_power_of_two().min(length)),
        };
        let (totals, width) = (self.start_totals(code, 1), vector.width);
        open!(code, "if (row < {rows})");
        code.unroll(self.unrolling(vector).min(length.div_ceil(lanes * width)));
        open!(code, "for (I r = lane * {width}; r < {length}; r += {})", lanes * width);
        self.iterate(code, &[row, ("r", &inner)], vector, Some(&totals), &[]);
        emit!(code, "}}\n}}");
        if reduces {
            self.combine(code, &totals, team);
            open!(code, "if (row < {rows} && lane == 0)");
            self.store_totals(code, &totals, &[row], Vector::SINGLE);
            code.close();
        }
    }
}
