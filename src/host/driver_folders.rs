//! The folders that can hold the driver's libraries. The probe, the smoke test, activation and doctor all use these
//! lists, so that a driver that one of them finds is found by the others.

use std::path::{Path, PathBuf};

use crate::process::Process;

pub const LIBCUDA: &str = "libcuda.so.1";
pub const WSL: &str = "/usr/lib/wsl/lib";
/// Where `apptainer --nv` puts the host's driver.
pub const APPTAINER: &str = "/.singularity.d/libs";
/// Where Kubernetes device plugins mount the driver.
pub const KUBERNETES: [&str; 2] = ["/usr/local/nvidia/lib", "/usr/local/nvidia/lib64"];
const NIXOS: &str = "/run/opengl-driver/lib";

/// Folders that a platform sets aside for the driver. The loader may not search them, so activation adds them.
const DEDICATED: [&str; 5] = [WSL, APPTAINER, KUBERNETES[0], KUBERNETES[1], NIXOS];
/// Activation never adds these, because every other library in them would then override a program's own.
const SYSTEM: [&str; 4] = ["/usr/lib64", "/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/usr/lib"];

/// `nvidia-smi` on `PATH`, then the places where WSL2 and Kubernetes put it.
pub(super) const NVIDIA_SMI: [&str; 3] =
    ["nvidia-smi", "/usr/lib/wsl/lib/nvidia-smi", "/usr/local/nvidia/bin/nvidia-smi"];

/// Every folder to look in when the loader finds a stub first, or finds nothing.
pub fn all() -> impl Iterator<Item = PathBuf> {
    DEDICATED.into_iter().chain(SYSTEM).map(PathBuf::from)
}

/// The folders on the library path, then [`all`].
pub(super) fn to_probe(process: &Process) -> impl Iterator<Item = PathBuf> {
    process.path_list("LD_LIBRARY_PATH").into_iter().chain(all())
}

/// The folders that activation appends to the library path on this machine.
pub fn for_library_path() -> Vec<PathBuf> {
    DEDICATED.into_iter().map(Path::new).filter(|folder| folder.join(LIBCUDA).exists()).map(Path::to_owned).collect()
}
