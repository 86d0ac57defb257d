//! The blocks that make up a sweep: its body for some number of columns, and the two ends of a row.

use ferrule_compiler::Monoid;
use ferrule_compiler::scalar::{Binary, Cast, Lane, Scalar, ScalarId, Unary};
use ferrule_cpu_base::Isa;
use ferrule_ir::IdMap;
use smallvec::SmallVec;

use super::block::{Block, Instruction, Pool, Site, Vector};
use super::encode::*;
use super::frame;
use super::vectors::Vectors;
use crate::loops::sweep::{Operand, Output, Sweep};
use crate::tiles::Routine;

/// One value in each copy of an unrolled body.
type Copies = SmallVec<[Vector; frame::MOST_COPIES]>;

pub struct Selector<'a> {
    sweep: &'a Sweep,
    isa: Isa,
    vectors: Vectors<'a>,
    values: IdMap<ScalarId, Copies>,
    copies: usize,
    columns: usize,
}

/// The outputs that reduce a whole row, each with the place of its accumulator.
fn row_reductions(sweep: &Sweep) -> impl Iterator<Item = (&Output, Monoid, Site)> {
    let reduces = |output: &&Output| sweep.operands[output.operand].column_stride == 0;
    let monoids =
        sweep.outputs.iter().filter(reduces).filter_map(|output| Some((output, output.monoid?)));
    monoids
        .enumerate()
        .map(|(i, (output, monoid))| (output, monoid, Site::Frame(frame::accumulator(i))))
}

impl<'a> Selector<'a> {
    pub fn new(sweep: &'a Sweep, slot: usize, isa: Isa, pool: &'a mut Pool) -> Self {
        Self {
            sweep,
            isa,
            vectors: Vectors::new(slot, pool),
            values: IdMap::default(),
            copies: 1,
            columns: 1,
        }
    }

    pub fn row_start(mut self) -> Block {
        for (_, monoid, site) in row_reductions(self.sweep) {
            let value = self.vectors.splat(monoid.identity, monoid.lane);
            self.push(Instruction::Store { site, value, bytes: 32 });
        }
        self.vectors.block
    }

    pub fn row_end(mut self) -> Block {
        for (output, monoid, site) in row_reductions(self.sweep) {
            let lanes = self.push(Instruction::Load { op: MOVUPS, site });
            self.finish_row(output.operand, monoid, lanes);
        }
        self.vectors.block
    }

    /// The body for some of a row's columns.
    pub fn body(mut self, columns: usize) -> Block {
        self.compute(columns);
        for (output, monoid, site) in row_reductions(self.sweep) {
            let (new, old) = (
                self.combine_copies(output.value, monoid),
                self.push(Instruction::Load { op: MOVUPS, site }),
            );
            let value = self.combine(monoid, old, new);
            self.push(Instruction::Store { site, value, bytes: 32 });
        }
        self.vectors.block
    }

    /// A row from start to end, which then needs no accumulators.
    pub fn whole_row(mut self) -> Block {
        self.compute(self.sweep.columns);
        let lanes: Vec<_> = row_reductions(self.sweep)
            .map(|(output, monoid, _)| self.combine_copies(output.value, monoid))
            .collect();
        for ((output, monoid, _), lanes) in row_reductions(self.sweep).zip(lanes) {
            self.finish_row(output.operand, monoid, lanes);
        }
        self.vectors.block
    }

    fn finish_row(&mut self, operand: usize, monoid: Monoid, lanes: Vector) {
        let total = self.vectors.fold_lanes(monoid.op, monoid.lane, lanes);
        self.columns = 1;
        self.accumulate(operand, 0, monoid, total);
    }

    /// The lanes that count in a copy. Only the last can have fewer than all.
    fn active(&self, copy: usize) -> usize {
        self.vectors.lanes().min(self.columns - copy * self.vectors.lanes())
    }

    /// All but the row reductions.
    fn compute(&mut self, columns: usize) {
        let (lanes, slot) = (self.vectors.lanes(), self.vectors.slot);
        (self.copies, self.columns) = (columns.div_ceil(lanes), columns);
        self.values = IdMap::filled(self.sweep.steps.len(), Copies::new());
        for (id, (step, _)) in self.sweep.steps.iter() {
            // Loads wait for their first use, to keep registers free.
            if !matches!(step, Scalar::Input(_)) {
                self.value(id);
            }
        }
        // A store may replace what is loaded, so every load comes before the first.
        let values: Vec<_> =
            self.sweep.outputs.iter().map(|output| self.value(output.value)).collect();
        let mut outputs = self.sweep.outputs.iter().zip(values).peekable();
        while let Some((output, values)) = outputs.next() {
            let Operand { width, column_stride: stride, .. } = self.sweep.operands[output.operand];
            let leaves_gaps = width == Some(slot) && stride == 2 * slot as isize;
            let partner = outputs.next_if(|(next, _)| leaves_gaps && next.follows_previous);
            for (copy, value) in values.into_iter().enumerate() {
                match (output.monoid, &partner) {
                    (None, None) => self.store(output.operand, copy, value),
                    (None, Some((_, odd))) => {
                        self.store_pair(output.operand, copy, value, odd[copy])
                    }
                    (Some(_), _) if stride == 0 => {}
                    (Some(monoid), _) => self.accumulate(output.operand, copy, monoid, value),
                }
            }
        }
        for operand in self.sweep.prefetches.clone().filter(|_| columns >= lanes) {
            let bytes = columns as isize * self.sweep.operands[operand].column_stride;
            for offset in (0..bytes.min(512)).step_by(64) {
                self.push(Instruction::Prefetch(Site::Operand { operand, offset }));
            }
        }
    }

