//! Finds random programs that, between them, take every path of the planner and every kernel.

use std::collections::BTreeSet;

use ferrule_compiler::plan::{BufferId, Control, Home, Nest, Plan, Step, plan};
use ferrule_compiler::{expand, simplify};
use ferrule_core::Cancel;
use ferrule_ir::{Function, Op, OpKind, ValueId};
use ferrule_test_programs::random::Program;

const MOST_SEEDS: u64 = 4000;

/// The elements from which an op is large enough to be shared among threads.
const LARGE: usize = 8192;

const PATHS: &[&str] = &[
    "rows",
    "rows within rows",
    "product in rows",
    "locals",
    "transposed product",
    "copy",
    "scatter of a gather",
    "temporary in a result",
    "nest in place",
    "nest with several results",
    "small loop",
    "loop of steps",
    "case",
    "case in place",
    "large reduction of rows",
    "large reduction of columns",
    "large reduction of all",
];

/// Each must be reached both small and large.
const KERNELS: &[&str] = &[
    "dot_general",
    "convolution",
    "gather",
    "scatter",
    "reduce",
    "reduce_window",
    "select_and_scatter",
    "sort",
    "top_k",
    "fft",
    "cholesky",
    "triangular_solve",
    "rng_bit_generator",
];

/// The first seed to take each path.
pub fn seeds_for_every_path() -> Vec<u64> {
    let kernels = KERNELS.iter().flat_map(|name| [sized(name, 0), sized(name, LARGE)]);
    let mut missing: BTreeSet<_> = PATHS.iter().map(ToString::to_string).chain(kernels).collect();
    let mut seeds = Vec::new();
    for seed in 0..MOST_SEEDS {
        let taken = paths_of(&Program::generate(seed));
        if !missing.is_disjoint(&taken) {
            println!("seed {seed} reaches {:?}", &missing & &taken);
            missing = &missing - &taken;
            seeds.push(seed);
        }
        if missing.is_empty() {
            return seeds;
        }
    }
    panic!("no random program reaches {missing:?}");
}

fn sized(kernel: &str, elements: usize) -> String {
    format!("{} {kernel}", if elements < LARGE { "small" } else { "large" })
}

fn paths_of(program: &Program) -> BTreeSet<String> {
    let cancel = &Cancel::default();
    let function = &simplify(&expand(&program.module(), cancel).unwrap(), cancel).unwrap();
    let mut takes_loop = |op: &Op, captures: &[ValueId]| {
        Ok(!op.results.is_empty()
            && ferrule_cpu_scalar::small_loop(function, op, captures)?.is_some())
    };
    let plan = &plan(function, &program.aliases, &mut takes_loop, cancel).unwrap();
    let mut survey = Survey { function, plan, taken: BTreeSet::new() };
    survey.steps(&plan.steps, false);
    survey.taken
}

struct Survey<'a> {
    function: &'a Function,
    plan: &'a Plan<'a>,
    taken: BTreeSet<String>,
}

impl Survey<'_> {
    fn note(&mut self, path: &str, is_taken: bool) {
        self.taken.extend(is_taken.then(|| path.to_owned()));
    }

    fn steps(&mut self, steps: &[Step<'_>], in_rows: bool) {
        for step in steps {
            match step {
                Step::Nest(nest) => self.nest(nest),
                Step::Copy { .. } => self.note("copy", true),
                Step::Dot(dot) => {
                    self.note(&sized("dot_general", dot.result.shape.element_count()), true);
                    self.note("product in rows", in_rows);
                    let is_descending = dot.result.strides.is_sorted_by(|a, b| a >= b);
                    self.note(
                        "transposed product",
                        !is_descending && !dot.result.shape.dims().contains(&0),
                    );
                }
                Step::Rows(rows) => {
                    self.note(if in_rows { "rows within rows" } else { "rows" }, true);
                    self.note("locals", !rows.locals.is_empty());
                    self.steps(&rows.steps, true);
                }
                Step::Op(opaque) => {
                    let values = opaque.op.operands.iter().chain(&opaque.op.results);
                    let elements = values.map(|&id| self.function.shape(id).element_count()).max();
                    let name = opaque.op.kind.name();
                    self.note(
                        &sized(name.trim_start_matches("chlo."), elements.unwrap_or(0)),
                        true,
                    );
                    self.note("scatter of a gather", opaque.gather.is_some());
                    self.note("small loop", opaque.op.kind == OpKind::While);
                }
                Step::Control(Control::While { body, .. }, _) => {
                    self.note("loop of steps", true);
                    self.steps(body, false);
                }
                Step::Control(Control::Case { branches, .. }, footprint) => {
                    self.note("case", true);
                    // A branch with no steps can only return what is there already.
                    let writes = footprint.writes.iter().any(|&id| self.plan.buffers[id].bytes > 0);
                    self.note("case in place", writes && branches.iter().any(Vec::is_empty));
                    branches.iter().for_each(|branch| self.steps(branch, false));
                }
            }
        }
    }

    fn nest(&mut self, nest: &Nest) {
        let plan = self.plan;
        let place = |buffer: BufferId| plan.resolve(buffer.into());
        self.note("nest with several results", nest.sinks.len() > 1);
        for sink in &nest.sinks {
            let (buffer, outer) =
                (sink.access.buffer, &plan.buffers[place(sink.access.buffer).buffer]);
            let is_part = plan.buffers[buffer].bytes < outer.bytes;
            self.note("temporary in a result", is_part && matches!(outer.home, Home::Result(_)));
            self.note(
                "nest in place",
                nest.loads().any(|load| place(load.buffer) == place(buffer)),
            );
            let kind = match sink.access.layout.strides(&nest.space.extents()).as_deref() {
                Some([0]) => "all",
                Some([.., 0]) => "rows",
                _ => "columns",
            };
            let is_large = sink.reduction.is_some() && nest.space.count() >= LARGE;
            self.note(&format!("large reduction of {kind}"), is_large);
        }
    }
}
