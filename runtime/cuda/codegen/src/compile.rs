//! Gives each step of a plan its work on the device.

use ferrule_compiler::plan::{self, Control, Opaque};
use ferrule_compiler::{exchange, expand, simplify};
use ferrule_core::host::Alias;
use ferrule_core::{Cancel, Result};
use ferrule_ir::{Diagnostic, Function, Module, Op, OpKind};

use crate::c::{Callable, Code, THREADS, WARP, open};
use crate::memory::{Places, Tensor};
use crate::nests::Loops;
use crate::work::{Launch, Work, assemble};
use crate::{External, Schedule, Step, stitch};

/// Compiles a verified module with static shapes, polling `cancel` as it goes.
pub fn compile(module: &Module, aliases: &[Alias], cancel: &Cancel) -> Result<Schedule> {
    let function = &simplify(&expand(module, cancel)?, cancel)?;
    let plan = plan::plan(function, aliases, &mut |_, _| Ok(false), cancel)?;
    tracing::debug!("planned {}:\n{plan}", module.name);

    let mut compiler =
        Compiler { module, function, cancel, places: Places::new(&plan), work: Vec::new() };
    let work = stitch::sequence(compiler.steps(&plan.steps)?);
    let Places { constants, temp_bytes, .. } = compiler.places;
    Ok(Schedule { constants, temp_bytes, ..assemble(work)? })
}

/// The error for an op that cannot run on the device.
pub fn no_kernel(op: &Op, circumstance: &str) -> Diagnostic {
    let message = format!("{}: the GPU has no kernel for it{circumstance}", op.kind.name());
    Diagnostic::unsupported(message).at(op.location)
}

pub struct Compiler<'p> {
    module: &'p Module,
    function: &'p Function,
    cancel: &'p Cancel,
    pub places: Places<'p>,
    /// That of the region in hand.
    work: Vec<Work>,
}