    fn push(&mut self, instruction: Instruction) -> Vector {
        self.vectors.block.push(instruction)
    }

    fn combine(&mut self, monoid: Monoid, a: Vector, b: Vector) -> Vector {
        self.vectors.binary(monoid.op, monoid.lane, a, b).expect("monoids have instructions")
    }

    fn accumulate(&mut self, operand: usize, copy: usize, monoid: Monoid, value: Vector) {
        let old = self.load(operand, copy);
        let new = self.combine(monoid, old, value);
        self.store(operand, copy, new);
    }

    /// Combines the copies pairwise, so that only one step waits for the previous iteration.
    fn combine_copies(&mut self, id: ScalarId, monoid: Monoid) -> Vector {
        let mut terms = self.value(id);
        let (last, active) = (self.copies - 1, self.active(self.copies - 1));
        if active < self.vectors.lanes() {
            let counts = self.vectors.lane_by_lane(|lane| if lane < active { u64::MAX } else { 0 });
            let identity = self.vectors.splat(monoid.identity, monoid.lane);
            terms[last] = self.vectors.select(counts, terms[last], identity);
        }
        while terms.len() > 1 {
            let pair = |pair: &[Vector]| {
                pair.get(1).map_or(pair[0], |&b| self.combine(monoid, pair[0], b))
            };
            terms = terms.chunks(2).map(pair).collect();
        }
        terms[0]
    }

    fn value(&mut self, id: ScalarId) -> Copies {
        if self.values[id].is_empty() {
            let (step, lane) = self.sweep.steps[id];
            let operands: SmallVec<[Copies; 3]> =
                step.operands().map(|operand| self.value(operand)).collect();
            let is_uniform = match step {
                Scalar::Input(operand) => self.sweep.operands[operand as usize].column_stride == 0,
                _ => operands.iter().all(|copies| copies.iter().all(|&copy| copy == copies[0])),
            };
            let distinct = if is_uniform { 1 } else { self.copies };
            let inline: Option<Copies> =
                (0..distinct).map(|copy| self.inline(step, lane, copy)).collect();
            let mut copies = inline.unwrap_or_else(|| self.call(step, lane, &operands));
            copies.resize(self.copies, copies[0]);
            self.values[id] = copies;
        }
        self.values[id].clone()
    }

    fn inline(&mut self, step: Scalar, lane: Lane, copy: usize) -> Option<Vector> {
        let steps = &self.sweep.steps;
        let (values, vectors) = (&self.values, &mut self.vectors);
        let get = |id: ScalarId| values[id][copy];
        let fits_32_bits = |id: ScalarId| match steps[id].0 {
            Scalar::Constant(bits) => bits >> 32 == 0,
            Scalar::Cast(Cast::Unsigned, from) => steps[from].1 == Lane::I32,
            _ => false,
        };
        match step {
            Scalar::Input(operand) => Some(self.load(operand as usize, copy)),
            Scalar::Constant(bits) => Some(vectors.splat(bits, lane)),
            Scalar::Unary(op, a) => vectors.unary(op, lane, get(a)),
            Scalar::Binary(Binary::Mul, a, b)
                if lane == Lane::I64 && fits_32_bits(a) && fits_32_bits(b) =>
            {
                Some(vectors.op2(PMULUDQ, get(a), get(b)))
            }
            Scalar::Binary(op, a, b) => {
                let shifted = match steps[b].0 {
                    Scalar::Constant(count) => vectors.shift(op, lane, get(a), count),
                    _ => None,
                };
                shifted.or_else(|| vectors.binary(op, lane, get(a), get(b)))
            }
            Scalar::Compare(predicate, a, b) => {
                Some(vectors.compare(predicate, steps[a].1, get(a), get(b)))
            }
            Scalar::Select(mask, a, b) => Some(match (steps[a].0, steps[b].0) {
                (_, Scalar::Constant(0)) => vectors.op2(ANDPS, get(mask), get(a)),
                (Scalar::Constant(0), _) => vectors.op2(ANDNPS, get(mask), get(b)),
                _ => vectors.select(get(mask), get(a), get(b)),
            }),
            Scalar::Fma(a, b, c) | Scalar::MulAdd(a, b, c) => {
                let mut variant = 0;
                let [a, b, c] = [(a, 4), (b, 4), (c, 2)].map(|(id, negation)| match steps[id].0 {
                    Scalar::Unary(Unary::Negate, positive) => {
                        variant ^= negation;
                        get(positive)
                    }
                    _ => get(id),
                });
                Some(vectors.block.push(Instruction::Fma {
                    double: lane == Lane::F64,
                    variant,
                    a,
                    b,
                    c,
                }))
            }
            Scalar::Cast(cast, a) => vectors.cast(cast, steps[a].1, lane, get(a)),
        }
    }

