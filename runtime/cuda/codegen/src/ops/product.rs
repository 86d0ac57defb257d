//! Sums of products: which of three ways each one takes, and the kernel for integers.

use ferrule_compiler::plan::{Dot, Strided};
use ferrule_ir::op::BinaryOp;
use ferrule_ir::{ElementClass, ElementType, OpKind};

use crate::c::{Code, THREADS, Value, emit, open, position};
use crate::compile::Compiler;
use crate::memory::View;
use crate::nests::Loops;

/// The most multiply-adds in a product of two matrices that are too small to be tiled.
const TINY: usize = 512;

/// A block's threads are a square of this side, and each has a square of sums of the side `EACH`.
const SIDE: usize = THREADS.isqrt();
const EACH: usize = 4;
const TILE: usize = SIDE * EACH;

/// The terms of each sum that a block has in shared memory at a time.
const STEP: usize = 16;

/// What a loop of a [`Contraction`] is to it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Batch,
    /// The left operand and the result move along it.
    Row,
    /// The right operand and the result move along it.
    Column,
    /// It is summed over.
    Depth,
}

/// `result += lhs * rhs` within some loops, where the result starts from 0.
#[derive(Clone)]
pub struct Contraction {
    pub extents: Vec<usize>,
    pub roles: Vec<Role>,
    pub lhs: View,
    pub rhs: View,
    pub result: View,
}

impl Contraction {
    /// One of no loops, between these first elements.
    pub fn new([lhs, rhs, result]: [View; 3]) -> Self {
        Self { extents: Vec::new(), roles: Vec::new(), lhs, rhs, result }
    }

    /// Adds a loop, with the strides of the left operand, the right and the result.
    pub fn push(&mut self, role: Role, extent: usize, [lhs, rhs, result]: [isize; 3]) {
        self.extents.push(extent);
        self.roles.push(role);
        self.lhs.strides.push(lhs);
        self.rhs.strides.push(rhs);
        self.result.strides.push(result);
    }

    /// The loops that have a role and more than one iteration.
    pub fn axes(&self, role: Role) -> Vec<usize> {
        let has_role = |&axis: &usize| self.roles[axis] == role && self.extents[axis] != 1;
        (0..self.roles.len()).filter(has_role).collect()
    }

    pub fn size(&self, role: Role) -> usize {
        self.axes(role).iter().fold(1, |size, &axis| size.saturating_mul(self.extents[axis]))
    }

    /// The extents, with 1 for the loops of one role.
    pub fn extents_without(&self, role: Role) -> Vec<usize> {
        let extent = |(&extent, &own): (&usize, &Role)| if own == role { 1 } else { extent };
        self.extents.iter().zip(&self.roles).map(extent).collect()
    }

    /// The machine type that the terms are summed in.
    pub fn accumulator(&self) -> ElementType {
        use ElementType::{C64, C128, F32, F64, U32, U64};
        let views = [&self.lhs, &self.rhs, &self.result];
        let is_wide = views.iter().any(|view| view.element.real_part().bits() == 64);
        let [narrow, wide] = match self.result.element.class() {
            ElementClass::Float => [F32, F64],
            ElementClass::Complex => [C64, C128],
            // Sums that wrap have the same bits with a sign or without.
            _ => [U32, U64],
        };
        if is_wide { wide } else { narrow }
    }
}

