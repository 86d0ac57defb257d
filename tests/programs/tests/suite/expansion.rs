use ferrule_compiler::expand;
use ferrule_core::host::{Alias, HostCompiler, HostProgram};
use ferrule_core::{Cancel, Code, Result};
use ferrule_interpreter::Interpreter;
use ferrule_ir::op::SpecialOp;
use ferrule_ir::{Function, FunctionId, Id, Module, OpKind, Region, parse, verify};
use ferrule_test_programs::{Backend, op_files, random};

/// Interprets the expanded program, once it is seen to keep `expand`'s promises.
struct Expanding;

impl HostCompiler for Expanding {
    fn compile(
        &self,
        module: &Module,
        aliases: &[Alias],
        cancel: &Cancel,
    ) -> Result<Box<dyn HostProgram>> {
        let function = expand(module, cancel)?;
        assert!(function.types.values().all(|kind| kind.as_tensor().is_some()));
        // An effect without its tokens is no longer StableHLO.
        let is_pure = check_ops(&function, &function.body);
        let functions = [function].into_iter().collect();
        let expanded = Module { functions, entry: FunctionId::new(0), ..module.clone() };
        if is_pure {
            verify(expanded.clone())?;
        }
        Interpreter.compile(&expanded, aliases, cancel)
    }
}

/// Returns whether there are no effects.
fn check_ops(function: &Function, region: &Region) -> bool {
    use OpKind::*;
    let mut is_pure = true;
    for op in &region.ops {
        let (operand, result) =
            (|n: usize| function.shape(op.operands[n]), || function.shape(op.results[0]));
        match op.kind {
            Call(_)
            | Composite { .. }
            | Tuple
            | GetTupleElement { .. }
            | AfterAll
            | If
            | Map
            | BatchNorm { .. }
            | Rng(_)
            | GetDimensionSize { .. }
            | ReplicaId
            | PartitionId => {
                panic!("{:?} is left", op.kind)
            }
            OptimizationBarrier => assert_eq!(op.operands.len(), 1),
            Special(special) => assert_eq!(special, SpecialOp::Erf),
            BitcastConvert => assert_eq!(operand(0).element().bits(), result().element().bits()),
            Select | Clamp => assert!((0..3).all(|n| operand(n).dims() == result().dims())),
            Infeed | Outfeed | Send(_) | Recv(_) => is_pure = false,
            _ => {}
        }
        op.regions.iter().for_each(|inner| is_pure &= check_ops(function, inner));
    }
    is_pure
}

#[test]
fn passes_the_op_files() {
    op_files::check(&[Backend::new("expansion", Expanding)]);
}

#[test]
fn keeps_the_results_of_random_programs() {
    random::check(&[vec![Backend::new("expansion", Expanding)]], 1..16);
}

#[test]
fn special_functions_are_accurate() {
    crate::special_functions::check(&Backend::new("expansion", Expanding));
}

#[test]
fn stops_when_cancelled() {
    let (module, cancel) = (parse(b"func.func @main() { return }").unwrap(), Cancel::default());
    cancel.cancel();
    assert_eq!(expand(&module, &cancel).unwrap_err().code(), Code::Cancelled);
}
