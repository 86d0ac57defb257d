import copy
import ctypes
import pickle
import sys
import weakref

import ml_dtypes
import numpy as np
import pytest
from programs import ALL_TYPES, NUMPY_TYPES, address, double, placed, strided_views

import ferrule
from ferrule import HostBufferSemantics, XlaRuntimeError


@pytest.mark.parametrize("name", ALL_TYPES)
def test_every_element_type_means_what_it_does_in_numpy(client, name):
    values = np.array([[1, 0.5, -1], [2, 1.5, 0.25]]) if name[0] in "fb" else np.eye(2, 3)
    source = np.abs(values).astype(ALL_TYPES[name])
    wide = "complex<f64>" if "complex" in name else "f64"
    tensor, widened = f"tensor<2x3x{name}>", f"tensor<2x3x{wide}>"
    program = f"""func.func @main(%x: {tensor}) -> ({tensor}, {widened}) {{
      %wide = stablehlo.convert %x : ({tensor}) -> {widened}
      return %x, %wide : {tensor}, {widened}
    }}"""
    same, converted = client.compile(program).execute([client.buffer_from_pyval(source)])
    for array in np.asarray(same), same.to_py(), pickle.loads(pickle.dumps(same)).to_py():
        assert (array.dtype, array.shape) == (source.dtype, source.shape)
        assert array.tobytes() == source.tobytes()
    np.testing.assert_array_equal(converted, source.astype(converted.dtype))


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (5,), (2, 3, 4)])
def test_a_buffer_describes_itself(client, shape):
    source = np.ones(shape, np.int16)
    buffer = client.buffer_from_pyval(source)
    for name in "shape", "dtype", "ndim", "size", "nbytes":
        assert getattr(buffer, name) == getattr(source, name)
    assert buffer.on_device_size_in_bytes() == source.nbytes
    assert buffer.device() is client.devices()[0]
    assert buffer.block_until_ready() is buffer
    assert buffer.is_ready()
    buffer.copy_to_host_async()
    for array in np.asarray(buffer), buffer.to_py(), np.from_dlpack(buffer):
        np.testing.assert_array_equal(array, source, strict=True)


@pytest.mark.parametrize("value", [True, 3, 2.5, 1j, np.float16(2), np.longlong(4), [[1, 2]]])
def test_other_values_are_read_as_numpy_reads_them(client, value):
    np.testing.assert_array_equal(client.buffer_from_pyval(value), np.asarray(value), strict=True)


@pytest.mark.parametrize("size", [1, 17, 5000, 1 << 20])
@pytest.mark.parametrize("offset", [0, 1, 4, 32])
@pytest.mark.parametrize(
    "options",
    [
        {"force_copy": True},
        {"host_buffer_semantics": HostBufferSemantics.IMMUTABLE_ONLY_DURING_CALL},
        {"host_buffer_semantics": HostBufferSemantics.IMMUTABLE_UNTIL_TRANSFER_COMPLETES},
    ],
)
def test_the_source_may_be_overwritten_after_a_copying_upload(client, size, offset, options):
    values = np.arange(size, dtype=np.float32)
    source = placed(values, offset)
    buffer = client.buffer_from_pyval(source, **options)
    if HostBufferSemantics.IMMUTABLE_UNTIL_TRANSFER_COMPLETES in options.values():
        buffer.block_until_ready()
    source[:] = -1
    np.testing.assert_array_equal(buffer, values)


def test_force_copy_means_a_copy_before_the_call_returns(client):
    source = np.ones(1 << 22, np.float32)
    semantics = HostBufferSemantics.IMMUTABLE_UNTIL_TRANSFER_COMPLETES
    buffer = client.buffer_from_pyval(source, None, True, semantics)
    source[::-1] = 0
    assert np.asarray(buffer).all()


