"""pprof's format: ``profile.proto``, as bytes and in protobuf's mapping to JSON."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from ferrule._errors import XlaRuntimeError
from ferrule._native import Client
from ferrule._traceback import Frame

# Each message's fields, numbered from 1. A type is `int64` unless given, and `*` repeats it.
_SCHEMA = {
    "Profile": "sampleType:*ValueType sample:*Sample mapping:*Mapping location:*Location "
    "function:*Function stringTable:*string dropFrames keepFrames timeNanos durationNanos "
    "periodType:ValueType period comment:*int64 defaultSampleType docUrl",
    "ValueType": "type unit",
    "Sample": "locationId:*uint64 value:*int64 label:*Label",
    "Label": "key str num numUnit",
    "Mapping": "id:uint64 memoryStart:uint64 memoryLimit:uint64 fileOffset:uint64 filename buildId "
    "hasFunctions:bool hasFilenames:bool hasLineNumbers:bool hasInlineFrames:bool",
    "Location": "id:uint64 mappingId:uint64 address:uint64 line:*Line isFolded:bool",
    "Line": "functionId:uint64 line column",
    "Function": "id:uint64 name systemName filename startLine",
}
_NUMBERS = {"int64": range(-(2**63), 2**63), "uint64": range(2**64), "bool": range(2)}


def _fields(message: str) -> Iterator[tuple[int, str, str, bool]]:
    """Each field's number, name and type, and whether it repeats."""
    for number, field in enumerate(_SCHEMA[message].split(), 1):
        name, _, kind = field.partition(":")
        yield number, name, kind.lstrip("*") or "int64", kind.startswith("*")


def _varint(number: int) -> bytes:
    number %= 2**64
    groups = [number >> shift & 127 for shift in range(0, max(number.bit_length(), 1), 7)]
    return bytes([group | 128 for group in groups[:-1]] + groups[-1:])


def _encode(message: str, value: dict[str, Any]) -> bytes:
    # JSON may spell a name as the .proto file does.
    given = {name.replace("_", "").lower(): (name, item) for name, item in value.items()}
    out = bytearray()
    for number, name, kind, repeats in _fields(message):
        _, items = given.pop(name.lower(), (name, None))
        if repeats and not isinstance(items, list | None):
            raise ValueError(f"{name} must be a list")
        for item in () if items is None else items if repeats else [items]:
            if kind not in _NUMBERS:
                data = item.encode() if kind == "string" else _encode(kind, item)
                out += _varint(number << 3 | 2) + _varint(len(data)) + data
            elif int(item) in _NUMBERS[kind] and float(item).is_integer():
                out += _varint(number << 3) + _varint(int(item))
            else:
                raise ValueError(f"{name} cannot be {item}")
    if given:
        raise ValueError(f"a {message} has no field {next(iter(given.values()))[0]!r}")
    return bytes(out)


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    number = 0
    for shift, byte in zip(range(0, 70, 7), data[at : at + 10], strict=False):
        number |= (byte & 127) << shift
        if byte < 128:
            return number % 2**64, at + shift // 7 + 1
    raise ValueError("a number does not end")


def _records(data: bytes) -> Iterator[tuple[int, int | bytes]]:
    at = 0
    while at < len(data):
        tag, at = _read_varint(data, at)
        number, after = _read_varint(data, at) if tag & 7 in (0, 2) else (0, at)
        at = after + {0: 0, 1: 8, 2: number, 5: 4}.get(tag & 7, len(data) + 1)
        if at > len(data) or tag < 8:
            raise ValueError("a field is cut short or of no known kind")
        yield tag >> 3, data[after:at] if tag & 7 else number


def _unpacked(data: bytes) -> Iterator[int]:
    at = 0
    while at < len(data):
        number, at = _read_varint(data, at)
        yield number


def _decode(message: str, data: bytes) -> dict[str, Any]:
    fields, value = {number: rest for number, *rest in _fields(message)}, dict[str, Any]()
    for number, raw in _records(data):
        if number not in fields:
            continue
        name, kind, repeats = fields[number]
        items: list[Any]
        if kind in _NUMBERS:
            numbers = [raw] if isinstance(raw, int) else _unpacked(raw)
            signed = [it - 2**64 if it >> 63 and kind == "int64" else it for it in numbers]
            items = [*map(bool if kind == "bool" else str, signed)]
        elif isinstance(raw, bytes):
            items = [raw.decode(errors="replace") if kind == "string" else _decode(str(kind), raw)]
        else:
            raise ValueError(f"{name} cannot be a number")
        if repeats:
            value.setdefault(str(name), []).extend(items)
        elif items:
            value[str(name)] = items[-1]
    return value


def json_to_pprof_profile(text: str | bytes, /) -> bytes:
    """Encode a profile that is given in protobuf's mapping to JSON."""
    try:
        return _encode("Profile", json.loads(text))
    except (AttributeError, OverflowError, TypeError, ValueError) as cause:
        raise XlaRuntimeError(f"INVALID_ARGUMENT: this is not a profile in JSON: {cause}") from None


def pprof_profile_to_json(profile: bytes, /) -> bytes:
    """Decode a profile, which may be compressed with gzip, into protobuf's mapping to JSON."""
    import gzip
    import zlib

    data = bytes(memoryview(profile))
    try:
        value = _decode("Profile", gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data)
    except (EOFError, OSError, ValueError, zlib.error) as cause:
        raise XlaRuntimeError(f"INVALID_ARGUMENT: this is not a pprof profile: {cause}") from None
    return json.dumps(value).encode()


class _Table(dict[Any, int]):
    """Numbers its keys from `first`, in the order that they are asked for."""

    def __init__(self, first: int) -> None:
        self.first = first

    def __missing__(self, key: Any) -> int:
        return self.setdefault(key, self.first + len(self))


def heap_profile(client: Client) -> bytes:
    alike = Counter[tuple[Any, int, str, str]]()
    for buffer in client.live_buffers():
        alike[buffer.traceback, buffer.nbytes, "buffer", str(buffer.device())] += 1
    for executable in client.live_executables():
        try:
            size = executable.size_of_generated_code_in_bytes()
        except XlaRuntimeError:  # It is shape-polymorphic, and has no code yet.
            size = 0
        alike[executable.traceback, size, "executable", ""] += 1

    strings, functions, locations = _Table(0), _Table(1), _Table(1)
    _, *names = (strings[it] for it in ("", "allocations", "count", "space", "bytes"))
    unknown = [Frame("", "(made while Traceback.enabled was false)", 0, 0)]
    samples = [
        {
            "locationId": [locations[it] for it in (traceback and traceback.frames) or unknown],
            "value": [count, count * size],
            "label": [
                {"key": strings[key], "str": strings[text]}
                for key, text in (("kind", kind), ("device", device))
                if text
            ],
        }
        for (traceback, size, kind, device), count in alike.items()
    ]
    profile: dict[str, Any] = {
        "sampleType": [{"type": names[at], "unit": names[at + 1]} for at in (0, 2)],
        "sample": samples,
        "location": [
            {"id": number, "line": [{"functionId": functions[it[:3]], "line": it.line_num}]}
            for it, number in locations.items()
        ],
        "function": [
            {"id": number, "name": strings[name], "filename": strings[file], "startLine": line}
            for (file, name, line), number in functions.items()
        ],
    }
    # A file's name need not be valid Unicode.
    profile["stringTable"] = [text.encode(errors="replace").decode() for text in strings]
    return _encode("Profile", profile)
