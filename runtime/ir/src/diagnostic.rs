//! What is wrong with a program, and where.

use std::fmt;

/// A place in a program's text. Both numbers start at 1; zeros mean that there is no text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Location {
    /// The line.
    pub line: u32,
    /// The column, in characters.
    pub column: u32,
}

/// Whose fault a [`Diagnostic`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiagnosticKind {
    /// The program is wrong.
    Invalid,
    /// The program may be right, but uses something that we do not run.
    Unsupported,
    /// The program is past a stated limit.
    TooLarge,
}

/// Why a program was refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    /// Whose fault it is.
    pub kind: DiagnosticKind,
    /// Where it is.
    pub location: Location,
    /// The op and the numbers that disagree.
    pub message: String,
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.location != Location::default() {
            write!(f, "{}:{}: ", self.location.line, self.location.column)?;
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for Diagnostic {}
