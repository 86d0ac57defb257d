//! Opening a plugin's library, and deciding whether we can talk to it.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use ferrule_core::sync::Mutex;
use ferrule_core::{Code, Error, Result};
use ferrule_ir::ElementType;

use crate::abi::{self, Api, Call, NamedValues, Value};

/// From this version on, a plugin can be told not to consume an argument.
const OLDEST_MINOR_VERSION: i32 = 46;

/// The one version whose table has its functions in another order.
const REARRANGED_MINOR_VERSION: i32 = 56;

/// A plugin that has been initialized. None is ever unloaded, since its threads may outlive us.
pub struct Plugin {
    pub(crate) api: Api,
    attributes: Vec<(String, Value)>,
}

// SAFETY: the table never changes, and the API lets any thread call its functions.
unsafe impl Send for Plugin {}
// SAFETY: as above.
unsafe impl Sync for Plugin {}

impl Plugin {
    /// Loads the library at `path`.
    ///
    /// # Safety
    /// Loading runs the library's code. If it exports `GetPjrtApi`, it must keep to the API.
    pub unsafe fn load(path: &Path) -> Result<&'static Self> {
        // SAFETY: the caller's promise.
        let load = || unsafe { Self::from_table(open(path)?()) };
        load().map_err(|why| {
            let message =
                format!("cannot load the PJRT plugin {}: {}", path.display(), why.message());
            Error::new(why.code(), message)
        })
    }

    /// The plugin whose `GetPjrtApi` gave `table`. It is initialized only the first time.
    ///
    /// # Safety
    /// `table` must be null, or a plugin's table that stays for the life of the process.
    pub unsafe fn from_table(table: *const Api) -> Result<&'static Self> {
        static KNOWN: Mutex<Vec<(usize, &'static Plugin)>> = Mutex::new(Vec::new());
        if table.is_null() {
            return Err(Error::invalid_argument("its GetPjrtApi returned null"));
        }
        let mut known = KNOWN.lock();
        if let Some(&(_, plugin)) = known.iter().find(|(address, _)| *address == table.addr()) {
            return Ok(plugin);
        }
        // SAFETY: the caller's promise.
        let mut plugin = Self { api: unsafe { Api::read(table) }, attributes: Vec::new() };
        plugin.check_version()?;
        plugin.check_functions()?;
        // SAFETY: neither call takes a handle, and the attributes live as long as the plugin.
        unsafe {
            call!(plugin, PluginInitializeArgs {})?;
            if let Ok(found) = call!(plugin, PluginAttributesArgs {}) {
                plugin.attributes = NamedValues::read(found.attributes, found.num_attributes);
            }
        }
        let plugin = Box::leak(Box::new(plugin));
        known.push((table.addr(), plugin));
        Ok(plugin)
    }

    /// Newer minor versions only add to the ends of structs, so there is no upper limit.
    fn check_version(&self) -> Result<()> {
        let abi::ApiVersion { major_version: major, minor_version: minor, .. } =
            self.api.pjrt_api_version;
        let ours = abi::MAJOR_VERSION;
        if major == ours && minor >= OLDEST_MINOR_VERSION && minor != REARRANGED_MINOR_VERSION {
            return Ok(());
        }
        let advice = if major > ours { "a newer ferrule" } else { "a newer build of the plugin" };
        Err(Error::failed_precondition(format!(
            "it has version {major}.{minor} of the PJRT C API, and ferrule supports \
             {ours}.{OLDEST_MINOR_VERSION} and every later {ours}.x but \
             {ours}.{REARRANGED_MINOR_VERSION}. Install {advice}"
        )))
    }

    /// Without these, a failure could be neither noticed nor read. Others are missed when called.
    fn check_functions(&self) -> Result<()> {
        let api = &self.api;
        let needed = [
            ("PJRT_Error_Message", api.error_message.is_some()),
            ("PJRT_Error_GetCode", api.error_get_code.is_some()),
            ("PJRT_Event_OnReady", api.event_on_ready.is_some()),
            ("PJRT_Client_Create", api.client_create.is_some()),
        ];
        match needed.into_iter().find(|&(_, is_there)| !is_there) {
            Some((name, _)) => Err(Error::unimplemented(format!("it has no function {name}"))),
            None => Ok(()),
        }
    }

    /// The API's name for an element type. A plugin may crash on one that came after its version.
    pub(crate) fn buffer_type(&self, element: ElementType) -> Result<abi::BufferType> {
        use ElementType::*;
        let since = match element {
            S2 | U2 | F8E4M3 | F8E3M4 => 55,
            F4E2M1FN | F8E8M0FNU => 63,
            F6E2M3FN | F6E3M2FN => 114,
            _ => OLDEST_MINOR_VERSION,
        };
        let minor = self.api.pjrt_api_version.minor_version;
        if minor < since {
            return Err(Error::unimplemented(format!(
                "{element} needs version 0.{since} of the PJRT C API, and the plugin has 0.{minor}"
            )));
        }
        Ok(element.into())
    }

    /// The newest StableHLO that it says it reads.
    pub(crate) fn stablehlo_version(&self) -> Option<String> {
        match self.attributes.iter().find(|(name, _)| name == "stablehlo_current_version")? {
            (_, Value::Int64List(parts)) => {
                Some(parts.iter().map(i64::to_string).collect::<Vec<_>>().join("."))
            }
            _ => None,
        }
    }

    /// # Safety
    /// `args` must be as the header requires.
    pub(crate) unsafe fn call<A: Call>(&self, mut args: A) -> Result<A> {
        // SAFETY: the caller's promise.
        unsafe { self.api.call(&mut args) }.map(|()| args)
    }
}

