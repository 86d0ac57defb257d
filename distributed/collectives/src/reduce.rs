//! Combining the ranks' elements.

use std::fmt;
use std::mem::MaybeUninit;
use std::str::FromStr;

use ferrule_core::{Error, Result, StandardFloats};
use ferrule_ir::numeric::{FloatFormat, from_integer, to_integer};
use ferrule_ir::{ElementClass, ElementType};
use half::f16;
use half::slice::HalfFloatSliceExt;
use num_complex::Complex;

/// How the ranks' elements are combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReduceOp {
    /// Integers wrap. Of booleans, whether any is true.
    Sum,
    /// Integers wrap. Of booleans, whether all are true.
    Product,
    /// NaN wins, and -0 is below +0.
    Min,
    /// NaN wins, and +0 is above -0.
    Max,
    /// The sum divided by the number of ranks. Of integers, the exact mean rounded towards 0.
    Average,
    /// Bitwise, of integers and booleans.
    And,
    /// Bitwise, of integers and booleans.
    Or,
    /// Bitwise, of integers and booleans.
    Xor,
}

impl ReduceOp {
    pub(crate) const ALL: [Self; 8] = [
        Self::Sum,
        Self::Product,
        Self::Min,
        Self::Max,
        Self::Average,
        Self::And,
        Self::Or,
        Self::Xor,
    ];
    const NAMES: [&str; 8] = ["sum", "product", "min", "max", "average", "and", "or", "xor"];
}

impl fmt::Display for ReduceOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::NAMES[*self as usize])
    }
}

impl FromStr for ReduceOp {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::NAMES.iter().position(|each| *each == name);
        found.map(|at| Self::ALL[at]).ok_or_else(|| {
            let all = Self::NAMES.join(", ");
            Error::invalid_argument(format!("there is no reduction {name:?}; there are {all}"))
        })
    }
}

/// Writes `f(a[i], b[i])` over `len` bytes. The result may be in the place of either operand.
type Combine = unsafe fn(into: *mut u8, a: *const u8, b: *const u8, len: usize);

/// # Safety
/// All three must be valid for `len` bytes. Any bits must be a valid `T`.
#[inline(always)]
unsafe fn zip<T: Copy, const LANES: usize>(
    into: *mut u8,
    a: *const u8,
    b: *const u8,
    len: usize,
    f: impl Fn(T, T) -> T,
) {
    let (into, a, b, count) =
        (into.cast::<T>(), a.cast::<T>(), b.cast::<T>(), len / size_of::<T>());
    let whole = count - count % LANES;
    // SAFETY: every position is below `count`. Reading a whole group before writing it lets the
    // compiler use vectors although the pointers may be equal.
    unsafe {
        for at in (0..whole).step_by(LANES) {
            let mut group = a.add(at).cast::<[T; LANES]>().read_unaligned();
            let other = b.add(at).cast::<[T; LANES]>().read_unaligned();
            for lane in 0..LANES {
                group[lane] = f(group[lane], other[lane]);
            }
            into.add(at).cast::<[T; LANES]>().write_unaligned(group);
        }
        for at in whole..count {
            into.add(at).write_unaligned(f(a.add(at).read_unaligned(), b.add(at).read_unaligned()));
        }
    }
}

/// A [`Combine`] in the widest vectors that help.
macro_rules! combine {
    ($type:ty, $f:expr) => {{
        #[inline(always)]
        unsafe fn portable(into: *mut u8, a: *const u8, b: *const u8, len: usize) {
            // SAFETY: the caller vouches for the pointers, and the type is a plain number.
            unsafe { zip::<$type, { 64 / size_of::<$type>() }>(into, a, b, len, $f) }
        }
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx2")]
        unsafe fn wide(into: *mut u8, a: *const u8, b: *const u8, len: usize) {
            // SAFETY: as above.
            unsafe { portable(into, a, b, len) }
        }
        match () {
            #[cfg(target_arch = "x86_64")]
            () if is_x86_feature_detected!("avx2") => wide as Combine,
            () => portable as Combine,
        }
    }};
}

