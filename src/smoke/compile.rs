//! Building the model's kernels with NVRTC. cudarc's safe layer gives only PTX, so this uses its `sys` layer.

use std::ffi::{CStr, CString, c_char};
use std::ptr;

use cudarc::nvrtc::sys::{self as nvrtc, nvrtcProgram, nvrtcResult};
use itertools::Itertools;

use super::errors::Stop;
use crate::catalog::HARDWARE;
use crate::model::{Capability, CudaVersion};

pub const SOURCE: &str = include_str!("kernels.cu");

pub struct Compiler {
    pub version: CudaVersion,
    /// The compute capabilities that it can compile for. Lowest first, and never empty.
    supported: Vec<Capability>,
}

/// A cubin or PTX, ready for the driver to load.
pub struct CompiledKernels {
    pub bytes: Vec<u8>,
    pub description: String,
}

fn version() -> Option<CudaVersion> {
    let (mut major, mut minor) = (0, 0);
    // SAFETY: the pointers are to live integers.
    check(unsafe { nvrtc::nvrtcVersion(&raw mut major, &raw mut minor) }).ok()?;
    Some(CudaVersion { major: major.try_into().ok()?, minor: minor.try_into().ok()? })
}

fn check(result: nvrtcResult) -> Result<(), Stop> {
    match result as u32 {
        0 => Ok(()),
        7 => Err(Stop::Failed(
            "NVRTC gave error 7: it can't open libnvrtc-builtins, which must be in the same folder and from the same release. \
             On aarch64 it also needs the system's libstdc++."
                .to_owned(),
        )),
        code => Err(Stop::Failed(format!("NVRTC gave error {code}, and couldn't build the kernels."))),
    }
}

impl Compiler {
    pub fn new() -> Result<Self, Stop> {
        let version = version().ok_or_else(|| Stop::Failed("NVRTC doesn't report its version".to_owned()))?;
        let mut count = 0;
        // SAFETY: the pointer is to a live integer.
        check(unsafe { nvrtc::nvrtcGetNumSupportedArchs(&raw mut count) })?;
        let mut numbers = vec![0; usize::try_from(count).unwrap_or(0)];
        // SAFETY: `numbers` has room for the count that NVRTC just reported.
        check(unsafe { nvrtc::nvrtcGetSupportedArchs(numbers.as_mut_ptr()) })?;
        let mut supported: Vec<Capability> =
            numbers.into_iter().map(|number: i32| Capability::from_number(number.unsigned_abs())).collect();
        supported.sort();
        if supported.is_empty() {
            Err(Stop::Failed("NVRTC supports no GPU".to_owned()))
        } else {
            Ok(Self { version, supported })
        }
    }

    pub fn lowest(&self) -> Capability {
        self.supported[0]
    }

    /// The newest supported architecture whose code can run on `gpu`.
    fn best_architecture(&self, gpu: Capability) -> Result<Capability, Stop> {
        self.supported
            .iter()
            .copied()
            .rfind(|supported| *supported == gpu || *supported < gpu && !HARDWARE.is_system_on_chip(*supported))
            .ok_or_else(|| {
                Stop::DroppedGpu(format!(
                    "NVRTC {} has dropped {}; its oldest is {}.",
                    self.version,
                    gpu.sm(),
                    self.lowest().sm()
                ))
            })
    }

    /// Builds a cubin if NVRTC knows the GPU's major version, since a cubin also runs on later minors. Otherwise, PTX.
    pub fn for_gpu(&self, gpu: Capability) -> Result<CompiledKernels, Stop> {
        let architecture = self.best_architecture(gpu)?;
        if architecture.major != gpu.major {
            let description = format!("only PTX for {}, which is newer than NVRTC {}", gpu.sm(), self.version);
            return Ok(CompiledKernels { description, ..self.ptx(gpu)? });
        }
        let bytes =
            Program::compile(self.version, &architecture.sm())?.read(nvrtc::nvrtcGetCUBINSize, nvrtc::nvrtcGetCUBIN)?;
        if !bytes.starts_with(b"\x7fELF") {
            return Err(Stop::Failed(format!("NVRTC's output for {} isn't a cubin", architecture.sm())));
        }
        Ok(CompiledKernels { bytes, description: format!("a cubin for {}", architecture.sm()) })
    }

    pub fn ptx(&self, gpu: Capability) -> Result<CompiledKernels, Stop> {
        let architecture = format!("compute_{}", self.best_architecture(gpu)?.number());
        let bytes = Program::compile(self.version, &architecture)?.read(nvrtc::nvrtcGetPTXSize, nvrtc::nvrtcGetPTX)?;
        Ok(CompiledKernels { bytes, description: format!("PTX for {architecture}") })
    }
}

struct Program(nvrtcProgram);

impl Program {
    fn compile(version: CudaVersion, architecture: &str) -> Result<Self, Stop> {
        let c_string = |text: &str| CString::new(text).expect("no NUL in our own text");
        let source = c_string(SOURCE);
        let option = c_string(&format!("--gpu-architecture={architecture}"));
        let mut handle = ptr::null_mut();
        // SAFETY: the strings are NUL-terminated and outlive the call.
        // The header lists may be null, as their count is 0.
        check(unsafe {
            nvrtc::nvrtcCreateProgram(
                &raw mut handle,
                source.as_ptr(),
                c"kernels.cu".as_ptr(),
                0,
                ptr::null(),
                ptr::null(),
            )
        })?;
        let program = Self(handle);
        let mut options = vec![option.as_ptr()];
        // From 12.9, NVRTC starts the driver to use its cache.
        // A faulty driver would then fail this stage, which needs none.
        if version >= (CudaVersion { major: 12, minor: 9 }) {
            options.push(c"--no-cache".as_ptr());
        }
        // SAFETY: the program is live, and `options` holds the stated number of NUL-terminated strings.
        let result = unsafe { nvrtc::nvrtcCompileProgram(program.0, options.len() as i32, options.as_ptr()) };
        check(result)
            .map_err(|stop| Stop::Failed(format!("{} {}", stop.detail(), program.log()).trim_end().to_owned()))?;
        Ok(program)
    }

    /// The compiler's messages, on one line.
    fn log(&self) -> String {
        let log = self.read(nvrtc::nvrtcGetProgramLogSize, nvrtc::nvrtcGetProgramLog).unwrap_or_default();
        let log = CStr::from_bytes_until_nul(&log).map(CStr::to_string_lossy).unwrap_or_default();
        log.split_whitespace().join(" ")
    }

    /// Reads one of NVRTC's outputs, given the functions for its size and its contents. It appends a NUL, so that text
    /// is always terminated.
    fn read(
        &self,
        size: unsafe fn(nvrtcProgram, *mut usize) -> nvrtcResult,
        get: unsafe fn(nvrtcProgram, *mut c_char) -> nvrtcResult,
    ) -> Result<Vec<u8>, Stop> {
        let mut length = 0;
        // SAFETY: the program is live, and the pointer is to a live integer.
        check(unsafe { size(self.0, &raw mut length) })?;
        let mut bytes = vec![0u8; length + 1];
        // SAFETY: the buffer is longer than the size that NVRTC just gave.
        check(unsafe { get(self.0, bytes.as_mut_ptr().cast()) })?;
        Ok(bytes)
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: the program is live, and isn't used again.
        unsafe { nvrtc::nvrtcDestroyProgram(&raw mut self.0) };
    }
}
