//! Counter-based random bits, laid out as XLA lays them out. A thread makes one block of them.

use ferrule_compiler::scalar::{Cast, storage_lane};
use ferrule_ir::ElementType;
use ferrule_ir::op::RngAlgorithm;

use super::Lines;
use crate::c::{Code, Value, cast, emit, open};
use crate::compile::Compiler;
use crate::memory::Tensor;

/// Stores the low bits of `word` as an element.
fn store(code: &mut Code, output: &Tensor, position: &str, word: &str) {
    let (element, lane) = (output.element(), storage_lane(output.element()));
    let bits = format!("{word} & {}u", u64::MAX >> (64 - element.bits()));
    let to = code.array(output).at(position);
    code.assign(&to, &Value::new(element, cast(Cast::Bits, lane.as_integer(), lane, &bits)));
}

/// The axis along which the two halves of one of Threefry's blocks are neighbours: the first even
/// one, or else the first longest.
fn halved_axis(dims: &[usize]) -> Option<usize> {
    let even = dims.iter().position(|size| size % 2 == 0);
    even.or((0..dims.len()).rev().max_by_key(|&axis| dims[axis]))
}

impl Compiler<'_> {
    pub fn random_bits(&mut self, algorithm: RngAlgorithm, state: &Tensor, results: &[Tensor]) {
        let (output, words) = (&results[1], state.count());
        let (count, is_wide) = (output.count(), output.element().bits() == 64);
        let halved = halved_axis(output.dims()).filter(|_| !is_wide);
        let halved = halved.map(|axis| Lines::along(output.dims(), axis));
        let per_block = if is_wide { 2 } else { 4 };
        let blocks = match (algorithm, halved) {
            (RngAlgorithm::ThreeFry, Some(lines)) => lines.count() * lines.length.div_ceil(2),
            (RngAlgorithm::ThreeFry, None) => count,
            _ => count.div_ceil(per_block),
        };

        self.for_each(blocks.max(1), |code, i| {
            let (old, new) = (code.array(state), code.array(&results[0]));
            // With a state of two words, the key doubles as the high half of the counter.
            for (name, word) in [("key", 0), ("low", 1), ("high", if words > 2 { 2 } else { 0 })] {
                emit!(code, "const u64 {name} = {};", old.at(word).real());
            }
            open!(code, "if ({i} == 0)");
            let next = ["key".into(), format!("low + {blocks}"), format!("high + (low + {blocks} < low)")];
            for (word, value) in next.iter().take(words).enumerate() {
                code.assign(&new.at(word), &Value::new(ElementType::U64, value));
            }
            code.close();
            match (algorithm, halved) {
                _ if count == 0 => {}
                (RngAlgorithm::ThreeFry, None) => store(code, output, i, &format!("three_fry(key, low + {i})")),
                (RngAlgorithm::ThreeFry, Some(lines @ Lines { length, inner, .. })) => {
                    let pairs = length.div_ceil(2);
                    emit!(code, "const u64 bits = three_fry(key, low + {i});");
                    emit!(code, "const I line = {i} / {} * {inner} + {i} % {inner};", pairs * inner);
                    emit!(code, "const I first = {i} / {inner} % {pairs} * 2;");
                    open!(code, "for (u32 n = 0; n < 2 && first + n < {length}; ++n)");
                    store(code, output, &lines.at("line", "first + n"), "(bits >> 32 * n)");
                    code.close();
                }
                _ => {
                    emit!(code, "u32 bits[4];\nphilox(key, low + {i}, high + (low + {i} < low), bits);");
                    let position = format!("{i} * {per_block} + n");
                    open!(code, "#pragma unroll\nfor (u32 n = 0; n < {per_block}; ++n) if ({position} < {count})");
                    let word = if is_wide { "(bits[2 * n] | (u64)bits[2 * n + 1] << 32)" } else { "bits[n]" };
                    store(code, output, &position, word);
                    code.close();
                }
            }
        });
    }
}
