//! Editable installs, whose code is outside the environment.
//!
//! One style lists a folder in a `.pth` file. The other installs an import hook, a module with `editable` in its name,
//! that holds the path of each package as a string.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

use super::relocate::{MAX_TEXT_BYTES, Moves};
use super::tree::{Tree, file_name};
use crate::disk;
use crate::error::Result;
use crate::image::wording::first_few;
use crate::process::Process;
use crate::python::{Environment, has_site_packages_name};
use crate::util::text;

static QUOTED_PATH: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"'(/[^'\n]+)'|"(/[^"\n]+)""#).expect("a valid pattern"));

/// A path that a file in site-packages adds to Python's search.
struct Reference {
    path: PathBuf,
    /// It goes on `sys.path`. Otherwise it's one package or module.
    is_search_folder: bool,
    /// It's written from the file's folder, and so can't be rewritten as the other paths are.
    is_relative: bool,
    named_in: PathBuf,
}

/// Whether a file at the top of site-packages may hold the path of an editable install.
pub fn is_pointer(path: &Path) -> bool {
    let name = file_name(path);
    name.ends_with(".pth") || name.ends_with(".egg-link") || name.contains("editable") && name.ends_with(".py")
}

fn references_in(file: &Path) -> Vec<Reference> {
    let is_pth = file_name(file).ends_with(".pth");
    let reference = |path: &str, is_search_folder| Reference {
        path: path.into(),
        is_search_folder,
        is_relative: false,
        named_in: file.to_owned(),
    };
    let mut references = Vec::new();
    for line in text::read_allowing_nul(file, MAX_TEXT_BYTES).unwrap_or_default().lines() {
        if is_pth && line.starts_with('/') {
            references.push(reference(line.trim_end(), true));
        } else if is_pth && line.starts_with("../") {
            references.push(Reference {
                path: file.with_file_name(line.trim_end()),
                is_relative: true,
                ..reference("", true)
            });
        } else if !line.trim_start().starts_with('#') {
            let quoted = QUOTED_PATH.captures_iter(line).filter_map(|found| found.get(1).or(found.get(2)));
            references.extend(quoted.map(|path| reference(path.as_str(), is_pth)));
        }
    }
    references
}

/// Copies the code into `to`. Returns where it moved, and adds a warning for what won't work.
pub fn add_sources(
    tree: &mut Tree<'_>,
    environment: &Environment,
    to: &Path,
    generated: &[PathBuf],
    warnings: &mut Vec<String>,
    process: &Process,
) -> Result<Vec<(PathBuf, PathBuf)>> {
    let in_sites = environment.site_packages.iter();
    let files = in_sites.flat_map(|site| disk::names_in(site).into_iter().map(|name| site.join(name)));
    let mut found = Vec::new();
    for file in files.filter(|file| is_pointer(file)) {
        if file_name(&file).ends_with("_editable_loader.py") {
            warnings.push(format!(
                "{} belongs to an editable install that meson rebuilds on each import, which an image can't do. Install that package without -e.",
                process.show(&file)
            ));
            continue;
        }
        for reference in references_in(&file).into_iter().filter(|it| tree.place_of(&it.path).is_none()) {
            let sources = sources_of(&reference);
            if reference.is_relative {
                warnings.extend(reference.path.canonicalize().map(|path| format!(
                    "{} names {} by a relative path, so that won't import in the image. Write its whole path there.",
                    process.show(&reference.named_in), path.display())));
            } else if !sources.is_empty() {
                found.push((reference, sources));
            } else if !reference.path.starts_with(&environment.root) {
                warnings.push(format!(
                    "{} names {}, which isn't there, so that editable install won't import. Install it again.",
                    process.show(&reference.named_in),
                    reference.path.display()
                ));
            }
        }
    }

    // The sources keep their places relative to each other, and lose the rest of this machine's path.
    let parents = found.iter().filter_map(|(reference, _)| reference.path.parent());
    let top = parents.reduce(|a, b| a.ancestors().find(|top| b.starts_with(top)).unwrap_or(a)).unwrap_or(to);
    let new_path = |path: &Path| to.join(path.strip_prefix(top).unwrap_or(path));
    let mut added = BTreeSet::new();
    let beside_modules = RefCell::new(Vec::new());
    for (reference, sources) in &found {
        for source in sources.iter().filter(|source| added.insert(*source)) {
            let Ok(real) = source.canonicalize() else { continue };
            // Some sites stack another environment's site-packages under a user's venv.
            let is_whole = !reference.is_search_folder || has_site_packages_name(&real) || real.ends_with("src");
            let wanted = |path: &Path| {
                let in_package = is_whole || path.ancestors().skip(1).take_while(|it| *it != real).any(is_package);
                if generated.iter().any(|own| own == path) || is_clutter(path) {
                    return false;
                }
                let is_wanted = in_package || is_importable(path);
                if !is_wanted && path.parent() != Some(&real) {
                    beside_modules.borrow_mut().push(path.to_owned());
                }
                is_wanted
            };
            tree.add(&real, &new_path(source), &wanted)?;
        }
    }
    if let Some(first) = beside_modules.into_inner().first() {
        warnings.push(format!(
            "Left out the data beside an editable install's modules, such as {}, where a folder has no __init__.py. If the code reads that, add an __init__.py there.",
            process.show(first)
        ));
    }
    if !added.is_empty() {
        let shown = first_few(added.iter().map(|source| process.show(source)), 3);
        process.reporter.note(format_args!("Packing the modules of editable installs, from {shown}."));
    }
    Ok(found.iter().map(|(reference, _)| (reference.path.clone(), new_path(&reference.path))).collect())
}

/// The moves to apply to the files that [`is_pointer`] accepts.
pub fn with_sources(moves: &Moves, sources: &[(PathBuf, PathBuf)]) -> Moves {
    let mut moves = moves.clone();
    sources.iter().for_each(|(old, new)| moves.add(old, new));
    moves
}

/// The files and folders that a reference stands for. Empty if they are gone.
fn sources_of(reference: &Reference) -> Vec<PathBuf> {
    let path = &reference.path;
    let folder = path.parent().unwrap_or(path);
    if path.exists() {
        return vec![if path.ends_with("__init__.py") { folder } else { path }.to_owned()];
    }
    // setuptools names a single module without its ending.
    let start = format!("{}.", file_name(path));
    let beside = disk::names_in(folder).into_iter().map(|name| folder.join(name));
    beside.filter(|file| file_name(file).starts_with(&start) && is_module(file)).collect()
}

fn is_module(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == "py" || ending == "so")
}

/// Whether everything in the folder belongs to a package, data included.
fn is_package(folder: &Path) -> bool {
    folder.join("__init__.py").is_file()
        || folder.extension().is_some_and(|ending| ending == "egg-info" || ending == "dist-info")
}

/// Hidden files such as `.git` and `.env`, and folders that tools mark as their own.
fn is_clutter(path: &Path) -> bool {
    let is_hidden = file_name(path).starts_with('.') && !path.ends_with(".libs");
    is_hidden || ["pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"].iter().any(|marker| path.join(marker).exists())
}

/// A folder on `sys.path` is often a whole project, with its data and results. Only what Python can import is taken.
fn is_importable(path: &Path) -> bool {
    if !path.is_dir() {
        return is_module(path);
    }
    let is_identifier = file_name(path).chars().all(|character| character.is_alphanumeric() || character == '_');
    let has_code = || {
        let inside = disk::names_in(path).into_iter().map(|name| path.join(name));
        inside.filter(|inner| !(inner.is_symlink() && inner.is_dir())).any(|it| !is_clutter(&it) && is_importable(&it))
    };
    is_package(path) || is_identifier && has_code()
}
