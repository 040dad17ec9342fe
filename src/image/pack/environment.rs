//! Packing a venv or a conda environment: copying it, and correcting the paths that its files hold.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::interpreter::{self, BasePython, is_conda};
use super::libraries::LibraryFolder;
use super::relocate::{MAX_TEXT_BYTES, Moves, Relocated};
use super::shebang::Shebang;
use super::tree::{Tree, file_name, replace_data, unreadable};
use super::{PACK, Packed, PackedCommand, PackedEnvironment, PackedFile, check_arch, editable};
use crate::catalog::is_nvidia_name;
use crate::error::Result;
use crate::image::data::Data;
use crate::image::files::Files;
use crate::model::Arch;
use crate::process::Process;
use crate::python::{Environment, EnvironmentKind, has_site_packages_name};
use crate::util::text;
use crate::{disk, elf};

/// Keeps a `#!` line far below the kernel's limit, and a new path no longer than most old ones.
const MAX_NAME_LENGTH: usize = 24;
const PROGRAM_FOLDERS: [&str; 3] = ["bin", "lib", "libexec"];

/// What the later steps need to know of a packed environment, besides its summary.
pub struct Details {
    /// The interpreter on this machine, with no symlinks.
    pub host_interpreter: Option<PathBuf>,
    /// Its folders in the image.
    pub folders: Vec<PathBuf>,
    /// Its programs and libraries in the image.
    pub binaries: Vec<PathBuf>,
    /// Its CUDA libraries in the image.
    pub cuda_libraries: Vec<PathBuf>,
    pub moves: Moves,
}

/// The state of packing one environment.
pub(super) struct Packer<'a> {
    environment: &'a Environment,
    pub process: &'a Process,
    pub tree: Tree<'a>,
    /// On this machine, with no symlinks.
    real_root: PathBuf,
    /// In the image.
    root: PathBuf,
    base: Option<BasePython>,
    pub moves: Moves,
    warnings: &'a mut Vec<String>,
}

impl Packed {
    pub(super) fn add_environment(
        &mut self,
        environment: &Environment,
        arch: Arch,
        generated: &[PathBuf],
        process: &Process,
    ) -> Result<()> {
        let real_root = environment.root.canonicalize().map_err(unreadable)?;
        let root = self.unused_root(&real_root);
        let is_venv = environment.kind == EnvironmentKind::Venv;
        let base = is_venv.then(|| BasePython::of(environment, &real_root)).transpose()?;
        let host_interpreter = match &base {
            Some(base) => Some(base.executable.clone()),
            None => environment.interpreter().map(|link| interpreter::real_interpreter(&link)).transpose()?,
        };
        if let Some(path) = &host_interpreter {
            let needs = elf::needs_of(path)
                .ok_or_else(|| interpreter::broken(format!("its interpreter, {}, isn't a program", path.display())))?;
            check_arch(path, needs.arch, arch)?;
        }

        let tree = Tree::new(&mut self.files);
        let warnings = &mut self.warnings;
        let moves = Moves::default();
        let mut packer = Packer { environment, process, tree, real_root, root, base, moves, warnings };
        let sources = packer.copy(generated)?;
        packer.relocate(&sources)?;
        let libraries = packer.sibling("libs");
        let mut folder = LibraryFolder {
            path: &libraries,
            libraries: &mut self.libraries,
            fixed_paths: &mut self.fixed_paths,
            refuses_clashes: false,
        };
        let (binaries, glibc) = packer.bring_libraries(&mut folder, host_interpreter.as_deref(), arch)?;
        self.glibc = self.glibc.clone().max(glibc);

        if let Some(base) = &packer.base {
            let copy = packer.tree.files.resolve(packer.root.join("bin/python"));
            self.summary.files.push(PackedFile::new(copy, &base.executable)?);
        }
        let supplied = environment.supplied().into_iter().flat_map(|supplied| supplied.libraries);
        self.environments.push(Details {
            host_interpreter,
            folders: vec![packer.root.clone(), packer.sibling("base"), packer.sibling("src")],
            binaries,
            cuda_libraries: supplied.filter_map(|library| packer.tree.place_of(&library).cloned()).collect(),
            moves: packer.moves,
        });
        let commands = commands_in(packer.tree.files, &packer.root.join("bin"));
        let summary = PackedEnvironment::new(environment, packer.root, commands);
        if summary.interpreter.is_some() && environment.package("pip").is_none() {
            let shown = process.show(&environment.root);
            process.reporter.note(format_args!("{shown} has no pip, so `python -m pip` won't work in the image."));
        }
        self.summary.environments.push(summary);
        Ok(())
    }

    /// A folder named after the environment, with only characters that need no quotes.
    fn unused_root(&self, real_root: &Path) -> PathBuf {
        let name = file_name(real_root);
        let words = name.split(|character: char| !character.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let name: String = words.format("-").to_string().chars().take(MAX_NAME_LENGTH).collect();
        let name = if name.is_empty() || PROGRAM_FOLDERS.contains(&name.as_str()) { "env" } else { &name };
        let numbered = (2..).map(|number| format!("{name}-{number}"));
        let roots = [name.to_owned()].into_iter().chain(numbered).map(|name| Path::new(PACK).join(name));
        roots.into_iter().find(|root| self.files.get(root).is_none()).unwrap_or_default()
    }
}

fn commands_in(files: &Files, bin: &Path) -> Vec<PackedCommand> {
    let inside = files.under(bin).map(|(path, _)| path).filter(|path| path.parent() == Some(bin));
    let runnable = inside.filter(|path| files.get(path).is_some_and(|it| !it.is_folder() && it.mode & 0o100 != 0));
    runnable
        .filter_map(|path| Some(PackedCommand { name: path.file_name()?.to_str()?.to_owned(), path: path.to_owned() }))
        .collect()
}

impl Packer<'_> {
    fn sibling(&self, ending: &str) -> PathBuf {
        self.root.with_extension(ending)
    }

