//! The caller's arrays, as runs of bytes.

use std::ptr;
use std::sync::Arc;

use ferrule_core::{Element, Error, Result};
use ferrule_ir::{ElementType, Shape};
use smallvec::SmallVec;

/// A strided array in host memory, which an operation keeps until it completes.
pub struct Array {
    shape: Shape,
    data: *mut u8,
    /// The bytes in each contiguous run, and the sizes and strides of the axes outside it.
    run: usize,
    outer: Vec<(usize, isize)>,
    is_writable: bool,
    _owner: Box<dyn Send + Sync>,
}

// SAFETY: the memory may be used from any thread, and so may the owner.
unsafe impl Send for Array {}

impl Array {
    /// An array whose first element is at `data`. Strides are in bytes; none means row-major.
    ///
    /// # Safety
    /// Until the owner is dropped, any thread must be free to read every element, and to write it if
    /// `is_writable`. There must be a stride for each axis.
    pub unsafe fn new(
        shape: Shape,
        data: *mut u8,
        byte_strides: Option<&[isize]>,
        is_writable: bool,
        owner: Box<dyn Send + Sync>,
    ) -> Self {
        let (mut run, mut outer) = (shape.byte_size(), Vec::new());
        if let Some(strides) = byte_strides.filter(|_| run > 0) {
            run = shape.element().size();
            for (&size, &stride) in shape.dims().iter().zip(strides).rev() {
                if outer.is_empty() && usize::try_from(stride) == Ok(run) {
                    run *= size;
                } else if size != 1 {
                    outer.push((size, stride));
                }
            }
        }
        Self { shape, data, run, outer, is_writable, _owner: owner }
    }

    /// A writable array of the vector's elements, and the way to get them back.
    pub fn lend<T: Element>(mut elements: Vec<T>) -> (Self, Loan<T>) {
        let (shape, data) = (Shape::new(T::TYPE, &[elements.len()]), elements.as_mut_ptr().cast());
        let owner = Arc::new(elements);
        // SAFETY: moving a vector leaves its elements in place, and the loan does not reach them
        // while the array lives. Any bits are a valid element, once `release` has seen to booleans.
        (unsafe { Self::new(shape, data, None, true, Box::new(owner.clone())) }, Loan(owner))
    }

    /// The type and dimensions.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The elements, if they are one run.
    pub(crate) fn dense(&self) -> Option<Span> {
        self.outer.is_empty().then_some(Span { start: self.data, len: self.run })
    }

    /// Visits the contiguous runs in row-major order.
    fn for_each_run(&self, visit: &mut impl FnMut(Span)) {
        fn walk(axes: &[(usize, isize)], first: Span, visit: &mut impl FnMut(Span)) {
            let Some((&(size, stride), inner)) = axes.split_last() else { return visit(first) };
            for at in 0..size {
                let run =
                    Span { start: first.start.wrapping_offset(at as isize * stride), ..first };
                if inner.is_empty() { visit(run) } else { walk(inner, run, visit) }
            }
        }
        walk(&self.outer, Span { start: self.data, len: self.run }, visit);
    }
}

/// A vector whose elements an [`Array`] has.
pub struct Loan<T>(Arc<Vec<T>>);

impl<T> Loan<T> {
    /// The vector, once the array has been dropped.
    pub fn take_back(self) -> Result<Vec<T>> {
        Arc::into_inner(self.0).ok_or_else(|| Error::internal("the array is still in use"))
    }
}

/// Bytes of the [`Operands`] that gave this out, and valid for as long as those live.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    start: *mut u8,
    len: usize,
}

// SAFETY: a span is only an address. Whoever uses it answers for the memory.
unsafe impl Send for Span {}

impl Span {
    pub(crate) const EMPTY: Self = Self { start: ptr::dangling_mut(), len: 0 };

    pub(crate) fn start(self) -> *mut u8 {
        self.start
    }

    pub(crate) fn len(self) -> usize {
        self.len
    }

    pub(crate) fn is_empty(self) -> bool {
        self.len == 0
    }

    /// Cuts off and gives the first `count` bytes, or all if there are fewer.
    pub(crate) fn take(&mut self, count: usize) -> Self {
        let first = Self { start: self.start, len: count.min(self.len) };
        *self = Self { start: self.start.wrapping_add(first.len), len: self.len - first.len };
        first
    }

    pub(crate) fn overlaps(self, other: Self) -> bool {
        let end = |span: Self| span.start.addr() + span.len;
        self.start.addr().max(other.start.addr()) < end(self).min(end(other))
    }

