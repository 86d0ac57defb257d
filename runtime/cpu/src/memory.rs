//! Finding a plan's buffers during a run.

use ferrule_core::host::Frame;
use ferrule_ir::numeric::to_integer;
use ferrule_ir::{ElementType, Literal};

/// What an offset is measured from.
#[derive(Clone, Copy, Debug)]
pub enum Base {
    Parameter(usize),
    Result(usize),
    Temp,
    /// The program's constant at this position.
    Constant(usize),
    /// The thread's scratch, where only the rows that the group at this depth has in hand exist.
    Local {
        depth: usize,
        row_bytes: usize,
    },
    /// Nothing: the offset is a number, not an address.
    Zero,
}

/// An address that no data decides.
#[derive(Clone, Copy, Debug)]
pub struct Fixed {
    pub base: Base,
    pub offset: isize,
}

/// A [`Shift`](ferrule_compiler::plan::Shift) whose index has been placed.
#[derive(Clone, Copy, Debug)]
pub struct Shift {
    pub index: Fixed,
    pub element: ElementType,
    pub max: usize,
    pub stride: isize,
}

/// An address, which may depend on the indices of dynamic slices.
#[derive(Clone, Debug)]
pub struct Place {
    pub fixed: Fixed,
    pub shifts: Box<[Shift]>,
}

/// A constant tensor with every element stored.
pub enum Constant {
    Literal(Literal),
    /// A splat, in words that keep any element aligned.
    Repeated(Box<[u128]>),
}

impl Constant {
    pub fn new(literal: &Literal) -> Self {
        if !literal.is_splat() {
            return Self::Literal(literal.clone());
        }
        let element = literal.bytes();
        let word = u128::from_ne_bytes(std::array::from_fn(|i| element[i % element.len()]));
        Self::Repeated(vec![word; literal.shape().byte_size().div_ceil(size_of::<u128>())].into())
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Literal(literal) => literal.bytes(),
            Self::Repeated(words) => bytemuck::cast_slice(words),
        }
    }
}

/// The memory of one run, as one thread sees it.
#[derive(Clone, Copy)]
pub struct Memory<'a> {
    parameters: &'a [*const u8],
    results: &'a [*mut u8],
    temp: *mut u8,
    constants: &'a [Constant],
    locals: *mut u8,
    /// For a group and for one within it.
    first_rows: [usize; 2],
}

impl<'a> Memory<'a> {
    pub fn new(frame: &Frame<'a>, constants: &'a [Constant]) -> Self {
        let Frame { parameters, results, temp, .. } = *frame;
        Self {
            parameters,
            results,
            temp,
            constants,
            locals: std::ptr::null_mut(),
            first_rows: [0; 2],
        }
    }

    /// The view from a thread whose scratch is `locals`, with a block of rows in hand.
    pub fn with_rows(mut self, locals: *mut u8, depth: usize, first_row: usize) -> Self {
        self.first_rows[depth] = first_row;
        Self { locals, ..self }
    }

    #[inline]
    pub fn fixed(&self, Fixed { base, offset }: Fixed) -> *mut u8 {
        let start = match base {
            Base::Parameter(position) => self.parameters[position].cast_mut(),
            Base::Result(position) => self.results[position],
            Base::Temp => self.temp,
            Base::Constant(position) => self.constants[position].bytes().as_ptr().cast_mut(),
            Base::Local { depth, row_bytes } => {
                self.locals.wrapping_sub(self.first_rows[depth] * row_bytes)
            }
            Base::Zero => std::ptr::null_mut(),
        };
        start.wrapping_offset(offset)
    }

    /// # Safety
    /// The steps that write the place's indices must have run.
    #[inline]
    pub unsafe fn locate(&self, place: &Place) -> *mut u8 {
        let mut address = self.fixed(place.fixed);
        for shift in &place.shifts {
            // SAFETY: the plan put one element of this type there.
            let index = unsafe { read_index(self.fixed(shift.index), shift.element) };
            address =
                address.wrapping_offset(index.clamp(0, shift.max as i128) as isize * shift.stride);
        }
        address
    }
}

/// # Safety
/// `address` must hold an `element`.
#[inline]
unsafe fn read_index(address: *const u8, element: ElementType) -> i128 {
    // SAFETY: the caller's promise.
    unsafe {
        match element {
            ElementType::S32 => address.cast::<i32>().read().into(),
            ElementType::S64 => address.cast::<i64>().read().into(),
            _ => {
                let mut bits = [0; 8];
                address.copy_to_nonoverlapping(bits.as_mut_ptr(), element.size());
                to_integer(element, u64::from_le_bytes(bits))
            }
        }
    }
}
