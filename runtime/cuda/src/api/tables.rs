//! The functions that the back end calls. All are in CUDA 12.0 and unchanged in 13.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::path::PathBuf;
use std::ptr;

use cudarc::cublaslt::sys as lt;
use cudarc::driver::sys::{self as cu, CUresult};
use cudarc::nccl::sys as nc;
use cudarc::nvrtc::sys as rtc;
use ferrule_core::{Code, Error, Result};

use super::search::Found;
use super::{Explain, Status, text};

/// A table whose methods have the contracts of NVIDIA's functions. Those that put a status into
/// words come first, and take it as a plain number.
macro_rules! table {
    (
        $table:ident in $sys:ident;
        $(words $words:ident: $signature:ty;)*
        $(fn $name:ident($($argument:ident: $type:ty),*);)*
    ) => {
        pub(crate) struct $table {
            pub path: PathBuf,
            $($words: $signature,)*
            $($name: unsafe extern "C" fn($($type),*) -> c_uint,)*
        }

        impl $table {
            pub(super) fn from(found: Found) -> Result<Self> {
                $(let _: unsafe fn($($type),*) -> _ = $sys::$name;)*
                // SAFETY: the lines above do not compile unless these are the functions' types.
                unsafe {
                    Ok(Self {
                        $($words: found.function(stringify!($words))?,)*
                        $($name: found.function(stringify!($name))?,)*
                        path: found.path,
                    })
                }
            }

            $(
                #[allow(clippy::too_many_arguments)]
                #[inline]
                pub unsafe fn $name(&self, $($argument: $type),*) -> Status<'_, Self> {
                    // SAFETY: the caller keeps the function's contract.
                    let code = unsafe { (self.$name)($($argument),*) };
                    Status { library: self, call: stringify!($name), code }
                }
            )*
        }
    };
}

type Words = unsafe extern "C" fn(c_uint) -> *const c_char;
type DriverWords = unsafe extern "C" fn(c_uint, *mut *const c_char) -> c_uint;

