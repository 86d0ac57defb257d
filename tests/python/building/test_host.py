import ctypes
import gc
import subprocess
import threading

import numpy as np
import pytest

import ferrule
from ferrule import Shape, XlaBuilder, XlaRuntimeError, jit, ops, outfeed_receiver, pmap

F32 = np.float32
PAIR = Shape("f32[2]")


def calling(client, function, transform=jit):
    def program(x):
        return client.emit_python_callback(function, x.builder, [x], [PAIR])[0][0] + 1

    return transform(program, client=client)


def test_infeed_and_outfeed(client):
    builder, shape = XlaBuilder("echo"), Shape("(f32[2], (s32[]))")
    (x, (n,)), token = ops.InfeedWithToken(ops.CreateToken(builder), shape)
    ops.OutfeedWithToken(ops.Tuple(builder, [x * 2, ops.Tuple(builder, [n + 1])]), token, shape)
    echo, device = client.compile(builder.build()), client.devices()[0]
    for number in range(3):
        echo.execute([])
        device.transfer_to_infeed((F32([1, number]), (np.int32(number),)))
    with pytest.raises(XlaRuntimeError, match=r"must be \[f32\[2\]\], not \[f32\[2\], s32\[\]\]"):
        device.transfer_from_outfeed(PAIR)
    for number in range(3):
        x, (n,) = device.transfer_from_outfeed(shape)
        assert (x.tolist(), n) == ([2, 2 * number], number + 1)
    device.transfer_to_infeed(F32(1))
    with pytest.raises(XlaRuntimeError, match="infeed: the program expects"):
        echo.execute_with_token([])[1].block_until_ready()


def test_full_feeds_make_their_writers_wait(client):
    device, block = client.devices()[0], np.zeros(129 << 20, np.uint8)
    builder, shape = XlaBuilder("pass"), Shape.array_shape(block.dtype, block.shape)
    ops.OutfeedWithToken(*ops.InfeedWithToken(ops.CreateToken(builder), shape))
    pass_on = client.compile(builder.build())
    writer = threading.Thread(target=lambda: [device.transfer_to_infeed(block) for _ in range(2)])
    writer.start()
    writer.join(0.5)
    assert writer.is_alive()
    tokens = [pass_on.execute_with_token([])[1] for _ in range(2)]
    writer.join()
    waiter = threading.Thread(target=tokens[1].block_until_ready)
    waiter.start()
    waiter.join(0.5)
    assert waiter.is_alive()
    assert [device.transfer_from_outfeed(shape).size for _ in range(2)] == [block.size] * 2
    waiter.join()


def test_the_outfeed_receiver(caplog):
    client, seen = ferrule.get_cpu_client(num_devices=2), []

    def consume(device, consumer, arrays):
        seen.append((device.id, consumer, *(array.tolist() for array in arrays)))
        assert consumer != 2, "the consumer's own fault"

    def report(x):
        token = ops.CreateToken(x.builder)
        for consumer in (1, 2, 3):
            token = receiver.add_outfeed(x.builder, token, consumer, [x, x * consumer])
        return x

    with outfeed_receiver.start(consume, [client], max_queue_size_bytes=1) as receiver:
        with pytest.raises(RuntimeError, match="has an outfeed receiver already"):
            outfeed_receiver.start(consume, [client])
        pmap(report, client=client)(F32([1, 2])).block_until_ready()
    in_order = sorted(seen, key=lambda entry: entry[0])
    assert in_order == [(d, c, d + 1, (d + 1) * c) for d in (0, 1) for c in (1, 2, 3)]
    assert caplog.text.count("AssertionError: the consumer's own fault") == 2


def test_a_receiver_stops_while_its_program_goes_on(client):
    seen, enough = threading.Semaphore(0), threading.Event()
    receiver = outfeed_receiver.start(lambda *_: seen.release(), [client])
    condition, body, main = (XlaBuilder(name) for name in ("condition", "body", "main"))
    ops.Parameter(condition, 0, Shape("pred[]"))
    receiver.add_outfeed(body, ops.CreateToken(body), 1, [ops.Parameter(body, 0, Shape("pred[]"))])
    goes_on, _ = client.emit_python_callback(
        lambda: not enough.wait(0.005), body, [], [Shape("pred[]")], has_side_effects=True
    )
    ops.While(condition.build(), body.build(goes_on[0]), ops.Constant(main, True))
    (result,) = client.compile(main.build()).execute([])
    seen.acquire()
    receiver.stop()
    assert not result.is_ready()
    enough.set()
    assert not result


