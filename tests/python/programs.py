"""The programs and dtypes that tests share."""

import ml_dtypes
import numpy as np

NUMPY_TYPES = {
    "i1": np.bool_,
    **{f"i{bits}": np.dtype(f"int{bits}").type for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": np.dtype(f"uint{bits}").type for bits in (8, 16, 32, 64)},
    **{f"f{bits}": np.dtype(f"float{bits}").type for bits in (16, 32, 64)},
    "complex<f32>": np.complex64,
    "complex<f64>": np.complex128,
}
NARROW_FLOATS = ["4E2M1FN", "6E2M3FN", "6E3M2FN", "8E3M4", "8E4M3", "8E4M3B11FNUZ"]
NARROW_FLOATS += ["8E4M3FN", "8E4M3FNUZ", "8E5M2", "8E5M2FNUZ", "8E8M0FNU"]
ALL_TYPES = {
    **NUMPY_TYPES,
    "bf16": ml_dtypes.bfloat16,
    "i2": ml_dtypes.int2,
    "i4": ml_dtypes.int4,
    "ui2": ml_dtypes.uint2,
    "ui4": ml_dtypes.uint4,
    **{
        f"f{name}": getattr(ml_dtypes, f"float{name[0]}_{name[1:].lower()}")
        for name in NARROW_FLOATS
    },
}


def double(size, donate=False):
    tensor = f"tensor<{size}xf32>"
    attributes = " {tf.aliasing_output = 0 : i32}" if donate else ""
    return f"""
    func.func @main(%x: {tensor}{attributes}) -> {tensor} {{
      %y = stablehlo.add %x, %x : {tensor}
      return %y : {tensor}
    }}"""


# Doubles its argument while that is positive: for ever, since infinity is.
ENDLESS = """
func.func @main(%start: tensor<f32>) -> tensor<f32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %end = stablehlo.while(%x = %start) : tensor<f32>
  cond {
    %more = stablehlo.compare GT, %x, %zero : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %next = stablehlo.add %x, %x : tensor<f32>
    stablehlo.return %next : tensor<f32>
  }
  return %end : tensor<f32>
}"""


def address(array):
    return array.__array_interface__["data"][0]


def placed(values, offset):
    """A copy of a vector that starts `offset` bytes past a multiple of 64."""
    space = np.empty(values.nbytes + 128, np.uint8)
    start = -address(space) % 64 + offset
    array = space[start : start + values.nbytes].view(values.dtype)
    array[:] = values
    return array


def strided_views():
    whole = np.arange(60, dtype=np.float32).reshape(3, 4, 5)
    return {
        "transposed": whole.transpose(2, 0, 1),
        "column-major": np.asfortranarray(whole),
        "sliced": whole[:, 1:3, ::2],
        "reversed": whole[::-1, :, ::-1],
        "broadcast": np.broadcast_to(whole[:, :1], (2, 3, 4, 5)),
    }
