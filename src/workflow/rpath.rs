//! Putting the prefix on the RPATH of the user's programs, so that they need no variables.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::Serialize;

use super::Context;
use super::context::require_undamaged;
use super::python_environments::PythonEnvironments;
use crate::activate::{check_searchable, is_stubs_folder};
use crate::disk::{self, Replacement};
use crate::elf::{self, Patch};
use crate::error::{Error, Result};
use crate::host::HostSystem;
use crate::inspect::{self, Resolved, Scan};
use crate::model::{Arch, Component};
use crate::prefix::{Prefix, State};
use crate::process::Process;
use crate::project::{Advice, Project};
use crate::python::Environment;
use crate::toolkit::Toolkit;
use crate::util::text;

const USE_RUN: &str = "`cudapin run` starts any program.";

pub struct Options {
    /// Programs and libraries, or folders to search for them.
    pub paths: Vec<PathBuf>,
    /// Write the path relative to `$ORIGIN`.
    pub relative: bool,
}

#[derive(Serialize)]
pub struct Outcome {
    pub files: Vec<Edit>,
}

#[derive(Serialize)]
pub struct Edit {
    /// As the user would type it.
    pub file: String,
    pub rpath: Vec<String>,
    pub changed: bool,
    #[serde(skip)]
    path: PathBuf,
    #[serde(skip)]
    patches: Vec<Patch>,
}

/// The CUDA that the files will point to.
struct Cuda {
    root: PathBuf,
    /// The new entries of the rpath.
    folders: Vec<PathBuf>,
    arch: Arch,
    has_forward_driver: bool,
    /// Set if cudapin didn't install it.
    toolkit: Option<Toolkit>,
}

impl Cuda {
    fn in_prefix(context: &Context, project: &Project, prefix: &Prefix) -> Result<Self> {
        let root = prefix.path().to_owned();
        if prefix.state() == State::Foreign {
            let toolkit = super::toolkit::open_and_report(context, project, &root)?.0.toolkit;
            let (folders, arch) = (toolkit.layout.search_folders(), toolkit.arch.unwrap_or(Arch::HOST));
            return Ok(Self { root, folders, arch, has_forward_driver: false, toolkit: Some(toolkit) });
        }
        let package_set = require_undamaged(&context.process, prefix)?.manifest.package_set;
        let mut folders = Vec::new();
        // A lock that can't be read is reported by the commands that need one.
        if let Ok(Some(locked)) = project.locked_environment() {
            let python = PythonEnvironments::find(context, project, prefix, &locked);
            python.require_present()?;
            folders = python.folders(&package_set).libraries;
        }
        // The prefix's `lib` is a symlink into the current generation, so the file keeps working after an upgrade.
        folders.push(root.join("lib"));
        let has_forward_driver = package_set.has(Component::COMPAT);
        Ok(Self { root, folders, arch: package_set.arch(), has_forward_driver, toolkit: None })
    }

    fn is_in_toolkit(&self, file: &Path) -> bool {
        self.toolkit.as_ref().is_some_and(|toolkit| toolkit.contains(file))
    }

    fn has_library_file(&self, file: &Path) -> bool {
        match &self.toolkit {
            Some(toolkit) => toolkit.has_library_file(file),
            None => file.canonicalize().is_ok_and(|file| {
                let mut places = self.folders.iter().chain([&self.root]).filter_map(|place| place.canonicalize().ok());
                places.any(|place| file.starts_with(place))
            }),
        }
    }

    /// The rpath entry for one of `folders`, in a file whose folder is `origin`.
    fn entry(&self, folder: &Path, origin: &Path, relative: bool) -> Result<PathBuf> {
        if !relative {
            return check_searchable(folder).map(|()| folder.to_owned());
        }
        // Only the root is resolved, because the symlinks inside it must go on being followed.
        let real = match folder.strip_prefix(&self.root) {
            Ok(inside) => self.root.canonicalize()?.join(inside),
            Err(_) => folder.canonicalize()?,
        };
        let from_origin = disk::relative(origin, &real);
        check_searchable(&from_origin)?;
        Ok(Path::new("$ORIGIN").join(from_origin))
    }
}

