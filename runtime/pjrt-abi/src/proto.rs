//! The few protocol buffers that cross the API: compile options, device assignments and shardings.

use ferrule_core::{CompileOptions, Error, Result};

/// A message being written.
#[derive(Default)]
pub struct Writer(Vec<u8>);

impl Writer {
    fn varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
    }

    /// Adds an integer, a flag or an enum.
    pub fn number(mut self, field: u64, value: u64) -> Self {
        self.varint(field << 3);
        self.varint(value);
        self
    }

    /// Adds a string or a message.
    pub fn bytes(mut self, field: u64, bytes: &[u8]) -> Self {
        self.varint(field << 3 | 2);
        self.varint(bytes.len() as u64);
        self.0.extend_from_slice(bytes);
        self
    }

    /// Adds a packed list.
    pub fn numbers(self, field: u64, values: impl IntoIterator<Item = usize>) -> Self {
        let mut packed = Self::default();
        values.into_iter().for_each(|value| packed.varint(value as u64));
        self.bytes(field, &packed.0)
    }

    /// The message.
    pub fn finish(self) -> Vec<u8> {
        self.0
    }
}

/// The value of one field.
#[derive(Clone, Copy, Debug)]
pub enum Field<'a> {
    /// An integer, a flag or an enum.
    Number(u64),
    /// A string, a message, a packed list, or a number of fixed width.
    Bytes(&'a [u8]),
}

fn damaged() -> Error {
    Error::invalid_argument("the protocol buffer is damaged or cut short")
}

fn take_varint(rest: &mut &[u8]) -> Result<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = rest.split_off_first().ok_or_else(damaged)?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Ok(value);
        }
    }
    Err(damaged())
}

/// A message's fields, with their numbers.
pub fn fields(mut rest: &[u8]) -> Result<Vec<(u64, Field<'_>)>> {
    let mut fields = Vec::new();
    while !rest.is_empty() {
        let tag = take_varint(&mut rest)?;
        let length = match tag & 7 {
            0 => {
                fields.push((tag >> 3, Field::Number(take_varint(&mut rest)?)));
                continue;
            }
            1 => 8,
            2 => take_varint(&mut rest)? as usize,
            5 => 4,
            _ => return Err(damaged()),
        };
        fields.push((tag >> 3, Field::Bytes(rest.split_off(..length).ok_or_else(damaged)?)));
    }
    Ok(fields)
}

/// A repeated integer field, packed or not.
pub fn numbers(message: &[u8], wanted: u64) -> Result<Vec<usize>> {
    let mut numbers = Vec::new();
    for (_, field) in fields(message)?.into_iter().filter(|&(number, _)| number == wanted) {
        match field {
            Field::Number(value) => numbers.push(value as usize),
            Field::Bytes(mut packed) => {
                while !packed.is_empty() {
                    numbers.push(take_varint(&mut packed)? as usize);
                }
            }
        }
    }
    Ok(numbers)
}

/// Device ids, by replica and then by partition, as a `DeviceAssignmentProto`.
pub fn encode_device_assignment(replicas: &[Vec<usize>]) -> Vec<u8> {
    let partitions = replicas.first().map_or(0, Vec::len);
    let counts = Writer::default().number(1, replicas.len() as u64).number(2, partitions as u64);
    let add = |message: Writer, partition: usize| {
        let ids = replicas.iter().map(|replica| replica[partition]);
        message.bytes(3, &Writer::default().numbers(1, ids).finish())
    };
    (0..partitions).fold(counts, add).finish()
}

/// The reverse of [`encode_device_assignment`].
pub fn decode_device_assignment(message: &[u8]) -> Result<Vec<Vec<usize>>> {
    let mut partitions = Vec::new();
    for field in fields(message)? {
        if let (3, Field::Bytes(partition)) = field {
            partitions.push(numbers(partition, 1)?);
        }
    }
    let replicas = partitions.first().map_or(0, Vec::len);
    if partitions.iter().any(|ids| ids.len() != replicas) {
        return Err(Error::invalid_argument("the device assignment is not rectangular"));
    }
    Ok((0..replicas).map(|replica| partitions.iter().map(|ids| ids[replica]).collect()).collect())
}