    /// # Safety
    /// The operands must outlive the slice, and nothing may write these bytes meanwhile.
    pub(crate) unsafe fn bytes<'a>(self) -> &'a [u8] {
        let bytes = ptr::slice_from_raw_parts(self.start, self.len);
        // SAFETY: the caller vouches for it. Only an empty span can be null.
        if self.is_empty() { &[] } else { unsafe { &*bytes } }
    }

    /// # Safety
    /// As for [`bytes`](Self::bytes); the span must be of an output, and nothing may read it either.
    pub(crate) unsafe fn bytes_mut<'a>(self) -> &'a mut [u8] {
        let bytes = ptr::slice_from_raw_parts_mut(self.start, self.len);
        // SAFETY: as above.
        if self.is_empty() { &mut [] } else { unsafe { &mut *bytes } }
    }

    /// # Safety
    /// Both must be valid and as long, and this one writable.
    pub(crate) unsafe fn copy_from(self, source: Self) {
        // SAFETY: the caller vouches for both. The constant lengths make single moves.
        unsafe {
            match self.len {
                0 => {}
                4 => self.start.copy_from(source.start, 4),
                8 => self.start.copy_from(source.start, 8),
                len => self.start.copy_from(source.start, len),
            }
        }
    }
}

/// What an operation does with an array.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
    Update,
}

struct Operand {
    array: Array,
    access: Access,
    /// A dense copy that the operation uses in the array's place.
    stand_in: Option<Span>,
}

/// All the memory of one operation.
#[derive(Default)]
pub(crate) struct Operands {
    operands: SmallVec<[Operand; 1]>,
    scratch: Vec<Vec<u8>>,
}

impl Operands {
    pub(crate) fn byte_size(&self) -> usize {
        self.operands.iter().map(|operand| operand.array.shape.byte_size()).sum()
    }

    /// Zeros that live as long as the operands.
    pub(crate) fn scratch(&mut self, len: usize) -> Result<Span> {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(len).map_err(|_| {
            Error::resource_exhausted(format!("cannot allocate {len} bytes for a collective"))
        })?;
        bytes.resize(len, 0);
        let start = bytes.as_mut_ptr();
        self.scratch.push(bytes);
        Ok(Span { start, len })
    }

    /// The array's own bytes if they are dense, and otherwise a stand-in.
    pub(crate) fn add(&mut self, array: Array, access: Access) -> Result<Span> {
        let Some(span) = array.dense() else { return self.add_packed(vec![array], access) };
        self.keep(Operand { array, access, stand_in: None })?;
        Ok(span)
    }

    /// One stand-in for the arrays, end to end.
    pub(crate) fn add_packed(&mut self, arrays: Vec<Array>, access: Access) -> Result<Span> {
        let sizes = arrays.iter().map(|array| array.shape.byte_size());
        let whole = self.scratch(sizes.fold(0, usize::saturating_add))?;
        let mut rest = whole;
        for array in arrays {
            let stand_in = Some(rest.take(array.shape.byte_size()));
            self.keep(Operand { array, access, stand_in })?;
        }
        Ok(whole)
    }

    fn keep(&mut self, operand: Operand) -> Result<()> {
        if operand.access != Access::Read && !operand.array.is_writable {
            return Err(Error::invalid_argument(format!(
                "a result cannot go into a read-only array ({}); it can only be an input",
                operand.array.shape
            )));
        }
        self.operands.push(operand);
        Ok(())
    }

    /// Fills the stand-ins. Earlier operations may write the arrays until this one starts.
    pub(crate) fn load(&self) {
        for operand in self.operands.iter().filter(|operand| operand.access != Access::Write) {
            if let Some(mut rest) = operand.stand_in {
                // SAFETY: the array is readable, and the stand-in is ours and as long.
                operand.array.for_each_run(&mut |run| unsafe { rest.take(run.len).copy_from(run) });
            }
        }
    }

    /// Lets go of the arrays, having written the stand-ins back if the operation succeeded.
    pub(crate) fn release(self, succeeded: bool) {
        for Operand { array, access, stand_in } in &self.operands {
            if *access == Access::Read {
                continue;
            }
            if let Some(mut rest) = stand_in.filter(|_| succeeded) {
                // SAFETY: `keep` saw that the array is writable, and the stand-in is as long.
                array.for_each_run(&mut |run| unsafe { run.copy_from(rest.take(run.len)) });
            }
            // A peer's true may be any byte but 0, and a `bool` here may not.
            if array.shape.element() == ElementType::Pred {
                array.for_each_run(&mut |run| {
                    // SAFETY: the array is writable, and the operation has done with it.
                    unsafe { run.bytes_mut() }.iter_mut().for_each(|byte| *byte = (*byte).min(1));
                });
            }
        }
    }
}
