//! The state of a program being made, and the ways to add an op to it.

use fastrand::Rng;
use ferrule_core::host::Alias;
use ferrule_ir::op::{BinaryOp, Direction, UnaryOp};
use ferrule_ir::{
    Builder, Dims, ElementType, Literal, Location, OpKind, Region, Shape, Type, ValueId, Values,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Program;
use super::range::Range;

/// A value of the program.
#[derive(Clone, Debug)]
pub struct Value {
    pub id: ValueId,
    pub shape: Shape,
    pub range: Range,
}

impl Value {
    pub fn element(&self) -> ElementType {
        self.shape.element()
    }

    pub fn dims(&self) -> &[usize] {
        self.shape.dims()
    }

    pub fn rank(&self) -> usize {
        self.shape.rank()
    }
}

/// The sizes that a program draws from. They are few, so that shapes meet again.
#[derive(Clone)]
pub struct Scale {
    pub sizes: [usize; 4],
    pub max_elements: usize,
}

impl Scale {
    /// Small enough for a loop to become machine code on scalars.
    pub fn tiny(rng: &mut Rng) -> Self {
        Self { sizes: [1, 2, 3, rng.usize(0..6)], max_elements: 12 }
    }

    fn medium(rng: &mut Rng) -> Self {
        let sizes = [rng.usize(1..4), rng.usize(2..9), rng.usize(5..20), rng.usize(15..70)];
        Self { sizes, max_elements: 3000 }
    }

    /// Large enough for rows to go through several ops together.
    fn wide(rng: &mut Rng) -> Self {
        let sizes = [rng.usize(2..12), 8 << rng.usize(..3), rng.usize(17..70), rng.usize(70..400)];
        Self { sizes, max_elements: 40_000 }
    }

    /// With one axis that is worth splitting.
    fn long(rng: &mut Rng) -> Self {
        Self { sizes: [1, 2, rng.usize(3..6), rng.usize(16_000..50_000)], max_elements: 100_000 }
    }

    /// Large enough to be shared among threads.
    fn large(rng: &mut Rng) -> Self {
        let sizes =
            [rng.usize(1..9), 8 << rng.usize(..4), rng.usize(30..140), rng.usize(200..2100)];
        Self { sizes, max_elements: 150_000 }
    }
}

/// Adds a few ops to a program, or gives up.
type Step = fn(&mut Generator) -> Option<Value>;

/// Each step with its usual weight.
const STEPS: &[(usize, Step)] = &[
    (40, Generator::elementwise),
    (8, Generator::conversion),
    (20, Generator::movement),
    (3, Generator::dynamic_slice),
    (3, Generator::dynamic_update),
    (3, Generator::gather),
    (3, Generator::scatter),
    (7, Generator::dot),
    (4, Generator::convolution),
    (9, Generator::reduction),
    (2, Generator::arg_extreme),
    (2, Generator::window),
    (2, Generator::scan),
    (2, Generator::select_and_scatter),
    (2, Generator::sort),
    (2, Generator::top_k),
    (3, Generator::softmax),
    (2, Generator::normalization),
    (2, Generator::attention),
    (2, Generator::transform),
    (3, Generator::linear_system),
    (2, Generator::random_bits),
    (5, Generator::repetition),
    (2, Generator::branches),
];

pub struct Generator {
    pub rng: Rng,
    pub scale: Scale,
    /// The element types that this program favours.
    pub elements: [ElementType; 4],
    /// The values in scope that later ops may use, oldest first.
    pub pool: Vec<Value>,
    /// The number of regions around the next op.
    pub depth: usize,
    /// Each step, as many times as its weight in this program.
    tickets: Vec<Step>,
    builder: Builder,
    parameters: Vec<(Value, Literal)>,
    errors: FxHashMap<ValueId, f64>,
    used: FxHashSet<ValueId>,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        use ElementType::*;
        let mut rng = Rng::with_seed(seed);
        let scale = match seed % 32 {
            0 => Scale::large(&mut rng),
            16 => Scale::long(&mut rng),
            20 | 24 | 28 => Scale::wide(&mut rng),
            1..=10 => Scale::tiny(&mut rng),
            _ => Scale::medium(&mut rng),
        };
        // The one type with no zero is left to the op files.
        let any = ElementType::ALL.iter().copied().filter(|&element| element != F8E8M0FNU);
        let any = rng.choice(any.collect::<Vec<_>>()).unwrap_or(F32);
        let main = [F32, F32, F32, F32, F32, F64, BF16, F16, S32, S32, any, any][rng.usize(..12)];
        let elements = [main, main, [main, F32, S32][rng.usize(..3)], [main, any][rng.usize(..2)]];
        // Leaving some steps out and favouring others makes rare combinations common.
        let weighted = STEPS
            .iter()
            .flat_map(|&(weight, step)| vec![step; weight * [0, 0, 1, 1, 6][rng.usize(..5)]]);
        let tickets = weighted.chain([Self::elementwise as Step]).collect();
        Self {
            rng,
            scale,
            elements,
            tickets,
            pool: Vec::new(),
            depth: 0,
            builder: Builder::default(),
            parameters: Vec::new(),
            errors: FxHashMap::default(),
            used: FxHashSet::default(),
        }
    }

    pub fn program(mut self) -> Program {
        let open = self.builder.open_region();
        let most = match self.scale.max_elements {
            50_000.. => 5,
            ..10_000 if self.rng.u8(..16) == 0 => 80,
            _ => 10,
        };
        let count = self.rng.usize(1..=most);
        self.steps(count);
        let mut results = self.unused_since(0);
        for _ in 0..self.rng.usize(usize::from(results.is_empty())..3) {
            let extra = match self.rng.usize(..4) {
                0 => self.rng.choice(&self.parameters).map(|(value, _)| value.clone()),
                1 => self.rng.choice(&results).cloned(),
                _ => None,
            };
            results.push(extra.unwrap_or_else(|| self.any()));
        }
        self.rng.shuffle(&mut results);

        let mut aliases: Vec<Alias> = Vec::new();
        for (result, value) in results.iter().enumerate() {
            let free = |&n: &usize| aliases.iter().all(|alias| alias.parameter != n);
            let fitting =
                (0..self.parameters.len()).filter(|&n| self.parameters[n].0.shape == value.shape);
            let parameter = self.rng.choice(fitting.filter(free).collect::<Vec<_>>());
            aliases.extend(
                parameter.filter(|_| self.rng.bool()).map(|parameter| Alias { parameter, result }),
            );
        }
        let (parameters, arguments): (Vec<_>, _) = self.parameters.into_iter().unzip();
        let body = self.builder.close_region(open, ids(&parameters), ids(&results));
        let function = self.builder.finish("main".into(), body, Location::default());
        Program { function, arguments, aliases, errors: self.errors }
    }

    pub fn steps(&mut self, count: usize) {
        for _ in 0..count {
            let step = self.tickets[self.rng.usize(..self.tickets.len())];
            // A step that gives up may succeed with other choices.
            (0..4).find_map(|_| step(self));
        }
    }

    /// The values, from this place in the pool on, that no op reads.
    pub fn unused_since(&self, start: usize) -> Vec<Value> {
        self.pool[start..].iter().filter(|value| !self.used.contains(&value.id)).cloned().collect()
    }

    pub fn one_in(&mut self, odds: usize) -> bool {
        self.rng.usize(..odds) == 0
    }

    pub fn choose<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.rng.usize(..options.len())].clone()
    }

    pub fn permutation(&mut self, len: usize) -> Dims {
        let mut order: Dims = (0..len).collect();
        self.rng.shuffle(&mut order);
        order
    }

    /// Some of the axes below `rank`, in order.
    pub fn subset(&mut self, rank: usize) -> Dims {
        (0..rank).filter(|_| self.rng.bool()).collect()
    }

    fn define(&mut self, id: ValueId, range: Range) -> Value {
        let shape = self.builder.type_of(id).as_tensor().expect("all values are tensors").clone();
        let range = range.stored(shape.element());
        self.errors.insert(id, range.error);
        Value { id, shape, range }
    }

    fn offer(&mut self, value: &Value) {
        if value.range.is_sharp() && value.shape.element_count() <= 2 * self.scale.max_elements {
            self.pool.push(value.clone());
        }
    }

    /// A parameter of the whole program.
    pub fn parameter(&mut self, literal: Literal, range: Range) -> Value {
        let id = self.builder.parameter(literal.shape().clone().into());
        let value = self.define(id, range);
        self.parameters.push((value.clone(), literal));
        self.used.insert(id);
        self.offer(&value);
        value
    }

    pub fn constant(&mut self, literal: Literal, range: Range) -> Value {
        let shape = Type::from(literal.shape().clone());
        let id = self.builder.push(OpKind::Constant(literal), &[], Vec::new(), [shape])[0];
        self.define(id, range)
    }

    /// A constant that `shape`'s type holds exactly, or an infinity.
    pub fn splat(&mut self, shape: &Shape, number: f64) -> Value {
        let grid = (-24..=0).rev().map(|n| 2_f64.powi(n)).find(|grid| number % grid == 0.0);
        let range = match grid {
            Some(grid) => Range::exact(number.abs(), grid),
            None => Range { finite: false, ..Range::exact(0.0, 1.0) },
        };
        if shape.rank() == 0 || self.one_in(3) {
            return self.constant(Literal::from_f64(shape.clone(), number), range);
        }
        let scalar = self.constant(Literal::from_f64(shape.with_dims(&[]), number), range);
        let (pooled, kind) = (self.pool.len(), OpKind::BroadcastInDim { axes: Dims::new() });
        let value = self.shaped(kind, &[&scalar], shape.clone(), range);
        self.pool.truncate(pooled);
        value
    }

    /// Adds any op. `ranges` are those of the results before they are rounded.
    pub fn op(
        &mut self,
        kind: OpKind,
        operands: &[&Value],
        regions: Vec<Region>,
        stated: &[Shape],
        ranges: &[Range],
    ) -> Vec<Value> {
        let operands: Values = operands.iter().map(|operand| operand.id).collect();
        let stated: Vec<_> = stated.iter().cloned().map(Type::from).collect();
        let results = self.builder.add(kind, &operands, regions, &stated).expect("a valid op");
        self.used.extend(operands);
        let results: Vec<_> =
            results.iter().zip(ranges).map(|(&id, &range)| self.define(id, range)).collect();
        results.iter().for_each(|result| self.offer(result));
        results
    }

    /// Adds an op whose one result has a type that follows from the operands.
    pub fn simple(&mut self, kind: OpKind, operands: &[&Value], range: Range) -> Value {
        self.op(kind, operands, Vec::new(), &[], &[range]).remove(0)
    }

    pub fn shaped(
        &mut self,
        kind: OpKind,
        operands: &[&Value],
        shape: Shape,
        range: Range,
    ) -> Value {
        self.op(kind, operands, Vec::new(), &[shape], &[range]).remove(0)
    }

    /// A region whose parameters are like `parameters`, and the values that `body` returned.
    pub fn region(
        &mut self,
        parameters: &[(Shape, Range)],
        body: impl FnOnce(&mut Self, &[Value]) -> Vec<Value>,
    ) -> (Region, Vec<Value>) {
        let (open, outer_pool) = (self.builder.open_region(), self.pool.clone());
        let parameters = parameters.iter().map(|(shape, range)| {
            let id = self.builder.parameter(shape.clone().into());
            self.define(id, *range)
        });
        let parameters: Vec<_> = parameters.collect();
        self.depth += 1;
        let results = body(self, &parameters);
        self.depth -= 1;
        self.pool = outer_pool;
        self.used.extend(ids(&results));
        (self.builder.close_region(open, ids(&parameters), ids(&results)), results)
    }

    /// A region on scalars of these types.
    pub fn scalar_region(
        &mut self,
        elements: &[ElementType],
        body: impl FnOnce(&mut Self, &[Value]) -> Vec<Value>,
    ) -> Region {
        let parameters: Vec<_> =
            elements.iter().map(|&e| (Shape::scalar(e), Range::SMALL)).collect();
        self.region(&parameters, body).0
    }

    /// A region that applies one op to two scalars.
    pub fn combiner(&mut self, op: BinaryOp, element: ElementType) -> Region {
        self.scalar_region(&[element; 2], |g, x| vec![g.binary(op, &x[0], &x[1])])
    }

    /// A unary op that keeps the operand's range.
    pub fn unary(&mut self, op: UnaryOp, x: &Value) -> Value {
        self.simple(OpKind::Unary(op), &[x], x.range)
    }

    /// Any op on integers; or a sum, difference, product, minimum or maximum.
    pub fn binary(&mut self, op: BinaryOp, a: &Value, b: &Value) -> Value {
        let range = match op {
            BinaryOp::Add | BinaryOp::Subtract | BinaryOp::Complex => a.range.plus(b.range),
            // A product may be contracted into a sum, and so never be rounded.
            BinaryOp::Multiply if a.element().bits() >= 32 => {
                a.range.times(b.range).maybe_rounded(2.0, a.element())
            }
            BinaryOp::Multiply => a.range.times(b.range),
            _ => a.range.or(b.range),
        };
        self.simple(OpKind::Binary(op), &[a, b], range)
    }

    pub fn with_number(&mut self, op: BinaryOp, a: &Value, number: f64) -> Value {
        let b = self.splat(&a.shape, number);
        self.binary(op, a, &b)
    }

    pub fn compare(&mut self, direction: Direction, a: &Value, b: &Value) -> Value {
        self.simple(OpKind::Compare { direction, total_order: false }, &[a, b], Range::SMALL)
    }

    pub fn select(&mut self, condition: &Value, a: &Value, b: &Value) -> Value {
        self.simple(OpKind::Select, &[condition, a, b], a.range.or(b.range))
    }
}

fn ids(values: &[Value]) -> Values {
    values.iter().map(|value| value.id).collect()
}