table! {
    Driver in cu;
    words cuGetErrorName: DriverWords;
    words cuGetErrorString: DriverWords;
    fn cuInit(flags: c_uint);
    fn cuDriverGetVersion(version: *mut c_int);
    fn cuDeviceGetCount(count: *mut c_int);
    fn cuDeviceGet(device: *mut cu::CUdevice, ordinal: c_int);
    fn cuDeviceGetName(name: *mut c_char, room: c_int, device: cu::CUdevice);
    fn cuDeviceGetAttribute(value: *mut c_int, which: cu::CUdevice_attribute, device: cu::CUdevice);
    fn cuDeviceCanAccessPeer(can: *mut c_int, device: cu::CUdevice, peer: cu::CUdevice);
    fn cuDevicePrimaryCtxRetain(context: *mut cu::CUcontext, device: cu::CUdevice);
    fn cuDevicePrimaryCtxRelease_v2(device: cu::CUdevice);
    fn cuCtxPushCurrent_v2(context: cu::CUcontext);
    fn cuCtxPopCurrent_v2(context: *mut cu::CUcontext);
    fn cuCtxEnablePeerAccess(peer: cu::CUcontext, flags: c_uint);

    fn cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    fn cuMemAlloc_v2(address: *mut u64, bytes: usize);
    fn cuMemFree_v2(address: u64);
    fn cuMemHostAlloc(address: *mut *mut c_void, bytes: usize, flags: c_uint);
    fn cuMemFreeHost(address: *mut c_void);
    fn cuMemPoolCreate(pool: *mut cu::CUmemoryPool, properties: *const cu::CUmemPoolProps);
    fn cuMemPoolDestroy(pool: cu::CUmemoryPool);
    fn cuMemPoolSetAttribute(
        pool: cu::CUmemoryPool, which: cu::CUmemPool_attribute, value: *mut c_void
    );
    fn cuMemPoolGetAttribute(
        pool: cu::CUmemoryPool, which: cu::CUmemPool_attribute, value: *mut c_void
    );
    fn cuMemPoolSetAccess(pool: cu::CUmemoryPool, map: *const cu::CUmemAccessDesc, count: usize);
    fn cuMemPoolTrimTo(pool: cu::CUmemoryPool, keep: usize);
    fn cuMemAllocFromPoolAsync(
        address: *mut u64, bytes: usize, pool: cu::CUmemoryPool, stream: cu::CUstream
    );
    fn cuMemFreeAsync(address: u64, stream: cu::CUstream);

    fn cuMemcpyHtoDAsync_v2(to: u64, from: *const c_void, bytes: usize, stream: cu::CUstream);
    fn cuMemcpyDtoHAsync_v2(to: *mut c_void, from: u64, bytes: usize, stream: cu::CUstream);
    fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, bytes: usize, stream: cu::CUstream);
    fn cuMemcpyPeerAsync(
        to: u64, to_context: cu::CUcontext, from: u64, from_context: cu::CUcontext, bytes: usize,
        stream: cu::CUstream
    );
    fn cuMemsetD8Async(to: u64, value: u8, count: usize, stream: cu::CUstream);
    fn cuMemsetD32Async(to: u64, value: c_uint, count: usize, stream: cu::CUstream);

    fn cuStreamCreate(stream: *mut cu::CUstream, flags: c_uint);
    fn cuStreamDestroy_v2(stream: cu::CUstream);
    fn cuStreamSynchronize(stream: cu::CUstream);
    fn cuStreamWaitEvent(stream: cu::CUstream, event: cu::CUevent, flags: c_uint);
    fn cuEventCreate(event: *mut cu::CUevent, flags: c_uint);
    fn cuEventDestroy_v2(event: cu::CUevent);
    fn cuEventRecord(event: cu::CUevent, stream: cu::CUstream);
    fn cuEventQuery(event: cu::CUevent);
    fn cuEventSynchronize(event: cu::CUevent);

    fn cuModuleLoadData(module: *mut cu::CUmodule, image: *const c_void);
    fn cuModuleUnload(module: cu::CUmodule);
    fn cuModuleGetFunction(function: *mut cu::CUfunction, module: cu::CUmodule, name: *const c_char);
    fn cuLaunchKernel(
        function: cu::CUfunction, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint,
        block_y: c_uint, block_z: c_uint, shared_bytes: c_uint, stream: cu::CUstream,
        parameters: *mut *mut c_void, extra: *mut *mut c_void
    );

    fn cuStreamBeginCapture_v2(stream: cu::CUstream, mode: cu::CUstreamCaptureMode);
    fn cuStreamEndCapture(stream: cu::CUstream, graph: *mut cu::CUgraph);
    fn cuGraphInstantiateWithFlags(executable: *mut cu::CUgraphExec, graph: cu::CUgraph, flags: u64);
    fn cuGraphExecUpdate_v2(
        executable: cu::CUgraphExec, graph: cu::CUgraph, info: *mut cu::CUgraphExecUpdateResultInfo
    );
    fn cuGraphLaunch(executable: cu::CUgraphExec, stream: cu::CUstream);
    fn cuGraphDestroy(graph: cu::CUgraph);
    fn cuGraphExecDestroy(executable: cu::CUgraphExec);
}

impl Explain for Driver {
    #[cold]
    fn explain(&self, call: &str, code: c_uint) -> Error {
        let [name, meaning] = [self.cuGetErrorName, self.cuGetErrorString].map(|describe| {
            let mut words = ptr::null();
            // SAFETY: it takes any number, and leaves null or a string of its own.
            unsafe {
                describe(code, &raw mut words);
                text(words)
            }
        });
        let is_full = code == CUresult::CUDA_ERROR_OUT_OF_MEMORY as c_uint;
        // The driver's codes for an exception on the device.
        let aftermath = match code {
            700 | 702 | 710 | 714..=719 => {
                ". A fault on the device spoils its CUDA context, and all later work on it fails too"
            }
            _ => "",
        };
        let kind = if is_full { Code::ResourceExhausted } else { Code::Internal };
        Error::new(kind, format!("{call}: {name}: {meaning}{aftermath}"))
    }
}

