use ferrule_ir::limits::MAX_CALL_DEPTH;
use ferrule_ir::{Diagnostic, ElementType, Shape, Verified, parse, verify};

use super::specialize;

const TYPES: &str = "!v = tensor<?xf32> !i = tensor<i32> !n = tensor<1xi32>\n";

fn read(text: &str) -> Verified {
    verify(parse(format!("{TYPES}{text}").as_bytes()).unwrap()).unwrap()
}

fn vector(size: usize) -> Shape {
    Shape::new(ElementType::F32, &[size])
}

/// Specializes code that computes `%y` from `%x`, its length `%size`, and `%data`, another integer.
fn with_length(length: usize, body: &str, others: &str) -> Result<Verified, Diagnostic> {
    let module = read(&format!(
        "func.func @main(%x: !v, %data: !i) -> !v {{
           %size = stablehlo.get_dimension_size %x, dim = 0 : (!v) -> !i
           {body}
           return %y : !v
         }} {others}"
    ));
    specialize(&module, &[vector(length), Shape::scalar(ElementType::S32)])
}

fn result(module: &Verified) -> &Shape {
    assert!(module.is_static());
    let entry = &module.functions[module.entry];
    entry.shape(entry.body.results[0])
}

/// Code that makes `%y` an iota of the length `%length`.
const IOTA: &str = "%n = stablehlo.reshape %length : (!i) -> !n
    %y = stablehlo.dynamic_iota %n, dim = 0 : (!n) -> !v";

#[test]
fn sizes_pass_through_calls_and_each_call_gets_its_own() {
    let body = "%square = call @square(%size) : (!i) -> !i
        %length = call @square(%square) : (!i) -> !i";
    let square =
        "func.func @square(%a: !i) -> !i { %b = stablehlo.multiply %a, %a : !i return %b : !i }";
    assert_eq!(result(&with_length(3, &format!("{body} {IOTA}"), square).unwrap()), &vector(81));
}

#[test]
fn only_what_a_loop_leaves_alone_stays_known() {
    let with_loop = |picked: usize| {
        let body = format!(
            "%r:2 = stablehlo.while(%kept = %size, %counter = %size) : !i, !i cond {{
               %go = stablehlo.compare LT, %counter, %data : (!i, !i) -> tensor<i1>
               stablehlo.return %go : tensor<i1>
             }} do {{
               %next = stablehlo.add %counter, %kept : !i
               stablehlo.return %kept, %next : !i, !i
             }}
             %length = stablehlo.abs %r#{picked} : !i {IOTA}"
        );
        with_length(5, &body, "")
    };
    assert_eq!(result(&with_loop(0).unwrap()), &vector(5));
    assert!(with_loop(1).unwrap_err().message.contains("cannot depend on data"));
}

#[test]
fn a_loop_cannot_change_its_sizes() {
    let body = "%y = stablehlo.while(%z = %x) : !v cond {
          %no = stablehlo.constant dense<false> : tensor<i1>
          stablehlo.return %no : tensor<i1>
        } do {
          %twice = stablehlo.concatenate %z, %z, dim = 0 : (!v, !v) -> !v
          stablehlo.return %twice : !v
        }";
    assert_eq!(
        with_length(2, body, "").unwrap_err().to_string(),
        "4:12: while: the body's results must have tensor<2xf32> at position 0, not tensor<4xf32>"
    );
}

#[test]
fn rules_that_unknown_sizes_put_off_apply_now() {
    let slice = "%y = stablehlo.slice %x [0:4] : (!v) -> !v";
    assert_eq!(result(&with_length(4, slice, "").unwrap()), &vector(4));
    assert!(with_length(3, slice, "").unwrap_err().message.contains("0:4 does not fit"));
    let negative = format!("%length = stablehlo.negate %size : !i {IOTA}");
    assert!(with_length(3, &negative, "").unwrap_err().message.contains("but are [-3]"));
    assert!(with_length(1 << 31, slice, "").unwrap_err().message.contains("does not fit in i32"));
}

#[test]
fn a_failed_assertion_gives_its_message_with_the_numbers() {
    let body = r#"%two = stablehlo.constant dense<2> : !i
        %holds = stablehlo.compare GE, %size, %two : (!i, !i) -> tensor<i1>
        stablehlo.custom_call @shape_assertion(%holds, %two, %size) {error_message = "{1} < {0} {x} {7} {"} : (tensor<i1>, !i, !i) -> ()
        %y = stablehlo.abs %x : !v"#;
    assert!(!with_length(2, body, "").unwrap().to_string().contains("shape_assertion"));
    assert_eq!(with_length(1, body, "").unwrap_err().message, "shape_assertion: 1 < 2 {x} {7} {");
}

#[test]
fn arguments_fill_tuples_and_skip_tokens() {
    let module = read(
        "func.func @main(%t: tuple<!stablehlo.token, !v>, %w: tensor<2xf32>) -> !v {
        %y = stablehlo.get_tuple_element %t[1] : (tuple<!stablehlo.token, !v>) -> !v
        return %y : !v }",
    );
    assert_eq!(result(&specialize(&module, &[vector(7), vector(2)]).unwrap()), &vector(7));
    for (sizes, message) in [
        (&[7, 3][..], "argument 1 must be tensor<2xf32>, not tensor<3xf32>"),
        (&[7], "there is no argument for tensor<2xf32>"),
        (&[7, 2, 2], "the program takes 2 arguments, not 3"),
    ] {
        let shapes: Vec<_> = sizes.iter().map(|&size| vector(size)).collect();
        assert_eq!(specialize(&module, &shapes).unwrap_err().message, message);
    }
}

#[test]
fn the_deepest_calls_fit_a_thread_s_stack() {
    let call = |depth: usize| format!("%y = call @f{depth}(%x) : (!v) -> !v");
    let function = |depth: usize| {
        let body = if depth + 1 < MAX_CALL_DEPTH {
            call(depth + 1)
        } else {
            "%y = stablehlo.abs %x : !v".into()
        };
        format!("func.func @f{depth}(%x: !v) -> !v {{ {body} return %y : !v }}\n")
    };
    let others: String = (1..MAX_CALL_DEPTH).map(function).collect();
    assert_eq!(result(&with_length(9, &call(1), &others).unwrap()), &vector(9));
}

#[test]
fn rng_takes_its_sizes_from_its_operand() {
    let body = "%n = stablehlo.reshape %size : (!i) -> !n
        %one = stablehlo.constant dense<1.0> : tensor<f32>
        %y = stablehlo.rng %one, %one, %n, distribution = NORMAL : (tensor<f32>, tensor<f32>, !n) -> !v";
    assert_eq!(result(&with_length(5, body, "").unwrap()), &vector(5));
}