    /// Returns the old and new paths of the editable installs.
    fn copy(&mut self, generated: &[PathBuf]) -> Result<Vec<(PathBuf, PathBuf)>> {
        let (base_root, sources_root) = (self.sibling("base"), self.sibling("src"));
        let Self { environment, process, tree, real_root, root, .. } = self;
        match &self.base {
            None => interpreter::add_conda_root(tree, real_root, root, generated)?,
            Some(base) => {
                let python = base.add_to(tree, &base_root, environment.uses_base_packages())?;
                // These are copies under `--copies`, and symlinks work in both cases.
                let names = base.names().map(|name| real_root.join("bin").join(name));
                tree.add(real_root, root, &|path| !names.iter().chain(generated).any(|other| other == path))?;
                base.names().iter().try_for_each(|name| tree.link(&root.join("bin").join(name), &python))?;
                interpreter::repoint_venv(tree, environment, root, &python)?;
            }
        }
        let sources = editable::add_sources(tree, environment, &sources_root, generated, self.warnings, process)?;
        self.warnings.extend(tree.add_links(&*process.reporter)?);
        Ok(sources)
    }

    /// The root that most of the scripts name. It differs from today's if the environment was moved or copied, or was
    /// made through a symlink.
    fn original_root(&self) -> Option<PathBuf> {
        let bin = self.real_root.join("bin");
        let roots = disk::names_in(&bin).into_iter().map(|name| bin.join(name)).filter(|path| path.is_file());
        let roots = roots.filter_map(|path| {
            let start = Data::of_file(&path).and_then(|data| data.head(8192)).ok()?;
            let interpreter = Shebang::parse(&start)?.interpreter;
            Some(interpreter.parent().filter(|bin| bin.is_absolute() && bin.ends_with("bin"))?.parent()?.to_owned())
        });
        let most_common = roots.counts().into_iter().max_by_key(|(root, count)| (*count, root.clone()))?.0;
        let is_installation = Environment::at(&most_common).is_some_and(|it| it.kind == EnvironmentKind::Installation);
        (!is_installation && !["/usr", "/usr/local"].map(Path::new).contains(&&*most_common)).then_some(most_common)
    }

    fn relocate(&mut self, sources: &[(PathBuf, PathBuf)]) -> Result<()> {
        if let Some(base) = self.base.as_ref().filter(|base| !base.is_system()) {
            let as_written = self.environment.base().filter(|it| it.canonicalize().is_ok_and(|it| it == base.prefix));
            let new = self.sibling("base");
            [&base.prefix].into_iter().chain(&as_written).for_each(|old| self.moves.add(old, &new));
        }
        for old in [self.real_root.clone(), self.environment.root.clone()].into_iter().chain(self.original_root()) {
            self.moves.add(&old, &self.root);
        }
        let editable_moves = editable::with_sources(&self.moves, sources);

        // Reading every file would take as long as writing the image, so this reads those that can hold a path.
        let conda_roots = [&self.real_root].into_iter().chain(self.base.as_ref().map(|base| &base.prefix));
        let conda_packages = conda_roots.filter(|root| is_conda(root)).filter_map(|root| Environment::at(root));
        let mut recorded = HashSet::new();
        for package in conda_packages.flat_map(|conda| conda.packages) {
            recorded.extend(package.files_with_prefix());
            package.check_records_were_read()?;
        }
        let [bin, etc, kernels] = ["bin", "etc", "share/jupyter/kernels"].map(|folder| self.root.join(folder));
        let python = bin.join("python");
        let has_python = self.tree.files.data(&python).is_some();
        let mut stuck = Vec::new();
        for (from, to) in &self.tree.copied {
            let Some(mut data) = self.tree.files.data(to).cloned() else { continue };
            let name = file_name(from);
            let is_in_site = to.parent().is_some_and(has_site_packages_name);
            let is_pointer = is_in_site && editable::is_pointer(from);
            let may_be_text = to.starts_with(&bin)
                || to.starts_with(&etc)
                || to.starts_with(&kernels)
                || name.starts_with("_sysconfigdata");
            let is_text =
                may_be_text && data.len() <= MAX_TEXT_BYTES && !data.head(4096).map_err(unreadable)?.contains(&0);
            if !is_text && !is_pointer && (!recorded.contains(from) || is_nvidia_name(&name)) {
                continue;
            }
            let mut is_changed = false;
            if is_text
                && has_python
                && to.parent() == Some(&bin)
                && let Some(shebang) = Shebang::parse(&data.head(MAX_TEXT_BYTES).map_err(unreadable)?)
            {
                data = Data::Bytes(shebang.with_interpreter(&python));
                is_changed = true;
            }
            let moves = if is_pointer { &editable_moves } else { &self.moves };
            match moves.in_file(&data).map_err(unreadable)? {
                Relocated::Changed(moved) => replace_data(self.tree.files, to, moved)?,
                Relocated::Unchanged if is_changed => replace_data(self.tree.files, to, data)?,
                Relocated::Unchanged => {}
                Relocated::NoRoom => stuck.push(from),
            }
        }
        if let Some(first) = stuck.first() {
            self.warnings.push(format!(
                "The environment's old path stays in {}, such as {}, because there is no room for the new one. They may not find their data.",
                text::count(stuck.len(), "file"),
                self.process.show(first)
            ));
        }
        Ok(())
    }
}
