//! Checking that what was packed will load in the finished image.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use super::Packed;
use super::environment::Details;
use super::tree::file_name;
use crate::elf::loader::{Loader, System};
use crate::error::{Error, ErrorKind, Result};
use crate::image::Image;
use crate::image::startup::{Obstacle, StartCheck};
use crate::model::Component;
use crate::project::Advice;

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
    /// A program or an interpreter that can't start is an error. An environment's other files get a warning, since many
    /// packages have modules for libraries that few machines have.
    pub(in crate::image) fn check_packed(
        &mut self,
        packed: &Packed,
        libc_folder: Option<&Path>,
        advice: &Advice,
    ) -> Result<()> {
        let check = StartCheck::new(self, libc_folder);
        let interpreters = packed.summary.environments.iter().filter_map(|it| it.interpreter.as_ref());
        for path in packed.binaries.iter().chain(interpreters) {
            if let Some((file, obstacle)) = check.obstacles_to(path).into_iter().next() {
                let kind =
                    if matches!(obstacle, Obstacle::Missing(_)) { ErrorKind::InvalidInput } else { ErrorKind::BadBase };
                let message = format!("{} wouldn't start in the image: {}", file_name(path), obstacle.of(&file, path));
                return Err(Error::new(kind, message).hint(remedy(&obstacle, advice)));
            }
        }
        let mut warnings = Vec::new();
        for (environment, details) in packed.summary.environments.iter().zip(&packed.environments) {
            let affected = self.obstacles_in(&check, details, environment.interpreter.as_deref());
            for (obstacle, files) in affected.iter().take(MAX_WARNINGS) {
                let others = match files.len() {
                    1 => String::new(),
                    count => format!(" and {} more", count - 1),
                };
                let (first, remedy) = (files[0].display(), remedy(obstacle, advice));
                warnings.push(format!("{first}{others} won't load, for want of {obstacle}. If you use that: {remedy}"));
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

fn remedy(obstacle: &Obstacle, advice: &Advice) -> String {
    match obstacle {
        Obstacle::Missing(name) => match Component::of_library(name) {
            Some(component) => format!(
                "{} to put it in the lock, which is where CUDA's libraries come from. Its major version must match.",
                advice.add(&[component.requested_as()])
            ),
            None => "Load its module or put its folder on LD_LIBRARY_PATH, so that it's found here, and pack again."
                .to_owned(),
        },
        Obstacle::Glibc { .. } => "Use a newer --base, or build it on an older system.".to_owned(),
        Obstacle::SymbolVersion { .. } => {
            "Put a newer copy's folder on LD_LIBRARY_PATH and pack again, or use a newer --base.".to_owned()
        }
    }
}
