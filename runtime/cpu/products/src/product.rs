//! The kernel behind both ops: contractions, with the copies that they need before and after.
//!
//! Contractions know only four real types. Other operands are converted into scratch memory first,
//! and other results out of it last. A complex product is a real one with two more axes.

use std::cmp::Reverse;
use std::ops::Range;

use ferrule_core::{Error, Result};
use ferrule_cpu_base::{Call, Kernel, Target};
use ferrule_ir::{ElementType, Shape};

use crate::contraction::{Axis, Contraction};
use crate::convert::{Converter, same_bits};
use crate::copy::{CopyAxis, Transfer};

const CYCLES_PER_NANOSECOND: f64 = 3.0;

#[derive(Clone, Copy, Debug)]
pub enum Memory {
    Lhs,
    Rhs,
    Result,
    Scratch,
}

/// An address, once a call has brought its memory.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    memory: Memory,
    pub offset: isize,
}

/// A tensor in a call's memory.
#[derive(Clone, Debug)]
pub struct View {
    pub place: Place,
    pub element: ElementType,
    pub dims: Vec<usize>,
    /// In bytes.
    pub strides: Vec<isize>,
    /// The bytes from each element to `i` times it, where that was stored too.
    rotation: isize,
}

impl View {
    /// A view with strides that count elements.
    pub fn new(memory: Memory, shape: &Shape, strides: impl IntoIterator<Item = isize>) -> Self {
        let (element, dims) = (shape.element(), shape.dims().to_vec());
        // The stride of an axis with one index or none means nothing, and could be anything.
        let in_bytes = |(stride, &size): (isize, _)| {
            if size > 1 { stride.wrapping_mul(element.size() as isize) } else { 0 }
        };
        let strides = strides.into_iter().zip(&dims).map(in_bytes).collect();
        Self { place: Place { memory, offset: 0 }, element, dims, strides, rotation: 0 }
    }

    pub fn dense(memory: Memory, shape: &Shape) -> Self {
        Self::new(memory, shape, shape.strides().into_iter().map(|stride| stride as isize))
    }

    /// Every index of every axis.
    pub fn bounds(&self) -> Vec<Range<isize>> {
        self.dims.iter().map(|&size| 0..size as isize).collect()
    }

    /// The number of elements, less those that a stride of 0 repeats.
    pub fn stored(&self) -> usize {
        let sizes = self.dims.iter().zip(&self.strides).filter(|(_, stride)| **stride != 0);
        sizes.map(|(&size, _)| size).product()
    }
}

enum Step {
    /// Clears this many bytes of the result.
    Clear(Place, usize),
    Copy(Place, Place, Transfer),
    Contract([Place; 3], Box<Contraction>),
}

/// Steps to be run in order.
pub struct Product {
    target: Target,
    /// The type that sums are made in, which may be complex.
    sum: ElementType,
    steps: Vec<Step>,
    /// The scratch that holds tensors. What follows it is for each contraction in turn.
    tensor_bytes: usize,
}

impl Product {
    /// Starts a product of the first two types that gives the third.
    pub fn new(types: [ElementType; 3], target: Target) -> Self {
        use ElementType::*;
        let any = |wanted: fn(&ElementType) -> bool| types.iter().any(wanted);
        let double = any(|element| element.real_part() == F64);
        let sum = match (any(|element| element.is_complex()), any(|element| element.is_float())) {
            (true, _) if double => C128,
            (true, _) => C64,
            (_, true) if double => F64,
            (_, true) => F32,
            _ if types[2].bits() > 32 => S64,
            _ => S32,
        };
        Self { target, sum, steps: Vec::new(), tensor_bytes: 0 }
    }

    /// Whether contractions can read or write this type as it is, with any method.
    pub fn is_native(&self, element: ElementType) -> bool {
        same_bits(element, self.sum)
    }

    /// Whether contractions can widen an operand of this type as they read it.
    pub fn widens(&self, element: ElementType) -> bool {
        self.sum == ElementType::F32 && matches!(element, ElementType::BF16 | ElementType::F16)
    }

