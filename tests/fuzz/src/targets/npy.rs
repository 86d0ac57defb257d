//! The `.npy` files that `ferrule run` reads. What is read is saved and read again.

#[expect(unsafe_code, reason = "it is the product's own file")]
#[path = "../../../../bindings/cli/src/npy.rs"]
mod product;

use ferrule::{ElementType, HostBuffer, HostBufferSemantics};

use super::program::CLIENTS;
use crate::accepted;

fn load(file: Vec<u8>) -> Option<HostBuffer> {
    let array = accepted(product::read(file, Some(ElementType::BF16)))?;
    let buffer = CLIENTS[0].buffer_from_host(array, None, HostBufferSemantics::ZeroCopy);
    Some(accepted(buffer)?.to_host().unwrap())
}

pub fn run(input: &[u8]) -> bool {
    let Some(tensor) = load(input.to_vec()) else { return false };
    let mut saved = Vec::new();
    product::write(&mut saved, &tensor).unwrap();
    let again = load(saved).expect("it reads what it wrote");
    assert_eq!((again.shape(), again.bytes()), (tensor.shape(), tensor.bytes()));
    true
}

pub fn seeds() -> Vec<Vec<u8>> {
    let file = |(version, descr, order, shape, bytes): (u8, &str, &str, &str, u8)| {
        let text =
            format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': {shape}, }}\n");
        let length = &(text.len() as u32).to_le_bytes()[..if version == 1 { 2 } else { 4 }];
        [b"\x93NUMPY", &[version, 0][..], length, text.as_bytes(), &Vec::from_iter(0..bytes)]
            .concat()
    };
    let files = [
        (1, "<f4", "False", "(2, 3)", 24),
        (2, ">c8", "True", "(2, 1, 2)", 32),
        (3, "|b1", "False", "()", 1),
        (1, "|V2", "True", "(0, 5L, 7)", 0),
    ];
    files.map(file).into()
}