impl<'p> Compiler<'p> {
    fn steps(&mut self, steps: &[plan::Step<'p>]) -> Result<Vec<Work>> {
        let outer = std::mem::take(&mut self.work);
        steps.iter().try_for_each(|step| self.step(step))?;
        Ok(std::mem::replace(&mut self.work, outer))
    }

    pub fn step(&mut self, step: &plan::Step<'p>) -> Result<()> {
        self.cancel.check()?;
        let scratch_end = self.places.scratch_end;
        match step {
            plan::Step::Nest(nest) => {
                let loops = Loops::of(nest, &mut self.places, &[]);
                self.loops(loops);
            }
            plan::Step::Rows(rows) => self.rows(rows)?,
            plan::Step::Dot(dot) => self.dot(dot),
            &plan::Step::Copy { from, to } if self.places.bytes(to) > 0 => {
                let bytes = self.places.bytes(to);
                let (from, to) = (self.places.place(from), self.places.place(to));
                self.push(Step::Copy { from, to, bytes });
            }
            plan::Step::Copy { .. } => {}
            plan::Step::Op(opaque) => {
                self.opaque(opaque).map_err(|why| why.among(&self.module.files))?
            }
            plan::Step::Control(control, _) => self.control(control)?,
        }
        self.places.scratch_end = scratch_end;
        Ok(())
    }

    fn control(&mut self, control: &Control<'p>) -> Result<()> {
        match control {
            // A condition that only counts need not run, unless it has effects.
            Control::While { condition, body, trips: Some(trips), .. }
                if condition.iter().all(|step| matches!(step, plan::Step::Nest(_))) =>
            {
                let body = self.steps(body)?;
                self.work.extend(stitch::repeat(*trips, body, &mut self.places));
            }
            Control::While { condition, predicate, body, .. } => {
                let (condition, body) = (self.steps(condition)?, self.steps(body)?);
                self.work.push(stitch::while_loop(condition, self.places.place(*predicate), body));
            }
            Control::Case { index, branches } => {
                let branches = branches.iter().map(|branch| self.steps(branch));
                let branches = branches.collect::<Result<_>>()?;
                self.work.push(stitch::case(self.places.place(*index), branches));
            }
        }
        Ok(())
    }

    fn opaque(&mut self, opaque: &Opaque<'p>) -> Result<(), Diagnostic> {
        let (Opaque { op, gather, captures, .. }, function) = (opaque, self.function);
        let own = &op.operands[..op.operands.len() - usize::from(gather.is_some())];
        let gathered = gather.iter().flat_map(|gather| &gather.operands);
        let values = own.iter().chain(gathered).chain(captures);
        let input = |(&value, pointer)| Tensor {
            pointer: self.places.pointer(pointer),
            shape: function.shape(value).clone(),
        };
        let mut operands: Vec<_> = values.zip(&opaque.inputs).map(input).collect();
        let captured = operands.split_off(operands.len() - captures.len());
        let output = |(&value, &buffer)| Tensor {
            pointer: self.places.place(buffer).into(),
            shape: function.shape(value).clone(),
        };
        let results: Vec<_> = op.results.iter().zip(&opaque.outputs).map(output).collect();
        let callable = |region| {
            let captures = captures.iter().copied().zip(captured.iter().cloned());
            Callable::new(function, op, region, captures, &mut self.places)
        };
        let regions = op.regions.iter().map(callable).collect::<Result<Vec<_>, _>>()?;

        let (x, y) = (&operands[..], &results[..]);
        match &op.kind {
            OpKind::Infeed
            | OpKind::Outfeed
            | OpKind::Send(_)
            | OpKind::Recv(_)
            | OpKind::CustomCall(_)
            | OpKind::Collective(_)
            | OpKind::ReplicaId
            | OpKind::PartitionId => self.external(op, x, y),
            OpKind::Convolution(convolution) => self.convolution(convolution, &x[0], &x[1], &y[0]),
            OpKind::Gather { axes, .. } => self.gather(axes, &x[0], &x[1], &y[0]),
            OpKind::Scatter { axes } => {
                let dims = function.shape(op.operands[y.len() + 1]).dims();
                self.scatter(axes, *gather, &x[y.len()..], dims, y, &regions[0]);
            }
            OpKind::Reduce { axes } => self.reduce(axes, x, y, &regions[0]),
            OpKind::ReduceWindow(window) => self.reduce_window(window, x, y, &regions[0]),
            OpKind::SelectAndScatter(window) => self.select_and_scatter(window, x, &y[0], &regions),
            &OpKind::Sort { axis } => self.sort(axis, x, y, &regions[0]),
            &OpKind::TopK { k } => self.top_k(k, &x[0], y),
            &OpKind::RngBitGenerator(algorithm) => self.random_bits(algorithm, &x[0], y),
            OpKind::Fft { kind, lengths } => self.fft(*kind, lengths, &x[0], &y[0]),
            &OpKind::Cholesky { lower } => self.cholesky(lower, &x[0], &y[0]),
            OpKind::TriangularSolve(solve) => self.triangular_solve(solve, &x[0], &x[1], &y[0]),
            _ => return Err(no_kernel(op, "")),
        }
        Ok(())
    }

    fn external(&mut self, op: &Op, operands: &[Tensor], results: &[Tensor]) {
        // The host cannot follow a dynamic slice, so it gets a copy.
        let mut fixed = |tensor: &Tensor| {
            if tensor.pointer.shifts.is_empty() {
                return (tensor.pointer.place, tensor.shape.clone());
            }
            let copy = self.places.scratch(tensor.element(), tensor.dims());
            self.copy(&[tensor.count()], &tensor.view([1]), &copy.view([1]));
            (copy.pointer.place, copy.shape)
        };
        let operands = operands.iter().map(&mut fixed).collect();
        let results = results.iter().map(&mut fixed).collect();
        let (kind, exchange) = (op.kind.clone(), exchange(self.function, op));
        self.push(Step::External(Box::new(External { kind, exchange, operands, results })));
    }

    /// Adds a step that holds no kernel.
    pub fn push(&mut self, step: Step) {
        self.work.push(Work::Ready(step));
    }

    pub fn launch(&mut self, mut code: Code, blocks: usize, threads: usize) {
        code.reach(blocks.saturating_mul(threads));
        if blocks > 0 {
            self.work.push(Work::Launch(Launch { code, blocks, threads, phases: 1 }));
        }
    }

    /// Launches a thread for each number below `count`. `write` gets the name of that number.
    pub fn for_each(&mut self, count: usize, write: impl FnOnce(&mut Code, &str)) {
        if count == 0 {
            return;
        }
        let (mut code, threads) = (Code::default(), block_for(count));
        let index = code.index(format_args!("b * {threads} + t"));
        open!(code, "if ({index} < {count})");
        write(&mut code, &index);
        code.close();
        self.launch(code, count.div_ceil(threads), threads);
    }
}

/// The threads of a block, where there are `count` in all and they share nothing.
pub fn block_for(count: usize) -> usize {
    count.min(THREADS).next_multiple_of(WARP)
}
