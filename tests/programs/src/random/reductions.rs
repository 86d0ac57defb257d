//! Reductions, windows and sorts. Combiners are associative and start from their identity.

use ferrule_ir::op::{BinaryOp, Direction, UnaryOp, WindowAxis};
use ferrule_ir::{Dims, ElementType, OpKind, Region, Shape};

use super::generator::{Generator, Value};
use super::operands::Need;
use super::products::window_count;
use super::range::Range;

/// An axis that a window does not move along.
const STILL: WindowAxis = WindowAxis {
    size: 1,
    stride: 1,
    pad_low: 0,
    pad_high: 0,
    base_dilation: 1,
    window_dilation: 1,
    reversed: false,
};

/// Whether the type has an order, and identities for its minimum and maximum.
fn has_extremes(x: &Value) -> bool {
    !x.element().is_complex() && (!x.element().is_float() || x.element().bits() >= 16)
}

impl Generator {
    fn known_combiner(&mut self, x: &Value) -> BinaryOp {
        use BinaryOp::*;
        self.choose(match x.element() {
            ElementType::Pred => &[And, Or, Xor],
            element if element.is_integer() => &[Add, Add, Add, Multiply, Min, Max, And, Or, Xor],
            _ if has_extremes(x) => &[Add, Add, Min, Max],
            _ => &[Add],
        })
    }

    fn identity(&mut self, op: BinaryOp, element: ElementType) -> Value {
        let scalar = Shape::scalar(element);
        match op {
            BinaryOp::And => {
                let zero = self.splat(&scalar, 0.0);
                self.unary(UnaryOp::Not, &zero)
            }
            BinaryOp::Multiply => self.splat(&scalar, 1.0),
            BinaryOp::Min => self.splat(&scalar, f64::INFINITY),
            BinaryOp::Max if element != ElementType::Pred => self.splat(&scalar, f64::NEG_INFINITY),
            _ => self.splat(&scalar, 0.0),
        }
    }

    /// Folds up to `count` elements at a time with `op`. If `some_empty`, a fold may see none.
    fn fold(
        &mut self,
        kind: OpKind,
        op: BinaryOp,
        x: &Value,
        count: usize,
        some_empty: bool,
    ) -> Value {
        let range = match op {
            BinaryOp::Add => x.range.summed(count, x.element()),
            _ => Range { finite: x.range.finite && !some_empty, ..x.range },
        };
        let (initial, region) = (self.identity(op, x.element()), self.combiner(op, x.element()));
        self.op(kind, &[x, &initial], vec![region], &[], &[range]).remove(0)
    }

    pub fn reduce(&mut self, op: BinaryOp, x: &Value, axes: Dims) -> Value {
        let count = axes.iter().map(|&axis| x.dims()[axis]).product();
        self.fold(OpKind::Reduce { axes }, op, x, count, count == 0)
    }

    pub fn reduction(&mut self) -> Option<Value> {
        use BinaryOp::*;
        let x = self.find(|x| x.rank() > 0)?;
        let x = if x.range.is_exact() && self.rng.bool() { self.settle(&x) } else { x };
        let mut axes = self.subset(x.rank());
        if axes.is_empty() && !self.one_in(8) {
            axes.push(x.rank() - 1);
        }
        self.rng.shuffle(&mut axes);
        let (element, kind) = (x.element(), OpKind::Reduce { axes: axes.clone() });
        let zero = self.identity(Add, element);
        match self.rng.usize(..10) {
            0 if element.is_integer() => {
                let region = self.scalar_region(&[element; 2], |g, v| {
                    let [sum, product] = [Add, Multiply].map(|op| g.binary(op, &v[0], &v[1]));
                    vec![g.binary(Add, &sum, &product)]
                });
                self.op(kind, &[&x, &zero], vec![region], &[], &[x.range]).pop()
            }
            0 if element.is_float() => {
                let magnitude = self.unary(UnaryOp::Abs, &x);
                let region = self.scalar_region(&[element; 2], |g, v| {
                    let [a, b] = [0, 1].map(|n| g.unary(UnaryOp::Abs, &v[n]));
                    vec![g.binary(Max, &b, &a)]
                });
                self.op(kind, &[&magnitude, &zero], vec![region], &[], &[x.range]).pop()
            }
            1 if element.is_float() && x.range.is_exact() => {
                let signs = self.simple(
                    OpKind::Unary(UnaryOp::Sign),
                    &[&x],
                    Range { bound: 1.0, grid: 1.0, ..x.range },
                );
                Some(self.reduce(Multiply, &signs, axes))
            }
            2 if has_extremes(&x) => {
                let y = self.operand(&x.shape.with_element(ElementType::S32), Need::Exact);
                let initial = [self.identity(Max, element), self.identity(Add, y.element())];
                let region = self
                    .scalar_region(&[element, y.element(), element, y.element()], |g, v| {
                        vec![g.binary(Max, &v[0], &v[2]), g.binary(Add, &v[1], &v[3])]
                    });
                let range =
                    Range { finite: x.range.finite && x.shape.element_count() > 0, ..x.range };
                self.op(kind, &[&x, &y, &initial[0], &initial[1]], vec![region], &[], &[range; 2])
                    .pop()
            }
            _ => {
                let op = self.known_combiner(&x);
                Some(self.reduce(op, &x, axes))
            }
        }
    }

