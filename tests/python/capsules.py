"""DLPack's structs, for producers that send what no library would."""

import ctypes
import threading

import numpy as np
from programs import address

Deleter = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
Sizes = ctypes.POINTER(ctypes.c_int64)
new_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))
capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", Sizes),
        ("strides", Sizes),
        ("byte_offset", ctypes.c_uint64),
    )


class Legacy(ctypes.Structure):
    _fields_ = (("tensor", Tensor), ("context", ctypes.c_void_p), ("deleter", Deleter))


class Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", Deleter),
        ("flags", ctypes.c_uint64),
        ("tensor", Tensor),
    )


class Producer:
    """A capsule of the floats 0 to 11, with any fields, that records where it is deleted."""

    def __init__(self, version=(1, 3), shape=(12,), strides=None, values=None, **fields):
        self.values = np.arange(12, dtype=np.float32) if values is None else values
        self.deletions = []
        deleter = Deleter(lambda _: self.deletions.append(threading.get_ident()))
        sizes = {"shape": shape, "strides": strides}
        sizes = {name: (ctypes.c_int64 * len(v))(*v) for name, v in sizes.items() if v}
        usual = {"data": address(self.values), "device_type": 1, "ndim": len(shape or ())}
        tensor = Tensor(**(usual | {"code": 2, "bits": 32, "lanes": 1} | sizes | fields))
        if version:
            self.managed = Versioned(*version, None, deleter, 0, tensor)
        else:
            self.managed = Legacy(tensor, None, deleter)
        name = b"dltensor_versioned" if version else b"dltensor"
        self.capsule = new_capsule(ctypes.addressof(self.managed), name, None)


class Wrapped:
    """A capsule, for consumers that want an object."""

    def __init__(self, capsule):
        self.capsule = capsule

    def __dlpack__(self, **_):
        return self.capsule

    def __dlpack_device__(self):
        return 1, 0


def inside(capsule):
    return Versioned.from_address(capsule_pointer(capsule, b"dltensor_versioned"))
