//! Which components a project's source needs in order to build. Files are only read: no build tool is run.

mod c;
mod cargo;
mod cmake;
mod condition;
mod files;
mod findings;
mod make;
mod script;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use itertools::Itertools;

use condition::Reach;
use files::{Language, SourceFile};
pub use files::{built_programs, has_source_at_top, is_source_tree};
use findings::{Findings, Reference, Use};

use super::{FileNeed, LibraryUse, Linkage};
use crate::error::Result;
use crate::model::Component;
use crate::process::Process;
use crate::util::text::{decode, size};

/// Larger source files are generated data, whose includes are at the top. A larger build file is skipped.
const BYTES_READ_PER_FILE: u64 = 4 << 20;

/// What a tree asks for. Each component is listed once, with the file that shows the need best.
#[derive(Default)]
pub struct SourceNeeds {
    pub required: Vec<FileNeed>,
    /// Large components that only some configurations of the build use.
    pub optional: Vec<FileNeed>,
    /// One of its crates loads PTX.
    pub ptx: bool,
    /// If `static` is required, the libraries whose static forms are linked. An empty set means all.
    pub static_libraries: BTreeSet<Component>,
}

/// One use of a component, and the file that has it.
struct Evidence<'a> {
    file: &'a SourceFile,
    found: Use,
}

/// For each file or folder that another file pulls in, the surest of the places that do so.
type References = HashMap<Reference, Reach>;

impl SourceNeeds {
    pub fn of(process: &Process, root: &Path) -> Result<Self> {
        let files = files::source_files(process, root)?;
        let own_names: HashSet<&str> = files.iter().map(SourceFile::name).collect();
        let mut evidence = Vec::new();
        let mut references = References::new();
        let mut unavailable = BTreeSet::new();
        for file in &files {
            let path = root.join(&file.path);
            let findings = read(&path, file, &own_names).unwrap_or_else(|error| {
                process.reporter.warn(format_args!("Skipping {}: {error}", process.show(&path)));
                Findings::default()
            });
            for (reference, reach) in findings.references {
                references.entry(reference).and_modify(|surest| *surest = reach.max(*surest)).or_insert(reach);
            }
            for library in findings.unavailable.into_iter().filter(|library| unavailable.insert(library.clone())) {
                let shown = process.show(&path);
                process.reporter.warn(format_args!("{shown} links to {library}, which cudapin doesn't install."));
            }
            evidence.extend(findings.uses.into_iter().map(|found| Evidence { file, found }));
        }
        for Evidence { file, found } in &mut evidence {
            found.reach = found.reach.min(reach_of_file(file, &references));
        }

        let mut needs = Self { ptx: evidence.iter().any(|it| it.found.ptx), ..Self::default() };
        let by_component = evidence.iter().into_group_map_by(|it| it.found.component);
        for (component, uses) in by_component.into_iter().sorted_by_key(|(component, _)| *component) {
            let Some(Evidence { file, found }) = deciding_use(component, &uses) else { continue };
            let need = LibraryUse { component, how: Linkage::Source, names: [found.text.clone()].into() };
            let is_optional = component.is_large() && found.reach != Reach::Always;
            if component == Component::STATIC && !is_optional {
                needs.static_libraries = static_libraries(&uses);
            }
            let list = if is_optional { &mut needs.optional } else { &mut needs.required };
            list.push(FileNeed { file: process.show(&root.join(&file.path)), need });
        }
        Ok(needs)
    }
}

fn read(path: &Path, file: &SourceFile, own_names: &HashSet<&str>) -> io::Result<Findings> {
    let mut bytes = Vec::new();
    File::open(path)?.take(BYTES_READ_PER_FILE + 1).read_to_end(&mut bytes)?;
    let is_build_file = !matches!(file.language, Language::Cuda | Language::C | Language::Rust);
    if is_build_file && bytes.len() as u64 > BYTES_READ_PER_FILE {
        return Err(io::Error::other(format!("it's over the limit of {}", size(BYTES_READ_PER_FILE))));
    }
    let text = &decode(&bytes);
    let mut findings = Findings::default();
    match file.language {
        Language::Cuda => {
            findings.add(Component::NVCC, "CUDA source", Reach::Always);
            c::read(text, own_names, &mut findings);
        }
        Language::C => c::read(text, own_names, &mut findings),
        Language::CMake => cmake::read(text, file.folder(), &mut findings),
        Language::Make => make::read(text, &mut findings),
        Language::Script => script::read(text, &mut findings),
        Language::Rust => cargo::read_source(text, &mut findings),
        Language::CargoManifest => cargo::read_manifest(text, &mut findings)?,
        Language::CargoLock => cargo::read_lock(text, &mut findings)?,
    }
    Ok(findings)
}

/// CMake's static targets bring those of their dependencies, as cuSOLVER's brings cuBLAS's.
fn static_libraries(uses: &[&Evidence]) -> BTreeSet<Component> {
    let named: Option<Vec<Component>> = uses.iter().map(|it| it.found.static_library).collect();
    named.into_iter().flatten().flat_map(|library| library.with_dependencies(None)).collect()
}

/// A file is conditional if every place that pulls it in, or pulls in a folder above it, is conditional.
fn reach_of_file(file: &SourceFile, references: &References) -> Reach {
    let folders = file.folder().ancestors().map(|folder| Reference::Folder(PathBuf::from(folder)));
    let reaches = folders.chain([Reference::File(file.name().to_owned())]).filter_map(|it| references.get(&it));
    // Files are matched by name alone, which is too weak a reason to rule one out.
    reaches.copied().min().unwrap_or(Reach::Always).max(Reach::Sometimes)
}

/// The use that says whether the component is always needed, and that is shown to the user.
///
/// An `#include` proves little about a large component when a build file names it too, because the build may compile that
/// source file only on request. Likewise a Makefile in a subfolder is often a separate build, so the top's comes first.
fn deciding_use<'a>(component: Component, uses: &[&'a Evidence<'a>]) -> Option<&'a Evidence<'a>> {
    let authority = |file: &SourceFile| match file.language {
        Language::Make if file.depth() > 0 => 1,
        Language::Make | Language::CMake | Language::CargoManifest => 2,
        _ => 0,
    };
    uses.iter().copied().min_by_key(|Evidence { file, found }| {
        let authority = if component.is_large() { authority(file) } else { 0 };
        (std::cmp::Reverse((authority, found.reach)), file.depth(), &file.path)
    })
}
