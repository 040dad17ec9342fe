//! Building a container image from the lock.

pub(super) mod base;
pub(super) mod contents;
mod left_out;
pub(super) mod packed_cuda;

use std::path::PathBuf;

use serde::Serialize;

pub use contents::ContentOptions;

use base::BaseResolver;
use contents::Contents;
use left_out::LeftOut;

use super::pending_lock::PendingLock;
use super::python_environments::PythonEnvironments;
use super::{Context, DownloadOptions, LockMode, LockSummary, lossy_path};
use crate::doctor::packed_code_warnings;
use crate::error::{Error, ErrorKind, Result};
use crate::image::base::{BaseSpec, from_entries};
use crate::image::{Format, Image, Output, PackedSummary, Parts, Remedies, Wrappers};
use crate::model::{Arch, Package, Version};
use crate::prefix::{Installer, Tree};
use crate::project::{LockFile, Overrides};
use crate::store::CheckDepth;

pub struct Options {
    pub output: PathBuf,
    /// `None` goes by the output's name.
    pub format: Option<Format>,
    pub contents: ContentOptions,
    /// The folder to write a wrapper into for each packed program.
    pub wrappers: Option<PathBuf>,
    /// Leave out compilers, headers and tools.
    pub runtime: bool,
    pub overrides: Overrides,
    pub mode: LockMode,
    pub downloads: DownloadOptions,
    pub site_caches: Vec<PathBuf>,
}

#[derive(Serialize)]
pub struct Outcome {
    #[serde(flatten)]
    pub lock: LockSummary,
    pub image: BuiltImage,
}

#[derive(Serialize)]
pub struct BuiltImage {
    #[serde(serialize_with = "lossy_path")]
    pub file: PathBuf,
    pub format: Format,
    pub size: u64,
    pub arch: Arch,
    /// `None` for an overlay whose base wasn't named.
    pub base: Option<String>,
    pub glibc: Option<Version>,
    /// Whether it holds a cudapin that can run the smoke test.
    pub smoke_test: bool,
    pub copied: Vec<Copied>,
    #[serde(skip_serializing_if = "PackedSummary::is_empty")]
    pub packed: PackedSummary,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub wrappers: Vec<PathBuf>,
    pub warnings: Vec<String>,
    /// What `docker load` calls an OCI image.
    #[serde(skip)]
    pub oci_name: String,
    /// The name of the folder that is written beside a recipe.
    #[serde(skip)]
    pub files_folder: String,
}

/// One source of `--copy`, without what was left out of it.
#[derive(Serialize)]
pub struct Copied {
    #[serde(serialize_with = "lossy_path")]
    pub from: PathBuf,
    #[serde(serialize_with = "lossy_path")]
    pub to: PathBuf,
    pub files: usize,
    pub size: u64,
}

