//! What a sweep keeps in general registers and on its stack.

use super::encode::{Gpr, RBP, RBX, RCX, RDI, RDX, RSI};

/// The most copies of an unrolled body.
pub const MOST_COPIES: usize = 8;

/// The three arguments.
pub const TABLE: Gpr = RDI;
pub const ROWS_LEFT: Gpr = RSI;
pub const COLUMNS: Gpr = RDX;

pub const COLUMN: Gpr = RCX;
/// For data on its way to memory. RAX is the spare for addresses.
pub const SPARE: Gpr = Gpr(11);

/// The first operands' addresses. Those of the rest stay in the table.
pub const POINTERS: [Gpr; 9] =
    [Gpr(8), Gpr(9), Gpr(10), RBX, RBP, Gpr(12), Gpr(13), Gpr(14), Gpr(15)];
/// How many of those a function may change without saving them.
pub const VOLATILE_POINTERS: usize = 3;
/// What a call would destroy.
pub const SAVED_AROUND_CALLS: [Gpr; 7] =
    [TABLE, ROWS_LEFT, COLUMNS, COLUMN, Gpr(8), Gpr(9), Gpr(10)];

// Offsets from the stack pointer, which is aligned to 32.
pub const OLD_STACK_POINTER: usize = 0;
pub const SAVED: usize = 8;
/// A vector that is being taken apart.
pub const LANES: usize = 64;
pub const ARGUMENTS: [usize; 2] = [96, 96 + 32 * MOST_COPIES];
pub const RETURNED: usize = ARGUMENTS[1] + 32 * MOST_COPIES;

/// The accumulators of the row reductions. Spilled vectors follow the last.
pub const fn accumulator(index: usize) -> usize {
    RETURNED + 32 * (MOST_COPIES + index)
}
