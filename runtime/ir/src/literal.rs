//! Constant tensors.

use std::sync::Arc;

use crate::Shape;

/// A constant tensor, cheap to clone. Literals are equal when their bits are.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Literal {
    shape: Shape,
    /// Wide words keep the bytes aligned for every element type.
    words: Arc<[u128]>,
    byte_count: usize,
}

impl Literal {
    /// Takes either every element, in row-major order, or one element that stands for all.
    ///
    /// # Panics
    /// If `bytes` has any other length.
    pub fn new(shape: Shape, bytes: &[u8]) -> Self {
        let size = shape.element().size();
        assert!(bytes.len() == size || bytes.len() == shape.byte_size(), "bytes must fit {shape}");
        let uniform = bytes.len() > size && bytes[size..] == bytes[..bytes.len() - size];
        let bytes = if uniform { &bytes[..size] } else { bytes };
        let mut words: Arc<[u128]> = std::iter::repeat_n(0, bytes.len().div_ceil(16)).collect();
        let storage = Arc::get_mut(&mut words).expect("nothing else has seen these words");
        bytemuck::cast_slice_mut(storage)[..bytes.len()].copy_from_slice(bytes);
        Self { shape, words, byte_count: bytes.len() }
    }

    /// The tensor's type.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// Whether all elements are the same, and so only one is stored.
    pub fn is_splat(&self) -> bool {
        self.byte_count == self.shape.element().size()
    }

    /// The stored elements: one for a splat, otherwise all.
    pub fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.byte_count]
    }

    /// The bytes of the element at a row-major position.
    pub fn element_bytes(&self, position: usize) -> &[u8] {
        let size = self.shape.element().size();
        let start = if self.is_splat() { 0 } else { position * size };
        &self.bytes()[start..start + size]
    }
}
