//! Scalar code with memory and control flow.

use ferrule_compiler::scalar::{Body, Cast, Lane, Scalar, ScalarId, Unary, half_cast};
use ferrule_cpu_math::{Schedule, expand_step, shortcuts};
use ferrule_ir::Literal;
use rustc_hash::{FxHashMap, FxHashSet};

/// A function of an array of input addresses and an array of output addresses.
///
/// Steps are pure, so they belong to no block: each is computed where it is first needed. Every
/// `Input` step is defined by one statement, or is one of the `bases`.
pub struct Program {
    pub body: Body,
    pub code: Block,
    /// The addresses of the array of inputs, of the array of outputs, and of the scratch memory.
    pub bases: [ScalarId; 3],
    pub scratch_bytes: usize,
    /// The constants whose addresses the steps hold.
    pub literals: Vec<Literal>,
}

/// The steps that are not simply computed after their operands.
#[derive(Default)]
pub struct Strategy {
    /// The `Select`s that must compute only the operand that they choose.
    pub branches: FxHashSet<ScalarId>,
    /// For some elementary functions, all the steps that can share a vector with them.
    pub packs: FxHashMap<ScalarId, Vec<ScalarId>>,
}

/// Statements in order, and the values that they hand on.
#[derive(Default)]
pub struct Block {
    pub statements: Vec<Statement>,
    pub results: Vec<ScalarId>,
}

/// Something that has to happen at its own time.
pub enum Statement {
    /// Defines `value` as the bytes at `address`, zero-extended.
    Load { value: ScalarId, address: ScalarId, bytes: usize },
    /// Writes the low bytes of `value`.
    Store { value: ScalarId, address: ScalarId, bytes: usize },
    /// While `test` gives true, sets the `variables` to what `body` gives. They outlive the loop.
    Loop { variables: Vec<ScalarId>, initial: Vec<ScalarId>, test: Block, body: Block },
    /// Defines `results` by the arm at `index`, or by the last arm if there is no such arm.
    /// `mark` is an input that separates the steps made before the switch from the rest.
    Switch { mark: ScalarId, index: ScalarId, arms: Vec<Block>, results: Vec<ScalarId> },
}

impl Statement {
    /// The values that must be computed before it starts.
    pub fn reads(&self) -> Vec<ScalarId> {
        match self {
            Self::Load { address, .. } => vec![*address],
            Self::Store { value, address, .. } => vec![*value, *address],
            Self::Loop { initial, .. } => initial.clone(),
            Self::Switch { index, .. } => vec![*index],
        }
    }
}

impl Block {
    /// Visits every mention of a value, at any depth.
    pub fn visit(&mut self, visit: &mut dyn FnMut(&mut ScalarId)) {
        for statement in &mut self.statements {
            match statement {
                Statement::Load { value, address, .. }
                | Statement::Store { value, address, .. } => {
                    visit(value);
                    visit(address);
                }
                Statement::Loop { variables, initial, test, body } => {
                    variables.iter_mut().chain(initial).for_each(&mut *visit);
                    test.visit(visit);
                    body.visit(visit);
                }
                Statement::Switch { mark, index, arms, results } => {
                    results.iter_mut().chain([mark, index]).for_each(&mut *visit);
                    arms.iter_mut().for_each(|arm| arm.visit(visit));
                }
            }
        }
        self.results.iter_mut().for_each(visit);
    }

    /// Finds the floats that each trip of a loop hands to the next, and so has to wait for.
    fn carried_floats(&self, body: &Body, found: &mut Vec<ScalarId>) {
        for statement in &self.statements {
            if let Statement::Loop { variables, body: block, .. } = statement {
                found.extend(variables.iter().filter(|&&id| body.lane(id).is_float()));
                block.carried_floats(body, found);
            }
        }
    }

    fn drop_loads(&mut self, is_unused: &dyn Fn(ScalarId) -> bool) {
        self.statements.retain_mut(|statement| {
            match statement {
                Statement::Load { value, .. } => return !is_unused(*value),
                Statement::Store { .. } => {}
                Statement::Loop { test, body, .. } => {
                    test.drop_loads(is_unused);
                    body.drop_loads(is_unused);
                }
                Statement::Switch { arms, .. } => {
                    arms.iter_mut().for_each(|arm| arm.drop_loads(is_unused));
                }
            }
            true
        });
    }
}