macro_rules! integers {
    ($op:expr, $is_signed:expr, $unsigned:ty, $signed:ty) => {
        match ($op, $is_signed) {
            (ReduceOp::Sum | ReduceOp::Average, _) => {
                combine!($unsigned, <$unsigned>::wrapping_add)
            }
            (ReduceOp::Product, _) => combine!($unsigned, <$unsigned>::wrapping_mul),
            (ReduceOp::Min, false) => combine!($unsigned, Ord::min),
            (ReduceOp::Max, false) => combine!($unsigned, Ord::max),
            (ReduceOp::Min, true) => combine!($signed, Ord::min),
            (ReduceOp::Max, true) => combine!($signed, Ord::max),
            (ReduceOp::And, _) => combine!(u8, |a, b| a & b),
            (ReduceOp::Or, _) => combine!(u8, |a, b| a | b),
            (ReduceOp::Xor, _) => combine!(u8, |a, b| a ^ b),
        }
    };
}

macro_rules! floats {
    ($op:expr, $float:ty) => {
        match $op {
            ReduceOp::Product => combine!($float, |a, b| a * b),
            // The two picks differ only between zeros, and where one is NaN.
            ReduceOp::Min => combine!($float, |a, b| {
                let (x, y) = (if a < b { a } else { b }, if b < a { b } else { a });
                let least = <$float>::from_bits(x.to_bits() | y.to_bits());
                if least.is_nan() { <$float>::NAN } else { least }
            }),
            ReduceOp::Max => combine!($float, |a, b| {
                let (x, y) = (if a > b { a } else { b }, if b > a { b } else { a });
                let most = <$float>::from_bits(x.to_bits() & y.to_bits());
                if a.is_nan() | b.is_nan() { <$float>::NAN } else { most }
            }),
            _ => combine!($float, |a, b| a + b),
        }
    };
}

/// Elements in a block. Partial results stay in the first-level cache.
const BLOCK: usize = 512;

#[derive(Clone, Copy)]
enum Method {
    /// In the element type itself.
    Direct(Combine),
    /// In `f32`, with one rounding at the end.
    Widened(Combine),
    /// In `i128`, one element at a time: averages, and integers narrower than a byte.
    Exact,
}

/// A reduction of one element type.
#[derive(Clone, Copy)]
pub(crate) struct Reducer {
    element: ElementType,
    result: ElementType,
    op: ReduceOp,
    method: Method,
    /// What an average is divided by.
    ranks: usize,
}

/// A reduction in several steps, between which narrow floats stay wide.
#[derive(Clone, Copy)]
pub(crate) struct Stages {
    /// From elements to partial results.
    pub(crate) first: Reducer,
    pub(crate) middle: Reducer,
    /// From two or more partial results to elements.
    pub(crate) last: Reducer,
}

impl Reducer {
    pub(crate) fn new(element: ElementType, op: ReduceOp, ranks: usize) -> Result<Self> {
        use ElementClass as Class;
        use Method::{Direct, Exact, Widened};
        use ReduceOp::{And, Average, Max, Min, Or, Product, Sum, Xor};
        let is_signed = element.class() == Class::Signed;
        let method = match (element.class(), op, element.real_part().bits()) {
            (Class::Float | Class::Complex, And | Or | Xor, _)
            | (Class::Complex, Min | Max, _)
            | (Class::Pred, Average, _) => {
                return Err(Error::invalid_argument(format!(
                    "the reduction \"{op}\" is not defined for {element}"
                )));
            }
            (Class::Pred, Sum | Max | Or, _) => Direct(combine!(u8, |a, b| (a | b).min(1))),
            (Class::Pred, Product | Min | And, _) => Direct(combine!(u8, |a, b| a.min(b).min(1))),
            (Class::Pred, Xor, _) => Direct(combine!(u8, |a, b| a.min(1) ^ b.min(1))),
            (Class::Complex, Product, 32) => Direct(combine!(Complex<f32>, |a, b| a * b)),
            (Class::Complex, Product, _) => Direct(combine!(Complex<f64>, |a, b| a * b)),
            (Class::Float | Class::Complex, _, 64) => Direct(floats!(op, f64)),
            (Class::Float | Class::Complex, _, bits) => {
                (if bits == 32 { Direct } else { Widened })(floats!(op, f32))
            }
            (_, Average, _) | (_, _, ..8) => Exact,
            (_, _, 8) => Direct(integers!(op, is_signed, u8, i8)),
            (_, _, 16) => Direct(integers!(op, is_signed, u16, i16)),
            (_, _, 32) => Direct(integers!(op, is_signed, u32, i32)),
            (_, _, _) => Direct(integers!(op, is_signed, u64, i64)),
        };
        Ok(Self { element, result: element, op, method, ranks })
    }

