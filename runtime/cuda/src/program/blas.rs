//! Products, by cuBLASLt.
//!
//! Sums are in f32 or f64 throughout. That puts f16 and bf16 on the tensor cores, and keeps f32
//! out of TF32.

use std::ffi::c_void;
use std::sync::Arc;

use cudarc::cublaslt::sys::cublasComputeType_t::{CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_64F};
use cudarc::cublaslt::sys::cublasLtMatmulDescAttributes_t::*;
use cudarc::cublaslt::sys::cublasLtMatmulPreferenceAttributes_t::*;
use cudarc::cublaslt::sys::cublasLtMatrixLayoutAttribute_t::*;
use cudarc::cublaslt::sys::cublasLtReductionScheme_t::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
use cudarc::cublaslt::sys::cudaDataType_t::{self, *};
use cudarc::cublaslt::sys::{
    cublasLtContext, cublasLtMatmulAlgo_t, cublasLtMatmulDescOpaque_t,
    cublasLtMatmulHeuristicResult_t, cublasLtMatrixLayoutOpaque_t,
};
use ferrule_core::{Error, Result};
use ferrule_cuda_codegen::{ALIGNMENT, Matrix, Place, Product};
use ferrule_ir::ElementType;
use ferrule_ir::op::Transposition;

use crate::api::{BlasApi, Handle, Status, asked, pointer};
use crate::context::{Context, Stream};

/// What NVIDIA recommends for Hopper. A launch gets only what its algorithms ask for.
const MOST_WORKSPACE: u64 = 32 << 20;

/// cuBLASLt on one device.
pub(crate) struct Blas {
    api: Arc<BlasApi>,
    context: Arc<Context>,
    handle: Handle<cublasLtContext>,
}

impl Blas {
    pub fn new(api: Arc<BlasApi>, context: &Arc<Context>) -> Result<Arc<Self>> {
        let _entered = context.enter()?;
        // SAFETY: it writes one handle, for the current context.
        let handle = Handle::made(|it| unsafe { api.cublasLtCreate(it) })?;
        Ok(Arc::new(Self { api, context: context.clone(), handle }))
    }
}

impl Drop for Blas {
    fn drop(&mut self) {
        // SAFETY: this is its last use, and launches hold it until they are done.
        self.context.clean_up(|_| unsafe { self.api.cublasLtDestroy(self.handle.0) }.ignore());
    }
}

type Destroy<T> = for<'a> unsafe fn(&'a BlasApi, *mut T) -> Status<'a, BlasApi>;

/// One of the library's descriptors, which live in host memory.
struct Descriptor<T> {
    api: Arc<BlasApi>,
    handle: Handle<T>,
    destroy: Destroy<T>,
}

impl<T> Descriptor<T> {
    fn new<'a>(
        api: &'a Arc<BlasApi>,
        create: impl FnOnce(*mut *mut T) -> Status<'a, BlasApi>,
        destroy: Destroy<T>,
    ) -> Result<Self> {
        Ok(Self { api: api.clone(), handle: Handle::made(create)?, destroy })
    }

    /// Sets an attribute. The library refuses a value of the wrong size.
    fn set<A, V: Copy>(
        &self,
        setter: for<'a> unsafe fn(
            &'a BlasApi,
            *mut T,
            A,
            *const c_void,
            usize,
        ) -> Status<'a, BlasApi>,
        attribute: A,
        value: V,
    ) -> Result<()> {
        let value = (&raw const value).cast();
        // SAFETY: it reads that many bytes.
        unsafe { setter(&self.api, self.handle.0, attribute, value, size_of::<V>()) }.check()
    }
}

impl<T> Drop for Descriptor<T> {
    fn drop(&mut self) {
        // SAFETY: this is its last use. A product copies what it needs when it is issued.
        unsafe { (self.destroy)(&self.api, self.handle.0) }.ignore();
    }
}

