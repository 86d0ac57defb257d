//! Options and attributes: lists of names with values.

use crate::{Versioned, slice, text};

enumeration! {
    /// Which member of a [`NamedValue`] holds.
    NamedValueType { STRING = 0, INT64 = 1, INT64_LIST = 2, FLOAT = 3, BOOL = 4 }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub union AnyValue {
    string: *const u8,
    int64: i64,
    int64_list: *const i64,
    float: f32,
    /// A C `bool`.
    flag: u8,
}

structs! {
    versioned {
        NamedValue {
            name: *const u8,
            name_size: usize,
            r#type: NamedValueType,
            value: AnyValue,
            value_size: usize,
        }
    }
}

/// The value of an option or an attribute.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Value {
    String(String),
    Int64(i64),
    Int64List(Vec<i64>),
    Float(f32),
    Bool(bool),
}

/// A list in C's form, with the memory that it points into.
pub struct NamedValues {
    raw: Vec<NamedValue>,
    _values: Vec<(String, Value)>,
}

// SAFETY: the pointers lead only into `_values`, which never changes.
unsafe impl Send for NamedValues {}
// SAFETY: as above.
unsafe impl Sync for NamedValues {}

impl NamedValues {
    /// Lays `values` out for C.
    pub fn new(values: Vec<(String, Value)>) -> Self {
        let lay_out = |(name, value): &(String, Value)| {
            let mut raw = NamedValue::new();
            (raw.name, raw.name_size, raw.value_size) = (name.as_ptr(), name.len(), 1);
            match value {
                Value::String(string) => {
                    raw.r#type = NamedValueType::STRING;
                    (raw.value.string, raw.value_size) = (string.as_ptr(), string.len());
                }
                Value::Int64List(list) => {
                    raw.r#type = NamedValueType::INT64_LIST;
                    (raw.value.int64_list, raw.value_size) = (list.as_ptr(), list.len());
                }
                &Value::Int64(n) => (raw.r#type, raw.value.int64) = (NamedValueType::INT64, n),
                &Value::Float(x) => (raw.r#type, raw.value.float) = (NamedValueType::FLOAT, x),
                &Value::Bool(b) => (raw.r#type, raw.value.flag) = (NamedValueType::BOOL, b.into()),
            }
            raw
        };
        Self { raw: values.iter().map(lay_out).collect(), _values: values }
    }

    /// The first entry and the number of entries, valid while this lives.
    pub fn as_raw(&self) -> (*const NamedValue, usize) {
        (self.raw.as_ptr(), self.raw.len())
    }

    /// Copies a list from C. Values of a type that came after this version are left out.
    ///
    /// # Safety
    /// `start` must point to `length` entries, each filled as its type says.
    pub unsafe fn read(start: *const NamedValue, length: usize) -> Vec<(String, Value)> {
        // SAFETY: the caller's promise.
        let read = |raw: &NamedValue| unsafe {
            let value = match raw.r#type {
                NamedValueType::STRING => Value::String(text(raw.value.string, raw.value_size)),
                NamedValueType::INT64 => Value::Int64(raw.value.int64),
                NamedValueType::INT64_LIST => {
                    Value::Int64List(slice(raw.value.int64_list, raw.value_size).to_vec())
                }
                NamedValueType::FLOAT => Value::Float(raw.value.float),
                NamedValueType::BOOL => Value::Bool(raw.value.flag != 0),
                _ => return None,
            };
            Some((text(raw.name, raw.name_size), value))
        };
        // SAFETY: the caller's promise.
        unsafe { slice(start, length) }.iter().filter_map(read).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_of_every_type_come_back() {
        let values = [
            Value::String("é".into()),
            Value::Int64(-3),
            Value::Int64List(vec![1, 25, 3]),
            Value::Int64List(Vec::new()),
            Value::Float(0.5),
            Value::Bool(true),
        ];
        let values: Vec<_> =
            values.into_iter().map(|value| (format!("{value:?}"), value)).collect();
        let list = NamedValues::new(values.clone());
        let (start, length) = list.as_raw();
        // SAFETY: the list is alive.
        assert_eq!(unsafe { NamedValues::read(start, length) }, values);
    }
}
