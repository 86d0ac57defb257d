//! Fourier transforms, by Stockham's passes: all in one kernel if a line fits in shared memory, and
//! otherwise a kernel for each. A length with a large prime factor goes by Bluestein's convolution.

use ferrule_ir::ElementType;
use ferrule_ir::op::FftKind;

use super::Lines;
use crate::c::{Code, SHARED_BYTES, THREADS, emit, number_type, open};
use crate::compile::Compiler;
use crate::memory::Tensor;

/// A pass takes the square of its radix in steps.
const LARGEST_RADIX: usize = 31;

/// Gives an element of a line, as a `Complex`.
type Load<'a> = &'a dyn Fn(&mut Code, &str, &str) -> String;

/// Takes an element of a transformed line.
type Store<'a> = &'a dyn Fn(&mut Code, &str, &str, &str);

/// Forward transforms of some lines. An inverse is the conjugate of that of the conjugate.
#[derive(Clone, Copy)]
struct Transform {
    lines: Lines,
    /// A complex type.
    element: ElementType,
}

/// The factors of a length, if none is too large.
fn radices(mut length: usize) -> Option<Vec<usize>> {
    let mut radices = Vec::new();
    for radix in [4].into_iter().chain(2..=LARGEST_RADIX) {
        while length.is_multiple_of(radix) {
            radices.push(radix);
            length /= radix;
        }
    }
    (length == 1).then(|| if radices.is_empty() { vec![1] } else { radices })
}

fn loading(tensor: &Tensor, lines: Lines) -> impl Fn(&mut Code, &str, &str) -> String {
    move |code, line, element| format!("{}[{}]", code.numbers(tensor), lines.at(line, element))
}

fn storing(tensor: &Tensor, lines: Lines) -> impl Fn(&mut Code, &str, &str, &str) {
    move |code, line, element, value| {
        let to = loading(tensor, lines)(code, line, element);
        emit!(code, "{to} = {value};");
    }
}

impl Transform {
    /// Names `line` and `own` for the butterfly `number` among those of `count` lines. Neighbouring
    /// numbers go to neighbouring addresses.
    fn assign(self, code: &mut Code, number: &str, count: usize, radix: usize) {
        let each = self.lines.length / radix;
        match self.lines.inner {
            1 => emit!(code, "const I which = {number} / {each}, own = {number} % {each};"),
            _ => emit!(code, "const I which = {number} % {count}, own = {number} / {count};"),
        }
    }

    /// The butterfly `own` of a pass that makes transforms of `radix * span` from those of `span`.
    fn butterfly(
        self,
        code: &mut Code,
        roots: &Tensor,
        radix: usize,
        span: usize,
        load: Load<'_>,
        store: Store<'_>,
    ) {
        let (length, kind, roots) =
            (self.lines.length, number_type(self.element), code.numbers(roots));
        let each = format!("for (u32 n = 0; n < {radix}; ++n)");
        emit!(code, "const I low = own % {span};\n{kind} x[{radix}];");
        open!(code, "#pragma unroll\n{each}");
        emit!(code, "const I from = own + n * (I){};", length / radix);
        let value = load(code, "line", "from");
        emit!(code, "x[n] = {value};");
        if span > 1 {
            emit!(code, "if (n > 0) x[n] = x[n] * {roots}[n * low * {}];", length / (span * radix));
        }
        code.close();
        match radix {
            2 => emit!(code, "const {kind} y[2] = {{x[0] + x[1], x[0] - x[1]}};"),
            4 => {
                emit!(code, "const {kind} p = x[0] + x[2], q = x[0] - x[2], r = x[1] + x[3];");
                emit!(code, "const {kind} s = {{x[1].im - x[3].im, x[3].re - x[1].re}};");
                emit!(code, "const {kind} y[4] = {{p + r, q + s, p - r, q - s}};");
            }
            _ => {}
        }
        code.unroll(if radix <= 5 { radix } else { 1 });
        open!(code, "{each}");
        if matches!(radix, 2 | 4) {
            emit!(code, "const {kind} sum = y[n];");
        } else {
            emit!(code, "{kind} sum = x[0];\n#pragma unroll\nfor (u32 k = 1; k < {radix}; ++k)");
            emit!(
                code,
                "sum = mul_add(x[k], {roots}[k * n % {radix} * (I){}], sum);",
                length / radix
            );
        }
        emit!(code, "const I to = (own - low) * {radix} + low + n * (I){span};");
        store(code, "line", "to", "sum");
        code.close();
    }
}

