//! Gathers, and the addressing that scatters share with them.

use ferrule_ir::Shape;
use ferrule_ir::op::IndexingAxes;

use crate::c::{Code, Value, emit, position};
use crate::compile::Compiler;
use crate::memory::Tensor;

/// An axis of the slices: a gather's result, or a scatter's updates.
#[derive(Clone, Copy)]
pub struct SliceAxis {
    pub extent: usize,
    /// The strides in the slices, the operand and the indices.
    pub slices: isize,
    pub operand: isize,
    pub indices: isize,
    /// Whether two elements that differ along it can meet in the operand.
    pub may_collide: bool,
}

/// One entry of an index vector.
struct Start {
    /// Its position among the indices, from the vector's first.
    offset: usize,
    /// The last start at which the window is in bounds, and the operand's stride.
    max: usize,
    stride: isize,
}

/// How the slices' elements find theirs in the operand.
pub struct Addressing<'t> {
    pub axes: Vec<SliceAxis>,
    starts: Vec<Start>,
    indices: &'t Tensor,
}

impl<'t> Addressing<'t> {
    /// The operand is not empty.
    pub fn new(op: &IndexingAxes, operand: &Tensor, indices: &'t Tensor, slices: &[usize]) -> Self {
        let (dims, strides, index_strides) = (operand.dims(), operand.strides(), indices.strides());
        let is_extended =
            |axis: &usize| !op.collapsed.contains(axis) && !op.operand_batching.contains(axis);
        let mut extended = (0..dims.len()).filter(is_extended);
        let mut batch = (0..indices.dims().len()).filter(|&axis| axis != op.index_vector);
        let mut window = vec![1; dims.len()];
        let axis = |(n, dense): (usize, usize)| {
            let (extent, slices) = (slices[n], dense as isize);
            if op.window.contains(&n) {
                let along = extended.next().expect("each axis of a window is one of the operand");
                window[along] = extent;
                let may_collide = op.indexed.contains(&along) && extent < dims[along];
                return SliceAxis {
                    extent,
                    slices,
                    operand: strides[along],
                    indices: 0,
                    may_collide,
                };
            }
            let along = batch.next().expect("each other axis is one of the indices");
            let paired = op.indices_batching.iter().position(|&batching| batching == along);
            let operand = paired.map_or(0, |pair| strides[op.operand_batching[pair]]);
            let indices = index_strides[along];
            SliceAxis { extent, slices, operand, indices, may_collide: paired.is_none() }
        };
        let dense = Shape::new(operand.element(), slices).strides();
        let axes = dense.into_iter().enumerate().map(axis).collect();
        let step = index_strides.get(op.index_vector).map_or(0, |&stride| stride as usize);
        let start = |(n, &axis): (usize, &usize)| Start {
            offset: n * step,
            max: dims[axis] - window[axis],
            stride: strides[axis],
        };
        Self { axes, starts: op.indexed.iter().enumerate().map(start).collect(), indices }
    }

    fn index(&self, code: &mut Code, vector: &str, start: &Start) -> Value {
        code.array(self.indices).at(format_args!("{vector} + {}", start.offset))
    }

    /// Where a gather reads the element at the position `i` of its result.
    pub fn source(&self, code: &mut Code, i: &str) -> String {
        let vector = code.index(along(i, &self.axes, |axis| axis.indices));
        let mut sum = along(i, &self.axes, |axis| axis.operand);
        for start in self.starts.iter().filter(|start| start.max > 0) {
            let index = self.index(code, &vector, start);
            sum += &format!(" + {} * {}", code.clamped(&index, start.max), start.stride);
        }
        code.index(sum)
    }

    /// Where a scatter's window starts, given its index vector's position, and whether all of it
    /// is in bounds.
    pub fn target(&self, code: &mut Code, vector: &str) -> (String, String) {
        let (mut sum, mut fits) = (String::from("0"), String::from("true"));
        for start in &self.starts {
            let index = self.index(code, vector, start);
            let index = code.widened(&index);
            sum += &format!(" + (I){index} * {}", start.stride);
            fits += &format!(" && {index} <= {}", start.max);
        }
        (code.index(sum), code.define("bool", fits))
    }
}

/// The position of `counter`, which counts over `axes`, in one of the three tensors.
pub fn along(counter: &str, axes: &[SliceAxis], stride: fn(&SliceAxis) -> isize) -> String {
    position(counter, axes.iter().map(|axis| (axis.extent, stride(axis))))
}

impl Compiler<'_> {
    pub fn gather(
        &mut self,
        op: &IndexingAxes,
        operand: &Tensor,
        indices: &Tensor,
        result: &Tensor,
    ) {
        if operand.count() == 0 {
            return self.clear(result);
        }
        // A thread moves as many bytes as are neighbours and aligned on both sides.
        let addressing = Addressing::new(op, operand, indices, result.dims());
        let size = operand.element().size();
        let moving: Vec<_> = addressing.axes.iter().filter(|axis| axis.extent > 1).collect();
        let bytes = match moving.split_last() {
            Some((last, outer)) if last.operand == 1 && last.indices == 0 => {
                let starts = addressing.starts.iter().filter(|start| start.max > 0);
                let steps = (outer.iter().map(|axis| axis.operand))
                    .chain(starts.map(|start| start.stride))
                    .chain([last.extent as isize]);
                let from = operand.pointer.alignment(steps.map(|step| step * size as isize));
                from.min(result.pointer.alignment([]))
            }
            _ => size,
        };
        let unit = match bytes {
            ..=8 => format!("u{}", 8 * bytes),
            _ => "Pack<u64, 2>".into(),
        };
        self.for_each(result.shape.byte_size() / bytes, |code, thread| {
            code.reach(operand.count().max(result.count()));
            let first = code.index(format_args!("{thread} * {}", bytes / size));
            let source = addressing.source(code, &first);
            let (from, to) = (code.pointer(&operand.pointer), code.pointer(&result.pointer));
            emit!(
                code,
                "(({unit}*){to})[{thread}] = (({unit}*){from})[{source} / {}];",
                bytes / size
            );
        });
    }
}
