//! `PyTreeDef`: a tree without its leaves. Nothing here recurses, so any depth is safe.

use std::hash::BuildHasher;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyList;
use pyo3::{PyTraverseError, PyVisit};
use rustc_hash::FxBuildHasher;

use super::{Node, open, pickling};

/// The nodes of a tree, each after its children.
#[derive(Hash)]
pub struct Structure(pub Vec<Node>);

impl Structure {
    pub fn equals(&self, py: Python<'_>, other: &[Node]) -> PyResult<bool> {
        for (own, other) in self.0.iter().zip(other) {
            if !own.equals(py, other)? {
                return Ok(false);
            }
        }
        Ok(self.0.len() == other.len())
    }

    /// The tree with these leaves, of which there must be enough.
    pub fn fill<'py>(
        &self,
        py: Python<'py>,
        mut leaves: impl Iterator<Item = PyResult<Bound<'py, PyAny>>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let mut next = || leaves.next().expect("the caller counted the leaves");
        if self.0.len() == 1 && self.0[0].is_leaf() {
            return next();
        }
        let mut made = Vec::with_capacity(self.0.len());
        for node in &self.0 {
            let first = made.len() - node.arity;
            let value = if node.is_leaf() { next() } else { node.make(py, made.drain(first..)) };
            made.push(value?);
        }
        Ok(made.pop().expect("a tree has a root"))
    }

    fn text(&self, py: Python<'_>) -> PyResult<String> {
        let mut texts = Vec::new();
        for node in &self.0 {
            let children = texts.split_off(texts.len() - node.arity);
            texts.push(node.text(py, &children)?);
        }
        Ok(texts.concat())
    }

    pub fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.0.iter().try_for_each(|node| node.traverse(visit))
    }
}

/// The structure of a tree: all of it but its leaves.
#[pyclass(frozen, weakref, module = "ferrule.pytree")]
pub struct PyTreeDef(pub Structure);

impl PyTreeDef {
    fn of<'a>(py: Python<'_>, nodes: impl IntoIterator<Item = &'a Node>) -> Self {
        Self(Structure(nodes.into_iter().map(|node| node.clone_ref(py)).collect()))
    }
}

#[pymethods]
impl PyTreeDef {
    /// How many leaves it has.
    #[getter]
    pub fn num_leaves(&self) -> usize {
        self.0.0.iter().filter(|node| node.is_leaf()).count()
    }

    /// How many nodes it has, leaves included.
    #[getter]
    fn num_nodes(&self) -> usize {
        self.0.0.len()
    }

    /// Return the tree that has this structure and these leaves.
    fn unflatten<'py>(&self, leaves: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let (py, wanted) = (leaves.py(), self.num_leaves());
        if let Ok(list) = leaves.cast_exact::<PyList>()
            && list.len() == wanted
        {
            return self.0.fill(py, (0..wanted).map(|at| list.get_item(at)));
        }
        let leaves = leaves.try_iter()?.take(wanted + 1).collect::<PyResult<Vec<_>>>()?;
        if leaves.len() != wanted {
            let fault = if leaves.len() < wanted { "few" } else { "many" };
            let why = format!("Too {fault} leaves for {}, which has {wanted}", self.__repr__(py)?);
            return Err(PyValueError::new_err(why));
        }
        self.0.fill(py, leaves.into_iter().map(Ok))
    }

    /// Return the parts of `tree` that stand where this has its leaves.
    fn flatten_up_to<'py>(&self, tree: Bound<'py, PyAny>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let (py, mut pending, mut parts) = (tree.py(), vec![tree], Vec::new());
        for node in self.0.0.iter().rev() {
            let part = pending.pop().expect("each node's parent had as many children");
            if node.is_leaf() {
                parts.push(part);
                continue;
            }
            match open(&part)? {
                Some((found, children)) if found.equals(py, node)? => {
                    children.try_for_each(|child| {
                        pending.push(child);
                        Ok(())
                    })?;
                }
                _ => {
                    let (wanted, found) =
                        (node.text(py, &vec!["...".into(); node.arity])?, part.repr()?);
                    let why =
                        format!("the tree does not match: expected {wanted}, but got {found}");
                    return Err(PyValueError::new_err(why));
                }
            }
        }
        parts.reverse();
        Ok(parts)
    }

    /// Return this structure with `inner` in the place of each leaf.
    fn compose(&self, py: Python<'_>, inner: &Self) -> Self {
        let nodes = self.0.0.iter();
        Self::of(
            py,
            nodes.flat_map(
                |node| if node.is_leaf() { &inner.0.0 } else { std::slice::from_ref(node) },
            ),
        )
    }

    /// Return the structures of the root's children.
    fn children(&self, py: Python<'_>) -> Vec<Self> {
        let below = &self.0.0[..self.0.0.len() - 1];
        let mut starts = Vec::new();
        for (at, node) in below.iter().enumerate() {
            let start = starts.drain(starts.len() - node.arity..).next().unwrap_or(at);
            starts.push(start);
        }
        starts.push(below.len());
        starts.windows(2).map(|span| Self::of(py, &below[span[0]..span[1]])).collect()
    }

    fn __eq__(&self, py: Python<'_>, other: &Self) -> PyResult<bool> {
        self.0.equals(py, &other.0.0)
    }

    fn __hash__(&self) -> u64 {
        FxBuildHasher.hash_one(&self.0)
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        Ok(format!("PyTreeDef({})", self.0.text(py)?))
    }

    fn __reduce__<'py>(
        &self,
        py: Python<'py>,
    ) -> PyResult<(Bound<'py, PyAny>, (Bound<'py, PyAny>,))> {
        let nodes = self.0.0.iter().map(|node| pickling::stored(py, node));
        let nodes = PyList::new(py, nodes.collect::<PyResult<Vec<_>>>()?)?.into_any();
        Ok((py.import("ferrule._native")?.getattr("_unpickle_tree")?, (nodes,)))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.0.traverse(&visit)
    }
}
