//! A program of one op, and ways to run it.

use std::cell::Cell;
use std::sync::LazyLock;

use ferrule_core::{Cancel, Result};
use ferrule_cpu_base::{Call, Isa, Pool, Target};
use ferrule_cpu_kernels::{ElementFunction, plan, plan_scatter_of_gather};
use ferrule_interpreter::evaluate;
use ferrule_ir::{
    Builder, Function, FunctionId, Id, Literal, Location, Module, OpKind, Region, Shape, Type,
    ValueId, Values,
};

static POOLS: LazyLock<[Pool; 2]> = LazyLock::new(|| [Pool::new(1), Pool::new(3)]);

pub struct Case {
    function: Function,
    /// The operands, then the captures.
    inputs: Vec<Literal>,
    /// Whether a region was of no known form.
    pub compiled: Cell<bool>,
}

impl Case {
    /// `regions` gets the inputs past `operands`, which it may capture.
    pub fn with_captures(
        kind: OpKind,
        inputs: Vec<Literal>,
        operands: usize,
        stated: &[Shape],
        regions: impl FnOnce(&mut Builder, &[ValueId]) -> Vec<Region>,
    ) -> Self {
        let mut builder = Builder::default();
        let open = builder.open_region();
        let parameters: Values =
            inputs.iter().map(|input| builder.parameter(input.shape().clone().into())).collect();
        let regions = regions(&mut builder, &parameters[operands..]);
        let stated: Vec<Type> = stated.iter().cloned().map(Type::from).collect();
        let results = builder.add(kind, &parameters[..operands], regions, &stated).unwrap();
        let body = builder.close_region(open, parameters, results);
        let function = builder.finish("main".into(), body, Location::default());
        Self { function, inputs, compiled: Cell::new(false) }
    }

    pub fn with_regions(
        kind: OpKind,
        inputs: Vec<Literal>,
        regions: impl FnOnce(&mut Builder) -> Vec<Region>,
    ) -> Self {
        let operands = inputs.len();
        Self::with_captures(kind, inputs, operands, &[], |builder, _| regions(builder))
    }

    /// A scatter whose updates are gathered. The inputs are the scatter's two, then the gather's.
    pub fn fused(
        scatter: OpKind,
        gather: OpKind,
        inputs: Vec<Literal>,
        region: impl FnOnce(&mut Builder) -> Region,
    ) -> Self {
        let mut builder = Builder::default();
        let open = builder.open_region();
        let x: Values =
            inputs.iter().map(|input| builder.parameter(input.shape().clone().into())).collect();
        let updates = builder.add(gather, &x[2..], Vec::new(), &[]).unwrap()[0];
        let regions = vec![region(&mut builder)];
        let results = builder.add(scatter, &[x[0], x[1], updates], regions, &[]).unwrap();
        let body = builder.close_region(open, x, results);
        let function = builder.finish("main".into(), body, Location::default());
        Self { function, inputs, compiled: Cell::new(false) }
    }

    pub fn new(kind: OpKind, inputs: Vec<Literal>) -> Self {
        Self::with_regions(kind, inputs, |_| Vec::new())
    }

    /// Asserts that the kernel gives the interpreter's bits, or a NaN for a NaN.
    pub fn check(&self) {
        self.check_against(&self.expected(), |got, want| {
            (0..got.shape().element_count()).find(|&at| !same(got, want, at))
        });
    }

    /// Asserts that the kernel is within `tolerance` of the interpreter, relative to the largest
    /// element, and has NaNs where that has.
    pub fn check_close(&self, tolerance: f64) {
        self.check_against(&self.expected(), |got, want| {
            let parts = |tensor: &Literal, at| [tensor.f64_at(at), tensor.imaginary_at(at)];
            let mut positions = 0..got.shape().element_count();
            let scale =
                positions.clone().flat_map(|at| parts(want, at)).fold(0.0, |a, b| b.abs().max(a));
            positions.find(|&at| {
                let close = |(a, b): (f64, f64)| {
                    (a - b).abs() <= tolerance * scale || a.is_nan() && b.is_nan()
                };
                !parts(got, at).into_iter().zip(parts(want, at)).all(close)
            })
        });
    }

    fn expected(&self) -> Vec<Literal> {
        evaluate(&module(self.function.clone()), &self.inputs).unwrap()
    }

    /// Runs on every instruction set with one and three threads, which must agree to the bit.
    pub fn check_against(
        &self,
        want: &[Literal],
        differ: impl Fn(&Literal, &Literal) -> Option<usize>,
    ) {
        for isa in Isa::available() {
            let [alone, shared] =
                POOLS.each_ref().map(|pool| self.run(isa, pool, &Cancel::default()).unwrap());
            assert!(alone == shared, "threads change the bits on {isa:?} of\n{}", self.text());
            for (got, want) in alone.iter().zip(want) {
                if let Some(at) = differ(got, want) {
                    let [got, want] = [got, want].map(|x| (x.f64_at(at), x.bits_at(at)));
                    panic!("{isa:?} has {got:x?} at {at}, not {want:x?}, in\n{}", self.text());
                }
            }
        }
    }

