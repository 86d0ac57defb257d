//! The one error type.

use std::fmt;
use std::sync::Arc;

use ferrule_ir::{Diagnostic, DiagnosticKind};

/// A result whose failure is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

macro_rules! codes {
    ($($(#[$doc:meta])* $variant:ident = $number:literal $name:literal $make:ident,)*) => {
        /// The kind of an [`Error`]. Names and numbers are those of gRPC and XLA.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Code {
            $($(#[$doc])* $variant = $number,)*
        }

        impl Code {
            /// The name that starts an error's text, such as `INVALID_ARGUMENT`.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// The code with this number on the wire, or `Unknown`.
            pub const fn from_number(number: i32) -> Self {
                match number { $($number => Self::$variant,)* _ => Self::Unknown }
            }
        }

        impl Error {
            $(
                #[doc = concat!("An error with the code `", $name, "`.")]
                pub fn $make(message: impl Into<String>) -> Self {
                    Self::new(Code::$variant, message)
                }
            )*
        }
    };
}

codes! {
    /// The caller gave up.
    Cancelled = 1 "CANCELLED" cancelled,
    /// No other code fits.
    Unknown = 2 "UNKNOWN" unknown,
    /// The request is wrong in any state.
    InvalidArgument = 3 "INVALID_ARGUMENT" invalid_argument,
    /// Time ran out.
    DeadlineExceeded = 4 "DEADLINE_EXCEEDED" deadline_exceeded,
    /// What was named does not exist.
    NotFound = 5 "NOT_FOUND" not_found,
    /// What was to be made exists.
    AlreadyExists = 6 "ALREADY_EXISTS" already_exists,
    /// The caller may not do this.
    PermissionDenied = 7 "PERMISSION_DENIED" permission_denied,
    /// Memory ran out, or a stated limit was passed.
    ResourceExhausted = 8 "RESOURCE_EXHAUSTED" resource_exhausted,
    /// The request is wrong in the present state.
    FailedPrecondition = 9 "FAILED_PRECONDITION" failed_precondition,
    /// A conflict with another party ended the work.
    Aborted = 10 "ABORTED" aborted,
    /// A number is outside its range.
    OutOfRange = 11 "OUT_OF_RANGE" out_of_range,
    /// The request may be right, but is not supported.
    Unimplemented = 12 "UNIMPLEMENTED" unimplemented,
    /// An invariant broke.
    Internal = 13 "INTERNAL" internal,
    /// A peer cannot be reached.
    Unavailable = 14 "UNAVAILABLE" unavailable,
    /// Stored data is damaged.
    DataLoss = 15 "DATA_LOSS" data_loss,
    /// The caller did not prove who it is.
    Unauthenticated = 16 "UNAUTHENTICATED" unauthenticated,
}

/// A status code and a message. Cheap to clone, so that every waiter can have it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    code: Code,
    message: Arc<str>,
}

impl Error {
    /// An error of this kind.
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into().into() }
    }

    /// The kind. Match on this, never on the text.
    pub fn code(&self) -> Code {
        self.code
    }

    /// The cause, without the code.
    pub fn message(&self) -> &str {
        &self.message
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code.name(), self.message)
    }
}

impl std::error::Error for Error {}

#[doc(hidden)]
impl From<Diagnostic> for Error {
    fn from(diagnostic: Diagnostic) -> Self {
        let code = match diagnostic.kind {
            DiagnosticKind::Invalid => Code::InvalidArgument,
            DiagnosticKind::Unsupported => Code::Unimplemented,
            DiagnosticKind::TooLarge => Code::ResourceExhausted,
        };
        Self::new(code, diagnostic.to_string())
    }
}