@pytest.mark.parametrize("offset", [0, 4, 12])
def test_memory_aligned_to_its_element_is_shared(client, offset):
    source = placed(np.arange(9, dtype=np.float32), offset)
    buffer = client.buffer_from_pyval(source)
    assert buffer.unsafe_buffer_pointer() == address(source)
    np.testing.assert_array_equal(client.compile(double(9)).execute([buffer])[0], 2 * source)


def test_misaligned_memory_is_copied(client):
    source = placed(np.arange(9, dtype=np.float32), 1)
    buffer = client.buffer_from_pyval(source)
    assert buffer.unsafe_buffer_pointer() % 64 == 0
    np.testing.assert_array_equal(buffer, source)


@pytest.mark.parametrize("semantics", HostBufferSemantics)
@pytest.mark.parametrize("kind", strided_views())
def test_views_keep_their_values(client, kind, semantics):
    view = strided_views()[kind]
    buffer = client.buffer_from_pyval(view, host_buffer_semantics=semantics)
    np.testing.assert_array_equal(buffer, view, strict=True)


def test_a_field_of_a_record_array_keeps_its_values(client):
    records = np.array([(1, 2.5), (2, 3.5)], [("tag", "u1"), ("value", "f8")])
    assert client.buffer_from_pyval(records["value"]).to_py().tolist() == [2.5, 3.5]


@pytest.mark.parametrize("dtype", [">f4", ">i8", ">u2", ">c8"])
def test_big_endian_is_converted(client, dtype):
    array = client.buffer_from_pyval(np.array([1, 2, 300], dtype)).to_py()
    assert array.dtype.isnative
    assert array.tolist() == [1, 2, 300]


@pytest.mark.parametrize("dtype", [object, "U3", "S2", "V2", "M8[s]", "i4,f4", np.longdouble])
def test_other_dtypes_are_refused_by_name(client, dtype):
    with pytest.raises(XlaRuntimeError, match="INVALID_ARGUMENT") as caught:
        client.buffer_from_pyval(np.zeros(2, dtype))
    assert str(np.dtype(dtype)) in str(caught.value)


def test_an_upload_that_cannot_fit_is_an_error(client):
    with pytest.raises(XlaRuntimeError, match="RESOURCE_EXHAUSTED"):
        client.buffer_from_pyval(np.broadcast_to(np.float32(1), (1 << 23, 1 << 23)))


def test_a_shared_source_lives_exactly_as_long_as_its_readers(client):
    source = np.ones(4, np.float32)
    alive = weakref.ref(source)
    buffer = client.buffer_from_pyval(source)
    view = buffer.to_py()
    del source
    buffer.delete()
    assert alive() is not None
    assert view.tolist() == [1] * 4
    del view
    assert alive() is None


def test_a_background_transfer_lets_go_of_its_source(client):
    source = np.ones(1 << 20, np.float32)
    before = sys.getrefcount(source)
    semantics = HostBufferSemantics.IMMUTABLE_UNTIL_TRANSFER_COMPLETES
    buffer = client.buffer_from_pyval(source, host_buffer_semantics=semantics).block_until_ready()
    ferrule.collect_garbage()
    assert sys.getrefcount(source) == before
    assert buffer.unsafe_buffer_pointer() != address(source)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_views_share_memory_and_cannot_write(client, dtype):
    buffer = client.buffer_from_pyval(np.ones((2, 3), dtype), force_copy=True)
    for view in np.asarray(buffer), buffer.to_py(), buffer.__array__(dtype, copy=False):
        assert address(view) == buffer.unsafe_buffer_pointer()
        with pytest.raises(ValueError, match="WRITEABLE"):
            view.flags.writeable = True
    for owned in np.array(buffer), buffer.__array__(copy=True), buffer.__array__(np.float64):
        owned[:] = 0
    assert buffer.to_py().all()
    with pytest.raises(ValueError, match="copy"):
        buffer.__array__(np.float64, copy=False)


