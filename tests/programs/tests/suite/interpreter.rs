use ferrule_core::host::{Alias, HostCompiler, HostProgram};
use ferrule_core::{Cancel, Code, Result};
use ferrule_interpreter::{Interpreter, evaluate};
use ferrule_ir::{ElementType, Literal, Module, Shape, parse, verify};
use ferrule_test_programs::random::{self, Program};
use ferrule_test_programs::{Backend, op_files};

#[test]
fn passes_the_op_files() {
    op_files::check(&[Backend::new("the interpreter", Interpreter)]);
}

#[test]
fn random_programs_are_valid_and_survive_printing() {
    for seed in (0..100).filter(|seed| seed % 4 != 0) {
        let program = Program::generate(seed);
        let reread = parse(program.module().to_string().as_bytes()).and_then(verify);
        let reread = reread.unwrap_or_else(|error| panic!("seed {seed}: {error}\n{program}"));
        assert_eq!(evaluate(&reread, &program.arguments), Ok(program.expected()), "seed {seed}");
    }
}

#[test]
fn refuses_a_tensor_that_memory_cannot_hold() {
    let text = "func.func @main() -> tensor<70368744177664xi32> {
      %x = stablehlo.iota dim = 0 : tensor<70368744177664xi32>
      return %x : tensor<70368744177664xi32>
    }";
    let module = parse(text.as_bytes()).and_then(verify).unwrap();
    assert_eq!(evaluate(&module, &[]).unwrap_err().code(), Code::ResourceExhausted);
}

#[test]
fn refuses_arguments_of_other_shapes() {
    let module = parse(b"func.func @main(%x: tensor<2xf32>) { return }").unwrap();
    let error = evaluate(&module, &[Literal::from_f64(Shape::scalar(ElementType::F32), 0.0)]);
    assert_eq!(error.unwrap_err().message(), "expected (tensor<2xf32>), but got (tensor<f32>)");
}

/// A back end that takes the maximum for the minimum.
struct Faulty;

impl HostCompiler for Faulty {
    fn compile(
        &self,
        module: &Module,
        aliases: &[Alias],
        cancel: &Cancel,
    ) -> Result<Box<dyn HostProgram>> {
        let text = module.to_string().replace("stablehlo.minimum", "stablehlo.maximum");
        Interpreter.compile(&parse(text.as_bytes())?, aliases, cancel)
    }
}

#[test]
#[should_panic(expected = "these seeds fail")]
fn random_programs_catch_a_wrong_op() {
    random::check(&[vec![Backend::new("a faulty back end", Faulty)]], 1..16);
}
