//! NVRTC. An image holds its source, which is compiled for the host.

use std::ffi::{CStr, c_char, c_int};

use cudarc::nvrtc::sys::nvrtcResult::{self, *};

use crate::kernel::Code;
use crate::{complain, complaint};

const MAGIC: &str = "// simulated ";
const ARCHITECTURES: [c_int; 5] = [75, 80, 86, 89, 90];
/// The kernels here are compiled to match these.
const NUMERICS: [&str; 4] = ["--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true"];

/// A cubin or PTX.
pub struct Image<'a> {
    pub arch: usize,
    pub is_ptx: bool,
    pub source: &'a str,
}

impl<'a> Image<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let (target, source) = text.strip_prefix(MAGIC)?.split_once('\n')?;
        let (kind, arch) = target.split_once('_')?;
        Some(Self { arch: arch.parse().ok()?, is_ptx: kind == "compute", source })
    }
}

#[derive(Default)]
struct Program {
    source: String,
    log: String,
    /// Empty unless the target is a real architecture.
    cubin: String,
    ptx: String,
}

#[unsafe(no_mangle)]
extern "C" fn nvrtcVersion(major: &mut c_int, minor: &mut c_int) -> nvrtcResult {
    (*major, *minor) = (13, 0);
    NVRTC_SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn nvrtcGetErrorString(_: nvrtcResult) -> *const c_char {
    complaint()
}

#[unsafe(no_mangle)]
extern "C" fn nvrtcGetNumSupportedArchs(count: &mut c_int) -> nvrtcResult {
    *count = ARCHITECTURES.len() as c_int;
    NVRTC_SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn nvrtcGetSupportedArchs(list: &mut [c_int; ARCHITECTURES.len()]) -> nvrtcResult {
    *list = ARCHITECTURES;
    NVRTC_SUCCESS
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvrtcCreateProgram(
    program: &mut Option<Box<Program>>,
    source: *const c_char,
    _name: usize,
    headers: c_int,
    _texts: usize,
    _names: usize,
) -> nvrtcResult {
    if headers != 0 {
        return complain(NVRTC_ERROR_INVALID_INPUT, "headers are not simulated");
    }
    // SAFETY: the caller gives a C string.
    let source = unsafe { CStr::from_ptr(source) }.to_string_lossy().into_owned();
    std::mem::forget(program.replace(Box::new(Program { source, ..Program::default() })));
    NVRTC_SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn nvrtcDestroyProgram(program: &mut Option<Box<Program>>) -> nvrtcResult {
    *program = None;
    NVRTC_SUCCESS
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvrtcCompileProgram(
    program: &mut Program,
    count: c_int,
    options: *const *const c_char,
) -> nvrtcResult {
    // SAFETY: the caller gives that many C strings.
    let option = |at| unsafe { CStr::from_ptr(*options.add(at)) }.to_string_lossy();
    let options: Vec<_> = (0..count as usize).map(option).collect();
    let target = options.iter().find_map(|each| each.strip_prefix("--gpu-architecture="));
    let image = format!("{MAGIC}{}\n{}\0", target.unwrap_or_default(), program.source);
    let parsed = Image::parse(&image).filter(|it| ARCHITECTURES.contains(&(it.arch as c_int)));
    let Some(Image { is_ptx, .. }) = parsed else {
        return complain(NVRTC_ERROR_INVALID_OPTION, format!("{target:?} is not an architecture"));
    };
    if !NUMERICS.iter().all(|wanted| options.iter().any(|each| each == wanted)) {
        return complain(NVRTC_ERROR_INVALID_OPTION, format!("{NUMERICS:?} must be given"));
    }
    if let Err(log) = Code::compile(&program.source) {
        program.log = log;
        return complain(NVRTC_ERROR_COMPILATION, "NVRTC_ERROR_COMPILATION");
    }
    *(if is_ptx { &mut program.ptx } else { &mut program.cubin }) = image;
    NVRTC_SUCCESS
}

macro_rules! outputs {
    ($($size:ident $get:ident $text:expr;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $size(program: &Program, size: &mut usize) -> nvrtcResult {
            *size = $text(program).len();
            NVRTC_SUCCESS
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $get(program: &Program, room: *mut u8) -> nvrtcResult {
            let text: String = $text(program);
            // SAFETY: the caller has asked for the size, and has that much room.
            unsafe { room.copy_from_nonoverlapping(text.as_ptr(), text.len()) };
            NVRTC_SUCCESS
        }
    )*};
}

outputs! {
    nvrtcGetProgramLogSize nvrtcGetProgramLog |it: &Program| format!("{}\0", it.log);
    nvrtcGetCUBINSize nvrtcGetCUBIN |it: &Program| it.cubin.clone();
    nvrtcGetPTXSize nvrtcGetPTX |it: &Program| it.ptx.clone();
}
