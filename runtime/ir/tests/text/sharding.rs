//! Meshes and shardings.

use ferrule_ir::OpKind;
use ferrule_ir::sharding::{ShardingOp, Tiling};

use crate::{SHARDED, assert_round_trips, ops, read, refusal};

fn tiling(tiles: &[usize], unreduced: usize, copies: usize, partitions: [usize; 8]) -> Tiling {
    Tiling { tiles: tiles.into(), unreduced, copies, partitions: partitions.into() }
}

#[test]
fn shardings_place_the_pieces_as_they_say() {
    let module = read(SHARDED);
    assert!(module.is_sharded());
    assert_round_trips(&module);
    let stated = &module.functions[module.entry].annotations;
    assert_eq!(
        stated.parameter_shardings[0].1.tiling(),
        tiling(&[4, 2], 1, 1, [0, 1, 2, 3, 4, 5, 6, 7])
    );
    assert_eq!(
        stated.result_shardings[0].1.tiling(),
        tiling(&[8, 1], 1, 1, [7, 6, 5, 4, 3, 2, 1, 0])
    );
    assert_eq!(stated.result_memory_kinds, [(0, "pinned_host".to_owned())]);

    let (mut tilings, mut groups, mut chosen) = (Vec::new(), Vec::new(), Vec::new());
    for (kind, ..) in ops(&module) {
        match kind {
            OpKind::Sharding(op) => match *op {
                ShardingOp::Constraint(sharding) => tilings.push(sharding.tiling()),
                ShardingOp::Manual(manual) => tilings.push(manual.results[0].tiling()),
                ShardingOp::OnPartition { partition, .. } => chosen.push(partition),
                _ => {}
            },
            OpKind::Collective(collective) => groups.push(collective.groups),
            _ => {}
        }
    }
    let expected = [
        tiling(&[2, 1], 1, 4, [0, 1, 4, 5, 2, 3, 6, 7]),
        tiling(&[1, 1], 4, 2, [0, 1, 2, 3, 4, 5, 6, 7]),
        tiling(&[1, 1], 1, 8, [0, 1, 2, 3, 4, 5, 6, 7]),
        tiling(&[2], 1, 4, [0, 2, 4, 6, 1, 3, 5, 7]),
        tiling(&[2, 1], 1, 4, [0, 2, 4, 6, 1, 3, 5, 7]),
    ];
    assert_eq!(tilings, expected);
    assert_eq!(chosen, [2]);
    assert_eq!(groups[0], [[0, 2, 4, 6], [1, 3, 5, 7]]);
    assert_eq!(groups[2], [[0, 4], [1, 5], [2, 6], [3, 7]]);
}

#[test]
fn wrong_shardings_are_named() {
    for (right, wrong, words) in [
        ("<@later, [", "<@never, [", "the mesh @never is not defined"),
        (r#"[{"y"}]"#, r#"[{"z"}]"#, r#"the mesh has no axis "z""#),
        (r#"[{"y"}]"#, r#"[{"y", "y"}]"#, "a mesh axis is used twice"),
        (r#"[{"y"}]"#, r#"[{"y"}, {}]"#, "a sharding of 2 axes does not fit tensor<2xf8E4M3FN>"),
        (r#"{"x":(2)2}"#, r#"{"x":(2)4}"#, r#""x" has no part (2)4"#),
        (r#"[{"x"}, {?}]"#, r#"[{}, {"x"}]"#, "must have tensor<8x1xf32> at position 0"),
        (r#"[{"x"}, {?}]"#, r#"[{"y", "x"}, {}]"#, "manual axes must come before the others"),
        ("[7, 6,", "[6, 6,", "the mesh @later is not defined"),
        ("device_ids=[2]", "device_ids=[8]", "there is no partition 8"),
        (r#""i"=8], device_ids=[7, 6, 5, 4, "#, r#""i"=4], device_ids=["#, "a mesh has 4 devices"),
        (r#""y"=2"#, r#""y"=99999"#, "a mesh is past the limit"),
        ("T(1,0)", "T(1,1)", "`mhlo.sharding`: [1, 1] is not a permutation"),
    ] {
        assert!(SHARDED.contains(right), "{right}");
        let error = refusal(SHARDED.replace(right, wrong));
        assert!(error.message.contains(words), "{error} lacks {words}");
    }
}
