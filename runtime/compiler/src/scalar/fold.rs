//! Simplifying steps as they are added, and tidying a whole body.

use ferrule_ir::IdMap;

use super::{Binary, Body, Cast, Lane, Predicate, Scalar, ScalarId, Term, Unary, evaluate};

impl Body {
    /// The bits of a value, if it is a constant.
    pub fn known_bits(&self, id: ScalarId) -> Option<u64> {
        match self.step(id) {
            Scalar::Constant(bits) => Some(bits),
            _ => None,
        }
    }

    /// As [`push`](Self::push), but takes a cheaper way to the same result where it sees one.
    /// An op whose operands commute gets its constant on the right.
    pub fn fold(&mut self, step: Scalar, lane: Lane) -> ScalarId {
        let Some(first) = step.operands().next() else { return self.push(step, lane) };
        if step.operands().all(|operand| self.known_bits(operand).is_some()) {
            let mut operands = step.operands().filter_map(|operand| self.known_bits(operand));
            let operands = [(); 3].map(|()| operands.next().unwrap_or(0));
            let bits = evaluate(step, lane, self.lane(first), operands);
            return self.push(Scalar::Constant(bits), lane);
        }
        let simpler = match step {
            Scalar::Unary(op, a) => self.fold_unary(op, a),
            Scalar::Binary(op, a, b) if commutes(op) && self.known_bits(a).is_some() => {
                Some(self.fold(Scalar::Binary(op, b, a), lane))
            }
            Scalar::Binary(op, a, b) => self.known_bits(b).and_then(|bits| {
                self.with_terms(|terms| with_constant(op, terms.get(a), bits).map(Term::id))
            }),
            Scalar::Compare(predicate, a, b) => self.fold_compare(predicate, a, b),
            Scalar::Select(condition, yes, no) => self.fold_select(condition, yes, no),
            Scalar::Cast(op, a) => self.fold_cast(op, a, lane),
            _ => None,
        };
        simpler.unwrap_or_else(|| self.push(step, lane))
    }

    fn fold_unary(&mut self, op: Unary, a: ScalarId) -> Option<ScalarId> {
        let Scalar::Unary(inner, x) = self.step(a) else { return None };
        match (op, inner) {
            (Unary::Not, Unary::Not) | (Unary::Negate, Unary::Negate) => Some(x),
            (Unary::Abs, Unary::Abs | Unary::Negate) => {
                Some(self.fold(Scalar::Unary(op, x), self.lane(x)))
            }
            _ => None,
        }
    }

    /// Sees through a predicate that was turned into a number.
    fn fold_compare(&mut self, predicate: Predicate, a: ScalarId, b: ScalarId) -> Option<ScalarId> {
        let Scalar::Select(condition, yes, no) = self.step(a) else { return None };
        [yes, no, b].iter().all(|&id| self.known_bits(id).is_some()).then(|| {
            let [yes, no] =
                [yes, no].map(|a| self.fold(Scalar::Compare(predicate, a, b), Lane::Bool));
            self.fold(Scalar::Select(condition, yes, no), Lane::Bool)
        })
    }

    fn fold_select(
        &mut self,
        condition: ScalarId,
        yes: ScalarId,
        no: ScalarId,
    ) -> Option<ScalarId> {
        let lane = self.lane(yes);
        let step = match (self.step(condition), self.known_bits(yes), self.known_bits(no)) {
            _ if yes == no => return Some(yes),
            (Scalar::Constant(bit), ..) => return Some(if bit == 0 { no } else { yes }),
            (Scalar::Unary(Unary::Not, opposite), ..) => Scalar::Select(opposite, no, yes),
            _ if lane != Lane::Bool => return None,
            (_, Some(1), _) => Scalar::Binary(Binary::Or, condition, no),
            (_, _, Some(0)) => Scalar::Binary(Binary::And, condition, yes),
            (_, Some(0), Some(1)) => Scalar::Unary(Unary::Not, condition),
            _ => return None,
        };
        Some(self.fold(step, lane))
    }

    fn fold_cast(&self, op: Cast, a: ScalarId, lane: Lane) -> Option<ScalarId> {
        match (op, self.step(a)) {
            _ if self.lane(a) == lane => Some(a),
            (Cast::Bits, Scalar::Cast(Cast::Bits, x)) => Some(x),
            (Cast::Signed | Cast::Unsigned, Scalar::Cast(Cast::Signed | Cast::Unsigned, x)) => {
                let lanes = (self.lane(x), self.lane(a), lane);
                (lanes == (Lane::I32, Lane::I64, Lane::I32)).then_some(x)
            }
            _ => None,
        }
    }