impl Compiler<'_> {
    pub fn dot(&mut self, Dot { axes, lhs, rhs, result }: &Dot<'_>) {
        let view = |side: &Strided| View {
            pointer: self.places.pointer(&side.pointer),
            element: side.shape.element(),
            strides: Vec::new(),
        };
        let mut product = Contraction::new([lhs, rhs, result].map(view));
        let mut outputs = result.strides.iter().copied();
        let mut output = || outputs.next().expect("the result has each axis that is not summed");
        let free = |side: &Strided, batching: &[usize], contracting: &[usize]| {
            let is_free = |axis: &usize| !batching.contains(axis) && !contracting.contains(axis);
            (0..side.shape.rank()).filter(is_free).collect::<Vec<_>>()
        };
        let (left, right) = (lhs.shape.dims(), rhs.shape.dims());
        for (&l, &r) in axes.lhs_batching.iter().zip(&axes.rhs_batching) {
            product.push(Role::Batch, left[l], [lhs.strides[l], rhs.strides[r], output()]);
        }
        for l in free(lhs, &axes.lhs_batching, &axes.lhs_contracting) {
            product.push(Role::Row, left[l], [lhs.strides[l], 0, output()]);
        }
        for r in free(rhs, &axes.rhs_batching, &axes.rhs_contracting) {
            product.push(Role::Column, right[r], [0, rhs.strides[r], output()]);
        }
        for (&l, &r) in axes.lhs_contracting.iter().zip(&axes.rhs_contracting) {
            product.push(Role::Depth, left[l], [lhs.strides[l], rhs.strides[r], 0]);
        }
        self.contract(product);
    }

    pub(super) fn contract(&mut self, product: Contraction) {
        let sizes = [Role::Row, Role::Column, Role::Depth].map(|role| product.size(role));
        let [rows, columns, depth] = sizes;
        let is_thin = sizes.iter().any(|&size| size <= 1)
            || rows.saturating_mul(columns).saturating_mul(depth) <= TINY;
        let is_inexact = !product.accumulator().is_integer();
        if !is_thin && is_inexact && sizes.iter().all(|&size| i32::try_from(size).is_ok()) {
            self.library_product(product);
        } else if !is_thin && rows.min(columns) >= TILE / 4 {
            self.tiled_product(&product);
        } else {
            self.summed_product(&product);
        }
    }

    /// As a reduction, which reads a matrix beside a vector as fast as memory allows.
    fn summed_product(&mut self, product: &Contraction) {
        let (element, depth) = (product.accumulator(), product.size(Role::Depth));
        if depth == 0 {
            let mut loops = Loops::new(&product.extents_without(Role::Depth));
            let zero = loops.body.constant(element, &[0; 16]);
            loops.store(&product.result, zero, element);
            return self.loops(loops);
        }
        let mut loops = Loops::new(&product.extents);
        let factors = [&product.lhs, &product.rhs].map(|side| (loops.load(side, element), element));
        let term = loops.body.apply(&OpKind::Binary(BinaryOp::Multiply), &factors, element);
        if depth > 1 {
            loops.sum(&product.result, term, element);
        } else {
            // A sum starts from +0, which turns a -0 into that.
            let zero = loops.body.constant(element, &[0; 16]);
            let terms = [(term, element), (zero, element)];
            let sum = loops.body.apply(&OpKind::Binary(BinaryOp::Add), &terms, element);
            loops.store(&product.result, sum, element);
        }
        self.loops(loops);
    }

    /// Each block takes a square of the result, and each thread a smaller one, in registers.
    fn tiled_product(&mut self, product: &Contraction) {
        let (mut code, element) = (Code::default(), product.accumulator());
        let [batch, rows, columns, depth] =
            [Role::Batch, Role::Row, Role::Column, Role::Depth].map(|role| product.size(role));
        let (down, along) = (rows.div_ceil(TILE), columns.div_ceil(TILE));
        let element_of = |code: &mut Code, view: &View, counters: [(Role, &str); 2]| {
            let (array, start) = code.strided(view, &product.extents);
            let term = |(role, counter)| {
                let axis = |axis: usize| (product.extents[axis], view.strides[axis]);
                position(counter, product.axes(role).into_iter().map(axis))
            };
            let terms = [(Role::Batch, "entry"), counters[0], counters[1]].map(term);
            array.at(format_args!("{start} + {}", terms.join(" + ")))
        };
        emit!(code, "const I entry = b / {}, x = t % {SIDE}, y = t / {SIDE};", down * along);
        emit!(code, "const I top = b / {along} % {down} * {TILE}, left = b % {along} * {TILE};");
        let sums = code.local(element, EACH * EACH);
        let tiles = [(); 2].map(|()| code.shared(element, STEP * (TILE + 1)));
        let each_sum = format!("for (int n = 0; n < {}; ++n)", EACH * EACH);
        let (row, column) =
            (format!("y + n / {EACH} * {SIDE}"), format!("x + n % {EACH} * {SIDE}"));

        code.unroll(1);
        let step = code.count_to(depth.div_ceil(STEP));
        let sides = [(&product.lhs, Role::Row, "top"), (&product.rhs, Role::Column, "left")];
        for ((view, role, first), tile) in sides.into_iter().zip(&tiles) {
            open!(code, "for (I n = t; n < {}; n += {THREADS})", STEP * TILE);
            // Neighbouring threads read along whichever way the operand lies.
            match product.axes(Role::Depth).iter().any(|&axis| view.strides[axis] == 1) {
                true => emit!(code, "const I i = n / {STEP}, j = n % {STEP};"),
                false => emit!(code, "const I i = n % {TILE}, j = n / {TILE};"),
            }
            emit!(code, "const I own = {first} + i, k = {step} * {STEP} + j;");
            let slot = tile.at(format_args!("j * {} + i", TILE + 1));
            code.assign(&slot, &Value::zero(element));
            open!(code, "if (own < {} && k < {depth})", product.size(role));
            let value = element_of(&mut code, view, [(role, "own"), (Role::Depth, "k")]);
            let value = code.convert(&value, element);
            code.assign(&slot, &value);
            emit!(code, "}}\n}}");
        }
        code.barrier();
        code.unroll(4);
        let k = code.count_to(STEP);
        open!(code, "#pragma unroll\n{each_sum}");
        let [a, b] = [(&tiles[0], &row), (&tiles[1], &column)]
            .map(|(tile, own)| tile.at(format_args!("{k} * {} + {own}", TILE + 1)));
        let sum = code.apply(&OpKind::Fma, &[&a, &b, &sums.at("n")], element);
        code.assign(&sums.at("n"), &sum);
        emit!(code, "}}\n}}");
        code.barrier();
        code.close();

        open!(code, "#pragma unroll\n{each_sum}");
        emit!(code, "const I row = top + {row}, column = left + {column};");
        open!(code, "if (row < {rows} && column < {columns})");
        let counters = [(Role::Row, "row"), (Role::Column, "column")];
        let to = element_of(&mut code, &product.result, counters);
        let sum = code.convert(&sums.at("n"), product.result.element);
        code.assign(&to, &sum);
        emit!(code, "}}\n}}");
        self.launch(code, batch * down * along, THREADS);
    }
}