    pub fn is_complex(&self) -> bool {
        self.sum.is_complex()
    }

    /// Copies the indices `bounds` of an operand into the sum's type, with zeros beyond its edges.
    /// With `rotate`, `i` times each element follows: a complex product needs that of one operand.
    pub fn stage(&mut self, from: &View, bounds: &[Range<isize>], rotate: bool) -> Result<View> {
        let dims = bounds.iter().map(|range| range.len()).collect();
        let repeats =
            |axis: usize| from.strides[axis] == 0 && bounds[axis] == (0..from.dims[axis] as isize);
        let (mut to, bytes) =
            self.allocate(dims, &from.strides, repeats, 1 + usize::from(rotate))?;
        let mut start = from.place;
        let mut axes = Vec::new();
        for (axis, range) in bounds.iter().enumerate().filter(|(axis, _)| !repeats(*axis)) {
            let index =
                |edge: usize| (edge as isize - range.start).clamp(0, range.len() as isize) as usize;
            start.offset += range.start.clamp(0, from.dims[axis] as isize) * from.strides[axis];
            axes.push(CopyAxis {
                size: range.len(),
                filled: index(0)..index(from.dims[axis]),
                from_stride: from.strides[axis],
                to_stride: to.strides[axis],
            });
        }
        self.convert((start, from.element), (to.place, to.element), axes);
        if rotate {
            to.rotation = bytes as isize;
            let (part, pitch) = (self.sum.real_part(), self.sum.size() as isize);
            let at = |offset: isize| Place { offset: to.place.offset + offset, ..to.place };
            let (real, imaginary) = (0, part.size() as isize);
            let parts = [
                (imaginary, real, Converter::negating(part)),
                (real, imaginary, Converter::new(part, part)),
            ];
            for (from, into, converter) in parts {
                let axes = vec![CopyAxis::whole(bytes / self.sum.size(), pitch, pitch)];
                let transfer = Transfer::new(axes, part.size(), converter, self.target.threads);
                self.steps.push(Step::Copy(at(from), at(to.rotation + into), transfer));
            }
        }
        Ok(to)
    }

    /// Where to make the sums for a result: itself, or scratch that [`finish`](Self::finish) converts.
    pub fn sums_for(&mut self, result: &View) -> Result<View> {
        if self.is_native(result.element) {
            return Ok(View { element: self.sum, ..result.clone() });
        }
        Ok(self.allocate(result.dims.clone(), &result.strides, |_| false, 1)?.0)
    }

    /// Sets all the sums to zero.
    pub fn clear(&mut self, sums: &View) {
        self.steps
            .push(Step::Clear(sums.place, sums.dims.iter().product::<usize>() * self.sum.size()));
    }

    /// Contracts two operands into sums.
    pub fn contract(&mut self, views: [&View; 3], mut outputs: Vec<Axis>, mut depth: Vec<Axis>) {
        if self.is_complex() {
            // a * b = re(a) * b + im(a) * (i * b), for the two parts of b alike.
            let part = self.sum.real_part().size() as isize;
            let rotated = usize::from(views[1].rotation != 0);
            let (mut of_b, mut of_a) = ([0, 0, part], [part, part, 0]);
            (of_b[rotated], of_a[rotated]) = (part, views[rotated].rotation);
            outputs.push(Axis { size: 2, strides: of_b });
            depth.push(Axis { size: 2, strides: of_a });
        }
        let types = views.map(|view| view.element.real_part());
        let contraction = Contraction::new(&outputs, &depth, types, self.target);
        self.steps.push(Step::Contract(views.map(|view| view.place), Box::new(contraction)));
    }

    pub fn finish(mut self, sums: &View, result: &View) -> Box<dyn Kernel> {
        if !self.is_native(result.element) {
            let axes = (0..result.dims.len()).map(|axis| {
                CopyAxis::whole(result.dims[axis], sums.strides[axis], result.strides[axis])
            });
            self.convert(
                (sums.place, sums.element),
                (result.place, result.element),
                axes.collect(),
            );
        }
        Box::new(self)
    }

