//! Tensors, and walks over their indices.

use std::rc::Rc;

use ferrule_core::{Cancel, Error, Result};
use ferrule_ir::{Dims, ElementType, Literal, Shape};

use crate::scalar::{Bits, Number};

/// A tensor whose elements have no stray bits. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Array {
    pub shape: Shape,
    data: Data,
}

#[derive(Clone, Debug)]
enum Data {
    /// One element that stands for all, so that code on scalars allocates nothing.
    Splat(Bits),
    Dense(Rc<Vec<u8>>),
}

impl Array {
    pub fn splat(shape: &Shape, bits: Bits) -> Self {
        Self { shape: shape.clone(), data: Data::Splat(bits) }
    }

    /// Computes each element from its row-major position and its index.
    pub fn build(
        shape: &Shape,
        cancel: &Cancel,
        mut element: impl FnMut(usize, &[usize]) -> Result<Bits>,
    ) -> Result<Self> {
        if shape.rank() == 0 {
            return Ok(Self::splat(shape, element(0, &[])?));
        }
        let mut array = ArrayMut::zeros(shape)?;
        for_each_index(shape.dims(), cancel, |position, index| {
            array.set(position, element(position, index)?);
            Ok(())
        })?;
        Ok(array.finish())
    }

    /// Copies every element, or one that stands for all.
    pub fn from_bytes(shape: &Shape, bytes: &[u8]) -> Result<Self> {
        let element = shape.element();
        let clean = |position| match load(bytes, element.size(), position) {
            bits if element == ElementType::Pred => Bits::from(bits != 0),
            bits => bits & Bits::MAX >> (Bits::BITS - element.bits()),
        };
        if bytes.len() == element.size() {
            return Ok(Self::splat(shape, clean(0)));
        }
        let mut array = ArrayMut::zeros(shape)?;
        (0..shape.element_count()).for_each(|position| array.set(position, clean(position)));
        Ok(array.finish())
    }

    pub fn from_literal(literal: &Literal) -> Result<Self> {
        Self::from_bytes(literal.shape(), literal.bytes())
    }

    /// Fills `bytes`, which has room for every element.
    pub fn write_to(&self, bytes: &mut [u8]) {
        let size = self.element().size();
        match &self.data {
            Data::Dense(dense) => bytes.copy_from_slice(dense),
            Data::Splat(bits) => (0..bytes.len() / size).for_each(|i| store(bytes, size, i, *bits)),
        }
    }

    pub fn copy(&self) -> Result<ArrayMut> {
        let mut copy = ArrayMut::zeros(&self.shape)?;
        self.write_to(&mut copy.bytes);
        Ok(copy)
    }

    /// The same elements in another shape of the same size.
    pub fn reshape(&self, shape: &Shape) -> Self {
        Self { shape: shape.clone(), data: self.data.clone() }
    }

    pub fn element(&self) -> ElementType {
        self.shape.element()
    }

    pub fn dims(&self) -> &[usize] {
        self.shape.dims()
    }

    /// The element at a row-major position. A scalar has its one element at every position.
    pub fn get(&self, position: usize) -> Bits {
        match &self.data {
            Data::Splat(bits) => *bits,
            Data::Dense(bytes) => load(bytes, self.element().size(), position),
        }
    }

    pub fn at(&self, index: &[usize]) -> Bits {
        self.get(position_of(self.dims(), index))
    }

    pub fn number(&self, position: usize) -> Number {
        Number::decode(self.element(), self.get(position))
    }
}

/// A tensor that is being filled.
pub struct ArrayMut {
    pub shape: Shape,
    pub bytes: Vec<u8>,
}

impl ArrayMut {
    pub fn zeros(shape: &Shape) -> Result<Self> {
        Ok(Self { shape: shape.clone(), bytes: filled(shape.byte_size(), 0)? })
    }

    pub fn get(&self, position: usize) -> Bits {
        load(&self.bytes, self.shape.element().size(), position)
    }

    pub fn set(&mut self, position: usize, bits: Bits) {
        store(&mut self.bytes, self.shape.element().size(), position, bits);
    }

    pub fn finish(self) -> Array {
        if self.shape.element_count() == 1 {
            return Array::splat(&self.shape, self.get(0));
        }
        Array { shape: self.shape, data: Data::Dense(Rc::new(self.bytes)) }
    }
}

fn load(bytes: &[u8], size: usize, position: usize) -> Bits {
    let mut wide = [0; 16];
    wide[..size].copy_from_slice(&bytes[position * size..][..size]);
    Bits::from_le_bytes(wide)
}

fn store(bytes: &mut [u8], size: usize, position: usize, bits: Bits) {
    bytes[position * size..][..size].copy_from_slice(&bits.to_le_bytes()[..size]);
}

/// `vec![value; len]`, but running out of memory is an error.
pub fn filled<T: Clone>(len: usize, value: T) -> Result<Vec<T>> {
    let mut vector = Vec::new();
    vector.try_reserve_exact(len).map_err(|_| {
        let bytes = len.saturating_mul(size_of::<T>());
        Error::resource_exhausted(format!("the interpreter could not allocate {bytes} bytes"))
    })?;
    vector.resize(len, value);
    Ok(vector)
}

/// The row-major position of an index.
pub fn position_of(dims: &[usize], index: &[usize]) -> usize {
    dims.iter().zip(index).fold(0, |position, (size, i)| position * size + i)
}

/// Visits each row-major position with its index, in order.
pub fn for_each_index(
    dims: &[usize],
    cancel: &Cancel,
    mut visit: impl FnMut(usize, &[usize]) -> Result<()>,
) -> Result<()> {
    if dims.contains(&0) {
        return Ok(());
    }
    let mut index = zero_index(dims.len());
    for position in 0.. {
        cancel.check()?;
        visit(position, &index)?;
        let Some(axis) = (0..dims.len()).rfind(|&axis| index[axis] + 1 < dims[axis]) else { break };
        index[axis] += 1;
        index[axis + 1..].fill(0);
    }
    Ok(())
}

pub fn zero_index(rank: usize) -> Dims {
    Dims::from_elem(0, rank)
}

/// The axes that are in none of the lists, in order.
pub fn other_axes(rank: usize, lists: &[&[usize]]) -> Dims {
    (0..rank).filter(|axis| !lists.iter().any(|list| list.contains(axis))).collect()
}

/// The entries of `values` at `axes`.
pub fn pick(values: &[usize], axes: &[usize]) -> Dims {
    axes.iter().map(|&axis| values[axis]).collect()
}

/// Sets the entries of `index` at `axes` to the first of `values`.
pub fn place(index: &mut [usize], axes: &[usize], values: &[usize]) {
    axes.iter().zip(values).for_each(|(&axis, &value)| index[axis] = value);
}
