//! Tokens.

use std::borrow::Cow;

use crate::diagnostic::{Result, bail};
use crate::{Diagnostic, Location};

/// A place in the text. Between calls it stands at the start of a token, or at the end.
#[derive(Clone, Default)]
pub(super) struct Cursor<'t> {
    text: &'t str,
    position: usize,
    /// The last place whose location was asked for, so that lines are counted only once.
    located: (usize, Location),
}

const IS_WORD_BYTE: [bool; 256] = {
    let mut table = [false; 256];
    let mut byte = 0_u8;
    while byte < 128 {
        table[byte as usize] = byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'$');
        byte += 1;
    }
    table
};

impl<'t> Cursor<'t> {
    pub fn new(text: &'t str) -> Self {
        let text = text.trim_start_matches('\u{feff}').trim_end_matches(['\0', '\x1a']);
        let mut cursor = Self { text, position: 0, located: (0, Location::START) };
        cursor.advance(0);
        cursor
    }

    pub fn rest(&self) -> &'t str {
        &self.text[self.position..]
    }

    #[inline]
    pub fn bytes(&self) -> &'t [u8] {
        &self.text.as_bytes()[self.position..]
    }

    /// The text that has been passed since `rest` was what remained.
    pub fn since(&self, rest: &'t str) -> &'t str {
        rest[..rest.len() - self.bytes().len()].trim_end()
    }

    /// The next byte, or 0 at the end.
    #[inline]
    pub fn peek(&self) -> u8 {
        self.text.as_bytes().get(self.position).copied().unwrap_or(0)
    }

    /// Passes `count` bytes, and then spaces and comments.
    #[inline]
    pub fn advance(&mut self, count: usize) {
        let (bytes, mut position) = (self.text.as_bytes(), self.position + count);
        while matches!(bytes.get(position), Some(b' ' | b'\n')) {
            position += 1;
        }
        self.position = position;
        if matches!(bytes.get(position), Some(b'\t'..=b'\r' | b'/' | 0x80..)) {
            self.skip_rare_trivia();
        }
    }

    #[cold]
    fn skip_rare_trivia(&mut self) {
        let is_space = |c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}');
        let mut rest = self.rest().trim_start_matches(is_space);
        while rest.starts_with("//") {
            rest =
                rest[rest.find(['\n', '\r']).unwrap_or(rest.len())..].trim_start_matches(is_space);
        }
        self.position = self.text.len() - rest.len();
    }

    pub fn locate(&mut self) -> Location {
        let (start, mut location) = self.located;
        let mut passed = &self.text.as_bytes()[start..self.position];
        if let Some(last) = passed.iter().rposition(|&byte| byte == b'\n') {
            location.line += passed.iter().map(|&byte| u32::from(byte == b'\n')).sum::<u32>();
            location.column = 1;
            passed = &passed[last + 1..];
        }
        let characters = passed.iter().map(|&byte| u32::from(byte & 0xC0 != 0x80)).sum();
        location.column = location.column.saturating_add(characters);
        self.located = (self.position, location);
        location
    }

    #[cold]
    pub fn unexpected(&self, expected: &str) -> Diagnostic {
        let token = self.rest().split_whitespace().next().unwrap_or_default();
        Diagnostic::invalid(match token.chars().take(24).collect::<String>() {
            token if token.is_empty() => format!("expected {expected}, but the text ends"),
            token if token.contains(char::is_control) => {
                format!("expected {expected}, found {token:?}")
            }
            token => format!("expected {expected}, found `{token}`"),
        })
    }

    #[inline]
    pub fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == byte;
        if found {
            self.advance(1);
        }
        found
    }

    #[inline]
    pub fn expect(&mut self, byte: u8) -> Result<()> {
        if self.eat(byte) { Ok(()) } else { Err(self.missing(byte)) }
    }

    #[cold]
    fn missing(&self, byte: u8) -> Diagnostic {
        self.unexpected(&format!("`{}`", byte as char))
    }

    #[inline]
    pub fn eat_text(&mut self, text: &str) -> bool {
        let found = self.bytes().starts_with(text.as_bytes());
        if found {
            self.advance(text.len());
        }
        found
    }

    /// Passes `word`, unless it is only the start of a longer one.
    #[inline]
    pub fn eat_word(&mut self, word: &str) -> bool {
        let rest = self.bytes().strip_prefix(word.as_bytes());
        let found =
            rest.is_some_and(|rest| !rest.first().is_some_and(|&byte| IS_WORD_BYTE[byte as usize]));
        if found {
            self.advance(word.len());
        }
        found
    }

    pub fn expect_word(&mut self, word: &str) -> Result<()> {
        if self.eat_word(word) { Ok(()) } else { Err(self.unexpected(&format!("`{word}`"))) }
    }

    #[inline]
    fn take(&mut self, length: usize, expected: &str) -> Result<&'t str> {
        if length == 0 {
            return Err(self.unexpected(expected));
        }
        let token = &self.text[self.position..self.position + length];
        self.advance(length);
        Ok(token)
    }

    #[inline]
    pub fn word(&mut self, expected: &str) -> Result<&'t str> {
        let length = self.bytes().iter().take_while(|&&byte| IS_WORD_BYTE[byte as usize]).count();
        self.take(length, expected)
    }

    /// The name of a value, block or alias, with the `sigil` that starts it.
    #[inline]
    pub fn name(&mut self, sigil: u8, expected: &str) -> Result<&'t str> {
        let belongs = |&&byte: &&u8| IS_WORD_BYTE[byte as usize] || byte == b'-';
        let length = match self.bytes() {
            [first, rest @ ..] if *first == sigil => 1 + rest.iter().take_while(belongs).count(),
            _ => 0,
        };
        self.take(length, expected)
    }

    /// The text of a number in any notation, or of `true` or `false`.
    pub fn number(&mut self) -> Result<&'t str> {
        let belongs = |&&byte: &&u8| IS_WORD_BYTE[byte as usize] || byte == b'-' || byte == b'+';
        self.take(self.bytes().iter().take_while(belongs).count(), "a number")
    }

    /// A decimal number without a sign.
    #[inline]
    pub fn size(&mut self) -> Result<usize> {
        let (mut value, mut length) = (0_usize, 0);
        for &digit in self.bytes().iter().take_while(|byte| byte.is_ascii_digit()) {
            value = value.saturating_mul(10).saturating_add(usize::from(digit - b'0'));
            length += 1;
        }
        if length == 0 {
            return Err(self.unexpected("a whole number"));
        }
        if value > i64::MAX as usize {
            return Err(self.unexpected("a number that fits in 64 bits"));
        }
        self.advance(length);
        Ok(value)
    }

    /// What stands between a string's quotes, with its escapes unread.
    pub fn raw_string(&mut self) -> Result<&'t str> {
        let Some(body) = self.rest().strip_prefix('"') else {
            return Err(self.unexpected("a string"));
        };
        let mut length = 0;
        while let Some(distance) = body[length..].find('"') {
            length += distance;
            let backslashes =
                body[..length].bytes().rev().take_while(|&byte| byte == b'\\').count();
            if backslashes % 2 == 1 {
                length += 1;
            } else if body[..length].contains('\n') {
                break;
            } else {
                self.advance(length + 2);
                return Ok(&body[..length]);
            }
        }
        bail!("this string does not end on its line")
    }

    /// Passes a bracket of any kind, and everything up to its partner.
    pub fn skip_group(&mut self) -> Result<()> {
        let start = self.clone();
        let mut depth = 0_usize;
        loop {
            match self.bytes() {
                [] => {
                    *self = start;
                    bail!("this `{}` is never closed", self.peek() as char);
                }
                [b'"', ..] => drop(self.raw_string()?),
                [b'-', b'>', ..] | [b'<' | b'>', b'=', ..] if depth > 0 => self.advance(2),
                [b'(' | b'[' | b'{' | b'<', ..] => {
                    depth += 1;
                    self.advance(1);
                }
                _ if depth == 0 => return Err(self.unexpected("an opening bracket")),
                [b')' | b']' | b'}' | b'>', ..] => {
                    depth -= 1;
                    self.advance(1);
                }
                [_, rest @ ..] => {
                    let plain = |&&byte: &&u8| IS_WORD_BYTE[byte as usize] || byte >= 0x80;
                    self.advance(1 + rest.iter().take_while(plain).count());
                }
            }
            if depth == 0 {
                return Ok(());
            }
        }
    }

    /// Passes `loc(...)` if it is next. Messages give places in this text instead.
    #[inline]
    pub fn skip_location(&mut self) -> Result<()> {
        if self.eat_word("loc") { self.skip_group() } else { Ok(()) }
    }
}