/// `on_edited` is called after each file, so that an error on a later one still shows what was changed.
pub fn set_rpath(
    context: &Context,
    options: &Options,
    mut on_edited: impl FnMut(&Edit) -> Result<()>,
) -> Result<Outcome> {
    let context = &context.in_one_environment()?;
    let process = &context.process;
    let project = context.project()?;
    let prefix = context.prefix(&project);
    let mut files: Vec<PathBuf> = Vec::new();
    let cuda = Cuda::in_prefix(context, &project, &prefix)?;
    for path in &options.paths {
        files.extend(files_at(process, &process.absolute(path), &cuda)?);
    }
    if cuda.folders.is_empty() {
        context.reporter().note("No file was changed: its libraries are in a system folder, which needs no rpath.");
        return Ok(Outcome { files: Vec::new() });
    }
    // Every file is checked before any is changed.
    let plan = |path| plan_edit(process, path, &cuda, options.relative);
    let edits: Vec<Edit> = files.into_iter().unique().map(plan).try_collect()?;

    context.clean_up_on_interrupt();
    for edit in &edits {
        if edit.changed {
            apply(edit)
                .map_err(|error| Error::io(error).hint("Copy the file to a folder of yours, or use `cudapin run`."))?;
        }
        on_edited(edit)?;
    }
    if cuda.has_forward_driver {
        context.reporter().warn(
            "An rpath can't choose a driver for each machine, so on the old ones start the program with `cudapin run`.",
        );
    }
    if cuda.arch == Arch::HOST {
        let advice = context.advice(&project);
        let warnings = edits.iter().flat_map(|edit| libraries_not_from_prefix(process, &edit.path, &cuda, &advice));
        context.reporter().warn_all(warnings.unique());
    }
    Ok(Outcome { files: edits })
}

/// The file itself, or the files in a folder that use CUDA.
fn files_at(process: &Process, path: &Path, cuda: &Cuda) -> Result<Vec<PathBuf>> {
    disk::stat(path)?;
    let real = fs_err::canonicalize(path)?;
    // A venv's `python` is a symlink that leads out of it, so both paths are checked.
    let environment = [path, &real].into_iter().filter_map(Environment::around).find(has_own_cuda);
    if let Some(environment) = environment.filter(|_| !cuda.is_in_toolkit(&real)) {
        let root = process.show(&environment.root);
        let message = format!(
            "nothing was changed: the Python environment {root} has its own CUDA, and an rpath would make its packages load the prefix's"
        );
        let install = format!("install --for {}", text::shell_word(&root));
        return Err(Error::invalid_input(message).hint(format!(
            "`{}` adds only what it lacks, and `cudapin run` then starts its programs.",
            process.advise(&install)
        )));
    }
    if !real.is_dir() {
        return Ok(vec![real]);
    }
    let mut files = inspect::files_under(&real);
    // A toolkit below the folder is passed over, as a prefix is.
    files.retain(|file| cuda.is_in_toolkit(&real) || !cuda.is_in_toolkit(file));
    let folders = files.iter().flat_map(|file| file.ancestors().skip(1).take_while(|folder| *folder != real)).unique();
    let environments = folders.filter_map(Environment::at).filter(has_own_cuda).map(|it| it.root).collect_vec();
    files.retain(|file| !environments.iter().any(|root| file.starts_with(root)));
    files.retain(|file| Scan::of(file).is_ok_and(|scan| !scan.uses.is_empty()));
    if files.is_empty() {
        return Err(Error::invalid_input(format!("nothing in the folder {} loads a CUDA library", path.display()))
            .hint("A program whose cudart is linked in needs no rpath, unless it also uses cuBLAS or the like."));
    }
    Ok(files)
}

fn has_own_cuda(environment: &Environment) -> bool {
    let folders = environment.own_cuda().folders;
    !folders.libraries.is_empty() || folders.conda_lib.is_some()
}

