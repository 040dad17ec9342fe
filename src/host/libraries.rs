//! Asking the driver's own libraries. This runs in a child process, because on a sick node they hang or crash.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::path::{Path, PathBuf};

use libloading::Library;
use serde::{Deserialize, Serialize};

use crate::model::{Capability, CudaVersion, Gpu, Version, named_enum};
use crate::util::child;

pub const SUBCOMMAND: &str = "__probe";
pub const CUDA_STUB: i32 = 34;
pub const NVML_NOT_LOADED: i32 = 9;
const MAX_GPUS: u32 = 1024;

named_enum!(Api, "library", {
    /// Knows the driver's version, and sees every GPU whatever `CUDA_VISIBLE_DEVICES` says.
    Nvml = "libnvidia-ml",
    /// Shows whether CUDA really starts.
    Cuda = "libcuda",
});

/// What one file said. It is sent again as it grows, so the last one for a file is the fullest.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Answer {
    pub file: String,
    /// The loader found it by its name, as it would for a program.
    pub by_name: bool,
    /// The result of the library's start-up call. None when that never returned.
    pub started: Option<i32>,
    pub driver: Option<Version>,
    pub cuda: Option<CudaVersion>,
    pub gpus: Vec<Gpu>,
}

/// The child's whole life: tries each candidate file until one isn't a stub.
pub fn answer(api: Api, candidates: &[PathBuf]) {
    child::contain_self();
    for candidate in candidates {
        // SAFETY: loading runs the library's initialisers, and this process exists to take that risk.
        let Ok(library) = (unsafe { Library::new(candidate) }) else { continue };
        let mut answer = Answer {
            file: located(&library, api, candidate),
            by_name: candidate.components().count() == 1,
            ..Answer::default()
        };
        child::send(&answer);
        let (_, stub) = match api {
            Api::Nvml => (ask_nvml(&library, &mut answer), NVML_NOT_LOADED),
            Api::Cuda => (ask_cuda(&library, &mut answer), CUDA_STUB),
        };
        child::send(&answer);
        if answer.started.is_some_and(|code| code != stub) {
            // Unloading a started driver can crash, and the process is about to end.
            std::mem::forget(library);
            return;
        }
    }
}

/// Calls a C function that returns a status, or returns `None` from the caller when the library lacks it.
macro_rules! call {
    ($library:ident.$name:ident($($argument:expr => $type:ty),*)) => {
        // SAFETY: each signature is the one in nvml.h or cuda.h, and each pointer is to a live local of that type.
        unsafe { $library.get::<unsafe extern "C" fn($($type),*) -> c_int>(stringify!($name)).ok()?($($argument),*) }
    };
}

/// The path by which the loader found the library, which names the search-path entry that is to blame.
fn located(library: &Library, api: Api, candidate: &Path) -> String {
    let symbol = if api == Api::Cuda { "cuInit" } else { "nvmlInit_v2" };
    // SAFETY: the symbol's address is only looked up; `dladdr` fills `info`, whose name lives as long as the library.
    let found = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let known =
            library.get::<*const c_void>(symbol).is_ok_and(|address| libc::dladdr(*address, &raw mut info) != 0);
        (known && !info.dli_fname.is_null()).then(|| CStr::from_ptr(info.dli_fname).to_string_lossy().into_owned())
    };
    found.unwrap_or_else(|| candidate.display().to_string())
}

fn text(buffer: &[u8]) -> Option<String> {
    let text = CStr::from_bytes_until_nul(buffer).ok()?.to_string_lossy();
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

fn gpu(name: &[u8], major: c_int, minor: c_int) -> Gpu {
    let capability = (major > 0).then_some(Capability { major: major.unsigned_abs(), minor: minor.unsigned_abs() });
    Gpu { name: text(name), capability }
}

fn ask_nvml(nvml: &Library, answer: &mut Answer) -> Option<()> {
    answer.started = Some(call!(nvml.nvmlInit_v2()));
    if answer.started != Some(0) {
        return None;
    }
    let mut buffer = [0u8; 96];
    call!(nvml.nvmlSystemGetDriverVersion(buffer.as_mut_ptr().cast() => *mut c_char, 96 => c_uint));
    answer.driver = text(&buffer).and_then(|text| text.parse().ok());
    let mut version = 0;
    call!(nvml.nvmlSystemGetCudaDriverVersion(&raw mut version => *mut c_int));
    answer.cuda = CudaVersion::from_api(version);
    child::send(answer);

    let mut count = 0;
    call!(nvml.nvmlDeviceGetCount_v2(&raw mut count => *mut c_uint));
    for index in 0..count.min(MAX_GPUS) {
        let mut device = std::ptr::null_mut();
        // A job's cgroup may refuse some of the GPUs.
        if call!(nvml.nvmlDeviceGetHandleByIndex_v2(index => c_uint, &raw mut device => *mut *mut c_void)) != 0 {
            continue;
        }
        let (mut name, mut major, mut minor) = ([0u8; 96], 0, 0);
        call!(nvml.nvmlDeviceGetName(device => *mut c_void, name.as_mut_ptr().cast() => *mut c_char, 96 => c_uint));
        call!(nvml.nvmlDeviceGetCudaComputeCapability(device => *mut c_void, &raw mut major => *mut c_int, &raw mut minor => *mut c_int));
        answer.gpus.push(gpu(&name, major, minor));
    }
    Some(())
}

fn ask_cuda(cuda: &Library, answer: &mut Answer) -> Option<()> {
    const CAPABILITY_MAJOR: c_int = 75;
    const CAPABILITY_MINOR: c_int = 76;
    let mut version = 0;
    if call!(cuda.cuDriverGetVersion(&raw mut version => *mut c_int)) == 0 {
        answer.cuda = CudaVersion::from_api(version);
    }
    child::send(answer);
    answer.started = Some(call!(cuda.cuInit(0 => c_uint)));
    if answer.started != Some(0) {
        return None;
    }
    let mut count: c_int = 0;
    call!(cuda.cuDeviceGetCount(&raw mut count => *mut c_int));
    for index in 0..count.min(MAX_GPUS.cast_signed()) {
        let (mut device, mut name, mut major, mut minor) = (0, [0u8; 256], 0, 0);
        if call!(cuda.cuDeviceGet(&raw mut device => *mut c_int, index => c_int)) != 0 {
            continue;
        }
        call!(cuda.cuDeviceGetName(name.as_mut_ptr().cast() => *mut c_char, 256 => c_int, device => c_int));
        call!(cuda.cuDeviceGetAttribute(&raw mut major => *mut c_int, CAPABILITY_MAJOR => c_int, device => c_int));
        call!(cuda.cuDeviceGetAttribute(&raw mut minor => *mut c_int, CAPABILITY_MINOR => c_int, device => c_int));
        answer.gpus.push(gpu(&name, major, minor));
    }
    Some(())
}
