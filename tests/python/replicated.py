"""Random programs with one collective, and a NumPy model of what each device gets."""

import functools
from dataclasses import dataclass

import numpy as np
from programs import ALL_TYPES

import ferrule

KINDS = ["all_reduce", "reduce_scatter", "all_gather", "all_to_all"]
KINDS += ["collective_permute", "collective_broadcast", "collective_reduce"]
CHANNEL = "channel_handle = #stablehlo.channel_handle<handle = 3, type = 1>"
BODIES = {
    "add": np.add,
    "multiply": np.multiply,
    "minimum": np.minimum,
    "maximum": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    # These two show the order in which members are combined.
    "subtract": np.subtract,
    "second": lambda _, second: second,
}


def tensor(dims, element):
    return f"tensor<{''.join(f'{size}x' for size in dims)}{element}>"


def summing(size=2):
    """Sums a vector over all replicas."""
    vector = tensor([size], "f32")
    return f"""
    func.func @main(%x: {vector}) -> {vector} {{
      %y = "stablehlo.all_reduce"(%x) {region("add", "f32")}
        {{replica_groups = {table([])}}} : ({vector}) -> {vector}
      return %y : {vector}
    }}"""


def region(body, element):
    scalar = tensor([], element)
    op = "" if body == "second" else f"%c = stablehlo.{body} %a, %b : {scalar}"
    result = "%c" if op else "%b"
    return f"({{ ^bb0(%a: {scalar}, %b: {scalar}): {op} stablehlo.return {result} : {scalar} }})"


def table(rows, width=0):
    width = max(map(len, rows), default=width)
    padded = [[*row, *[-1] * (width - len(row))] for row in rows]
    return f"dense<{padded or ''}> : tensor<{len(rows)}x{width}xi64>"


def bodies_of(element):
    if element == "i1":
        return ["and", "or", "xor", "second"]
    if element.startswith(("i", "ui")):
        return list(BODIES)
    if element.startswith("complex"):
        return ["add", "multiply", "subtract", "second"]
    arithmetic = ["add", "multiply", "subtract"] if element in ("f16", "bf16", "f32", "f64") else []
    return [*arithmetic, "minimum", "maximum", "second"]


def values(rng, element, dims):
    """Where a sum may be rounded once or at each step, they are such that it is exact."""
    if element == "i1":
        drawn = rng.random(dims) < 0.5
    elif element.startswith(("i", "ui")):
        drawn = rng.integers(-(2**63), 2**63, dims)
    elif element.startswith("complex"):
        drawn = rng.integers(1, 3, dims) + 1j * rng.integers(3, 6, dims)
    elif element in ("f32", "f64"):
        drawn = rng.standard_normal(dims)
    else:
        drawn = rng.choice([0.5, 1.0, 2.0, 4.0], dims)
    return np.asarray(drawn).astype(ALL_TYPES[element])


def fold(body, arrays):
    dtype = arrays[0].dtype
    wide = np.int64 if dtype.name in ("int2", "int4", "uint2", "uint4") else dtype
    with np.errstate(all="ignore"):
        total = functools.reduce(BODIES[body], [array.astype(wide) for array in arrays])
    return np.asarray(total).astype(dtype)


def pick(rng, items):
    return items[rng.integers(len(items))]


def draw_groups(rng, kind, count):
    ids = rng.permutation(count).tolist()
    if kind == "collective_permute":
        pairs = list(zip(ids, rng.permutation(count).tolist(), strict=True))
        return pairs[: pick(rng, [count, count, rng.integers(count + 1)])]
    if rng.random() < 0.25:
        return []
    if kind in ("reduce_scatter", "all_gather", "all_to_all"):
        size = pick(rng, [count] + [size for size in range(1, count + 1) if count % size == 0])
        return [ids[at : at + size] for at in range(0, count, size)]
    cut, end = rng.integers(count), count if kind == "all_reduce" else rng.integers(count) + 1
    return [group for group in (ids[: min(cut, end)], ids[cut:end]) if group]


def draw_mode(rng, kind, replicas, partitions):
    """The attributes, how many ids there are, and the groups of ranks for a group of ids."""

    def by_replica(group):
        return [[r * partitions + p for r in group] for p in range(partitions)]

    def by_partition(group):
        return [[r * partitions + p for p in group] for r in range(replicas)]

    def together(group):
        return [[rank for ranks in by_replica(group) for rank in ranks]]

    modes = [([], replicas, by_replica)]
    if kind in ("all_reduce", "reduce_scatter", "all_gather"):
        modes.append(([CHANNEL], replicas, together))
        modes.append(([CHANNEL, "use_global_device_ids"], replicas * partitions, lambda it: [it]))
    else:
        modes.append(([CHANNEL], partitions, by_partition))
    useful = [mode for mode in modes if mode[1] > 1 or mode[2] is together]
    return pick(rng, useful if useful and rng.random() < 0.9 else modes)


@dataclass
class Case:
    """`inputs[i][rank]` is operand i on a device, and `outputs` likewise."""

    text: str
    options: ferrule.CompileOptions
    inputs: list
    outputs: list


