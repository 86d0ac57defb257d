"""DLPack against NumPy, and against a producer that sends what NumPy never would."""

import threading

import numpy as np
import pytest
from capsules import Producer, Wrapped, inside
from programs import ALL_TYPES, NUMPY_TYPES, address, double, placed, strided_views

import ferrule
from ferrule import XlaRuntimeError

READ_ONLY, IS_COPIED = 1, 2


def in_use(client):
    return client.devices()[0].memory_stats()["bytes_in_use"]


@pytest.fixture(params=[None, (1, 0), (1, 3)], ids=["legacy", "1.0", "1.3"])
def version(request):
    return request.param


@pytest.mark.parametrize("dtype", NUMPY_TYPES.values())
def test_numpy_shares_memory_both_ways(dtype):
    source = np.arange(6).reshape(2, 3).astype(dtype)
    buffer = ferrule.from_dlpack(source, copy=False)
    back = np.from_dlpack(buffer)
    assert address(source) == buffer.unsafe_buffer_pointer() == address(back)
    np.testing.assert_array_equal(back, source, strict=True)


@pytest.mark.parametrize("dtype", ALL_TYPES.values())
def test_every_element_type_crosses_a_versioned_capsule(client, dtype):
    buffer = client.buffer_from_pyval(np.ones(3, dtype))
    back = ferrule.from_dlpack(buffer, client=client)
    assert (back.dtype, back.client) == (dtype, client)
    assert back.unsafe_buffer_pointer() == buffer.unsafe_buffer_pointer()


def test_a_legacy_capsule_cannot_say_that_narrow_elements_are_padded(client):
    buffer = client.buffer_from_pyval(np.ones(3, ALL_TYPES["i4"]))
    with pytest.raises(BufferError, match=r"i4.*DLPack 1"):
        ferrule.buffer_to_dlpack_managed_tensor(buffer)
    assert not buffer.is_deleted()


@pytest.mark.parametrize("kind", strided_views())
def test_views_are_copied_unless_that_is_forbidden(kind):
    view = strided_views()[kind]
    np.testing.assert_array_equal(ferrule.from_dlpack(view), view, strict=True)
    with pytest.raises(BufferError, match="strides"):
        ferrule.from_dlpack(view, copy=False)


def test_the_stride_of_a_length_one_axis_means_nothing(version):
    producer = Producer(version, shape=(1, 3, 1, 4), strides=(999, 4, -7, 1))
    buffer = ferrule.from_dlpack(producer.capsule, copy=False)
    assert buffer.unsafe_buffer_pointer() == address(producer.values)
    buffer.delete()


@pytest.mark.parametrize("dtype, offset", [("f4", 4), ("i2", 2), ("u1", 1), ("c16", 8)])
def test_memory_aligned_to_its_element_is_shared_unless_a_copy_is_asked(dtype, offset):
    source = placed(np.arange(5).astype(dtype), offset)
    assert ferrule.from_dlpack(source).unsafe_buffer_pointer() == address(source)
    copied = ferrule.from_dlpack(source, copy=True)
    source[:] = 0
    assert copied.to_py().tolist() == [0, 1, 2, 3, 4]


def test_a_byte_offset_is_accepted_and_folded_into_exports(version):
    producer = Producer(version, shape=(2, 5), byte_offset=8)
    buffer = ferrule.from_dlpack(producer.capsule, copy=False)
    assert buffer.to_py().tolist() == [[2, 3, 4, 5, 6], [7, 8, 9, 10, 11]]
    capsule = buffer.__dlpack__(max_version=(1, 0))
    tensor = inside(capsule).tensor
    assert (tensor.data, tensor.byte_offset) == (address(producer.values) + 8, 0)
    assert (tensor.shape[:2], tensor.strides[:2]) == ([2, 5], [5, 1])
    del capsule, buffer
    assert len(producer.deletions) == 1


