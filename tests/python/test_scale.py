"""Programs that are very long, very many, or held to few threads."""

import numpy as np
import pytest

import ferrule


@pytest.mark.parametrize("size", [1, 3000])
def test_a_hundred_thousand_ops_compile_and_run(size):
    # Each value needs the two before it, so no cut through the program is narrow or cheap.
    count, kind = 100_000, f"tensor<{size}xui32>"
    names = ["add", "xor", "subtract"]
    ops = (f"%v{i + 2} = stablehlo.{names[i % 3]} %v{i + 1}, %v{i} : {kind}" for i in range(count))
    body = "\n".join(ops)
    executable = ferrule.get_cpu_client().compile(
        f"func.func @main(%v0: {kind}, %v1: {kind}) -> {kind} {{\n"
        f"{body}\nreturn %v{count + 1} : {kind}\n}}"
    )
    a, b = np.random.default_rng(0).integers(0, 2**32, (2, size), np.uint32)
    (got,) = executable.execute([executable.client.buffer_from_pyval(x) for x in (a, b)])
    for i in range(count):
        a, b = b, [np.add, np.bitwise_xor, np.subtract][i % 3](b, a)
    np.testing.assert_array_equal(got, b)
    assert executable.get_compiled_memory_stats().temp_size_in_bytes < 100 * (4 * size + 64)


def test_ten_thousand_executables_leave_no_memory_or_mappings(run_python):
    run_python(
        """
        import numpy as np, ferrule

        client = ferrule.get_cpu_client()
        x = client.buffer_from_pyval(np.ones(100, np.float32))
        NEST = "%y = stablehlo.add %x, %c : tensor<100xf32>"
        # A comparator of no known form is compiled by the other code generator.
        SORT = '''%y = "stablehlo.sort"(%x) <{dimension = 0 : i64}> ({
          ^bb0(%a: tensor<f32>, %b: tensor<f32>):
            %d = stablehlo.subtract %a, %b : tensor<f32>
            %less = stablehlo.compare LT, %d, %a : (tensor<f32>, tensor<f32>) -> tensor<i1>
            stablehlo.return %less : tensor<i1>
          }) : (tensor<100xf32>) -> tensor<100xf32>'''

        def footprint_after(numbers):
            for i in numbers:
                (y,) = client.compile(f'''
                    func.func @main(%x: tensor<100xf32>) -> tensor<100xf32> {{
                      %c = stablehlo.constant dense<{i}.0> : tensor<100xf32>
                      {SORT if i % 4 == 0 else NEST}
                      return %y : tensor<100xf32>
                    }}''').execute([x])
                assert np.asarray(y)[0] == (1 if i % 4 == 0 else 1 + i)
            pages = int(open("/proc/self/statm").read().split()[1])
            return len(open("/proc/self/maps").readlines()), pages

        early, late = footprint_after(range(1000)), footprint_after(range(1000, 10_000))
        assert late[0] <= early[0] + 16 and late[1] <= early[1] + 512, (early, late)
        """
    )


@pytest.mark.parametrize("limit", ["argument", "variable", "affinity"])
def test_a_limit_of_one_thread_starts_no_workers(run_python, limit):
    run_python(
        f"""
        import os
        import numpy as np, ferrule

        def threads_started(client):
            executable = client.compile('''
                func.func @main(%x: tensor<500000xf32>) -> tensor<500000xf32> {{
                  %y = stablehlo.tanh %x : tensor<500000xf32>
                  return %y : tensor<500000xf32>
                }}''')
            before = set(os.listdir("/proc/self/task"))
            x = client.buffer_from_pyval(np.zeros(500_000, np.float32))
            executable.execute([x])[0].block_until_ready()
            return len(set(os.listdir("/proc/self/task")) - before)

        os.environ.pop("FERRULE_NUM_THREADS", None)
        four = ferrule.get_cpu_client(num_threads=4)
        with_four = threads_started(four)
        if "{limit}" == "variable":
            os.environ["FERRULE_NUM_THREADS"] = "1"
        if "{limit}" == "affinity":
            os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        one = ferrule.get_cpu_client(num_threads=1 if "{limit}" == "argument" else None)
        assert one.devices()[0].num_threads == 1
        assert threads_started(one) == with_four - 3
        """
    )


@pytest.mark.parametrize("text", ["0", "many", "-1", "1e3"])
def test_a_bad_thread_limit_is_named(monkeypatch, text):
    monkeypatch.setenv("FERRULE_NUM_THREADS", text)
    with pytest.raises(ferrule.XlaRuntimeError, match=f'FERRULE_NUM_THREADS must be .* "{text}"'):
        ferrule.get_cpu_client()
