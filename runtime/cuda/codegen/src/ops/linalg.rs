//! Cholesky factors and triangular solves, a block at a time, with most of the work in cuBLASLt.
//!
//! Both copy their operands into scratch such that one case is left: a lower triangle, row-major,
//! in a machine type.

use ferrule_ir::op::{BinaryOp, Transposition, TriangularSolve, UnaryOp};
use ferrule_ir::{ElementType, OpKind};

use crate::c::{Code, WARP, emit, number_type, open};
use crate::compile::{Compiler, block_for};
use crate::memory::{Tensor, View};
use crate::nests::Loops;
use crate::{Matrix, Product};

/// The side of a block on the diagonal.
const BLOCK: usize = WARP;

/// If the diagonal were halved again and again, the length of the first half that stops at `end`.
/// That half updates the second as soon as it is done, which keeps the products large.
fn half_before(end: usize) -> usize {
    1 << end.trailing_zeros()
}

/// A batch of row-major matrices in scratch.
struct Matrices {
    tensor: Tensor,
    batch: usize,
    rows: usize,
    columns: usize,
}

impl Matrices {
    fn extents(&self) -> [usize; 3] {
        [self.batch, self.rows, self.columns]
    }

    fn view(&self) -> View {
        self.tensor.view(self.tensor.strides())
    }

    /// The parts that start at one element, as the library sees them, which is transposed.
    fn from(&self, row: usize, column: usize) -> Matrix {
        let place = self.view().advanced(1, row).advanced(2, column).pointer.place;
        let (leading, batch_stride) = (self.columns, self.rows * self.columns);
        Matrix { place, transposition: Transposition::None, leading, batch_stride }
    }

    /// A pointer to that element in the matrix `entry`.
    fn pointer(&self, code: &mut Code, row: usize, column: usize) -> String {
        code.reach(self.tensor.count());
        let Matrix { place, batch_stride, .. } = self.from(row, column);
        let (kind, start) = (number_type(self.tensor.element()), code.argument(place));
        code.define(&format!("{kind}*"), format_args!("({kind}*){start} + entry * {batch_stride}"))
    }

    /// Takes the product of `a` and `b` from the `[m, n]` elements at `d`, over `k` terms.
    fn less_product(&self, [m, n, k]: [usize; 3], [a, b, d]: [Matrix; 3]) -> Product {
        let (batch, element) = (self.batch, self.tensor.element());
        Product { m, n, k, batch, a, b, d, operands: element, result: element, subtracts: true }
    }
}

/// A tensor as a batch of matrices, or of their transposes.
fn matrices(tensor: &Tensor, transposed: bool) -> (View, [usize; 3]) {
    let &[.., rows, columns] = tensor.dims() else { unreachable!("verified to hold matrices") };
    let (batch, entry, row) =
        (tensor.count() / (rows * columns), (rows * columns) as isize, columns as isize);
    match transposed {
        true => (tensor.view([entry, 1, row]), [batch, columns, rows]),
        false => (tensor.view([entry, row, 1]), [batch, rows, columns]),
    }
}

/// Solves for `size` unknowns that lie `step` apart from `vector`, by the lower triangle at
/// `triangle`, whose elements pass through the function `seen`.
fn substitute(
    code: &mut Code,
    kind: &str,
    size: usize,
    triangle: (&str, usize, &str),
    vector: (&str, usize),
    is_unit: bool,
) {
    let ((triangle, leading, seen), (vector, step)) = (triangle, vector);
    emit!(code, "{kind} x[{size}];");
    code.unroll(1);
    open!(code, "for (I i = 0; i < {size}; ++i)");
    emit!(code, "{kind} rest = {vector}[i * {step}];");
    code.unroll(4);
    emit!(
        code,
        "for (I j = 0; j < i; ++j) rest = mul_add(-{seen}({triangle}[i * {leading} + j]), x[j], rest);"
    );
    if !is_unit {
        emit!(code, "rest = rest / {seen}({triangle}[i * {}]);", leading + 1);
    }
    emit!(code, "{vector}[i * {step}] = x[i] = rest;\n}}");
}

