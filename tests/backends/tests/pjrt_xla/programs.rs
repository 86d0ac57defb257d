//! The suite's programs, with a gate in the place of `infeed`.
//!
//! Many cases use `infeed` only to keep a launch pending. XLA's CPU plugin has none, so here they
//! get a custom call that waits likewise, registered through the plugin's FFI extension.

#[allow(dead_code, reason = "three of its items are replaced here")]
#[path = "../suite/programs.rs"]
mod shared;

use std::collections::BTreeMap;
use std::ffi::{CString, c_int, c_void};
use std::os::unix::ffi::OsStringExt;
use std::ptr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Once};
use std::time::Duration;

use ferrule::{Client, Code, ElementType, Event, Executable, Shape};
use ferrule_core::host::Feed;
use ferrule_core::sync::Mutex;
use ferrule_pjrt_abi::{Api, Error, ExtensionBase, ExtensionType, GetPjrtApi};

pub use shared::*;

/// XLA runs a program of few operations on the calling thread, so the gate is given some to wait for.
pub const ADD_INFEED: &str = "
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %queue = stablehlo.constant dense<QUEUE> : tensor<ui32>
  %rows = stablehlo.broadcast_in_dim %x, dims = [1] : (tensor<2xf32>) -> tensor<4096x2xf32>
  %steps = stablehlo.iota dim = 0 : tensor<4096x2xf32>
  %work = stablehlo.add %rows, %steps : tensor<4096x2xf32>
  %fed = stablehlo.custom_call @gate(%queue, %work) {api_version = 4 : i32, backend_config = {}, has_side_effect = true}
    : (tensor<ui32>, tensor<4096x2xf32>) -> tensor<2xf32>
  %sum = stablehlo.add %x, %fed : tensor<2xf32>
  return %sum : tensor<2xf32>
}";

const PATIENCE: Duration = Duration::from_secs(60);

thread_local! {
    /// Each case has a thread, and so a queue, of its own.
    static QUEUE: u32 = {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        NEXT.fetch_add(1, Ordering::Relaxed)
    };
}

fn queue(id: u32) -> Arc<Feed<Vec<f32>>> {
    static QUEUES: Mutex<BTreeMap<u32, Arc<Feed<Vec<f32>>>>> = Mutex::new(BTreeMap::new());
    QUEUES.lock().entry(id).or_default().clone()
}

pub fn compile(client: &Client, program: &str) -> Executable {
    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(register);
    shared::compile(client, &program.replace("QUEUE", &QUEUE.with(u32::to_string)))
}

pub fn feed(_: &Client, values: &[f32]) {
    let entry = vec![(Shape::new(ElementType::F32, &[values.len()]), values.to_vec())];
    queue(QUEUE.with(|&id| id)).push(entry, Event::wait).unwrap();
}

/// The start of each of XLA's FFI structs, and then its own fields.
#[repr(C)]
struct Ffi<T> {
    size: usize,
    extension: *mut MetadataRequest,
    fields: T,
}

#[repr(C)]
struct MetadataRequest(ExtensionBase, *mut Metadata);

#[repr(C)]
struct Metadata(usize, Ffi<[c_int; 2]>);

#[repr(C)]
struct Tensor(c_int, *mut c_void);

#[repr(C)]
struct Tensors(i64, *const c_int, *const *const Ffi<Tensor>);

#[repr(C)]
struct NewError(*const std::ffi::c_char, c_int);

#[repr(C)]
struct Functions(Ffi<[c_int; 2]>, usize, unsafe extern "C" fn(*const Ffi<NewError>) -> *mut c_void);

#[repr(C)]
struct Frame {
    functions: *const Ffi<Functions>,
    context: usize,
    stage: c_int,
    operands: Ffi<Tensors>,
    results: Ffi<Tensors>,
}

unsafe extern "C" fn gate(frame: *const Ffi<Frame>) -> *mut c_void {
    // SAFETY: XLA passes a whole frame: a request for our version, or the call in `ADD_INFEED`.
    unsafe {
        if let Some(request) = (*frame).extension.as_ref() {
            (*request.1).1.fields = [0, 1];
            return ptr::null_mut();
        }
        let Frame { functions, operands, results, .. } = &(*frame).fields;
        let id = (**operands.fields.2).fields.1.cast::<u32>().read();
        let late = || Err(ferrule::Error::deadline_exceeded("the case never fed its launch"));
        let entry = queue(id).pop(|change| change.wait_timeout(PATIENCE).unwrap_or_else(late));
        let Ok(values) = <[f32; 2]>::try_from(entry.map_or(Vec::new(), |mut it| it.remove(0).1))
        else {
            let fields = NewError(
                c"infeed: no entry of the right size".as_ptr(),
                Code::InvalidArgument as c_int,
            );
            let error =
                Ffi { size: size_of::<Ffi<NewError>>(), extension: ptr::null_mut(), fields };
            return ((**functions).fields.2)(&error);
        };
        (**results.fields.2).fields.1.cast::<[f32; 2]>().write(values);
        ptr::null_mut()
    }
}

fn register() {
    #[repr(C)]
    struct Text(*const u8, usize);
    #[repr(C)]
    struct Handler(usize, Text, *const c_void, Text, u32);
    #[repr(C)]
    struct Extension(ExtensionBase, [usize; 2], unsafe extern "C" fn(*const Handler) -> *mut Error);

    let path = CString::new(crate::library().into_os_string().into_vec()).unwrap();
    let [target, platform] = ["gate", "Host"].map(|text| Text(text.as_ptr(), text.len()));
    let handler = Handler(size_of::<Handler>(), target, gate as *const c_void, platform, 0);
    // SAFETY: this is XLA's own plugin, whose extension of this type has this layout.
    unsafe {
        let symbol =
            libc::dlsym(libc::dlopen(path.as_ptr(), libc::RTLD_NOW), c"GetPjrtApi".as_ptr());
        let api = Api::read(std::mem::transmute::<*mut c_void, GetPjrtApi>(symbol)());
        let extension = api.extension(ExtensionType(5)).unwrap().cast::<Extension>();
        api.outcome(((*extension).2)(&handler)).unwrap();
    }
}