@pytest.mark.parametrize(
    "fields, expected",
    [
        ({"shape": (3, 4)}, np.arange(12).reshape(3, 4)),
        ({"shape": (3, 0), "data": None}, np.empty((3, 0))),
        ({"shape": (0, 3), "strides": (5, 7), "data": None}, np.empty((0, 3))),
        ({"shape": None, "byte_offset": 4}, np.array(1)),
    ],
    ids=["null strides", "null data", "null data with strides", "null shape"],
)
def test_null_fields_are_accepted_where_they_mean_something(version, fields, expected):
    producer = Producer(version, **fields)
    array = np.array(ferrule.from_dlpack(producer.capsule, copy=False))
    np.testing.assert_array_equal(array, expected.astype(np.float32), strict=True)
    assert len(producer.deletions) == 1


@pytest.mark.parametrize(
    "fields, cause",
    [
        ({"code": 99}, "type code 99"),
        ({"lanes": 4}, "4 lanes"),
        ({"bits": 128}, "128 bits"),
        ({"code": 0, "bits": 4}, "packs"),
        ({"device_type": 10}, "host memory"),
        ({"data": None}, "null data"),
        ({"shape": (-1,)}, "-1"),
        ({"ndim": -1}, "-1"),
        ({"shape": None, "ndim": 2}, "null"),
        ({"shape": (1 << 62, 1 << 62)}, "overflow"),
        ({"shape": (3,), "strides": (2,)}, "allow a copy"),
        ({"shape": (3,), "byte_offset": 1}, "aligned"),
    ],
)
def test_a_refused_tensor_is_deleted_once(version, fields, cause):
    producer = Producer(version, **fields)
    with pytest.raises(BufferError, match=cause) as caught:
        ferrule.from_dlpack(producer.capsule, copy=False)
    assert isinstance(caught.value, XlaRuntimeError)
    with pytest.raises(BufferError, match="at most once"):
        ferrule.from_dlpack(producer.capsule)
    assert len(producer.deletions) == 1


def test_an_unknown_major_version_is_refused_and_deleted():
    producer = Producer((2, 0))
    with pytest.raises(BufferError, match="version"):
        ferrule.from_dlpack(producer.capsule)
    assert len(producer.deletions) == 1


def test_a_capsule_is_used_once_and_deleted_after_its_last_reader(client, version):
    producer = Producer(version)
    buffer = ferrule.dlpack_managed_tensor_to_buffer(producer.capsule, client)
    with pytest.raises(XlaRuntimeError, match="at most once"):
        ferrule.dlpack_managed_tensor_to_buffer(producer.capsule, client)
    reader = np.from_dlpack(buffer)
    del buffer
    assert producer.deletions == []
    del reader
    assert len(producer.deletions) == 1


def test_an_unused_capsule_frees_its_memory(client, version):
    buffer = client.buffer_from_pyval(np.ones(4), force_copy=True)
    capsule = buffer.__dlpack__(max_version=version)
    del buffer
    assert in_use(client) == 32
    del capsule
    assert in_use(client) == 0


def test_an_unused_capsule_keeps_the_exception_that_ends_its_life(version):
    producer = Producer(version)
    with pytest.raises(ZeroDivisionError):
        print(ferrule.from_dlpack(producer.capsule).__dlpack__(), 1 / 0)
    assert len(producer.deletions) == 1


def test_a_deleter_never_runs_on_a_native_thread():
    client, producer = (
        ferrule.get_interpreter_client(),
        Producer(None, (1 << 16,), values=np.ones(1 << 16, "f4")),
    )
    executable = client.compile(double(1 << 16))
    buffer = ferrule.from_dlpack(producer.capsule, client=client)
    results = [executable.execute([buffer])[0] for _ in range(4)]
    del buffer
    assert results[-1].to_py()[-1] == 2
    ferrule.collect_garbage()
    assert producer.deletions == [threading.get_ident()]