fn data_type(element: ElementType) -> Result<cudaDataType_t> {
    Ok(match element {
        ElementType::F16 => CUDA_R_16F,
        ElementType::BF16 => CUDA_R_16BF,
        ElementType::F32 => CUDA_R_32F,
        ElementType::F64 => CUDA_R_64F,
        ElementType::C64 => CUDA_C_32F,
        ElementType::C128 => CUDA_C_64F,
        _ => return Err(Error::internal(format!("cuBLASLt was given a product of {element}"))),
    })
}

/// As `cublasOperation_t` counts.
fn transform(matrix: &Matrix, element: ElementType) -> i32 {
    match matrix.transposition {
        Transposition::None => 0,
        Transposition::Adjoint if element != element.real_part() => 2,
        _ => 1,
    }
}

/// The alignment that every entry of the batch is sure to have.
fn alignment(matrix: &Matrix, element: ElementType, batch: usize) -> u32 {
    let stride = if batch > 1 { matrix.batch_stride } else { 0 };
    let steps = matrix.place.offset | ((stride | matrix.leading) * element.size());
    1 << (steps | ALIGNMENT).trailing_zeros()
}

/// A factor in any of the scale types. A complex one's imaginary part is the zero after it.
#[repr(C, align(16))]
union Factor {
    single: [f32; 4],
    double: [f64; 2],
}

/// A product with its algorithm chosen.
pub(super) struct Matmul {
    blas: Arc<Blas>,
    operation: Descriptor<cublasLtMatmulDescOpaque_t>,
    /// Of A, B and D, which is also C.
    layouts: [Descriptor<cublasLtMatrixLayoutOpaque_t>; 3],
    pub places: [Place; 3],
    alpha: Factor,
    beta: Factor,
    algorithm: cublasLtMatmulAlgo_t,
    pub workspace_bytes: usize,
}

impl Matmul {
    /// For a thread in the device's context.
    pub fn new(blas: Arc<Blas>, product: &Product) -> Result<Self> {
        let &Product { m, n, k, batch, a, b, d, operands, result, subtracts } = product;
        let api = &blas.api;
        let is_double = operands.real_part() == ElementType::F64;
        let compute = if is_double { CUBLAS_COMPUTE_64F } else { CUBLAS_COMPUTE_32F };
        let scale = if operands.size() == 2 { CUDA_R_32F } else { data_type(operands)? };
        // SAFETY: it writes one handle.
        let create = |it| unsafe { api.cublasLtMatmulDescCreate(it, compute, scale) };
        let operation = Descriptor::new(api, create, BlasApi::cublasLtMatmulDescDestroy)?;
        let set = BlasApi::cublasLtMatmulDescSetAttribute;
        operation.set(set, CUBLASLT_MATMUL_DESC_TRANSA, transform(&a, operands))?;
        operation.set(set, CUBLASLT_MATMUL_DESC_TRANSB, transform(&b, operands))?;

        // A layout describes a matrix as it is stored, before its transform.
        let layout = |matrix: &Matrix, element, rows: usize, columns: usize| {
            let is_plain = matrix.transposition == Transposition::None;
            let (rows, columns) = if is_plain { (rows, columns) } else { (columns, rows) };
            let (element, leading) = (data_type(element)?, matrix.leading as i64);
            // SAFETY: it writes one handle.
            let create = |it| unsafe {
                api.cublasLtMatrixLayoutCreate(it, element, rows as u64, columns as u64, leading)
            };
            let layout = Descriptor::new(api, create, BlasApi::cublasLtMatrixLayoutDestroy)?;
            if batch > 1 {
                let (set, stride) =
                    (BlasApi::cublasLtMatrixLayoutSetAttribute, matrix.batch_stride);
                layout.set(set, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batch as i32)?;
                layout.set(set, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, stride as i64)?;
            }
            Ok::<_, Error>(layout)
        };
        let layouts =
            [layout(&a, operands, m, k)?, layout(&b, operands, k, n)?, layout(&d, result, m, n)?];
        let choice = choose(&blas, &operation, &layouts, product)?;

        let factor = |value: f32| match is_double {
            true => Factor { double: [value.into(), 0.0] },
            false => Factor { single: [value, 0.0, 0.0, 0.0] },
        };
        let [alpha, beta] = if subtracts { [-1.0, 1.0] } else { [1.0, 0.0] }.map(factor);
        let (algorithm, workspace_bytes) = (choice.algo, choice.workspaceSize);
        let places = [a.place, b.place, d.place];
        Ok(Self { blas, operation, layouts, places, alpha, beta, algorithm, workspace_bytes })
    }

