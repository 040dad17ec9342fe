//! Checking that what was packed will load in the finished image.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use super::environment::Details;
use super::tree::file_name;
use super::{LAUNCHED_PROGRAMS, PROGRAM_LIBRARIES, Packed, is_glibc_library};
use crate::elf::GpuCode;
use crate::elf::loader::{Loader, System};
use crate::error::{Error, ErrorKind, Result};
use crate::image::Image;
use crate::image::startup::{Obstacle, StartCheck};
use crate::image::wording::files_need;
use crate::model::{Component, LockedEnvironment};
use crate::project::Advice;
use crate::python::EnvironmentKind;

/// More than this many warnings about optional modules would bury the others.
const MAX_WARNINGS: usize = 8;

/// Simulates loading one of an environment's files. A library is opened by the interpreter, whose RPATH then applies to
/// it. Also returns the file's index among the loaded objects.
pub fn load<'a>(system: &'a dyn System, path: &Path, interpreter: Option<&Path>) -> Option<(Loader<'a>, usize)> {
    let is_library = system.needs(path)?.interpreter.is_none() || file_name(path).contains(".so");
    match interpreter.filter(|_| is_library) {
        Some(interpreter) => {
            let mut loader = Loader::start(system, interpreter, &[])?;
            let index = loader.open(path.to_str()?, 0);
            Some((loader, index))
        }
        None => Some((Loader::start(system, path, &[])?, 0)),
    }
}

impl Image {
    /// The name and GPU code of each packed program or library that has any, and belongs to no environment's package.
    pub fn packed_gpu_code(&self) -> Vec<(String, GpuCode)> {
        let read =
            |path: &Path| Some((file_name(path).into_owned(), GpuCode::read(self.files.data(path)?.open().ok()?)));
        self.packed.files.iter().filter_map(|file| read(&file.path)).filter(|(_, code)| !code.is_empty()).collect()
    }

    /// A program or an interpreter that can't start is an error. An environment's other files get a warning, since many
    /// packages have modules for libraries that few machines have.
    pub(in crate::image) fn check_packed(
        &mut self,
        packed: &Packed,
        libc_folder: Option<&Path>,
        remedies: &Remedies,
    ) -> Result<()> {
        let check = StartCheck::new(self, libc_folder);
        let through_launcher = StartCheck::with_library_path(self, libc_folder, PROGRAM_LIBRARIES);
        let interpreters = packed.summary.environments.iter().filter_map(|it| it.interpreter.as_ref());
        for path in packed.binaries.iter().chain(interpreters) {
            let check = if path.starts_with(LAUNCHED_PROGRAMS) { &through_launcher } else { &check };
            if let Some((file, obstacle)) = check.obstacles_to(path).into_iter().next() {
                let kind =
                    if matches!(obstacle, Obstacle::Missing(_)) { ErrorKind::InvalidInput } else { ErrorKind::BadBase };
                let message = format!("{} wouldn't start in the image: {}", file_name(path), obstacle.of(&file, path));
                return Err(Error::new(kind, message).hint(remedies.of(&obstacle, &self.locked)));
            }
        }
        let mut warnings = Vec::new();
        for (environment, details) in packed.summary.environments.iter().zip(&packed.environments) {
            let affected = self.obstacles_in(&check, details, environment.interpreter.as_deref());
            for (obstacle, files) in affected.iter().take(MAX_WARNINGS) {
                warnings.push(format!(
                    "{} {obstacle}, which the image lacks. That matters only if you use it. {}",
                    files_need(files),
                    remedies.of(obstacle, &self.locked)
                ));
            }
            // conda's packages bring scripts that few people run, such as OpenSSL's in Perl.
            if environment.source.kind == EnvironmentKind::Venv {
                warnings.extend(environment.commands.iter().filter_map(|command| {
                    let interpreter = self.interpreter_of(&command.path).filter(|it| !self.has_command(it))?;
                    Some(format!(
                        "{} won't start, because the image has no {interpreter}. Add that with --pack.",
                        command.name
                    ))
                }));
            }
            if affected.len() > MAX_WARNINGS {
                let (root, count) = (environment.path.display(), affected.len() - MAX_WARNINGS);
                warnings.push(format!("Other files in {root} lack {count} more libraries."));
            }
        }
        self.warnings.extend(warnings);
        Ok(())
    }

    /// Each obstacle, with the environment's files that it stops.
    fn obstacles_in<'a>(
        &self,
        check: &StartCheck<'_>,
        details: &'a Details,
        interpreter: Option<&Path>,
    ) -> BTreeMap<Obstacle, Vec<&'a PathBuf>> {
        // A package often loads another's library first, as torchvision does by importing torch.
        let inside = details.folders.iter().flat_map(|folder| self.files.under(folder));
        let own_names: HashSet<_> = inside.map(|(path, _)| file_name(path)).filter(|it| it.contains(".so")).collect();
        let mut affected = BTreeMap::<_, Vec<_>>::new();
        for path in &details.binaries {
            let Some((loader, _)) = load(check.system(), path, interpreter) else { continue };
            for (_, obstacle) in check.obstacles_in(&loader) {
                if !matches!(&obstacle, Obstacle::Missing(name) if own_names.contains(name.as_str())) {
                    affected.entry(obstacle).or_default().push(path);
                }
            }
        }
        affected.values_mut().for_each(Vec::dedup);
        affected
    }
}

/// Words the ways to get what an image lacks.
pub struct Remedies {
    pub advice: Advice,
    /// The components that the project's lock has and the image doesn't.
    pub left_out: BTreeSet<Component>,
}

impl Remedies {
    /// A sentence with no full stop.
    pub(super) fn add(&self, component: Component) -> String {
        if self.left_out.contains(&component) {
            format!("Don't leave {component} out with --without or --runtime")
        } else {
            self.advice.add(&[component.requested_as()])
        }
    }

    fn of(&self, obstacle: &Obstacle, locked: &LockedEnvironment) -> String {
        let text = match obstacle {
            Obstacle::Missing(name) => match Component::of_library(name) {
                Some(component) if locked.packages.iter().any(|it| it.components().any(|own| own == component)) => {
                    return format!(
                        "The lock's {component}, of CUDA {}, is another major version. Rebuild it under `cudapin run`, or give it to --for, which chooses the release that it needs.",
                        locked.cuda
                    );
                }
                Some(component) => {
                    let add = self.add(component);
                    return format!("CUDA's libraries come from the lock, whose major version must match. {add}.");
                }
                None if is_glibc_library(name) => "Use a --base that has all of glibc.",
                None => {
                    "Load its module or put its folder on LD_LIBRARY_PATH, so that it's found here, and pack again."
                }
            },
            Obstacle::Glibc { .. } => "Use a newer --base, or build it on an older system.",
            Obstacle::SymbolVersion { .. } => {
                "Put a newer copy's folder on LD_LIBRARY_PATH and pack again, or use a newer --base."
            }
        };
        text.to_owned()
    }
}
