//! Tensors with known values, and running a kernel on them.

use fastrand::Rng;
use ferrule_core::{Cancel, Result};
use ferrule_cpu_base::{Call, Isa, Kernel, Pool, Target};
use ferrule_cpu_products::Strided;
use ferrule_ir::{ElementClass, ElementType, Shape, numeric};

const GUARD: usize = 64;
const UNWRITTEN: u8 = 0xff;

/// The real and imaginary parts.
pub type Number = (f64, f64);

pub fn multiply_add(a: Number, b: Number, sum: &mut Number) {
    sum.0 += a.0 * b.0 - a.1 * b.1;
    sum.1 += a.0 * b.1 + a.1 * b.0;
}

/// Bytes with a known alignment, between guards. Read as any wide float, they start as NaN.
pub struct Memory {
    bytes: Vec<u8>,
    start: usize,
    length: usize,
}

impl Memory {
    /// Starts `skew` bytes past a cache line.
    pub fn new(length: usize, skew: usize) -> Self {
        let bytes = vec![UNWRITTEN; length + 4 * GUARD];
        Self { start: bytes.as_ptr().align_offset(64) + GUARD + skew, bytes, length }
    }

    pub fn contents(&mut self) -> &mut [u8] {
        &mut self.bytes[self.start..][..self.length]
    }

    fn guards_hold(&self) -> bool {
        let (before, after) = (&self.bytes[..self.start], &self.bytes[self.start + self.length..]);
        before.iter().chain(after).all(|&byte| byte == UNWRITTEN)
    }
}

pub struct Tensor {
    pub layout: Strided,
    /// The position in `values` of the element with all indices 0.
    pub origin: isize,
    pub values: Vec<Number>,
    memory: Memory,
}

impl Tensor {
    /// Small integers if `exact`, whose sums are the same in any order.
    pub fn random(layout: Strided, exact: bool, rng: &mut Rng) -> Self {
        let element = layout.shape.element();
        let spans = layout.shape.dims().iter().zip(&layout.strides);
        let spans: Vec<_> =
            spans.map(|(&size, stride)| size.saturating_sub(1) as isize * stride).collect();
        let origin = -spans.iter().filter(|&&span| span < 0).sum::<isize>();
        let count = spans.iter().map(|span| span.unsigned_abs()).sum::<usize>() + 1;
        let part = element.real_part();
        let palette: Vec<_> = (0..32)
            .map(|_| if exact { f64::from(rng.i8(-3..=3)) } else { rng.f64() * 6.0 - 3.0 })
            .map(|value| if part == ElementType::F8E8M0FNU { value.abs().max(1.0) } else { value })
            .map(|value| numeric::from_f64(part, value))
            .map(|bits| (bits.to_le_bytes(), numeric::to_f64(part, bits)))
            .collect();
        let mut memory = Memory::new(count * element.size(), part.size());
        let mut parts = memory.contents().chunks_mut(part.size()).map(|bytes| {
            let (bits, value) = &palette[rng.usize(..palette.len())];
            bytes.copy_from_slice(&bits[..part.size()]);
            *value
        });
        let mut next = || parts.next().unwrap();
        let values =
            (0..count).map(|_| (next(), if element.is_complex() { next() } else { 0.0 })).collect();
        Self { layout, origin, values, memory }
    }

    pub fn pointer(&self) -> *const u8 {
        let skip = self.origin as usize * self.layout.shape.element().size();
        self.memory.bytes[self.memory.start..].as_ptr().wrapping_add(skip)
    }
}

