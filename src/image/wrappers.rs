//! `--wrappers`: a script on the host for each packed program, which runs it in the image.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::wording::first_few;
use super::{Format, Image, Output, PackedSummary};
use crate::activate::quote;
use crate::disk::{self, Scratch};
use crate::error::{Error, ErrorKind, Result};
use crate::reporter::Reporter;

/// How a wrapper starts. Only such files are replaced or removed, so this must never change.
const MARK: &str = "#!/bin/sh\n# A wrapper that cudapin wrote, and may replace or remove.\n";
const BINDS_VARIABLE: &str = "CUDAPIN_BINDS";
/// Enough for the lines before a wrapper's common part.
const MAX_HEADING_BYTES: u64 = 64 << 10;
/// The host's top-level folders that hold its system, or that Apptainer mounts by itself.
const SYSTEM_FOLDERS: [&str; 19] = [
    "bin",
    "boot",
    "dev",
    "etc",
    "lib",
    "lib32",
    "lib64",
    "libx32",
    "lost+found",
    "opt",
    "proc",
    "root",
    "run",
    "sbin",
    "snap",
    "sys",
    "tmp",
    "usr",
    "var",
];
/// A wrapper with one of these names would start itself for ever.
const RUNTIMES: [&str; 2] = ["apptainer", "singularity"];

pub struct Wrappers {
    folder: PathBuf,
    image: String,
}

impl Wrappers {
    /// `folder` is absolute, and need not exist.
    pub fn new(folder: PathBuf, output: &Output) -> Result<Self> {
        if output.format != Format::Sif {
            return Err(Error::usage(format!("--wrappers needs a SIF, and this format is {}", output.format))
                .hint("Give -o a name that ends in .sif, or leave out --wrappers."));
        }
        if output.path.to_str().is_none() || folder.to_str().is_none() {
            return Err(Error::usage("with --wrappers, its folder and the image need paths that are UTF-8"));
        }
        let existing = folder.ancestors().find(|path| path.symlink_metadata().is_ok()).unwrap_or(&folder);
        if !existing.is_dir() || folder.starts_with(&output.path) {
            return Err(Error::usage(format!(
                "--wrappers: {} can't be a folder, because a file is in the way",
                folder.display()
            ))
            .hint("Give --wrappers another folder."));
        }
        if rustix::fs::access(existing, rustix::fs::Access::WRITE_OK).is_err() {
            return Err(Error::new(
                ErrorKind::PermissionDenied,
                format!("--wrappers: can't write to {}", existing.display()),
            )
            .hint("Give --wrappers a folder that you can write to."));
        }
        Ok(Self { folder, image: output.path.to_string_lossy().into_owned() })
    }

    /// What a copied folder must leave out, so that the next build is the same as this one.
    pub fn generated(&self) -> Vec<PathBuf> {
        let entries = disk::names_in(&self.folder).into_iter().map(|name| self.folder.join(name));
        let (ours, others): (Vec<_>, Vec<_>) = entries.partition(|path| heading(path).is_some());
        if others.is_empty() { vec![self.folder.clone()] } else { ours }
    }

    /// Fails if there is nothing to wrap, or if a wrapper would replace a file that cudapin didn't write.
    pub fn check(&self, packed: &PackedSummary) -> Result<()> {
        let programs = programs(packed);
        if programs.is_empty() {
            return Err(Error::usage("--wrappers has no program to wrap")
                .hint("Add --pack, with a program or a Python environment."));
        }
        let is_users = |name: &&str| {
            let path = self.folder.join(name);
            path.symlink_metadata().is_ok() && heading(&path).is_none()
        };
        let in_the_way = programs.into_keys().filter(is_users).collect_vec();
        if in_the_way.is_empty() {
            return Ok(());
        }
        let names = first_few(in_the_way.iter(), 5);
        let message =
            format!("wrappers would replace {names} in {}, which cudapin didn't write", self.folder.display());
        Err(Error::new(ErrorKind::WouldOverwrite, message).hint("Give --wrappers a new folder."))
    }

