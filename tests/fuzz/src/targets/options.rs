//! XLA's compile options, which the PJRT plugin gets from its caller and keeps in what it stores.

use ferrule::CompileOptions;
use ferrule_pjrt_abi::proto::{decode_compile_options, encode_compile_options};

use super::program::CLIENTS;
use crate::accepted;

pub fn run(input: &[u8]) -> bool {
    let Some((options, portable)) = accepted(decode_compile_options(input)) else { return false };
    let again = encode_compile_options(&options, portable);
    let (decoded, portable) = decode_compile_options(&again).unwrap();
    assert_eq!(encode_compile_options(&decoded, portable), again);
    accepted(CLIENTS[1].compile("func.func @main() { return }", &options)).is_some()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut grid = CompileOptions::default();
    (grid.num_replicas, grid.num_partitions) = (2, 2);
    grid.device_assignment = Some(vec![vec![3, 2], vec![1, 0]]);
    vec![encode_compile_options(&Default::default(), true), encode_compile_options(&grid, false)]
}
