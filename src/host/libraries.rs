//! Querying the driver's libraries, NVML and libcuda. This runs in a child process, because a faulty driver can make
//! them hang or crash.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::path::{Path, PathBuf};

use libloading::Library;
use serde::{Deserialize, Serialize};

use super::LostGpu;
use crate::model::{Capability, CudaVersion, Gpu, Version, named_enum};
use crate::util::child;

pub const SUBCOMMAND: &str = "__probe";
/// `CUDA_ERROR_STUB_LIBRARY`
pub const CUDA_STUB: i32 = 34;
/// `CUDA_ERROR_NO_DEVICE`
pub const CUDA_NO_DEVICE: i32 = 100;
/// `NVML_ERROR_DRIVER_NOT_LOADED`, which NVML's stub returns too.
pub const NVML_NOT_LOADED: i32 = 9;
const MAX_GPUS: u32 = 1024;

named_enum!(Api, "library", {
    /// Reports the driver version, and every GPU whatever `CUDA_VISIBLE_DEVICES` says.
    Nvml = "libnvidia-ml",
    /// Shows whether CUDA really initialises.
    Cuda = "libcuda",
});

impl Api {
    pub(super) fn soname(self) -> String {
        format!("{self}.so.1")
    }

    /// What the init call returns when the library is only a link stub.
    fn stub_status(self) -> i32 {
        match self {
            Self::Nvml => NVML_NOT_LOADED,
            Self::Cuda => CUDA_STUB,
        }
    }
}

/// What one library file reported. The child sends it again after each step, in case the next step hangs or crashes, so
/// the last message for a file is the most complete.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LibraryInfo {
    pub file: String,
    /// The loader found it on its search path, as it would for any program.
    pub found_by_soname: bool,
    /// What `cuInit` or `nvmlInit` returned. `None` if the call never returned.
    pub init_status: Option<i32>,
    pub driver: Option<Version>,
    pub cuda: Option<CudaVersion>,
    pub gpus: Vec<Gpu>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lost_gpus: Vec<LostGpu>,
}

/// The child process's entry point: queries each candidate file in turn, until one isn't a stub.
pub fn answer(api: Api, candidates: &[PathBuf]) {
    child::die_with_parent();
    for candidate in candidates {
        // SAFETY: loading runs the library's initialisers, which may crash. That is why this is a child process.
        let Ok(library) = (unsafe { Library::new(candidate) }) else { continue };
        let mut info = LibraryInfo {
            file: loaded_path(&library, api, candidate),
            found_by_soname: candidate.components().count() == 1,
            ..LibraryInfo::default()
        };
        child::send(&info);
        match api {
            Api::Nvml => query_nvml(&library, &mut info),
            Api::Cuda => query_cuda(&library, &mut info),
        };
        child::send(&info);
        if info.init_status.is_some_and(|code| code != api.stub_status()) {
            // Unloading an initialised driver can crash, and the process is about to end.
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

/// The path at which the loader found the library. Symlinks aren't resolved, so it shows which search-path entry was
/// used.
fn loaded_path(library: &Library, api: Api, candidate: &Path) -> String {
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

fn c_string(buffer: &[u8]) -> Option<String> {
    let text = CStr::from_bytes_until_nul(buffer).ok()?.to_string_lossy();
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

fn gpu(name: &[u8], major: c_int, minor: c_int) -> Gpu {
    let capability = (major > 0).then_some(Capability { major: major.unsigned_abs(), minor: minor.unsigned_abs() });
    Gpu { name: c_string(name), capability }
}

/// Fills in `info` as far as it can. It returns an `Option` only so that `call!` can return early.
fn query_nvml(nvml: &Library, info: &mut LibraryInfo) -> Option<()> {
    info.init_status = Some(call!(nvml.nvmlInit_v2()));
    if info.init_status != Some(0) {
        return None;
    }
    let mut buffer = [0u8; 96];
    call!(nvml.nvmlSystemGetDriverVersion(buffer.as_mut_ptr().cast() => *mut c_char, 96 => c_uint));
    info.driver = c_string(&buffer).and_then(|text| text.parse().ok());
    let mut version = 0;
    call!(nvml.nvmlSystemGetCudaDriverVersion(&raw mut version => *mut c_int));
    info.cuda = CudaVersion::from_api(version);
    child::send(info);

    let mut count = 0;
    call!(nvml.nvmlDeviceGetCount_v2(&raw mut count => *mut c_uint));
    for index in 0..count.min(MAX_GPUS) {
        let mut device = std::ptr::null_mut();
        let mut name = [0u8; 96];
        let (mut major, mut minor) = (0, 0);
        let status = call!(nvml.nvmlDeviceGetHandleByIndex_v2(index => c_uint, &raw mut device => *mut *mut c_void));
        if status != 0 {
            info.lost_gpus.extend(LostGpu::from_status(index, status));
            continue;
        }
        let status =
            call!(nvml.nvmlDeviceGetName(device => *mut c_void, name.as_mut_ptr().cast() => *mut c_char, 96 => c_uint));
        call!(nvml.nvmlDeviceGetCudaComputeCapability(device => *mut c_void, &raw mut major => *mut c_int, &raw mut minor => *mut c_int));
        // A query for the name alone can fail on a working GPU, as when NVML is older than the card.
        match LostGpu::from_status(index, status).filter(|_| major == 0) {
            Some(lost) => info.lost_gpus.push(lost),
            None => info.gpus.push(gpu(&name, major, minor)),
        }
    }
    Some(())
}

/// Like `query_nvml`, for libcuda.
fn query_cuda(cuda: &Library, info: &mut LibraryInfo) -> Option<()> {
    const CAPABILITY_MAJOR: c_int = 75;
    const CAPABILITY_MINOR: c_int = 76;
    let mut version = 0;
    if call!(cuda.cuDriverGetVersion(&raw mut version => *mut c_int)) == 0 {
        info.cuda = CudaVersion::from_api(version);
    }
    child::send(info);
    info.init_status = Some(call!(cuda.cuInit(0 => c_uint)));
    if info.init_status != Some(0) {
        return None;
    }
    let mut count: c_int = 0;
    call!(cuda.cuDeviceGetCount(&raw mut count => *mut c_int));
    for index in 0..count.min(MAX_GPUS.cast_signed()) {
        let mut device = 0;
        let mut name = [0u8; 256];
        let (mut major, mut minor) = (0, 0);
        if call!(cuda.cuDeviceGet(&raw mut device => *mut c_int, index => c_int)) != 0 {
            continue;
        }
        call!(cuda.cuDeviceGetName(name.as_mut_ptr().cast() => *mut c_char, 256 => c_int, device => c_int));
        call!(cuda.cuDeviceGetAttribute(&raw mut major => *mut c_int, CAPABILITY_MAJOR => c_int, device => c_int));
        call!(cuda.cuDeviceGetAttribute(&raw mut minor => *mut c_int, CAPABILITY_MINOR => c_int, device => c_int));
        info.gpus.push(gpu(&name, major, minor));
    }
    Some(())
}
