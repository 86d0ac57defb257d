//! Running totals in linear time: the total of each chunk, then a scan of those, and then each
//! chunk again from the total before it.

use ferrule_ir::op::WindowAxis;

use super::Lines;
use super::fold::Fold;
use crate::c::{BUSY_THREADS, Code, Value, WARP, emit, open};
use crate::compile::{Compiler, block_for};
use crate::memory::Tensor;

/// Up to this length, each window is simply folded by itself.
const LONGEST_QUADRATIC: usize = 16;

/// The steps that a thread or a warp takes along a chunk.
const STEPS: usize = 32;

/// A `reduce_window` whose every window reaches to one end of a line.
#[derive(Clone, Copy)]
pub struct Scan {
    lines: Lines,
    is_backward: bool,
}

impl Scan {
    pub fn of(window: &[WindowAxis], dims: &[usize]) -> Option<Self> {
        let mut moving = window.iter().enumerate().filter(|(_, axis)| **axis != WindowAxis::UNIT);
        let (axis, own) = moving.next().filter(|_| moving.next().is_none())?;
        let (size, reach) = (own.size, own.size as i64 - 1);
        let forward = WindowAxis { size, pad_low: reach, ..WindowAxis::UNIT };
        let backward = WindowAxis { size, pad_high: reach, ..WindowAxis::UNIT };
        let is_scan = size >= dims[axis] && [forward, backward].contains(own);
        (is_scan && dims[axis] > LONGEST_QUADRATIC)
            .then(|| Self { lines: Lines::along(dims, axis), is_backward: *own == backward })
    }

    /// A warp shares a line whose elements are neighbours. Otherwise neighbouring threads take
    /// neighbouring lines.
    fn lanes(self) -> usize {
        if self.lines.inner < 8 { WARP } else { 1 }
    }

    fn chunk(self) -> usize {
        let is_busy = self.lines.count() * self.lanes() >= BUSY_THREADS;
        if is_busy { self.lines.length } else { self.lines.length.min(STEPS * self.lanes()) }
    }

    /// The position of the element that is `steps` from where the scan starts.
    fn at(self, line: &str, steps: &str) -> String {
        match self.is_backward {
            true => self.lines.at(line, &format!("{} - ({steps})", self.lines.length - 1)),
            false => self.lines.at(line, steps),
        }
    }

    /// Assigns to `later` its total with what the scan met before it.
    fn extend(self, code: &mut Code, fold: &Fold<'_>, earlier: &[Value], later: &[Value]) {
        match self.is_backward {
            true => fold.combine(code, later, later, earlier),
            false => fold.combine(code, later, earlier, later),
        }
    }
}

/// What a pass over the chunks leaves.
enum Output<'t> {
    /// The total of each chunk.
    Totals(&'t [Tensor]),
    /// Each running total, after the initial values if there are any.
    All { results: &'t [Tensor], initial: &'t [Tensor], before: &'t [Tensor] },
}

impl Compiler<'_> {
    pub(super) fn scan(
        &mut self,
        scan: Scan,
        fold: &Fold<'_>,
        inputs: &[Tensor],
        initial: &[Tensor],
        results: &[Tensor],
    ) {
        let chunks = scan.lines.length.div_ceil(scan.chunk());
        let coarse = Scan { lines: scan.lines.with_length(chunks), ..scan };
        let mut before = Vec::new();
        if chunks > 1 {
            let mut scratch = || {
                let tensors =
                    fold.held.iter().map(|&held| self.places.scratch(held, &coarse.lines.dims()));
                tensors.collect::<Vec<_>>()
            };
            let totals = scratch();
            before = scratch();
            self.scan_chunks(scan, coarse, fold, inputs, Output::Totals(&totals));
            self.scan(coarse, fold, &totals, &[], &before);
        }
        self.scan_chunks(
            scan,
            coarse,
            fold,
            inputs,
            Output::All { results, initial, before: &before },
        );
    }

    fn scan_chunks(
        &mut self,
        scan: Scan,
        coarse: Scan,
        fold: &Fold<'_>,
        inputs: &[Tensor],
        output: Output<'_>,
    ) {
        let (Lines { length, inner, .. }, chunks) = (scan.lines, coarse.lines.length);
        let (lanes, chunk, mut code) = (scan.lanes(), scan.chunk(), Code::default());
        let teams = scan.lines.count() * chunks;
        let threads = block_for(teams * lanes);
        emit!(code, "const I team = (b * {threads} + t) / {lanes}, lane = t % {lanes};");
        emit!(code, "const I chunk = team / {inner} % {chunks};");
        emit!(code, "const I line = team / {} * {inner} + team % {inner};", inner * chunks);
        emit!(code, "const I start = chunk * {chunk};");
        emit!(code, "const I end = start + {chunk} < {length} ? start + {chunk} : {length};");
        open!(code, "if (team < {teams})");
        let zeros: Vec<_> = fold.held.iter().map(|&held| Value::zero(held)).collect();
        let carried = code.variables(&zeros);
        emit!(code, "bool carries = false;");
        if let Output::All { before: before @ [_, ..], .. } = output {
            open!(code, "if (chunk > 0)");
            let total = fold.load(&mut code, before, &coarse.at("line", "chunk - 1"));
            code.assign_each(&carried, &total);
            emit!(code, "carries = true;\n}}");
        }

        code.unroll(if lanes == 1 { 4 } else { 1 });
        open!(code, "for (I first = start; first < end; first += {lanes})");
        // Lanes past the end read the last element again, and nothing looks at what they make.
        emit!(code, "const I own = first + lane < end ? first + lane : end - 1;");
        let totals = fold.load(&mut code, inputs, &scan.at("line", "own"));
        let shuffled = |function: &str, lane: &str| {
            let shuffle =
                |total: &Value| total.map(|part| format!("{function}(~0u, {part}, {lane})"));
            totals.iter().map(shuffle).collect::<Vec<_>>()
        };
        if lanes > 1 {
            open!(code, "for (u32 d = 1; d < {lanes}; d *= 2)");
            let earlier = code.variables(&shuffled("__shfl_up_sync", "d"));
            open!(code, "if (lane >= d)");
            scan.extend(&mut code, fold, &earlier, &totals);
            emit!(code, "}}\n}}");
        }
        open!(code, "if (carries)");
        scan.extend(&mut code, fold, &carried, &totals);
        emit!(code, "}}\ncarries = true;");
        let last = if lanes > 1 {
            shuffled("__shfl_sync", &(WARP - 1).to_string())
        } else {
            totals.clone()
        };
        code.assign_each(&carried, &last);
        match output {
            Output::Totals(tensors) => {
                open!(code, "if (first + lane == end - 1)");
                fold.store(&mut code, tensors, &coarse.at("line", "chunk"), &totals);
            }
            Output::All { results, initial, .. } => {
                open!(code, "if (first + lane < end)");
                if !initial.is_empty() {
                    let initial = fold.load(&mut code, initial, "0");
                    fold.combine(&mut code, &totals, &initial, &totals);
                }
                fold.store(&mut code, results, &scan.at("line", "own"), &totals);
            }
        }
        emit!(code, "}}\n}}\n}}");
        self.launch(code, (teams * lanes).div_ceil(threads), threads);
    }
}
