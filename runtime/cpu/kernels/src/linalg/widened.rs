//! Narrow floats through a kernel for `f32`.

use ferrule_core::Result;
use ferrule_cpu_base::{Call, Isa, Kernel};
use ferrule_ir::ElementType;
use smallvec::SmallVec;

use crate::support::Planner;
use crate::support::convert::{narrow, widen};
use crate::support::tasks::whole_lines;

struct Widened {
    kernel: Box<dyn Kernel>,
    element: ElementType,
    /// The elements of each operand. The result has as many as the last.
    counts: SmallVec<[usize; 2]>,
    isa: Isa,
}

pub fn plan(planner: &Planner<'_>, kernel: Box<dyn Kernel>) -> Box<dyn Kernel> {
    let operands = 0..planner.op.operands.len();
    let counts = operands.map(|position| planner.operand(position).element_count()).collect();
    let element = planner.result(0).element();
    Box::new(Widened { kernel, element, counts, isa: planner.target.isa })
}

fn room(count: usize) -> usize {
    whole_lines(count.saturating_mul(size_of::<f32>()))
}

impl Kernel for Widened {
    fn scratch_bytes(&self) -> usize {
        let copies = self.counts.iter().chain(self.counts.last()).map(|&count| room(count));
        copies.fold(self.kernel.scratch_bytes(), usize::saturating_add)
    }

    fn cost(&self) -> u64 {
        self.kernel.cost()
    }

    unsafe fn run(&self, call: &Call<'_>) -> Result<()> {
        let (mut inputs, mut free) = (SmallVec::<[_; 2]>::new(), call.scratch);
        let count = self.counts[self.counts.len() - 1];
        // SAFETY: the scratch holds the wide operands, the wide result and the kernel's own.
        unsafe {
            for (&count, &operand) in self.counts.iter().zip(call.inputs) {
                widen(self.isa, self.element, free, operand, count);
                inputs.push(free.cast_const());
                free = free.add(room(count));
            }
            let scratch = free.add(room(count));
            self.kernel.run(&Call { inputs: &inputs, outputs: &[free], scratch, ..*call })?;
            narrow(self.isa, self.element, call.outputs[0], free, count);
        }
        Ok(())
    }
}