    /// `argmax` or `argmin`, as JAX writes them.
    pub fn arg_extreme(&mut self) -> Option<Value> {
        use BinaryOp::*;
        let x = self.find(|x| x.rank() > 0 && x.range.is_exact() && has_extremes(x))?;
        // Among several NaNs, JAX's combiner picks by the order of combining.
        let x = if x.range.finite { x } else { self.settle(&x) };
        let (axis, index) =
            (self.rng.usize(..x.rank()), self.choose(&[ElementType::S32, ElementType::S64]));
        let (op, direction) = self.choose(&[(Max, Direction::Gt), (Min, Direction::Lt)]);
        let positions = self.iota(&x.shape.with_element(index), axis);
        let initial = [self.identity(op, x.element()), self.identity(Add, index)];
        let region = self.scalar_region(&[x.element(), index, x.element(), index], |g, v| {
            let (better, nan) =
                (g.compare(direction, &v[0], &v[2]), g.compare(Direction::Ne, &v[0], &v[0]));
            let wins = g.binary(Or, &better, &nan);
            let (tied, earlier) =
                (g.compare(Direction::Eq, &v[0], &v[2]), g.compare(Direction::Lt, &v[1], &v[3]));
            let wins_tie = g.binary(And, &tied, &earlier);
            let keeps_index = g.binary(Or, &wins, &wins_tie);
            vec![g.select(&wins, &v[0], &v[2]), g.select(&keeps_index, &v[1], &v[3])]
        });
        let (kind, range) = (
            OpKind::Reduce { axes: [axis][..].into() },
            Range { finite: x.dims()[axis] > 0, ..x.range },
        );
        self.op(kind, &[&x, &positions, &initial[0], &initial[1]], vec![region], &[], &[range; 2])
            .pop()
    }

    fn windows(&mut self, x: &Value) -> Vec<WindowAxis> {
        let mut moving = 0;
        let axis = |&size: &usize| {
            let moves = size > 1 && moving < 2 && !self.one_in(3);
            moving += usize::from(moves);
            if moves { self.window_axis(size.min(3)) } else { STILL }
        };
        x.dims().iter().map(axis).collect()
    }

    pub fn window(&mut self) -> Option<Value> {
        let x = self.find(|x| x.rank() > 0)?;
        let (window, op) = (self.windows(&x), self.known_combiner(&x));
        let count = window.iter().map(|axis| axis.size).product();
        Some(self.fold(OpKind::ReduceWindow(window), op, &x, count, true))
    }

    /// A cumulative sum or the like, forward or backward.
    pub fn scan(&mut self) -> Option<Value> {
        let x = self.find(|x| x.rank() > 0 && x.shape.element_count() > 0)?;
        let (axis, op) = (self.rng.usize(..x.rank()), self.known_combiner(&x));
        let (size, mut window) = (x.dims()[axis], vec![STILL; x.rank()]);
        let (pad_low, pad_high) = self.choose(&[(size as i64 - 1, 0), (0, size as i64 - 1)]);
        window[axis] = WindowAxis { size, pad_low, pad_high, ..STILL };
        let affordable = size * x.shape.element_count() <= 30 * self.scale.max_elements;
        affordable.then(|| self.fold(OpKind::ReduceWindow(window), op, &x, size, false))
    }

