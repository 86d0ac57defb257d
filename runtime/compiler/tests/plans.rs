//! What planning promises about passes over memory. Results are checked in `tests/programs`.

use ferrule_compiler::{expand, plan::plan, simplify};
use ferrule_core::host::Alias;
use ferrule_core::{Cancel, Code};
use ferrule_ir::{parse, verify};

/// The plan's lines, for a program whose first `donated` parameters hold its first results.
fn planned(text: &str, donated: usize) -> Vec<String> {
    let cancel = Cancel::default();
    let module = verify(parse(text.as_bytes()).unwrap()).unwrap();
    let function = simplify(&expand(&module, &cancel).unwrap(), &cancel).unwrap();
    let aliases: Vec<_> = (0..donated).map(|i| Alias { parameter: i, result: i }).collect();
    let plan = plan(&function, &aliases, &mut |_, _| Ok(false), &cancel).unwrap();
    plan.to_string().lines().map(str::to_owned).collect()
}

/// The first word of each step, indented as it is nested.
fn outline(lines: &[String]) -> Vec<&str> {
    let first_word = |line: &str| {
        line.find(|c: char| c.is_alphabetic()).unwrap()
            + line.trim_start().find(' ').unwrap_or(line.trim_start().len())
    };
    lines[..lines.len() - 1].iter().map(|line| &line[..first_word(line)]).collect()
}

#[test]
fn views_and_elementwise_ops_are_one_pass() {
    let lines = planned(
        "func.func @main(%x: tensor<64x200xf32>, %b: tensor<64xf32>) -> tensor<100x64xf32> {
           %t = stablehlo.transpose %x, dims = [1, 0] : (tensor<64x200xf32>) -> tensor<200x64xf32>
           %e = stablehlo.exponential %t : tensor<200x64xf32>
           %s = stablehlo.slice %e [0:200:2, 0:64] : (tensor<200x64xf32>) -> tensor<100x64xf32>
           %r = stablehlo.reverse %s, dims = [0] : tensor<100x64xf32>
           %w = stablehlo.broadcast_in_dim %b, dims = [1] : (tensor<64xf32>) -> tensor<100x64xf32>
           %y = stablehlo.add %r, %w : tensor<100x64xf32>
           return %y : tensor<100x64xf32>
         }",
        0,
    );
    assert_eq!(outline(&lines), ["nest"]);
    assert_eq!(lines[1], "temp: 0 bytes");
}

#[test]
fn results_that_share_work_are_one_pass_over_their_donated_inputs() {
    let lines = planned(
        "func.func @main(%p: tensor<9999xf32>, %m: tensor<9999xf32>, %g: tensor<9999xf32>)
             -> (tensor<9999xf32>, tensor<9999xf32>) {
           %n = stablehlo.add %m, %g : tensor<9999xf32>
           %t = stablehlo.tanh %n : tensor<9999xf32>
           %q = stablehlo.subtract %p, %t : tensor<9999xf32>
           return %q, %n : tensor<9999xf32>, tensor<9999xf32>
         }",
        2,
    );
    assert_eq!(outline(&lines), ["nest"]);
    assert_eq!(lines[1], "temp: 0 bytes");
}

#[test]
fn attention_keeps_its_scores_out_of_memory() {
    let lines = planned(
        "func.func @main(%q: tensor<9x70x16xf32>, %k: tensor<9x70x16xf32>) -> tensor<9x70x16xf32> {
           %s = stablehlo.dot_general %q, %k, batching_dims = [0] x [0], contracting_dims = [2] x [2]
             : (tensor<9x70x16xf32>, tensor<9x70x16xf32>) -> tensor<9x70x70xf32>
           %e = stablehlo.exponential %s : tensor<9x70x70xf32>
           %z = stablehlo.constant dense<0.0> : tensor<f32>
           %t = stablehlo.reduce(%e init: %z) applies stablehlo.add across dimensions = [2]
             : (tensor<9x70x70xf32>, tensor<f32>) -> tensor<9x70xf32>
           %b = stablehlo.broadcast_in_dim %t, dims = [0, 1] : (tensor<9x70xf32>) -> tensor<9x70x70xf32>
           %w = stablehlo.divide %e, %b : tensor<9x70x70xf32>
           %y = stablehlo.dot_general %w, %k, batching_dims = [0] x [0], contracting_dims = [2] x [1]
             : (tensor<9x70x70xf32>, tensor<9x70x16xf32>) -> tensor<9x70x16xf32>
           return %y : tensor<9x70x16xf32>
         }",
        0,
    );
    assert_eq!(outline(&lines), ["rows", "  dot", "  rows", "    nest", "    nest", "  dot"]);
    assert_eq!(lines[6], "temp: 0 bytes");
}

#[test]
fn transposes_around_a_product_are_strides() {
    let lines = planned(
        "func.func @main(%a: tensor<30x20xf32>, %b: tensor<30x40xf32>) -> tensor<40x20xf32> {
           %t = stablehlo.transpose %a, dims = [1, 0] : (tensor<30x20xf32>) -> tensor<20x30xf32>
           %p = stablehlo.dot_general %t, %b, contracting_dims = [1] x [0]
             : (tensor<20x30xf32>, tensor<30x40xf32>) -> tensor<20x40xf32>
           %y = stablehlo.transpose %p, dims = [1, 0] : (tensor<20x40xf32>) -> tensor<40x20xf32>
           return %y : tensor<40x20xf32>
         }",
        0,
    );
    assert_eq!(outline(&lines), ["dot"]);
}

