//! Host memory for tensors that pass between us and a plugin.

use ferrule_core::backend::Memory;
use ferrule_core::{Error, HostArray, Result};
use ferrule_ir::Shape;

/// A dense tensor, aligned for any element.
pub struct Block {
    pub shape: Shape,
    words: Vec<u128>,
}

impl Block {
    pub fn zeroed(shape: &Shape) -> Result<Self> {
        let (bytes, mut words) = (shape.byte_size(), Vec::new());
        words.try_reserve_exact(bytes.div_ceil(16)).map_err(|_| {
            Error::resource_exhausted(format!("the host could not allocate {bytes} bytes"))
        })?;
        words.resize(bytes.div_ceil(16), 0);
        Ok(Self { shape: shape.clone(), words })
    }

    pub fn copy_of(array: &HostArray<'_>) -> Result<Self> {
        let mut block = Self::zeroed(array.shape())?;
        // SAFETY: the block is new, and has the array's shape.
        unsafe { array.copy_to(block.bytes_mut().as_mut_ptr()) };
        Ok(block)
    }

    pub fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.shape.byte_size()]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.words)[..self.shape.byte_size()]
    }

    /// Clears the bits above those of a narrow element, which a plugin may fill with its sign.
    pub fn trim(&mut self) {
        if let bits @ 2..8 = self.shape.element().bits() {
            self.bytes_mut().iter_mut().for_each(|byte| *byte &= (1 << bits) - 1);
        }
    }
}

impl Memory for Block {
    fn address(&self) -> Option<*const u8> {
        Some(self.words.as_ptr().cast())
    }

    fn is_borrowed(&self) -> bool {
        false
    }
}