    /// How many times each value is read, by `roots` or by a step that they need.
    pub fn count_uses(&self, roots: &[ScalarId]) -> IdMap<ScalarId, u32> {
        let mut uses = IdMap::filled(self.steps().len(), 0);
        roots.iter().for_each(|&root| uses[root] += 1);
        for (id, (step, _)) in self.steps().iter().rev() {
            if uses[id] > 0 {
                step.operands().for_each(|operand| uses[operand] += 1);
            }
        }
        uses
    }

    /// The steps that `roots` need, which it renumbers, with every float product that only one
    /// sum or difference reads contracted into a `MulAdd`.
    pub fn finish(&self, roots: &mut [ScalarId]) -> Body {
        self.finish_waiting_for(roots, &[])
    }

    /// As [`finish`](Self::finish), where the `late` values arrive after all others. Of the two
    /// products in a sum, the one that is ready last is contracted.
    pub fn finish_waiting_for(&self, roots: &mut [ScalarId], late: &[ScalarId]) -> Body {
        let mut depth = IdMap::filled(self.steps().len(), 0);
        late.iter().for_each(|&id| depth[id] = self.steps().len());
        for (id, (step, _)) in self.steps().iter() {
            depth[id] = step.operands().map(|operand| depth[operand] + 1).fold(depth[id], Ord::max);
        }
        let uses = self.count_uses(roots);
        let factors = |id| match self.step(id) {
            Scalar::Binary(Binary::Mul, a, b) if uses[id] == 1 => Some((a, b)),
            _ => None,
        };
        let contracted = self.rewrite(roots, |body, step, lane, new| {
            let (subtracts, x, y) = match step {
                Scalar::Binary(op @ (Binary::Add | Binary::Sub), x, y) if lane.is_float() => {
                    (op == Binary::Sub, x, y)
                }
                _ => return body.push(step.map(new), lane),
            };
            let mut signed = |id| match subtracts {
                true => body.fold(Scalar::Unary(Unary::Negate, new(id)), lane),
                false => new(id),
            };
            let step = match (factors(x), factors(y)) {
                (Some((a, b)), other) if other.is_none() || depth[x] > depth[y] => {
                    Scalar::MulAdd(new(a), new(b), signed(y))
                }
                (_, Some((a, b))) => Scalar::MulAdd(new(a), signed(b), new(x)),
                _ => step.map(new),
            };
            body.push(step, lane)
        });
        contracted.prune(roots)
    }

    /// The steps that `roots` need, which it renumbers.
    pub fn prune(&self, roots: &mut [ScalarId]) -> Body {
        self.rewrite(roots, |body, step, lane, new| body.push(step.map(new), lane))
    }

    /// A new body, to which `add` adds its version of each step that `roots` need. `add` also gets
    /// a function that gives the new name of an earlier value. Renumbers `roots`.
    pub fn rewrite(
        &self,
        roots: &mut [ScalarId],
        mut add: impl FnMut(&mut Body, Scalar, Lane, &dyn Fn(ScalarId) -> ScalarId) -> ScalarId,
    ) -> Body {
        let uses = self.count_uses(roots);
        let mut names: IdMap<ScalarId, ScalarId> = self.steps().ids().collect();
        let mut body = Body::default();
        for (id, &(step, lane)) in self.steps().iter().filter(|(id, _)| uses[*id] > 0) {
            names[id] = add(&mut body, step, lane, &|old| names[old]);
        }
        roots.iter_mut().for_each(|root| *root = names[*root]);
        body
    }
}

fn commutes(op: Binary) -> bool {
    use Binary::{Add, And, Max, MaxUnsigned, Min, MinUnsigned, Mul, Or, Xor};
    matches!(op, Add | Mul | Min | Max | MinUnsigned | MaxUnsigned | And | Or | Xor)
}