def test_a_callback_by_descriptor(client):
    descriptor, keep = client.get_emit_python_callback_descriptor(np.sort, [PAIR], [PAIR])
    builder = XlaBuilder("sort")
    operands = [ops.Constant(builder, np.uint64(descriptor)), ops.Parameter(builder, 0, PAIR)]
    ops.CustomCall(builder, b"xla_python_cpu_callback", operands, Shape.tuple_shape([PAIR]))
    executable, x = client.compile(builder.build()), client.buffer_from_pyval(F32([2, 1]))
    assert executable.execute([x])[0].to_py().tolist() == [1, 2]
    del keep
    with pytest.raises(XlaRuntimeError, match="function that is gone"):
        executable.execute([x])[0].block_until_ready()


def test_a_callback_by_send_and_recv():
    client, builder = ferrule.get_cpu_client(num_devices=2), XlaBuilder("divide")
    sends = [client.create_device_to_host_channel_handle() for _ in range(2)]
    recvs = [client.create_host_to_device_channel_handle().handle for _ in range(2)]
    assert len({client.create_channel_handle().handle, *(it.handle for it in sends), *recvs}) == 5
    x, token = ops.Parameter(builder, 0, PAIR), ops.CreateToken(builder)
    token = ops.SendToHost(x + 7, ops.SendToHost(x, token, PAIR, sends[1]), PAIR, sends[0])
    rest, token = ops.RecvFromHost(token, PAIR, recvs[1])
    ops.Tuple(builder, [ops.RecvFromHost(token, PAIR, recvs[0])[0], rest])
    callback = client.make_python_callback_from_host_send_and_recv(
        divmod, [PAIR, PAIR], [PAIR, PAIR], sends, recvs
    )
    options = ferrule.CompileOptions(num_replicas=2)
    executable = client.compile(builder.build(), options, host_callbacks=[callback])
    stored = client.serialize_executable(executable)
    shards = [client.buffer_from_pyval(F32([2, 3]) * (it.id + 1), it) for it in client.devices()]
    for each in (executable, client.deserialize_executable(stored, host_callbacks=[callback])):
        results = each.execute_sharded_on_local_devices([shards])
        assert np.asarray(results).tolist() == [[[4, 3], [2, 2]], [[1, 1], [3, 1]]]
    with pytest.raises(XlaRuntimeError, match="no host callback for channel"):
        client.compile(builder.build())


def test_a_callback_that_raises_fails_that_launch_alone(client):
    def picky(x):
        if x[0] < 0:
            raise KeyError("negative")
        return x if x[0] else x.astype(int)

    function = calling(client, picky)
    good, bad, wrong, later = (function(F32([first, 1])) for first in (1, -1, 0, 2))
    del function
    gc.collect()
    with pytest.raises(XlaRuntimeError, match=r"(?s)Traceback.*in picky.*KeyError: 'negative'"):
        bad.block_until_ready()
    with pytest.raises(XlaRuntimeError, match=r"results must be \[f32\[2\]\], not \[s64\[2\]\]"):
        wrong.block_until_ready()
    assert np.asarray([good, later]).tolist() == [[2, 2], [3, 2]]


def test_a_callback_may_use_the_runtime():
    client = ferrule.get_cpu_client(num_devices=2)
    innermost, heavy = calling(client, lambda x: x * 2), jit(lambda x: x @ x, client=client)

    def busy(x):
        product = heavy(heavy(np.ones((128, 128), F32))).copy_to_device(client.devices()[1])
        return np.asarray(innermost(innermost(x))) + np.asarray(product)[0, 0] / 128**3

    results = [calling(client, busy)(F32([1, 2]))]
    results += calling(client, busy, pmap)(F32([[1, 2], [1, 2]]))
    assert np.asarray(results).tolist() == [[9, 13]] * 3


