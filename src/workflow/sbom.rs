//! The lock as a software bill of materials.

use super::Context;
use super::lock_check::CheckedLock;
use crate::error::{Error, Result};
use crate::image;
use crate::model::Arch;

/// A CycloneDX document, with the same bytes as the copy that goes into an image with nothing packed.
pub fn sbom(context: &Context, arch: Option<Arch>) -> Result<String> {
    let context = &context.in_one_environment()?;
    let project = context.project()?;
    let saved = project.read_lock()?.ok_or_else(|| project.no_lock(&context.process))?;
    CheckedLock::new(context, &project, &saved, false).warn_if_unsound(context);
    let lock = saved.file;
    let arch = arch.unwrap_or_else(|| lock.environment.install_arch());
    if !lock.environment.architectures().contains(&arch) {
        return Err(Error::usage(format!("{} has nothing for {arch}", project.lock_name(&context.process))));
    }
    Ok(image::sbom(&lock.environment, lock.image.as_ref(), arch))
}
