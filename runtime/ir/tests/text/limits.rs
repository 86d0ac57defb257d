//! Programs at and past the stated limits.

use ferrule_ir::DiagnosticKind;
use ferrule_ir::limits::{MAX_CALL_DEPTH, MAX_NESTING, MAX_RANK};

use crate::{assert_round_trips, program, read, refusal};

#[track_caller]
fn assert_too_large(text: &str, words: &str) {
    let error = refusal(text);
    assert!(error.kind == DiagnosticKind::TooLarge && error.message.contains(words), "{error:?}");
}

fn nested_cases(depth: usize) -> String {
    let (open, close) =
        ("\"stablehlo.case\"(%i) ({\n", "stablehlo.return }) : (tensor<i32>) -> ()\n");
    program("%i: tensor<i32>", &(open.repeat(depth) + &close.repeat(depth)))
}

/// Functions that each call the next `calls` times.
fn chain(length: usize, calls: usize) -> String {
    let function = |number: usize| {
        let body = format!("call @f{}() : () -> ()\n", number + 1).repeat(calls);
        format!("func.func private @f{number}() {{ {body} return }}\n")
    };
    let middle: String = (1..length - 1).map(function).collect();
    program("", "call @f1() : () -> ()")
        + &middle
        + &format!("func.func @f{}() {{ return }}", length - 1)
}

#[test]
fn the_deepest_programs_fit_a_small_stack() {
    let run = || {
        assert_round_trips(&read(nested_cases(MAX_NESTING - 1)));
        read(chain(MAX_CALL_DEPTH, 1));
    };
    std::thread::Builder::new().stack_size(1 << 20).spawn(run).unwrap().join().unwrap();
}

#[test]
fn deeper_nesting_is_refused() {
    let many = |text: &str| text.repeat(100_000);
    assert_too_large(&nested_cases(MAX_NESTING), "64 levels");
    assert_too_large(&program(&format!("%x: {}", many("tuple<")), ""), "64 levels");
    assert_too_large(&format!("#a = {}", many("[")), "64 levels");
    assert_too_large(&format!("#a = {}", many("{a = ")), "64 levels");
    assert_too_large(&chain(MAX_CALL_DEPTH + 1, 1), "128 levels");
    assert_too_large(&chain(20_000, 1), "128 levels");
    let brackets = format!("stablehlo.constant dense<{}{}> : tensor<1xi8>", many("["), many("]"));
    assert!(refusal(program("", &brackets)).message.contains("nest deeper"));
}

#[test]
fn locations_may_nest_without_limit() {
    let location = format!("loc({}unknown{})", "callsite(".repeat(100_000), ")".repeat(100_000));
    assert_round_trips(&read(program("", "") + &location));
}

#[test]
fn calls_that_would_inline_to_too_many_ops_are_refused() {
    assert_too_large(&chain(100, 2), "2000000 ops");
}

#[test]
fn sizes_cannot_overflow() {
    let parameter = |dims: &str| program(&format!("%x: tensor<{dims}f32>"), "");
    read(parameter(&"1x".repeat(MAX_RANK)));
    assert_too_large(&parameter(&"1x".repeat(MAX_RANK + 1)), "rank 33");
    assert_too_large(&parameter("4294967296x4294967296x"), "2^48 bytes");
    assert_too_large(&parameter("0x4294967296x4294967296x"), "2^48 bytes");

    let (parameters, max) = ("%x: tensor<2xf32>, %s: tensor<f32>", i64::MAX);
    let types = ": (tensor<2xf32>, tensor<f32>) -> tensor<2xf32>";
    let pad =
        format!("stablehlo.pad %x, %s, low = [{max}], high = [-{max}], interior = [0] {types}");
    assert_too_large(&program(parameters, &pad), "with its padding");
    for name in ["window_dimensions", "window_strides", "base_dilations", "window_dilations"] {
        let window = format!(
            "\"stablehlo.reduce_window\"(%x, %s) ({{ stablehlo.return }}) {{{name} = array<i64: {max}>}} {types}"
        );
        assert_too_large(&program(parameters, &window), "the window is past");
    }
}

#[test]
fn a_huge_splat_takes_no_memory() {
    assert_round_trips(&read(program(
        "",
        "stablehlo.constant dense<1.0> : tensor<1000000x1000000xf32>",
    )));
}
