//! What devices compare before they touch each other's data.

use std::fmt;

use ferrule_core::collective::{Exchange, Pattern};

use crate::call::element_name;

/// Says which collective of which launch a device is in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Header {
    /// A digest of the launch's devices, and how many launches they had together before.
    pub(super) team: u64,
    pub(super) launch: u64,
    pub(super) program: u64,
    exchange: u64,
    // These only describe the exchange to the reader of an error.
    pattern: u64,
    element: u64,
    count: u64,
}

impl Header {
    pub(super) const WORDS: usize = 7;

    pub(super) fn new(team: u64, launch: u64, program: u64, exchange: &Exchange) -> Self {
        let counts = exchange.operands.iter().map(|shape| shape.element_count() as u64);
        let pattern = Pattern::NAMES.iter().position(|&name| name == exchange.pattern.name());
        Self {
            team,
            launch,
            program,
            exchange: exchange.digest(),
            pattern: pattern.unwrap_or_default() as u64,
            element: exchange.operands[0].element() as u64,
            count: counts.sum(),
        }
    }

    pub(super) fn encode(self) -> [u64; Self::WORDS] {
        let Self { team, launch, program, exchange, pattern, element, count } = self;
        [team, launch, program, exchange, pattern, element, count]
    }

    pub(super) fn decode(words: [u64; Self::WORDS]) -> Self {
        let [team, launch, program, exchange, pattern, element, count] = words;
        Self { team, launch, program, exchange, pattern, element, count }
    }

    /// How another device's collective differs from this one, to follow its description.
    pub(super) fn contrast(self, other: Self) -> &'static str {
        if (self.team, self.program) != (other.team, other.program) {
            " of another executable; all must launch the same executables in the same order"
        } else if self.launch != other.launch {
            " of another launch; each launch must run the same collectives on all its devices"
        } else {
            "; the members of a group must run the same collectives in the same order"
        }
    }
}

impl fmt::Display for Header {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pattern = Pattern::NAMES.get(self.pattern as usize).unwrap_or(&"?");
        write!(f, "{pattern}({} x {})", self.count, element_name(self.element))
    }
}