impl Compiler<'_> {
    fn working_copy(&mut self, view: &View, extents: [usize; 3], conjugates: bool) -> Matrices {
        let element = if view.element.bits() < 32 { ElementType::F32 } else { view.element };
        let ([batch, rows, columns], tensor) = (extents, self.places.scratch(element, &extents));
        let (copy, mut loops) = (Matrices { tensor, batch, rows, columns }, Loops::new(&extents));
        let mut value = loops.load(view, element);
        if conjugates && element.is_complex() {
            let (body, real) = (&mut loops.body, element.real_part());
            let mut unary = |op, x| (body.apply(&OpKind::Unary(op), &[x], real), real);
            let [re, im] = [UnaryOp::Real, UnaryOp::Imag].map(|part| unary(part, (value, element)));
            let parts = [re, unary(UnaryOp::Negate, im)];
            value = body.apply(&OpKind::Binary(BinaryOp::Complex), &parts, element);
        }
        loops.store(&copy.view(), value, element);
        self.loops(loops);
        copy
    }

    pub fn triangular_solve(
        &mut self,
        op: &TriangularSolve,
        a: &Tensor,
        b: &Tensor,
        result: &Tensor,
    ) {
        // `x a = b` is `aᵀ xᵀ = bᵀ`, and an upper triangle is a lower one read backward.
        let transposed = (op.transposition != Transposition::None) == op.left_side;
        let (mut triangle, square) = matrices(a, transposed);
        let [(mut given, extents), (mut solved, _)] =
            [b, result].map(|x| matrices(x, !op.left_side));
        let [batch, size, systems] = extents;
        if op.lower == transposed {
            triangle = triangle.reversed(1, size).reversed(2, size);
            (given, solved) = (given.reversed(1, size), solved.reversed(1, size));
        }
        let m = self.working_copy(&triangle, square, op.transposition == Transposition::Adjoint);
        let x = self.working_copy(&given, extents, false);
        let kind = number_type(x.tensor.element());
        for start in (0..size).step_by(BLOCK) {
            let end = size.min(start + BLOCK);
            self.for_each(batch * systems, |code, i| {
                emit!(code, "const I entry = {i} / {systems};");
                let (diagonal, rows) = (m.pointer(code, start, start), x.pointer(code, start, 0));
                let vector = format!("({rows} + {i} % {systems})");
                substitute(
                    code,
                    kind,
                    end - start,
                    (&diagonal, size, ""),
                    (&vector, systems),
                    op.unit_diagonal,
                );
            });
            if end < size {
                let half = half_before(end);
                let sides = [x.from(end - half, 0), m.from(end, end - half), x.from(end, 0)];
                self.product(x.less_product([systems, half.min(size - end), half], sides));
            }
        }
        self.copy(&extents, &x.view(), &solved);
    }

    pub fn cholesky(&mut self, lower: bool, a: &Tensor, result: &Tensor) {
        // The upper factor of a matrix is the transposed lower factor of its transpose.
        let (view, extents) = matrices(a, !lower);
        let l = self.working_copy(&view, extents, false);
        let ([batch, size, _], element) = (l.extents(), l.tensor.element());
        let adjoint =
            if element.is_complex() { Transposition::Adjoint } else { Transposition::Transpose };
        for start in (0..size).step_by(BLOCK) {
            let end = size.min(start + BLOCK);
            self.factor_block(&l, start, end - start);
            if end == size {
                break;
            }
            let (mut code, below) = (Code::default(), size - end);
            let (rows, threads) = (code.number(self.places.number(below)), block_for(size));
            emit!(
                code,
                "const I entry = (b * {threads} + t) / {rows}, row = (b * {threads} + t) % {rows};"
            );
            open!(code, "if (entry < {batch})");
            let (diagonal, panel) =
                (l.pointer(&mut code, start, start), l.pointer(&mut code, end, start));
            let vector = format!("({panel} + row * {size})");
            substitute(
                &mut code,
                number_type(element),
                BLOCK,
                (&diagonal, size, "conjugate"),
                (&vector, 1),
                false,
            );
            code.close();
            self.launch(code, (batch * below).div_ceil(threads), threads);

            let half = half_before(end);
            let done = l.from(end, end - half);
            let sides = [Matrix { transposition: adjoint, ..done }, done, l.from(end, end)];
            self.product(l.less_product([half.min(below), below, half], sides));
        }

        // A pivot that is not positive leaves a NaN in each one after it.
        self.for_each(result.count(), |code, i| {
            let (down, along) = (format!("{i} / {size} % {size}"), format!("{i} % {size}"));
            let (row, column) = if lower { (down, along) } else { (along, down) };
            emit!(
                code,
                "const I entry = {i} / {0} * {0}, row = {row}, column = {column};",
                size * size
            );
            let factor = code.array(&l.tensor);
            let last = factor.at(format_args!("entry + {}", size * size - 1));
            let pivot = code.define(number_type(element.real_part()), last.real());
            let value = factor.at(format_args!("entry + row * {size} + column"));
            let value = value
                .map(|part| format!("(column > row ? 0 : {pivot} == {pivot} ? {part} : {pivot})"));
            let (value, to) = (code.convert(&value, result.element()), code.array(result).at(i));
            code.assign(&to, &value);
        });
    }

    /// Factors a block on the diagonal, with a warp for each matrix and a thread for each row.
    fn factor_block(&mut self, l: &Matrices, start: usize, size: usize) {
        let (mut code, element, leading) = (Code::default(), l.tensor.element(), l.columns);
        let (kind, real) = (number_type(element), number_type(element.real_part()));
        let root = if element.real_part() == ElementType::F32 { "sqrtf" } else { "sqrt" };
        let re = if element.is_complex() { ".re" } else { "" };
        let tile = code.shared_items(kind, element.size(), size * (size + 1));
        let at = |row: &str, column: &str| format!("{tile}[{row} * {} + {column}]", size + 1);
        emit!(code, "const I entry = b;");
        let block = l.pointer(&mut code, start, start);
        let each_row = format!("for (I i = t; i < {size}; ++i)");
        emit!(code, "{each_row} {} = {block}[i * {leading} + t];", at("i", "t"));
        code.barrier();
        code.unroll(1);
        open!(code, "for (I j = 0; j < {size}; ++j)");
        emit!(code, "const bool works = t >= j && t < {size};\n{kind} rest = {{}};");
        open!(code, "if (works)");
        emit!(code, "rest = {};", at("t", "j"));
        emit!(
            code,
            "for (I k = 0; k < j; ++k) rest = mul_add(-{}, conjugate({}), rest);",
            at("t", "k"),
            at("j", "k")
        );
        code.close();
        emit!(code, "const {real} square = __shfl_sync(~0u, rest{re}, j);");
        emit!(code, "const {real} pivot = {root}(square > 0 ? square : -1);");
        emit!(code, "if (works) {} = t == j ? {kind}{{pivot}} : rest / pivot;", at("t", "j"));
        code.barrier();
        code.close();
        emit!(code, "{each_row} {block}[i * {leading} + t] = {};", at("i", "t"));
        self.launch(code, l.batch, WARP);
    }
}
