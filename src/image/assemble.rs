//! Putting a base, CUDA and the user's files together.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::additions::{Additions, CudapinBinary};
use super::base::{self, Base, Config};
use super::data::Data;
use super::files::{Files, Kind, Layer, Node};
use super::{CUDAPIN, HOME, PREFIX, Packed, PackedSummary, Remedies};
use crate::activate::is_stubs_folder;
use crate::error::Result;
use crate::model::{Arch, BasePin, Compatibility, Component, LockedEnvironment, Version, is_name_of};
use crate::prefix::{Item, Tree};
use crate::project::{ImageSettings, LOCK_FILE};
use crate::reporter::Reporter;
use crate::util::text;

pub struct Parts<'a> {
    /// `None` for an overlay that is built without `--base`.
    pub base: Option<Base>,
    /// Whether files can be left out of the base. A recipe or an overlay can only add to it.
    pub can_remove_from_base: bool,
    pub cuda: &'a Tree,
    pub locked: &'a LockedEnvironment,
    /// The pinned base, for the bill of materials.
    pub base_pin: Option<&'a BasePin>,
    /// The text of the lock file, which goes into the image.
    pub lock_text: String,
    pub additions: &'a Additions,
    pub packed: &'a Packed,
    pub remedies: &'a Remedies,
    /// For `--format folder`, which has only the packed programs, their libraries and the copies.
    pub is_folder: bool,
}

pub struct Image {
    pub(super) files: Files,
    pub(super) base: Config,
    pub(super) settings: ImageSettings,
    pub(super) locked: LockedEnvironment,
    pub(super) sbom: String,
    pub packed: PackedSummary,
    pub arch: Arch,
    pub glibc: Option<Version>,
    /// Whether cudapin itself is in the image, and with it the smoke test.
    pub has_cudapin: bool,
    pub warnings: Vec<String>,
}

impl Node {
    pub(super) fn of_cuda(item: Item) -> Self {
        match item {
            Item::Stored { path, size, executable } => {
                Self::file(Data::Slice { path, offset: 0, length: size }, executable, Layer::Cuda)
            }
            Item::Bytes(bytes) => Self::text(bytes, Layer::Cuda),
            Item::Symlink(target) => Self::symlink(target, Layer::Cuda),
        }
    }
}

impl Image {
    pub fn assemble(parts: Parts<'_>, reporter: &dyn Reporter) -> Result<Self> {
        let Parts { base, cuda, locked, base_pin, lock_text, additions, packed, remedies, .. } = parts;
        let arch = cuda.manifest.package_set.arch();
        let libc = base.as_ref().map(|base| base::glibc_in(&base.files, arch)).transpose()?;
        let (libc_folder, glibc) = libc.unzip();
        let Base { files, config } = base.unwrap_or_default();
        let settings = additions.settings.clone();
        let mut image = Self {
            files,
            base: config,
            settings,
            locked: locked.clone(),
            sbom: super::sbom::with_packed(locked, base_pin, arch, &packed.summary),
            arch,
            glibc,
            has_cudapin: false,
            packed: PackedSummary::default(),
            warnings: Vec::new(),
        };
        if parts.is_folder {
            image.fill_folder(packed, cuda, lock_text, additions, reporter)?;
            image.check_for_driver()?;
            image.check_packed(packed, None, remedies)?;
            return Ok(image);
        }
        image.check_glibc(additions)?;
        image.remove_earlier_cudapin();
        image.warn_of_other_cuda();
        image.remove_base_drivers(parts.can_remove_from_base);
        if libc_folder.is_some() {
            image.add_mount_points()?;
        }
        for folder in ["/usr/bin", "/usr/local/bin"] {
            image.files.put_if_absent(folder, Node::folder(Layer::Base))?;
        }
        image.add_cuda(cuda, libc_folder.as_deref())?;
        image.add_packed(packed, libc_folder.as_deref(), remedies)?;
        additions.copies.add_to(&mut image.files, reporter)?;
        image.warnings.extend_from_slice(&additions.copies.warnings);
        image.check_packed(packed, libc_folder.as_deref(), remedies)?;
        image.check_copies(packed, libc_folder.as_deref())?;
        image.add_lock_and_cudapin(lock_text, additions)?;
        libc_folder.iter().try_for_each(|folder| image.check_run_command(folder))?;
        Ok(image)
    }

    /// When the base was itself built by cudapin, its files would otherwise stay beside the new ones.
    fn remove_earlier_cudapin(&mut self) {
        let links = self
            .files
            .iter()
            .filter(|(_, node)| matches!(&node.kind, Kind::Symlink(target) if target.starts_with(HOME)));
        for path in links.map(|(path, _)| path.to_owned()).chain([HOME.into()]).collect::<Vec<_>>() {
            self.files.remove(path);
        }
        self.base.env.retain(|_, value| !value.starts_with(PREFIX) || value.contains(':'));
    }

