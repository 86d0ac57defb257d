//! Turns a file's bytes into text, and recognizes the files that are not StableHLO's text.

use std::borrow::Cow;

use crate::Diagnostic;
use crate::diagnostic::{Result, bail};
use crate::limits::MAX_TEXT_BYTES;

pub(super) const HOW_TO_EXPORT: &str = "export StableHLO text with \
    `jax.jit(f).lower(*args).as_text()` or `jax.export.export(jax.jit(f))(*args).mlir_module()`";

/// Refuses a program that is too long to read, without looking at its bytes.
pub fn check_size(source: &[u8]) -> Result<()> {
    if source.len() > MAX_TEXT_BYTES {
        return Err(Diagnostic::too_large(format!(
            "the program's {} bytes are past the limit of 2 GiB; pass large constants as arguments",
            source.len()
        )));
    }
    Ok(())
}

pub(super) fn text(source: &[u8]) -> Result<Cow<'_, str>> {
    let text = match source {
        [0x1F, 0x8B, ..] | [b'P', b'K', 3, 4, ..] | [0x28, 0xB5, 0x2F, 0xFD, ..] => {
            bail!("this is a compressed file, not StableHLO text; unpack it first")
        }
        // A program starts with ASCII, so zero bytes show the encoding where there is no mark.
        [0xFF, 0xFE, 0, 0, ..] | [1..=127, 0, 0, 0, 1..=127, 0, 0, 0, ..] => {
            utf32(source, u32::from_le_bytes)
        }
        [0, 0, 0xFE, 0xFF, ..] | [0, 0, 0, 1..=127, ..] => utf32(source, u32::from_be_bytes),
        [0xFF, 0xFE, ..] | [1..=127, 0, 1..=127, 0, ..] => utf16(source, u16::from_le_bytes),
        [0xFE, 0xFF, ..] | [0, 1..=127, 0, 1..=127, ..] => utf16(source, u16::from_be_bytes),
        // Other encodings differ only in comments and names. The first test is the faster one.
        _ => str::from_utf8(source).map_or_else(|_| String::from_utf8_lossy(source), Cow::from),
    };
    let content = text.trim_end_matches(['\0', '\x1a']);
    if content.bytes().take(64).any(|byte| byte < b'\t') {
        return Err(other_format("binary data, such as a serialized `Exported` or an HLO proto"));
    }
    let text = if text.contains('\x1b') { without_colours(&text).into() } else { text };
    if !text.contains('\n') && text.contains('\r') {
        return Ok(text.replace('\r', "\n").into());
    }
    Ok(text)
}

/// Drops the colour codes of text that was saved from a terminal.
fn without_colours(text: &str) -> String {
    let mut pieces = text.split("\x1b[");
    let first = pieces.next();
    let rest = pieces.map(|piece| {
        let end = piece.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';');
        end.strip_prefix(['m', 'K']).unwrap_or(piece)
    });
    first.into_iter().chain(rest).collect()
}

pub(super) fn other_format(what: &str) -> Diagnostic {
    Diagnostic::unsupported(format!("this is {what}, not StableHLO text; {HOW_TO_EXPORT}"))
}

fn utf16(source: &[u8], unit: fn([u8; 2]) -> u16) -> Cow<'static, str> {
    let units = source.as_chunks().0.iter().map(|&bytes| unit(bytes));
    char::decode_utf16(units).map(|c| c.unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
}

fn utf32(source: &[u8], unit: fn([u8; 4]) -> u32) -> Cow<'static, str> {
    let characters = source.as_chunks().0.iter().map(|&bytes| char::from_u32(unit(bytes)));
    characters.map(|c| c.unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
}
