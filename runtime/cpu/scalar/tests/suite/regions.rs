//! Whole regions as scalars.

use ferrule_core::{Cancel, Code};
use ferrule_cpu_scalar::{ScalarFunction, small_region};
use ferrule_ir::{ElementType, Literal, Shape};
use ferrule_test_programs::random::Program;
use ferrule_test_programs::{Tolerance, compare};

use crate::{Memory, parse, run};

#[test]
fn random_programs_match_the_interpreter() {
    let seeds = std::env::var("FERRULE_SCALAR_SEEDS").map_or(150, |count| count.parse().unwrap());
    let mut compiled = 0;
    for seed in 0..seeds {
        let program = Program::generate(seed);
        let function = ferrule_compiler::expand(&program.module(), &Cancel::default()).unwrap();
        let Some(kernel) = small_region(&function, &function.body, &[]).unwrap() else { continue };
        compiled += 1;
        let expected = program.expected();
        let mut inputs: Vec<_> = program.arguments.iter().map(Memory::holding).collect();
        let mut outputs: Vec<_> = expected.iter().map(|x| Memory::new(x.shape())).collect();
        // SAFETY: these are the function's parameters and results.
        unsafe { run(&*kernel, &mut inputs, &mut outputs, &Cancel::default()) }.unwrap();
        for ((got, want), id) in outputs.iter().zip(&expected).zip(&program.function.body.results) {
            if let Err(why) = compare(&got.literal(), want, Tolerance::Absolute(program.errors[id]))
            {
                panic!("seed {seed}: {why}\n{program}");
            }
        }
    }
    println!("{compiled} of {seeds} programs are small");
    assert!(compiled >= seeds / 10, "only {compiled} programs are small");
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
