//! Saying so when a compiler that `run` starts won't build for the lock's GPUs, or isn't the pinned one.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::build::is_clang;
use super::{ShellEnvironment, earlier};
use crate::process::Process;

const NVCC_GPU_FLAGS: [&str; 4] = ["-arch", "--gpu-architecture", "-gencode", "--generate-code"];
const CLANG_GPU_FLAGS: [&str; 2] = ["--offload-arch", "--cuda-gpu-arch"];

impl ShellEnvironment {
    /// The nvcc that a build would find, if the prefix has headers and no nvcc. CMake takes the toolkit from that one.
    pub fn unpinned_nvcc(&self, process: &Process) -> Option<PathBuf> {
        let needs_one = self.prefix.is_some() && !self.main_headers.is_empty() && self.value("NVCC").is_none();
        needs_one.then(|| earlier::undone(process).which("nvcc"))?
    }

    pub fn ignored_gpus_warning(&self, process: &Process, program: &OsStr, arguments: &[OsString]) -> Option<String> {
        let gpus = self.value("CUDAARCHS")?.to_string_lossy();
        let program = Path::new(program).file_name()?.to_str()?;
        let arguments = arguments.iter().map(|argument| argument.to_string_lossy()).collect_vec();
        let has_any = |flags: &[&str]| arguments.iter().any(|word| flags.iter().any(|flag| word.starts_with(flag)));
        let compiles_cuda = arguments.iter().any(|word| word.ends_with(".cu"))
            || arguments.iter().tuple_windows().any(|(flag, language)| flag == "-x" && language.starts_with("cu"));
        if is_clang(program.as_ref()) && compiles_cuda && !has_any(&CLANG_GPU_FLAGS) {
            let flags = gpus.split(';').map(|gpu| format!("--offload-arch=sm_{gpu}")).join(" ");
            return Some(format!("clang builds for its own default GPU. For the lock's, add {flags}"));
        }
        let calls_nvcc_with_no_gpu = program == "nvcc" && compiles_cuda && !has_any(&NVCC_GPU_FLAGS);
        if calls_nvcc_with_no_gpu && self.prefix.is_none() {
            let flags = gpus.split(';').map(|gpu| format!("-gencode=arch=compute_{gpu},code=sm_{gpu}")).join(" ");
            return Some(format!("This toolkit's nvcc builds for its own default GPU. For the targets', add {flags}"));
        }
        let may_name_no_gpu = calls_nvcc_with_no_gpu || ["make", "cargo"].contains(&program);
        (self.lacks_nvcc_launcher && may_name_no_gpu).then(|| {
            format!(
                "With this lock, nvcc builds for its default GPU unless the build names one. For the lock's GPUs, run `{}`.",
                process.advise("install --upgrade")
            )
        })
    }
}
