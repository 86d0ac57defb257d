//! cuBLASLt's products: descriptors checked by NVIDIA's rules, and then three plain loops.

use std::ffi::{c_char, c_int, c_void};
use std::ops::{Add, Mul};

use cudarc::cublaslt::sys::cublasComputeType_t::{self as Compute, *};
use cudarc::cublaslt::sys::cublasLtMatmulDescAttributes_t::{self as OperationField, *};
use cudarc::cublaslt::sys::cublasLtMatmulPreferenceAttributes_t::{self as PreferenceField, *};
use cudarc::cublaslt::sys::cublasLtMatrixLayoutAttribute_t::{self as LayoutField, *};
use cudarc::cublaslt::sys::cublasStatus_t::{self as Status, *};
use cudarc::cublaslt::sys::cudaDataType_t::{self as Type, *};
use cudarc::cublaslt::sys::{
    cublasLtMatmulAlgo_t, cublasLtMatmulHeuristicResult_t, cublasLtReductionScheme_t,
};
use half::{bf16, f16};
use num_complex::Complex;

use crate::memory::{Access, GARBAGE};
use crate::world::{Fault, Handle, Work, world};
use crate::{complain, complaint, require};

/// What an algorithm asks for when it may, so that the workspace is put to use.
const WORKSPACE_BYTES: u64 = 1024;

struct Context {
    device: usize,
}

#[derive(Clone, Copy)]
struct Operation {
    compute: Compute,
    scale: Type,
    /// Of A and B: 0 for none, 1 for a transpose, and 2 for a conjugate one.
    transforms: [i32; 2],
}

/// Column-major, the default order.
#[derive(Clone, Copy, PartialEq)]
struct Layout {
    element: Type,
    rows: usize,
    columns: usize,
    leading: i64,
    batch: i32,
    stride: i64,
}

struct Preference {
    workspace: u64,
    reductions: u32,
    /// Of A, B, C and D.
    alignments: [u32; 4],
}

fn status(call: impl FnOnce() -> Result<(), Status>) -> Status {
    call().err().unwrap_or(CUBLAS_STATUS_SUCCESS)
}

fn create<T>(place: &mut *mut T, object: T) -> Status {
    *place = Box::into_raw(Box::new(object));
    CUBLAS_STATUS_SUCCESS
}

/// Sets an attribute, whose size must be that of its documented type.
///
/// # Safety
/// `value` must have `size` bytes.
unsafe fn set<T>(field: &mut T, value: *const c_void, size: usize) -> Status {
    if size != size_of::<T>() {
        return complain(CUBLAS_STATUS_INVALID_VALUE, "the attribute has another size");
    }
    // SAFETY: the caller's promise. Every field is an integer.
    *field = unsafe { value.cast::<T>().read_unaligned() };
    CUBLAS_STATUS_SUCCESS
}

fn unknown_attribute() -> Status {
    complain(CUBLAS_STATUS_NOT_SUPPORTED, "the attribute is not simulated")
}

macro_rules! destructors {
    ($($name:ident($object:ty);)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name(_: Box<$object>) -> Status {
            CUBLAS_STATUS_SUCCESS
        }
    )*};
}