/// A `CompileOptionsProto`. A `portable` executable is given its device at each launch.
pub fn encode_compile_options(options: &CompileOptions, portable: bool) -> Vec<u8> {
    const ANY_DEVICE: u64 = u64::MAX;
    let mut build = Writer::default()
        .number(1, ANY_DEVICE)
        .number(4, options.num_replicas as u64)
        .number(5, options.num_partitions as u64)
        .number(6, (options.num_partitions > 1).into());
    if let Some(assignment) = &options.device_assignment {
        build = build.bytes(9, &encode_device_assignment(assignment));
    }
    Writer::default()
        .number(2, options.parameter_is_tupled_arguments.into())
        .bytes(3, &build.finish())
        .number(4, portable.into())
        .finish()
}

/// The reverse of [`encode_compile_options`]. Options that tune XLA are passed over.
pub fn decode_compile_options(message: &[u8]) -> Result<(CompileOptions, bool)> {
    let (mut options, mut portable) = (CompileOptions::default(), false);
    let mut build = Vec::new();
    for field in fields(message)? {
        match field {
            (2, Field::Number(flag)) => options.parameter_is_tupled_arguments = flag != 0,
            (3, Field::Bytes(message)) => build.extend(fields(message)?),
            (4, Field::Number(flag)) => portable = flag != 0,
            _ => {}
        }
    }
    for field in build {
        match field {
            (4, Field::Number(count)) => options.num_replicas = count as usize,
            (5, Field::Number(count)) => options.num_partitions = count as usize,
            (9, Field::Bytes(message)) => {
                options.device_assignment = Some(decode_device_assignment(message)?);
            }
            _ => {}
        }
    }
    Ok((options, portable))
}

/// An `OpSharding` that cuts each axis into its number of `tiles`. Each tile is held as `unreduced`
/// terms of a sum, each in `copies` copies. `partitions` is row-major over all of these.
pub fn encode_sharding(
    tiles: &[usize],
    unreduced: usize,
    copies: usize,
    partitions: &[usize],
) -> Vec<u8> {
    const REPLICATED: usize = 0;
    const TILED: u64 = 3;
    const UNREDUCED: usize = 6;
    if copies == partitions.len() {
        // The type's default is REPLICATED.
        return Vec::new();
    }
    let groups = [(unreduced, UNREDUCED), (copies, REPLICATED)];
    let groups = || groups.into_iter().filter(|&(size, _)| size > 1);
    let message = Writer::default()
        .number(1, TILED)
        .numbers(3, tiles.iter().copied().chain(groups().map(|(size, _)| size)))
        .numbers(4, partitions.iter().copied());
    match unreduced {
        1 => message.number(6, (copies > 1).into()).finish(),
        _ => message.numbers(8, groups().map(|(_, kind)| kind)).finish(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Vec<u8> {
        let mut options = CompileOptions::default();
        (options.num_replicas, options.num_partitions) = (2, 3);
        options.device_assignment = Some(vec![vec![5, 4, 3], vec![2048, 1, 0]]);
        encode_compile_options(&options, true)
    }

    #[test]
    fn compile_options_come_back() {
        let (options, portable) = decode_compile_options(&sample()).unwrap();
        assert_eq!((options.num_replicas, options.num_partitions, portable), (2, 3, true));
        assert_eq!(options.device_assignment.unwrap(), [[5, 4, 3], [2048, 1, 0]]);
        assert_eq!(decode_compile_options(&[]).unwrap().0.num_replicas, 1);
    }

    #[test]
    fn an_assignment_is_listed_by_partition() {
        let message = [8, 2, 16, 1, 26, 4, 10, 2, 7, 9];
        assert_eq!(encode_device_assignment(&[vec![7], vec![9]]), message);
    }

    #[test]
    fn a_cut_message_is_refused_or_shorter() {
        let whole = sample();
        let read = (0..whole.len()).filter(|&end| decode_compile_options(&whole[..end]).is_ok());
        assert_eq!(read.collect::<Vec<_>>(), [0, 2, whole.len() - 2]);
    }
}