#[test]
fn a_loop_updates_its_state_in_place_even_when_it_needs_the_old_row_afterwards() {
    let lines = planned(
        "func.func @main(%x: tensor<500x64xf32>, %r: tensor<1x64xf32>) -> (tensor<500x64xf32>, tensor<1x64xf32>) {
           %zero = stablehlo.constant dense<0> : tensor<i32>
           %y:3 = stablehlo.while(%a = %x, %row = %r, %i = %zero) : tensor<500x64xf32>, tensor<1x64xf32>, tensor<i32>
           cond {
             %n = stablehlo.constant dense<500> : tensor<i32>
             %go = stablehlo.compare LT, %i, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
             stablehlo.return %go : tensor<i1>
           } do {
             %old = stablehlo.dynamic_slice %a, %i, %zero, sizes = [1, 64]
               : (tensor<500x64xf32>, tensor<i32>, tensor<i32>) -> tensor<1x64xf32>
             %b = stablehlo.dynamic_update_slice %a, %row, %i, %zero
               : (tensor<500x64xf32>, tensor<1x64xf32>, tensor<i32>, tensor<i32>) -> tensor<500x64xf32>
             %first = stablehlo.slice %b [0:1, 0:64] : (tensor<500x64xf32>) -> tensor<1x64xf32>
             %next = stablehlo.add %old, %first : tensor<1x64xf32>
             %one = stablehlo.constant dense<1> : tensor<i32>
             %j = stablehlo.add %i, %one : tensor<i32>
             stablehlo.return %b, %next, %j : tensor<500x64xf32>, tensor<1x64xf32>, tensor<i32>
           }
           return %y#0, %y#1 : tensor<500x64xf32>, tensor<1x64xf32>
         }",
        2,
    );
    assert!(!lines.iter().any(|line| line.contains("copy 128000")), "{lines:#?}");
    assert!(outline(&lines).contains(&"while"));
}

#[test]
fn a_branch_updates_a_dead_capture_in_place() {
    let lines = planned(
        "func.func @main(%x: tensor<9000xf32>, %u: tensor<3xf32>, %i: tensor<i32>) -> tensor<9000xf32> {
           %y = \"stablehlo.case\"(%i) ({
             stablehlo.return %x : tensor<9000xf32>
           }, {
             %z = stablehlo.dynamic_update_slice %x, %u, %i
               : (tensor<9000xf32>, tensor<3xf32>, tensor<i32>) -> tensor<9000xf32>
             stablehlo.return %z : tensor<9000xf32>
           }) : (tensor<i32>) -> tensor<9000xf32>
           return %y : tensor<9000xf32>
         }",
        1,
    );
    assert_eq!(outline(&lines), ["case", "  nest"]);
}

#[test]
fn a_repeated_product_is_computed_once_unless_a_barrier_stands_between() {
    let products = |second_operand: &str| {
        let text = format!(
            "func.func @main(%x: tensor<8x8xf32>) -> tensor<8x8xf32> {{
               %b = stablehlo.optimization_barrier %x : tensor<8x8xf32>
               %p = stablehlo.dot %x, %x : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
               %q = stablehlo.dot %x, {second_operand} : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
               %y = stablehlo.add %p, %q : tensor<8x8xf32>
               return %y : tensor<8x8xf32>
             }}"
        );
        planned(&text, 0).iter().filter(|line| line.starts_with("dot")).count()
    };
    assert_eq!([products("%x"), products("%b")], [1, 2]);
}

/// `%v0` to `%v{length}`, each from the two before it.
fn braid(length: usize) -> String {
    let step = |i: usize| {
        let op = ["add", "multiply", "maximum"][i % 3];
        format!("%v{} = stablehlo.{op} %v{}, %v{i} : tensor<5000xf32>\n", i + 2, i + 1)
    };
    let steps: String = (0..length - 1).map(step).collect();
    format!(
        "func.func @main(%v0: tensor<5000xf32>, %v1: tensor<5000xf32>) -> tensor<5000xf32> {{
           {steps} return %v{length} : tensor<5000xf32>
         }}"
    )
}

#[test]
fn a_long_chain_is_cut_into_long_nests_that_reuse_memory() {
    let lines = planned(&braid(10_000), 0);
    assert!(lines.len() < 100, "{} steps", lines.len());
    let temp: usize = lines[lines.len() - 1].split(' ').nth(1).unwrap().parse().unwrap();
    assert!(temp <= 6 * 20_032, "{temp} bytes");
}

#[test]
fn every_pass_stops_when_cancelled() {
    let (running, cancelled) = (Cancel::default(), Cancel::default());
    cancelled.cancel();
    let module = verify(parse(braid(10).as_bytes()).unwrap()).unwrap();
    let function = expand(&module, &running).unwrap();
    assert_eq!(simplify(&function, &cancelled).unwrap_err().code(), Code::Cancelled);
    let error = plan(&function, &[], &mut |_, _| Ok(false), &cancelled).unwrap_err();
    assert_eq!(error.code(), Code::Cancelled);
}
