//! Collectives: their groups, their types and their text.

use ferrule_ir::op::{Collective, CollectiveKind, GroupMode};
use ferrule_ir::{Grid, OpKind, Verified};

use crate::{assert_round_trips, ops, program, read, refusal};

const ADD: &str = "({ ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %c = stablehlo.add %a, %b : tensor<f32> stablehlo.return %c : tensor<f32> })";
const CHANNEL: &str = "channel_handle = #stablehlo.channel_handle<handle = 7, type = 1>";
const PAIRS: &str = "replica_groups = dense<[[0, 1], [3, 2]]> : tensor<2x2xi64>";

/// A program of 4 replicas of 2 partitions, with one op on a 4 by 6 matrix.
fn with_op(name: &str, attributes: &str, result: &str) -> String {
    let region = if name.contains("reduce") { ADD } else { "" };
    let op = format!(
        "%y = \"stablehlo.{name}\"(%x) {region} {{{attributes}}} : (tensor<4x6xf32>) -> tensor<{result}>"
    );
    let counts = "mhlo.num_replicas = 4 : i32, mhlo.num_partitions = 2 : i32";
    format!("module attributes {{{counts}}} {{ {} }}", program("%x: tensor<4x6xf32>", &op))
}

fn collective(module: &Verified) -> Collective {
    let found = ops(module).into_iter().find_map(|(kind, ..)| match kind {
        OpKind::Collective(collective) => Some(*collective),
        _ => None,
    });
    found.expect("there is a collective")
}

#[test]
fn each_mode_forms_the_groups_of_the_specification() {
    let flat = "replica_groups = dense<[[0, 1, 2, 3], [7, 6, 5, 4]]> : tensor<2x4xi64>";
    let swap = "split_dimension = 1, concat_dimension = 0, split_count = 2";
    let all = "replica_groups = dense<> : tensor<0x0xi64>";
    let cases: [(_, _, _, &[&[usize]]); 8] = [
        ("all_reduce", PAIRS.into(), "4x6xf32", &[&[0, 2], &[1, 3], &[6, 4], &[7, 5]]),
        (
            "all_gather",
            format!("all_gather_dim = 1, {PAIRS}, {CHANNEL}"),
            "4x24xf32",
            &[&[0, 2, 1, 3], &[6, 4, 7, 5]],
        ),
        (
            "reduce_scatter",
            format!("scatter_dimension = 0, {flat}, {CHANNEL}, use_global_device_ids"),
            "1x6xf32",
            &[&[0, 1, 2, 3], &[7, 6, 5, 4]],
        ),
        (
            "all_to_all",
            format!("{swap}, {all}, {CHANNEL}"),
            "8x3xf32",
            &[&[0, 1], &[2, 3], &[4, 5], &[6, 7]],
        ),
        (
            "all_reduce",
            "replica_groups = dense<[[2, -1, -1], [0, 1, 3]]> : tensor<2x3xi64>".into(),
            "4x6xf32",
            &[&[4], &[5], &[0, 2, 6], &[1, 3, 7]],
        ),
        (
            "collective_permute",
            "source_target_pairs = dense<[[3, 0]]> : tensor<1x2xi64>".into(),
            "4x6xf32",
            &[&[6, 0], &[7, 1]],
        ),
        (
            "collective_permute",
            "source_target_pairs = dense<> : tensor<0x2xi64>".into(),
            "4x6xf32",
            &[],
        ),
        ("collective_broadcast", all.to_owned(), "4x6xf32", &[&[0, 2, 4, 6], &[1, 3, 5, 7]]),
    ];
    for (name, attributes, result, expected) in cases {
        let module = read(with_op(name, &attributes, result));
        assert_eq!(collective(&module).ranks(module.grid()), expected, "{name} {attributes}");
        assert_round_trips(&module);
    }
}

#[test]
fn wrong_groups_and_sizes_are_explained() {
    let table =
        |rows: &str, size: &str| format!("replica_groups = dense<{rows}> : tensor<{size}xi64>");
    let gather = |groups: String| format!("all_gather_dim = 0, {groups}");
    for (name, attributes, result, words) in [
        ("all_reduce", table("[[0, 1], [1, 2]]", "2x2"), "4x6xf32", "1 appears twice"),
        ("all_reduce", table("0", "100000x100000"), "4x6xf32", "0 appears twice"),
        ("all_reduce", table("[[0, 1], [2, 4]]", "2x2"), "4x6xf32", "there is no replica 4"),
        ("all_reduce", table("[[0, 1]]", "1x2"), "4x6xf32", "have 2 of 4"),
        ("all_reduce", table("[[0, 1, 2, -3]]", "1x4"), "4x6xf32", "negative"),
        ("all_reduce", table("[0, 1, 2, 3]", "4"), "4x6xf32", "a table"),
        ("all_reduce", format!("{PAIRS}, use_global_device_ids"), "4x6xf32", "needs a channel"),
        ("all_gather", gather(table("[[0, 1, 2], [3, -1, -1]]", "2x3")), "12x6xf32", "one size"),
        ("all_gather", gather(table("", "0x0")), "8x6xf32", "must be tensor<16x6xf32>"),
        ("all_gather", format!("all_gather_dim = 2, {PAIRS}"), "4x6xf32", "out of range"),
        (
            "reduce_scatter",
            format!("scatter_dimension = 1, {}", table("", "0x0")),
            "4x1xf32",
            "evenly",
        ),
        (
            "all_to_all",
            format!("split_dimension = 0, concat_dimension = 0, split_count = 4, {PAIRS}"),
            "4x6xf32",
            "`split_count` is 4",
        ),
        (
            "collective_permute",
            "source_target_pairs = dense<[[0, 1], [2, 1]]> : tensor<2x2xi64>".into(),
            "4x6xf32",
            "twice in the targets",
        ),
    ] {
        let message = refusal(with_op(name, &attributes, result)).message;
        assert!(message.starts_with(name) && message.contains(words), "{message} lacks {words}");
    }
}

#[test]
fn a_program_that_states_no_counts_is_checked_when_it_gets_them() {
    let op = format!(
        "%y = \"stablehlo.all_reduce\"(%x) {ADD} {{{PAIRS}}} : (tensor<2xf16>) -> tensor<2xf32>"
    );
    let module = read(program("%x: tensor<2xf16>", &op));
    assert!(module.for_grid(Grid { replicas: 4, partitions: 3 }).is_ok());
    assert!(module.for_grid(Grid::SINGLE).unwrap_err().message.contains("num_replicas"));
}

#[test]
fn an_asynchronous_collective_is_read_from_its_configuration() {
    let config = r#"{"all_gather_dimension": 0, "replica_groups": [[1, 0]], "channel_id": 1, "use_global_device_ids": true}"#;
    let body = format!(
        r#"%y = stablehlo.custom_call @"all-gather-start"(%x) {{mhlo.frontend_attributes = {{async_collective_config = {config:?}}}}} : (tensor<2xf32>) -> tensor<4xf32>
           %z = stablehlo.custom_call @"all-gather-done"(%y) : (tensor<4xf32>) -> tensor<4xf32>"#
    );
    let (kind, mode) = (CollectiveKind::AllGather { axis: 0 }, GroupMode::Flattened);
    let module = read(program("%x: tensor<2xf32>", &body));
    assert_eq!(collective(&module), Collective { kind, mode, groups: vec![vec![1, 0]] });
}
