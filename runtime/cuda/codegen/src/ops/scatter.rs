//! Scatters. Updates that meet are applied in the order of their indices, so each run gives the
//! same bits. Atomics serve only where no order could be told from another.

use ferrule_ir::op::{BinaryOp, IndexingAxes};
use ferrule_ir::{ElementClass, ElementType, Op, OpKind};

use super::gather::{Addressing, SliceAxis, along};
use crate::c::{Callable, Code, Value, emit, open};
use crate::compile::Compiler;
use crate::memory::Tensor;

/// The most updates that one thread goes through, rather than have them sorted.
const MOST_IN_TURN: usize = 32;

struct Scatter<'s> {
    addressing: Addressing<'s>,
    /// The axes of the updates along which no two can meet, and the others.
    apart: Vec<SliceAxis>,
    meeting: Vec<SliceAxis>,
    /// The updates, or the operand of the gather that they come from.
    updates: &'s [Tensor],
    gather: Option<Addressing<'s>>,
    results: &'s [Tensor],
    combiner: &'s Callable<'s>,
}

fn count(axes: &[SliceAxis]) -> usize {
    axes.iter().map(|axis| axis.extent).product()
}

/// A position in one of the three tensors, from counters over two lists of axes.
fn sum(counters: [(&str, &[SliceAxis]); 2], stride: fn(&SliceAxis) -> isize) -> String {
    counters.map(|(counter, axes)| along(counter, axes, stride)).join(" + ")
}

impl Scatter<'_> {
    fn updates(&self, code: &mut Code, position: String) -> Vec<Value> {
        code.reach(count(&self.addressing.axes));
        let mut position = code.index(position);
        if let Some(gather) = &self.gather {
            position = gather.source(code, &position);
        }
        code.each_at(self.updates, position)
    }

    fn combine(&self, code: &mut Code, totals: &[Value], position: String) {
        let updates = self.updates(code, position);
        let combined = self.combiner.call(code, &[totals, &updates].concat());
        code.assign_each(totals, &combined);
    }

    /// The function that applies the combiner atomically, and the type that it takes.
    fn atomic(&self) -> Option<(&'static str, String)> {
        let element = self.results[0].element();
        let is_signed = element.class() == ElementClass::Signed;
        let (function, has_sign) = match self.combiner.operator()? {
            _ if !element.is_integer() || element.bits() < 32 => return None,
            BinaryOp::Add => ("atomicAdd", false),
            BinaryOp::And => ("atomicAnd", false),
            BinaryOp::Or => ("atomicOr", false),
            BinaryOp::Xor => ("atomicXor", false),
            BinaryOp::Min => ("atomicMin", is_signed),
            BinaryOp::Max => ("atomicMax", is_signed),
            _ => return None,
        };
        Some((function, format!("{}{}", if has_sign { 'i' } else { 'u' }, element.bits())))
    }
}

