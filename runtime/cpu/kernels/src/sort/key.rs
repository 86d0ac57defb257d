//! Keys as unsigned 32-bit words.

use ferrule_cpu_base::Isa;
use ferrule_ir::numeric::{FloatFormat, to_f64, to_integer};
use ferrule_ir::{ElementClass, ElementType};

use super::comparator::Key;
use crate::support::vector::vectorized;

const SIGN: u64 = 1 << 63;

/// The map from a key's bits, at the top of a `u64`, to an integer in the same order.
#[derive(Clone, Copy)]
struct Code {
    /// The bits that count as zero: -0, or else zero itself.
    other_zero: u64,
    /// Magnitudes above this are all one NaN.
    infinity: u64,
    /// What to invert in negative numbers: the magnitude of a float.
    if_negative: u64,
    /// What to invert in all.
    always: u64,
}

/// Defines the map for a key, or for the top of one, that is as wide as `$unsigned`.
macro_rules! encoder {
    ($name:ident, $unsigned:ty, $signed:ty) => {
        #[inline(always)]
        fn $name(self, bits: $unsigned) -> $unsigned {
            let top = |field: u64| (field >> (64 - <$unsigned>::BITS)) as $unsigned;
            let nan = (bits & top(!SIGN)) as $signed > top(self.infinity) as $signed;
            let bits = if bits == top(self.other_zero) { 0 } else { bits };
            let bits = if nan { top(!SIGN) } else { bits };
            let negative = (bits as $signed >> (<$unsigned>::BITS - 1)) as $unsigned;
            bits ^ (negative & top(self.if_negative)) ^ top(self.always)
        }
    };
}

impl Code {
    fn new(key: &Key, element: ElementType) -> Self {
        let format = FloatFormat::of(element);
        let infinity = format.map(|format| (format.max_finite() + 1) << (64 - element.bits()));
        let bias = if element.class() == ElementClass::Unsigned { 0 } else { SIGN };
        Self {
            other_zero: if key.canonical { SIGN } else { 0 },
            infinity: infinity.filter(|_| key.canonical).unwrap_or(!SIGN),
            if_negative: if element.is_float() { !SIGN } else { 0 },
            always: if key.descending { !bias } else { bias },
        }
    }

    encoder!(encode, u32, i32);
    encoder!(encode_wide, u64, i64);

    /// Undoes `encode`, but for the sign of a zero and the bits of a NaN.
    #[inline(always)]
    fn decode(self, word: u32) -> u32 {
        let bits = word ^ (self.always >> 32) as u32;
        bits ^ ((bits as i32 >> 31) as u32 & (self.if_negative >> 32) as u32)
    }
}

enum Piece {
    /// A key of one byte, by table.
    Byte(Box<[u32; 256]>),
    Short,
    Whole,
    /// The 32 bits from this one up, of a key of 64.
    Half(u32),
}

/// A key of up to 32 bits, or one half of a wider one.
pub struct Word {
    operand: usize,
    /// The keys that each element has room for, and which of those this is.
    parts: usize,
    part: usize,
    piece: Piece,
    code: Code,
}

impl Word {
    /// Appends the words of a key of an operand of type `element`.
    pub fn extend(words: &mut Vec<Self>, key: &Key, element: ElementType) {
        let word = |piece| Self {
            operand: key.operand,
            parts: element.size() / key.element.size(),
            part: key.imaginary.into(),
            piece,
            code: Code::new(key, key.element),
        };
        match key.element.size() {
            1 => words.push(word(Piece::Byte(byte_table(key)))),
            2 => words.push(word(Piece::Short)),
            4 => words.push(word(Piece::Whole)),
            _ => words.extend([word(Piece::Half(32)), word(Piece::Half(0))]),
        }
    }

    /// Whether [`restore`](Self::restore) can make the elements from their words.
    pub fn is_reversible(&self) -> bool {
        self.parts == 1 && matches!(self.piece, Piece::Short | Piece::Whole)
    }