def test_read_only_arrays_are_shared_and_never_written(client):
    source = np.frombuffer(np.ones(4, np.float32).tobytes(), np.float32)
    buffer = ferrule.from_dlpack(source, client=client, copy=False)
    assert buffer.unsafe_buffer_pointer() == address(source)
    assert client.compile(double(4, donate=True)).execute([buffer])[0].to_py().tolist() == [2] * 4
    capsule = ferrule.buffer_to_dlpack_managed_tensor(
        ferrule.from_dlpack(source), max_version=(1, 0)
    )
    np.from_dlpack(Wrapped(capsule))[:] = 7
    assert source.tolist() == [1] * 4


def test_exports_are_read_only_unless_they_are_copies_or_take_ownership(client):
    buffer = client.buffer_from_pyval(np.ones(4), force_copy=True)
    pointer = buffer.unsafe_buffer_pointer()

    def summary(capsule):
        return inside(capsule).flags, inside(capsule).tensor.data == pointer

    export = ferrule.buffer_to_dlpack_managed_tensor
    assert not np.from_dlpack(buffer).flags.writeable
    assert summary(buffer.__dlpack__(max_version=(1, 0))) == (READ_ONLY, True)
    assert summary(buffer.__dlpack__(max_version=(1, 0), copy=True)) == (IS_COPIED, False)
    assert summary(export(buffer, False, max_version=(1, 0))) == (READ_ONLY, True)
    assert not buffer.is_deleted()
    assert summary(export(buffer, max_version=(1, 0))) == (0, True)
    assert buffer.is_deleted()


def test_taking_ownership_spares_earlier_views(client):
    buffer = client.buffer_from_pyval(np.ones(4), force_copy=True)
    view = buffer.to_py()
    np.from_dlpack(Wrapped(ferrule.buffer_to_dlpack_managed_tensor(buffer, max_version=(1, 0))))[
        :
    ] = 7
    assert view.tolist() == [1] * 4


def test_legacy_consumers_and_producers_still_work(client):
    class OldProducer:
        def __dlpack__(self, stream=None):
            return source.__dlpack__()

    source = np.arange(4.0)
    buffer = ferrule.from_dlpack(OldProducer(), client=client, copy=False)
    for capsule in buffer.__dlpack__(), ferrule.buffer_to_dlpack_managed_tensor(buffer, False):
        assert '"dltensor"' in repr(capsule)
        assert address(np.from_dlpack(Wrapped(capsule))) == address(source)


def test_requests_that_make_no_sense_on_the_cpu_are_refused(client):
    buffer = client.buffer_from_pyval(np.ones(4))
    assert buffer.__dlpack_device__() == (1, 0)
    with pytest.raises(BufferError, match=r"\(2, 0\)"):
        buffer.__dlpack__(dl_device=(2, 0))
    with pytest.raises(BufferError, match="stream"):
        buffer.__dlpack__(stream=1)
    with pytest.raises(TypeError, match=r"__dlpack__.*list"):
        ferrule.from_dlpack([1, 2])


def test_a_buffer_made_with_no_client_is_welcome_in_any():
    client = ferrule.get_cpu_client(num_devices=2)
    buffer = ferrule.from_dlpack(np.ones(2, np.float32))
    for device in client.devices():
        (result,) = client.compile(double(2)).execute([buffer], device)
        assert (result.device(), result.to_py().tolist()) == (device, [2, 2])


def test_a_buffer_made_with_no_client_is_checked_like_any_other(client):
    add = client.compile("""
    func.func @main(%a: tensor<f32> {jax.buffer_donor = true}, %b: tensor<f32>) -> tensor<f32> {
      %sum = stablehlo.add %a, %b : tensor<f32>
      return %sum : tensor<f32>
    }""")
    first, second = (ferrule.from_dlpack(np.ones((), np.float32)) for _ in range(2))
    with pytest.raises(XlaRuntimeError, match=r"parameter 1.*twice"):
        add.execute([first, first])
    second.delete()
    with pytest.raises(XlaRuntimeError, match=r"parameter 1.*deleted"):
        add.execute([first, second])
    assert not first.is_deleted()
