//! Sliding windows, with a thread for each result.

use ferrule_ir::ElementType;
use ferrule_ir::op::WindowAxis;

use super::fold::Fold;
use super::scan::Scan;
use crate::c::{Callable, Code, Value, coordinate, emit, open};
use crate::compile::Compiler;
use crate::memory::Tensor;

/// The largest window whose loops are left for NVRTC to unroll.
const LARGEST_UNROLLED: usize = 32;

/// The coordinate in an axis of `size` of a `place` in that axis once it is padded and dilated.
/// Adds to `tests` what must hold for it not to be padding.
pub fn input_coordinate(
    code: &mut Code,
    axis: &WindowAxis,
    size: usize,
    place: &str,
    tests: &mut Vec<String>,
) -> String {
    let WindowAxis { pad_low, pad_high, base_dilation, .. } = *axis;
    if pad_low == 0 && pad_high <= 0 && base_dilation == 1 {
        return format!("({place})");
    }
    let dilated = size.saturating_sub(1) * base_dilation + size.min(1);
    code.reach(dilated + (pad_low.unsigned_abs() + pad_high.unsigned_abs()) as usize);
    // A place in the low padding wraps, and so is past the end.
    let inside = code.index(format_args!("{place} - ({pad_low})"));
    tests.push(format!("{inside} < {dilated}"));
    if base_dilation == 1 {
        return inside;
    }
    tests.push(format!("{inside} % {base_dilation} == 0"));
    format!("({inside} / {base_dilation})")
}

/// Has `visit` see the position in `input` of each element of a window, in row-major order.
/// `counter` is the window's number among `counts`.
fn each_in_window(
    code: &mut Code,
    window: &[WindowAxis],
    input: &Tensor,
    (counter, counts): (&str, &[usize]),
    visit: impl FnOnce(&mut Code, &str),
) {
    let taps: usize = window.iter().map(|axis| axis.size).product();
    let (mut position, mut tests) = (String::from("0"), vec!["true".to_string()]);
    for (n, (axis, stride)) in window.iter().zip(input.strides()).enumerate() {
        let mut place = format!("{} * {}", coordinate(counter, counts, n), axis.stride);
        if axis.size > 1 {
            if taps > LARGEST_UNROLLED {
                code.unroll(1);
            }
            place += &format!(" + {} * {}", code.count_to(axis.size), axis.window_dilation);
        }
        let at = input_coordinate(code, axis, input.dims()[n], &place, &mut tests);
        position += &format!(" + {at} * {stride}");
    }
    open!(code, "if ({})", tests.join(" && "));
    let position = code.index(position);
    visit(code, &position);
    (0..=window.iter().filter(|axis| axis.size > 1).count()).for_each(|_| code.close());
}

impl Compiler<'_> {
    pub fn reduce_window(
        &mut self,
        window: &[WindowAxis],
        operands: &[Tensor],
        results: &[Tensor],
        combiner: &Callable<'_>,
    ) {
        let ((inputs, initial), fold) =
            (operands.split_at(results.len()), Fold::new(combiner, results));
        if let Some(scan) = Scan::of(window, inputs[0].dims()) {
            return self.scan(scan, &fold, inputs, initial, results);
        }
        self.for_each(results[0].count(), |code, i| {
            let totals = fold.load(code, initial, "0");
            each_in_window(code, window, &inputs[0], (i, results[0].dims()), |code, position| {
                let next = fold.load(code, inputs, position);
                fold.combine(code, &totals, &totals, &next);
            });
            fold.store(code, results, i, &totals);
        });
    }

    /// Each window makes its choice, and then each element asks the windows that cover it.
    pub fn select_and_scatter(
        &mut self,
        window: &[WindowAxis],
        operands: &[Tensor],
        result: &Tensor,
        regions: &[Callable<'_>],
    ) {
        let ([operand, source, initial], [selector, combiner]) = (operands, regions) else {
            unreachable!("the verifier counted these")
        };
        let nowhere = operand.count();
        let index =
            if u32::try_from(nowhere).is_ok() { ElementType::U32 } else { ElementType::U64 };
        let choices = self.places.scratch(index, source.dims());
        self.for_each(source.count(), |code, i| {
            let (choice, best) =
                (code.index(nowhere), code.variable(&Value::zero(operand.element())));
            each_in_window(code, window, operand, (i, source.dims()), |code, position| {
                let next = code.array(operand).at(position);
                let stays = selector.call(code, &[best.clone(), next.clone()]);
                open!(code, "if ({choice} == {nowhere} || !{})", stays[0].real());
                emit!(code, "{choice} = {position};");
                code.assign(&best, &next);
                code.close();
            });
            let to = code.array(&choices).at(i);
            code.assign(&to, &Value::new(index, choice));
        });

        self.for_each(result.count(), |code, i| {
            let first = code.array(initial).at(0);
            let (total, mut position) = (code.variable(&first), String::from("0"));
            for (n, (axis, step)) in window.iter().zip(source.strides()).enumerate() {
                let (&WindowAxis { size, stride, pad_low, .. }, count) = (axis, source.dims()[n]);
                code.reach(result.dims()[n] + pad_low.unsigned_abs() as usize + size + stride);
                let own = coordinate(i, result.dims(), n);
                if *axis == WindowAxis::UNIT {
                    open!(code, "");
                    position += &format!(" + {own} * {step}");
                    continue;
                }
                // An element that negative padding cuts off wraps, and is then past every window.
                let (place, w) = (code.index(format_args!("{own} + ({pad_low})")), code.fresh('w'));
                let first = format!("{place} < {size} ? 0 : ({place} - {size}) / {stride} + 1");
                open!(
                    code,
                    "for (I {w} = {first}; {w} < {count} && {w} <= {place} / {stride}; ++{w})"
                );
                position += &format!(" + {w} * {step}");
            }
            let chosen = code.array(&choices).at(&position);
            open!(code, "if ({} == {i})", chosen.real());
            let update = code.array(source).at(&position);
            let combined = combiner.call(code, &[total.clone(), update]);
            code.assign(&total, &combined[0]);
            (0..=window.len()).for_each(|_| code.close());
            let to = code.array(result).at(i);
            code.assign(&to, &total);
        });
    }
}
