//! Damaged programs are refused or read, and never cause a panic.

use std::ops::Range;

use fastrand::Rng;

use crate::{EVERY_OP, SHARDED, assert_round_trips, read, try_read};

const NUMBERS: &[&str] = &[
    "0",
    "1",
    "2",
    "3",
    "-1",
    "64",
    "4294967296",
    "9223372036854775807",
    "-9223372036854775808",
    "?",
];

/// The words, numbers and single signs of a text.
fn tokens(text: &str) -> Vec<Range<usize>> {
    let mut tokens: Vec<Range<usize>> = Vec::new();
    let kind = |c: char| (c.is_ascii_digit(), c.is_alphabetic() && c != 'x' || c == '_');
    let mut previous = (false, false);
    for (at, c) in text.char_indices() {
        match tokens.last_mut() {
            Some(last) if kind(c) == previous && previous != (false, false) => {
                last.end = at + c.len_utf8()
            }
            _ if c.is_whitespace() => {}
            _ => tokens.push(at..at + c.len_utf8()),
        }
        previous = kind(c);
    }
    tokens
}

fn mutate(text: &str, tokens: &[Range<usize>], random: &mut Rng) -> Vec<u8> {
    let mut pick = |wanted: fn(&str) -> bool| {
        let mut draws = std::iter::repeat_with(|| tokens[random.usize(..tokens.len())].clone());
        draws.find(|token| wanted(&text[token.clone()])).unwrap()
    };
    let is_word = |token: &str| token.len() > 2;
    let (any, other) = (pick(|_| true), pick(|_| true));
    let (word, other_word) = (pick(is_word), pick(is_word));
    let number = pick(|token| token.parse::<u64>().is_ok());
    let byte = [random.u8(..)];
    let (place, replacement): (_, &[u8]) = match random.u8(..10) {
        0 => (any, &[]),
        1 => (any, &byte),
        2 => (any, text[other].as_bytes()),
        3 => (any.start..text.len(), &[]),
        4 => (any.start..(any.start + random.usize(..12)).min(text.len()), &[]),
        5 | 6 => (word, text[other_word].as_bytes()),
        _ => (number, random.choice(NUMBERS).unwrap().as_bytes()),
    };
    [&text.as_bytes()[..place.start], replacement, &text.as_bytes()[place.end..]].concat()
}

/// Each function but the first, which calls the others, as a program of its own.
fn functions(text: &str) -> Vec<String> {
    let bodies =
        text.split("\n  func.func").skip(2).map(|rest| rest.split("\n  }").next().unwrap());
    bodies.map(|body| format!("func.func{body}\n}}")).collect()
}

#[test]
fn mutations_never_panic_and_survivors_round_trip() {
    let rounds = std::env::var("FERRULE_MUTATIONS").map_or(600, |count| count.parse().unwrap());
    let printed = read(EVERY_OP).to_string();
    let mut seeds = [functions(EVERY_OP), functions(&printed)].concat();
    seeds.extend([EVERY_OP.to_owned(), SHARDED.to_owned(), read(SHARDED).to_string()]);

    let (mut random, mut survivors) = (Rng::with_seed(7), 0);
    for seed in &seeds {
        read(seed);
        let tokens = tokens(seed);
        for _ in 0..rounds {
            let damaged = mutate(seed, &tokens, &mut random);
            match std::panic::catch_unwind(|| try_read(&damaged)) {
                Ok(Ok(module)) => {
                    assert_round_trips(&module);
                    survivors += 1;
                }
                Ok(Err(error)) => assert!(!error.message.is_empty()),
                Err(_) => panic!("on\n{}", String::from_utf8_lossy(&damaged)),
            }
        }
    }
    assert!(survivors > rounds / 2, "too few mutations reach the verifier's end: {survivors}");
}
