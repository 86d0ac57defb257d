//! Kernels for the ops that are not nests. Each file adds its methods to the
//! [`Compiler`](crate::compile::Compiler).

mod convolution;
mod fft;
mod fold;
mod gather;
mod library;
mod linalg;
mod product;
mod random;
mod scan;
mod scatter;
mod sort;
mod window;

use crate::c::position;

/// A tensor as lines along one axis: `[outer, length, inner]`.
#[derive(Clone, Copy)]
struct Lines {
    outer: usize,
    length: usize,
    inner: usize,
}

impl Lines {
    fn along(dims: &[usize], axis: usize) -> Self {
        let (outer, inner) = (dims[..axis].iter().product(), dims[axis + 1..].iter().product());
        Self { outer, length: dims[axis], inner }
    }

    /// `count` lines, one after another.
    fn rows(count: usize, length: usize) -> Self {
        Self { outer: count, length, inner: 1 }
    }

    fn count(self) -> usize {
        self.outer * self.inner
    }

    fn dims(self) -> [usize; 3] {
        [self.outer, self.length, self.inner]
    }

    fn with_length(self, length: usize) -> Self {
        Self { length, ..self }
    }

    /// The position of an element of a line.
    fn at(self, line: &str, element: &str) -> String {
        let Self { outer, length, inner } = self;
        let start = position(line, [(outer, (length * inner) as isize), (inner, 1)]);
        format!("{start} + ({element}) * {inner}")
    }
}
