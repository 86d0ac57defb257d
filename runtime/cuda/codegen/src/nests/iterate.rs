//! The statements of one iteration, or of a few neighbours whose accesses are one instruction.

use ferrule_compiler::scalar::Cast;

use super::{Home, Loops, Sink, Stream};
use crate::ALIGNMENT;
use crate::c::{Code, Value, binary, cast, constant, emit, lane_type, position};
use crate::memory::alignment;

/// Fewer iterations than this finish soonest with a thread for each.
pub const FEWEST_VECTORIZED: usize = 16 << 10;

/// The most steps that a body may have once it is written out for each neighbour. Past that,
/// arithmetic hides the accesses, and longer text only slows compiling.
const MOST_UNROLLED_STEPS: usize = 384;

/// A variable that counts row-major over some of the loops.
pub type Counter<'a> = (&'a str, &'a [usize]);

/// Neighbouring iterations that one thread takes together. The counter of `axis` ends with it,
/// and is a multiple of `width`.
#[derive(Clone, Copy)]
pub struct Vector {
    pub axis: usize,
    pub width: usize,
}

impl Vector {
    pub const SINGLE: Self = Self { axis: 0, width: 1 };
}

/// The running totals of each reduction: an array with one entry, or one for each neighbour.
pub struct Totals {
    pub names: Vec<String>,
    pub width: usize,
}

impl Stream {
    /// Memory is always accessed as integers, so that no rule about aliasing can move a store of
    /// one type ahead of a load of another.
    pub(super) fn word(&self) -> String {
        format!("u{}", 8 * self.width)
    }

    pub(super) fn value_of(&self, word: &str) -> String {
        cast(Cast::Bits, self.lane.as_integer(), self.lane, word)
    }

    fn word_of(&self, value: &str) -> String {
        cast(Cast::Bits, self.lane, self.lane.as_integer(), value)
    }

    pub(super) fn is_in_memory(&self) -> bool {
        !matches!(self.home, Home::Counting(_))
    }

    /// Whether one access can serve all of the neighbours.
    fn is_packed(&self, Vector { axis, width }: Vector) -> bool {
        let others = self.strides.iter().enumerate().filter(|&(other, _)| other != axis);
        let steps = others.map(|(_, &stride)| stride);
        let aligned = match &self.home {
            Home::Global(pointer) => pointer.moved(self.offset).alignment(steps),
            Home::Shared(_, shifts) => alignment(self.offset as usize, shifts, steps),
            Home::Counting(_) => return false,
        };
        width > 1 && self.strides[axis] == self.width as isize && aligned >= width * self.width
    }
}

impl Loops {
    /// The most neighbours along `axis`, up to `most`, that are worth taking together.
    pub(super) fn vector(&self, axis: usize, most: usize) -> Vector {
        let moves = |stream: &&Stream| stream.is_in_memory() && stream.strides[axis] != 0;
        let loads = || self.sources.iter().filter(moves);
        let plain = self.sinks.iter().filter(|sink| sink.reduction.is_none());
        let stores = || plain.clone().map(|sink| &sink.stream);
        let widest = loads().chain(stores()).map(|stream| stream.width).max().unwrap_or(ALIGNMENT);
        let suits = |vector: &Vector| {
            vector.width <= most.min(ALIGNMENT / widest)
                && vector.width * self.body.steps().len() <= MOST_UNROLLED_STEPS
                && self.extents[axis].is_multiple_of(vector.width)
                && stores().all(|stream| stream.is_packed(*vector))
                && 2 * loads().filter(|stream| stream.is_packed(*vector)).count() >= loads().count()
        };
        [8, 4, 2]
            .map(|width| Vector { axis, width })
            .into_iter()
            .find(suits)
            .unwrap_or(Vector::SINGLE)
    }

    /// How often to unroll a loop around [`iterate`](Self::iterate), to keep loads in flight.
    pub(super) fn unrolling(&self, vector: Vector) -> usize {
        let steps = vector.width * self.body.steps().len().max(1);
        1 << (MOST_UNROLLED_STEPS / 2 / steps).clamp(1, 4).ilog2()
    }

