"""Prints every public Python name, signature and command-line flag, one to a line."""

import enum
import importlib
import inspect
import pkgutil
import re
import subprocess
import sys

import ferrule

OBJECT_HOUSEKEEPING = {"__init__", "__new__", "__repr__", "__str__", "__setattr__", "__delattr__"}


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
    return name not in OBJECT_HOUSEKEEPING if is_operator else not name.startswith("_")


def describe(path, value):
    if isinstance(value, enum.Enum):
        yield f"{path} = {value.value!r}"
    elif not inspect.isclass(value):
        yield path + (signature(value) if inspect.isroutine(value) else "")
    elif issubclass(value, enum.Enum):
        for name, member in value.__members__.items():
            yield from describe(f"{path}.{name}", member)
    else:
        yield path + signature(value)
        ours = [it for it in value.__mro__ if it.__module__.startswith("ferrule")]
        for name in {name for it in ours for name in vars(it)}:
            member = getattr(value, name, None)
            # Python generates other operators for a dataclass from one version to the next.
            if is_public(name, member) and name != "__replace__":
                yield from describe(f"{path}.{name}", member)


def python_names():
    for module in modules():
        everything = [name for name in vars(module) if not name.startswith("_")]
        for name in getattr(module, "__all__", everything):
            if not inspect.ismodule(value := getattr(module, name)):
                yield from describe(f"{module.__name__}.{name}", value)


def usage(*command):
    return subprocess.check_output([sys.executable, "-m", "ferrule", *command, "-h"], text=True)


def flags():
    commands = usage().partition("Commands:")[2].partition("Options:")[0]
    for command in set(re.findall(r"^  (\S+)", commands, re.M)) - {"help"}:
        for flag in re.findall(r"^ {2,6}([-<\[]\S*(?: \S+)*)", usage(command), re.M):
            yield f"ferrule {command} {flag}"


def surface():
    return sorted({*python_names(), *flags()})


if __name__ == "__main__":
    print(*surface(), sep="\n")
