//! Steps whose kernels are still text, and how they become a [`Schedule`].

use ferrule_core::{Error, Result};
use rustc_hash::FxHashMap;

use crate::c::{Code, MOST_ARGUMENTS, SHARED_BYTES, preamble};
use crate::{Kernel, Place, Schedule, Step};

/// A kernel on a grid.
pub struct Launch {
    pub code: Code,
    pub blocks: usize,
    pub threads: usize,
    /// How many kernels' worth of steps it runs in turn, if it was [stitched](crate::stitch).
    pub phases: u64,
}

/// As [`Step`].
pub enum Work {
    Launch(Launch),
    Repeat {
        trips: u64,
        body: Vec<Work>,
    },
    While {
        condition: Vec<Work>,
        predicate: Place,
        body: Vec<Work>,
    },
    Case {
        index: Place,
        branches: Vec<Vec<Work>>,
    },
    /// A step that holds no kernel.
    Ready(Step),
}

/// Lists the kernels of `work`, each of them once, and numbers its launches.
pub fn assemble(work: Vec<Work>) -> Result<Schedule> {
    let mut source = Source::default();
    let steps = source.steps(work)?;
    let Source { mut text, kernels, .. } = source;
    if !kernels.is_empty() {
        text.insert_str(0, &preamble(&text));
    }
    Ok(Schedule { source: text, kernels, steps, ..Schedule::default() })
}

#[derive(Default)]
struct Source {
    text: String,
    kernels: Vec<Kernel>,
    /// The position of each kernel, by its threads and all that follows its name.
    known: FxHashMap<(usize, String), usize>,
}

impl Source {
    fn steps(&mut self, work: Vec<Work>) -> Result<Vec<Step>> {
        work.into_iter().map(|work| self.step(work)).collect()
    }

    fn step(&mut self, work: Work) -> Result<Step> {
        Ok(match work {
            Work::Launch(launch) => self.launch(launch)?,
            Work::Repeat { trips, body } => Step::Repeat { trips, body: self.steps(body)? },
            Work::While { condition, predicate, body } => Step::While {
                condition: self.steps(condition)?,
                predicate,
                body: self.steps(body)?,
            },
            Work::Case { index, branches } => {
                let branches = branches.into_iter().map(|branch| self.steps(branch));
                Step::Case { index, branches: branches.collect::<Result<_>>()? }
            }
            Work::Ready(step) => step,
        })
    }

    fn launch(&mut self, Launch { code, blocks, threads, .. }: Launch) -> Result<Step> {
        for (needed, limit, what) in [
            (blocks, i32::MAX as usize, "blocks"),
            (code.arguments.len(), MOST_ARGUMENTS, "tensors"),
            (code.shared_bytes, SHARED_BYTES, "bytes of shared memory"),
        ] {
            if needed > limit {
                return Err(Error::resource_exhausted(format!(
                    "a GPU kernel would need {needed} {what}, and the limit is {limit}"
                )));
            }
        }
        let names: Vec<_> = (0..code.arguments.len()).map(|n| format!("p{n}")).collect();
        let parameter = |(name, place)| match code.unrestricted.contains(place) {
            true => format!("char* {name}"),
            false => format!("char* __restrict__ {name}"),
        };
        let parameters: Vec<_> = names.iter().zip(&code.arguments).map(parameter).collect();
        let statements = code.statements("threadIdx.x", "blockIdx.x", &names);
        let definition = format!("({}) {{\n{statements}}}\n", parameters.join(", "));
        let kernel = *self.known.entry((threads, definition)).or_insert_with_key(|(_, text)| {
            let name = format!("k{}", self.kernels.len());
            self.text +=
                &format!("extern \"C\" __global__ void __launch_bounds__({threads}) {name}{text}");
            let synchronizes = code.has_barrier() || text.contains("__shfl");
            let (parameters, threads) = (names.len(), threads as u32);
            self.kernels.push(Kernel { name, parameters, threads, synchronizes });
            self.kernels.len() - 1
        });
        Ok(Step::Launch { kernel, blocks: blocks as u32, arguments: code.arguments })
    }
}