    /// Hands all copies of a step to its precompiled routine, through the frame.
    fn call(&mut self, step: Scalar, lane: Lane, operands: &[Copies]) -> Copies {
        let lanes = self.vectors.lanes();
        let first = step.operands().next().map_or(lane, |id| self.sweep.steps[id].1);
        let (width, result_width) = (first.bits() as usize / 8, lane.bits() as usize / 8);
        for (copies, start) in operands.iter().zip(frame::ARGUMENTS) {
            for (copy, &value) in copies.iter().enumerate() {
                let (site, value) =
                    (Site::Frame(start + copy * lanes * width), self.vectors.pack(value, width));
                self.push(Instruction::Store { site, value, bytes: lanes * width });
            }
        }
        let routine = Routine::new(step, lane, first, self.isa);
        self.push(Instruction::Call { routine, count: self.copies * lanes });
        let op = self.widening_load(result_width);
        let site = |copy: usize| Site::Frame(frame::RETURNED + copy * lanes * result_width);
        (0..self.copies).map(|copy| self.push(Instruction::Load { op, site: site(copy) })).collect()
    }

    fn widening_load(&self, width: usize) -> Vex {
        match (width, self.vectors.slot) {
            (1, 4) => PMOVZXBD,
            (2, 4) => PMOVZXWD,
            (1, 8) => PMOVZXBQ,
            (2, 8) => PMOVZXWQ,
            (4, 8) => PMOVZXDQ,
            _ => MOVUPS,
        }
    }

    /// `bytes` on from the first scalar of a copy.
    fn site(&self, operand: usize, copy: usize, bytes: isize) -> Site {
        let column = (copy * self.vectors.lanes()) as isize;
        Site::Operand {
            operand,
            offset: column * self.sweep.operands[operand].column_stride + bytes,
        }
    }

    fn load(&mut self, operand: usize, copy: usize) -> Vector {
        let Operand { width, lane, column_stride: stride, .. } = self.sweep.operands[operand];
        let site = self.site(operand, copy, 0);
        let Some(width) = width else {
            let first = self.push(Instruction::Address(site));
            let (broadcast, add) =
                if self.vectors.slot == 8 { (PBROADCASTQ, PADDQ) } else { (PBROADCASTD, PADDD) };
            let first = self.vectors.op1(broadcast, first);
            let steps = self.vectors.lane_by_lane(|lane| (lane as isize * stride) as u64);
            return self.vectors.op2(add, first, steps);
        };
        let active = self.active(copy);
        if active == self.vectors.lanes() {
            // Loads reach exactly from the first scalar to the last, and no further.
            let (op, last) = (self.widening_load(width), (active as isize - 1) * width as isize);
            let mut load =
                |bytes| self.push(Instruction::Load { op, site: self.site(operand, copy, bytes) });
            match (stride / width as isize, stride % width as isize) {
                (1, 0) => return load(0),
                (-1, 0) => {
                    let backwards = load(-last);
                    return self.vectors.reverse(backwards);
                }
                (2, 0) => {
                    let (first, second) = (load(0), load(last));
                    return self.vectors.deinterleave(first, second);
                }
                _ => {}
            }
        }
        let broadcast =
            [PBROADCASTB, PBROADCASTW, PBROADCASTD, PBROADCASTQ][width.ilog2() as usize];
        let count = if stride == 0 { 1 } else { active };
        let value = self.push(Instruction::Gather { broadcast, site, stride, count });
        if width < 4 {
            self.vectors.with_constant(PAND, value, (1 << (8 * width)) - 1, lane)
        } else {
            value
        }
    }

    fn store_pair(&mut self, operand: usize, copy: usize, even: Vector, odd: Vector) {
        if self.active(copy) < self.vectors.lanes() {
            self.store(operand, copy, even);
            return self.store(operand + 1, copy, odd);
        }
        for (value, bytes) in self.vectors.interleave(even, odd).into_iter().zip([0, 32]) {
            self.push(Instruction::Store {
                site: self.site(operand, copy, bytes),
                value,
                bytes: 32,
            });
        }
    }

    fn store(&mut self, operand: usize, copy: usize, value: Vector) {
        let Operand { width, column_stride: stride, .. } = self.sweep.operands[operand];
        let (site, width, count) =
            (self.site(operand, copy, 0), width.expect("outputs are memory"), self.active(copy));
        let bytes = count * width;
        if (stride == width as isize || count == 1) && bytes >= 4 && bytes.is_power_of_two() {
            let value = if count == 1 { value } else { self.vectors.pack(value, width) };
            self.push(Instruction::Store { site, value, bytes });
        } else {
            self.push(Instruction::Scatter { site, value, width, stride, count });
        }
    }
}
