//! What a wrong or unsupported program is told.

use ferrule_ir::DiagnosticKind::{Invalid, Unsupported};
use ferrule_ir::{Id, ValueId, verify};

use crate::{program, read, refusal};

/// Short names for the types of `PARAMETERS`, which the cases use.
const TYPES: &str = "!m = tensor<2x3xf32> !s = tensor<f32> !i = tensor<i32> !n = tensor<4x1xi32> ";
const PARAMETERS: &str = "%m: !m, %s: !s, %i: !i, %n: !n";

#[track_caller]
fn assert_message(op: &str, expected: &str) {
    let error = refusal(TYPES.to_owned() + &program(PARAMETERS, op));
    assert_eq!(error.to_string(), expected, "for {op}");
}

#[test]
fn wrong_ops_show_the_numbers_that_disagree() {
    for (op, message) in [
        ("stablehlo.add %m, %s : !m", "add: sizes differ: tensor<2x3xf32> and tensor<f32>"),
        ("stablehlo.add %s, %i : !s", "add: element types differ: tensor<f32> and tensor<i32>"),
        ("stablehlo.add %s : !s", "add: expected 2 operands, found 1"),
        ("stablehlo.not %s : !s", "not: expected booleans or integers, found tensor<f32>"),
        ("stablehlo.negate %m : !s", "negate: the result must be tensor<2x3xf32>, not tensor<f32>"),
        (
            "stablehlo.compare LT, %i, %i, FLOAT : (!i, !i) -> tensor<i1>",
            "compare: FLOAT is no way to compare i32",
        ),
        (
            "stablehlo.dot %m, %m : (!m, !m) -> !m",
            "dot_general: contracting sizes differ: lhs has 3, rhs has 2",
        ),
        (
            "stablehlo.reshape %m : (!m) -> tensor<5xf32>",
            "reshape: tensor<2x3xf32> has 6 elements, but tensor<5xf32> has 5",
        ),
        ("stablehlo.transpose %m, dims = [1, 1] : (!m) -> !m", "transpose: dims: 1 appears twice"),
        ("stablehlo.transpose %m : (!m) -> !m", "transpose: `permutation` or `dims` is missing"),
        ("stablehlo.reverse %m, dims = [2] : !m", "reverse: dims: 2 is out of range for rank 2"),
        (
            "stablehlo.slice %m [0:2, 1:4] : (!m) -> !m",
            "slice: the range 1:4 does not fit axis 1 of tensor<2x3xf32>",
        ),
        ("stablehlo.slice %m [0:2, 0:3:0] : (!m) -> !m", "slice: axis 1 cannot have a stride of 0"),
        (
            "stablehlo.broadcast_in_dim %m, dims = [1, 0] : (!m) -> !m",
            "broadcast_in_dim: axis 0 of tensor<2x3xf32> has size 2, but becomes axis 1 of tensor<2x3xf32>",
        ),
        (
            "stablehlo.pad %m, %s, low = [-3, 0], high = [0, 0], interior = [0, 0] : (!m, !s) -> !m",
            "pad: padding gives axis 0 of tensor<2x3xf32> a size of -1",
        ),
        (
            "stablehlo.dynamic_slice %m, %i, %i, sizes = [3, 3] : (!m, !i, !i) -> tensor<3x3xf32>",
            "dynamic_slice: tensor<3x3xf32> does not fit in tensor<2x3xf32>",
        ),
        (
            "\"stablehlo.gather\"(%m, %n) {dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 0, 3>} : (!m, !n) -> tensor<4x3xf32>",
            "gather: axis 0 is collapsed or batched, so its slice size must be 1, not 0",
        ),
        (
            "stablehlo.reduce(%m init: %i) applies stablehlo.add across dimensions = [0, 1] : (!m, !i) -> !s",
            "reduce: the initial value must be tensor<f32>, not tensor<i32>",
        ),
        (
            "stablehlo.while(%j = %i) : !i cond { stablehlo.return %j : !i } do { stablehlo.return %j : !i }",
            "while: the condition's results must have tensor<i1> at position 0, not tensor<i32>",
        ),
        (
            "chlo.top_k(%m, k = 4) : !m -> (!m, !m)",
            "top_k: the last axis of tensor<2x3xf32> has fewer than 4 elements",
        ),
        ("stablehlo.cholesky %m : !m", "cholesky: expected square matrices, found tensor<2x3xf32>"),
        ("call @missing() : () -> ()", "call: @missing is not defined"),
        ("stablehlo.frobnicate %m : !m", "unknown op `stablehlo.frobnicate`"),
        ("%m = stablehlo.abs %m : !m", "abs: %m is defined twice"),
        ("%a, %b = stablehlo.abs %m : (!m) -> !m", "abs: 2 results are named, but there are 1"),
    ] {
        assert_message(op, &format!("2:1: {message}"));
    }
}