    fn warn_of_other_cuda(&mut self) {
        let is_cuda = |name: &str| Component::of_library(name).is_some();
        let folders = self
            .find_by_name(Layer::Base, is_cuda)
            .iter()
            .filter_map(|path| Some(path.parent()?.display().to_string()))
            .unique()
            .collect_vec();
        if !folders.is_empty() {
            self.warnings.push(format!(
                "The base holds another CUDA, in {}. A program will load that one instead of the locked one if its rpath points there, or if LD_LIBRARY_PATH is overridden.",
                folders.join(", ")
            ));
        }
    }

    /// A driver library in the image could be loaded instead of the host's. Where it can't be removed, this only warns.
    fn remove_base_drivers(&mut self, can_remove: bool) {
        let drivers = self.driver_libraries(Layer::Base);
        let Some(first) = drivers.first().map(|path| path.display()) else { return };
        let count = text::count(drivers.len(), "driver file");
        if can_remove {
            self.warnings
                .push(format!("Left out the base's {count}, such as {first}, which could hide the host's driver."));
            drivers.iter().for_each(|path| self.files.remove(path));
        } else {
            self.warnings.push(format!("The base has {count}, such as {first}, which could hide the host's driver. This format can't leave them out."));
        }
    }

    /// The paths of a layer's files and symlinks whose file name is `wanted`.
    pub(super) fn find_by_name(&self, layer: Layer, wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
        let nodes = self.files.iter().filter(|(_, node)| node.layer == layer && !node.is_folder());
        nodes
            .filter(|(path, _)| path.file_name().and_then(|name| name.to_str()).is_some_and(&wanted))
            .map(|(path, _)| path.to_owned())
            .collect()
    }

    /// Ignores those in a `stubs` folder: they are for linking, and cudapin keeps such folders off the library path.
    pub(super) fn driver_libraries(&self, layer: Layer) -> Vec<PathBuf> {
        let is_driver = |name: &str| {
            ["libcuda", "libnvidia-ml", "libnvidia-ptxjitcompiler", "libnvidia-nvvm"]
                .iter()
                .any(|library| is_name_of(library, name))
        };
        self.find_by_name(layer, is_driver)
            .into_iter()
            .filter(|path| !path.parent().is_some_and(is_stubs_folder))
            .collect()
    }

    /// `libc_folder` is the folder of the base's C library, which its loader always searches. It's `None` without a
    /// base.
    fn add_cuda(&mut self, cuda: &Tree, libc_folder: Option<&Path>) -> Result<()> {
        for (name, item) in cuda.items() {
            self.files.put(Path::new(PREFIX).join(name), Node::of_cuda(item))?;
        }
        // These symlinks let programs find CUDA even when LD_LIBRARY_PATH is overridden. With an unknown base they go
        // into both /usr/lib and /usr/lib64, since every loader searches one of the two.
        let folders = libc_folder.map_or(vec![Path::new("/usr/lib"), Path::new("/usr/lib64")], |folder| vec![folder]);
        let contents = &cuda.manifest.contents;
        let names = contents.files.keys().chain(contents.links.keys()).filter_map(|path| path.strip_prefix("lib/"));
        for name in names.filter(|name| Component::of_library(name).is_some()) {
            folders.iter().try_for_each(|folder| {
                self.files.put(folder.join(name), Node::symlink(format!("{PREFIX}/lib/{name}"), Layer::Cuda))
            })?;
        }
        if libc_folder.is_some() {
            self.files.put_if_absent("/usr/local/cuda", Node::symlink(PREFIX, Layer::Cuda))?;
        }
        Ok(())
    }

    fn add_lock_and_cudapin(&mut self, lock_text: String, additions: &Additions) -> Result<()> {
        self.files.put(format!("{HOME}/{LOCK_FILE}"), Node::text(lock_text, Layer::App))?;
        self.files.put(format!("{HOME}/sbom.cdx.json"), Node::text(format!("{}\n", self.sbom), Layer::App))?;
        let problem = match (&additions.cudapin, &self.glibc) {
            (None, _) => {
                format!("this cudapin is for {}. Give a build for {} with --cudapin FILE", Arch::HOST, self.arch)
            }
            (Some(CudapinBinary { needs_glibc: Some(needs), .. }), Some(has)) if needs > has => format!(
                "this cudapin needs glibc {needs}, and the base has {has}. Give a build that runs on it with --cudapin FILE"
            ),
            (Some(CudapinBinary { data, .. }), _) => {
                self.has_cudapin = true;
                self.files.put(CUDAPIN, Node::file(data.clone(), true, Layer::App))?;
                return self.files.put_if_absent("/usr/local/bin/cudapin", Node::symlink(CUDAPIN, Layer::App));
            }
        };
        let also = if self.locked.compatibility == Compatibility::Forward {
            ", and the forward-compatibility driver is never used"
        } else {
            ""
        };
        self.warnings.push(format!("The smoke test isn't included{also}, because {problem}."));
        Ok(())
    }
}
