//! Noticing that someone changed the lock or the prefix after this command read it.
//!
//! A download or a wait for a lease can take minutes. Writing what was decided before it would undo their change.

use std::path::Path;

use crate::error::{Error, ErrorKind, Result};
use crate::model::PackageSet;
use crate::prefix::Prefix;
use crate::project::{EditedConfig, Project};
use crate::util::{text, yaml};

pub fn changed(path: &Path) -> Error {
    let message = format!("{} was changed while this command ran, and that change was kept", path.display());
    Error::new(ErrorKind::ChangedMeanwhile, message).hint("Run the command again.")
}

/// Fails unless the lock still holds `read`, or already holds `new`, as when the jobs of an array all lock at once.
pub fn check_lock_text(path: &Path, read: Option<&str>, new: &str) -> Result<()> {
    let now = path.exists().then(|| text::read_allowing_nul(path, yaml::MAX_BYTES)).transpose()?;
    if now.as_deref() == read || now.as_deref() == Some(new) { Ok(()) } else { Err(changed(path)) }
}

/// The same for `cudapin.yaml`, where even a new comment must not be lost.
pub fn check_config(config: &EditedConfig) -> Result<()> {
    let now = fs_err::read(&config.path)?;
    if now == config.old || now == config.new { Ok(()) } else { Err(changed(&config.path)) }
}

/// For an install that doesn't write the lock: fails if the lock has come to name other packages.
pub fn check_locked_packages(project: &Project, installing: &PackageSet) -> Result<()> {
    match project.locked_environment()? {
        Some(now) if !now.set_for(installing).is_same(installing) => Err(changed(&project.lock_path())),
        _ => Ok(()),
    }
}

/// Fails if the prefix has come to hold anything but `read` or `new`. The caller must hold the prefix's lease.
pub fn check_prefix(prefix: &Prefix, read: Option<&PackageSet>, new: &PackageSet) -> Result<()> {
    let Some(installed) = prefix.installed()? else { return Ok(()) };
    let is_installed = |package_set: &PackageSet| package_set.is_same(&installed.manifest.package_set);
    if read.is_some_and(is_installed) || is_installed(new) { Ok(()) } else { Err(changed(prefix.path())) }
}
