//! What partitioning promises about traffic. Results are checked in `tests/peers`.

use ferrule_compiler::partition;
use ferrule_core::{Cancel, Code, Result};
use ferrule_ir::sharding::{Sharding, Shardings};
use ferrule_ir::{Donation, OpKind, Region, Verified, parse, verify};

const ROWS: &str = r#"<@mesh, [{"x"}, {}]>"#;
const COLUMNS: &str = r#"<@mesh, [{}, {"x"}]>"#;

/// Partitions a function of `%a`, an 8 by 8 matrix, that returns `%r`.
fn try_partition(attributes: &str, body: &str, result: &str) -> Result<(Verified, Shardings)> {
    let text = format!(
        r#"!m = tensor<8x8xf32> !piece = tensor<2x8xf32> !s = tensor<f32>
        sdy.mesh @mesh = <["x"=4]>
        func.func @main(%a: !m {{{attributes}}}) -> {result} {{
          {body}
          return %r : {result}
        }}"#
    );
    partition(&verify(parse(text.as_bytes())?)?, &Cancel::default())
}

fn stated(sharding: &str) -> String {
    format!("sdy.sharding = #sdy.sharding{sharding}")
}

/// The collectives in order, each with a `>` for every region that it is in.
fn traffic(module: &Verified) -> Vec<String> {
    fn visit(region: &Region, depth: usize, found: &mut Vec<String>) {
        for op in &region.ops {
            if matches!(op.kind, OpKind::Collective(_)) {
                found.push(">".repeat(depth) + op.kind.name());
            }
            op.regions.iter().for_each(|inner| visit(inner, depth + 1, found));
        }
    }
    let mut found = Vec::new();
    visit(&module.functions[module.entry].body, 0, &mut found);
    found
}

fn tiles(shardings: &[Sharding]) -> Vec<usize> {
    shardings[0].tiling().tiles
}

fn mapped(result: &str, operand: &str) -> String {
    format!(
        r#"{result} = sdy.manual_computation({operand}) in_shardings=[{ROWS}] out_shardings=[{ROWS}]
            manual_axes={{"x"}} (%p: !piece) {{
          %q = stablehlo.reverse %p, dims = [0] : !piece
          sdy.return %q : !piece
        }} : (!m) -> !m
        "#
    )
}

#[test]
fn manual_computations_move_nothing_that_is_in_place() {
    let body = mapped("%b", "%a") + "%c = stablehlo.add %a, %b : !m\n" + &mapped("%r", "%c");
    for attributes in [stated(ROWS), String::new()] {
        let (module, shardings) = try_partition(&attributes, &body, "!m").unwrap();
        assert_eq!(traffic(&module), [""; 0]);
        assert_eq!([tiles(&shardings.parameters), tiles(&shardings.results)], [[4, 1]; 2]);
    }
    let (module, _) = try_partition(&stated(COLUMNS), &mapped("%r", "%a"), "!m").unwrap();
    assert_eq!(traffic(&module), ["all_gather"]);
}

#[test]
fn an_op_gathers_only_along_the_axes_that_it_mixes() {
    for (axis, expected) in [(0, &["all_gather"][..]), (1, &[])] {
        let body = format!(
            "%b = stablehlo.reverse %a, dims = [{axis}] : !m
             %c = stablehlo.reverse %a, dims = [{axis}] : !m
             %r = stablehlo.add %b, %c : !m"
        );
        let (module, shardings) = try_partition(&stated(ROWS), &body, "!m").unwrap();
        assert_eq!(traffic(&module), expected);
        assert_eq!(tiles(&shardings.results), [4, 1]);
    }
}

#[test]
fn a_sum_is_split_only_if_its_initial_value_bears_repeating() {
    for (initial, expected) in [("0.0", "all_reduce"), ("1.0", "all_gather")] {
        let body = format!(
            "%i = stablehlo.constant dense<{initial}> : !s
             %r = stablehlo.reduce(%a init: %i) applies stablehlo.add across dimensions = [0, 1] : (!m, !s) -> !s"
        );
        assert_eq!(traffic(&try_partition(&stated(ROWS), &body, "!s").unwrap().0), [expected]);
    }
}

#[test]
fn a_loop_keeps_its_state_in_pieces() {
    let body = format!(
        "%zeros = stablehlo.constant dense<0.0> : !m
         %r = stablehlo.while(%state = %zeros) : !m cond {{
           %no = stablehlo.constant dense<false> : tensor<i1>
           stablehlo.return %no : tensor<i1>
         }} do {{
           {}
           stablehlo.return %next : !m
         }}",
        mapped("%next", "%state")
    );
    let (module, shardings) = try_partition("", &body, "!m").unwrap();
    assert_eq!((traffic(&module), tiles(&shardings.results)), (vec![], vec![4, 1]));
}

#[test]
fn one_partition_runs_a_maximal_op_and_shares_its_result() {
    let body =
        "%r = stablehlo.custom_call @f(%a) {mhlo.sharding = \"{maximal device=2}\"} : (!m) -> !m";
    let (module, _) = try_partition(&stated(ROWS), body, "!m").unwrap();
    assert_eq!(traffic(&module), ["all_gather", "collective_broadcast"]);
    let text = module.to_string();
    assert!(text.contains("stablehlo.if") && text.contains("[[2, 3, 0, 1]]"), "{text}");
}

#[test]
fn a_donation_gives_way_if_the_pieces_differ_in_size() {
    let attributes = stated(ROWS) + ", tf.aliasing_output = 0 : i32";
    for (sharding, donation) in
        [(COLUMNS, Donation::ToResult(0)), ("<@mesh, [{}, {}]>", Donation::Anywhere)]
    {
        let body = format!("%r = sdy.reshard %a {sharding} : !m");
        let (module, _) = try_partition(&attributes, &body, "!m").unwrap();
        assert_eq!(module.functions[module.entry].donations, [(0, donation)]);
    }
}

#[test]
fn unequal_pieces_are_refused_only_where_the_caller_would_hold_them() {
    let body = format!(
        "%b = stablehlo.slice %a [0:3, 0:8] : (!m) -> tensor<3x8xf32>
         %r = sdy.sharding_constraint %b {ROWS} : tensor<3x8xf32>"
    );
    assert!(try_partition("", &body, "tensor<3x8xf32>").unwrap().1.results[0].is_replicated());

    let text = format!(
        r#"sdy.mesh @mesh = <["x"=4]> func.func @main(%a: tensor<3x8xf32> {{{}}}) {{ return }}"#,
        stated(ROWS)
    );
    let module = parse(text.as_bytes()).and_then(verify).unwrap();
    let error = partition(&module, &Cancel::default()).unwrap_err();
    assert!(error.code() == Code::Unimplemented && error.message().contains("unequal"), "{error}");
}
