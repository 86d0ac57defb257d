//! CUDA C to a device's code.

use std::ffi::{CStr, CString, c_char, c_int};
use std::path::PathBuf;
use std::ptr;

use cudarc::nvrtc::sys::{_nvrtcProgram, nvrtcProgram};
use ferrule_core::{Error, Result};
use ferrule_cuda_codegen::NVRTC_OPTIONS;

use crate::api::{Handle, NvrtcApi, Search, Status, asked};
use crate::cache::Cache;

/// How much of a failed compile's log goes into its error.
const LOG_CHARACTERS: usize = 4000;

/// NVIDIA's run-time compiler. It needs no driver.
pub struct Nvrtc {
    api: NvrtcApi,
    version: String,
    architectures: Vec<c_int>,
}

struct Program<'a>(&'a NvrtcApi, Handle<_nvrtcProgram>);

type Getter<T> = for<'a> unsafe fn(&'a NvrtcApi, nvrtcProgram, *mut T) -> Status<'a, NvrtcApi>;

impl Program<'_> {
    /// One of its outputs, by the functions that give its size and its bytes.
    fn output(&self, size: Getter<usize>, bytes: Getter<c_char>) -> Result<Vec<u8>> {
        // SAFETY: it writes one number.
        let mut output = vec![0_u8; asked(|it| unsafe { size(self.0, self.1.0, it) })?];
        // SAFETY: it writes as many bytes as it said.
        unsafe { bytes(self.0, self.1.0, output.as_mut_ptr().cast()) }.check()?;
        Ok(output)
    }
}

impl Drop for Program<'_> {
    fn drop(&mut self) {
        // SAFETY: this is its last use.
        unsafe { self.0.nvrtcDestroyProgram(&raw mut self.1.0) }.ignore();
    }
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Error::internal("the generated source has a zero byte"))
}

impl Nvrtc {
    /// Finds the library, looking in these folders first.
    pub fn load(folders: &[PathBuf]) -> Result<Self> {
        Self::find(&Search::new(folders))
    }

    pub(crate) fn find(search: &Search) -> Result<Self> {
        let (api, mut major, mut minor) = (search.nvrtc()?, 0, 0);
        // SAFETY: each call writes its numbers, and the last as many as the one before it said.
        let architectures = unsafe {
            api.nvrtcVersion(&raw mut major, &raw mut minor).check()?;
            let mut list = vec![0; asked(|count| api.nvrtcGetNumSupportedArchs(count))? as usize];
            api.nvrtcGetSupportedArchs(list.as_mut_ptr()).check()?;
            list
        };
        Ok(Self { api, version: format!("{major}.{minor}"), architectures })
    }

    /// Its version and its file.
    pub fn describe(&self) -> String {
        format!("{} ({})", self.version, self.api.path.display())
    }

    /// The options for a device. One that is newer than NVRTC gets PTX, which its driver compiles.
    fn target(&self, architecture: u32) -> Result<(Vec<String>, bool)> {
        let known = self.architectures.iter().map(|&known| known as u32);
        let Some(nearest) = known.filter(|&known| known <= architecture).max() else {
            let why = format!("NVRTC {} cannot compile for sm_{architecture}", self.describe());
            return Err(Error::failed_precondition(why));
        };
        let is_native = nearest / 10 == architecture / 10;
        let kind = if is_native { "sm" } else { "compute" };
        let mut options = vec![format!("--gpu-architecture={kind}_{nearest}")];
        options.extend(NVRTC_OPTIONS.iter().map(ToString::to_string));
        Ok((options, is_native))
    }

    /// The image of a source for a compute capability, such as 90 for `sm_90`.
    pub fn compile(&self, source: &str, architecture: u32) -> Result<Vec<u8>> {
        let (api, source, (options, is_native)) =
            (&self.api, c_string(source)?, self.target(architecture)?);
        let options = options.iter().map(|it| c_string(it)).collect::<Result<Vec<_>>>()?;
        let options = Vec::from_iter(options.iter().map(|option| option.as_ptr()));
        let (source, name, none) = (source.as_ptr(), c"ferrule.cu".as_ptr(), ptr::null());
        // SAFETY: it copies the strings, and writes one handle.
        let create = |it| unsafe { api.nvrtcCreateProgram(it, source, name, 0, none, none) };
        let program = Program(api, Handle::made(create)?);
        // SAFETY: there are that many strings.
        let status = unsafe {
            api.nvrtcCompileProgram(program.1.0, options.len() as c_int, options.as_ptr())
        };
        if let Err(error) = status.check() {
            let log =
                program.output(NvrtcApi::nvrtcGetProgramLogSize, NvrtcApi::nvrtcGetProgramLog)?;
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            return Err(Error::internal(format!("{}\n{log:.LOG_CHARACTERS$}", error.message())));
        }
        match is_native {
            true => program.output(NvrtcApi::nvrtcGetCUBINSize, NvrtcApi::nvrtcGetCUBIN),
            false => program.output(NvrtcApi::nvrtcGetPTXSize, NvrtcApi::nvrtcGetPTX),
        }
    }

    /// Like [`compile`](Self::compile), through a cache.
    pub(crate) fn compile_cached(
        &self,
        source: &str,
        architecture: u32,
        cache: &Cache,
    ) -> Result<Vec<u8>> {
        // The version says nothing of patch releases, but the file's size does.
        let size = self.api.path.metadata().map_or(0, |file| file.len());
        let recipe = format!("{} {size} {:?}\n{source}", self.version, self.target(architecture)?);
        cache.get_or_make(recipe.as_bytes(), || self.compile(source, architecture))
    }
}