/// `on_locked` is called before the packages are downloaded.
pub fn build(
    context: &Context,
    options: &Options,
    on_locked: impl FnOnce(&LockSummary) -> Result<()>,
) -> Result<Outcome> {
    let context = &context.in_one_environment()?;
    let project = context.announced_project()?;
    let store = context.store_with_site_caches(&options.site_caches)?;
    let fetcher = context.fetcher(&options.downloads)?;
    context.clean_up_on_interrupt();
    let output = Output::new(context.process.absolute(&options.output), options.format)?;
    let on_disk = project.read_lock()?;
    let old_base_pin = on_disk.as_ref().and_then(|saved| saved.file.image.as_ref());
    let mut contents = Contents::new(context, &project, &options.contents, old_base_pin)?;
    let mut base_resolver =
        BaseResolver::new(context, &contents, old_base_pin, options.mode, &store, &fetcher, output.scratch())?;
    contents.exclude_output(&project, &output)?;
    let wrappers = options.wrappers.as_ref().map(|folder| Wrappers::new(context.process.absolute(folder), &output));
    let wrappers = wrappers.transpose()?;
    contents.exclude(wrappers.iter().flat_map(Wrappers::generated));
    // An overlay is mounted over someone else's image, so it contains no base and pins none. If the user names the base,
    // it's still read, to check that the overlay will work on it.
    let is_folder = output.format == Format::Folder;
    let has_base = !is_folder && output.format != Format::Overlay;
    let reads_base = has_base || (!is_folder && contents.base_is_named && contents.base != BaseSpec::Default);
    if is_folder {
        contents.check_suits_folder()?;
    }

    // When the lock already has that architecture, --arch selects it and leaves the targets as they are.
    let mut overrides = options.overrides.clone();
    let is_locked = |lock: &LockFile, arch: &Arch| lock.environment.architectures().contains(arch);
    let lock_has_arch = on_disk.as_ref().zip(overrides.arch).is_some_and(|(saved, arch)| is_locked(&saved.file, &arch));
    let selected_arch = if lock_has_arch { overrides.arch.take() } else { None };
    let implied =
        packed_cuda::imply_consumers(&mut overrides, &contents.to_pack, &project, on_disk.as_ref(), &context.process);
    let mut left_out = LeftOut::take_from(&mut overrides, &project, on_disk.as_ref());
    let mut pending = if reads_base {
        contents.check_base_is_located()?;
        base_resolver.update_lock(&project, on_disk, &overrides)?
    } else {
        PendingLock::update_from(context, &project, on_disk, &overrides, options.mode, None)?
    };
    let arch = selected_arch
        .filter(|arch| is_locked(&pending.file, arch))
        .unwrap_or_else(|| pending.environment().install_arch());
    PythonEnvironments::find(context, &project, &context.prefix(&project), pending.environment()).require_present()?;
    let additions = contents.additions(arch)?;
    let mut packed = contents.packed(arch, &context.process)?;
    wrappers.iter().try_for_each(|wrappers| wrappers.check(&packed.summary))?;
    // A release that needs the base's glibc doesn't fit the targets by itself, so then even an overlay's lock records the base.
    let relies_on_base = reads_base && pending.changed && pending.environment().glibc_beyond_targets().is_some();
    if has_base || relies_on_base {
        base_resolver.pin(&project, &mut pending, arch, &additions, &packed)?;
    }
    let summary = pending.summary();
    on_locked(&summary)?;

    // The copy of the lock that goes into the image. Its `image` section is the pin of the base.
    let mut lock = pending.file.clone();
    let advice = project.advice(&context.process, Some(pending.environment()));
    packed_cuda::note_implied_consumers(&implied, &advice, &context.process);
    packed_cuda::adopt_environments(&mut lock.environment, &packed.summary, &project, &advice, &context.process)?;
    if options.runtime || is_folder {
        left_out.add_build_tools(&mut lock.environment, context.reporter());
    }
    let remedies = Remedies { advice, left_out: left_out.remove_from(&mut lock.environment, context.reporter())? };
    if !has_base {
        lock.image = None;
    }
    let package_set = lock.environment.package_set(arch);
    let base_packages = lock.image.iter().flat_map(|pin| &pin.packages).filter(|package| package.arch == arch);
    let packages: Vec<Package> = package_set.packages.iter().chain(base_packages).cloned().collect();
    // Until this is dropped, `cache prune` leaves the packages alone.
    let _claim = store.claim(&packages);
    // Loaded first, so that an unusable base fails before the packages are downloaded.
    let mut base = None;
    if reads_base && contents.base != BaseSpec::Default {
        base = Some(base_resolver.load(arch)?.clone());
    }
    // An image is copied far from the cache and can't be repaired, and hashing takes much less time than packing.
    let installer = Installer { store: &store, fetcher: &fetcher, depth: CheckDepth::Hashes };
    let no_prefix = None;
    let entries = installer.fetch_entries(&packages, no_prefix)?;
    let (cuda_entries, base_entries) = entries.split_at(package_set.packages.len());
    if reads_base && contents.base == BaseSpec::Default {
        base = Some(from_entries(base_entries)?);
    }

    packed.add_bytecode(arch, &store.bytecode_folder(), &context.process)?;

    let oci_manifest = if reads_base { base_resolver.manifest(arch)? } else { None };
    let registry_base =
        base_resolver.registry.as_ref().zip(oci_manifest).map(|(registry, blob)| registry.pinned_name(&blob));
    let recipe_pulls_base = output.format.is_recipe() && registry_base.is_some();
    let parts = Parts {
        base,
        can_remove_from_base: has_base && !recipe_pulls_base,
        cuda: &Tree::new(&package_set, cuda_entries)?,
        locked: &lock.environment,
        base_pin: lock.image.as_ref(),
        lock_text: lock.to_yaml(),
        additions: &additions,
        packed: &packed,
        remedies: &remedies,
        is_folder,
    };
    let mut image = Image::assemble(parts, context.reporter())?;
    image.warnings.extend(packed_code_warnings(image.packed_gpu_code(), &lock.environment, arch));
    image.warnings.extend(contents.unused_by(output.format));
    context.reporter().warn_all(&image.warnings);
    output
        .write(
            &mut image,
            registry_base.as_deref(),
            pending.prepare(&project)?,
            store.block_indexes(),
            context.reporter(),
        )
        .map_err(advise_on_output)?;
    let wrappers = wrappers.map(|wrappers| wrappers.write(&image, context.reporter())).transpose()?;

    let copied = additions.copies.sources.into_iter().map(|source| Copied {
        from: source.name,
        to: source.copy.to,
        files: source.files,
        size: source.size,
    });
    let image = BuiltImage {
        size: output.size()?,
        file: output.path.clone(),
        format: output.format,
        arch,
        base: reads_base.then(|| contents.base.name()),
        oci_name: image.oci_name(),
        files_folder: output.files_name(),
        glibc: image.glibc,
        smoke_test: image.has_cudapin,
        copied: copied.collect(),
        packed: image.packed,
        wrappers: wrappers.unwrap_or_default(),
        warnings: image.warnings,
    };
    Ok(Outcome { lock: summary, image })
}

/// The general hints for these kinds are about the prefix and the cache, which an image isn't written to.
fn advise_on_output(error: Error) -> Error {
    match error.kind {
        ErrorKind::NoSpace => error.without_hints().hint("Free some space there, or give -o a file somewhere else."),
        ErrorKind::PermissionDenied => error.without_hints().hint("Give -o a file in a folder that you can write to."),
        _ => error,
    }
}