def test_a_callback_that_waits_for_a_later_launch_gets_an_error(client):
    later, launched = [], threading.Event()
    first = calling(client, lambda _: launched.wait() and later[0].to_py())(F32([1, 2]))
    later.append(calling(client, lambda x: x)(F32([1, 2])))
    launched.set()
    with pytest.raises(XlaRuntimeError, match="a later one on the same device"):
        first.block_until_ready()
    assert later[0].to_py().tolist() == [2, 3]


def test_c_functions(client, tmp_path):
    (tmp_path / "targets.c").write_text("""
        void swap(float *out, const float **in) { out[0] = in[0][1]; out[1] = in[0][0]; }
        void split(float **out, const float **in) { *out[0] = in[0][0]; *out[1] = in[0][1]; }
    """)
    subprocess.run(["cc", "-shared", "-fPIC", "targets.c", "-o", "t.so"], cwd=tmp_path, check=True)
    library, new_capsule = ctypes.CDLL(tmp_path / "t.so"), ctypes.pythonapi["PyCapsule_New"]
    new_capsule.restype = ctypes.py_object
    ferrule.register_custom_call_target("test_swap", library.swap)
    ferrule.register_custom_call_target(b"test_split", new_capsule(library.split, None, None))

    def program(x):
        swapped = ops.CustomCall(x.builder, "test_swap", [x], PAIR)
        return list(ops.CustomCall(x.builder, "test_split", [swapped], Shape("(f32[], f32[])")))

    assert [*map(float, jit(program, client=client)(F32([1, 2])))] == [2, 1]
    with pytest.raises(XlaRuntimeError, match="ALREADY_EXISTS"):
        ferrule.register_custom_call_target("test_swap", library.split)
    with pytest.raises(XlaRuntimeError, match="must have API_VERSION_ORIGINAL"):
        version = ops.CustomCallApiVersion.API_VERSION_STATUS_RETURNING
        ops.CustomCall(XlaBuilder("status"), "test_swap", [], PAIR, api_version=version)
    for bad in (print, 0, None):
        with pytest.raises(ValueError, match="expected a capsule"):
            ferrule.register_custom_call_target("test_bad", bad)


def test_an_exit_lets_launches_make_their_callbacks(run_python):
    script = """
        client = ferrule.get_cpu_client()

        @ferrule.jit
        def report(x):
            client.emit_python_callback(print, x.builder, [x], [])

        for number in range(5):
            report(number)
    """
    assert run_python(script).split() == list("01234")


def test_a_failure_that_no_result_can_raise_is_logged(client, capfd):
    def program(x):
        client.emit_python_callback(lambda: {}["missing"], x.builder, [], [])

    jit(program, client=client)(1)
    calling(client, lambda x: x)(F32([1, 2])).block_until_ready()
    assert "KeyError: 'missing'" in capfd.readouterr().err


def test_an_exit_does_not_wait_for_what_is_pending(run_python):
    script = """
        import threading, time
        from ferrule import Shape, jit, ops

        clients, started = [ferrule.get_cpu_client() for _ in range(4)], threading.Semaphore(0)

        def stuck(*_):
            started.release()
            threading.Event().wait()

        def restless():
            started.release()
            while True:
                time.sleep(0)

        def program(x, kind):
            token = ops.CreateToken(x.builder)
            if kind == "infeed":
                return ops.InfeedWithToken(token, Shape("f32[]"))[0]
            if kind == "outfeed":
                receiver.add_outfeed(x.builder, token, 1, [x])
            else:
                clients[0].emit_python_callback(kind, x.builder, [], [], has_side_effects=True)
            return x

        receiver = ferrule.outfeed_receiver.start(stuck, clients[:1])
        kinds = zip(clients, ["outfeed", "infeed", stuck, restless])
        results = [jit(program, 1, client=client)(1.0, kind) for client, kind in kinds]
        for _ in range(3):
            started.acquire()
        print("leaving")
    """
    assert run_python(script) == "leaving"
