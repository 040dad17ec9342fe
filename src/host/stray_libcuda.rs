//! Telling the two causes of errors 803 and 804 apart: a libcuda that hides the machine's own, which the user can
//! work around, and a driver that was upgraded without a reboot, which needs an admin.

use std::path::{Path, PathBuf};

use super::driver_folders::{self, LIBCUDA};
use crate::disk::real_path;
use crate::model::Version;
use crate::process::Process;

/// A libcuda that the loader finds, but that isn't part of the running driver. Usually it's for forward compatibility.
pub struct StrayLibcuda {
    /// Where the loader found it.
    pub file: PathBuf,
    pub fix: String,
}

/// As in `cuda/compat`, `cuda/compat/lib.real` and `cuda-compat`.
fn is_in_compat_folder(file: &Path) -> bool {
    file.iter().rev().skip(1).take(2).any(|folder| folder.to_string_lossy().contains("compat"))
}

impl StrayLibcuda {
    /// Examines a libcuda that didn't match the kernel module. `nvml_driver` is set only if NVML started, which it
    /// doesn't after an upgrade.
    pub(super) fn identify(process: &Process, file: &Path, nvml_driver: Option<&Version>) -> Option<Self> {
        let real = real_path(file);
        // NVIDIA's container runtime can link a compat libcuda into a system folder, where only its version shows it.
        let version =
            real.file_name()?.to_str()?.strip_prefix("libcuda.so.").and_then(|text| text.parse::<Version>().ok());
        let is_other_version =
            version.zip(nvml_driver).is_some_and(|(own, driver)| own.parts().len() > 1 && own != *driver);
        let is_stray = is_other_version || is_in_compat_folder(file) || is_in_compat_folder(&real);
        is_stray.then(|| Self { file: file.to_owned(), fix: advise(process, file, nvml_driver) })
    }
}

fn advise(process: &Process, stray: &Path, driver: Option<&Version>) -> String {
    let real = real_path(stray);
    let is_stray = |file: &Path| real_path(file) == real;
    let folder = stray.parent().unwrap_or(stray);
    if process.text("LD_PRELOAD").unwrap_or_default().split([':', ' ']).any(|entry| is_stray(Path::new(entry))) {
        return "Remove it from LD_PRELOAD.".to_owned();
    }
    // A folder that also has the driver's own file is no compat folder: only the symlink in it is wrong.
    let beside = driver.map(|driver| folder.join(format!("libcuda.so.{driver}"))).filter(|file| file.exists());
    if let Some(own) = beside {
        return format!("Load the machine's own libcuda instead: export LD_PRELOAD={}", own.display());
    }
    if let Some(entry) = process.path_list("LD_LIBRARY_PATH").iter().find(|entry| *entry == folder) {
        return format!("Remove {} from LD_LIBRARY_PATH.", entry.display());
    }
    let lasting_fix = format!(
        "Whoever maintains this image or machine should remove {} from /etc/ld.so.conf.d, and run ldconfig.",
        folder.display()
    );
    let has_own = |folder: &PathBuf| folder.join(LIBCUDA).exists() && !is_stray(&folder.join(LIBCUDA));
    match driver_folders::all().find(has_own) {
        Some(own) => format!(
            "Add {} to LD_LIBRARY_PATH, which the loader searches before its cache. {lasting_fix}",
            own.display()
        ),
        None => lasting_fix,
    }
}