impl Compiler<'_> {
    pub fn fft(&mut self, kind: FftKind, lengths: &[usize], operand: &Tensor, result: &Tensor) {
        if operand.count() == 0 {
            return self.clear(result);
        }
        let element = if kind == FftKind::Irfft { operand.element() } else { result.element() };
        let (complex, real) = (number_type(element), number_type(element.real_part()));
        let (rank, is_inverse) =
            (operand.dims().len(), matches!(kind, FftKind::Ifft | FftKind::Irfft));
        // The last axis is the real one, so it goes first, or for the inverse last.
        let mut axes: Vec<_> = (rank - lengths.len()..).zip(lengths.iter().copied()).collect();
        if !is_inverse {
            axes.reverse();
        }
        let mut from = operand.clone();
        for (turn, &(axis, length)) in axes.iter().enumerate() {
            let mut dims = from.dims().to_vec();
            dims[axis] = result.dims()[axis];
            let to = if turn + 1 == axes.len() {
                result.clone()
            } else {
                self.places.scratch(element, &dims)
            };
            let (given, kept) = (Lines::along(from.dims(), axis), Lines::along(&dims, axis));
            let load = |code: &mut Code, line: &str, n: &str| {
                let mut at = |n: &str| loading(&from, given)(code, line, n);
                match (from.element().is_complex(), is_inverse) {
                    (false, _) => format!("{complex}{{{}, 0}}", at(n)),
                    (true, false) => at(n),
                    (true, true) if given.length == length => format!("conjugate({})", at(n)),
                    // The entries that a real signal's spectrum leaves out mirror those that it has.
                    (true, true) => {
                        let mirror = at(&format!("{length} - {n}"));
                        format!("({n} < {} ? conjugate({}) : {mirror})", given.length, at(n))
                    }
                }
            };
            let store = |code: &mut Code, line: &str, n: &str, value: &str| {
                let value = match (to.element().is_complex(), is_inverse) {
                    (false, _) => format!("{value}.re / ({real}){length}"),
                    (true, true) => format!("conjugate({value}) / ({real}){length}"),
                    (true, false) => value.into(),
                };
                open!(code, "if ({n} < {})", kept.length);
                storing(&to, kept)(code, line, n, &value);
                code.close();
            };
            self.transform(Transform { lines: given.with_length(length), element }, &load, &store);
            from = to;
        }
    }

    /// The table whose entry `n` is `exp(-iπ angle(n, count) / count)`, worked out in f64.
    fn roots(
        &mut self,
        element: ElementType,
        count: usize,
        angle: fn(&str, usize) -> String,
    ) -> Tensor {
        let (table, real) =
            (self.places.scratch(element, &[count]), number_type(element.real_part()));
        self.for_each(count, |code, n| {
            let table = code.numbers(&table);
            emit!(code, "const double angle = (double)({}) / {count};", angle(n, count));
            emit!(code, "{table}[{n}] = {{({real})cospi(angle), ({real})-sinpi(angle)}};");
        });
        table
    }

    fn transform(&mut self, transform: Transform, load: Load<'_>, store: Store<'_>) {
        let Transform { lines, element } = transform;
        let Some(radices) = radices(lines.length) else {
            return self.bluestein(transform, load, store);
        };
        let roots = self.roots(element, lines.length, |n, _| format!("2 * (u64){n}"));
        let (count, length) = (lines.count(), lines.length);
        let spans =
            radices.iter().scan(1, |span, &radix| Some(std::mem::replace(span, *span * radix)));
        let passes = radices.iter().copied().zip(spans).enumerate();
        let is_last = |pass: usize| pass + 1 == radices.len();

        if 2 * length * element.size() > SHARED_BYTES {
            let buffers = [(); 2].map(|()| self.places.scratch(element, &lines.dims()));
            for (pass, (radix, span)) in passes {
                let (reload, keep) =
                    (loading(&buffers[pass % 2], lines), storing(&buffers[1 - pass % 2], lines));
                let load: Load<'_> = if pass == 0 { load } else { &reload };
                let store: Store<'_> = if is_last(pass) { store } else { &keep };
                self.for_each(count * length / radix, |code, i| {
                    code.reach(count * length);
                    transform.assign(code, i, count, radix);
                    emit!(code, "const I line = which;");
                    transform.butterfly(code, &roots, radix, span, load, store);
                });
            }
            return;
        }

        let room = SHARED_BYTES / (2 * length * element.size());
        let wanted = if lines.inner > 1 { 4 } else { 1 }.max(4 * THREADS / length);
        let (together, mut code) = (wanted.min(room).min(count), Code::default());
        let buffers =
            code.shared_items(number_type(element), element.size(), 2 * together * length);
        code.reach(count * length);
        for (pass, (radix, span)) in passes {
            let slot = |side: usize, n: &str| {
                format!("{buffers}[({} + which) * {length} + {n}]", side * together)
            };
            let reload = |_: &mut Code, _: &str, n: &str| slot(pass % 2, n);
            let keep = |code: &mut Code, _: &str, n: &str, value: &str| {
                emit!(code, "{} = {value};", slot(1 - pass % 2, n));
            };
            let load: Load<'_> = if pass == 0 { load } else { &reload };
            let store: Store<'_> = if is_last(pass) { store } else { &keep };
            if pass > 0 {
                code.barrier();
            }
            code.unroll(1);
            open!(code, "for (I i = t; i < {}; i += {THREADS})", together * length / radix);
            transform.assign(&mut code, "i", together, radix);
            emit!(code, "const I line = b * {together} + which;");
            open!(code, "if (line < {count})");
            transform.butterfly(&mut code, &roots, radix, span, load, store);
            emit!(code, "}}\n}}");
        }
        self.launch(code, count.div_ceil(together), THREADS);
    }

    /// Since `jk = (j² + k² - (k - j)²) / 2`, a transform is a convolution between chirps, and that
    /// can be of any greater length.
    fn bluestein(
        &mut self,
        Transform { lines, element }: Transform,
        load: Load<'_>,
        store: Store<'_>,
    ) {
        let (length, padded) = (lines.length, (2 * lines.length - 1).next_power_of_two());
        let chirp =
            self.roots(element, length, |n, length| format!("(u64){n} * {n} % {}", 2 * length));
        let (kind, real) = (number_type(element), number_type(element.real_part()));
        let (one, all) = (Lines::rows(1, padded), lines.with_length(padded));
        let [filter, spectra] = [one, all].map(|lines| self.places.scratch(element, &lines.dims()));

        let wrapped = |code: &mut Code, _: &str, n: &str| {
            let distance = code.index(format_args!("{n} < {length} ? {n} : {padded} - {n}"));
            format!(
                "({distance} < {length} ? conjugate({}[{distance}]) : {kind}{{}})",
                code.numbers(&chirp)
            )
        };
        self.transform(Transform { lines: one, element }, &wrapped, &storing(&filter, one));
        let modulated = |code: &mut Code, line: &str, n: &str| {
            format!(
                "({n} < {length} ? {} * {}[{n}] : {kind}{{}})",
                load(code, line, n),
                code.numbers(&chirp)
            )
        };
        let filtered = |code: &mut Code, line: &str, n: &str, value: &str| {
            let value = format!("conjugate({value} * {}[{n}])", code.numbers(&filter));
            storing(&spectra, all)(code, line, n, &value);
        };
        self.transform(Transform { lines: all, element }, &modulated, &filtered);
        let demodulated = |code: &mut Code, line: &str, n: &str, value: &str| {
            open!(code, "if ({n} < {length})");
            let value =
                format!("conjugate({value}) * {}[{n}] / ({real}){padded}", code.numbers(&chirp));
            let value = code.define(kind, value);
            store(code, line, n, &value);
            code.close();
        };
        self.transform(Transform { lines: all, element }, &loading(&spectra, all), &demodulated);
    }
}
