//! DLPack and ndarray, from Rust. The Python tests cover other producers and consumers.

use ferrule::array::ndarray::{Array2, arr2};
use ferrule::dlpack::{self, Abi, ManagedTensor, Ownership};
use ferrule::{Buffer, Code, ElementType, HostArray, Shape, array};

use crate::programs::*;

fn address(buffer: &Buffer) -> *const u8 {
    buffer.export().unwrap().address()
}

#[test]
fn dlpack_shares_copies_or_takes() {
    let client = ferrule::get_interpreter_client();
    for abi in [Abi::Legacy, Abi::Versioned] {
        for ownership in [Ownership::Share, Ownership::Copy, Ownership::Take] {
            let source = vector(&client, &[1.0, 2.0]);
            let before = address(&source);
            let raw = dlpack::export(&source, abi, ownership).unwrap().into_raw();
            // SAFETY: the pointer has just left a tensor of this kind.
            let tensor = unsafe { ManagedTensor::from_raw(raw, abi) }.unwrap();
            let back = dlpack::import(tensor, source.device(), Some(false)).unwrap();
            assert_eq!(values(&back), [1.0, 2.0]);
            assert_eq!(address(&back) == before, ownership != Ownership::Copy);
            assert_eq!(source.is_deleted(), ownership == Ownership::Take);
        }
    }
    assert_eq!(client.device(0).unwrap().memory_stats().unwrap().bytes_in_use, 0);
}

#[test]
fn a_refused_export_keeps_the_buffer() {
    let client = crate::Subject(crate::deferred::client).client();
    let buffer = vector(&client, &[1.0, 2.0]);
    assert_fails(
        dlpack::export(&buffer, Abi::Versioned, Ownership::Take),
        Code::Unimplemented,
        &["DLPack"],
    );
    assert_fails(buffer.into_export(), Code::Unimplemented, &["address"]);
    assert_eq!(values(&buffer), [1.0, 2.0]);
}

#[test]
fn owned_arrays_are_shared_and_viewed_in_place() {
    let client = ferrule::get_interpreter_client();
    let matrix: Array2<i32> = arr2(&[[1, 2, 3], [4, 5, 6]]);
    let (expected, start) = (matrix.clone().into_dyn(), matrix.as_ptr());
    let buffer =
        client.buffer_from_host(array::from_array(matrix), None, Default::default()).unwrap();
    let host = buffer.to_host().unwrap();
    let view = array::view::<i32>(&host).unwrap();
    assert_eq!((view.as_ptr(), view), (start, expected.view()));
    assert_fails(array::view::<f32>(&host), Code::InvalidArgument, &["tensor<2x3xi32>", "f32"]);
}

#[test]
fn slices_are_checked() {
    let client = ferrule::get_interpreter_client();
    assert_fails(client.buffer_from_slice(&[1, 2, 3], &[2, 2]), Code::InvalidArgument, &["4", "3"]);
    let sloppy = HostArray::from_bytes(Shape::new(ElementType::Pred, &[2]), &[0, 2]).unwrap();
    let sloppy = client.buffer_from_host(sloppy, None, Default::default()).unwrap();
    assert_fails(sloppy.to_vec::<bool>(), Code::InvalidArgument, &["0 and 1"]);
}
