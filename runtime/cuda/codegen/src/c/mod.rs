//! Writing CUDA C.
//!
//! The text of a kernel sees `t`, its thread within the block, and `b`, its block. Both have the
//! type `I`, which is unsigned and as wide as the kernel's indices need. It never returns early,
//! so that it can also be one phase of [a longer kernel](crate::stitch).

mod helpers;
mod region;
mod scalar;
mod value;

use std::fmt::{self, Write};

use ferrule_compiler::plan::Layout;

pub use helpers::preamble;
pub use region::Callable;
pub use scalar::{binary, cast, constant, lane_type};
pub use value::{Array, Value, number_type};

use crate::Place;
use crate::memory::{Pointer, Shift};

/// The threads that run in step.
pub const WARP: usize = 32;

/// The threads of a block, unless there is a reason for another number.
pub const THREADS: usize = 256;

/// About how many threads keep a large GPU busy.
pub const BUSY_THREADS: usize = 128 << 10;

/// The most shared memory that a kernel may declare.
pub const SHARED_BYTES: usize = 48 << 10;

/// The most pointers that a kernel may take.
pub const MOST_ARGUMENTS: usize = 512;

/// Adds a line.
macro_rules! emit {
    ($code:expr, $($format:tt)*) => { $code.line(format_args!($($format)*)) };
}

/// Adds the head of a block, which [`Code::close`] ends.
macro_rules! open {
    ($code:expr, $($format:tt)*) => { $code.line(format_args!("{} {{", format_args!($($format)*))) };
}

pub(crate) use {emit, open};

/// The statements of one kernel. Argument `n` is written `$n`.
#[derive(Default)]
pub struct Code {
    /// Declarations that all the rest can see.
    prologue: String,
    text: String,
    names: usize,
    /// A bound on every value of type `I`.
    reach: usize,
    pub arguments: Vec<Place>,
    pub shared_bytes: usize,
    /// The arguments that must not be `__restrict__`: their memory passes between threads, or is
    /// also reached through another. NVRTC moves loads through the rest across barriers.
    pub unrestricted: Vec<Place>,
}

impl Code {
    pub fn line(&mut self, line: fmt::Arguments<'_>) {
        writeln!(self.text, "{line}").expect("a string takes any text");
    }

    pub fn close(&mut self) {
        self.text.push_str("}\n");
    }

    pub fn barrier(&mut self) {
        self.text.push_str("__syncthreads();\n");
    }

    /// Has the next loop unrolled at most `times`.
    pub fn unroll(&mut self, times: usize) {
        emit!(self, "#pragma unroll {times}");
    }

    /// Opens a loop from 0 to `count`, and gives its counter.
    pub fn count_to(&mut self, count: usize) -> String {
        let counter = self.fresh('n');
        self.reach(count);
        open!(self, "for (I {counter} = 0; {counter} < {count}; ++{counter})");
        counter
    }

    pub fn fresh(&mut self, letter: char) -> String {
        self.names += 1;
        format!("{letter}{}", self.names)
    }

    /// Gives a value a name.
    pub fn define(&mut self, kind: &str, value: impl fmt::Display) -> String {
        let name = self.fresh('x');
        emit!(self, "{kind} {name} = {value};");
        name
    }

    /// Gives an index a name.
    pub fn index(&mut self, value: impl fmt::Display) -> String {
        self.define("I", value)
    }

    /// Notes that an index may be this large.
    pub fn reach(&mut self, bound: usize) {
        self.reach = self.reach.max(bound);
    }

    pub fn argument(&mut self, place: Place) -> String {
        let known = self.arguments.iter().position(|&other| other == place);
        let number = known.unwrap_or_else(|| {
            self.arguments.push(place);
            self.arguments.len() - 1
        });
        format!("${number}")
    }

