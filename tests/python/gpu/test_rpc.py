"""Device maps, between two of the GPU's devices."""

import pytest


@pytest.mark.simulated
def test_device_maps_place_buffers(in_new_process, tmp_path):
    script = f"""
        from ferrule import rpc
        import pytest, remote

        def where(buffer):
            return buffer.device().local_hardware_id, buffer

        def put(ordinal):
            allocator = ferrule.GpuAllocatorConfig(preallocate=False)
            client = ferrule.get_gpu_client(allocator_config=allocator, allowed_devices=[ordinal])
            return client.buffer_from_pyval(np.arange(1 << 14, dtype=np.int32))

        options = remote.options("file://{tmp_path}/meeting", device_maps={{"w": {{1: 0}}}})
        rpc.init_rpc("w", rank=0, world_size=1, rpc_backend_options=options)
        there, back = rpc.rpc_sync("w", where, (put(1),))
        print(there, where(back)[0], np.array_equal(back.to_py(), np.arange(1 << 14)))
        with pytest.raises(RuntimeError, match="on cuda:0 cannot go to 'w'"):
            rpc.rpc_sync("w", where, (put(0),))
        with pytest.raises(RuntimeError, match="on cuda:1 cannot go to 'w'"):
            rpc.rpc_sync("w", put, (1,))
        rpc.shutdown()
    """
    assert (
        in_new_process(script, FERRULE_TOKEN="for this test", FERRULE_INTERFACE="lo") == "0 1 True"
    )