table! {
    NvrtcApi in rtc;
    words nvrtcGetErrorString: Words;
    fn nvrtcVersion(major: *mut c_int, minor: *mut c_int);
    fn nvrtcGetNumSupportedArchs(count: *mut c_int);
    fn nvrtcGetSupportedArchs(list: *mut c_int);
    fn nvrtcCreateProgram(
        program: *mut rtc::nvrtcProgram, source: *const c_char, name: *const c_char,
        header_count: c_int, headers: *const *const c_char, header_names: *const *const c_char
    );
    fn nvrtcDestroyProgram(program: *mut rtc::nvrtcProgram);
    fn nvrtcCompileProgram(program: rtc::nvrtcProgram, count: c_int, options: *const *const c_char);
    fn nvrtcGetProgramLogSize(program: rtc::nvrtcProgram, size: *mut usize);
    fn nvrtcGetProgramLog(program: rtc::nvrtcProgram, log: *mut c_char);
    fn nvrtcGetCUBINSize(program: rtc::nvrtcProgram, size: *mut usize);
    fn nvrtcGetCUBIN(program: rtc::nvrtcProgram, cubin: *mut c_char);
    fn nvrtcGetPTXSize(program: rtc::nvrtcProgram, size: *mut usize);
    fn nvrtcGetPTX(program: rtc::nvrtcProgram, ptx: *mut c_char);
}

impl Explain for NvrtcApi {
    fn explain(&self, call: &str, code: c_uint) -> Error {
        // SAFETY: it takes any number, and gives a string of its own.
        Error::internal(format!("{call}: {}", unsafe { text((self.nvrtcGetErrorString)(code)) }))
    }
}

table! {
    BlasApi in lt;
    words cublasLtGetStatusString: Words;
    fn cublasLtCreate(handle: *mut lt::cublasLtHandle_t);
    fn cublasLtDestroy(handle: lt::cublasLtHandle_t);
    fn cublasLtMatmulDescCreate(
        operation: *mut lt::cublasLtMatmulDesc_t, compute: lt::cublasComputeType_t,
        scale: lt::cudaDataType_t
    );
    fn cublasLtMatmulDescDestroy(operation: lt::cublasLtMatmulDesc_t);
    fn cublasLtMatmulDescSetAttribute(
        operation: lt::cublasLtMatmulDesc_t, which: lt::cublasLtMatmulDescAttributes_t,
        value: *const c_void, size: usize
    );
    fn cublasLtMatrixLayoutCreate(
        layout: *mut lt::cublasLtMatrixLayout_t, element: lt::cudaDataType_t, rows: u64,
        columns: u64, leading: i64
    );
    fn cublasLtMatrixLayoutDestroy(layout: lt::cublasLtMatrixLayout_t);
    fn cublasLtMatrixLayoutSetAttribute(
        layout: lt::cublasLtMatrixLayout_t, which: lt::cublasLtMatrixLayoutAttribute_t,
        value: *const c_void, size: usize
    );
    fn cublasLtMatmulPreferenceCreate(preference: *mut lt::cublasLtMatmulPreference_t);
    fn cublasLtMatmulPreferenceDestroy(preference: lt::cublasLtMatmulPreference_t);
    fn cublasLtMatmulPreferenceSetAttribute(
        preference: lt::cublasLtMatmulPreference_t, which: lt::cublasLtMatmulPreferenceAttributes_t,
        value: *const c_void, size: usize
    );
    fn cublasLtMatmulAlgoGetHeuristic(
        handle: lt::cublasLtHandle_t, operation: lt::cublasLtMatmulDesc_t,
        a: lt::cublasLtMatrixLayout_t, b: lt::cublasLtMatrixLayout_t, c: lt::cublasLtMatrixLayout_t,
        d: lt::cublasLtMatrixLayout_t, preference: lt::cublasLtMatmulPreference_t, wanted: c_int,
        results: *mut lt::cublasLtMatmulHeuristicResult_t, found: *mut c_int
    );
    fn cublasLtMatmul(
        handle: lt::cublasLtHandle_t, operation: lt::cublasLtMatmulDesc_t, alpha: *const c_void,
        a: *const c_void, a_layout: lt::cublasLtMatrixLayout_t,
        b: *const c_void, b_layout: lt::cublasLtMatrixLayout_t, beta: *const c_void,
        c: *const c_void, c_layout: lt::cublasLtMatrixLayout_t,
        d: *mut c_void, d_layout: lt::cublasLtMatrixLayout_t,
        algorithm: *const lt::cublasLtMatmulAlgo_t, workspace: *mut c_void, workspace_bytes: usize,
        stream: lt::cudaStream_t
    );
}