    fn text(&self) -> String {
        module(self.function.clone()).to_string()
    }

    pub fn run(&self, isa: Isa, pool: &Pool, cancel: &Cancel) -> Result<Vec<Literal>> {
        let (function, target) = (&self.function, Target { isa, threads: pool.threads() });
        let (op, earlier) = function.body.ops.split_last().unwrap();
        let captures = &function.body.parameters[op.operands.len() + earlier.len()..];
        let compile = |region: &Region| -> Result<Box<dyn ElementFunction>> {
            self.compiled.set(true);
            let mut body = region.clone();
            body.parameters.extend_from_slice(captures);
            Ok(Box::new(Interpreted(module(Function { body, ..function.clone() }))))
        };
        let kernel = match earlier {
            [gather] => plan_scatter_of_gather(function, op, gather, captures, target, &compile)?,
            _ => plan(function, op, captures, target, &compile)?,
        };
        let shapes: Vec<_> = op.results.iter().map(|&result| function.shape(result)).collect();
        let mut inputs: Vec<_> = self.inputs.iter().map(Memory::of).collect();
        let mut outputs: Vec<_> = shapes.iter().map(|shape| Memory::for_shape(shape)).collect();
        if matches!(op.kind, OpKind::Scatter { .. }) {
            inputs[..shapes.len()].swap_with_slice(&mut outputs);
        }
        let mut scratch = Memory::new(kernel.scratch_bytes(), 0);
        let call = Call {
            inputs: &inputs.iter_mut().map(|each| each.start().cast_const()).collect::<Vec<_>>(),
            outputs: &outputs.iter_mut().map(Memory::start).collect::<Vec<_>>(),
            scratch: scratch.start(),
            pool,
            cancel,
        };
        // SAFETY: the memory has the shapes and the size that were planned for.
        unsafe { kernel.run(&call) }?;
        scratch.contents();
        let literal =
            |(memory, &shape): (&Memory, &&Shape)| Literal::new(shape.clone(), memory.contents());
        Ok(outputs.iter().zip(&shapes).map(literal).collect())
    }
}

fn same(got: &Literal, want: &Literal, at: usize) -> bool {
    let alike = |a: f64, b: f64| a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan();
    got.element_bytes(at) == want.element_bytes(at)
        || got.shape().element().real_part().is_float()
            && alike(got.f64_at(at), want.f64_at(at))
            && alike(got.imaginary_at(at), want.imaginary_at(at))
}

fn module(function: Function) -> Module {
    Module {
        name: String::new(),
        functions: [function].into_iter().collect(),
        entry: FunctionId::new(0),
        num_replicas: None,
        num_partitions: None,
        files: Vec::new(),
    }
}

/// Junk, with more around it that shows a write out of bounds.
struct Memory {
    bytes: Vec<u8>,
    used: std::ops::Range<usize>,
}

impl Memory {
    const JUNK: u8 = 0xf3;

    /// Starts `skew` bytes into a cache line.
    fn new(size: usize, skew: usize) -> Self {
        let bytes = vec![Self::JUNK; size + 256];
        let start = 64 + bytes.as_ptr().align_offset(64) + skew;
        Self { bytes, used: start..start + size }
    }

    fn for_shape(shape: &Shape) -> Self {
        Self::new(shape.byte_size(), shape.element().real_part().size())
    }

    fn of(literal: &Literal) -> Self {
        let mut memory = Self::for_shape(literal.shape());
        for copy in memory.bytes[memory.used.clone()].chunks_mut(literal.bytes().len().max(1)) {
            copy.copy_from_slice(literal.bytes());
        }
        memory
    }

    fn start(&mut self) -> *mut u8 {
        self.bytes[self.used.start..].as_mut_ptr()
    }

    fn contents(&self) -> &[u8] {
        let mut around = self.bytes[..self.used.start].iter().chain(&self.bytes[self.used.end..]);
        assert!(around.all(|&byte| byte == Self::JUNK), "a write out of bounds");
        &self.bytes[self.used.clone()]
    }
}

struct Interpreted(Module);

impl ElementFunction for Interpreted {
    unsafe fn call(&self, arguments: *const *const u8, results: *const *mut u8, _: &Cancel) {
        let function = &self.0.functions[self.0.entry];
        // SAFETY: there is a pointer to each argument and each result.
        unsafe {
            let read = |(index, &parameter): (usize, &ValueId)| {
                let shape = function.shape(parameter);
                let bytes = std::slice::from_raw_parts(*arguments.add(index), shape.byte_size());
                Literal::new(shape.clone(), bytes)
            };
            let inputs: Vec<_> = function.body.parameters.iter().enumerate().map(read).collect();
            for (index, result) in evaluate(&self.0, &inputs).unwrap().iter().enumerate() {
                (*results.add(index)).copy_from(result.bytes().as_ptr(), result.bytes().len());
            }
        }
    }
}
