//! Whole regions as scalars.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use ferrule_core::host::{Alias, Frame, HostCompiler, HostProgram, ProgramInfo};
use ferrule_core::{Cancel, Code, Result};
use ferrule_cpu_base::{Call, Kernel, Pool};
use ferrule_cpu_scalar::{ScalarFunction, small_region};
use ferrule_interpreter::Interpreter;
use ferrule_ir::{ElementType, Literal, Module, Shape};
use ferrule_test_programs::{Backend, Tolerance, compare, op_files, random};

use crate::{Memory, parse, run};

/// Compiles the programs that are small, which it counts, and interprets the rest.
struct SmallPrograms(Arc<AtomicUsize>);

impl HostCompiler for SmallPrograms {
    fn compile(
        &self,
        module: &Module,
        aliases: &[Alias],
        cancel: &Cancel,
    ) -> Result<Box<dyn HostProgram>> {
        let function = ferrule_compiler::expand(module, cancel)?;
        let Some(kernel) = small_region(&function, &function.body, &[])? else {
            return Interpreter.compile(module, aliases, cancel);
        };
        self.0.fetch_add(1, Ordering::Relaxed);
        Ok(Box::new(SmallProgram(kernel)))
    }
}

struct SmallProgram(Box<dyn Kernel>);

impl HostProgram for SmallProgram {
    fn info(&self) -> ProgramInfo {
        ProgramInfo::default()
    }

    unsafe fn run(&self, frame: &Frame<'_>) -> Result<()> {
        let &Frame { parameters: inputs, results: outputs, temp: scratch, cancel, .. } = frame;
        // SAFETY: the frame holds the region's parameters and results, which may overlap.
        unsafe { self.0.run(&Call { inputs, outputs, scratch, pool: &Pool::new(1), cancel }) }
    }
}

fn count_small_programs(check: impl FnOnce(Backend)) -> usize {
    let count = Arc::default();
    check(Backend::new("scalars", SmallPrograms(Arc::clone(&count))));
    count.load(Ordering::Relaxed)
}

#[test]
fn random_programs_match_the_interpreter() {
    let compiled = count_small_programs(|backend| random::check(&[vec![backend]], 0..100));
    assert!(compiled >= 20, "only {compiled} programs are small");
}

#[test]
fn op_files_give_their_results() {
    let compiled = count_small_programs(|backend| op_files::check(&[backend]));
    assert!(compiled >= 100, "only {compiled} programs are small");
}

#[test]
fn captures_follow_the_parameters_and_results_may_replace_arguments() {
    let module = parse(
        "func.func @main(%x: tensor<4xi32>, %zero: tensor<i32>, %scale: tensor<i32>) -> tensor<i32> {
          %r = stablehlo.reduce(%x init: %zero) across dimensions = [0]
              : (tensor<4xi32>, tensor<i32>) -> tensor<i32>
            reducer(%a: tensor<i32>, %b: tensor<i32>) {
              %p = stablehlo.multiply %b, %scale : tensor<i32>
              %s = stablehlo.subtract %a, %p : tensor<i32>
              stablehlo.return %s : tensor<i32>
            }
          return %r : tensor<i32>
        }",
    );
    let function = &module.functions[module.entry];
    let (reducer, captures) = (&function.body.ops[0].regions[0], &function.body.parameters[2..]);
    let compiled = ScalarFunction::compile(function, reducer, captures).unwrap();
    let mut values =
        Memory::holding(&Literal::from_integers(Shape::new(ElementType::S32, &[3]), &[100, 3, 7]));
    let addresses = [0, 1, 2].map(|position| values.at(position));
    // SAFETY: the region takes three integers and gives one.
    unsafe { compiled.call(addresses.as_ptr().cast(), addresses.as_ptr()) };
    assert_eq!(values.literal().integer_at(0), 79);
}

#[test]
fn a_large_combiner_is_an_error_that_says_so() {
    let module = parse(
        "func.func @main(%x: tensor<f32>) -> tensor<9999xf32> {
          %y = stablehlo.broadcast_in_dim %x, dims = [] : (tensor<f32>) -> tensor<9999xf32>
          return %y : tensor<9999xf32>
        }",
    );
    let function = &module.functions[module.entry];
    let error = ScalarFunction::compile(function, &function.body, &[]).err().unwrap();
    assert_eq!(error.code(), Code::Unimplemented);
    assert!(error.message().contains("over 512 elements"), "{error}");
}

#[test]
fn functions_of_short_tensors_share_vectors() {
    for element in ["f32", "f64"] {
        let ops = [
            "cbrt",
            "exponential",
            "exponential_minus_one",
            "log",
            "log_plus_one",
            "logistic",
            "tanh",
        ];
        let ops = ops.map(|op| format!("stablehlo.{op} %x : T"));
        let ops = ops.iter().map(String::as_str).chain(["chlo.erf %x : T -> T"]);
        for op in ops {
            let text = format!("func.func @main(%x: T) -> T {{\n %y = {op}\n return %y : T\n}}");
            let module = parse(&text.replace('T', &format!("tensor<7x{element}>")));
            let function = &module.functions[module.entry];
            let shape = function.shape(function.body.results[0]);
            let values = [0.3, -0.0, f64::NAN, -0.7, 12.5, f64::INFINITY, 1e-40];
            let arguments = [Literal::from_f64s(shape.clone(), &values)];
            let kernel = small_region(function, &function.body, &[]).unwrap().unwrap();
            let (mut inputs, mut outputs) =
                ([Memory::holding(&arguments[0])], [Memory::new(shape)]);
            // SAFETY: these are the function's parameter and result.
            unsafe { run(&*kernel, &mut inputs, &mut outputs, &Cancel::default()) }.unwrap();
            let expected = ferrule_interpreter::evaluate(&module, &arguments).unwrap();
            let verdict = compare(&outputs[0].literal(), &expected[0], Tolerance::Ulps(3));
            assert_eq!(verdict, Ok(()), "{op}");
        }
    }
}