    /// The gradient of pooling.
    pub fn select_and_scatter(&mut self) -> Option<Value> {
        let x =
            self.find(|x| x.rank() > 0 && x.range.is_exact() && x.range.finite && has_extremes(x))?;
        let undilated = |axis| WindowAxis { base_dilation: 1, window_dilation: 1, ..axis };
        let window: Vec<_> = self.windows(&x).into_iter().map(undilated).collect();
        let dims: Dims =
            window.iter().zip(x.dims()).map(|(axis, &size)| window_count(axis, size)).collect();
        let (element, source) = (x.element(), self.operand(&x.shape.with_dims(&dims), Need::Small));
        let direction = self.choose(&[Direction::Ge, Direction::Ge, Direction::Le, Direction::Gt]);
        let regions = vec![
            self.comparator(direction, false, &[element]),
            self.combiner(BinaryOp::Add, element),
        ];
        let range = source.range.summed(window.iter().map(|axis| axis.size).product(), element);
        let zero = self.identity(BinaryOp::Add, element);
        self.op(OpKind::SelectAndScatter(window), &[&x, &source, &zero], regions, &[], &[range])
            .pop()
    }

    /// Compares by the first of `elements`.
    fn comparator(
        &mut self,
        direction: Direction,
        total_order: bool,
        elements: &[ElementType],
    ) -> Region {
        let pairs: Vec<_> = elements.iter().flat_map(|&element| [element; 2]).collect();
        self.scalar_region(&pairs, |g, v| {
            vec![g.simple(
                OpKind::Compare { direction, total_order },
                &[&v[0], &v[1]],
                Range::SMALL,
            )]
        })
    }

    fn sort_keys(&mut self) -> Option<Value> {
        let x = self.find(|x| x.rank() > 0 && x.range.is_exact() && !x.element().is_complex())?;
        Some(self.with_known_bits(&x))
    }

    pub fn sort(&mut self) -> Option<Value> {
        let mut operands = vec![self.sort_keys()?];
        let (shape, direction) =
            (operands[0].shape.clone(), self.choose(&[Direction::Lt, Direction::Gt]));
        let (axis, element) = (self.rng.usize(..shape.rank()), self.element());
        if self.rng.bool() {
            operands.push(self.iota(&shape.with_element(ElementType::S32), axis));
        }
        if self.one_in(3) {
            operands.push(self.operand(&shape.with_element(element), Need::Nothing));
        }
        let elements: Vec<_> = operands.iter().map(Value::element).collect();
        let region = if elements.get(1).is_some_and(|second| second.is_integer()) && self.one_in(3)
        {
            let pairs: Vec<_> = elements.iter().flat_map(|&element| [element; 2]).collect();
            self.scalar_region(&pairs, |g, v| {
                let [first, tied] = [direction, Direction::Eq].map(|d| g.compare(d, &v[0], &v[1]));
                let second = g.compare(Direction::Gt, &v[2], &v[3]);
                let breaks_tie = g.binary(BinaryOp::And, &tied, &second);
                vec![g.binary(BinaryOp::Or, &first, &breaks_tie)]
            })
        } else {
            let total_order = shape.element().is_float() && self.rng.bool();
            self.comparator(direction, total_order, &elements)
        };
        let ranges: Vec<_> = operands.iter().map(|operand| operand.range).collect();
        self.op(
            OpKind::Sort { axis },
            &operands.iter().collect::<Vec<_>>(),
            vec![region],
            &[],
            &ranges,
        )
        .pop()
    }

    pub fn top_k(&mut self) -> Option<Value> {
        let x = self.sort_keys()?;
        let len = x.dims()[x.rank() - 1];
        let most = self.choose(&[len, len.min(5)]);
        let k = self.rng.usize(most.min(1)..=most);
        self.op(OpKind::TopK { k }, &[&x], Vec::new(), &[], &[x.range; 2]).pop()
    }
}
