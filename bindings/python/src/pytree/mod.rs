//! Trees of Python containers, taken apart into leaves and put together again.

mod def;
mod node;
mod pickling;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyList, PyTuple, PyType};
use pyo3::{ffi, intern};

pub use self::def::{PyTreeDef, Structure};
pub use self::node::{Kind, Node};
use crate::buffer::PyBuffer;

/// For each registered type, its rule: the tuple `(type, to_iterable, from_iterable)`.
fn registry(py: Python<'_>) -> &Bound<'_, PyDict> {
    static REGISTRY: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    REGISTRY.get_or_init(py, || PyDict::new(py).unbind()).bind(py)
}

/// Make the instances of exactly this type nodes of trees.
///
/// `to_iterable(node)` gives `(children, data)`, where `data` is whatever else the node holds, and
/// can be compared. `from_iterable(data, children)` makes the node again.
#[pyfunction]
fn register_node(
    r#type: &Bound<'_, PyType>,
    to_iterable: &Bound<'_, PyAny>,
    from_iterable: &Bound<'_, PyAny>,
) -> PyResult<()> {
    let py = r#type.py();
    if !(to_iterable.is_callable() && from_iterable.is_callable()) {
        return Err(PyTypeError::new_err("to_iterable and from_iterable must be functions"));
    }
    let own = [py.get_type::<PyTuple>(), py.get_type::<PyList>(), py.get_type::<PyDict>()];
    let mut own = own.into_iter().chain([py.None().bind(py).get_type(), py.get_type::<PyBuffer>()]);
    if own.any(|each| each.is(r#type)) || registry(py).contains(r#type)? {
        return Err(PyValueError::new_err(format!("{type} is registered already")));
    }
    registry(py).set_item(r#type, (r#type, to_iterable, from_iterable))
}

/// Return a tree's leaves, from left to right, and its `PyTreeDef`.
///
/// Dicts are walked in the order of their sorted keys, and `None` is a node with no children.
/// Whatever `leaf_predicate` accepts is a leaf.
#[pyfunction]
#[pyo3(signature = (tree, leaf_predicate=None))]
fn flatten<'py>(
    tree: &Bound<'py, PyAny>,
    leaf_predicate: Option<Bound<'py, PyAny>>,
) -> PyResult<(Vec<Bound<'py, PyAny>>, PyTreeDef)> {
    let mut flattener = Flattener { leaf_predicate, ..Flattener::new() };
    flattener.visit(tree.clone())?;
    Ok((flattener.leaves, PyTreeDef(Structure(flattener.nodes))))
}

/// Collects the leaves and nodes of any number of trees.
pub struct Flattener<'py> {
    pub leaves: Vec<Bound<'py, PyAny>>,
    /// Each after its children.
    pub nodes: Vec<Node>,
    leaf_predicate: Option<Bound<'py, PyAny>>,
    /// The type of the last leaf. The next leaf most likely has it too.
    leaf_type: Option<Bound<'py, PyType>>,
}

impl<'py> Flattener<'py> {
    pub fn new() -> Self {
        let (leaves, nodes) = (Vec::with_capacity(16), Vec::with_capacity(24));
        Self { leaves, nodes, leaf_predicate: None, leaf_type: None }
    }

    pub fn visit(&mut self, tree: Bound<'py, PyAny>) -> PyResult<()> {
        let is_leaf =
            self.leaf_type.as_ref().is_some_and(|it| it.as_type_ptr() == tree.get_type_ptr())
                || self
                    .leaf_predicate
                    .as_ref()
                    .map_or(Ok(false), |is| is.call1((&tree,))?.is_truthy())?;
        if !is_leaf {
            if let Some((node, children)) = open(&tree)? {
                let _level = Level::enter(tree.py())?;
                children.try_for_each(|child| self.visit(child))?;
                self.nodes.push(node);
                return Ok(());
            }
            self.leaf_type = Some(tree.get_type());
        }
        self.leaves.push(tree);
        self.nodes.push(Node::LEAF);
        Ok(())
    }
}

/// One level of recursion, counted against Python's limit so that a cycle raises.
struct Level;

impl Level {
    fn enter(py: Python<'_>) -> PyResult<Self> {
        // SAFETY: we hold the GIL, and the text is static.
        match unsafe { ffi::Py_EnterRecursiveCall(c" while flattening a tree".as_ptr()) } {
            0 => Ok(Self),
            _ => Err(PyErr::fetch(py)),
        }
    }
}

impl Drop for Level {
    fn drop(&mut self) {
        // SAFETY: this ends the level that `enter` began, within the same call.
        unsafe { ffi::Py_LeaveRecursiveCall() }
    }
}

/// As many values as their node's arity, whatever the user's code does meanwhile.
enum Children<'py> {
    Tuple(Bound<'py, PyTuple>),
    /// A list, and the length that it had.
    List(Bound<'py, PyList>, usize),
    /// A dict, and our own list of its keys.
    Dict(Bound<'py, PyDict>, Bound<'py, PyList>),
}

impl<'py> Children<'py> {
    fn try_for_each(
        self,
        mut visit: impl FnMut(Bound<'py, PyAny>) -> PyResult<()>,
    ) -> PyResult<()> {
        match self {
            Self::Tuple(children) => children.into_iter().try_for_each(visit),
            Self::List(list, length) => (0..length).try_for_each(|at| visit(list.get_item(at)?)),
            Self::Dict(dict, keys) => {
                keys.into_iter().try_for_each(|key| visit(dict.as_any().get_item(key)?))
            }
        }
    }
}

/// The root of a tree and its children, unless it is a leaf.
fn open<'py>(tree: &Bound<'py, PyAny>) -> PyResult<Option<(Node, Children<'py>)>> {
    let py = tree.py();
    let (kind, children) = if tree.is_exact_instance_of::<PyBuffer>() {
        return Ok(None);
    } else if let Ok(tuple) = tree.cast_exact::<PyTuple>() {
        (Kind::Tuple, tuple.clone())
    } else if let Ok(list) = tree.cast_exact::<PyList>() {
        let arity = list.len();
        return Ok(Some((Node { arity, kind: Kind::List }, Children::List(list.clone(), arity))));
    } else if let Ok(dict) = tree.cast_exact::<PyDict>() {
        let keys = dict.keys();
        let arity = keys.len();
        if arity > 1 {
            keys.sort().map_err(|cause| {
                let error = PyValueError::new_err("the keys of a dict in a tree must be sortable");
                error.set_cause(py, Some(cause));
                error
            })?;
        }
        let node = Node { arity, kind: Kind::Dict(keys.clone().unbind()) };
        return Ok(Some((node, Children::Dict(dict.clone(), keys))));
    } else if tree.is_none() {
        (Kind::None, PyTuple::empty(py))
    } else if let Some(rule) = rule_for(&tree.get_type())? {
        let (class, parts) = (tree.get_type(), rule.get_item(1)?.call1((tree,))?);
        let (children, data): (Bound<'py, PyAny>, Py<PyAny>) = parts.extract().map_err(|_| {
            PyValueError::new_err(format!("to_iterable of {class} must return (children, data)"))
        })?;
        let children = py.get_type::<PyTuple>().call1((children,))?.cast_into()?;
        (Kind::Custom { rule: rule.unbind(), data }, children)
    } else if let Ok(tuple) = tree.cast::<PyTuple>()
        && tree.hasattr(intern!(py, "_fields"))?
    {
        (Kind::NamedTuple(tree.get_type().unbind()), tuple.clone())
    } else {
        return Ok(None);
    };
    Ok(Some((Node { kind, arity: children.len() }, Children::Tuple(children))))
}

fn rule_for<'py>(class: &Bound<'py, PyType>) -> PyResult<Option<Bound<'py, PyTuple>>> {
    static DATACLASS_RULE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let py = class.py();
    if let Some(rule) = registry(py).get_item(class)? {
        return Ok(Some(rule.cast_into()?));
    }
    // SAFETY: it is a live type. Only those on the heap can be dataclasses, and asking is slow.
    let is_on_heap =
        unsafe { ffi::PyType_GetFlags(class.as_type_ptr()) } & ffi::Py_TPFLAGS_HEAPTYPE != 0;
    if !is_on_heap || !class.hasattr(intern!(py, "__dataclass_fields__"))? {
        return Ok(None);
    }
    let rule_of = DATACLASS_RULE.import(py, "ferrule.pytree", "_dataclass_rule")?;
    Ok(Some(rule_of.call1((class,))?.cast_into()?))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<PyTreeDef>()?;
    module.add_function(wrap_pyfunction!(pickling::unpickle_tree, module)?)?;
    module.add_function(wrap_pyfunction!(flatten, module)?)?;
    module.add_function(wrap_pyfunction!(register_node, module)?)
}
