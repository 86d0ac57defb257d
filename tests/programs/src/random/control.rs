//! Loops and branches.

use ferrule_ir::op::{BinaryOp, Direction};
use ferrule_ir::{ElementType, OpKind, Shape};

use super::generator::{Generator, Scale, Value};
use super::operands::Need;
use super::range::Range;

const MAX_DEPTH: usize = 2;
const MAX_TRIPS: usize = 12;

impl Generator {
    /// A loop at the program's scale, or one on a few scalars.
    pub fn repetition(&mut self) -> Option<Value> {
        if self.depth >= MAX_DEPTH {
            return None;
        } else if self.rng.bool() {
            return self.counted_loop();
        }
        let tiny = Scale::tiny(&mut self.rng);
        let (small, large) =
            self.pool.drain(..).partition(|x| x.shape.element_count() <= tiny.max_elements);
        self.pool = small;
        let scale = std::mem::replace(&mut self.scale, tiny);
        let result = self.counted_loop();
        self.scale = scale;
        self.pool.splice(..0, large);
        result
    }

    /// The state is a counter, values that stay [`Range::SMALL`], and a sum that is only added to.
    /// The sum is how inexact values leave the loop.
    fn counted_loop(&mut self) -> Option<Value> {
        let counter =
            Shape::scalar(self.choose(&[ElementType::S32, ElementType::S32, ElementType::S64]));
        let mut state = vec![self.splat(&counter, 0.0)];
        for _ in 0..self.rng.usize(1..5) {
            let twin = Some(state[state.len() - 1].shape.clone())
                .filter(|_| state.len() > 1 && self.rng.bool());
            let value = match twin {
                Some(shape) if self.one_in(3) => self.splat(&shape, 1.0),
                Some(shape) => self.operand(&shape, Need::Exact),
                None => self.find(|x| x.range.is_exact())?,
            };
            state.push(self.settle(&value));
        }
        let sum = state[state.len() - 1].shape.with_element(ElementType::F32);
        state.push(self.splat(&sum, 0.0));
        let most = if self.scale.max_elements < 100 { MAX_TRIPS } else { 4 };
        let trips = self.rng.usize(..=most) as f64;
        let limit = match self.rng.bool() {
            true => self.splat(&counter, trips),
            false => self.parameter(ferrule_ir::Literal::from_f64(counter, trips), Range::SMALL),
        };

        let parameters: Vec<_> = state.iter().map(|x| (x.shape.clone(), Range::SMALL)).collect();
        let (condition, _) = self.region(&parameters, |g, state| vec![g.keep_going(state, &limit)]);
        let mut term = Range::SMALL;
        let (body, _) = self.region(&parameters, |g, state| {
            let (sum, carried) = state.split_last().expect("the sum is last");
            g.pool.extend_from_slice(carried);
            let (start, count) = (g.pool.len(), g.rng.usize(..5));
            g.steps(count);
            let mut next = vec![g.with_number(BinaryOp::Add, &carried[0], 1.0)];
            next.extend(carried[1..].iter().map(|x| g.next_state(x, &carried[1..], start)));
            let inexact = g.unused_since(start).into_iter().rfind(|x| x.element().is_float());
            next.push(inexact.map_or(sum.clone(), |x| {
                let x = g.resize(&x, sum.dims());
                let x = g.convert(&x, sum.element());
                term = x.range;
                g.binary(BinaryOp::Add, sum, &x)
            }));
            next
        });
        let mut ranges = vec![Range::SMALL; state.len()];
        ranges[state.len() - 1] = term.summed(most, ElementType::F32);
        self.op(
            OpKind::While,
            &state.iter().collect::<Vec<_>>(),
            vec![condition, body],
            &[],
            &ranges,
        )
        .pop()
    }

    fn keep_going(&mut self, state: &[Value], limit: &Value) -> Value {
        let counting = self.compare(Direction::Lt, &state[0], limit);
        if !self.one_in(4) {
            return counting;
        }
        let zeros = self.splat(&state[1].shape, 0.0);
        let nonzero = self.compare(Direction::Ne, &state[1], &zeros);
        let any = self.reduce(BinaryOp::Or, &nonzero, (0..nonzero.rank()).collect());
        self.binary(BinaryOp::And, &counting, &any)
    }

    /// What `x`, one of `carried`, is in the next trip.
    fn next_state(&mut self, x: &Value, carried: &[Value], start: usize) -> Value {
        let next = match self.rng.usize(..8) {
            0 | 1 => {
                let alike: Vec<_> = carried.iter().filter(|other| other.shape == x.shape).collect();
                self.choose(&alike).clone()
            }
            2 | 3 if x.rank() > 0 => self.update_part(x, Need::Small),
            4 if x.element() != ElementType::Pred => {
                let other = self.fresh_or_old(&x.shape, start);
                self.binary(BinaryOp::Subtract, &other, x)
            }
            _ => self.fresh_or_old(&x.shape, start),
        };
        self.settle(&next)
    }

    /// An exact value, if possible from one made since `start` that would otherwise go unused.
    fn fresh_or_old(&mut self, shape: &Shape, start: usize) -> Value {
        match self.unused_since(start).iter().find(|x| x.range.is_exact()) {
            Some(fresh) => {
                let resized = self.resize(fresh, shape.dims());
                self.convert(&resized, shape.element())
            }
            None => self.operand(shape, Need::Exact),
        }
    }

    fn new_version(&mut self, old: &Value, start: usize) -> Value {
        match self.rng.usize(..6) {
            0 | 1 => old.clone(),
            2 if old.rank() > 0 => self.update_part(old, Need::Nothing),
            3 => {
                let flat = self.reshape(old, &[old.shape.element_count()]);
                let flat = self.update_part(&flat, Need::Nothing);
                self.reshape(&flat, old.dims())
            }
            _ => self.fresh_or_old(&old.shape, start),
        }
    }

    pub fn branches(&mut self) -> Option<Value> {
        if self.depth >= MAX_DEPTH {
            return None;
        }
        // Each result is a new version of one of these, which may repeat.
        let olds: Vec<_> = (0..self.rng.usize(1..4)).map(|_| self.any()).collect();
        let (kind, count) =
            if self.one_in(3) { (OpKind::If, 2) } else { (OpKind::Case, self.rng.usize(1..4)) };
        let selector = match kind {
            OpKind::If => self.operand(&Shape::scalar(ElementType::Pred), Need::Exact),
            _ => self.indices(&Shape::scalar(ElementType::S32), count),
        };
        let mut ranges = vec![Range::SMALL; olds.len()];
        let branch = |_| {
            let (region, results) = self.region(&[], |g, _| {
                let (start, count) = (g.pool.len(), g.rng.usize(..3));
                g.steps(count);
                olds.iter().map(|old| g.new_version(old, start)).collect()
            });
            ranges
                .iter_mut()
                .zip(results)
                .for_each(|(range, result)| *range = range.or(result.range));
            region
        };
        let regions = (0..count).map(branch).collect();
        self.op(kind, &[&selector], regions, &[], &ranges).pop()
    }
}
