//! Saving the lock's archives in one folder, for a machine with no network.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::image::ContentOptions;
use super::image::base::BaseResolver;
use super::image::contents::Contents;
use super::image::packed_cuda::imply_consumers;
use super::pending_lock::{PendingLock, PendingLocks};
use super::{Context, DownloadOptions, LockMode, LockSummary, PerEnvironment, lossy_path};
use crate::disk::{self, Lease, Scratch, Volume};
use crate::error::{Error, ErrorKind, Result};
use crate::fetch::Fetcher;
use crate::image::Packed;
use crate::image::base::BaseSpec;
use crate::model::{Package, Sha256};
use crate::project::{Overrides, Project};

pub struct Options {
    pub folder: PathBuf,
    /// Also pin and save the base of an image with these contents.
    pub image: Option<ContentOptions>,
    pub overrides: Overrides,
    pub mode: LockMode,
    pub downloads: DownloadOptions,
}

#[derive(Serialize)]
pub struct Outcome {
    #[serde(flatten)]
    pub lock: PerEnvironment<LockSummary>,
    #[serde(serialize_with = "lossy_path")]
    pub folder: PathBuf,
    #[serde(skip)]
    pub archives: usize,
    /// How many of the archives weren't in the folder already.
    #[serde(skip)]
    pub new_archives: usize,
    /// The number of a registry base's manifests, configurations and layers.
    #[serde(skip)]
    pub base_files: usize,
}

/// `on_locked` is called for each environment, before the archives are downloaded.
pub fn fetch(
    context: &Context,
    options: &Options,
    on_locked: impl FnMut(&LockSummary) -> Result<()>,
) -> Result<Outcome> {
    let project = context.whole_project()?;
    context.announce(&project);
    let fetcher = context.fetcher(&options.downloads)?;
    let folder = context.process.absolute(&options.folder);
    context.clean_up_on_interrupt();
    let mut base_files = HashSet::new();
    let pending = PendingLocks::update_with(context, &project, &options.overrides, options.mode, |context| {
        let project = context.project()?;
        let Some(contents) = &options.image else {
            return PendingLock::update(context, &project, &options.overrides, options.mode);
        };
        let (pending, files) = lock_and_save_base(context, &project, options, contents, &fetcher, &folder)?;
        base_files.extend(files);
        Ok(pending)
    })?;
    let lock = pending.summaries();
    lock.each().try_for_each(on_locked)?;

    let locks = || pending.each.iter().map(|(_, lock)| lock);
    let mut packages: Vec<&Package> = locks().flat_map(|lock| &lock.environment().packages).collect();
    if options.image.is_some() {
        packages.extend(locks().flat_map(|lock| &lock.file.image).flat_map(|pin| &pin.packages));
    }
    let packages = distinct_archives(packages)?;
    let missing: Vec<&Package> = packages.iter().copied().filter(|package| !is_saved(package, &folder)).collect();
    fetcher.check_available(&missing)?;
    check_free_space(&missing, &folder)?;
    fs_err::create_dir_all(&folder)?;
    disk::remove_abandoned(&folder);
    fetcher
        .for_each(&missing, |package, connections| save(context, &fetcher, package, &folder, connections))
        .map_err(|error| error.hint_if(ErrorKind::NoSpace, "Or give another folder to --to."))?;
    pending.save()?;
    Ok(Outcome { lock, folder, archives: packages.len(), new_archives: missing.len(), base_files: base_files.len() })
}

