//! Cases about getting data to a device and back.

use std::sync::Arc;

use ferrule::array::ndarray::{ArrayD, Axis, Slice};
use ferrule::{
    AddressSpace, Buffer, Client, Code, ElementType, HostArray, HostBufferSemantics, Shape, array,
};
use ferrule_core::backend::ForeignMemory;

use crate::Subject;
use crate::programs::*;

/// Large enough that a back end does not simply copy it on the spot.
const MANY: usize = 1 << 20;

/// A buffer made from `source`, which holds a reference to it for as long as it needs it.
pub fn lend(client: &Client, source: &Arc<Vec<f32>>, semantics: HostBufferSemantics) -> Buffer {
    let (shape, data) = (Shape::new(ElementType::F32, &[source.len()]), source.as_ptr().cast());
    // SAFETY: the owner keeps the elements, and nothing can write them through an `Arc`.
    let array =
        unsafe { HostArray::from_raw_parts(shape, data, None, Some(Box::new(source.clone()))) };
    client.buffer_from_host(array, None, semantics).unwrap()
}

pub fn every_element_type_comes_back(subject: Subject) {
    let (client, mut random) = (subject.client(), fastrand::Rng::with_seed(1));
    for &element in ElementType::ALL {
        for dims in [&[][..], &[0], &[3, 0, 2], &[7], &[2, 3, 4]] {
            let shape = Shape::new(element, dims);
            let mask = u8::MAX >> 8_u32.saturating_sub(element.bits());
            let bytes: Vec<_> = (0..shape.byte_size()).map(|_| random.u8(..) & mask).collect();
            let array = HostArray::from_bytes(shape.clone(), &bytes).unwrap();
            let buffer = client.buffer_from_host(array, None, Default::default()).unwrap();
            let same = compile(
                &client,
                &format!("func.func @main(%x: {shape}) -> {shape} {{ return %x : {shape} }}"),
            );
            for buffer in [run(&same, &[&buffer]), buffer] {
                assert_eq!(*buffer.shape(), shape);
                assert_eq!(buffer.to_host().unwrap().bytes(), bytes, "{shape}");
            }
        }
    }
}

pub fn strided_arrays_come_back_dense(subject: Subject) {
    let (client, mut random) = (subject.client(), fastrand::Rng::with_seed(2));
    for _ in 0..150 {
        let rank = random.usize(0..5);
        let dims: Vec<_> =
            (0..rank).map(|_| random.usize(1..if rank < 3 { 70 } else { 6 })).collect();
        let whole = ArrayD::from_shape_simple_fn(dims, || random.u16(..));
        let mut view = whole.view();
        for axis in 0..rank {
            let step = [1, 1, 1, -1, 2, -3][random.usize(..6)];
            view.slice_axis_inplace(
                Axis(axis),
                Slice::new(isize::from(random.u8(..8) == 0), None, step),
            );
            if random.bool() {
                view.swap_axes(axis, random.usize(..=axis));
            }
        }
        let axis = random.usize(..=rank);
        let view = view.insert_axis(Axis(axis));
        let mut dims = view.shape().to_vec();
        dims[axis] = random.usize(1..4);
        let view = view.broadcast(dims).unwrap();
        let buffer =
            client.buffer_from_host(array::from_view(view.clone()), None, Default::default());
        assert_eq!(array::to_array::<u16>(&buffer.unwrap()).unwrap(), view, "{:?}", view.strides());
    }
}

pub fn a_copied_source_may_change_at_once(subject: Subject) {
    let client = subject.client();
    for count in [1, 1000, MANY] {
        let mut source = Arc::new(vec![1.0; count]);
        let buffer = lend(&client, &source, HostBufferSemantics::ImmutableOnlyDuringCall);
        Arc::get_mut(&mut source).unwrap().fill(2.0);
        assert!(values(&buffer).iter().all(|&value| value == 1.0));
    }
}

pub fn a_transfer_lets_go_of_its_source(subject: Subject) {
    let (client, mut source) = (subject.client(), Arc::new(vec![1.0; MANY]));
    // A launch that is stuck must not hold the transfer up.
    let stuck = run(&compile(&client, ADD_INFEED), &[&vector(&client, &[0.0; 2])]);
    let buffer = lend(&client, &source, HostBufferSemantics::ImmutableUntilTransferCompletes);
    buffer.block_until_ready().unwrap();
    Arc::get_mut(&mut source).unwrap().fill(2.0);
    feed(&client, &[0.0; 2]);
    stuck.block_until_ready().unwrap();
    assert!(values(&buffer).iter().all(|&value| value == 1.0));
}

