//! The types of values.

use std::fmt;

use smallvec::SmallVec;

use crate::ElementType;

/// A short list of sizes or of axis numbers.
pub type Dims = SmallVec<[usize; 4]>;

/// The size of an axis that is unknown until the program is specialized.
pub const DYNAMIC: usize = usize::MAX;

/// The type of a tensor. In memory it is dense and row-major.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    element: ElementType,
    dims: Dims,
}

/// `SmallVec`'s own `clone` goes element by element, and shapes are cloned everywhere.
impl Clone for Shape {
    #[inline]
    fn clone(&self) -> Self {
        Self { element: self.element, dims: Dims::from_slice(&self.dims) }
    }
}

impl Shape {
    /// A tensor type with these sizes, the outermost first.
    pub fn new(element: ElementType, dims: &[usize]) -> Self {
        Self { element, dims: Dims::from_slice(dims) }
    }

    /// The type of a tensor with no axes.
    pub fn scalar(element: ElementType) -> Self {
        Self::new(element, &[])
    }

    /// The type of the elements.
    pub fn element(&self) -> ElementType {
        self.element
    }

    /// The size of each axis.
    pub fn dims(&self) -> &[usize] {
        &self.dims
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.dims.len()
    }

    /// Whether every size is known.
    pub fn is_static(&self) -> bool {
        !self.dims.contains(&DYNAMIC)
    }

    /// The number of elements, or `usize::MAX` if there are more.
    pub fn element_count(&self) -> usize {
        self.dims.iter().fold(1, |count, &size| count.saturating_mul(size))
    }

    /// The bytes that the tensor takes in memory, or `usize::MAX` if there are more.
    pub fn byte_size(&self) -> usize {
        self.element_count().saturating_mul(self.element.size())
    }

    /// The distance between neighbours along each axis, in elements.
    pub fn strides(&self) -> Vec<usize> {
        let mut strides = vec![1_usize; self.rank()];
        for axis in (1..self.rank()).rev() {
            strides[axis - 1] = strides[axis].saturating_mul(self.dims[axis]);
        }
        strides
    }

    /// The same sizes with another element type.
    pub fn with_element(&self, element: ElementType) -> Self {
        Self::new(element, &self.dims)
    }

    /// The same element type with other sizes.
    pub fn with_dims(&self, dims: &[usize]) -> Self {
        Self::new(self.element, dims)
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("tensor<")?;
        for &size in &self.dims {
            if size == DYNAMIC { f.write_str("?x")? } else { write!(f, "{size}x")? }
        }
        write!(f, "{}>", self.element)
    }
}

/// The type of a value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Type {
    /// An array.
    Tensor(Shape),
    /// No data: it orders effects.
    Token,
    /// Several values as one.
    Tuple(Vec<Type>),
}

/// A short list of types.
pub type Types = SmallVec<[Type; 1]>;

impl Type {
    /// The shape, if this is a tensor.
    pub fn as_tensor(&self) -> Option<&Shape> {
        match self {
            Self::Tensor(shape) => Some(shape),
            Self::Token | Self::Tuple(_) => None,
        }
    }

    /// Whether every size is known.
    pub fn is_static(&self) -> bool {
        match self {
            Self::Tensor(shape) => shape.is_static(),
            Self::Token => true,
            Self::Tuple(members) => members.iter().all(Self::is_static),
        }
    }

    /// Whether a value could have both types.
    pub fn is_compatible(&self, other: &Self) -> bool {
        self == other || self.refine(other).is_some()
    }

    /// Whether every value of this type has the other too.
    pub(crate) fn implies(&self, other: &Self) -> bool {
        self == other || self.refine(other).as_ref() == Some(self)
    }

    /// The type with the known sizes of both, unless they disagree.
    pub fn refine(&self, other: &Self) -> Option<Self> {
        match (self, other) {
            (Self::Tensor(a), Self::Tensor(b)) if a.element == b.element => {
                Some(a.with_dims(&refine_dims(&a.dims, &b.dims)?).into())
            }
            (Self::Token, Self::Token) => Some(Self::Token),
            (Self::Tuple(a), Self::Tuple(b)) if a.len() == b.len() => {
                a.iter().zip(b).map(|(a, b)| a.refine(b)).collect::<Option<_>>().map(Self::Tuple)
            }
            _ => None,
        }
    }
}

/// The known one of two sizes, unless they disagree.
pub(crate) fn refine_size(a: usize, b: usize) -> Option<usize> {
    (a == b || a == DYNAMIC || b == DYNAMIC).then(|| a.min(b))
}

/// The known sizes of both lists, unless they disagree.
pub(crate) fn refine_dims(a: &[usize], b: &[usize]) -> Option<Dims> {
    if a.len() != b.len() {
        return None;
    }
    a.iter().zip(b).map(|(&a, &b)| refine_size(a, b)).collect()
}

impl From<Shape> for Type {
    fn from(shape: Shape) -> Self {
        Self::Tensor(shape)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tensor(shape) => shape.fmt(f),
            Self::Token => f.write_str("!stablehlo.token"),
            Self::Tuple(members) => {
                let members: Vec<_> = members.iter().map(Self::to_string).collect();
                write!(f, "tuple<{}>", members.join(", "))
            }
        }
    }
}