/// Pins the base for every architecture, and saves a registry base's blobs. Also returns their files' names.
fn lock_and_save_base(
    context: &Context,
    project: &Project,
    options: &Options,
    contents: &ContentOptions,
    fetcher: &Fetcher,
    folder: &Path,
) -> Result<(PendingLock, Vec<String>)> {
    let store = context.store()?;
    let scratch = Scratch::folder_in(folder)?;
    let on_disk = project.read_lock()?;
    let old_pin = on_disk.as_ref().and_then(|saved| saved.file.image.as_ref());
    let contents = Contents::new(context, project, contents, old_pin)?;
    contents.check_base_is_located()?;
    let mut resolver = BaseResolver::new(context, &contents, old_pin, options.mode, &store, fetcher, scratch.path())?;
    let mut overrides = options.overrides.clone();
    imply_consumers(&mut overrides, &contents.to_pack, project, on_disk.as_ref(), &context.process);
    let mut pending = resolver.update_lock(project, on_disk, &overrides)?;
    let _claim = store.claim(&pending.environment().packages);
    let mut files = Vec::new();
    for arch in pending.environment().architectures() {
        // What is packed is built for one architecture.
        let is_for_packed = arch == overrides.arch.unwrap_or_else(|| pending.environment().install_arch());
        let packed = if is_for_packed { contents.packed(arch, &context.process)? } else { Packed::default() };
        resolver.pin(project, &mut pending, arch, &contents.additions(arch)?, &packed)?;
        let blobs = resolver.blobs(arch)?;
        let Some(registry) = &resolver.registry else { continue };
        for (index, blob) in blobs.iter().enumerate() {
            let destination = folder.join(blob.file_name());
            if !blob.matches_file(&destination) {
                let is_manifest = index == 0;
                copy_into_place(&registry.get(blob, is_manifest)?, &destination)?;
            }
        }
        files.extend(blobs.iter().map(|blob| blob.file_name()));
    }
    if let BaseSpec::Local(path) = &contents.base {
        context.reporter().note(format_args!("The base {} is a local one, so copy it over yourself.", path.display()));
    }
    Ok((pending, files))
}

/// One package for each archive. The folder is flat, so two different archives can't share a name.
fn distinct_archives(mut packages: Vec<&Package>) -> Result<Vec<&Package>> {
    packages.sort_by_key(|package| (&package.file, package.sha256));
    packages.dedup_by_key(|package| (&package.file, package.sha256));
    match packages.windows(2).find(|pair| pair[0].file == pair[1].file) {
        Some(pair) => {
            Err(Error::new(ErrorKind::WouldOverwrite, format!("two different archives are named {}", pair[0].file))
                .hint("Lock and fetch each architecture in a project of its own."))
        }
        None => Ok(packages),
    }
}

fn check_free_space(missing: &[&Package], folder: &Path) -> Result<()> {
    let Some(volume) = Volume::of(folder) else { return Ok(()) };
    let downloaded = |package: &&Package| partial_path(package, folder).metadata().map_or(0, |it| it.len());
    let bytes = Package::total_size(missing.iter().copied()).saturating_sub(missing.iter().map(downloaded).sum());
    volume
        .check_free_space(folder, bytes, missing.len() as u64)
        .map_err(|error| error.hint("Free some space, or give another folder to --to."))
}

/// An archive gets its final name only once it's complete and verified.
fn save(context: &Context, fetcher: &Fetcher, package: &Package, folder: &Path, connections: usize) -> Result<()> {
    let partial = partial_path(package, folder);
    let destination = folder.join(&package.file);
    let work = format!("fetching {}", package.file);
    let lease = Lease::acquire(&partial.with_extension("lease"), || fetcher.is_cancelled(), &work, context.reporter())?;
    if lease.is_none() || is_saved(package, folder) {
        return Ok(());
    }
    // A source that is a local folder gives its own file, which must stay there.
    let archive = fetcher.fetch_to_file(package, &partial, connections)?;
    if archive == partial { Ok(fs_err::rename(partial, destination)?) } else { copy_into_place(&archive, &destination) }
}

fn copy_into_place(from: &Path, to: &Path) -> Result<()> {
    let copy = Scratch::name_in(to.parent().unwrap_or(to));
    fs_err::copy(from, copy.path())?;
    Ok(copy.rename_to(to)?)
}

fn is_saved(package: &Package, folder: &Path) -> bool {
    Sha256::of_file(&folder.join(&package.file)).is_ok_and(|found| found == package.sha256)
}

fn partial_path(package: &Package, folder: &Path) -> PathBuf {
    folder.join(format!(".{}.part", package.file))
}