/// The new RPATH has the prefix first, then the file's other entries.
fn plan_edit(process: &Process, path: PathBuf, cuda: &Cuda, relative: bool) -> Result<Edit> {
    let arch = cuda.arch;
    let file = process.show(&path);
    let needs = elf::needs_of(&path).ok_or_else(|| inspect::not_a_program(&path).hint(USE_RUN))?;
    let refuse = |why: &str| Error::invalid_input(format!("{file} wasn't changed: {why}"));
    let is_in_a_prefix = path.ancestors().any(|folder| folder.join(crate::prefix::MARKER).exists());
    if is_in_a_prefix || inspect::is_nvidia_file(&path) {
        return Err(
            refuse("it is part of CUDA, and NVIDIA's licence doesn't allow that").hint("Give your own program.")
        );
    }
    if cuda.is_in_toolkit(&path) {
        return Err(refuse("it is inside the toolkit, which cudapin never changes")
            .hint("Copy it out first, or use `cudapin run`."));
    }
    if needs.arch != Some(arch) {
        return Err(refuse(&format!("it isn't for {arch}, as the prefix is")));
    }

    let origin = path.parent().unwrap_or(&path);
    let new_entries: Vec<PathBuf> =
        cuda.folders.iter().map(|folder| cuda.entry(folder, origin, relative)).try_collect()?;
    let real_folders = cuda.folders.iter().filter_map(|folder| folder.canonicalize().ok()).collect_vec();
    let leads_to_prefix = |entry: &Path| {
        let after_origin = entry.strip_prefix("$ORIGIN").or(entry.strip_prefix("${ORIGIN}"));
        let expanded = after_origin.map_or(entry.to_owned(), |rest| origin.join(rest));
        expanded.is_absolute() && expanded.canonicalize().is_ok_and(|real| real_folders.contains(&real))
    };
    let mut rpath = Vec::new();
    let patches = elf::set_rpath(fs_err::File::open(&path)?, |old_entries| {
        let mut entries = new_entries.iter().map(PathBuf::as_path).collect_vec();
        for entry in old_entries.iter().map(|entry| Path::new(OsStr::from_bytes(entry))) {
            if is_stubs_folder(entry) {
                let entry = entry.display();
                process
                    .reporter
                    .note(format_args!("Leaving {entry} out of {file}: a stub there would hide the driver."));
            } else if !entry.as_os_str().is_empty()
                && !new_entries.iter().any(|new| new == entry)
                && !leads_to_prefix(entry)
            {
                entries.push(entry);
            }
        }
        rpath = entries.iter().map(|entry| entry.display().to_string()).collect();
        entries.iter().map(|entry| entry.as_os_str().as_bytes().to_vec()).collect()
    });
    let patches = patches.map_err(|why| refuse(why).hint(USE_RUN))?;
    Ok(Edit { file, rpath, changed: !patches.is_empty(), path, patches })
}

/// Patches a copy and renames it, so that a running program and other hard links keep the old file.
fn apply(edit: &Edit) -> std::io::Result<()> {
    let copy = Replacement::prepare_with(&edit.path, |copy| {
        std::io::copy(fs_err::File::open(&edit.path)?.file_mut(), copy)?;
        edit.patches.iter().try_for_each(|Patch(offset, bytes)| copy.write_all_at(bytes, *offset))
    });
    copy?.commit()
}

/// A warning for each CUDA library that the file, started with no variables, still wouldn't load from the prefix.
fn libraries_not_from_prefix(process: &Process, path: &Path, cuda: &Cuda, advice: &Advice) -> Vec<String> {
    let system = HostSystem::new(&Process::default());
    let Some(resolved) = Resolved::new(&system, path) else { return Vec::new() };
    let libraries = resolved.cuda_libraries().filter(|library| {
        library.component.is_some()
            && !library.object.found.as_ref().is_some_and(|found| cuda.has_library_file(&found.path))
    });
    let warnings = libraries.map(|library| {
        let needed_by = process.show(&library.needed_by.path);
        let name = &library.object.name;
        if !cuda.folders.iter().any(|folder| folder.join(name).exists()) {
            format!("{needed_by} needs {name}, which the prefix lacks. {}.", advice.add_program(path, name))
        } else if inspect::is_nvidia_file(&library.needed_by.path) {
            format!("{needed_by} won't find the prefix's {name} by itself. Use `cudapin run`.")
        } else {
            format!("{needed_by} has a search path of its own for {name}. Run `cudapin rpath` on it too.")
        }
    });
    warnings.collect()
}
