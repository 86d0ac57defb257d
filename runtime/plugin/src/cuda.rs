//! The one thing that sharing a CUDA plugin's memory needs of the driver itself.

use std::ffi::{CStr, c_int, c_void};
use std::ptr;

use ferrule_core::{Error, Result};

/// Waits for the device's legacy default stream, on which a DLPack producer says that its tensor is
/// ready. A plugin's streams do not wait for that one, and cannot be told to.
pub fn await_default_stream(ordinal: c_int) -> Result<()> {
    type Pointer = *mut c_void;
    const LEGACY_STREAM: Pointer = ptr::without_provenance_mut(1);
    // SAFETY: this loads nothing new, and each function is called with the driver's signature.
    unsafe {
        let driver = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW | libc::RTLD_NOLOAD);
        if driver.is_null() {
            // Nothing in this process has used the driver, so no stream has work.
            return Ok(());
        }
        macro_rules! driver {
            ($name:literal($($argument:expr => $type:ty),*)) => {{
                let name: &CStr = $name;
                let symbol = libc::dlsym(driver, name.as_ptr());
                let function =
                    std::mem::transmute::<Pointer, Option<unsafe extern "C" fn($($type),*) -> c_int>>(symbol);
                match function.map(|function| function($($argument),*)) {
                    Some(0) => Ok(()),
                    Some(code) => Err(Error::internal(format!("{name:?} gave CUDA error {code}"))),
                    None => Err(Error::unimplemented(format!("the CUDA driver has no {name:?}"))),
                }
            }};
        }
        let (mut device, mut context) = (0, ptr::null_mut());
        driver!(c"cuDeviceGet"(&raw mut device => *mut c_int, ordinal => c_int))?;
        driver!(c"cuDevicePrimaryCtxRetain"(&raw mut context => *mut Pointer, device => c_int))?;
        let waited = driver!(c"cuCtxPushCurrent_v2"(context => Pointer)).and_then(|()| {
            let waited = driver!(c"cuStreamSynchronize"(LEGACY_STREAM => Pointer));
            waited.and(driver!(c"cuCtxPopCurrent_v2"(&raw mut context => *mut Pointer)))
        });
        waited.and(driver!(c"cuDevicePrimaryCtxRelease_v2"(device => c_int)))
    }
}
