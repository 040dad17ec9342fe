//! The `load` stage: each library loads, reports the locked version, and comes from the root under test.

use std::path::PathBuf;

use cudarc::cublas::sys as cublas;
use cudarc::runtime::sys as runtime;

use super::errors::Stop;
use super::{Library, Plan, compile, root};
use crate::model::{Component, CudaVersion};
use crate::store::is_name_of;
use crate::util::text;

pub fn load(plan: &Plan) -> Result<String, Stop> {
    let mut loaded = Vec::new();
    for Library { component, file, locked } in &plan.libraries {
        // By its path first: cudarc would only panic, without the loader's reason, or go on to another CUDA.
        // SAFETY: loading runs the library's initialisers, and this process exists to take that risk.
        let library = unsafe { libloading::Library::new(file) }.map_err(|error| {
            let reason = std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string);
            let fix = if reason.contains("GLIBC_") {
                "Lock again with --glibc set to this machine's."
            } else {
                "Run `cudapin verify --repair`."
            };
            Stop::Failed(format!(
                "{component} doesn't load: {reason}.{}",
                locked.as_ref().map(|_| format!(" {fix}")).unwrap_or_default()
            ))
        })?;
        std::mem::forget(library);
        loaded.push(match (reported_version(*component), locked) {
            (Some(parts), Some(locked)) if !locked.parts().starts_with(&parts) => {
                return Err(Stop::Failed(format!(
                    "{component} reports {}, but {locked} is locked. Run `cudapin verify --repair`.",
                    text::join(parts, ".")
                )));
            }
            (Some(parts), _) => format!("{component} {}", text::join(parts, ".")),
            (None, _) => format!("{component} (which tells its version only to a driver)"),
        });
    }
    Ok(loaded.join(", "))
}

/// As many parts of the version as the library gives.
fn reported_version(component: Component) -> Option<Vec<u32>> {
    let two_parts = |version: CudaVersion| vec![version.major, version.minor];
    match component.name() {
        "cudart" => {
            let mut version = 0;
            // SAFETY: the pointer is to a live integer.
            let status = unsafe { runtime::cudaRuntimeGetVersion(&raw mut version) };
            CudaVersion::from_api(version).filter(|_| status as u32 == 0).map(two_parts)
        }
        "cublas" => {
            use cublas::libraryPropertyType::{MAJOR_VERSION, MINOR_VERSION, PATCH_LEVEL};
            let part = |property| {
                let mut value = 0;
                // SAFETY: the pointer is to a live integer.
                let status = unsafe { cublas::cublasGetProperty(property, &raw mut value) };
                u32::try_from(value).ok().filter(|_| status as u32 == 0)
            };
            [MAJOR_VERSION, MINOR_VERSION, PATCH_LEVEL].into_iter().map(part).collect()
        }
        "nvrtc" => compile::version().map(two_parts),
        _ => None,
    }
}

/// The components' libraries and the driver, as the kernel has them mapped.
pub fn mapped_cuda_files() -> Vec<PathBuf> {
    let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
    let maps = String::from_utf8_lossy(&maps);
    // The kernel writes a newline in a path as an octal escape.
    let paths = maps.lines().filter_map(|line| Some(PathBuf::from(line[line.find('/')?..].replace("\\012", "\n"))));
    let libraries: Vec<&str> = Component::all()
        .flat_map(|component| &component.definition().libraries)
        .map(String::as_str)
        .chain(["libcuda"])
        .collect();
    let mut files = text::unique(paths.filter(|path| libraries.iter().any(|library| is_named(library, path))));
    files.sort();
    files
}

fn is_named(library: &str, path: &std::path::Path) -> bool {
    path.file_name().and_then(|name| name.to_str()).is_some_and(|name| is_name_of(library, name))
}

pub fn check_origins(plan: &Plan) -> Result<(), Stop> {
    let mapped = mapped_cuda_files();
    for library in plan.libraries.iter().flat_map(|library| &library.component.definition().libraries) {
        let own = plan.folders.iter().flat_map(|folder| root::names_of(library, folder));
        let own: Vec<PathBuf> = own.filter_map(|path| path.canonicalize().ok()).collect();
        if let Some(stranger) = mapped.iter().find(|path| is_named(library, path) && !own.contains(path)) {
            return Err(Stop::Failed(format!(
                "{} was loaded, and isn't from the CUDA under test. Check LD_PRELOAD, and that no file is missing (`cudapin verify`).",
                stranger.display()
            )));
        }
    }
    Ok(())
}
