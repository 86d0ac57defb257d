//! The stored form of a `PyTreeDef`: its nodes, each after its children. No container is made, since
//! a type of the user's may refuse or reshape leaves that stand in for real ones.

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyType};

use super::{Kind, Node, PyTreeDef, Structure, rule_for};

/// A node as `(kind, arity, what else it holds)`.
pub fn stored<'py>(py: Python<'py>, node: &Node) -> PyResult<Bound<'py, PyAny>> {
    let (kind, held) = match &node.kind {
        Kind::Leaf => ("leaf", py.None()),
        Kind::None => ("none", py.None()),
        Kind::Tuple => ("tuple", py.None()),
        Kind::List => ("list", py.None()),
        Kind::Dict(keys) => ("dict", keys.bind(py).to_tuple().into_any().unbind()),
        Kind::NamedTuple(class) => ("namedtuple", class.clone_ref(py).into_any()),
        Kind::Custom { rule, data } => {
            ("custom", (rule.bind(py).get_item(0)?, data.clone_ref(py)).into_py_any(py)?)
        }
    };
    (kind, node.arity, held).into_bound_py_any(py)
}

/// Pickles name this function, so its name and argument are a stored format.
#[pyfunction(name = "_unpickle_tree")]
pub fn unpickle_tree<'py>(
    py: Python<'py>,
    nodes: Vec<(String, usize, Bound<'py, PyAny>)>,
) -> PyResult<PyTreeDef> {
    let damaged = || PyValueError::new_err("the pickle of a PyTreeDef is damaged");
    let (mut made, mut roots) = (Vec::new(), 0_usize);
    for (kind, arity, held) in nodes {
        let kind = match kind.as_str() {
            "leaf" if arity == 0 => Kind::Leaf,
            "none" if arity == 0 => Kind::None,
            "tuple" => Kind::Tuple,
            "list" => Kind::List,
            "dict" if held.len()? == arity => {
                let keys: Vec<Bound<'py, PyAny>> = held.extract()?;
                Kind::Dict(PyList::new(py, keys)?.unbind())
            }
            "namedtuple" => Kind::NamedTuple(held.cast_into::<PyType>()?.unbind()),
            "custom" => {
                let class = held.get_item(0)?.cast_into::<PyType>()?;
                let unknown = || PyValueError::new_err(format!("{class} is not registered"));
                let rule = rule_for(&class)?.ok_or_else(unknown)?.unbind();
                Kind::Custom { rule, data: held.get_item(1)?.unbind() }
            }
            _ => return Err(damaged()),
        };
        roots = roots.checked_sub(arity).ok_or_else(damaged)? + 1;
        made.push(Node { kind, arity });
    }
    if roots == 1 { Ok(PyTreeDef(Structure(made))) } else { Err(damaged()) }
}