@pytest.mark.parametrize("dtype", NUMPY_TYPES.values())
def test_the_buffer_protocol_matches_numpy(client, dtype):
    source = np.arange(6).reshape(2, 3).astype(dtype)
    ours, numpys = memoryview(client.buffer_from_pyval(source)), memoryview(source)
    for name in "format", "shape", "strides", "itemsize", "nbytes":
        assert getattr(ours, name) == getattr(numpys, name)
    assert ours.readonly
    assert ours.tobytes() == source.tobytes()


def test_the_buffer_protocol_refuses_what_it_cannot_do(client):
    narrow = client.buffer_from_pyval(np.ones(2, ml_dtypes.bfloat16))
    with pytest.raises(BufferError, match="bf16"):
        memoryview(narrow)
    assert b"".join([narrow]) == b"\x80\x3f" * 2
    with pytest.raises(TypeError, match="not writable"):
        ctypes.c_float.from_buffer(client.buffer_from_pyval(np.ones(2, np.float32)))


@pytest.mark.parametrize("donate", [False, True])
def test_memory_outlives_its_buffer_and_later_use_is_an_error(client, donate):
    size = 1 << 16
    buffer = client.buffer_from_pyval(np.ones(size, np.float32), force_copy=True)
    views = [buffer.to_py(), memoryview(buffer), np.from_dlpack(buffer)]
    if donate:
        np.testing.assert_array_equal(client.compile(double(size, True)).execute([buffer])[0], 2)
    else:
        buffer.delete()
    client.buffer_from_pyval(np.zeros(size, np.float32), force_copy=True)
    assert all((np.asarray(view) == 1).all() for view in views)
    assert buffer.is_deleted()
    assert buffer.shape == (size,)
    uses = [np.asarray, memoryview, np.from_dlpack, pickle.dumps, client.buffer_from_pyval]
    methods = ["block_until_ready", "is_ready", "to_py", "unsafe_buffer_pointer"]
    for use in uses + [getattr(ferrule.Buffer, name) for name in methods]:
        with pytest.raises(XlaRuntimeError, match="donated" if donate else "deleted"):
            use(buffer)


def test_buffers_move_between_devices_and_clients():
    client, other = ferrule.get_cpu_client(num_devices=2), ferrule.get_interpreter_client()
    first, second = client.devices()
    buffer = client.buffer_from_pyval(np.arange(3), second)
    assert client.buffer_from_pyval(buffer, second) is buffer
    moves = [
        (buffer.copy_to_device(first), first),
        (buffer.copy_to_device(other.devices()[0]), other.devices()[0]),
        (client.buffer_from_pyval(buffer), first),
        (client.buffer_from_pyval(buffer, second, force_copy=True), second),
    ]
    for moved, device in moves:
        assert moved.device() is device
        assert moved.unsafe_buffer_pointer() != buffer.unsafe_buffer_pointer()
        assert moved.to_py().tolist() == [0, 1, 2]
    with pytest.raises(XlaRuntimeError, match="another client"):
        other.buffer_from_pyval(1, first)


def test_unpickled_buffers_are_welcome_in_any_client(client):
    buffer = client.buffer_from_pyval(np.ones(2, np.float32))
    for restored in pickle.loads(pickle.dumps(buffer)), copy.deepcopy(buffer):
        assert client.compile(double(2, True)).execute([restored])[0].to_py().tolist() == [2, 2]
        assert restored.is_deleted()
    assert buffer.to_py().tolist() == [1, 1]


@pytest.mark.parametrize(
    "value", [np.uint8(49), np.int32(0), np.float32(-1.5), np.False_, np.True_]
)
@pytest.mark.parametrize("convert", [bool, int, float, complex])
def test_a_scalar_converts_to_its_value(client, value, convert):
    assert convert(client.buffer_from_pyval(value)) == convert(value)


def test_only_scalars_convert(client):
    losses = [client.buffer_from_pyval(np.float32(loss)) for loss in (2.5, 1.5)]
    assert np.array(losses).tolist() == [2.5, 1.5]
    numeral = client.buffer_from_pyval(np.frombuffer(b"12", np.uint8))
    for convert in bool, int, float, complex:
        with pytest.raises((TypeError, ValueError)):
            convert(numeral)
