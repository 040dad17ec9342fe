//! Checks that predict what would fail in an image, without running it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::additions::{Additions, libraries_glibc, targets_glibc};
use super::files::{Kind, Layer};
use super::loader::ImageSystem;
use super::startup::is_relative_path;
use super::wording::files_need;
use super::{HOME, Image, Packed};
use crate::catalog::is_not_redistributable;
use crate::error::{Error, ErrorKind, Result};

impl Image {
    pub(super) fn check_glibc(&mut self, additions: &Additions) -> Result<()> {
        let Some(has) = &self.glibc else { return Ok(()) };
        if let Some(needs) = libraries_glibc(&self.locked, self.arch).filter(|needs| *needs > has) {
            return Err(Error::new(
                ErrorKind::BadBase,
                format!("the base has glibc {has}, and CUDA {} needs {needs}", self.locked.cuda),
            )
            .hint(format!("Use a newer base, or an older CUDA: `cudapin lock --glibc {has}`. If cudapin.yaml lists the targets, set their `glibc` there.")));
        }
        if let Some(target) = targets_glibc(&self.locked, self.arch).filter(|target| *target > has) {
            self.warnings.push(format!("The base has glibc {has}, older than a target's {target}, so host libraries that --nv brings in may not load."));
        }
        if let Some((needs, program)) = additions.copied_glibc.as_ref().filter(|(needs, _)| needs > has) {
            self.warnings.push(format!(
                "{} needs glibc {needs}, and the base has {has}, so it won't start. Use a newer --base.",
                program.display()
            ));
        }
        Ok(())
    }

    pub(super) fn check_for_driver(&self) -> Result<()> {
        if let Some(path) = self.driver_libraries(Layer::App).first() {
            return Err(Error::usage(format!("{} in the image would hide the host's driver", path.display()))
                .hint("Leave it out: --nv brings the driver in."));
        }
        Ok(())
    }

    /// `libc_folder` is `None` for an overlay whose base is unknown, where less can be checked.
    pub(super) fn check_copies(&mut self, packed: &Packed, libc_folder: Option<&Path>) -> Result<()> {
        self.check_for_driver()?;
        let mut copied = self.find_by_name(Layer::App, |_| true);
        copied.retain(|path| self.files.get_no_follow(path).is_some_and(|node| !packed.holds(path, node)));
        if let Some(path) = copied.iter().find(|path| path.starts_with(self.files.resolve(HOME))) {
            return Err(Error::usage(format!(
                "{} is inside {HOME}, which is reserved for cudapin's own files",
                path.display()
            ))
            .hint("Copy it somewhere else."));
        }
        let restricted: Vec<_> = [Layer::Base, Layer::Cuda, Layer::App]
            .into_iter()
            .flat_map(|layer| self.find_by_name(layer, is_not_redistributable))
            .collect();
        if !restricted.is_empty() {
            let examples = restricted.iter().take(3).map(|path| path.display()).join(", ");
            self.warnings.push(format!("The image holds files that NVIDIA's licence doesn't allow you to redistribute, such as {examples}. Keep it within your organisation."));
        }
        let Some(libc_folder) = libc_folder else {
            // In most images these are symlinks into /usr. A real folder in the overlay would hide all their contents.
            let Some(top) =
                ["/bin", "/sbin", "/lib", "/lib64"].into_iter().find(|top| self.files.get_no_follow(top).is_some())
            else {
                return Ok(());
            };
            return Err(Error::usage(format!("an overlay's {top} could hide the image's own"))
                .hint(format!("Copy to /usr{top}, or name the image with --base.")));
        };
        if let Some(path) = copied.iter().find(|path| self.files.get(path).is_none()) {
            self.warnings
                .push(format!("{} is a symlink to something that isn't in the image. Copy that too.", path.display()));
        }
        if let Some(path) = copied
            .iter()
            .find(|path| ["/tmp", "/var/tmp", "/dev", "/proc", "/sys"].iter().any(|mount| path.starts_with(mount)))
        {
            self.warnings.push(format!("{} will be hidden, because Apptainer mounts over its folder.", path.display()));
        }
        self.warn_of_missing_dependencies(&copied, libc_folder);

        if self.files.data("/bin/sh").is_none() {
            self.warnings.push("The base has no /bin/sh, so only `apptainer exec` works. For a default base with one, try `cudapin catalog update`, then --upgrade.".to_owned());
        }
        Ok(())
    }

    /// Looks for the shared libraries and script interpreters that the copied files need.
    fn warn_of_missing_dependencies(&mut self, copied: &[PathBuf], libc_folder: &Path) {
        let loader = ImageSystem::new(&self.files, self.arch, self.library_path(), libc_folder);
        // A copied library may depend on another copied one, which the program that uses both has probably loaded
        // already.
        let copied_names: BTreeSet<String> =
            copied.iter().filter_map(|path| path.file_name()?.to_str().map(str::to_owned)).collect();
        let mut needed_by = BTreeMap::<String, Vec<&PathBuf>>::new();
        for path in copied
            .iter()
            .filter(|path| self.files.get_no_follow(path).is_some_and(|node| matches!(node.kind, Kind::File(_))))
        {
            let is_library = path.to_string_lossy().contains(".so");
            let mut missing = loader.missing(path);
            missing.retain(|name| !is_library || !copied_names.contains(name));
            missing.extend(self.interpreter_of(path).filter(|interpreter| !self.has_command(interpreter)));
            missing.into_iter().for_each(|name| needed_by.entry(name).or_default().push(path));
        }
        for (name, dependents) in needed_by {
            let fix = if copied_names.contains(&name) {
                "Put its folder on LD_LIBRARY_PATH with --env.".to_owned()
            } else if name.contains(".so") {
                self.how_to_add(&name, dependents[0], libc_folder)
            } else {
                "Add that program or its Python environment with --pack, or use a --base that has it.".to_owned()
            };
            self.warnings.push(format!("{} {name}, which isn't found in the image. {fix}", files_need(&dependents)));
        }
    }

    /// The program on an executable script's `#!` line.
    pub(super) fn interpreter_of(&self, path: &Path) -> Option<String> {
        if self.files.get(path)?.mode & 0o100 == 0 {
            return None;
        }
        let start = self.files.data(path)?.head(256).ok()?;
        let line = String::from_utf8_lossy(start.strip_prefix(b"#!")?).into_owned();
        let mut words = line.lines().next()?.split_whitespace();
        match words.next()? {
            // As in `env -S NAME=value python`.
            "/usr/bin/env" => words.find(|word| !word.starts_with('-') && !word.contains('=')).map(str::to_owned),
            program => Some(program.to_owned()),
        }
    }

    /// A relative path depends on where the container is started, so it's assumed to exist.
    pub(super) fn has_command(&self, command: &str) -> bool {
        is_relative_path(command) || self.find_command(command).is_some()
    }
}
