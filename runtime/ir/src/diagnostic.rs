//! What is wrong with a program, and where.

use std::fmt;

/// A place in a program's text, or in the source from which its bytecode was made. Lines start
/// at 1; zeros mean that the place is unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Location {
    /// Which of the module's [`files`](crate::Module::files), counted from 1. The text itself is 0.
    pub file: u32,
    /// The line.
    pub line: u32,
    /// The column, in characters.
    pub column: u32,
}

impl Location {
    /// The start of a text.
    pub(crate) const START: Self = Self { file: 0, line: 1, column: 1 };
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
    /// The name of the location's file, once [`Diagnostic::among`] has found it.
    pub file: Option<Box<str>>,
    /// The op and the numbers that disagree.
    pub message: String,
}

pub(crate) type Result<T> = std::result::Result<T, Diagnostic>;

impl Diagnostic {
    #[cold]
    fn unlocated(kind: DiagnosticKind, message: String) -> Self {
        Self { kind, location: Location::default(), file: None, message }
    }

    /// A fault of the program, with no location yet.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::unlocated(DiagnosticKind::Invalid, message.into())
    }

    /// Something that we do not run, with no location yet.
    pub fn unsupported(message: impl Into<String>) -> Self {
        Self::unlocated(DiagnosticKind::Unsupported, message.into())
    }

    /// A limit that was passed, with no location yet.
    pub fn too_large(message: impl Into<String>) -> Self {
        Self::unlocated(DiagnosticKind::TooLarge, message.into())
    }

    /// Sets the location, unless there is one.
    #[must_use]
    pub fn at(mut self, location: Location) -> Self {
        if self.location == Location::default() {
            self.location = location;
        }
        self
    }

    /// Names the location's file, given a module's [`files`](crate::Module::files).
    #[must_use]
    pub fn among(self, files: &[String]) -> Self {
        let name = (self.location.file as usize).checked_sub(1).and_then(|at| files.get(at));
        Self { file: name.map(|name| name.as_str().into()), ..self }
    }

    /// Blames the op `name` at `location`, unless something else has been blamed.
    #[must_use]
    pub fn in_op(mut self, name: &str, location: Location) -> Self {
        if self.location == Location::default() {
            let name = name.strip_prefix("stablehlo.").unwrap_or(name);
            self.message = format!("{name}: {}", self.message);
        }
        self.at(location)
    }
}

/// Returns a [`Diagnostic::invalid`] with this message.
macro_rules! bail {
    ($($message:tt)+) => { return Err($crate::Diagnostic::invalid(format!($($message)+))) };
}

/// Returns a [`Diagnostic::invalid`] with this message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            $crate::diagnostic::bail!($($message)+);
        }
    };
}

pub(crate) use {bail, ensure};

/// Shows items with commas between them.
pub(crate) struct Commas<I>(pub I);

impl<I: Iterator<Item: fmt::Display> + Clone> fmt::Display for Commas<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, item) in self.0.clone().enumerate() {
            write!(f, "{}{item}", if position == 0 { "" } else { ", " })?;
        }
        Ok(())
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(file) = &self.file {
            write!(f, "{file}:")?;
        }
        match self.location {
            Location { line: 0, column: 0, .. } => {}
            Location { line, column: 0, .. } => write!(f, "{line}: ")?,
            Location { line, column, .. } => write!(f, "{line}:{column}: ")?,
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for Diagnostic {}
