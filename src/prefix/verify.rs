//! Comparing a prefix with its manifest.

use std::io;
use std::path::Path;

use itertools::Itertools;
use serde::Serialize;

use super::manifest::{MANIFEST, Manifest};
use super::{CURRENT, GENERATIONS, Installed, LEASE, MARKER, PYTHON_SURVEYS, Prefix, SET_ASIDE};
use crate::disk::{self, Scratch};
use crate::error::Result;
use crate::store::{CheckDepth, Contents, Fault, check_symlink, is_executable};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    /// Relative to the prefix.
    pub path: String,
    pub problem: Fault,
}

impl Prefix {
    /// What is missing or changed.
    pub fn damage(&self, installed: &Installed, depth: CheckDepth) -> Vec<Finding> {
        self.damage_to(&installed.manifest.contents, installed, depth)
    }

    /// Like [`Self::damage`], for libraries and programs only. A stat of thousands of headers on NFS would slow every
    /// start.
    pub fn damage_to_code(&self, installed: &Installed) -> Vec<Finding> {
        self.damage_to(&installed.manifest.contents.only(is_executable), installed, CheckDepth::Sizes)
    }

    fn damage_to(&self, contents: &Contents, installed: &Installed, depth: CheckDepth) -> Vec<Finding> {
        let mut faults = contents.check(&installed.folder, depth);
        faults.retain(|(path, _)| !self.leads_to_packed_library(&installed.folder.join(path)));
        for name in installed.manifest.top_level() {
            faults.extend(
                check_symlink(&self.path.join(name), &Self::top_level_target(name))
                    .map(|fault| (name.to_owned(), fault)),
            );
        }
        faults.into_iter().map(|(path, problem)| Finding { path, problem }).collect()
    }

    /// In an image the prefix is `/opt/cudapin/cuda`, and a library that a packed environment has too is a symlink to
    /// that copy in `/opt/pack`, so that no process loads both.
    fn leads_to_packed_library(&self, path: &Path) -> bool {
        if !self.path.ends_with("cudapin/cuda") {
            return false;
        }
        let (Ok(pack), Ok(target)) = (self.path.join("../../pack").canonicalize(), path.canonicalize()) else {
            return false;
        };
        target.starts_with(pack) && target.is_file()
    }

    /// Hashes every file, and also finds those that shouldn't be there.
    pub fn verify(&self, installed: &Installed) -> Vec<Finding> {
        let mut findings = self.damage(installed, CheckDepth::Hashes);
        let extras = extras_in(&installed.folder, &installed.manifest)
            .into_iter()
            .chain(self.top_level_extras(&installed.manifest));
        findings
            .extend(extras.map(|path| Finding { path: path.to_string_lossy().into_owned(), problem: Fault::Extra }));
        findings.sort();
        findings.dedup();
        findings
    }

    fn top_level_extras(&self, manifest: &Manifest) -> Vec<std::path::PathBuf> {
        let ours = [
            &[MARKER, LEASE, GENERATIONS, CURRENT, SET_ASIDE, PYTHON_SURVEYS, ".gitignore", "lost+found"][..],
            &manifest.top_level(),
        ]
        .concat();
        let names = disk::names_in(&self.path).into_iter().filter(|name| {
            !is_temporary(name) && !self.is_environments_folder(name) && !ours.iter().any(|ours| name == ours)
        });
        names.map(Into::into).collect()
    }

    pub fn set_extras_aside(&self, installed: &Installed) -> Result<()> {
        self.check_no_symlinks()?;
        self.check_real_folders(&installed.folder, &installed.manifest)?;
        self.set_generation_extras_aside(&installed.folder, &installed.manifest)?;
        let extras = self.top_level_extras(&installed.manifest);
        Ok(extras.iter().try_for_each(|name| self.set_aside(&self.path.join(name)))?)
    }

    /// Fails if a symlink has taken the place of one of a generation's folders.
    pub(super) fn check_real_folders(&self, generation: &Path, manifest: &Manifest) -> Result<()> {
        let paths = manifest.contents.files.keys().chain(manifest.contents.links.keys());
        let mut folders = paths.filter_map(|path| Path::new(path).parent()).unique();
        folders.try_for_each(|folder| disk::check_no_symlink(&self.path, &generation.join(folder)))
    }

    pub(super) fn set_generation_extras_aside(&self, generation: &Path, manifest: &Manifest) -> io::Result<()> {
        extras_in(generation, manifest).iter().try_for_each(|path| self.set_aside(&generation.join(path)))
    }

    pub(super) fn set_aside(&self, path: &Path) -> io::Result<()> {
        let folder = self.path.join(SET_ASIDE);
        fs_err::create_dir_all(&folder)?;
        let name = path.file_name().unwrap_or_default();
        let numbered = (1..).map(|number| folder.join(format!("{}.{number}", name.to_string_lossy())));
        let destination = std::iter::once(folder.join(name))
            .chain(numbered)
            .find(|path| path.symlink_metadata().is_err())
            .unwrap_or_default();
        fs_err::rename(path, &destination)?;
        self.reporter.note(format_args!(
            "Moved {}, which cudapin didn't make, to {}",
            name.to_string_lossy(),
            destination.display()
        ));
        Ok(())
    }
}

/// NFS keeps a replaced file under a `.nfs` name for as long as a program has it open.
fn is_temporary(name: &std::ffi::OsStr) -> bool {
    Scratch::is_scratch(name) || name.as_encoded_bytes().starts_with(b".nfs")
}

fn extras_in(generation: &Path, manifest: &Manifest) -> Vec<std::path::PathBuf> {
    let contents = &manifest.contents;
    let known = |path: &str| path == MANIFEST || contents.files.contains_key(path) || contents.links.contains_key(path);
    let paths =
        disk::walk(generation).into_iter().filter_map(|(path, _)| Some(path.strip_prefix(generation).ok()?.to_owned()));
    paths.filter(|path| !path.to_str().is_some_and(known) && !path.file_name().is_some_and(is_temporary)).collect()
}
