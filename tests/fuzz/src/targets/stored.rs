//! Stored executables. The input lacks the checksum, or no change would get past it.

use ferrule::CompileOptions;
use ferrule_ir::{parse, verify};
use xxhash_rust::xxh3::xxh3_128;

use super::program::{CLIENTS, launch, stays_small, texts};
use crate::accepted;

pub fn run(input: &[u8]) -> bool {
    let client = &CLIENTS[0];
    accepted(client.deserialize_executable(input, None));
    let sealed = [input, &xxh3_128(input).to_le_bytes()].concat();
    let Some(executable) = accepted(client.deserialize_executable(&sealed, None)) else {
        return false;
    };
    let again = client.serialize_executable(&executable).unwrap();
    let again = client.deserialize_executable(&again, None).unwrap();
    assert_eq!(again.device_assignment(), executable.device_assignment());
    if stays_small(&parse(again.text().unwrap().as_bytes()).and_then(verify).unwrap(), &again) {
        launch(&again);
    }
    true
}

pub fn seeds() -> Vec<Vec<u8>> {
    let store = |(number, text): (usize, Vec<u8>)| {
        let mut options = CompileOptions::default();
        options.num_replicas = 1 + number % 2;
        options.device_assignment =
            (number % 3 == 0).then(|| (0..options.num_replicas).map(|id| vec![3 - id]).collect());
        options.parameter_is_tupled_arguments = number % 5 == 0;
        let executable = CLIENTS[1].compile(text, &options).ok()?;
        let mut bytes = CLIENTS[1].serialize_executable(&executable).unwrap();
        bytes.truncate(bytes.len() - 16);
        Some(bytes)
    };
    texts().into_iter().step_by(7).enumerate().filter_map(store).collect()
}