/// Two operand types and a result type: mostly f32, often others, and sometimes mixed.
pub fn random_types(rng: &mut Rng) -> [ElementType; 3] {
    use ElementType::*;
    let mixed = [
        [BF16, BF16, F32],
        [F16, F16, F32],
        [F32, BF16, F32],
        [F16, F32, BF16],
        [F32, F32, F64],
        [F8E4M3FN, F8E5M2, F32],
        [S8, S8, S32],
        [S8, U8, F32],
        [U16, U16, U64],
        [S32, S32, S8],
        [Pred, Pred, S32],
        [F32, F32, C64],
        [C64, C64, C128],
    ];
    match rng.u8(..8) {
        0..3 => [F32; 3],
        3 => [F64; 3],
        4 => [rng.choice([BF16, F16, S32, C64]).unwrap(); 3],
        5 => rng.choice(mixed).unwrap(),
        _ => [*rng.choice(ElementType::ALL).unwrap(); 3],
    }
}

/// Calls `visit` with each index below `dims`, in row-major order.
pub fn for_each_index(dims: &[usize], mut visit: impl FnMut(&[usize])) {
    let mut index = vec![0; dims.len()];
    for _ in 0..dims.iter().product() {
        visit(&index);
        for (position, &size) in index.iter_mut().zip(dims).rev() {
            *position = (*position + 1) % size;
            if *position > 0 {
                break;
            }
        }
    }
}

pub fn execute(
    kernel: &dyn Kernel,
    operands: [&Tensor; 2],
    result: &Shape,
    pool: &Pool,
    cancel: &Cancel,
) -> Result<Vec<u8>> {
    let mut output = Memory::new(result.byte_size(), result.element().real_part().size());
    let mut scratch = Memory::new(kernel.scratch_bytes(), 0);
    let call = Call {
        inputs: &operands.map(Tensor::pointer),
        outputs: &[output.contents().as_mut_ptr()],
        scratch: scratch.contents().as_mut_ptr(),
        pool,
        cancel,
    };
    // SAFETY: each piece of memory has the size and the layout that the kernel was planned for.
    unsafe { kernel.run(&call) }?;
    assert!(output.guards_hold() && scratch.guards_hold());
    Ok(output.contents().to_vec())
}

/// Checks a product on every instruction set, and that threads leave its bits alone. `expected`
/// is in the order of memory. Rounding may err by `slack` in f32, on top of the result's own.
pub fn check(
    case: &str,
    plan: impl Fn(Target) -> Result<Box<dyn Kernel>>,
    operands: [&Tensor; 2],
    result: &Shape,
    expected: &[Number],
    slack: f64,
) {
    thread_local!(static POOL: Pool = Pool::new(3));
    let part = result.element().real_part();
    let parts = expected
        .iter()
        .flat_map(|sum| [sum.0, sum.1].into_iter().take(result.element().size() / part.size()));
    let round = |value: f64| match part.class() {
        ElementClass::Float => numeric::to_f64(part, numeric::from_f64(part, value)),
        _ => numeric::to_f64(part, numeric::from_integer(part, value as i128)),
    };
    let expected: Vec<_> =
        parts.map(|value| [round(value - slack), round(value + slack)]).collect();
    for isa in Isa::available() {
        let [alone, shared] = [1, 3].map(|threads| {
            let kernel = plan(Target { isa, threads }).unwrap();
            POOL.with(|pool| execute(&*kernel, operands, result, pool, &Cancel::default())).unwrap()
        });
        assert!(alone == shared, "threads change the bits on {isa:?}: {case}");
        for (position, (bytes, [least, most])) in
            alone.chunks(part.size()).zip(&expected).enumerate()
        {
            let mut bits = [0; 8];
            bits[..bytes.len()].copy_from_slice(bytes);
            let found = numeric::to_f64(part, u64::from_le_bytes(bits));
            let right = (least..=most).contains(&&found) || (least.is_nan() && found.is_nan());
            assert!(right, "at {position} on {isa:?}, {found} is not {least}: {case}");
        }
    }
}

/// The number of random cases, which `FERRULE_TEST_SCALE` multiplies.
pub fn cases(usual: u64) -> std::ops::Range<u64> {
    0..usual * std::env::var("FERRULE_TEST_SCALE").map_or(1, |scale| scale.parse().unwrap())
}