destructors! {
    cublasLtDestroy(Context);
    cublasLtMatmulDescDestroy(Operation);
    cublasLtMatrixLayoutDestroy(Layout);
    cublasLtMatmulPreferenceDestroy(Preference);
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtGetStatusString(_: Status) -> *const c_char {
    complaint()
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtCreate(context: &mut *mut Context) -> Status {
    match world().current() {
        Ok(device) => create(context, Context { device }),
        Err(_) => CUBLAS_STATUS_NOT_INITIALIZED,
    }
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtMatmulDescCreate(
    operation: &mut *mut Operation,
    compute: Compute,
    scale: Type,
) -> Status {
    create(operation, Operation { compute, scale, transforms: [0; 2] })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cublasLtMatmulDescSetAttribute(
    operation: &mut Operation,
    field: OperationField,
    value: *const c_void,
    size: usize,
) -> Status {
    let field = match field {
        CUBLASLT_MATMUL_DESC_TRANSA => &mut operation.transforms[0],
        CUBLASLT_MATMUL_DESC_TRANSB => &mut operation.transforms[1],
        _ => return unknown_attribute(),
    };
    // SAFETY: the caller gives that many bytes.
    unsafe { set(field, value, size) }
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtMatrixLayoutCreate(
    layout: &mut *mut Layout,
    element: Type,
    rows: usize,
    columns: usize,
    leading: i64,
) -> Status {
    create(layout, Layout { element, rows, columns, leading, batch: 1, stride: 0 })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cublasLtMatrixLayoutSetAttribute(
    layout: &mut Layout,
    field: LayoutField,
    value: *const c_void,
    size: usize,
) -> Status {
    // SAFETY: the caller gives that many bytes.
    unsafe {
        match field {
            CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT => set(&mut layout.batch, value, size),
            CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET => set(&mut layout.stride, value, size),
            _ => unknown_attribute(),
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtMatmulPreferenceCreate(preference: &mut *mut Preference) -> Status {
    create(preference, Preference { workspace: 0, reductions: 7, alignments: [256; 4] })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cublasLtMatmulPreferenceSetAttribute(
    preference: &mut Preference,
    field: PreferenceField,
    value: *const c_void,
    size: usize,
) -> Status {
    let Preference { workspace, reductions, alignments: [a, b, c, d] } = preference;
    // SAFETY: the caller gives that many bytes.
    unsafe {
        match field {
            CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES => set(workspace, value, size),
            CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK => set(reductions, value, size),
            CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES => set(a, value, size),
            CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES => set(b, value, size),
            CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES => set(c, value, size),
            CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES => set(d, value, size),
            _ => unknown_attribute(),
        }
    }
}

/// `D = alpha · op(A) · op(B) + beta · C`, once it is known to be well formed.
#[derive(Clone, Copy)]
struct Problem {
    operation: Operation,
    layouts: [Layout; 4],
    depth: usize,
}

impl Problem {
    fn new(
        context: &Context,
        operation: &Operation,
        layouts: [&Layout; 4],
    ) -> Result<Self, Status> {
        let device = world().current().map_err(|_| CUBLAS_STATUS_EXECUTION_FAILED)?;
        let (invalid, unsupported) = (CUBLAS_STATUS_INVALID_VALUE, CUBLAS_STATUS_NOT_SUPPORTED);
        require!(device == context.device, invalid, "the handle is another device's");
        let [a, b, c, d] = layouts;
        // The rows of NVIDIA's table that neither sum in 16 bits nor round f32 to fewer.
        let is_listed = matches!(
            (operation.compute, operation.scale, a.element, c.element),
            (CUBLAS_COMPUTE_32F, CUDA_R_32F, CUDA_R_16F, CUDA_R_16F | CUDA_R_32F)
                | (CUBLAS_COMPUTE_32F, CUDA_R_32F, CUDA_R_16BF, CUDA_R_16BF | CUDA_R_32F)
                | (CUBLAS_COMPUTE_32F, CUDA_R_32F, CUDA_R_32F, CUDA_R_32F)
                | (CUBLAS_COMPUTE_32F, CUDA_C_32F, CUDA_C_32F, CUDA_C_32F)
                | (CUBLAS_COMPUTE_64F, CUDA_R_64F, CUDA_R_64F, CUDA_R_64F)
                | (CUBLAS_COMPUTE_64F, CUDA_C_64F, CUDA_C_64F, CUDA_C_64F)
        );
        let agree = a.element == b.element && c.element == d.element;
        require!(is_listed && agree, unsupported, "no product has these types");
        for layout in layouts {
            let sizes = [layout.rows, layout.columns, layout.leading as usize];
            let fit = sizes.iter().all(|size| (1..1 << 31).contains(size));
            require!(fit, unsupported, "the sizes {sizes:?} are not all positive 32-bit numbers");
            require!(sizes[2] >= layout.rows, invalid, "a leading dimension is below its rows");
            require!(layout.batch == a.batch && a.batch > 0, invalid, "the batch counts differ");
            require!(layout.stride >= 0, unsupported, "a batch stride is negative");
        }
        let is_transform = |transform| (0..=2).contains(transform);
        require!(operation.transforms.iter().all(is_transform), invalid, "that is no transform");
        let sizes = |layout: &Layout, transform| match transform {
            0 => (layout.rows, layout.columns),
            _ => (layout.columns, layout.rows),
        };
        let ((m, depth), (k, n)) =
            (sizes(a, operation.transforms[0]), sizes(b, operation.transforms[1]));
        require!(
            depth == k && sizes(c, 0) == (m, n) && sizes(d, 0) == (m, n),
            invalid,
            "op(A) is {m} × {depth}, op(B) is {k} × {n}, and D is {:?}",
            sizes(d, 0)
        );
        require!(d.batch == 1 || d.stride > 0, invalid, "a batch's results overlap");
        Ok(Self { operation: *operation, layouts: layouts.map(|layout| *layout), depth })
    }

    fn run<T: Number>(
        &self,
        addresses: [u64; 4],
        [alpha, beta]: [T; 2],
        access: &mut Access<'_>,
    ) -> Result<(), Fault> {
        let ([a, b, c, d], depth) = (self.layouts, self.depth);
        let mut read = |at: usize| access.read(addresses[at], self.layouts[at].extent());
        // C is not read unless it counts.
        let (lhs, rhs, old) = (read(0)?, read(1)?, (beta != T::default()).then(|| read(2)));
        let old = old.transpose()?;
        let result = access.write(addresses[3], d.extent())?;
        let [a_transform, b_transform] = self.operation.transforms;
        for entry in 0..d.batch as usize {
            let get = |bytes: &[u8], layout: &Layout, transform, row, column| {
                let (row, column) = if transform == 0 { (row, column) } else { (column, row) };
                let value = T::read(layout.element, &bytes[layout.offset(entry, row, column)..]);
                if transform == 2 { value.conjugate() } else { value }
            };
            let left = |at| get(&lhs, &a, a_transform, at % d.rows, at / d.rows);
            let left: Vec<T> = (0..d.rows * depth).map(left).collect();
            for column in 0..d.columns {
                let mut sums = vec![T::default(); d.rows];
                for (k, left) in left.chunks(d.rows).enumerate() {
                    let right = get(&rhs, &b, b_transform, k, column);
                    sums.iter_mut().zip(left).for_each(|(sum, &left)| *sum = *sum + left * right);
                }
                for (row, sum) in sums.into_iter().enumerate() {
                    let sum = sum.scaled(alpha);
                    let add = |old: &Vec<u8>| sum + get(old, &c, 0, row, column).scaled(beta);
                    let total = old.as_ref().map_or(sum, add);
                    total.write(d.element, &mut result[d.offset(entry, row, column)..]);
                }
            }
        }
        Ok(())
    }
}

impl Layout {
    fn width(&self) -> usize {
        match self.element {
            CUDA_R_16F | CUDA_R_16BF => 2,
            CUDA_R_32F => 4,
            CUDA_R_64F | CUDA_C_32F => 8,
            _ => 16,
        }
    }

    fn offset(&self, entry: usize, row: usize, column: usize) -> usize {
        (entry * self.stride as usize + column * self.leading as usize + row) * self.width()
    }

    fn extent(&self) -> usize {
        self.offset(self.batch as usize - 1, self.rows, self.columns - 1)
    }
}

/// A type that sums are kept in.
trait Number:
    Copy + Default + PartialEq + Add<Output = Self> + Mul<Output = Self> + Send + Sync + 'static
{
    fn read(element: Type, bytes: &[u8]) -> Self;
    fn write(self, element: Type, bytes: &mut [u8]);

    fn conjugate(self) -> Self {
        self
    }

    fn scaled(self, factor: Self) -> Self {
        self * factor
    }
}

fn first<const N: usize>(bytes: &[u8]) -> [u8; N] {
    *bytes.first_chunk().expect("it is within the extent")
}

impl Number for f32 {
    fn read(element: Type, bytes: &[u8]) -> Self {
        match element {
            CUDA_R_16F => f16::from_ne_bytes(first(bytes)).into(),
            CUDA_R_16BF => bf16::from_ne_bytes(first(bytes)).into(),
            _ => Self::from_ne_bytes(first(bytes)),
        }
    }

    fn write(self, element: Type, bytes: &mut [u8]) {
        match element {
            CUDA_R_16F => bytes[..2].copy_from_slice(&f16::from_f32(self).to_ne_bytes()),
            CUDA_R_16BF => bytes[..2].copy_from_slice(&bf16::from_f32(self).to_ne_bytes()),
            _ => bytes[..4].copy_from_slice(&self.to_ne_bytes()),
        }
    }
}

impl Number for f64 {
    fn read(_: Type, bytes: &[u8]) -> Self {
        Self::from_ne_bytes(first(bytes))
    }

    fn write(self, _: Type, bytes: &mut [u8]) {
        bytes[..8].copy_from_slice(&self.to_ne_bytes());
    }
}

macro_rules! complex_numbers {
    ($($part:ty),*) => {$(
        impl Number for Complex<$part> {
            fn read(element: Type, bytes: &[u8]) -> Self {
                let [re, im] = [0, size_of::<$part>()].map(|at| Number::read(element, &bytes[at..]));
                Self { re, im }
            }

            fn write(self, element: Type, bytes: &mut [u8]) {
                self.re.write(element, bytes);
                self.im.write(element, &mut bytes[size_of::<$part>()..]);
            }

            fn conjugate(self) -> Self {
                self.conj()
            }

            fn scaled(self, factor: Self) -> Self {
                if factor.im == 0.0 { self.scale(factor.re) } else { self * factor }
            }
        }
    )*};
}

complex_numbers!(f32, f64);

/// The one algorithm counts on all that the preference allows, and says so in its words.
#[unsafe(no_mangle)]
extern "C" fn cublasLtMatmulAlgoGetHeuristic(
    context: &Context,
    operation: &Operation,
    a: &Layout,
    b: &Layout,
    c: &Layout,
    d: &Layout,
    preference: &Preference,
    wanted: c_int,
    result: &mut cublasLtMatmulHeuristicResult_t,
    found: &mut c_int,
) -> Status {
    status(|| {
        require!(wanted > 0, CUBLAS_STATUS_INVALID_VALUE, "no algorithm is asked for");
        Problem::new(context, operation, [a, b, c, d])?;
        let wide = cublasLtReductionScheme_t::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE as u32;
        require!(
            preference.reductions & !wide == 0 || d.width() > 2,
            CUBLAS_STATUS_NOT_SUPPORTED,
            "the preference allows partial sums in 16 bits"
        );
        let [a, b, c, d] = preference.alignments.map(u64::from);
        let workspace = preference.workspace.min(WORKSPACE_BYTES);
        result.algo.data = [a, b, c, d, workspace, 0, 0, 0];
        (result.workspaceSize, result.state) = (workspace as usize, CUBLAS_STATUS_SUCCESS);
        *found = 1;
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cublasLtMatmul(
    context: &Context,
    operation: &Operation,
    alpha: *const c_void,
    a: u64,
    a_layout: &Layout,
    b: u64,
    b_layout: &Layout,
    beta: *const c_void,
    c: u64,
    c_layout: &Layout,
    d: u64,
    d_layout: &Layout,
    algorithm: &cublasLtMatmulAlgo_t,
    workspace: u64,
    workspace_bytes: usize,
    stream: Handle,
) -> Status {
    /// # Safety
    /// `factors` must point to numbers of this type.
    unsafe fn work<T: Number>(
        problem: Problem,
        addresses: [u64; 4],
        factors: [*const c_void; 2],
        (workspace, needed): (u64, usize),
    ) -> Work {
        // SAFETY: the caller's promise. They are on the host, and are read during the call.
        let factors = factors.map(|factor| unsafe { factor.cast::<T>().read() });
        Work::new("a product", move |access| {
            if needed > 0 {
                access.write(workspace, needed)?.fill(GARBAGE);
            }
            problem.run(addresses, factors, access)
        })
    }

    status(|| {
        let problem = Problem::new(context, operation, [a_layout, b_layout, c_layout, d_layout])?;
        let (invalid, addresses) = (CUBLAS_STATUS_INVALID_VALUE, [a, b, c, d]);
        require!(c != d || c_layout == d_layout, invalid, "C is D, but has another layout");
        for (at, layout) in problem.layouts.iter().enumerate() {
            let (address, alignment) =
                (addresses[at], algorithm.data[at].max(layout.width() as u64));
            let stride = layout.offset(usize::from(layout.batch > 1), 0, 0) as u64;
            require!(
                (address | stride).is_multiple_of(alignment),
                CUBLAS_STATUS_NOT_SUPPORTED,
                "the algorithm needs matrix {at} aligned to {alignment}"
            );
        }
        let needed = algorithm.data[4] as usize;
        require!(workspace_bytes >= needed, invalid, "the workspace is too small");
        require!(workspace.is_multiple_of(256), invalid, "the workspace is not aligned to 256");
        let make = match operation.scale {
            CUDA_R_32F => work::<f32>,
            CUDA_R_64F => work::<f64>,
            CUDA_C_32F => work::<Complex<f32>>,
            _ => work::<Complex<f64>>,
        };
        // SAFETY: the caller gives factors of the scale type.
        let work = unsafe { make(problem, addresses, [alpha, beta], (workspace, needed)) };
        world().submit(stream, work).map_err(|_| CUBLAS_STATUS_EXECUTION_FAILED)
    })
}