    /// A `char *`. The indices of dynamic slices are read before the kernel does anything else.
    pub fn pointer(&mut self, pointer: &Pointer) -> String {
        let start = self.argument(pointer.place);
        if pointer.shifts.is_empty() {
            return start;
        }
        format!("({start} + {})", self.shift(&pointer.shifts))
    }

    /// The sum of some shifts, as an `i64`.
    pub fn shift(&mut self, shifts: &[Shift]) -> String {
        self.in_prologue(|code| {
            let mut sum = String::from("0");
            for shift in shifts {
                let index = Array::new(code.argument(shift.index), shift.element).at(0);
                let start = code.clamped(&index, shift.max);
                sum += &format!(" + (i64){start} * {}", shift.stride);
            }
            code.define("i64", sum)
        })
    }

    /// A number that [`Places::number`](crate::memory::Places::number) holds. Launches that differ
    /// only in such numbers share their kernel.
    pub fn number(&mut self, place: Place) -> String {
        let pointer = self.argument(place);
        self.in_prologue(|code| code.index(format_args!("*(u64*){pointer}")))
    }

    /// Declares `count` items of shared memory.
    pub fn shared_items(&mut self, kind: &str, item_bytes: usize, count: usize) -> String {
        let name = self.fresh('s');
        self.shared_bytes += (item_bytes * count).next_multiple_of(16);
        self.in_prologue(|code| emit!(code, "__shared__ {kind} {name}[{count}];"));
        name
    }

    fn in_prologue<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> T {
        std::mem::swap(&mut self.text, &mut self.prologue);
        let result = write(self);
        std::mem::swap(&mut self.text, &mut self.prologue);
        result
    }

    pub fn len(&self) -> usize {
        self.prologue.len() + self.text.len()
    }

    pub fn has_barrier(&self) -> bool {
        self.text.contains("__syncthreads")
    }

    /// The whole text, given what `t` and `b` are and how to write each argument.
    pub fn statements(&self, thread: &str, block: &str, arguments: &[String]) -> String {
        // Half of the range is left for a loop's last step, and for positions within padding.
        let index = if self.reach < 1 << 31 { "u32" } else { "u64" };
        let mut all = format!("typedef {index} I;\nconst I t = {thread}, b = {block};\n");
        for text in [&self.prologue, &self.text] {
            let mut pieces = text.split('$');
            all.extend(pieces.next());
            for piece in pieces {
                let rest = piece.trim_start_matches(|c: char| c.is_ascii_digit());
                let number = piece[..piece.len() - rest.len()].parse::<usize>();
                all.extend([&arguments[number.expect("a number follows each $")], rest]);
            }
        }
        all
    }
}

/// Where the number `counter` lies, if it counts row-major over axes of these extents and strides.
/// A negative position wraps, so add it to an index and not to a pointer.
pub fn position(counter: &str, axes: impl IntoIterator<Item = (usize, isize)>) -> String {
    let layout = Layout::new(0, axes);
    let (mut sum, mut inside) = (String::new(), layout.count());
    for (depth, axis) in layout.axes().iter().enumerate() {
        inside /= axis.extent.max(1);
        if axis.stride == 0 || inside == 0 {
            continue;
        }
        sum += match (axis.stride < 0, sum.is_empty()) {
            (true, true) => "0 - ",
            (true, false) => " - ",
            (false, false) => " + ",
            (false, true) => "",
        };
        sum += counter;
        let factor = axis.stride.unsigned_abs();
        sum.extend((inside > 1).then(|| format!(" / {inside}")));
        sum.extend((depth > 0).then(|| format!(" % {}", axis.extent)));
        sum.extend((factor > 1).then(|| format!(" * {factor}")));
    }
    if sum.is_empty() { "0".into() } else { format!("({sum})") }
}

/// The coordinate along `axis` of the number `counter`, which counts row-major over `dims`.
pub fn coordinate(counter: &str, dims: &[usize], axis: usize) -> String {
    position(counter, dims.iter().enumerate().map(|(n, &size)| (size, isize::from(n == axis))))
}