    /// The "or" of bytes.
    pub(crate) fn union() -> Self {
        Self::new(ElementType::U8, ReduceOp::Or, 1).expect("bytes have an \"or\"")
    }

    /// None if partial results would not fit an element type.
    pub(crate) fn stages(self) -> Option<Stages> {
        let (partial, combine) = match self.method {
            Method::Direct(combine) => (self.element, combine),
            Method::Widened(combine) => (ElementType::F32, combine),
            Method::Exact => return None,
        };
        let op = if self.op == ReduceOp::Average { ReduceOp::Sum } else { self.op };
        let first = Self { result: partial, op, ..self };
        let middle = Self { element: partial, method: Method::Direct(combine), ..first };
        Some(Stages { first, middle, last: Self { element: partial, ..self } })
    }

    /// The bytes that come of `len` bytes of each source.
    pub(crate) fn result_len(&self, len: usize) -> usize {
        len / self.element.size() * self.result.size()
    }

    pub(crate) fn element_size(&self) -> usize {
        self.element.size()
    }

    /// Combines `len` bytes of each source, from the first to the last.
    ///
    /// # Safety
    /// The sources must be valid for `len` bytes of whole elements, and `into` for as many results.
    /// It may equal a source of its own type, but must not otherwise overlap one.
    pub(crate) unsafe fn fold(&self, into: *mut u8, sources: &[*const u8], len: usize) {
        let (step, _floats) = (BLOCK * self.element.size(), StandardFloats::enter());
        for at in (0..len).step_by(step) {
            let (into, len) = (into.wrapping_add(self.result_len(at)), step.min(len - at));
            let sources = sources.iter().map(|source| source.wrapping_add(at));
            // SAFETY: this is one block of what the caller vouches for.
            unsafe {
                match self.method {
                    Method::Direct(combine) => self.fold_direct(combine, into, sources, len),
                    Method::Widened(combine) => self.fold_widened(combine, into, sources, len),
                    Method::Exact => self.fold_exact(into, sources, len),
                }
            }
        }
    }

    /// # Safety
    /// As for [`fold`](Self::fold), with one block at most. So for the two below.
    unsafe fn fold_direct(
        &self,
        combine: Combine,
        into: *mut u8,
        sources: impl Sources,
        len: usize,
    ) {
        let mut partial = MaybeUninit::<[u128; BLOCK]>::uninit();
        let (mut rest, count) = (sources.clone(), sources.len());
        let Some(mut so_far) = rest.next() else { return };
        // SAFETY: `partial` has room for a block, and is written before it is read.
        unsafe {
            if count == 1 {
                return into.copy_from(so_far, len);
            }
            while let Some(source) = rest.next() {
                let target = if rest.len() == 0 { into } else { partial.as_mut_ptr().cast() };
                combine(target, so_far, source, len);
                so_far = target;
            }
            match (self.op, self.element.real_part()) {
                (ReduceOp::Average, ElementType::F32) => {
                    zip::<f32, 16>(into, into, into, len, |sum, _| sum / self.ranks as f32);
                }
                (ReduceOp::Average, _) => {
                    zip::<f64, 8>(into, into, into, len, |sum, _| sum / self.ranks as f64);
                }
                _ => {}
            }
        }
    }

    unsafe fn fold_widened(
        &self,
        combine: Combine,
        into: *mut u8,
        sources: impl Sources,
        len: usize,
    ) {
        let (mut total, mut next) = ([0.0_f32; BLOCK], [0.0_f32; BLOCK]);
        let (count, ranks) = (len / self.element.size(), self.ranks as f32);
        let (total, next) = (&mut total[..count], &mut next[..count]);
        for (rank, source) in sources.enumerate() {
            // SAFETY: the source has `len` bytes, and both blocks `count` floats.
            unsafe {
                let source = std::slice::from_raw_parts(source, len);
                widen(self.element, source, if rank == 0 { total } else { next });
                if rank > 0 {
                    let total = total.as_mut_ptr().cast();
                    combine(total, total, next.as_ptr().cast(), size_of_val(next));
                }
            }
        }
        if self.op == ReduceOp::Average {
            total.iter_mut().for_each(|sum| *sum /= ranks);
        }
        // SAFETY: the sources have been read, so nothing else refers to these bytes.
        let into = unsafe { std::slice::from_raw_parts_mut(into, self.result_len(len)) };
        narrow(self.result, total, into);
    }

