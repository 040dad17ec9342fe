//! `--copy`: which of the user's files go into an image.

mod ignore_files;
mod secrets;

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ignore_files::{IGNORE_FILE, IgnoreFiles};
use secrets::{MAX_KEY_FILE_BYTES, is_likely_secret};

use super::base;
use super::data::Data;
use super::files::{Files, Kind, Layer, Node};
use super::output::is_image_or_recipe;
use super::read::Signature;
use super::wording::first_few;
use crate::error::{Error, Result};
use crate::project::Copy;
use crate::reporter::{Reporter, Silent};
use crate::util::text;

/// How many secrets a warning names.
const MAX_NAMED: usize = 8;

/// What decides whether a file is copied. All its paths are real ones.
pub struct CopyRules {
    pub project: PathBuf,
    /// cudapin's own outputs. Copying a folder skips them, or the image would differ on each run.
    pub generated: Vec<PathBuf>,
    /// The sources on the command line, which are copied even if they look secret. Those in `cudapin.yaml` aren't,
    /// since that file may have come with someone else's repository.
    pub named: Vec<PathBuf>,
}

impl CopyRules {
    fn is_secret(&self, path: &Path, is_folder: bool, start: &[u8]) -> bool {
        !self.named.iter().any(|named| named == path) && is_likely_secret(path, is_folder, start)
    }

    /// Also looks at the folders above a source, as for `~/.ssh/config`.
    fn is_secret_source(&self, source: &Path) -> bool {
        let below_project = |path: &&Path| !self.project.starts_with(path);
        !self.named.iter().any(|named| named == source)
            && source
                .ancestors()
                .take_while(below_project)
                .any(|path| self.is_secret(path, path.is_dir(), &read_start(path)))
    }

    /// From the project's folder if it's inside that, since messages are shorter so.
    fn short_name<'a>(&self, path: &'a Path) -> &'a Path {
        match path.strip_prefix(&self.project) {
            Ok(relative) if relative.as_os_str().is_empty() => Path::new("."),
            Ok(relative) => relative,
            Err(_) => path,
        }
    }
}

/// One source, and what is taken from it.
#[derive(Clone)]
pub struct Source {
    pub copy: Copy,
    /// Its path from the project's folder, or its real path if it's outside.
    pub name: PathBuf,
    pub files: usize,
    pub size: u64,
    left_out: BTreeSet<PathBuf>,
}

#[derive(Default)]
pub struct Copies {
    pub sources: Vec<Source>,
    pub warnings: Vec<String>,
}

impl Copies {
    /// Decides what is copied. `inspect` is given each copied file that may be a program or a library, with its source
    /// and its own path on disk.
    pub fn select(
        copies: &[Copy],
        rules: &CopyRules,
        mut inspect: impl FnMut(&Copy, &Path, &Data) -> Result<()>,
    ) -> Result<Self> {
        let mut selected = Self::default();
        let (mut secrets, mut images) = (BTreeSet::new(), BTreeSet::new());
        for copy in copies {
            let real = copy.from.canonicalize().map_err(|error| unreadable(copy, error))?;
            if rules.is_secret_source(&real) {
                secrets.insert(real);
                continue;
            }
            let is_inside = real.starts_with(&rules.project);
            if !is_inside {
                selected.warnings.push(format!(
                    "Copied {}, which is outside the project. Anyone who has the image can read it.",
                    real.display()
                ));
            }
            let mut ignore_files = IgnoreFiles::below(if is_inside { &rules.project } else { &real });
            let (mut left_out, mut elf_files) = (BTreeSet::new(), BTreeSet::new());
            let mut keep = |path: &Path, is_folder: bool| {
                if rules.generated.iter().any(|generated| generated == path) || ignore_files.ignores(path, is_folder)? {
                    left_out.insert(path.to_owned());
                    return Ok(false);
                }
                let start = read_start(path);
                if rules.is_secret(path, is_folder, &start) {
                    left_out.insert(path.to_owned());
                    secrets.insert(path.to_owned());
                } else if is_image_or_recipe(path, &start) {
                    // Earlier builds pile up beside the output.
                    left_out.insert(path.to_owned());
                    images.insert(path.to_owned());
                } else if start.starts_with(&object::elf::ELFMAG) {
                    elf_files.insert(path.to_owned());
                }
                Ok(!left_out.contains(path))
            };
            // A throwaway tree. It's filled silently, so that skipped files are reported once.
            let (mut files, root) = (Files::default(), Path::new("/copy"));
            add(&mut files, &Copy { to: root.into(), into_folder: false, ..copy.clone() }, &mut keep, &Silent)?;
            for (path, node) in files.iter() {
                let Kind::File(data) = &node.kind else { continue };
                match path.strip_prefix(root).unwrap_or(path) {
                    _ if path == root => inspect(copy, &copy.from, data)?,
                    inside if elf_files.contains(&real.join(inside)) => inspect(copy, &copy.from.join(inside), data)?,
                    _ => {}
                }
            }
            selected.sources.push(Source {
                copy: copy.clone(),
                name: rules.short_name(&real).to_owned(),
                files: files.contents().count(),
                size: files.contents().map(|data| data.len()).sum(),
                left_out,
            });
        }
        selected.warnings.extend(secrets_warning(&secrets, rules));
        if let Some(first) = images.iter().find(|image| !rules.named.contains(image)) {
            selected.warnings.push(format!(
                "Left out other images, such as {}. To copy one, give it a --copy of its own.",
                rules.short_name(first).display()
            ));
        }
        Ok(selected)
    }