impl Explain for BlasApi {
    fn explain(&self, call: &str, code: c_uint) -> Error {
        let is_full = code == lt::cublasStatus_t::CUBLAS_STATUS_ALLOC_FAILED as c_uint;
        let kind = if is_full { Code::ResourceExhausted } else { Code::Internal };
        // SAFETY: it takes any number, and gives a string of its own.
        let meaning = unsafe { text((self.cublasLtGetStatusString)(code)) };
        Error::new(kind, format!("{call}: {meaning}"))
    }
}

table! {
    NcclApi in nc;
    words ncclGetErrorString: Words;
    fn ncclGetUniqueId(id: *mut nc::ncclUniqueId);
    fn ncclCommInitRankConfig(
        communicator: *mut nc::ncclComm_t, size: c_int, id: nc::ncclUniqueId, rank: c_int,
        config: *mut nc::ncclConfig_t
    );
    fn ncclCommGetAsyncError(communicator: nc::ncclComm_t, state: *mut nc::ncclResult_t);
    fn ncclCommAbort(communicator: nc::ncclComm_t);
    fn ncclGroupStart();
    fn ncclGroupEnd();
    fn ncclAllReduce(
        from: *const c_void, to: *mut c_void, count: usize, element: nc::ncclDataType_t,
        op: nc::ncclRedOp_t, communicator: nc::ncclComm_t, stream: nc::cudaStream_t
    );
    fn ncclReduceScatter(
        from: *const c_void, to: *mut c_void, received: usize, element: nc::ncclDataType_t,
        op: nc::ncclRedOp_t, communicator: nc::ncclComm_t, stream: nc::cudaStream_t
    );
    fn ncclAllGather(
        from: *const c_void, to: *mut c_void, sent: usize, element: nc::ncclDataType_t,
        communicator: nc::ncclComm_t, stream: nc::cudaStream_t
    );
    fn ncclBroadcast(
        from: *const c_void, to: *mut c_void, count: usize, element: nc::ncclDataType_t,
        root: c_int, communicator: nc::ncclComm_t, stream: nc::cudaStream_t
    );
    fn ncclSend(
        from: *const c_void, count: usize, element: nc::ncclDataType_t, peer: c_int,
        communicator: nc::ncclComm_t, stream: nc::cudaStream_t
    );
    fn ncclRecv(
        to: *mut c_void, count: usize, element: nc::ncclDataType_t, peer: c_int,
        communicator: nc::ncclComm_t, stream: nc::cudaStream_t
    );
}

impl Explain for NcclApi {
    fn explain(&self, call: &str, code: c_uint) -> Error {
        use nc::ncclResult_t::{ncclRemoteError, ncclSystemError};
        let is_distant = [ncclRemoteError as c_uint, ncclSystemError as c_uint].contains(&code);
        let kind = if is_distant { Code::Unavailable } else { Code::Internal };
        // SAFETY: it takes any number, and gives a string of its own.
        Error::new(kind, format!("{call}: {}", unsafe { text((self.ncclGetErrorString)(code)) }))
    }
}