    unsafe fn fold_exact(&self, into: *mut u8, sources: impl Sources, len: usize) {
        let size = self.element.size();
        for at in (0..len).step_by(size) {
            let values = sources.clone().map(|source| {
                let mut bits = [0; 8];
                // SAFETY: the element is within the source, and an integer has 8 bytes at most.
                unsafe { source.add(at).copy_to_nonoverlapping(bits.as_mut_ptr(), size) };
                to_integer(self.element, u64::from_le_bytes(bits))
            });
            let total = values.reduce(|a, b| match self.op {
                ReduceOp::Sum | ReduceOp::Average => a + b,
                ReduceOp::Product => a.wrapping_mul(b),
                ReduceOp::Min => a.min(b),
                ReduceOp::Max => a.max(b),
                ReduceOp::And => a & b,
                ReduceOp::Or => a | b,
                ReduceOp::Xor => a ^ b,
            });
            let divisor = if self.op == ReduceOp::Average { self.ranks } else { 1 };
            let bits = from_integer(self.element, total.unwrap_or(0) / divisor as i128);
            // SAFETY: as above.
            unsafe { into.add(at).copy_from_nonoverlapping(bits.to_le_bytes().as_ptr(), size) };
        }
    }
}

trait Sources: ExactSizeIterator<Item = *const u8> + Clone {}
impl<T: ExactSizeIterator<Item = *const u8> + Clone> Sources for T {}

fn format_of(element: ElementType) -> FloatFormat {
    FloatFormat::of(element).expect("only floats are widened")
}

fn widen(element: ElementType, bytes: &[u8], wide: &mut [f32]) {
    let pairs = bytes.as_chunks().0.iter().map(|&pair| u16::from_le_bytes(pair));
    match element {
        ElementType::F32 => {
            let words = bytes.as_chunks().0;
            wide.iter_mut().zip(words).for_each(|(x, &word)| *x = f32::from_le_bytes(word));
        }
        ElementType::BF16 => {
            wide.iter_mut()
                .zip(pairs)
                .for_each(|(x, bits)| *x = f32::from_bits(u32::from(bits) << 16));
        }
        ElementType::F16 => {
            let mut aligned = [f16::ZERO; BLOCK];
            aligned.iter_mut().zip(pairs).for_each(|(x, bits)| *x = f16::from_bits(bits));
            aligned[..wide.len()].convert_to_f32_slice(wide);
        }
        _ => {
            let format = format_of(element);
            wide.iter_mut()
                .zip(bytes)
                .for_each(|(x, &bits)| *x = format.decode(bits.into()) as f32);
        }
    }
}

fn narrow(element: ElementType, wide: &[f32], bytes: &mut [u8]) {
    match element {
        ElementType::F32 => {
            let words = bytes.as_chunks_mut().0.iter_mut();
            words.zip(wide).for_each(|(word, x)| *word = x.to_le_bytes());
        }
        ElementType::BF16 => {
            for (pair, x) in bytes.as_chunks_mut().0.iter_mut().zip(wide) {
                let bits = x.to_bits();
                let to_even = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
                let rounded = if x.is_nan() { bits | 0x40_0000 } else { to_even };
                *pair = ((rounded >> 16) as u16).to_le_bytes();
            }
        }
        ElementType::F16 => {
            let mut aligned = [f16::ZERO; BLOCK];
            aligned[..wide.len()].convert_from_f32_slice(wide);
            let pairs = bytes.as_chunks_mut().0.iter_mut();
            pairs.zip(&aligned).for_each(|(pair, x)| *pair = x.to_le_bytes());
        }
        _ => {
            let format = format_of(element);
            bytes.iter_mut().zip(wide).for_each(|(bits, &x)| *bits = format.encode(x.into()) as u8);
        }
    }
}
