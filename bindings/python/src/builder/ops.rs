//! From a call in `ferrule.ops` to the same call in Rust.

use ferrule::builder::ops::{self, FftType, Order, RandomAlgorithm, Transpose};
use ferrule::builder::{Type, XlaBuilder, XlaComputation, XlaOp, called_from};
use ferrule::{ElementType, Error, Shape};
use ferrule_core::catch_panic;
use pyo3::exceptions::{PyOverflowError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::{PyBuilder, PyComputation, PyValue, described};
use crate::dtype::element_of;
use crate::error::{OrRaise, exception};
use crate::upload::{host_array, native_array};

/// Adds the op that XLA calls `name`. The arguments are in the order of its Rust function.
#[pyfunction]
pub(super) fn build_op(
    place: (String, u32),
    name: &str,
    arguments: Bound<'_, PyTuple>,
) -> PyResult<PyValue> {
    let (py, (file, line)) = (arguments.py(), place.clone());
    let build = || catch_panic(|| Ok(dispatch(name, &Arguments(arguments))));
    let outcome = called_from(place, build).or_raise()?.map_err(|error| {
        let why = error.value(py);
        if error.is_instance_of::<PyOverflowError>(py) {
            let why = format!("{file}:{line}: {name}: a size or an axis is out of range ({why})");
            exception(Error::invalid_argument(why))
        } else if error.is_instance_of::<PyTypeError>(py) {
            PyTypeError::new_err(format!("ops.{name}: {why}"))
        } else {
            error
        }
    });
    outcome?.map(PyValue).or_raise()
}

struct Arguments<'py>(Bound<'py, PyTuple>);