    /// # Safety
    /// The addresses must be those of its places, and the workspace must have its bytes, aligned
    /// to 256, until the stream is past it.
    pub unsafe fn issue(&self, [a, b, d]: [u64; 3], workspace: u64, stream: &Stream) -> Result<()> {
        let [a_layout, b_layout, d_layout] = self.layouts.each_ref().map(|it| it.handle.0);
        // SAFETY: the caller's promise. The factors are read during the call.
        let status = unsafe {
            self.blas.api.cublasLtMatmul(
                self.blas.handle.0,
                self.operation.handle.0,
                (&raw const self.alpha).cast(),
                pointer(a),
                a_layout,
                pointer(b),
                b_layout,
                (&raw const self.beta).cast(),
                pointer(d),
                d_layout,
                pointer(d),
                d_layout,
                &self.algorithm,
                pointer(workspace),
                self.workspace_bytes,
                stream.raw().cast(),
            )
        };
        status.check()
    }
}

/// The library's first choice. Nothing is timed, so the choice and the bits are the same each run.
fn choose(
    Blas { api, handle, .. }: &Blas,
    operation: &Descriptor<cublasLtMatmulDescOpaque_t>,
    layouts: &[Descriptor<cublasLtMatrixLayoutOpaque_t>; 3],
    product: &Product,
) -> Result<cublasLtMatmulHeuristicResult_t> {
    let Product { m, n, k, batch, operands, result, .. } = *product;
    // SAFETY: it writes one handle.
    let create = |it| unsafe { api.cublasLtMatmulPreferenceCreate(it) };
    let preference = Descriptor::new(api, create, BlasApi::cublasLtMatmulPreferenceDestroy)?;
    let set = BlasApi::cublasLtMatmulPreferenceSetAttribute;
    preference.set(set, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, MOST_WORKSPACE)?;
    // The other schemes keep partial sums in the result's type.
    let schemes = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE as u32;
    preference.set(set, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, schemes)?;
    for (attribute, matrix, element) in [
        (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, &product.a, operands),
        (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, &product.b, operands),
        (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, &product.d, result),
        (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, &product.d, result),
    ] {
        preference.set(set, attribute, alignment(matrix, element, batch))?;
    }
    let [a, b, d] = layouts.each_ref().map(|layout| layout.handle.0);
    let (operation, preference) = (operation.handle.0, preference.handle.0);
    // SAFETY: all zeros is a valid result, whose state is success.
    let mut choice: cublasLtMatmulHeuristicResult_t = unsafe { std::mem::zeroed() };
    // SAFETY: it writes one result at most, and how many.
    let found = asked(|found| unsafe {
        let first = &raw mut choice;
        api.cublasLtMatmulAlgoGetHeuristic(
            handle.0, operation, a, b, d, d, preference, 1, first, found,
        )
    });
    let why = match found {
        Ok(1..) => return Ok(choice),
        Ok(_) => String::new(),
        Err(error) => format!(" ({})", error.message()),
    };
    Err(Error::unimplemented(format!(
        "dot_general: cuBLASLt has no algorithm for {batch} products of {m} × {k} by {k} × {n} \
         {operands}{why}"
    )))
}
