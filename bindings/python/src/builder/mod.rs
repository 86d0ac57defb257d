//! The handles behind `XlaBuilder`, `XlaOp` and `XlaComputation`.

mod ops;

use ferrule::builder::{Type, XlaBuilder, XlaComputation, XlaOp, called_from};
use ferrule::{DYNAMIC, Shape};
use numpy::PyArrayDescr;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};

use crate::blocking::call;
use crate::dtype::{dtype_of, element_of};
use crate::error::OrRaise;

#[pyclass(frozen, name = "Builder", module = "ferrule._native")]
struct PyBuilder(XlaBuilder);

#[pyclass(frozen, name = "Value", module = "ferrule._native")]
struct PyValue(XlaOp);

#[pyclass(frozen, name = "Computation", module = "ferrule._native")]
pub struct PyComputation(pub XlaComputation);

#[pymethods]
impl PyBuilder {
    #[new]
    fn new(name: &str) -> Self {
        Self(XlaBuilder::new(name))
    }

    fn alias(&self, output: Option<Vec<usize>>, number: usize, index: Vec<usize>) -> PyResult<()> {
        match output {
            Some(output) => self.0.setup_alias(&output, number, &index).or_raise(),
            None => self.0.add_buffer_donor(number, &index).or_raise(),
        }
    }

    fn build(
        &self,
        py: Python<'_>,
        place: (String, u32),
        root: Option<&Bound<'_, PyValue>>,
    ) -> PyResult<PyComputation> {
        let build = || self.0.build(root.map(|root| &root.get().0));
        call(py, || called_from(place, build)).map(PyComputation)
    }
}

#[pymethods]
impl PyValue {
    fn shape(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        describe(py, self.0.shape())
    }
}

#[pymethods]
impl PyComputation {
    #[new]
    fn parse(py: Python<'_>, program: &[u8]) -> PyResult<Self> {
        call(py, || XlaComputation::parse(program)).map(Self)
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn text(&self, py: Python<'_>) -> String {
        py.detach(|| self.0.to_string())
    }

    fn signature(&self, py: Python<'_>) -> PyResult<(Py<PyAny>, Py<PyAny>)> {
        let parameters = Type::Tuple(self.0.parameter_shapes().to_vec());
        Ok((describe(py, &parameters)?, describe(py, self.0.result_shape())?))
    }
}

/// A type as `Shape` takes it: `(dtype, dims)`, a list for a tuple, or `None` for a token.
pub fn describe(py: Python<'_>, shape: &Type) -> PyResult<Py<PyAny>> {
    match shape {
        Type::Tensor(shape) => {
            let dims =
                shape.dims().iter().map(|&size| if size == DYNAMIC { -1 } else { size as i64 });
            (dtype_of(py, shape.element())?, PyTuple::new(py, dims)?).into_py_any(py)
        }
        Type::Tuple(members) => {
            let members = members.iter().map(|member| describe(py, member));
            members.collect::<PyResult<Vec<_>>>()?.into_py_any(py)
        }
        _ => Ok(py.None()),
    }
}

/// The reverse of [`describe`].
fn described(description: &Bound<'_, PyAny>) -> PyResult<Type> {
    if description.is_none() {
        return Ok(Type::Token);
    }
    if let Ok(members) = description.cast::<PyList>() {
        return members
            .iter()
            .map(|member| described(&member))
            .collect::<PyResult<_>>()
            .map(Type::Tuple);
    }
    let (dtype, dims): (Bound<'_, PyArrayDescr>, Vec<usize>) = description.extract()?;
    Ok(Shape::new(element_of(&dtype)?, &dims).into())
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<PyBuilder>()?;
    module.add_class::<PyValue>()?;
    module.add_class::<PyComputation>()?;
    module.add_function(wrap_pyfunction!(ops::build_op, module)?)
}
