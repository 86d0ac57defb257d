//! One node of a tree, without its children.

use std::hash::{Hash, Hasher};

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple, PyType};
use pyo3::{PyTraverseError, PyVisit};

pub struct Node {
    pub kind: Kind,
    pub arity: usize,
}

pub enum Kind {
    Leaf,
    None,
    Tuple,
    List,
    /// With its sorted keys, in a list that nothing else can reach.
    Dict(Py<PyList>),
    NamedTuple(Py<PyType>),
    Custom {
        /// `(type, to_iterable, from_iterable)`.
        rule: Py<PyTuple>,
        data: Py<PyAny>,
    },
}

impl Node {
    pub const LEAF: Self = Self { kind: Kind::Leaf, arity: 0 };

    pub fn is_leaf(&self) -> bool {
        matches!(self.kind, Kind::Leaf)
    }

    pub fn clone_ref(&self, py: Python<'_>) -> Self {
        let kind = match &self.kind {
            Kind::Leaf => Kind::Leaf,
            Kind::None => Kind::None,
            Kind::Tuple => Kind::Tuple,
            Kind::List => Kind::List,
            Kind::Dict(keys) => Kind::Dict(keys.clone_ref(py)),
            Kind::NamedTuple(class) => Kind::NamedTuple(class.clone_ref(py)),
            Kind::Custom { rule, data } => {
                Kind::Custom { rule: rule.clone_ref(py), data: data.clone_ref(py) }
            }
        };
        Self { kind, arity: self.arity }
    }

    #[inline]
    pub fn equals(&self, py: Python<'_>, other: &Self) -> PyResult<bool> {
        let class = |rule: &Py<PyTuple>| rule.bind(py).get_item(0);
        Ok(self.arity == other.arity
            && match (&self.kind, &other.kind) {
                (Kind::Dict(a), Kind::Dict(b)) => a.bind(py).eq(b)?,
                (Kind::NamedTuple(a), Kind::NamedTuple(b)) => a.is(b),
                (Kind::Custom { rule, data }, Kind::Custom { rule: its_rule, data: its_data }) => {
                    class(rule)?.is(&class(its_rule)?)
                        && (data.is(its_data) || data.bind(py).eq(its_data)?)
                }
                (a, b) => std::mem::discriminant(a) == std::mem::discriminant(b),
            })
    }

    /// The container with these children. A leaf has none to make.
    pub fn make<'py>(
        &self,
        py: Python<'py>,
        children: impl ExactSizeIterator<Item = Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        match &self.kind {
            Kind::Leaf | Kind::None => Ok(py.None().into_bound(py)),
            Kind::Tuple => Ok(PyTuple::new(py, children)?.into_any()),
            Kind::List => Ok(PyList::new(py, children)?.into_any()),
            Kind::Dict(keys) => {
                let dict = PyDict::new(py);
                keys.bind(py).iter().zip(children).try_for_each(|(k, v)| dict.set_item(k, v))?;
                Ok(dict.into_any())
            }
            Kind::NamedTuple(class) => class.bind(py).call1(PyTuple::new(py, children)?),
            Kind::Custom { rule, data } => {
                rule.bind(py).get_item(2)?.call1((data, PyTuple::new(py, children)?))
            }
        }
    }

    /// How it looks around the texts of its children.
    pub fn text(&self, py: Python<'_>, children: &[String]) -> PyResult<String> {
        let listed = children.join(", ");
        Ok(match &self.kind {
            Kind::Leaf => "*".into(),
            Kind::None => "None".into(),
            Kind::Tuple => format!("({listed}{})", if children.len() == 1 { "," } else { "" }),
            Kind::List => format!("[{listed}]"),
            Kind::Dict(keys) => {
                let entry =
                    |(key, child): (Bound<'_, PyAny>, _)| Ok(format!("{}: {child}", key.repr()?));
                let entries = keys.bind(py).iter().zip(children).map(entry);
                format!("{{{}}}", entries.collect::<PyResult<Vec<_>>>()?.join(", "))
            }
            Kind::NamedTuple(class) => {
                format!("CustomNode(namedtuple[{}], [{listed}])", class.bind(py).name()?)
            }
            Kind::Custom { rule, data } => {
                let name = rule.bind(py).get_item(0)?.cast_into::<PyType>()?.name()?;
                format!("CustomNode({name}[{}], [{listed}])", data.bind(py).repr()?)
            }
        })
    }

    pub fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        match &self.kind {
            Kind::Dict(keys) => visit.call(keys),
            Kind::NamedTuple(class) => visit.call(class),
            Kind::Custom { rule, data } => visit.call(rule).and_then(|()| visit.call(data)),
            Kind::Leaf | Kind::None | Kind::Tuple | Kind::List => Ok(()),
        }
    }
}

/// Keys and data are left out, so that they need not be hashable.
impl Hash for Node {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (std::mem::discriminant(&self.kind), self.arity).hash(state);
    }
}
