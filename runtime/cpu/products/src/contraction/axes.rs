//! Groups of axes, taken as one flat index and cut into blocks.

use std::cmp::Reverse;

use smallvec::SmallVec;

use crate::routines::Offsets;

/// The places of the two operands and the result in a triple.
pub const A: usize = 0;
pub const B: usize = 1;
pub const C: usize = 2;

/// One loop of a contraction.
#[derive(Clone, Copy, Debug)]
pub struct Axis {
    pub size: usize,
    /// In bytes, for A, B and C.
    pub strides: [isize; 3],
}

/// Axes with one role, the outermost first.
#[derive(Clone, Debug, Default)]
pub struct Group(pub SmallVec<[Axis; 4]>);

impl FromIterator<Axis> for Group {
    fn from_iter<I: IntoIterator<Item = Axis>>(axes: I) -> Self {
        Self(axes.into_iter().filter(|axis| axis.size != 1).collect())
    }
}

impl Group {
    pub fn size(&self) -> usize {
        self.0.iter().fold(1, |size, axis| size.saturating_mul(axis.size))
    }

    pub fn has_stride(&self, tensor: usize, stride: usize) -> bool {
        self.0.iter().any(|axis| axis.strides[tensor] == stride as isize)
    }

    /// The same axes in the order in which `tensor` stores them, merged where all three allow.
    pub fn ordered_by(&self, tensor: usize) -> Self {
        let mut sorted = self.0.clone();
        // A stride of 0 wraps, and so goes outermost.
        sorted.sort_by_key(|axis| Reverse(axis.strides[tensor].unsigned_abs().wrapping_sub(1)));
        sorted.dedup_by(|inner, outer| {
            let joins = outer.strides == inner.strides.map(|stride| stride * inner.size as isize);
            let size = outer.size.checked_mul(inner.size).filter(|_| joins);
            size.map(|size| *outer = Axis { size, ..*inner }).is_some()
        });
        Self(sorted)
    }

    /// How many neighbouring indices lie side by side in a tensor with elements of `element` bytes.
    pub fn run(&self, tensor: usize, element: usize) -> usize {
        let mut run = 1;
        for axis in self.0.iter().rev() {
            if axis.strides[tensor] != (run * element) as isize {
                break;
            }
            run *= axis.size;
        }
        run
    }

    /// Whether each index is as far from the last as any other.
    pub fn is_even(&self, tensor: usize) -> bool {
        self.0.array_windows().all(|[outer, inner]| {
            outer.strides[tensor] == inner.strides[tensor] * inner.size as isize
        })
    }

    /// The innermost axis's stride.
    pub fn step(&self, tensor: usize) -> isize {
        self.0.last().map_or(0, |axis| axis.strides[tensor])
    }
}

/// A group cut into blocks. Each holds the inner axes whole and a piece of the next, so the offsets
/// within every block are the same, and one short table serves them all.
pub struct Blocks {
    /// The axes that count the blocks. The last counts the pieces of the axis that was cut.
    outer: SmallVec<[Axis; 2]>,
    count: usize,
    length: usize,
    /// The length of a block that holds the last piece.
    last_length: usize,
    /// For A, B and C, one after another.
    tables: Vec<isize>,
    runs: [usize; 3],
}

/// One of some [`Blocks`].
#[derive(Clone, Copy)]
pub struct Block<'a> {
    blocks: &'a Blocks,
    /// The offsets of the first index, which the tables do not include.
    pub origin: [isize; 3],
    pub length: usize,
}

impl Blocks {
    /// Cuts blocks of nearly equal lengths up to `limit`, and multiples of `multiple` if it can.
    pub fn new(group: &Group, limit: usize, multiple: usize, elements: [usize; 3]) -> Self {
        let (mut outer, mut inner) = (SmallVec::from_slice(&group.0), Group::default());
        let mut length = 1;
        while let Some(&axis) = outer.last().filter(|axis: &&Axis| axis.size <= limit / length) {
            outer.pop();
            inner.0.insert(0, axis);
            length *= axis.size;
        }
        let mut last_length = length;
        if let Some(cut) = outer.last_mut() {
            let most = (limit / length).max(1);
            let step =
                (1..=multiple.min(most)).find(|step| (step * length).is_multiple_of(multiple));
            let step = step.unwrap_or(1);
            let piece =
                cut.size.div_ceil(cut.size.div_ceil(most - most % step)).next_multiple_of(step);
            inner.0.insert(0, Axis { size: piece, ..*cut });
            last_length = length * ((cut.size - 1) % piece + 1);
            length *= piece;
            let strides = cut.strides.map(|stride| stride * piece as isize);
            *cut = Axis { size: cut.size.div_ceil(piece), strides };
        }
        let mut tables = vec![0; 3 * length];
        for (tensor, table) in tables.chunks_mut(length).enumerate() {
            fill_table(table, &inner, tensor);
        }
        let count = outer.iter().fold(1_usize, |count, axis| count.saturating_mul(axis.size));
        let runs = [A, B, C].map(|tensor| inner.run(tensor, elements[tensor]));
        Self { outer, count, length, last_length, tables, runs }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// A block that is as long as any.
    pub fn longest(&self) -> Block<'_> {
        Block { blocks: self, origin: [0; 3], length: self.length }
    }

    #[inline]
    pub fn get(&self, mut index: usize) -> Block<'_> {
        let mut block = self.longest();
        if self.outer.last().is_some_and(|cut| index % cut.size == cut.size - 1) {
            block.length = self.last_length;
        }
        for axis in self.outer.iter().rev() {
            for (origin, stride) in block.origin.iter_mut().zip(axis.strides) {
                *origin += (index % axis.size) as isize * stride;
            }
            index /= axis.size;
        }
        block
    }
}

impl<'a> Block<'a> {
    #[inline]
    pub fn table(&self, tensor: usize) -> &'a [isize] {
        &self.blocks.tables[tensor * self.blocks.length..][..self.length]
    }

    #[inline]
    pub fn offsets(&self, tensor: usize) -> Offsets<'a> {
        Offsets { table: self.table(tensor), run: self.blocks.runs[tensor] }
    }
}

/// Turns a table of zeros into a group's offsets.
fn fill_table(table: &mut [isize], group: &Group, tensor: usize) {
    let mut filled = 1;
    for axis in group.0.iter().rev() {
        let (pattern, rest) = table[..filled * axis.size].split_at_mut(filled);
        if axis.strides[tensor] != 0 || filled > 1 {
            for (copy, index) in rest.chunks_exact_mut(filled).zip(1..) {
                let shift = index * axis.strides[tensor];
                copy.iter_mut().zip(&*pattern).for_each(|(to, from)| *to = from + shift);
            }
        }
        filled *= axis.size;
    }
}