    pub(super) fn add_to(&self, files: &mut Files, reporter: &dyn Reporter) -> Result<()> {
        self.sources.iter().try_for_each(|source| {
            add(files, &source.copy, &mut |path, _| Ok(!source.left_out.contains(path)), reporter)
        })
    }
}

/// What the checks need of a file: all of one that may be a key, and the start of any other. It's empty for anything but
/// a regular file, since a pipe would block, and for one that can't be read, which the copy itself reports.
fn read_start(path: &Path) -> Vec<u8> {
    let Some(metadata) = path.symlink_metadata().ok().filter(std::fs::Metadata::is_file) else { return Vec::new() };
    let length = if metadata.len() <= MAX_KEY_FILE_BYTES { metadata.len() } else { Signature::BYTES };
    Data::Slice { path: path.to_owned(), offset: 0, length }.head(length).unwrap_or_default()
}

fn secrets_warning(secrets: &BTreeSet<PathBuf>, rules: &CopyRules) -> Option<String> {
    if secrets.is_empty() {
        return None;
    }
    let names = first_few(secrets.iter().map(|path| rules.short_name(path).display()), MAX_NAMED);
    Some(format!(
        "Left out {}: {names}. To copy one, give it a --copy of its own on the command line. To leave a copied folder's out quietly, list them in {IGNORE_FILE}.",
        text::count(secrets.len(), "likely secret")
    ))
}

fn unreadable(copy: &Copy, error: std::io::Error) -> Error {
    Error::invalid_input(format!("can't copy {}: {error}", copy.from.display()))
        .caused_by(error)
        .hint("In cudapin.yaml, a path is relative to that file.")
}

/// Copies like `cp -r`, except that a folder's contents go directly into the destination unless that ends with a slash.
fn add(files: &mut Files, copy: &Copy, keep: &mut base::Keep<'_>, reporter: &dyn Reporter) -> Result<()> {
    let unreadable = |error| unreadable(copy, error);
    let metadata = copy.from.metadata().map_err(unreadable)?;
    let is_folder = |path: &Path| files.get(path).is_some_and(Node::is_folder);
    let inside = copy.into_folder || !metadata.is_dir() && is_folder(&copy.to);
    let to = if inside { copy.to.join(copy.from.file_name().unwrap_or_default()) } else { copy.to.clone() };
    let to_is_folder = is_folder(&to);
    if metadata.is_dir() {
        if !to_is_folder {
            files.put(&to, Node::folder(Layer::App))?;
        }
        base::add_folder(files, &copy.from.canonicalize().map_err(unreadable)?, &to, Layer::App, keep, reporter)
    } else if to_is_folder {
        Err(Error::usage(format!("{} would replace the image's folder {}", copy.from.display(), to.display())))
    } else if metadata.is_file() {
        let executable = metadata.mode() & 0o100 != 0;
        files.put(to, Node::file(Data::of_file(&copy.from).map_err(unreadable)?, executable, Layer::App))
    } else {
        Err(Error::invalid_input(format!("{} isn't a file or folder", copy.from.display())))
    }
}
