"""Prints every public Python name, signature and command-line flag, one to a line."""

import enum
import importlib
import inspect
import operator
import pkgutil
import re
import subprocess
import sys

import ferrule

HOUSEKEEPING = re.compile(
    "__(init|post_init|new|del|repr|str|setattr|delattr|getattribute|[gs]etstate|getnewargs"
    # Python generates this for a dataclass only from 3.13 on.
    "|replace)__"
)
# The docs promise these, though no module lists them.
UNLISTED = [
    "__version__",
    "Buffer.__cuda_array_interface__",
    "Traceback.enabled",
    "rpc.PyRRef.to_here",
    "rpc.RRef._get_future",
    "rpc.RRef._get_type",
    "rpc.internal._InternalRPCPickler",
]
# Users get objects of these types and make none, so only their members are promised.
RETURNED = {
    "ChannelHandle": ferrule._types.ChannelHandle,
    "CompiledFunction": type(ferrule.jit(abs)),
    "HloModule": ferrule._types.HloModule,
    "WeakrefLRUCache": type(ferrule.weakref_lru_cache(tuple, abs)),
}
NEVER_MADE = {*RETURNED.values(), ferrule.Traceback, ferrule.rpc.TensorPipeAgent}


def modules():
    found = pkgutil.walk_packages(ferrule.__path__, "ferrule.")
    names = [it.name for it in found if not re.search(r"\._|\.demo\.", it.name)]
    return [ferrule, *map(importlib.import_module, names)]


def parameter(it):
    plain = it.default is it.empty or isinstance(it.default, int | float | str | tuple | None)
    return it.replace(annotation=it.empty, default=it.default if plain else ...)


def signature(value):
    try:
        parameters = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return ""
    return str(inspect.Signature([*map(parameter, parameters)])).replace("Ellipsis", "...")


def is_public(name, value):
    is_operator = name.startswith("__") and inspect.isroutine(value)
    return not HOUSEKEEPING.fullmatch(name) if is_operator else not name.startswith("_")


def describe(path, value):
    if isinstance(value, enum.Enum):
        yield f"{path} = {value.value!r}"
    elif not inspect.isclass(value):
        yield path + (signature(value) if inspect.isroutine(value) else "")
    elif issubclass(value, enum.Enum):
        for name, member in value.__members__.items():
            yield from describe(f"{path}.{name}", member)
    else:
        yield path + ("" if value in NEVER_MADE else signature(value))
        ours = [it for it in value.__mro__ if it.__module__.startswith("ferrule")]
        for name in {name for it in ours for name in vars(it)}:
            member = getattr(value, name, None)
            if is_public(name, member):
                yield from describe(f"{path}.{name}", member)


def python_names():
    for module in modules():
        everything = [name for name in vars(module) if not name.startswith("_")]
        for name in getattr(module, "__all__", everything):
            if not inspect.ismodule(value := getattr(module, name)):
                yield from describe(f"{module.__name__}.{name}", value)
    for name in UNLISTED:
        yield from describe(f"ferrule.{name}", operator.attrgetter(name)(ferrule))
    for name, value in RETURNED.items():
        yield from describe(f"returned {name}", value)


def usage(*command):
    return subprocess.check_output([sys.executable, "-m", "ferrule", *command, "-h"], text=True)


def flags():
    commands = usage().partition("Commands:")[2].partition("Options:")[0]
    names = set(re.findall(r"^  (\S+)", commands, re.M)) - {"help"}
    for command in (), *zip(names, strict=True):
        for flag in re.findall(r"^ {2,6}([-<\[]\S*(?: \S+)*)", usage(*command), re.M):
            yield " ".join(["ferrule", *command, flag])


def surface():
    return sorted({*python_names(), *flags()})


if __name__ == "__main__":
    print(*surface(), sep="\n")
