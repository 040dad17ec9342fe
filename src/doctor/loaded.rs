//! Describing and checking the files that the loader's model finds, for a program or a Python framework.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::path::Path;

use itertools::Itertools;

use super::{Finding, LibraryLocation};
use crate::disk::ReadSeek;
use crate::elf::{
    self,
    loader::{Found, Object, Route},
};
use crate::inspect::{Library, Resolved, file_name};
use crate::model::{Component, Version};
use crate::toolkit::CudaLibrary;

pub fn locations(resolved: &Resolved<'_>) -> Vec<LibraryLocation> {
    let location = |Library { object, needed_by, .. }| LibraryLocation {
        name: file_name(&object.name).to_owned(),
        path: object.found.as_ref().map(|found| found.path.display().to_string()),
        needed_by: Some(needed_by.path.display().to_string()),
        why: object.found.as_ref().map(|found| found.route.to_string()),
    };
    resolved.cuda_libraries().map(location).collect()
}

pub fn identified(resolved: &Resolved<'_>) -> Vec<CudaLibrary> {
    let files = resolved.loader.system.files();
    resolved.loader.loaded().filter_map(|found| CudaLibrary::identify_in(files, &found.path)).collect()
}

/// Whether the file goes to other machines with the program. Each machine has its own copies of the system's.
pub fn goes_with_program(found: &Found) -> bool {
    !matches!(found.route, Route::Cache | Route::Default | Route::Preload)
}

/// The newest glibc that the files need, apart from the system's.
pub fn glibc_needed<'a>(loaded: impl Iterator<Item = &'a Found>) -> Option<Version> {
    loaded.filter(|found| goes_with_program(found)).filter_map(|found| found.needs.glibc.clone()).max()
}

/// The dependency tree, with only the branches that lead to a CUDA library.
pub fn tree(resolved: &Resolved<'_>) -> Vec<String> {
    let objects = &resolved.loader.objects;
    let ancestors = |library: Library<'_>| std::iter::successors(Some(library.index), |at| objects[*at].parent);
    let shown = resolved.cuda_libraries().flat_map(ancestors).collect();
    let mut lines = Vec::new();
    draw_children(objects, &shown, 0, "", &mut lines);
    lines
}

fn draw_children(objects: &[Object], shown: &BTreeSet<usize>, parent: usize, indent: &str, lines: &mut Vec<String>) {
    let children = shown.iter().copied().filter(|index| objects[*index].parent == Some(parent)).collect_vec();
    for &child in &children {
        let (branch, below) = if Some(&child) == children.last() { ("`- ", "   ") } else { ("|- ", "|  ") };
        let Object { name, by_dlopen, found, .. } = &objects[child];
        let outcome = found
            .as_ref()
            .map_or("not found".to_owned(), |found| format!("{}, through {}", found.path.display(), found.route));
        let how = if *by_dlopen && !name.contains('/') { " (opened by name)" } else { "" };
        lines.push(format!("{indent}{branch}{}{how} => {outcome}", file_name(name)));
        draw_children(objects, shown, child, &format!("{indent}{below}"), lines);
    }
}

/// The component whose prefix is the longest that the name starts with: `cusparseLtInit` isn't cuSPARSE's.
fn owner_of(symbol: &str) -> Option<Component> {
    // NVIDIA writes `cudaMalloc`, never `cuda_malloc`, so a name with `cuda_` isn't one of its functions.
    let name = Some(symbol.trim_start_matches('_').to_lowercase()).filter(|_| !symbol.contains("cuda_"))?;
    let owners = Component::libraries().filter(|component| name.starts_with(component.symbol_prefix()));
    owners.max_by_key(|component| component.symbol_prefix().len())
}

/// Finds functions that a file imports from a CUDA library that is too old to export them.
pub fn check_symbols(resolved: &Resolved<'_>, fix: &str) -> Vec<Finding> {
    type ReadSymbols = for<'a> fn(Box<dyn ReadSeek + 'a>) -> BTreeSet<String>;
    let files = resolved.loader.system.files();
    let symbols = |path: &Path, read: ReadSymbols| files.open(path).map(read).unwrap_or_default();
    let exports = |path: &Path| symbols(path, |file| elf::exports(file));
    let libraries = resolved.cuda_libraries().collect_vec();
    let cuda_files = libraries.iter().filter_map(|library| library.object.found.as_ref());
    let exported_by_cuda = LazyCell::new(|| cuda_files.flat_map(|found| exports(&found.path)).collect::<BTreeSet<_>>());
    // A framework exports a great many symbols, so these are read only for a name that CUDA lacks.
    let exported_by_any =
        LazyCell::new(|| resolved.loader.loaded().flat_map(|found| exports(&found.path)).collect::<BTreeSet<_>>());
    let mut findings = Vec::new();
    for importer in resolved.loader.loaded() {
        let imports = LazyCell::new(|| symbols(&importer.path, |file| elf::imports(file)));
        let linked = libraries
            .iter()
            .filter(|library| importer.needs.libraries.iter().any(|name| name == file_name(&library.object.name)));
        for (component, library) in linked.filter_map(|library| library.component.zip(library.object.found.as_ref())) {
            // The symbol could be in a part of the component that is missing, and that has its own finding.
            if libraries.iter().any(|other| other.component == Some(component) && other.object.found.is_none()) {
                continue;
            }
            let is_missing = |symbol: &&String| {
                owner_of(symbol) == Some(component)
                    && !exported_by_cuda.contains(*symbol)
                    && !exported_by_any.contains(*symbol)
            };
            let Some(symbol) = imports.iter().find(is_missing) else { continue };
            let message = format!(
                "{} needs {symbol}, which {} is too old to have. That library is found through {}.",
                importer.path.display(),
                library.path.display(),
                library.route
            );
            findings.push(Finding::error("symbol-missing", library.path.display(), message, fix));
        }
    }
    findings
}

#[test]
fn a_symbol_belongs_to_the_component_with_the_longest_prefix() {
    let owner = |symbol| owner_of(symbol).map(Component::name);
    assert_eq!(
        ["cusparseLtInit", "cusparseCreate", "__cudaRegisterVar", "cuda_helper"].map(owner),
        [Some("cusparselt"), Some("cusparse"), Some("cudart"), None]
    );
}