impl Program {
    /// Drops what nothing uses, and contracts products into sums.
    pub fn finish(&mut self) {
        let roots = self.roots();
        let uses = self.body.count_uses(&roots);
        // A load's own statement is one use.
        self.code.drop_loads(&|value| uses[value] == 1);
        let mut carried = Vec::new();
        self.code.carried_floats(&self.body, &mut carried);
        self.replace_body(|body, roots| body.finish_waiting_for(roots, &carried));
    }

    /// Writes out the steps that are no instruction, where that beats calling a function, but for
    /// those that are to be computed in packs.
    pub fn expand(&mut self, has_fma: bool) -> Strategy {
        let mut strategy = Strategy::default();
        // Every processor that has a fused multiply-add has the vector instructions for packs.
        let packs = if has_fma { find_packs(&self.body) } else { FxHashMap::default() };
        let mut renamed = FxHashMap::<ScalarId, Vec<ScalarId>>::default();
        self.replace_body(|old, roots| {
            old.rewrite(roots, |body, step, lane, new| {
                if let Some(&leader) = packs.get(&step) {
                    let value = body.push(step.map(new), lane);
                    renamed.entry(leader).or_default().push(value);
                    return value;
                }
                let step = step.map(new);
                if let Scalar::Cast(op @ (Cast::FromHalf | Cast::ToHalf), x) = step {
                    return body.with_terms(|terms| half_cast(op, terms.get(x)).id());
                }
                let mut value = expand_step(body, step, lane, Schedule::Latency);
                let cases = if has_fma { shortcuts(body, step) } else { Vec::new() };
                for [condition, shortcut] in cases.into_iter().rev() {
                    value = body.push(Scalar::Select(condition, shortcut, value), lane);
                    strategy.branches.insert(value);
                }
                value
            })
        });
        for pack in renamed.into_values() {
            strategy.packs.extend(pack.iter().map(|&member| (member, pack.clone())));
        }
        strategy
    }

    fn roots(&mut self) -> Vec<ScalarId> {
        let mut roots = self.bases.to_vec();
        self.code.visit(&mut |id| roots.push(*id));
        roots
    }

    fn replace_body(&mut self, rewrite: impl FnOnce(&Body, &mut [ScalarId]) -> Body) {
        let mut roots = self.roots();
        self.body = rewrite(&self.body, &mut roots);
        let mut renamed = roots.into_iter();
        let mut rename = |id: &mut ScalarId| *id = renamed.next().expect("the visits are alike");
        self.bases.iter_mut().for_each(&mut rename);
        self.code.visit(&mut rename);
    }
}

/// Groups neighbouring applications of one function that do not depend on each other, as many as
/// fit 128 bits. Gives the first member of each step's group.
fn find_packs(body: &Body) -> FxHashMap<Scalar, ScalarId> {
    use Unary::{Cbrt, Erf, Exp, Expm1, Log, Log1p, Logistic, Tanh};
    let mut packs: Vec<Vec<ScalarId>> = Vec::new();
    let mut open = FxHashMap::<(Unary, Lane), usize>::default();
    for (id, &(step, lane)) in body.steps().iter() {
        let Scalar::Unary(op, operand) = step else { continue };
        if !matches!(op, Cbrt | Erf | Exp | Expm1 | Log | Log1p | Logistic | Tanh) {
            continue;
        }
        let width = (128 / lane.bits()) as usize;
        match open.get(&(op, lane)).map(|&number| &mut packs[number]) {
            Some(pack) if pack.len() < width && operand < pack[0] => pack.push(id),
            _ => {
                open.insert((op, lane), packs.len());
                packs.push(vec![id]);
            }
        }
    }
    let shared = packs.iter().filter(|pack| pack.len() > 1);
    shared.flat_map(|pack| pack.iter().map(|&id| (body.step(id), pack[0]))).collect()
}

/// Adds a value that a statement is to define.
pub fn fresh(body: &mut Body, lane: Lane) -> ScalarId {
    body.push(Scalar::Input(body.steps().len() as u32), lane)
}
