//! Changes of whole words, which leave a program valid far more often than changes of bytes do.

use fastrand::Rng;
use ferrule::ElementType;

const NUMBERS: &str = "0 0 1 1 2 3 4 5 7 8 9 17 33 64 -1 -2 ? 65536 2147483647 4294967296 \
                       9223372036854775807 -9223372036854775808";

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Number,
    Element,
    Name,
    Sign,
}

/// The pieces of a text. In `2x3xf32`, each size is one, and so is the type.
fn split(mut text: &[u8]) -> Vec<(Kind, &[u8])> {
    let mut words = Vec::<(Kind, &[u8])>::new();
    while let Some(&first) = text.first() {
        let run = |is_part: fn(&u8) -> bool| text.iter().take_while(|byte| is_part(byte)).count();
        let follows_size = words.last().is_some_and(|it| it.0 == Kind::Number || it.1 == b"?");
        let (mut kind, len) = match first {
            b'0'..=b'9' => (Kind::Number, run(u8::is_ascii_digit)),
            b'x' if follows_size => (Kind::Sign, 1),
            b'%' => (Kind::Name, 1 + text[1..].iter().take_while(|it| is_in_name(it)).count()),
            _ if is_in_name(&first) => (Kind::Name, run(is_in_name)),
            _ => (Kind::Sign, 1),
        };
        let (word, rest) = text.split_at(len);
        let stem = word.split(u8::is_ascii_digit).next().unwrap_or_default();
        if stem.len() < len && matches!(stem, b"i" | b"ui" | b"f" | b"bf") {
            kind = Kind::Element;
        }
        words.push((kind, word));
        text = rest;
    }
    words
}

fn is_in_name(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_'
}

/// Replaces a word with another of its kind: in one place, in all, or in all from one place on.
pub fn mutate_words(text: &[u8], random: &mut Rng) -> Vec<u8> {
    let words = split(text);
    let kind = [Kind::Number, Kind::Number, Kind::Element, Kind::Name][random.usize(..4)];
    let places = Vec::from_iter((0..words.len()).filter(|&at| words[at].0 == kind));
    let Some(&at) = random.choice(&places) else { return text.to_vec() };
    let old = words[at].1;
    let is_alike = |other: &&usize| (words[**other].1[0] == b'%') == (old[0] == b'%');
    let new = match kind {
        Kind::Number => random.choice(Vec::from_iter(NUMBERS.split(' '))).map(Vec::from),
        Kind::Element => random.choice(ElementType::ALL).map(|it| it.to_string().into_bytes()),
        _ => random
            .choice(Vec::from_iter(places.iter().filter(is_alike)))
            .map(|&it| words[it].1.into()),
    };
    let new = new.unwrap_or_default();
    let reach = match random.u8(..4) {
        0 => at..at + 1,
        1 => at..words.len(),
        _ => 0..words.len(),
    };
    let word = |here: usize| match words[here].1 {
        word if word == old && reach.contains(&here) => &new[..],
        word => word,
    };
    (0..words.len()).flat_map(word).copied().collect()
}