    /// Also removes this image's wrappers for programs that it no longer has. Returns the files that it wrote.
    pub fn write(&self, image: &Image, reporter: &dyn Reporter) -> Result<Vec<PathBuf>> {
        // The build may have taken minutes.
        self.check(&image.packed)?;
        fs_err::create_dir_all(&self.folder)?;
        disk::remove_abandoned(&self.folder);
        let programs = programs(&image.packed);
        let mut taken_over = Vec::new();
        for name in disk::names_in(&self.folder) {
            let path = self.folder.join(&name);
            let Some(heading) = heading(&path) else { continue };
            let is_wanted = name.to_str().is_some_and(|name| programs.contains_key(name));
            match (heading.contains(&assignment("image", &self.image)), is_wanted) {
                (true, false) => fs_err::remove_file(path)?,
                (false, true) => taken_over.push(name.display().to_string()),
                _ => {}
            }
        }
        if !taken_over.is_empty() {
            reporter.warn(format_args!(
                "These wrappers ran another image, and now run this one: {}.",
                taken_over.join(", ")
            ));
        }
        let unbound = unbound_folders(image);
        let write = |(name, program): (&str, &Path)| {
            let path = self.folder.join(name);
            replace_script(&path, &self.script(program, &unbound)).map(|()| path)
        };
        Ok(programs.into_iter().map(write).try_collect()?)
    }

    fn script(&self, program: &Path, unbound: &str) -> String {
        [
            MARK,
            &format!("# To choose the folders that the program sees, set {BINDS_VARIABLE}=/scratch,/data\n"),
            &assignment("image", &self.image),
            &assignment("program", &program.to_string_lossy()),
            &assignment("folder", &self.folder.to_string_lossy()),
            &assignment("unbound", unbound),
            "\n",
            include_str!("../../containers/wrapper.sh"),
        ]
        .concat()
    }
}

fn assignment(name: &str, value: &str) -> String {
    format!("cudapin_{name}={}\n", quote(value))
}

/// Each program's path in the image, by its name. As on the image's `PATH`, the first of a name wins.
fn programs(packed: &PackedSummary) -> BTreeMap<&str, &Path> {
    let commands = packed.programs.iter().chain(packed.environments.iter().flat_map(|it| &it.commands));
    // Activation scripts are for a shell to read, though some have an execute bit.
    let is_wrapped = |name: &str| {
        !RUNTIMES.contains(&name) && !["activate", "deactivate"].contains(&name.split('.').next().unwrap_or(name))
    };
    let wrapped = commands.filter(|command| is_wrapped(&command.name));
    wrapped.rev().map(|command| (command.name.as_str(), command.path.as_path())).collect()
}

/// The host's top-level folders that a wrapper must not mount, as `/bin/etc/.../`. An empty one in the image is only a
/// mount point.
fn unbound_folders(image: &Image) -> String {
    let in_use = image.files.iter().filter(|(_, node)| !node.is_folder());
    let own = in_use.filter_map(|(path, _)| path.iter().nth(1)?.to_str());
    let names: BTreeSet<&str> = own.chain(SYSTEM_FOLDERS).collect();
    format!("/{}/", names.into_iter().join("/"))
}

/// The start of a wrapper. `None` for any other file, and for a symlink, which is the user's wherever it leads.
fn heading(path: &Path) -> Option<String> {
    path.symlink_metadata().ok().filter(std::fs::Metadata::is_file)?;
    let mut bytes = Vec::new();
    std::fs::File::open(path).ok()?.take(MAX_HEADING_BYTES).read_to_end(&mut bytes).ok()?;
    bytes.starts_with(MARK.as_bytes()).then(|| String::from_utf8_lossy(&bytes).into_owned())
}

/// A running shell reads its script bit by bit, so the file is never changed in place.
fn replace_script(path: &Path, text: &str) -> std::io::Result<()> {
    let scratch = Scratch::name_in(path.parent().unwrap_or(path));
    disk::write_executable(scratch.path(), text.as_bytes())?;
    scratch.rename_to(path)
}