    /// A stream's `char *` at the counters' iteration, or its value if it is not in memory.
    pub(super) fn locate(&self, code: &mut Code, stream: &Stream, at: &[Counter<'_>]) -> String {
        let sweeps = self.extents.iter().zip(&stream.strides);
        let furthest = sweeps.map(|(&extent, stride)| (extent - 1) * stride.unsigned_abs());
        code.reach(furthest.sum::<usize>() + stream.offset as usize);
        let terms = at.iter().map(|&(counter, axes)| {
            position(counter, axes.iter().map(|&axis| (self.extents[axis], stream.strides[axis])))
        });
        let terms: Vec<_> =
            terms.chain([stream.offset.to_string()]).filter(|term| term != "0").collect();
        let offset = if terms.is_empty() { "0".into() } else { terms.join(" + ") };
        let start = match &stream.home {
            Home::Global(pointer) => code.pointer(pointer),
            Home::Shared(pointer, shifts) if shifts.is_empty() => pointer.clone(),
            Home::Shared(pointer, shifts) => format!("{pointer} + {}", code.shift(shifts)),
            Home::Counting(shifts) if shifts.is_empty() => "(i64)0".into(),
            Home::Counting(shifts) => code.shift(shifts),
        };
        format!("{start} + ({offset})")
    }

    /// Declares the totals, at their identities.
    pub(super) fn start_totals(&self, code: &mut Code, width: usize) -> Totals {
        let names = self.reductions().map(|(_, reduction)| {
            let (name, monoid) = (code.fresh('a'), reduction.monoid);
            let identities = vec![constant(monoid.lane, monoid.identity); width].join(", ");
            emit!(code, "{} {name}[{width}] = {{{identities}}};", lane_type(monoid.lane));
            name
        });
        Totals { names: names.collect(), width }
    }

    /// Loads, computes, stores, and adds to the totals. `given` has the values of some sources.
    pub(super) fn iterate(
        &self,
        code: &mut Code,
        at: &[Counter<'_>],
        vector: Vector,
        totals: Option<&Totals>,
        given: &[(usize, String)],
    ) {
        code.reach(self.count());
        let input = |(number, stream)| match given.iter().find(|(source, _)| *source == number) {
            Some((_, value)) => value.clone(),
            None => self.input(code, stream, at, vector),
        };
        let inputs: Vec<_> = self.sources.iter().enumerate().map(input).collect();
        let plain = || self.sinks.iter().filter(|sink| sink.reduction.is_none());
        let pack = |stream: &Stream| format!("Pack<{}, {}>", stream.word(), vector.width);
        let output = |Sink { stream, .. }: &Sink| match vector.width {
            1 => format!("*({}*)({})", stream.word(), self.locate(code, stream, at)),
            _ => code.define(&pack(stream), "{}"),
        };
        let outputs: Vec<_> = plain().map(output).collect();

        let neighbour = if vector.width > 1 { ".e[v]" } else { "" };
        if vector.width > 1 {
            emit!(code, "#pragma unroll\nfor (int v = 0; v < {}; ++v) {{", vector.width);
        }
        let sinks = plain().chain(self.reductions().map(|(sink, _)| sink));
        let values = code.body(&self.body, &inputs, &sinks.map(|s| s.value).collect::<Vec<_>>());
        for ((sink, output), value) in plain().zip(&outputs).zip(&values) {
            emit!(code, "{output}{neighbour} = {};", sink.stream.word_of(value));
        }
        for (n, (_, reduction)) in self.reductions().enumerate() {
            let Totals { names, width } = totals.expect("a reduction has totals");
            let total = format!("{}[{}]", names[n], if *width > 1 { "v" } else { "0" });
            let (monoid, value) = (reduction.monoid, &values[outputs.len() + n]);
            emit!(code, "{total} = {};", binary(monoid.op, monoid.lane, &total, value));
        }
        if vector.width > 1 {
            code.close();
            for (Sink { stream, .. }, output) in plain().zip(&outputs) {
                let address = self.locate(code, stream, at);
                emit!(code, "*({}*)({address}) = {output};", pack(stream));
            }
        }
    }

    /// A source's value for the neighbour `v`.
    fn input(
        &self,
        code: &mut Code,
        stream: &Stream,
        at: &[Counter<'_>],
        vector: Vector,
    ) -> String {
        let (mut address, word) = (self.locate(code, stream, at), stream.word());
        if stream.is_packed(vector) {
            let pack = format!("Pack<{word}, {}>", vector.width);
            let loaded = code.define(&pack, format_args!("*({pack}*)({address})"));
            return stream.value_of(&format!("{loaded}.e[v]"));
        }
        if vector.width > 1 && stream.strides[vector.axis] != 0 {
            address += &format!(" + (i64)v * {}", stream.strides[vector.axis]);
        }
        match stream.home {
            Home::Counting(_) => address,
            _ => stream.value_of(&format!("*({word}*)({address})")),
        }
    }

    /// Stores the totals of finished reductions. Neighbours lie along `vector`.
    pub(super) fn store_totals(
        &self,
        code: &mut Code,
        totals: &Totals,
        at: &[Counter<'_>],
        vector: Vector,
    ) {
        for ((Sink { stream, conversion, .. }, reduction), name) in
            self.reductions().zip(&totals.names)
        {
            let (monoid, address) = (reduction.monoid, self.locate(code, stream, at));
            let address = code.define("char*", address);
            for v in 0..totals.width {
                let mut total = format!("{name}[{v}]");
                if reduction.initial != monoid.identity {
                    let initial = constant(monoid.lane, reduction.initial);
                    let both = binary(monoid.op, monoid.lane, &initial, &total);
                    total = code.define(lane_type(monoid.lane), both);
                }
                if let &Some([from, to]) = conversion {
                    total = code.convert(&Value::new(from, total), to).real().into();
                }
                let step = if v == 0 { 0 } else { v as isize * stream.strides[vector.axis] };
                let (word, value) = (stream.word(), stream.word_of(&total));
                emit!(code, "*({word}*)({address} + {step}) = {value};");
            }
        }
    }
}