def draw(rng, kind, element, num_devices, is_large=False):
    replicas = pick(rng, [n for n in range(1, num_devices + 1) if num_devices % n == 0])
    partitions = num_devices // replicas
    attributes, count, to_ranks = draw_mode(rng, kind, replicas, partitions)
    ids = draw_groups(rng, kind, count)
    is_permute = kind == "collective_permute"
    groups = [it for group in ids or [range(count)][is_permute:] for it in to_ranks(group)]
    name = "source_target_pairs" if is_permute else "replica_groups"
    attributes = [*attributes, f"{name} = {table(ids, 2 * is_permute)}"]

    size = len(groups[0]) if groups else 1
    has_axes = kind in ("reduce_scatter", "all_gather", "all_to_all")
    rank = rng.integers(has_axes or is_large, 4)
    axis, other = rng.integers(max(rank, 1), size=2)
    attributes += {
        "reduce_scatter": [f"scatter_dimension = {axis}"],
        "all_gather": [f"all_gather_dim = {axis}"],
        "all_to_all": [
            f"split_dimension = {axis}, concat_dimension = {other}, split_count = {size}"
        ],
    }.get(kind, [])
    inputs = []
    for _ in range(1 if kind in ("reduce_scatter", "collective_permute") else rng.integers(1, 4)):
        dims = rng.choice([0, 1, 2, 3, 5], rank, p=[0.02, 0.2, 0.26, 0.26, 0.26])
        if is_large:
            dims[other] = rng.integers(20_000, 40_000) // max(1, dims.prod())
        if kind in ("reduce_scatter", "all_to_all"):
            dims[axis] *= size
        inputs.append([values(rng, element, dims) for _ in range(num_devices)])
    roots = np.zeros(len(inputs), np.int32)
    has_roots = kind in ("collective_broadcast", "collective_reduce") and rng.random() < 0.4
    if has_roots:
        roots[:] = rng.integers(min(map(len, groups)), size=len(inputs))
        attributes.append("has_dynamic_root")
    body = pick(rng, bodies_of(element))

    def result(parts, own, root):
        match kind:
            case "all_reduce":
                return fold(body, parts)
            case "reduce_scatter":
                return np.split(fold(body, parts), size, axis)[own]
            case "all_gather":
                return np.concatenate(parts, axis)
            case "all_to_all":
                return np.concatenate([np.split(it, size, axis)[own] for it in parts], other)
            case "collective_broadcast":
                return parts[root]
            case "collective_reduce" if own == root:
                return fold(body, parts)
            case "collective_permute" if own == 1:
                return parts[0]

    outputs = []
    for operand, root in zip(inputs, roots, strict=True):
        zeros = np.frombuffer(bytes(operand[0].nbytes), operand[0].dtype).reshape(operand[0].shape)
        outputs.append([zeros] * num_devices)
        for group in groups:
            for own, member in enumerate(group):
                found = result([operand[rank] for rank in group], own, root)
                outputs[-1][member] = outputs[-1][member] if found is None else found

    types = [tensor(operand[0].shape, element) for operand in inputs]
    if has_roots:
        inputs.append([roots] * num_devices)
        types.append(tensor(roots.shape, "i32"))
    names = [f"%x{at}" for at in range(len(types))]
    results = ", ".join(tensor(output[0].shape, element) for output in outputs)
    text = f"""
    func.func @main({", ".join(map(": ".join, zip(names, types, strict=True)))}) -> ({results}) {{
      %y:{len(outputs)} = "stablehlo.{kind}"({", ".join(names)})
        {region(body, element) if "reduce" in kind else ""}
        {{{", ".join(attributes)}}} : ({", ".join(types)}) -> ({results})
      return {", ".join(f"%y#{at}" for at in range(len(outputs)))} : {results}
    }}"""
    assignment = rng.permutation(num_devices).reshape(replicas, partitions).tolist()
    options = ferrule.CompileOptions(
        num_replicas=replicas, num_partitions=partitions, device_assignment=assignment
    )
    return Case(text, options, inputs, outputs)


def check(client, case):
    """Runs a case on this process's devices, and compares the bits."""
    executable = client.compile(case.text, case.options)
    ranks = [r * case.options.num_partitions + p for r, p in executable.local_logical_device_ids()]
    places = list(zip(ranks, executable.local_devices(), strict=True))
    arguments = [
        [client.buffer_from_pyval(x[rank], on) for rank, on in places] for x in case.inputs
    ]
    results = executable.execute_sharded_on_local_devices(arguments)
    for shards, expected in zip(results, case.outputs, strict=True):
        for shard, (rank, device) in zip(shards, places, strict=True):
            found, wanted = shard.to_py(), expected[rank]
            assert (shard.device(), found.shape) == (device, wanted.shape), case.text
            assert found.tobytes() == wanted.tobytes(), (case.text, rank, found, wanted)


def check_many(client, seed, small, large):
    """Every kind of collective, with some small cases and some that take the other algorithms."""
    rng = np.random.default_rng([seed, client.device_count()])
    elements = [*ALL_TYPES, *["f32", "i32"] * 5]
    for kind in KINDS:
        for at in range(small + large):
            check(client, draw(rng, kind, pick(rng, elements), client.device_count(), at >= small))