pub fn zero_copy_shares_host_memory(subject: Subject) {
    /// As much as any back end asks for.
    #[repr(align(64))]
    struct Aligned([f32; 2]);
    let (source, shape) = (Arc::new(Aligned([1.0, 2.0])), Shape::new(ElementType::F32, &[2]));
    let (start, owner) = (source.0.as_ptr(), Box::new(source.clone()));
    // SAFETY: the owner keeps the elements, and nothing can write them through an `Arc`.
    let array = unsafe { HostArray::from_raw_parts(shape, start.cast(), None, Some(owner)) };
    let buffer =
        subject.client().buffer_from_host(array, None, HostBufferSemantics::ZeroCopy).unwrap();
    assert_eq!(buffer.to_host().unwrap().as_slice::<f32>().unwrap().as_ptr(), start);
    assert_eq!(Arc::strong_count(&source), 2);
    buffer.delete();
    assert_eq!(Arc::strong_count(&source), 1);
}

pub fn deleted_buffers_refuse_use(subject: Subject) {
    let client = subject.client();
    let (old, new) = (vector(&client, &[1.0, 2.0]), vector(&client, &[3.0, 4.0]));
    assert_eq!(client.live_buffers(), [new.clone(), old.clone()]);
    old.delete();
    old.delete();
    assert!(old.is_deleted());
    assert_eq!(client.live_buffers(), std::slice::from_ref(&new));
    assert_fails(old.to_host(), Code::InvalidArgument, &["deleted"]);
    assert_fails(old.block_until_ready(), Code::InvalidArgument, &["deleted"]);
    assert_fails(old.copy_to_device(new.device()), Code::InvalidArgument, &["deleted"]);
    let launch = compile(&client, ADD).execute(&[&new, &old]);
    assert_fails(launch, Code::InvalidArgument, &["parameter 1", "deleted"]);
    drop(new);
    assert_eq!(client.live_buffers(), []);
}

pub fn buffers_move_between_devices(subject: Subject) {
    let client = subject.with_devices(2);
    let second = client.device(1).unwrap();
    let pending = run(&compile(&client, ADD_INFEED), &[&vector(&client, &[1.0, 2.0])]);
    let moved = pending.copy_to_device(&second).unwrap();
    pending.delete();
    let doubled = run(&compile(&client, ADD), &[&moved, &moved]);
    assert!(!doubled.ready().unwrap().is_complete());
    feed(&client, &[10.0, 20.0]);
    assert_eq!(values(&doubled), [22.0, 44.0]);
    assert_eq!(second.live_buffers(), [doubled, moved]);

    let large: Vec<_> = (0..MANY).map(|at| at as f32).collect();
    assert!(values(&vector(&client, &large).copy_to_device(&second).unwrap()) == large);
}

pub fn buffers_move_between_clients(subject: Subject) {
    let (first, second) = (subject.client(), ferrule::get_interpreter_client());
    let there = vector(&first, &[1.0, 2.0]).copy_to_device(&second.device(0).unwrap()).unwrap();
    let launch = compile(&first, ADD).execute(&[&there, &there]);
    assert_fails(launch, Code::InvalidArgument, &["parameter 0", "another client"]);
    let back = there.copy_to_device(&first.device(0).unwrap()).unwrap();
    assert_eq!(values(&run(&compile(&first, ADD), &[&back, &back])), [2.0, 4.0]);
}

pub fn memory_is_accounted_for(subject: Subject) {
    let client = subject.client();
    let stats = || client.device(0).unwrap().memory_stats().unwrap();
    let buffer = vector(&client, &vec![0.0; MANY]);
    buffer.block_until_ready().unwrap();
    assert_eq!(stats().bytes_in_use, 4 * MANY);
    drop(buffer);
    client.defragment().unwrap();
    assert_eq!((stats().bytes_in_use, stats().pool_bytes), (0, 0));
    assert_eq!(stats().peak_bytes_in_use, 4 * MANY);
}

pub fn exports_outlive_their_buffer(subject: Subject) {
    let (export, space) = {
        let client = subject.client();
        let x = vector(&client, &[1.0, 2.0]);
        (run(&compile(&client, ADD), &[&x, &x]).export().unwrap(), x.device().address_space())
    };
    let address = export.address();
    if space == AddressSpace::Host {
        // SAFETY: the export holds two floats in host memory.
        return assert_eq!(unsafe { address.cast::<[f32; 2]>().read() }, [2.0, 4.0]);
    }
    let (reader, shape) = (subject.client(), Shape::new(ElementType::F32, &[2]));
    let memory = ForeignMemory { address: address.addr(), bytes: 8, owner: Box::new(export) };
    // SAFETY: the export holds two floats on that device.
    let shared = unsafe { reader.borrow(&reader.default_device(), shape, memory, Some(false)) };
    assert_eq!(values(&shared.unwrap()), [2.0, 4.0]);
}