#[test]
fn wrong_syntax_is_shown_where_it_stands() {
    for (op, message) in [
        ("%0 = stablehlo.add %m, %x : !m", "2:24: add: %x is not defined here"),
        ("%0 = stablehlo.add %m %m : !m", "2:23: add: expected `:`, found `%m`"),
        ("%0 = stablehlo.abs %m#1 : !m", "2:20: abs: %m has 1 values, so no #1"),
        (
            "%0 = stablehlo.abs %m : (!s) -> !m",
            "2:28: abs: operand 0 is tensor<2x3xf32>, but is used as tensor<f32>",
        ),
        (
            "%0 = stablehlo.constant dense<[1, 256]> : tensor<2xi8>",
            "2:35: constant: expected a value of type i8, found `256]>`",
        ),
        (
            "%0 = stablehlo.constant dense<[1]> : tensor<2xi8>",
            "2:33: constant: axis 0 of tensor<2xi8> needs 2 values, but has 1",
        ),
        (
            "stablehlo.custom_call @\"éé\"() {a = \"b} : () -> ()",
            "2:36: custom_call: this string does not end on its line",
        ),
    ] {
        assert_message(op, message);
    }
    let cut = refusal("func.func @main() {\n  %0 = stablehlo.iota dim = 0 : tensor<2x");
    assert_eq!(cut.to_string(), "2:42: iota: expected an element type, but the text ends");
    let unreturned = refusal("func.func @main() -> tensor<f32> { return }");
    assert_eq!(
        unreturned.to_string(),
        "1:1: @main returns (), but its signature says (tensor<f32>)"
    );
}

#[test]
fn other_formats_and_features_are_named() {
    let op = |text: &str| (TYPES.to_owned() + &program(PARAMETERS, text)).into_bytes();
    let algorithm = "stablehlo.dot_general %m, %m, contracting_dims = [0] x [0], algorithm = <lhs_precision_type = i8, \
        rhs_precision_type = tf32, accumulation_type = f32, num_primitive_operations = 1> : (!m, !m) -> tensor<3x3xf32>";
    for (source, kind, words) in [
        (b"".to_vec(), Invalid, "no function; export StableHLO text with `jax.jit(f)"),
        (
            b"HloModule jit_f\nENTRY main {}".to_vec(),
            Unsupported,
            "this is HLO text, not StableHLO text; export",
        ),
        (b"ML\xefR\x0dMLIR22.0.0\0".to_vec(), Unsupported, "not a portable artifact"),
        (b"\x0a\x05jit_f\x12\x04main".to_vec(), Unsupported, "binary data"),
        (b"\x1f\x8b\x08".to_vec(), Invalid, "compressed file"),
        (op("stablehlo.constant dense_resource<__elided__> : !m"), Invalid, "were elided"),
        (op("stablehlo.constant dense<...> : !m"), Invalid, "were elided"),
        (
            op("stablehlo.convert %m : (!m) -> tensor<2x3x!quant.uniform<i8:f32, 0.5>>"),
            Unsupported,
            "quantized types (`!quant.uniform`)",
        ),
        (op("stablehlo.uniform_quantize %m"), Unsupported, "quantized types"),
        (op("mhlo.add %m, %m : !m"), Unsupported, "is MHLO"),
        (op("stablehlo.abs %m : tensor<*xf32>"), Unsupported, "unranked"),
        (op(algorithm), Unsupported, "an algorithm that rounds f32 to i8 is not supported"),
        (
            op("call @main(%m, %s, %i, %n) : (!m, !s, !i, !n) -> ()"),
            Unsupported,
            "@main calls itself",
        ),
    ] {
        let error = refusal(source);
        assert!(error.kind == kind && error.message.contains(words), "{error:?} lacks {words}");
    }
}

#[test]
fn donations_must_fit_their_results() {
    let error = refusal(
        "func.func @main(%x: tensor<2xf32> {tf.aliasing_output = 0 : i32}, %y: tensor<3xf32>) -> tensor<3xf32> { return %y : tensor<3xf32> }",
    );
    assert_eq!(
        error.message,
        "@main donates parameter 0, tensor<2xf32>, to result 0, tensor<3xf32>"
    );
}

#[test]
fn a_built_module_cannot_use_values_out_of_turn() {
    let text = program("%x: tensor<f32>", "%y = stablehlo.abs %x : tensor<f32>");
    for value in [1, 99] {
        let mut module = read(&text).into_module();
        module.functions[module.entry].body.ops[0].operands[0] = ValueId::new(value);
        assert!(verify(module).unwrap_err().message.contains("is not defined where it is used"));
    }
}
