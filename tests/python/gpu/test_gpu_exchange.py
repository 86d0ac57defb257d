"""DLPack and the CUDA Array Interface, with the driver itself as the other library."""

import ml_dtypes
import numpy as np
import pytest
from capsules import Producer, inside
from jobs import until
from programs import double, strided_views

import ferrule

CUDA = 2
VALUES = np.arange(60, dtype=np.float32)


class Foreign:
    """An array that is still being filled, on a stream of its own."""

    def __init__(self, driver, **fields):
        self.driver, self.stream = driver, driver.stream()
        self.address = driver.upload(VALUES, self.stream)
        self.producer = Producer(**{"shape": (60,), **fields}, data=self.address, device_type=CUDA)

    def __dlpack_device__(self):
        return CUDA, 0

    def __dlpack__(self, stream, **_):
        event = self.driver.made("cuEventCreate", 2)
        self.driver.call("cuEventRecord", event, self.stream)
        self.driver.call("cuStreamWaitEvent", stream, event, 0)
        return self.producer.capsule

    def await_deletion(self):
        until(lambda: ferrule.collect_garbage() or self.producer.deletions)
        assert len(self.producer.deletions) == 1


@pytest.mark.parametrize("is_given", [False, True])
def test_an_import_is_shared_and_follows_its_producers_stream(client, driver, is_given):
    foreign, in_place = Foreign(driver), client.compile(double(60, donate=True))
    x = ferrule.from_dlpack(foreign, client=client if is_given else None, copy=False)
    (y,) = client.compile(double(60)).execute([x])
    assert isinstance(x.device(), ferrule.GpuDevice)
    assert x.unsafe_buffer_pointer() == foreign.address
    np.testing.assert_array_equal(y.to_py(), 2 * VALUES)
    np.testing.assert_array_equal(in_place.execute([x])[0].to_py(), 2 * VALUES)
    untouched = driver.download(foreign.address, 60)
    driver.synchronize()
    np.testing.assert_array_equal(untouched, VALUES)
    foreign.await_deletion()


@pytest.mark.parametrize("kind", [*strided_views(), "misaligned"])
def test_what_cannot_be_shared_is_copied_on_the_device(client, driver, kind):
    whole = np.arange(60, dtype=np.float32).reshape(3, 4, 5)
    view = {**strided_views(), "misaligned": whole[1, 1:]}[kind]
    if kind == "column-major":
        view = whole.T
    fields = {
        "shape": view.shape,
        "strides": [stride // 4 for stride in view.strides],
        "byte_offset": 4 * int(view.flat[0]),
    }
    refused, foreign = Foreign(driver, **fields), Foreign(driver, **fields)
    with pytest.raises(BufferError, match="allow a copy"):
        ferrule.from_dlpack(refused, client=client, copy=False)
    np.testing.assert_array_equal(ferrule.from_dlpack(foreign, client=client).to_py(), view)
    refused.await_deletion()
    foreign.await_deletion()


def test_tensors_cross_between_the_host_and_a_gpu(client, driver):
    cpu, foreign = ferrule.get_cpu_client(), Foreign(driver)
    np.testing.assert_array_equal(cpu.buffer_from_pyval(foreign).to_py(), VALUES)
    foreign.await_deletion()
    with pytest.raises(BufferError, match="host memory"):
        ferrule.from_dlpack(VALUES, client=client, copy=False)
    x = ferrule.from_dlpack(VALUES, client=client)
    np.testing.assert_array_equal(np.from_dlpack(x, device="cpu"), VALUES)
    with pytest.raises(BufferError, match="device"):
        x.__dlpack__(dl_device=(1, 0), copy=False)
    capsule = ferrule.buffer_to_dlpack_managed_tensor(x)
    back = ferrule.dlpack_managed_tensor_to_buffer(capsule, cpu, client)
    assert x.is_deleted() and back.client is client
    np.testing.assert_array_equal(back.to_py(), VALUES)


@pytest.mark.parametrize("own_stream", [False, True])
def test_an_export_makes_its_consumers_stream_wait(client, driver, own_stream):
    stream = driver.stream() if own_stream else 1
    (y,) = client.compile(double(60)).execute([client.buffer_from_pyval(VALUES)])
    capsule = y.__dlpack__(stream=stream, max_version=(1, 0))
    tensor = inside(capsule).tensor
    assert (tensor.device_type, tensor.device_id) == y.__dlpack_device__() == (CUDA, 0)
    seen = driver.download(tensor.data, 60, stream)
    driver.synchronize(stream)
    np.testing.assert_array_equal(seen, 2 * VALUES)
    with pytest.raises(BufferError, match="no CUDA stream"):
        y.__dlpack__(stream=0)


@pytest.mark.simulated
def test_a_consumer_may_let_go_before_its_work_has_run(client, driver):
    twice, x = client.compile(double(60)), client.buffer_from_pyval(VALUES).block_until_ready()
    driver.pause()
    (y,) = twice.execute([x])
    capsule = y.__dlpack__(stream=1, max_version=(1, 0))
    seen = driver.download(inside(capsule).tensor.data, 60)
    del capsule, y
    (later,) = twice.execute(twice.execute([x]))
    driver.pause(False)
    np.testing.assert_array_equal(later.to_py(), 4 * VALUES)
    driver.synchronize()
    np.testing.assert_array_equal(seen, 2 * VALUES)


def test_taking_ownership_waits_for_the_launches_that_read_it(client, driver):
    twice, x = client.compile(double(60)), client.buffer_from_pyval(VALUES)
    address = x.unsafe_buffer_pointer()
    (y,) = twice.execute([x])
    capsule = ferrule.buffer_to_dlpack_managed_tensor(x, max_version=(1, 0))
    assert y.is_ready() and inside(capsule).tensor.data == address


def test_the_cuda_array_interface_names_ready_memory(client, driver):
    (y,) = client.compile(double(60)).execute([client.buffer_from_pyval(VALUES)])
    interface, stream = y.__cuda_array_interface__, driver.stream()
    seen = driver.download(interface["data"][0], 60, stream)
    driver.synchronize(stream)
    np.testing.assert_array_equal(seen, 2 * VALUES)
    assert interface == {
        "shape": (60,),
        "typestr": "<f4",
        "data": (y.unsafe_buffer_pointer(), True),
        "strides": None,
        "stream": None,
        "version": 3,
    }
    assert client.buffer_from_pyval(np.ones((2, 0))).__cuda_array_interface__["data"][0] == 0
    narrow = client.buffer_from_pyval(np.ones(2, ml_dtypes.bfloat16))
    assert not hasattr(narrow, "__cuda_array_interface__")