    /// The kernel for a result that has no elements, or whose sums have no terms.
    pub fn zeros(mut self, result: &View) -> Result<Box<dyn Kernel>> {
        if result.dims.contains(&0) {
            return Ok(Box::new(self));
        }
        let sums = self.sums_for(result)?;
        self.clear(&sums);
        Ok(self.finish(&sums, result))
    }

    fn convert(
        &mut self,
        from: (Place, ElementType),
        to: (Place, ElementType),
        mut axes: Vec<CopyAxis>,
    ) {
        let parts = [from.1, to.1].map(ElementType::real_part);
        if to.1.is_complex() {
            let filled = 0..1 + usize::from(from.1.is_complex());
            let [from_stride, to_stride] = parts.map(|part| part.size() as isize);
            axes.push(CopyAxis { size: 2, filled, from_stride, to_stride });
        }
        let converter = Converter::new(parts[0], parts[1]);
        let transfer = Transfer::new(axes, parts[1].size(), converter, self.target.threads);
        self.steps.push(Step::Copy(from.0, to.0, transfer));
    }

    /// Makes room for `copies` dense tensors of sums whose axes lie in the same order as `like`.
    /// Returns the first, and the size of each.
    fn allocate(
        &mut self,
        dims: Vec<usize>,
        like: &[isize],
        repeats: impl Fn(usize) -> bool,
        copies: usize,
    ) -> Result<(View, usize)> {
        let mut order: Vec<_> = (0..dims.len()).filter(|&axis| !repeats(axis)).collect();
        order.sort_by_key(|&axis| Reverse(like[axis].unsigned_abs().wrapping_sub(1)));
        let (mut strides, mut bytes) = (vec![0; dims.len()], self.sum.size());
        for &axis in order.iter().rev() {
            strides[axis] = bytes as isize;
            bytes = bytes.saturating_mul(dims[axis]);
        }
        let end = self.tensor_bytes.saturating_add(bytes.saturating_mul(copies));
        if end > isize::MAX as usize / 4 {
            let shape = Shape::new(self.sum, &dims);
            return Err(Error::resource_exhausted(format!(
                "a product needs a temporary {shape}, which no memory can hold"
            )));
        }
        let place = Place { memory: Memory::Scratch, offset: self.tensor_bytes as isize };
        self.tensor_bytes = end.next_multiple_of(64);
        Ok((View { place, element: self.sum, dims, strides, rotation: 0 }, bytes))
    }
}

impl Kernel for Product {
    fn scratch_bytes(&self) -> usize {
        let needs = self.steps.iter().map(|step| match step {
            Step::Contract(_, contraction) => contraction.scratch_bytes(),
            Step::Clear(..) | Step::Copy(..) => 0,
        });
        self.tensor_bytes + needs.max().unwrap_or(0)
    }

    fn cost(&self) -> u64 {
        let cycles = self.steps.iter().map(|step| match step {
            Step::Clear(_, bytes) => *bytes as f64 / 16.0,
            Step::Copy(_, _, transfer) => transfer.cycles(),
            Step::Contract(_, contraction) => contraction.cycles(),
        });
        (cycles.sum::<f64>() / CYCLES_PER_NANOSECOND) as u64
    }

    unsafe fn run(&self, call: &Call<'_>) -> Result<()> {
        let memories =
            [call.inputs[0].cast_mut(), call.inputs[1].cast_mut(), call.outputs[0], call.scratch];
        let address = |place: &Place| memories[place.memory as usize].wrapping_offset(place.offset);
        for step in &self.steps {
            // SAFETY: the steps were planned within the tensors and the scratch that the caller
            // vouches for. None writes to an operand, or to what it reads.
            unsafe {
                match step {
                    Step::Clear(place, bytes) => address(place).write_bytes(0, *bytes),
                    Step::Copy(from, to, transfer) => {
                        transfer.run(address(from), address(to), call)
                    }
                    Step::Contract(places, contraction) => {
                        let scratch = call.scratch.wrapping_add(self.tensor_bytes);
                        contraction.run(places.each_ref().map(address), scratch, call);
                    }
                }
            }
            call.cancel.check()?;
        }
        Ok(())
    }
}