    /// Calls `store(item, word)` for each item, with the word of the element at `position(index,
    /// item)`.
    ///
    /// # Safety
    /// Each position must lie within this word's operand.
    #[inline(always)]
    pub unsafe fn read<T>(
        &self,
        isa: Isa,
        operands: &[*const u8],
        items: &mut [T],
        position: impl Fn(usize, &T) -> usize,
        store: impl Fn(usize, &mut T, u32),
    ) {
        let (code, from, parts, part) = (self.code, operands[self.operand], self.parts, self.part);
        macro_rules! each {
            (|$at:ident| $word:expr) => {
                for (index, item) in items.iter_mut().enumerate() {
                    let $at = position(index, item);
                    // SAFETY: the caller vouches for the position, and the piece names the type.
                    store(index, item, unsafe { $word });
                }
            };
        }
        vectorized!(
            isa,
            match self.piece {
                Piece::Byte(ref table) => each!(|at| table[usize::from(*from.add(at))]),
                Piece::Short => {
                    each!(|at| code.encode(u32::from(*from.cast::<u16>().add(at)) << 16) & !0xffff);
                }
                Piece::Whole if parts == 1 => each!(|at| code.encode(*from.cast::<u32>().add(at))),
                Piece::Whole => each!(|at| code.encode(*from.cast::<u32>().add(2 * at + part))),
                Piece::Half(shift) => each!(|at| {
                    (code.encode_wide(*from.cast::<u64>().add(parts * at + part)) >> shift) as u32
                }),
            }
        );
    }

    /// Writes the elements of `words` from position `start` on. Returns whether any is one of the
    /// zeros or NaNs that share a word, which [`mend`](Self::mend) must then put right.
    ///
    /// # Safety
    /// The word must be reversible, and the result must have room.
    pub unsafe fn restore(&self, isa: Isa, words: &[u32], result: *mut u8, start: usize) -> bool {
        let (code, short) = (self.code, matches!(self.piece, Piece::Short));
        let [zero, nan] = self.shared_words();
        vectorized!(isa, {
            let mut shared = 0;
            for (at, &word) in words.iter().enumerate() {
                shared |= u32::from(word == zero) | u32::from(word == nan);
                // SAFETY: the caller vouches for the room.
                unsafe {
                    if short {
                        *result.cast::<u16>().add(start + at) = (code.decode(word) >> 16) as u16;
                    } else {
                        *result.cast::<u32>().add(start + at) = code.decode(word);
                    }
                }
            }
            shared != 0 && code.other_zero != 0
        })
    }

    fn shared_words(&self) -> [u32; 2] {
        let mask = if matches!(self.piece, Piece::Short) { !0xffff } else { !0 };
        [0, !0].map(|bits| self.code.encode(bits) & mask)
    }

    /// Gives the zeros and NaNs of a sorted row the bits that they have in the operand, in order.
    ///
    /// # Safety
    /// `words` must be the sorted words of the row at `start`, which both tensors hold.
    pub unsafe fn mend(&self, words: &[u32], operand: *const u8, result: *mut u8, start: usize) {
        let short = matches!(self.piece, Piece::Short);
        let size = if short { 2 } else { 4 };
        let mut next =
            self.shared_words().map(|shared| words.partition_point(|&word| word < shared));
        for at in start..start + words.len() {
            // SAFETY: the row has one sorted word, and so one place, for each zero and NaN.
            unsafe {
                let from = operand.add(at * size);
                let bits = if short { u32::from(*from.cast::<u16>()) << 16 } else { *from.cast() };
                let magnitude = u64::from(bits) << 32 & !SIGN;
                if magnitude == 0 || magnitude > self.code.infinity {
                    let place = &mut next[usize::from(magnitude != 0)];
                    // The bound holds unless another thread changes the operand under us.
                    let to = start + (*place).min(words.len() - 1);
                    crate::support::copy_element(result.add(to * size), from, size);
                    *place += 1;
                }
            }
        }
    }
}

fn byte_table(key: &Key) -> Box<[u32; 256]> {
    let element = key.element;
    let code = Code::new(key, if element.is_float() { ElementType::F32 } else { ElementType::S32 });
    Box::new(std::array::from_fn(|byte| {
        code.encode(if element.is_float() {
            let value = to_f64(element, byte as u64);
            let sign = if value.is_sign_negative() { 1 << 31 } else { 0 };
            // NaNs of one sign are ordered by their payloads.
            sign | if value.is_nan() { 0x7fc0_0000 | byte as u32 } else { (value as f32).to_bits() }
        } else {
            (to_integer(element, byte as u64) as u32) << 23
        })
    }))
}