/// A cheaper form of `op(x, constant)`.
fn with_constant(op: Binary, x: Term<'_>, bits: u64) -> Option<Term<'_>> {
    let lane = x.lane();
    if lane.is_float() {
        return float_with_constant(op, x, lane.number(bits));
    }
    let (width, constant) = (u64::from(lane.bits()), x.constant(lane, bits));
    Some(match (op, lane.signed(bits)) {
        (Binary::Add | Binary::Sub | Binary::Or | Binary::Xor, 0) | (Binary::And, -1) => x,
        (Binary::ShiftLeft | Binary::ShiftRightLogical | Binary::ShiftRightArithmetic, 0) => x,
        (Binary::Mul | Binary::And, 0) | (Binary::Or, -1) => constant,
        (Binary::Mul, _) if bits.is_power_of_two() => x << i64::from(bits.ilog2()),
        (Binary::ShiftLeft | Binary::ShiftRightLogical, _) if bits >= width => x.splat(0),
        (Binary::ShiftRightArithmetic, _) if bits >= width => x.shift_in_sign(width as i64 - 1),
        (Binary::Div | Binary::DivUnsigned, 0) => x.splat(-1),
        (Binary::Rem | Binary::RemUnsigned, 0) => x,
        (Binary::Div, divisor) => signed_quotient(x, divisor)?,
        (Binary::Rem, divisor) => x - signed_quotient(x, divisor)? * constant,
        (Binary::DivUnsigned, _) => unsigned_quotient(x, bits, lane.mask())?,
        (Binary::RemUnsigned, _) if bits.is_power_of_two() => x & (constant - 1),
        (Binary::RemUnsigned, _) => x - unsigned_quotient(x, bits, lane.mask())? * constant,
        _ => return None,
    })
}

fn float_with_constant(op: Binary, x: Term<'_>, number: f64) -> Option<Term<'_>> {
    let is = |other: f64| number.to_bits() == other.to_bits();
    let exact = |value: f64| x.lane().number(x.lane().nearest(value)) == value;
    // The square root, with `pow`'s results for -0 and -inf.
    let root = || x.unary(Unary::Sqrt).abs().unless(x.eq(f64::NEG_INFINITY), f64::INFINITY);
    Some(match op {
        _ if number.is_nan() => return None,
        Binary::Add if is(-0.0) => x,
        Binary::Sub if is(0.0) => x,
        Binary::Mul | Binary::Pow if is(1.0) => x,
        Binary::Div if number.is_normal() && number.to_bits() << 12 == 0 && exact(1.0 / number) => {
            x * (1.0 / number)
        }
        Binary::Min if !is(-0.0) => x.splat(number).binary(Binary::Lesser, x),
        // Adding +0 turns -0 into +0 and changes nothing else.
        Binary::Max if is(0.0) => x.splat(0.0).binary(Binary::Greater, x) + 0.0,
        Binary::Max => x.splat(number).binary(Binary::Greater, x),
        Binary::Pow if number == 0.0 => x.splat(1.0),
        Binary::Pow if is(2.0) => x * x,
        Binary::Pow if is(3.0) => x * x * x,
        Binary::Pow if is(-1.0) => x.splat(1.0) / x,
        Binary::Pow if is(0.5) => root(),
        Binary::Pow if is(-0.5) => x.splat(1.0) / root(),
        Binary::Pow if is(1.5) => x.abs() * root(),
        Binary::Pow if is(-1.5) => x.splat(1.0) / root() / x.abs(),
        _ => return None,
    })
}

fn signed_quotient(x: Term<'_>, divisor: i64) -> Option<Term<'_>> {
    let (width, magnitude) = (i64::from(x.lane().bits()), divisor.unsigned_abs());
    let sign = x.shift_in_sign(width - 1);
    let quotient = if magnitude.is_power_of_two() {
        let shift = i64::from(magnitude.ilog2());
        (x + (sign >> (width - shift))).shift_in_sign(shift)
    } else {
        (unsigned_quotient((x ^ sign) - sign, magnitude, 1 << (width - 1))? ^ sign) - sign
    };
    Some(if divisor < 0 { -quotient } else { quotient })
}

/// `x / divisor` for `x` up to `greatest`, by a shift or by a product of two 32-bit numbers.
fn unsigned_quotient(x: Term<'_>, divisor: u64, greatest: u64) -> Option<Term<'_>> {
    if divisor.is_power_of_two() {
        return Some(x >> i64::from(divisor.ilog2()));
    }
    (x.lane() == Lane::I32).then(|| {
        let shift = 32 + divisor.ilog2();
        let (reciprocal, rest) = (((1 << shift) / divisor) as i64, (1 << shift) % divisor);
        let wide = x.cast(Cast::Unsigned, Lane::I64);
        // If the reciprocal is not close enough when rounded up, it is when rounded down.
        let scaled = if (divisor - rest) * greatest < 1 << shift {
            wide * (reciprocal + 1)
        } else {
            wide * reciprocal + reciprocal
        };
        (scaled >> i64::from(shift)).cast(Cast::Unsigned, Lane::I32)
    })
}
