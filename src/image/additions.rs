//! The files and settings that the user adds to an image, and the glibc version that the image then needs.

use std::path::{Path, PathBuf};

use super::copy::{Copies, CopyRules};
use super::data::Data;
use crate::activate::is_variable_name;
use crate::elf;
use crate::error::{Error, ErrorKind, Result};
use crate::model::{Arch, LockedEnvironment, Version};
use crate::project::ImageSettings;

/// These are read before the base is chosen, because they decide how new the base's glibc must be.
pub struct Additions {
    pub settings: ImageSettings,
    pub copies: Copies,
    /// `None` if there is no build of cudapin for the image's architecture.
    pub(super) cudapin: Option<CudapinBinary>,
    /// The newest glibc that a copied program needs, and that program.
    pub(super) copied_glibc: Option<(Version, PathBuf)>,
}

/// The cudapin that goes into the image, to run the smoke test there.
pub(super) struct CudapinBinary {
    pub data: Data,
    pub needs_glibc: Option<Version>,
}

impl Additions {
    /// The source paths of the copies must be absolute. `cudapin` is the binary to include, by default the running one.
    pub fn new(settings: ImageSettings, arch: Arch, cudapin: Option<&Path>, rules: &CopyRules) -> Result<Self> {
        if let Some(name) = settings.env.keys().find(|name| !is_variable_name(name)) {
            return Err(Error::usage(format!("`{name}` isn't a valid variable name"))
                .hint("Use letters, digits and underscores, and don't start with a digit."));
        }
        let mut copied_glibc = None;
        let copies = Copies::select(&settings.copy, rules, |copy, path, data| {
            let Some(needs) = elf::needs(data.open()?) else { return Ok(()) };
            match needs.arch {
                Some(found) if found == arch => {
                    copied_glibc = copied_glibc.take().max(needs.glibc.map(|glibc| (glibc, path.to_owned())))
                }
                // A folder may well hold files for several processors.
                Some(other) if path == copy.from => {
                    return Err(Error::invalid_input(format!(
                        "{} is for {other}, and the image is for {arch}",
                        path.display()
                    )));
                }
                _ => {}
            }
            Ok(())
        })?;
        let data = Data::of_file(&cudapin.map_or_else(std::env::current_exe, |path| Ok(path.to_owned()))?)
            .map_err(|error| Error::from_cause(ErrorKind::InvalidInput, error))?;
        let needs = elf::needs(data.open()?).filter(|needs| needs.arch == Some(arch));
        if needs.is_none()
            && let Some(path) = cudapin
        {
            return Err(Error::invalid_input(format!("--cudapin: {} isn't a program for {arch}", path.display())));
        }
        let cudapin = needs.map(|needs| CudapinBinary { data, needs_glibc: needs.glibc });
        Ok(Self { settings, copies, cudapin, copied_glibc })
    }

    /// The oldest glibc that suits the copied programs, cudapin, the locked libraries and the targets.
    pub fn glibc_needed(&self, locked: &LockedEnvironment, arch: Arch) -> Version {
        let minimums = [
            self.copied_glibc.as_ref().map(|(glibc, _)| glibc),
            self.cudapin.as_ref().and_then(|cudapin| cudapin.needs_glibc.as_ref()),
            libraries_glibc(locked, arch),
            targets_glibc(locked, arch),
        ];
        minimums.into_iter().flatten().max().unwrap_or(&crate::catalog::HARDWARE.oldest_glibc).clone()
    }
}

pub fn libraries_glibc(locked: &LockedEnvironment, arch: Arch) -> Option<&Version> {
    locked.packages.iter().filter(|package| package.arch == arch).filter_map(|package| package.glibc.as_ref()).max()
}

pub fn targets_glibc(locked: &LockedEnvironment, arch: Arch) -> Option<&Version> {
    locked.targets_for(arch).map(|target| &target.glibc).max()
}
