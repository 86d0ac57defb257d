//! Portable artifacts, whole, damaged and hostile. `tests/peers/test_bytecode.py` covers each op.
//!
//! The two files are what jaxlib 0.12.1's `serialize_portable_artifact` made of the texts.

use fastrand::Rng;
use ferrule_ir::DiagnosticKind::{Invalid, TooLarge, Unsupported};
use ferrule_ir::Location;

use crate::{SHARDED, assert_round_trips, ops, read, refusal, try_read};

const EVERY_OP_ARTIFACT: &[u8] = include_bytes!("every_op.mlirbc");
const SHARDED_ARTIFACT: &[u8] = include_bytes!("sharded.mlirbc");

#[test]
fn an_artifact_reads_as_its_text_and_keeps_the_lines_of_its_source() {
    let module = read(SHARDED_ARTIFACT);
    assert_eq!(module.to_string(), read(SHARDED).to_string());
    let file = 1 + module.files.iter().position(|name| name == "model.py").unwrap() as u32;
    let places = ops(&module).into_iter().map(|(.., location)| location);
    let places: Vec<_> = places.filter(|location| location.file == file).collect();
    assert_eq!(places, [(12, 8), (14, 2)].map(|(line, column)| Location { file, line, column }));
}

#[test]
fn other_versions_are_named() {
    let stamped = |version: &str| {
        let end = SHARDED_ARTIFACT.iter().position(|&byte| byte == 0).unwrap();
        [b"ML\xEFR\x0DStableHLO_v", version.as_bytes(), &SHARDED_ARTIFACT[end..]].concat()
    };
    read(stamped("1.25.99"));
    for (version, kind, words) in [
        (
            "1.26.0",
            Unsupported,
            "StableHLO 1.26.0, and this release reads 1.0.0 to 1.25.3; upgrade",
        ),
        ("2.0.0", Unsupported, "upgrade ferrule"),
        ("0.20.0", Unsupported, "serialize it for a newer version"),
        ("1.x", Invalid, "the bytecode is damaged"),
    ] {
        let error = refusal(stamped(version));
        assert!(error.kind == kind && error.message.contains(words), "{error:?}");
    }
}

#[test]
fn every_cut_is_noticed() {
    for length in 4..SHARDED_ARTIFACT.len() {
        let error = refusal(&SHARDED_ARTIFACT[..length]);
        assert!(error.message.contains("damaged or cut short"), "{length} bytes: {error}");
    }
}

#[test]
fn mutations_never_panic_and_survivors_round_trip() {
    let rounds = std::env::var("FERRULE_MUTATIONS").map_or(1500, |count| count.parse().unwrap());
    let (mut random, mut survivors) = (Rng::with_seed(11), 0);
    for artifact in [EVERY_OP_ARTIFACT, SHARDED_ARTIFACT] {
        read(artifact);
        for round in 0..rounds {
            let mut damaged = artifact.to_vec();
            for _ in 0..random.usize(1..3) {
                let at = random.usize(5..damaged.len() - 9);
                match random.u8(..8) {
                    0 => damaged[at] = random.u8(..),
                    1 => damaged[at] ^= 1 << random.u8(..8),
                    2 => damaged.swap(at, at + 1),
                    3 => damaged[at..at + 9].copy_from_slice(b"\0\xFE\xFF\xFF\xFF\xFF\xFF\xFF\xFF"),
                    // Another number of one byte leaves the rest of the file in step.
                    4 | 5 => damaged[at] = damaged[at].wrapping_add(2),
                    _ => damaged[at] = random.u8(..) | 1,
                }
            }
            match std::panic::catch_unwind(|| try_read(&damaged)) {
                Ok(Ok(module)) => {
                    survivors += 1;
                    if survivors % 8 == 0 {
                        assert_round_trips(&module);
                    }
                }
                Ok(Err(error)) => assert!(!error.message.is_empty()),
                Err(_) => panic!("in round {round}"),
            }
        }
    }
    assert!(survivors > rounds / 10, "too few mutations reach the verifier's end: {survivors}");
}

/// Numbers in the form of nine bytes.
fn numbers(values: impl IntoIterator<Item = usize>) -> Vec<u8> {
    values.into_iter().flat_map(|value| [&[0][..], &value.to_le_bytes()].concat()).collect()
}

/// A file of builtin attributes, each given as numbers. Its module has the first for a dictionary.
fn file_of(attributes: &[Vec<usize>]) -> Vec<u8> {
    let sizes = attributes.iter().map(|entry| (9 * entry.len()) << 1 | 1);
    let sections = [
        (0, [numbers([2, 7, 8]), b"builtin\0module\0".to_vec()].concat()),
        (1, numbers([1, 0, 1, 0, 1, 3])),
        (2, numbers(attributes.concat())),
        (3, numbers([attributes.len(), 0, 0, attributes.len()].into_iter().chain(sizes))),
        (4, [numbers([2, 0]), vec![1], numbers([0, 0])].concat()),
        (8, numbers([0])),
    ];
    let section = |(id, data): (u8, Vec<u8>)| [vec![id], numbers([data.len()]), data].concat();
    [b"ML\xEFR\x0DStableHLO_v1.0.0\0".to_vec(), sections.map(section).concat()].concat()
}

#[test]
fn attributes_that_hold_themselves_or_multiply_are_refused() {
    let (dictionary, name) = (vec![1, 1, 1, 2], vec![2, 0]);
    let holds_itself = [dictionary.clone(), name.clone(), vec![0, 1, 2]];
    let error = refusal(file_of(&holds_itself));
    assert!(error.kind == TooLarge && error.message.contains("nesting"), "{error}");

    let doubling = (3..50).map(|next| vec![0, 2, next, next]);
    let lists: Vec<_> =
        [dictionary, name].into_iter().chain(doubling).chain([vec![0, 0]]).collect();
    let error = refusal(file_of(&lists));
    assert!(error.kind == TooLarge && error.message.contains("expand to far more"), "{error}");
}
