//! Joins small launches into one block that runs them in turn, with barriers between.
//!
//! A barrier costs far less than a launch. And once all of a loop or a branch is within one
//! kernel, the host need not wait to learn which way it goes.

use crate::c::{Code, MOST_ARGUMENTS, SHARED_BYTES, THREADS, emit, open};
use crate::memory::{Places, alignment};
use crate::work::{Launch, Work};
use crate::{Place, Step};

/// The most threads of a launch that one block stands in for.
const MOST_THREADS: usize = 4 * THREADS;

/// The most text in a stitched kernel. Compiling takes longer than in proportion to it.
const MOST_TEXT: usize = 48 << 10;

/// The most phases of one launch. A longer loop is cut up, so that it can be cancelled.
const MOST_PHASES: u64 = 1 << 16;

/// A launch that one block can stand in for, or a copy that is as small.
enum Phase<'w> {
    Launch(&'w Launch),
    Copy(Launch),
}

impl<'w> Phase<'w> {
    fn of(work: &'w Work) -> Option<Self> {
        let phase = match work {
            Work::Launch(launch) => Self::Launch(launch),
            &Work::Ready(Step::Copy { from, to, bytes }) => Self::Copy(copy(from, to, bytes)),
            _ => return None,
        };
        let Launch { code, blocks, threads, .. } = phase.launch();
        let fits = blocks * threads <= MOST_THREADS && (*threads == THREADS || !code.has_barrier());
        fits.then_some(phase)
    }

    fn launch(&self) -> &Launch {
        match self {
            Self::Launch(launch) => launch,
            Self::Copy(launch) => launch,
        }
    }
}

fn copy(from: Place, to: Place, bytes: usize) -> Launch {
    let width = alignment(from.offset | to.offset | bytes, &[], [8]);
    let (mut code, count, bits) = (Code::default(), bytes / width, 8 * width);
    let (from, to) = (code.argument(from), code.argument(to));
    emit!(code, "if (t < {count}) ((u{bits}*){to})[t] = ((u{bits}*){from})[t];");
    Launch { code, blocks: 1, threads: count, phases: 1 }
}

/// What some phases add up to.
#[derive(Clone, Copy, Default)]
struct Size {
    phases: u64,
    text: usize,
    arguments: usize,
    shared_bytes: usize,
}

impl Size {
    /// The size with one more phase, if that still makes a kernel.
    fn with(self, work: &Work) -> Option<Self> {
        let phase = Phase::of(work)?;
        let Launch { code, phases, .. } = phase.launch();
        let size = Self {
            phases: self.phases + phases,
            text: self.text + code.len(),
            arguments: self.arguments + code.arguments.len(),
            shared_bytes: self.shared_bytes + code.shared_bytes,
        };
        let fits = size.phases <= MOST_PHASES
            && size.text <= MOST_TEXT
            && size.arguments < MOST_ARGUMENTS
            && size.shared_bytes <= SHARED_BYTES;
        fits.then_some(size)
    }

    fn of<'w>(work: impl IntoIterator<Item = &'w Work>) -> Option<Self> {
        work.into_iter().try_fold(Self::default(), Self::with)
    }
}

/// Appends work that has a [`Size`].
fn append(code: &mut Code, work: &[Work]) {
    for phase in work.iter().filter_map(Phase::of) {
        let Launch { code: inner, blocks, threads, .. } = phase.launch();
        let arguments: Vec<_> = inner.arguments.iter().map(|&place| code.argument(place)).collect();
        code.shared_bytes += inner.shared_bytes;
        let all = blocks * threads;
        if (*blocks, *threads) == (1, THREADS) {
            emit!(code, "{{\n{}}}", inner.statements("threadIdx.x", "0", &arguments));
        } else {
            code.unroll(1);
            open!(code, "for (u32 all = threadIdx.x; all < {all}; all += {THREADS})");
            let (thread, block) = (format!("all % {threads}"), format!("all / {threads}"));
            emit!(code, "{}", inner.statements(&thread, &block, &arguments).trim_end());
            if inner.has_barrier() {
                code.barrier();
            }
            code.close();
        }
        code.barrier();
    }
}

