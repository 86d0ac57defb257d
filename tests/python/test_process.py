"""What the runtime does to the process around it: threads, signals, fork and exit."""

import textwrap

import pytest


def test_import_starts_no_thread_and_loads_no_peer(run_python, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    output = run_python("""
        import os
        client = ferrule.get_cpu_client(num_devices=8)
        print(len(os.listdir("/proc/self/task")), {"jax", "torch"} & set(sys.modules))
    """)
    assert output == "1 set()"


def test_dropped_clients_and_executables_leave_nothing_behind(run_python):
    output = run_python("""
        import os, time
        def threads():
            return len(os.listdir("/proc/self/task"))
        def mappings():
            with open("/proc/self/maps") as lines:
                return sum(1 for _ in lines)
        def use(rounds):
            for _ in range(rounds):
                client = ferrule.get_cpu_client(num_threads=2)
                for _ in range(10):
                    loop = client.compile(programs.ENDLESS)
                    loop.execute([client.buffer_from_pyval(np.float32(-1))])[0].to_py()
                loop.execute([client.buffer_from_pyval(np.float32(1))])
            del client, loop
            while threads() > idle:
                time.sleep(0.01)
        idle = threads()
        use(5)
        before = mappings()
        use(50)
        print(mappings() - before)
    """)
    assert int(output) < 50


@pytest.mark.parametrize("backend", ["cpu", "interpreter"])
@pytest.mark.parametrize(
    "wait",
    [
        "launch()[0].block_until_ready()",
        "np.asarray(launch()[0])",
        "np.from_dlpack(launch()[0])",
        "loop.execute_with_token([one])[1].block_until_ready()",
        "loop.execute(launch())[0].to_py()",
        "[launch() for _ in range(100)]",
    ],
)
def test_ctrl_c_ends_a_wait_and_the_endless_loop_behind_it(run_python, backend, wait):
    # The timer is Python code, so it also shows that the wait has released the GIL.
    output = run_python(f"""
        import os, signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        client = ferrule.get_{backend}_client()
        loop, one = client.compile(programs.ENDLESS), client.buffer_from_pyval(np.float32(1))
        launch = lambda: loop.execute([one])
        launch()
        try:
            threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
            {wait}
        except KeyboardInterrupt:
            print(loop.execute([client.buffer_from_pyval(np.float32(-3))])[0].to_py())
    """)
    assert output == "-3.0"


def test_a_handler_that_returns_leaves_the_work_alone(run_python):
    output = run_python("""
        import signal
        class Enough(Exception):
            pass
        client = ferrule.get_cpu_client()
        one = client.buffer_from_pyval(np.float32(1))
        (result,) = client.compile(programs.ENDLESS).execute([one])
        seen = []
        def handler(*_):
            seen.append(result.is_ready())
            if len(seen) == 3:
                raise Enough
            signal.setitimer(signal.ITIMER_REAL, 0.2)
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        try:
            result.block_until_ready()
        except Enough:
            print(seen)
    """)
    assert output == "[False, False, False]"


@pytest.mark.parametrize(
    "ending",
    [
        "",
        "threading.Thread(target=results[-1].block_until_ready, daemon=True).start()",
        "ring = [np.from_dlpack(shared), shared.__dlpack__(), memoryview(shared)]; ring += [ring]",
        "del shared, client, loop, results",
    ],
    ids=["running", "waiting", "exported", "dropped"],
)
def test_exit_is_clean_with_work_in_flight(run_python, ending):
    script = """
        import threading
        client = ferrule.get_cpu_client()
        shared = ferrule.from_dlpack(np.ones((), np.float32), client=client)
        loop = client.compile(programs.ENDLESS)
        results = [loop.execute([shared])[0] for _ in range(3)]
        print("started")
    """
    assert run_python(textwrap.dedent(script) + ending) == "started"


def test_a_forked_child_works_or_blames_the_fork(run_python):
    output = run_python("""
        import os
        def doubled(client, buffer):
            return client.compile(programs.double(buffer.size)).execute([buffer])[0]
        size = 1 << 19
        client = ferrule.get_cpu_client(num_threads=2)
        ready = doubled(client, ferrule.from_dlpack(np.ones(size, np.float32))).block_until_ready()
        loop, one = client.compile(programs.ENDLESS), client.buffer_from_pyval(np.float32(1))
        (pending,) = loop.execute([one])
        if child := os.fork():
            sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        uses = [
            pending.block_until_ready,
            lambda: loop.execute([one]),
            lambda: client.buffer_from_pyval(1),
            lambda: client.compile(programs.ENDLESS),
        ]
        for use in uses:
            try:
                use()
            except ferrule.XlaRuntimeError as error:
                print(error.code, "fork" in str(error))
        print(doubled(ferrule.get_cpu_client(), ferrule.from_dlpack(ready)).to_py()[-1])
        del client, ready, loop, one, pending, uses, use
    """)
    assert output.splitlines() == ["FAILED_PRECONDITION True"] * 4 + ["4.0"]


def test_a_forked_child_is_safe_from_threads_that_slept_in_the_parent(run_python):
    output = run_python("""
        import os
        def start_threads(count):
            client = ferrule.get_cpu_client(num_devices=count)
            loop = client.compile(programs.ENDLESS)
            for device in client.devices():
                loop.execute([client.buffer_from_pyval(np.float32(-1), device)])[0].to_py()
            return client
        asleep = start_threads(16)
        if child := os.fork():
            sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        print(start_threads(64).device_count())
    """)
    assert output == "64"


def test_one_ctrl_c_is_raised_once(run_python):
    output = run_python("""
        import signal
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        client = ferrule.get_cpu_client()
        one = client.buffer_from_pyval(np.float32(1))
        (result,) = client.compile(programs.ENDLESS).execute([one])
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            memoryview(result)
        except KeyboardInterrupt:
            print(one.__array__())
    """)
    assert output == "1.0"