impl<'py> Arguments<'py> {
    fn get<T: FromPyObjectOwned<'py>>(&self, at: usize) -> PyResult<T> {
        self.0.get_item(at)?.extract().map_err(Into::into)
    }

    fn sizes(&self, at: usize) -> PyResult<Vec<usize>> {
        self.get(at)
    }

    /// A handle, whose own class would mean nothing in an error.
    fn handle<T: FromPyObjectOwned<'py>>(&self, at: usize, class: &str) -> PyResult<T> {
        let found = self.0.get_item(at)?.get_type();
        self.get(at).map_err(|_| PyTypeError::new_err(format!("expected an {class}, not {found}")))
    }

    fn builder(&self) -> PyResult<XlaBuilder> {
        Ok(self.handle::<Bound<'py, PyBuilder>>(0, "XlaBuilder")?.get().0.clone())
    }

    fn op(&self, at: usize) -> PyResult<XlaOp> {
        Ok(self.handle::<Bound<'py, PyValue>>(at, "XlaOp")?.get().0.clone())
    }

    fn ops(&self, at: usize) -> PyResult<Vec<XlaOp>> {
        Ok(self.get::<Vec<Bound<'py, PyValue>>>(at)?.iter().map(|op| op.get().0.clone()).collect())
    }

    fn code(&self, at: usize) -> PyResult<XlaComputation> {
        Ok(self.handle::<Bound<'py, PyComputation>>(at, "XlaComputation")?.get().0.clone())
    }

    fn shape(&self, at: usize) -> PyResult<Type> {
        described(&self.0.get_item(at)?)
    }

    fn array_shape(&self, at: usize) -> PyResult<Shape> {
        match self.shape(at)? {
            Type::Tensor(shape) => Ok(shape),
            other => Err(PyTypeError::new_err(format!("expected an array's shape, not {other}"))),
        }
    }

    fn element(&self, at: usize) -> PyResult<ElementType> {
        element_of(&self.get(at)?)
    }

    fn preferred(&self, at: usize) -> PyResult<Option<ElementType>> {
        (!self.0.get_item(at)?.is_none()).then(|| self.element(at)).transpose()
    }

    /// One of an enumeration's members, which XLA numbers from `first`.
    fn choice<T: Copy>(&self, at: usize, first: usize, members: &[T]) -> PyResult<T> {
        let number: usize = self.get(at)?;
        let member = members.get(number.wrapping_sub(first)).copied();
        member.ok_or_else(|| PyValueError::new_err(format!("{number} is not one of the choices")))
    }

    fn window(&self, at: usize) -> PyResult<ops::Window> {
        let (strides, padding, base_dilations, window_dilations, reversal) = self.get(at)?;
        Ok(ops::Window { strides, padding, base_dilations, window_dilations, reversal })
    }

    fn groups(&self, at: usize) -> PyResult<ops::Groups> {
        let (ids, has_channel, use_global_device_ids) = self.get(at)?;
        Ok(ops::Groups { ids, has_channel, use_global_device_ids })
    }
}

/// Reads dimension numbers from an object with attributes of the same names.
macro_rules! numbers {
    ($object:expr => $kind:ident { $($field:ident),* }) => {{
        let object = $object;
        ops::$kind { $($field: object.getattr(stringify!($field))?.extract()?),* }
    }};
}

fn each(ops: &[XlaOp]) -> Vec<&XlaOp> {
    ops.iter().collect()
}

/// The outer error is that of an argument's conversion, and the inner is the op's.
#[rustfmt::skip]
fn dispatch(name: &str, a: &Arguments<'_>) -> PyResult<ferrule::Result<XlaOp>> {
    if let Some(unary) = ops::unary_named(name) {
        return Ok(unary(&a.op(0)?));
    }
    if let Some(binary) = ops::binary_named(name) {
        return Ok(binary(&a.op(0)?, &a.op(1)?));
    }
    Ok(match name {
        "Parameter" => ops::parameter(&a.builder()?, a.get(1)?, a.shape(2)?),
        "Constant" => ops::constant(&a.builder()?, &host_array(&native_array(&a.0.get_item(1)?)?)?),
        "Iota" => ops::iota(&a.builder()?, a.array_shape(1)?, a.get(2)?),
        "RngBitGenerator" => {
            use RandomAlgorithm::{Default, Philox, ThreeFry};
            let algorithm = a.choice(0, 0, &[Default, ThreeFry, Philox])?;
            ops::rng_bit_generator(algorithm, &a.op(1)?, a.array_shape(2)?)
        }
        "RngUniform" => ops::rng_uniform(&a.op(0)?, &a.op(1)?, a.array_shape(2)?),
        "RngNormal" => ops::rng_normal(&a.op(0)?, &a.op(1)?, a.array_shape(2)?),

        "Reciprocal" => ops::reciprocal(&a.op(0)?),
        "Fma" => ops::fma(&a.op(0)?, &a.op(1)?, &a.op(2)?),
        "Select" => ops::select(&a.op(0)?, &a.op(1)?, &a.op(2)?),
        "Clamp" => ops::clamp(&a.op(0)?, &a.op(1)?, &a.op(2)?),
        "ConvertElementType" => ops::convert_element_type(&a.op(0)?, a.element(1)?),
        "BitcastConvertType" => ops::bitcast_convert_type(&a.op(0)?, a.element(1)?),
        "ReducePrecision" => ops::reduce_precision(&a.op(0)?, a.get(1)?, a.get(2)?),
        "Map" => ops::map(&a.builder()?, &each(&a.ops(1)?), &a.code(2)?),

        "Broadcast" => ops::broadcast(&a.op(0)?, &a.sizes(1)?),
        "BroadcastInDim" => ops::broadcast_in_dim(&a.op(0)?, &a.sizes(1)?, &a.sizes(2)?),
        "Reshape" => ops::reshape(&a.op(0)?, &a.sizes(1)?),
        "Collapse" => ops::collapse(&a.op(0)?, &a.sizes(1)?),
        "Transpose" => ops::transpose(&a.op(0)?, &a.sizes(1)?),
        "Rev" => ops::rev(&a.op(0)?, &a.sizes(1)?),
        "Slice" => ops::slice(&a.op(0)?, &a.sizes(1)?, &a.sizes(2)?, &a.sizes(3)?),
        "SliceInDim" => ops::slice_in_dim(&a.op(0)?, a.get(1)?, a.get(2)?, a.get(3)?, a.get(4)?),
        "GetDimensionSize" => ops::get_dimension_size(&a.op(0)?, a.get(1)?),
        "Pad" => ops::pad(&a.op(0)?, &a.op(1)?, &a.get::<Vec<_>>(2)?),
        "ConcatInDim" => ops::concat_in_dim(&a.builder()?, &each(&a.ops(1)?), a.get(2)?),
        "DynamicSlice" => ops::dynamic_slice(&a.op(0)?, &each(&a.ops(1)?), &a.sizes(2)?),
        "DynamicUpdateSlice" => ops::dynamic_update_slice(&a.op(0)?, &a.op(1)?, &each(&a.ops(2)?)),
        "Gather" => {
            let numbers = numbers!(a.0.get_item(2)? => GatherDimensionNumbers {
                offset_dims, collapsed_slice_dims, start_index_map, index_vector_dim,
                operand_batching_dims, start_indices_batching_dims
            });
            ops::gather(&a.op(0)?, &a.op(1)?, &numbers, &a.sizes(3)?)
        }
        "Scatter" => {
            let numbers = numbers!(a.0.get_item(4)? => ScatterDimensionNumbers {
                update_window_dims, inserted_window_dims, scatter_dims_to_operand_dims,
                index_vector_dim, input_batching_dims, scatter_indices_batching_dims
            });
            ops::scatter(&each(&a.ops(0)?), &a.op(1)?, &each(&a.ops(2)?), &a.code(3)?, &numbers)
        }

        "Dot" => ops::dot(&a.op(0)?, &a.op(1)?, a.preferred(2)?),
        "DotGeneral" => {
            let numbers = numbers!(a.0.get_item(2)? => DotDimensionNumbers {
                lhs_contracting_dimensions, rhs_contracting_dimensions,
                lhs_batch_dimensions, rhs_batch_dimensions
            });
            ops::dot_general(&a.op(0)?, &a.op(1)?, &numbers, a.preferred(3)?)
        }
        "ConvGeneralDilated" => {
            let numbers = numbers!(a.0.get_item(3)? => ConvolutionDimensionNumbers {
                input_batch_dimension, input_feature_dimension, input_spatial_dimensions,
                kernel_input_feature_dimension, kernel_output_feature_dimension,
                kernel_spatial_dimensions, output_batch_dimension, output_feature_dimension,
                output_spatial_dimensions
            });
            ops::conv_general_dilated(
                &a.op(0)?, &a.op(1)?, &a.window(2)?, &numbers, a.get(4)?, a.get(5)?, a.preferred(6)?,
            )
        }
        "Fft" => {
            let kinds = [FftType::Fft, FftType::Ifft, FftType::Rfft, FftType::Irfft];
            ops::fft(&a.op(0)?, a.choice(1, 0, &kinds)?, &a.sizes(2)?)
        }
        "Cholesky" => ops::cholesky(&a.op(0)?, a.get(1)?),
        "TriangularSolve" => {
            let how = a.choice(5, 1, &[Transpose::No, Transpose::Yes, Transpose::Adjoint])?;
            ops::triangular_solve(&a.op(0)?, &a.op(1)?, a.get(2)?, a.get(3)?, a.get(4)?, how)
        }
        "LU" => ops::lu(&a.op(0)?),
        "QR" => ops::qr(&a.op(0)?, a.get(1)?),
        "QrDecomposition" => ops::qr_decomposition(&a.op(0)?),
        "ProductOfElementaryHouseholderReflectors" => {
            ops::product_of_elementary_householder_reflectors(&a.op(0)?, &a.op(1)?)
        }
        "Eigh" => ops::eigh(&a.op(0)?, a.get(1)?),
        "SVD" => ops::svd(&a.op(0)?),

        "Reduce" => ops::reduce(
            &a.builder()?, &each(&a.ops(1)?), &each(&a.ops(2)?), &a.code(3)?, &a.sizes(4)?,
        ),
        "ReduceWindow" => ops::reduce_window(
            &a.builder()?, &each(&a.ops(1)?), &each(&a.ops(2)?), &a.code(3)?, &a.sizes(4)?,
            &a.window(5)?,
        ),
        "SelectAndScatter" => ops::select_and_scatter(
            &a.op(0)?, &a.code(1)?, &a.sizes(2)?, &a.window(3)?, &a.op(4)?, &a.op(5)?, &a.code(6)?,
        ),
        "Sort" => {
            let comparator = (!a.0.get_item(2)?.is_none()).then(|| a.code(2)).transpose()?;
            let order = comparator.as_ref().map_or(Order::Keys(a.get(3)?), Order::Comparator);
            ops::sort(&a.builder()?, &each(&a.ops(1)?), order, a.get(4)?)
        }
        "TopK" => ops::top_k(&a.op(0)?, a.get(1)?),
        "ApproxTopK" => {
            ops::approx_top_k(&a.builder()?, &each(&a.ops(1)?), a.get(2)?, a.get(3)?, &a.code(4)?)
        }
        "BatchNormTraining" => {
            ops::batch_norm_training(&a.op(0)?, &a.op(1)?, &a.op(2)?, a.get(3)?, a.get(4)?)
        }
        "BatchNormInference" => ops::batch_norm_inference(
            &a.op(0)?, &a.op(1)?, &a.op(2)?, &a.op(3)?, &a.op(4)?, a.get(5)?, a.get(6)?,
        ),
        "BatchNormGrad" => ops::batch_norm_grad(
            &a.op(0)?, &a.op(1)?, &a.op(2)?, &a.op(3)?, &a.op(4)?, a.get(5)?, a.get(6)?,
        ),

        "Tuple" => ops::tuple(&a.builder()?, &each(&a.ops(1)?)),
        "GetTupleElement" => ops::get_tuple_element(&a.op(0)?, a.get(1)?),
        "Call" => ops::call(&a.builder()?, &a.code(1)?, &each(&a.ops(2)?)),
        "While" => ops::while_loop(&a.code(0)?, &a.code(1)?, &a.op(2)?),
        "If" => ops::conditional(&a.op(0)?, (&a.code(2)?, &a.op(1)?), (&a.code(4)?, &a.op(3)?)),
        "Case" => {
            let (branches, operands) = (a.get::<Vec<Bound<'_, PyComputation>>>(1)?, a.ops(2)?);
            let branches = branches.iter().map(|branch| &branch.get().0).zip(&operands);
            ops::case(&a.op(0)?, &Vec::from_iter(branches))
        }
        "OptimizationBarrier" => ops::optimization_barrier(&a.op(0)?),

        "AfterAll" => ops::after_all(&a.builder()?, &each(&a.ops(1)?)),
        "Infeed" => ops::infeed_with_token(&a.op(0)?, a.shape(1)?),
        "Outfeed" => ops::outfeed_with_token(&a.op(0)?, &a.op(1)?),
        "SendToHost" => ops::send_to_host(&a.op(0)?, &a.op(1)?, a.get(2)?),
        "RecvFromHost" => ops::recv_from_host(&a.op(0)?, a.shape(1)?, a.get(2)?),
        "CustomCall" => ops::custom_call(
            &a.builder()?, &a.get::<String>(1)?, &each(&a.ops(2)?), a.shape(3)?,
            &a.get::<Vec<u8>>(4)?, a.get(5)?,
        ),

        "ReplicaId" => ops::replica_id(&a.builder()?),
        "PartitionId" => ops::partition_id(&a.builder()?),
        "AllReduce" => ops::all_reduce(&a.op(0)?, &a.code(1)?, &a.groups(2)?),
        "CrossReplicaSum" => ops::cross_replica_sum(&a.op(0)?, &a.groups(1)?),
        "AllGather" => ops::all_gather(&a.op(0)?, a.get(1)?, a.get(2)?, &a.groups(3)?),
        "ReduceScatter" => {
            ops::reduce_scatter(&a.op(0)?, &a.code(1)?, a.get(2)?, a.get(3)?, &a.groups(4)?)
        }
        "AllToAll" => ops::all_to_all(&a.op(0)?, a.get(1)?, a.get(2)?, a.get(3)?, &a.groups(4)?),
        "CollectivePermute" => ops::collective_permute(&a.op(0)?, &a.groups(1)?),
        "CollectiveBroadcast" => ops::collective_broadcast(&a.op(0)?, &a.groups(1)?),
        "CollectiveReduce" => ops::collective_reduce(&a.op(0)?, &a.code(1)?, &a.groups(2)?),
        _ => Err(Error::not_found(format!("there is no op {name}"))),
    })
}