fn finish(mut code: Code, phases: u64) -> Work {
    code.unrestricted.clone_from(&code.arguments);
    Work::Launch(Launch { code, blocks: 1, threads: THREADS, phases })
}

/// The same work, with each run of small launches as one.
pub fn sequence(work: Vec<Work>) -> Vec<Work> {
    let (mut stitched, mut run, mut size) = (Vec::new(), Vec::new(), Size::default());
    let flush = |stitched: &mut Vec<Work>, run: &mut Vec<Work>, size: Size| {
        if run.len() > 1 {
            let mut code = Code::default();
            append(&mut code, run);
            *run = vec![finish(code, size.phases)];
        }
        stitched.append(run);
    };
    for next in work {
        let grown = size.with(&next).or_else(|| {
            flush(&mut stitched, &mut run, size);
            Size::default().with(&next)
        });
        size = grown.unwrap_or_default();
        if grown.is_some() { run.push(next) } else { stitched.push(next) }
    }
    flush(&mut stitched, &mut run, size);
    stitched
}

/// A loop of a known length.
pub fn repeat(trips: u64, body: Vec<Work>, places: &mut Places<'_>) -> Vec<Work> {
    if trips == 0 || body.is_empty() {
        return Vec::new();
    }
    let Some(Size { phases, .. }) = Size::of(&body) else {
        return vec![Work::Repeat { trips, body: sequence(body) }];
    };
    let mut turns = |count: u64| {
        let mut code = Code::default();
        let limit = code.number(places.number(count as usize));
        code.unroll(1);
        open!(code, "for (u32 turn = {limit}; turn > 0; --turn)");
        append(&mut code, &body);
        code.close();
        finish(code, count * phases)
    };
    let most = MOST_PHASES / phases;
    let (whole, rest) = (trips / most, trips % most);
    let first = (whole > 0).then(|| Work::Repeat { trips: whole, body: vec![turns(most)] });
    first.into_iter().chain((rest > 0).then(|| turns(rest))).collect()
}

/// Any other loop.
pub fn while_loop(condition: Vec<Work>, predicate: Place, body: Vec<Work>) -> Work {
    let Some(Size { phases, .. }) = Size::of(condition.iter().chain(&body)) else {
        return Work::While { condition: sequence(condition), predicate, body: sequence(body) };
    };
    let mut code = Code::default();
    code.unroll(1);
    code.count_to((MOST_PHASES / phases.max(1)) as usize);
    append(&mut code, &condition);
    let goes_on = read_together(&mut code, "u8", predicate);
    emit!(code, "if (!{goes_on}) break;");
    append(&mut code, &body);
    code.close();
    // If the kernel runs out of turns, the predicate is still true.
    Work::While { condition: vec![finish(code, MOST_PHASES)], predicate, body: Vec::new() }
}

/// A choice of branches.
pub fn case(index: Place, branches: Vec<Vec<Work>>) -> Work {
    let Some(Size { phases, .. }) = Size::of(branches.iter().flatten()) else {
        return Work::Case { index, branches: branches.into_iter().map(sequence).collect() };
    };
    let mut code = Code::default();
    let index = read_together(&mut code, "u32", index);
    for (number, branch) in branches.iter().enumerate() {
        let test = if number + 1 < branches.len() { "==" } else { ">=" };
        open!(code, "if ({index} {test} {number})");
        append(&mut code, branch);
        code.close();
    }
    finish(code, phases.max(1))
}

/// Reads a value in every thread before any can go on to change it.
fn read_together(code: &mut Code, kind: &str, place: Place) -> String {
    let pointer = code.argument(place);
    let value = code.define(kind, format_args!("*({kind}*){pointer}"));
    code.barrier();
    value
}