/// The bytes that a string's text stands for.
pub(super) fn unescape(raw: &str) -> Result<Cow<'_, [u8]>> {
    if !raw.contains('\\') {
        return Ok(raw.as_bytes().into());
    }
    let (mut bytes, mut rest) = (Vec::with_capacity(raw.len()), raw.as_bytes());
    loop {
        let (byte, length) = match *rest {
            [] => return Ok(bytes.into()),
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', byte @ (b'"' | b'\\'), ..] => (byte, 2),
            [b'\\', high, low, ..] if high.is_ascii_hexdigit() && low.is_ascii_hexdigit() => {
                (hex_byte(high, low), 3)
            }
            [b'\\', ..] => bail!("a string has an unknown escape"),
            [byte, ..] => (byte, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}

/// The text that a string's text stands for.
pub(super) fn unescape_text(raw: &str) -> Result<Cow<'_, str>> {
    Ok(match unescape(raw)? {
        Cow::Borrowed(_) => raw.into(),
        Cow::Owned(bytes) => String::from_utf8_lossy(&bytes).into_owned().into(),
    })
}

/// The value of two hexadecimal digits.
#[inline]
pub(super) fn hex_byte(high: u8, low: u8) -> u8 {
    let value = |digit: u8| (digit & 15) + 9 * (digit >> 6);
    (value(high) << 4) | value(low)
}