impl Compiler<'_> {
    /// `inputs` are the indices, and then the updates or else the operands of `gather`.
    /// The results already hold the scatter's first operands.
    pub fn scatter(
        &mut self,
        op: &IndexingAxes,
        gather: Option<&Op>,
        inputs: &[Tensor],
        update_dims: &[usize],
        results: &[Tensor],
        combiner: &Callable<'_>,
    ) {
        if results[0].count() == 0 || update_dims.contains(&0) {
            return;
        }
        let zeros: [Tensor; 1];
        let (updates, gather) = match gather.map(|gather| &gather.kind) {
            Some(OpKind::Gather { axes, .. }) if inputs[1].count() == 0 => {
                zeros = [self.places.scratch(inputs[1].element(), update_dims)];
                self.gather(axes, &inputs[1], &inputs[2], &zeros[0]);
                (&zeros[..], None)
            }
            Some(OpKind::Gather { axes, .. }) => {
                (&inputs[1..2], Some(Addressing::new(axes, &inputs[1], &inputs[2], update_dims)))
            }
            _ => (&inputs[1..], None),
        };
        let addressing = Addressing::new(op, &results[0], &inputs[0], update_dims);
        let (mut meeting, apart): (Vec<SliceAxis>, Vec<_>) = addressing
            .axes
            .iter()
            .filter(|axis| axis.extent > 1)
            .partition(|axis| axis.may_collide);
        // All of one window goes before any of the next.
        meeting.sort_by_key(|axis| axis.indices == 0 && axis.operand != 0);
        let has_one_window = meeting.iter().all(|axis| axis.operand != 0);
        let scatter = Scatter { addressing, apart, meeting, updates, gather, results, combiner };

        match scatter.atomic() {
            _ if has_one_window => self.scatter_in_turn(&scatter, &scatter.addressing.axes, &[]),
            Some((function, kind)) => self.scatter_atomically(&scatter, function, &kind),
            None if count(&scatter.meeting) <= MOST_IN_TURN => {
                self.scatter_in_turn(&scatter, &scatter.apart, &scatter.meeting);
            }
            None => self.scatter_sorted(&scatter),
        }
    }

    fn scatter_atomically(&mut self, scatter: &Scatter<'_>, function: &str, kind: &str) {
        let axes = &scatter.addressing.axes;
        self.for_each(count(axes), |code, i| {
            let (start, fits) = scatter.addressing.target(code, &along(i, axes, |a| a.indices));
            open!(code, "if ({fits})");
            let update = scatter.updates(code, i.into());
            let target = format!("{start} + {}", along(i, axes, |axis| axis.operand));
            let total = code.array(&scatter.results[0]).at(target);
            emit!(code, "{function}(({kind}*)&{}, ({kind}){});", total.real(), update[0].real());
            code.close();
        });
    }

    /// A thread for each element of `parallel` goes through those of `serial`.
    fn scatter_in_turn(
        &mut self,
        scatter: &Scatter<'_>,
        parallel: &[SliceAxis],
        serial: &[SliceAxis],
    ) {
        self.for_each(count(parallel), |code, i| {
            code.unroll(1);
            let turn = code.count_to(count(serial));
            let at = [(i, parallel), (&turn[..], serial)];
            let (start, fits) = scatter.addressing.target(code, &sum(at, |axis| axis.indices));
            open!(code, "if ({fits})");
            let target = code.index(format_args!("{start} + {}", sum(at, |axis| axis.operand)));
            let totals = code.each_at(scatter.results, target);
            scatter.combine(code, &totals, sum(at, |axis| axis.slices));
            emit!(code, "}}\n}}");
        });
    }

    /// Sorts the updates by where they go. The first of each run of equals applies all of them.
    fn scatter_sorted(&mut self, scatter: &Scatter<'_>) {
        // An item is all the updates that share one start. Its elements do not move the indices.
        let (batching, elements): (Vec<SliceAxis>, Vec<_>) =
            scatter.apart.iter().partition(|axis| axis.indices != 0);
        let items = [&batching[..], &scatter.meeting].concat();
        let (lines, length, nowhere) =
            (count(&batching), count(&scatter.meeting), scatter.results[0].count());
        let key = if u32::try_from(nowhere).is_ok() { ElementType::U32 } else { ElementType::U64 };
        let [keys, order] = self.sort_keys(lines, length, key, &|code, line, item| {
            code.reach(nowhere);
            let item = code.index(format_args!("{line} * {length} + {item}"));
            let (start, fits) =
                scatter.addressing.target(code, &along(&item, &items, |a| a.indices));
            format!("{fits} ? {start} + {} : {nowhere}", along(&item, &items, |a| a.operand))
        });

        let each = count(&elements);
        self.for_each(lines * length * each, |code, i| {
            let (keys, order) = (code.array(&keys), code.array(&order));
            let key_at = |place: &str| keys.at(place).real().to_string();
            emit!(code, "const I first = {i} / {each}, element = {i} % {each};");
            emit!(code, "const I line = first / {length} * {length}, end = line + {length};");
            emit!(code, "const I key = {};", key_at("first"));
            open!(
                code,
                "if (key != {nowhere} && (first == line || {} != key))",
                key_at("first - 1")
            );
            // With the run's end known, the loads of its updates need not wait for each other.
            emit!(code, "I last = first, step = 1;");
            let goes_on = format!("last + step < end && {} == key", key_at("last + step"));
            emit!(code, "while ({goes_on}) {{ last += step; step *= 2; }}");
            emit!(code, "while (step /= 2) if ({goes_on}) last += step;");
            let target =
                code.index(format_args!("key + {}", along("element", &elements, |a| a.operand)));
            let stored = code.each_at(scatter.results, target);
            let totals = code.variables(&stored);
            code.unroll(4);
            open!(code, "for (I next = first; next <= last; ++next)");
            emit!(code, "const I item = line + {};", order.at("next").real());
            let at = [("item", &items[..]), ("element", &elements[..])];
            scatter.combine(code, &totals, sum(at, |axis| axis.slices));
            code.close();
            code.assign_each(&stored, &totals);
            code.close();
        });
    }
}