/// # Safety
/// As for [`Plugin::load`].
unsafe fn open(path: &Path) -> Result<abi::GetPjrtApi> {
    let unreadable = |why: std::io::Error| match why.kind() {
        ErrorKind::NotFound => Error::not_found("there is no such file"),
        ErrorKind::PermissionDenied => Error::new(Code::PermissionDenied, why.to_string()),
        _ => Error::invalid_argument(why.to_string()),
    };
    // A bare name would make `dlopen` search the system's folders for some other file.
    let path = std::path::absolute(path).map_err(unreadable)?;
    let metadata = path.metadata().map_err(unreadable)?;
    if !metadata.is_file() {
        return Err(Error::invalid_argument("it is not a file; name the shared library itself"));
    }
    let mut header = Vec::new();
    File::open(&path)
        .and_then(|file| file.take(64).read_to_end(&mut header))
        .map_err(unreadable)?;
    check_elf(&header, metadata.len())?;
    let name = CString::new(path.as_os_str().as_bytes()).expect("the file was found by this name");
    // SAFETY: the caller's promise; the message is this thread's, and is copied at once.
    unsafe {
        let library = libc::dlopen(name.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL);
        if library.is_null() {
            let why = libc::dlerror().as_ref().map(|text| CStr::from_ptr(text).to_string_lossy());
            return Err(Error::failed_precondition(why.unwrap_or_default()));
        }
        let symbol = libc::dlsym(library, c"GetPjrtApi".as_ptr());
        std::mem::transmute::<*mut libc::c_void, Option<abi::GetPjrtApi>>(symbol).ok_or_else(|| {
            Error::invalid_argument("it is a library, but not a plugin: it exports no GetPjrtApi")
        })
    }
}

/// The system's loader ends the process on a library that was cut short, and says of one for
/// another processor that it does not exist.
fn check_elf(header: &[u8], length: u64) -> Result<()> {
    const MACHINE: u64 = if cfg!(target_arch = "aarch64") { 183 } else { 62 };
    if header.len() < 64 || !header.starts_with(b"\x7fELF") {
        return Err(Error::invalid_argument("it is not a shared library for Linux"));
    }
    let number = |at: usize, bytes: usize| {
        header[at..at + bytes].iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
    };
    if number(18, 2) != MACHINE {
        let ours = std::env::consts::ARCH;
        return Err(Error::invalid_argument(format!("it was not built for {ours} processors")));
    }
    let end_of_sections = number(40, 8).saturating_add(number(58, 2) * number(60, 2));
    if length < end_of_sections {
        let why = format!("it is cut short, at {length} of {end_of_sections} bytes");
        return Err(Error::data_loss(why));
    }
    Ok(())
}
