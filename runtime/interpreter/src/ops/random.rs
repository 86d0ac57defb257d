//! Counter-based random bits (Salmon et al., 2011), laid out as XLA lays them out.

use std::f64::consts::SQRT_2;

use ferrule_core::{Cancel, Result};
use ferrule_ir::op::{RngAlgorithm, RngDistribution};
use ferrule_ir::{Dims, ElementType, Shape};
use smallvec::smallvec;

use super::{Arrays, Context};
use crate::array::{Array, position_of};
use crate::scalar::{Bits, Number, erf_inv};

/// The state is a key and then a counter. Elements narrower than 32 bits take the low bits of 32.
pub fn bit_generator(op: &Context<'_>, algorithm: RngAlgorithm) -> Result<Arrays> {
    let (state, shape) = (op.operands[0], op.results[1]);
    let key = state.get(0) as u64;
    // With a state of two words, the key doubles as the high half of Philox's counter.
    let counter = state.get(1) | state.get(if state.dims()[0] > 2 { 2 } else { 0 }) << 64;
    let (output, blocks) = match algorithm {
        RngAlgorithm::ThreeFry => three_fry_bits(key, counter as u64, shape, op.cancel),
        RngAlgorithm::Philox | RngAlgorithm::Default => philox_bits(key, counter, shape, op.cancel),
    }?;
    let counter = counter.wrapping_add(blocks as u128);
    let words = [key, counter as u64, (counter >> 64) as u64];
    Ok(smallvec![op.build(|position, _| words[position].into())?, output])
}

/// Draws from one Philox stream, which every run reads from its start.
pub fn rng(op: &Context<'_>, distribution: RngDistribution) -> Result<Array> {
    let (a, b, element) =
        (op.operands[0].number(0), op.operands[1].number(0), op.results[0].element());
    let (counter, shape) = (op.rng_counter.get(), op.results[0].with_element(ElementType::U64));
    let (bits, blocks) = philox_bits(0, counter.into(), &shape, op.cancel)?;
    op.rng_counter.set(counter + blocks as u64);
    op.build_numbers(|position, _| {
        let bits = bits.get(position) as i128;
        let unit = ((bits >> 12) as f64 + 0.5) * f64::EPSILON;
        match (distribution, a, b) {
            (RngDistribution::Normal, ..) => {
                Number::Real(a.real() + b.real() * (SQRT_2 * erf_inv(2.0 * unit - 1.0)))
            }
            (_, Number::Integer(a), Number::Integer(b)) => {
                Number::Integer(a + bits % (b - a).max(1))
            }
            _ => {
                let drawn = Number::Real(a.real() + (b.real() - a.real()) * unit);
                // The upper bound is excluded, even after rounding.
                if Number::decode(element, drawn.encode(element)).real() < b.real() {
                    drawn
                } else {
                    a
                }
            }
        }
    })
}

/// The bits, and the number of blocks that they took.
fn three_fry_bits(
    key: u64,
    counter: u64,
    shape: &Shape,
    cancel: &Cancel,
) -> Result<(Array, usize)> {
    let block = |n: usize| Bits::from(three_fry(key, counter.wrapping_add(n as u64)));
    let (dims, mask) = (shape.dims(), (1 << shape.element().bits()) - 1);
    if shape.element().bits() == 64 || dims.is_empty() {
        return Ok((
            Array::build(shape, cancel, |n, _| Ok(block(n) & mask))?,
            shape.element_count(),
        ));
    }
    // A block's halves are neighbours on the first even axis, or else on the first longest.
    let even = dims.iter().position(|size| size % 2 == 0);
    let axis = even.or((0..dims.len()).rev().max_by_key(|&axis| dims[axis])).unwrap_or(0);
    let mut blocks = Dims::from_slice(dims);
    blocks[axis] = dims[axis].div_ceil(2);
    let bits = Array::build(shape, cancel, |_, index| {
        let mut halved = Dims::from_slice(index);
        halved[axis] /= 2;
        Ok(block(position_of(&blocks, &halved)) >> (index[axis] % 2 * 32) & mask)
    });
    Ok((bits?, shape.with_dims(&blocks).element_count()))
}

/// The bits, and the number of blocks that they took.
fn philox_bits(key: u64, counter: u128, shape: &Shape, cancel: &Cancel) -> Result<(Array, usize)> {
    let width = shape.element().bits() as usize;
    let (per_block, mask) = (128 / width.max(32), (1 << width) - 1);
    let bits = Array::build(shape, cancel, |position, _| {
        let block = philox(key, counter.wrapping_add((position / per_block) as u128));
        Ok(block >> (position % per_block * width.max(32)) & mask)
    });
    Ok((bits?, shape.element_count().div_ceil(per_block)))
}

/// Threefry-2x32 with 20 rounds.
fn three_fry(key: u64, counter: u64) -> u64 {
    const ROTATIONS: [[u32; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
    let keys = [key as u32, (key >> 32) as u32, key as u32 ^ (key >> 32) as u32 ^ 0x1bd1_1bda];
    let mut x = (counter as u32).wrapping_add(keys[0]);
    let mut y = ((counter >> 32) as u32).wrapping_add(keys[1]);
    for group in 1..=5 {
        for rotation in ROTATIONS[(group - 1) % 2] {
            x = x.wrapping_add(y);
            y = y.rotate_left(rotation) ^ x;
        }
        x = x.wrapping_add(keys[group % 3]);
        y = y.wrapping_add(keys[(group + 1) % 3]).wrapping_add(group as u32);
    }
    u64::from(x) | u64::from(y) << 32
}

/// Philox-4x32 with 10 rounds.
fn philox(key: u64, counter: u128) -> u128 {
    let mut key = [key as u32, (key >> 32) as u32];
    let mut x = [0, 32, 64, 96].map(|shift| (counter >> shift) as u32);
    for _ in 0..10 {
        let (p, q) = (u64::from(x[0]) * 0xd251_1f53, u64::from(x[2]) * 0xcd9e_8d57);
        x = [
            (q >> 32) as u32 ^ x[1] ^ key[0],
            q as u32,
            (p >> 32) as u32 ^ x[3] ^ key[1],
            p as u32,
        ];
        key = [key[0].wrapping_add(0x9e37_79b9), key[1].wrapping_add(0xbb67_ae85)];
    }
    x.iter().rev().fold(0, |block, &word| block << 32 | u128::from(word))
}
