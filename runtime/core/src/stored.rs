//! The stored form of an executable: its program and options, never a plan or machine code.
//!
//! Numbers are little-endian. Every version keeps the first two fields and the last.
//!
//! | Bytes | Field |
//! |---|---|
//! | 8 | `FERRULEX` |
//! | 4 | The format's version, 1 |
//! | 4 | Flags: 1 for tupled arguments, 2 for a device assignment |
//! | 4, 4 | The numbers of replicas and of partitions |
//! | 4 each | With an assignment, the device ids, by replica and then by partition |
//! | the rest | The verified module as StableHLO text; for a plugin, the program as it was given |
//! | 16 | XXH3-128 of all the bytes before |

use xxhash_rust::xxh3::xxh3_128;

use crate::{CompileOptions, Error, Result};

const MAGIC: &[u8] = b"FERRULEX";
const VERSION: u32 = 1;
const TUPLED: u32 = 1;
const ASSIGNED: u32 = 2;

/// Packs a program with options that a client has accepted.
pub(crate) fn encode(program: &[u8], options: &CompileOptions) -> Vec<u8> {
    let flags = (u32::from(options.parameter_is_tupled_arguments) * TUPLED)
        | (u32::from(options.device_assignment.is_some()) * ASSIGNED);
    let counts = [options.num_replicas, options.num_partitions];
    let numbers = counts.iter().chain(options.device_assignment.iter().flatten().flatten());
    let words = [VERSION, flags].into_iter().chain(numbers.map(|&number| number as u32));
    let mut bytes = MAGIC.to_vec();
    bytes.extend(words.flat_map(u32::to_le_bytes));
    bytes.extend_from_slice(program);
    bytes.extend(xxh3_128(&bytes).to_le_bytes());
    bytes
}

/// The checksum of what [`encode`] gave.
pub(crate) fn checksum(encoded: &[u8]) -> u128 {
    encoded.last_chunk().map_or(0, |&bytes| u128::from_le_bytes(bytes))
}

pub(crate) fn decode(bytes: &[u8]) -> Result<(&[u8], CompileOptions)> {
    let damaged = || Error::data_loss("the serialized executable is damaged or cut short");
    if !bytes.starts_with(MAGIC) {
        return Err(Error::invalid_argument(
            "these bytes are not an executable that ferrule serialized: they do not start with \
             FERRULEX",
        ));
    }
    let (covered, _) = bytes.split_last_chunk::<16>().ok_or_else(damaged)?;
    if xxh3_128(covered) != checksum(bytes) {
        return Err(damaged());
    }
    let mut rest = covered.get(MAGIC.len()..).ok_or_else(damaged)?;
    let mut word = || -> Result<u32> {
        let (word, after) = rest.split_first_chunk().ok_or_else(damaged)?;
        rest = after;
        Ok(u32::from_le_bytes(*word))
    };
    let version = word()?;
    if version != VERSION {
        return Err(Error::unimplemented(format!(
            "the executable is stored in version {version} of the format, and this release reads \
             version {VERSION}; upgrade ferrule"
        )));
    }
    let (flags, num_replicas, num_partitions) = (word()?, word()? as usize, word()? as usize);
    if flags & !(TUPLED | ASSIGNED) != 0 || num_partitions == 0 {
        return Err(damaged());
    }
    let mut replica = || (0..num_partitions).map(|_| Ok(word()? as usize)).collect();
    let assignment =
        (flags & ASSIGNED != 0).then(|| (0..num_replicas).map(|_| replica()).collect());
    let options = CompileOptions {
        num_replicas,
        num_partitions,
        device_assignment: Option::<Result<_>>::transpose(assignment)?,
        parameter_is_tupled_arguments: flags & TUPLED != 0,
        ..CompileOptions::default()
    };
    Ok((rest, options))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Code;

    fn sample() -> Vec<u8> {
        let options = CompileOptions {
            device_assignment: Some(vec![vec![3]]),
            parameter_is_tupled_arguments: true,
            ..CompileOptions::default()
        };
        encode(b"module {}", &options)
    }

    #[test]
    fn the_program_and_options_come_back() {
        let bytes = sample();
        let (program, options) = decode(&bytes).unwrap();
        assert_eq!(program, b"module {}");
        assert_eq!(options.device_assignment, Some(vec![vec![3]]));
        assert!(options.parameter_is_tupled_arguments);
    }

    #[test]
    fn every_flipped_bit_and_every_cut_is_noticed() {
        let bytes = sample();
        for bit in 0..8 * bytes.len() {
            let mut flipped = bytes.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert!(decode(&flipped).is_err(), "bit {bit}");
            assert!(decode(&bytes[..bit / 8]).is_err(), "{} bytes", bit / 8);
        }
    }

    #[test]
    fn a_later_version_asks_for_an_upgrade() {
        let mut bytes = [MAGIC, &2_u32.to_le_bytes()].concat();
        bytes.extend(xxh3_128(&bytes).to_le_bytes());
        assert_eq!(decode(&bytes).unwrap_err().code(), Code::Unimplemented);
    }
}
