//! Dividing a contraction among threads.

use super::axes::{A, B};
use super::choice::{Choice, Method};

/// The fewest cycles that are worth another thread.
const LEAST_SHARE: f64 = 12_000.0;

/// The cycles that it takes to hand out a task and to warm up to it.
const TASK_CYCLES: f64 = 2000.0;

/// The cycles lost on each row of C that two threads write, as each prefetches the other's lines.
const SHARED_ROW_CYCLES: f64 = 200.0;

/// The cycles to fetch an element of an operand, which products with little reuse wait for.
const READ_CYCLES: f64 = 0.15;

/// The most rows in a task, so that its part of C stays in cache from one block of depth to the next.
const MOST_ROWS: usize = 1024;

/// The most batch entries in a task.
const MOST_ENTRIES: usize = 256;

/// The lengths of a task.
#[derive(Debug)]
pub struct Grid {
    pub threads: usize,
    pub entries: usize,
    pub rows: usize,
    pub columns: usize,
}

impl Grid {
    /// The division that should finish first. Smaller tasks even out delays, but read more twice.
    pub fn best(choice: &Choice, splits: usize, threads: usize) -> Self {
        let nest = &choice.nest;
        let (batch, m, n) = (nest.batch.size(), nest.rows.size(), nest.columns.size());
        let depth = nest.depth.size().div_ceil(splits);
        let reading = (nest.stored(A) + nest.stored(B)) * READ_CYCLES;
        let threads = threads.min(((choice.cycles() + reading) / LEAST_SHARE) as usize).max(1);
        let fewest_across = n.div_ceil(choice.column_limit);
        let fewest_down = m.div_ceil(MOST_ROWS);
        let task = |entries: usize, down: usize, across: usize| Self {
            threads,
            entries,
            rows: m.div_ceil(down),
            columns: n.div_ceil(across).next_multiple_of(choice.column_multiple),
        };
        if threads == 1 {
            return task(MOST_ENTRIES, fewest_down, fewest_across);
        }

        let entries = (batch / (8 * threads)).clamp(1, MOST_ENTRIES);
        let finish = |grid: &Self| {
            let tasks =
                [batch.div_ceil(entries), splits, m.div_ceil(grid.rows), n.div_ceil(grid.columns)];
            let rounds =
                (tasks.iter().map(|&count| count as f64).product::<f64>() / threads as f64).ceil();
            let cycles =
                entries as f64 * choice.rates.cycles(grid.rows, grid.columns.min(n), depth);
            let side_by_side = tasks[3] > 1
                && !(tasks[0] * tasks[1]).saturating_mul(tasks[2]).is_multiple_of(threads);
            let contention = if side_by_side { grid.rows as f64 * SHARED_ROW_CYCLES } else { 0.0 };
            // The last task to finish leaves the other threads idle for a part of its length.
            (rounds + 0.15) * (cycles + contention + TASK_CYCLES)
        };
        let counts = |fewest: usize, most: usize| {
            let even = (0..4).map(move |power| fewest.next_multiple_of(threads << power));
            let small =
                [1, 2, 3, 4, 6, 8].into_iter().map(move |factor| fewest.saturating_mul(factor));
            small.chain(even).filter(move |&count| count <= most.max(fewest))
        };
        // Short runs of columns make for slow reads of operands that are not packed.
        let most_down = if matches!(choice.method, Method::Tiles { .. }) { m / 12 } else { m / 4 };
        let most_across = match choice.method {
            Method::Stream { .. } if batch * splits >= threads => 1,
            Method::Tiles { pack_b: true, .. } => n / choice.column_multiple / 2,
            _ => n / choice.column_multiple / 4,
        };
        let grids = counts(fewest_down, most_down)
            .flat_map(|down| counts(fewest_across, most_across).map(move |across| (down, across)))
            .map(|(down, across)| task(entries, down, across))
            .map(|grid| (finish(&grid), grid));

        grids.min_by(|a, b| a.0.total_cmp(&b.0)).expect("the fewest tasks are always an option").1
    }
}

/// Into how many sums to split the depth, which leaves threads something to share when the result
/// is small. It changes the rounding, so it depends on the shapes alone.
pub fn depth_splits(choice: &Choice) -> usize {
    let nest = &choice.nest;
    let outputs = nest.batch.size() * nest.rows.size() * nest.columns.size();
    let most_outputs = if matches!(choice.method, Method::Inner { .. }) { 1 << 8 } else { 1 << 18 };
    // A stream is quickest over whole rows of B, so it is shared by depth where it can be.
    let (least_depth, least_cycles) = match choice.method {
        Method::Stream { .. } => (48 * nest.rows.size().max(4), LEAST_SHARE),
        _ => (512, 4.0 * LEAST_SHARE),
    };
    let by_work = (choice.cycles() / least_cycles) as usize;
    let splits = (nest.depth.size() / least_depth).min(most_outputs / outputs).min(by_work);
    1 << splits.clamp(1, 64).ilog2()
}
