//! Element types as NumPy's and ml_dtypes' dtypes.

use std::ffi::{CStr, c_int};

use ferrule::{ElementType, Error};
use numpy::npyffi::NPY_TYPES::NPY_NTYPES_LEGACY;
use numpy::{PyArrayDescr, PyArrayDescrMethods};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::error::exception;

const LONG_IS_64_BITS: bool = size_of::<std::ffi::c_long>() == 8;

/// Each type's name in NumPy, with its format in the buffer protocol; or in ml_dtypes, with none.
const TYPES: [(ElementType, &str, Option<&CStr>); 30] = [
    (ElementType::F32, "float32", Some(c"f")),
    (ElementType::S32, "int32", Some(c"i")),
    (ElementType::F64, "float64", Some(c"d")),
    (ElementType::S64, "int64", Some(if LONG_IS_64_BITS { c"l" } else { c"q" })),
    (ElementType::Pred, "bool_", Some(c"?")),
    (ElementType::S8, "int8", Some(c"b")),
    (ElementType::S16, "int16", Some(c"h")),
    (ElementType::U8, "uint8", Some(c"B")),
    (ElementType::U16, "uint16", Some(c"H")),
    (ElementType::U32, "uint32", Some(c"I")),
    (ElementType::U64, "uint64", Some(if LONG_IS_64_BITS { c"L" } else { c"Q" })),
    (ElementType::F16, "float16", Some(c"e")),
    (ElementType::C64, "complex64", Some(c"Zf")),
    (ElementType::C128, "complex128", Some(c"Zd")),
    (ElementType::BF16, "bfloat16", None),
    (ElementType::S2, "int2", None),
    (ElementType::S4, "int4", None),
    (ElementType::U2, "uint2", None),
    (ElementType::U4, "uint4", None),
    (ElementType::F4E2M1FN, "float4_e2m1fn", None),
    (ElementType::F6E2M3FN, "float6_e2m3fn", None),
    (ElementType::F6E3M2FN, "float6_e3m2fn", None),
    (ElementType::F8E3M4, "float8_e3m4", None),
    (ElementType::F8E4M3, "float8_e4m3", None),
    (ElementType::F8E4M3B11FNUZ, "float8_e4m3b11fnuz", None),
    (ElementType::F8E4M3FN, "float8_e4m3fn", None),
    (ElementType::F8E4M3FNUZ, "float8_e4m3fnuz", None),
    (ElementType::F8E5M2, "float8_e5m2", None),
    (ElementType::F8E5M2FNUZ, "float8_e5m2fnuz", None),
    (ElementType::F8E8M0FNU, "float8_e8m0fnu", None),
];

const _: () = assert!(TYPES.len() == ElementType::ALL.len());

fn position(element: ElementType) -> usize {
    TYPES.iter().position(|&(each, ..)| each == element).expect("the table has every type")
}

/// Importing ml_dtypes takes longer than the rest of start-up, so it waits until a type needs it.
pub fn dtype_of(py: Python<'_>, element: ElementType) -> PyResult<Bound<'_, PyArrayDescr>> {
    static DTYPES: [PyOnceLock<Py<PyArrayDescr>>; TYPES.len()] =
        [const { PyOnceLock::new() }; TYPES.len()];
    let at = position(element);
    let dtype = DTYPES[at].get_or_try_init(py, || {
        let (_, name, format) = TYPES[at];
        let module = py.import(if format.is_some() { "numpy" } else { "ml_dtypes" })?;
        PyArrayDescr::new(py, module.getattr(name)?).map(Bound::unbind)
    })?;
    Ok(dtype.bind(py).clone())
}

pub fn format_of(element: ElementType) -> Option<&'static CStr> {
    TYPES[position(element)].2
}

/// The element type of a dtype in the machine's byte order.
pub fn element_of(dtype: &Bound<'_, PyArrayDescr>) -> PyResult<ElementType> {
    let is_numpys = (0..NPY_NTYPES_LEGACY as c_int).contains(&dtype.num());
    for (element, ..) in TYPES.into_iter().filter(|(.., format)| format.is_some() == is_numpys) {
        let known = dtype_of(dtype.py(), element)?;
        // NumPy has several names for some types, such as `long` and `longlong`.
        let is_alike =
            is_numpys && (known.kind(), element.size()) == (dtype.kind(), dtype.itemsize());
        if is_alike || known.typeobj().is(dtype.typeobj()) {
            return Ok(element);
        }
    }
    Err(exception(Error::invalid_argument(format!(
        "a buffer cannot hold the dtype {dtype}: its elements are booleans, integers, floats of up \
         to 64 bits or complex numbers; convert with astype"
    ))))
}
