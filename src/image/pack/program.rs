//! Packing one program, or one shared library that a program opens.

use std::collections::HashSet;
use std::path::Path;

use super::libraries::{LibraryFolder, PackableFiles, set_rpath, use_standard_loader};
use super::tree::{Tree, file_name, unreadable};
use super::{LAUNCHED_PROGRAMS, PROGRAM_LIBRARIES, PROGRAMS, Packed, PackedCommand, PackedFile, check_arch};
use crate::elf::{self, loader::Loader};
use crate::error::{Error, Result};
use crate::image::data::Data;
use crate::image::files::{Layer, Node};
use crate::model::{Arch, split_library};
use crate::process::Process;
use crate::python::{Environment, EnvironmentKind};

pub fn check_is_binary(path: &Path, process: &Process) -> Result<()> {
    if elf::needs_of(path).is_some() {
        return Ok(());
    }
    if path.is_file() {
        fs_err::File::open(path).map_err(unreadable)?;
    }
    let error = Error::invalid_input(format!("{} isn't a 64-bit ELF program or shared library", process.show(path)));
    let around = path.ancestors().nth(2).and_then(Environment::at);
    Err(match around.filter(|found| matches!(found.kind, EnvironmentKind::Venv | EnvironmentKind::Conda)) {
        Some(found) => error.hint(format!("Pack its environment, {}.", process.show(&found.root))),
        None => error.hint("Add a script with --copy, and pack the program or environment that runs it."),
    })
}

impl Packed {
    pub(super) fn add_binary(&mut self, source: &Path, arch: Arch, process: &Process) -> Result<()> {
        let name = file_name(source).into_owned();
        let system = PackableFiles::new(process, HashSet::new());
        let loader = Loader::start(&system, source, &[]).ok_or_else(|| {
            Error::invalid_input("it's part of glibc, the driver or CUDA")
                .hint("Those come from the base, the host and the lock.")
        })?;
        let Some(found) = loader.objects[0].found.clone() else { return Ok(()) };
        check_arch(source, found.needs.arch, arch)?;
        self.glibc = self.glibc.clone().max(loader.loaded().filter_map(|it| it.needs.glibc.clone()).max());

        let mut tree = Tree::new(&mut self.files);
        let mut folder = LibraryFolder {
            path: Path::new(PROGRAM_LIBRARIES),
            libraries: &mut self.libraries,
            fixed_paths: &mut self.fixed_paths,
            refuses_clashes: true,
        };
        folder.bring(&mut tree, &loader)?;
        if split_library(&name).is_some() {
            let path = folder.path.join(&name);
            self.binaries.push(path.clone());
            return folder.add(&mut tree, path, &found, None);
        }

        let command = Path::new(PROGRAMS).join(&name);
        if self.files.get(&command).is_some() {
            return Err(Error::usage(format!("another program is named {name} too")).hint("Rename one of them."));
        }
        let program = Node::file(Data::of_file(source).map_err(unreadable)?, true, Layer::App);
        self.files.put(&command, program.clone())?;
        let mut binary = command.clone();
        // Even a program that links only to glibc may open CUDA's libraries later.
        let is_static = found.needs.interpreter.is_none();
        if is_static || set_rpath(&mut self.files, &command, vec!["$ORIGIN/../lib".to_owned()])?.is_ok() {
            use_standard_loader(&mut self.files, &command)?;
        } else {
            binary = Path::new(LAUNCHED_PROGRAMS).join(&name);
            self.files.put(&binary, program)?;
            self.files.put(&command, Node::text(include_str!("../../../containers/launcher.sh"), Layer::App))?;
        }
        self.summary.files.push(PackedFile::new(binary.clone(), source)?);
        self.binaries.push(binary);
        self.summary.programs.push(PackedCommand { name, path: command });
        Ok(())
    }
}
