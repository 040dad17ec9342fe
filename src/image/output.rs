//! Writing an image to its file. It's built in a scratch folder and renamed into place, so it's never seen
//! half-written.

use std::io::BufWriter;
use std::path::{Path, PathBuf};

use fs_err::os::unix::fs::OpenOptionsExt;

use super::Image;
use super::data::Data;
use super::files::Layer;
use super::pack::PACK;
use super::read::{Signature, Squashfs};
use super::write::squashfs::BlockReuse;
use super::write::{folder, oci, recipe, sif, squashfs};
use crate::disk::{self, Replacement, Scratch};
use crate::error::{Error, ErrorKind, Result};
use crate::model::named_enum;
use crate::project::Tag;
use crate::reporter::Reporter;

named_enum!(Format, "format", {
    Sif = "sif",
    Oci = "oci",
    Overlay = "overlay",
    Enroot = "enroot",
    Folder = "folder",
    Def = "def",
    Dockerfile = "dockerfile",
});

impl Format {
    fn from_file_name(path: &Path) -> Self {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        match name.rsplit('.').next() {
            Some("tar" | "oci") => Self::Oci,
            Some("sqsh" | "sqfs" | "squashfs") => Self::Overlay,
            Some("def") => Self::Def,
            _ if name.contains("dockerfile") || name.contains("containerfile") => Self::Dockerfile,
            _ => Self::Sif,
        }
    }

    pub fn is_recipe(self) -> bool {
        matches!(self, Self::Def | Self::Dockerfile)
    }
}

pub struct Output {
    pub path: PathBuf,
    pub format: Format,
    /// Beside the output. It also holds a base's unpacked layers.
    scratch: Scratch,
}

impl Output {
    /// Checks that the file can be written before any slow work starts.
    pub fn new(path: PathBuf, format: Option<Format>) -> Result<Self> {
        disk::check_output_symlink(&path, "an image", || is_image(&path) || folder::is_ours(&path))?;
        let path = disk::real_path(&path);
        let format = format.unwrap_or_else(|| Format::from_file_name(&path));
        let is_folder = format == Format::Folder;
        let is_right_kind = is_folder || path.metadata().ok().is_none_or(|metadata| metadata.is_file());
        let folder = match path.parent() {
            Some(folder) if folder.is_dir() && is_right_kind => folder,
            _ => return Err(Error::usage(format!("-o {} isn't a file in a folder that exists", path.display()))),
        };
        if is_folder {
            folder::check_replaceable(&path)?;
        } else if path.metadata().is_ok_and(|metadata| metadata.len() > 0) && !is_image(&path) {
            return Err(Error::new(
                ErrorKind::WouldOverwrite,
                format!("{} already exists, and isn't an image or one of cudapin's recipes", path.display()),
            )
            .hint("Give -o another name, or remove that file."));
        }
        disk::remove_abandoned(folder);
        let output = Self { scratch: Scratch::folder_in(folder)?, path, format };
        if format.is_recipe() {
            let files = output.files_folder();
            if !recipe::is_plain(&output.files_name()) {
                return Err(Error::usage("a recipe's name may have only letters, digits and `._-+`")
                    .hint("The recipe refers to a folder that is named after it, and can't quote that name."));
            }
            if files.symlink_metadata().is_ok() && !files.join(recipe::MARKER).exists() {
                return Err(Error::new(
                    ErrorKind::WouldOverwrite,
                    format!("the recipe's files go in {}, which cudapin didn't make", files.display()),
                )
                .hint("Give -o another name."));
            }
        }
        Ok(output)
    }

    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    pub fn files_name(&self) -> String {
        format!("{}.files", self.path.file_name().unwrap_or_default().to_string_lossy())
    }

    pub fn files_folder(&self) -> PathBuf {
        self.path.with_file_name(self.files_name())
    }

    /// `registry_base` is the base's pinned name, if it has one. `companion`, such as the lock, is committed with the
    /// image. `block_indexes` is the cache's folder that says where earlier images have their compressed blocks.
    pub fn write(
        &self,
        image: &mut Image,
        registry_base: Option<&str>,
        companion: Option<Replacement>,
        block_indexes: PathBuf,
        reporter: &dyn Reporter,
    ) -> Result<()> {
        match self.format {
            Format::Sif | Format::Def => image.add_apptainer_scripts()?,
            Format::Oci | Format::Dockerfile => image.add_oci_files()?,
            Format::Enroot => image.add_oci_files().and_then(|()| image.add_enroot_files())?,
            Format::Overlay => image.add_overlay_scripts()?,
            Format::Folder => return self.write_folder(image, companion),
        }
        let built = self.scratch().join("image");
        let built_files = self.scratch().join("files");
        let recipe = match self.format {
            Format::Def => Some(recipe::definition(&image.files, registry_base, &self.files_name())?),
            Format::Dockerfile => Some(recipe::dockerfile(&image.oci_run_config(), registry_base, &self.files_name())?),
            _ => None,
        };
        let mut reuse = BlockReuse::new(block_indexes, &self.path)?;
        match recipe {
            Some(text) => {
                fs_err::create_dir(&built_files)?;
                recipe::write_files(&image.files, registry_base.is_none(), &built_files)?;
                disk::write(&built, text)?;
            }
            None => self.pack(image, &built, &mut reuse, reporter)?,
        }
        disk::uninterrupted(|| {
            if self.format.is_recipe() {
                // Move the old files into the scratch folder, which is deleted afterwards.
                let _ = std::fs::rename(self.files_folder(), self.scratch().join("old"));
                fs_err::rename(built_files, self.files_folder())?;
            }
            fs_err::rename(built, &self.path)?;
            companion.map_or(Ok(()), Replacement::commit)
        })?;
        if let Some(summary) = reuse.summary() {
            reporter.detail(summary);
            // The image is whole, so a cache that is full or read-only only makes the next build slower.
            if let Err(error) = reuse.save() {
                reporter.note(format_args!("The next build can't reuse this image's blocks: {error}"));
            }
        }
        Ok(())
    }

    fn write_folder(&self, image: &Image, companion: Option<Replacement>) -> Result<()> {
        let built = self.scratch().join("folder");
        folder::write(&image.files, Path::new(PACK), &built)?;
        folder::check_replaceable(&self.path)?;
        Ok(disk::uninterrupted(|| {
            folder::replace(&built, &self.path)?;
            companion.map_or(Ok(()), Replacement::commit)
        })?)
    }

    /// The bytes that were written.
    pub fn size(&self) -> Result<u64> {
        if self.format != Format::Folder {
            return Ok(fs_err::metadata(&self.path)?.len());
        }
        Ok(disk::walk(&self.path).iter().filter(|(_, it)| it.is_file()).map(|(_, metadata)| metadata.len()).sum())
    }

    fn pack(&self, image: &Image, path: &Path, reuse: &mut BlockReuse, reporter: &dyn Reporter) -> Result<()> {
        let mode = if self.format == Format::Sif { 0o777 } else { 0o666 };
        let mut out = BufWriter::with_capacity(
            1 << 20,
            fs_err::OpenOptions::new().write(true).create_new(true).mode(mode).open(path)?,
        );
        match self.format {
            Format::Oci => {
                oci::write(&image.files, image.arch, &image.oci_run_config(), &image.oci_name(), &mut out, reporter)?
            }
            Format::Overlay => {
                squashfs::write(&image.files.only_layers(&[Layer::Cuda, Layer::App]), &mut out, reuse, reporter)
                    .map(drop)?
            }
            Format::Enroot => squashfs::write(&image.files, &mut out, reuse, reporter).map(drop)?,
            _ => {
                let definition = format!(
                    "# Written by cudapin, from the lock in {}. It wasn't built from a recipe.\nBootstrap: scratch\n",
                    super::HOME
                );
                let metadata = image.inspect_metadata(&definition);
                sif::write(
                    &image.files,
                    image.arch,
                    &sif::Objects { definition: &definition, metadata: &metadata, sbom: &image.sbom },
                    &mut out,
                    reuse,
                    reporter,
                )?;
            }
        }
        Ok(disk::close(out.into_inner().map_err(std::io::IntoInnerError::into_error)?)?)
    }
}

fn is_image(path: &Path) -> bool {
    Data::of_file(path).and_then(|data| data.head(Signature::BYTES)).is_ok_and(|start| is_image_or_recipe(path, &start))
}

/// Whether a file is in one of the formats. `start` is its first [`Signature::BYTES`] or more.
pub(super) fn is_image_or_recipe(path: &Path, start: &[u8]) -> bool {
    match Signature::of(start) {
        Some(Signature::Sif) => true,
        Some(Signature::Squashfs) => is_root_or_overlay(path),
        // A tar starts with the name of its first member. skopeo and `docker save` begin with one of these.
        Some(Signature::Tar) => start.starts_with(b"oci-layout\0") || start.starts_with(b"blobs/"),
        Some(Signature::Gzip | Signature::Zstd) | None => start.starts_with(recipe::HEADER.as_bytes()),
    }
}

/// On a cluster, a squashfs is as likely to be a data set.
fn is_root_or_overlay(squashfs: &Path) -> bool {
    let list = || Squashfs::open(Data::of_file(squashfs)?, 0)?.files();
    list().is_ok_and(|files| [super::HOME, super::SCRIPTS, "/etc/rc"].iter().any(|path| files.get(path).is_some()))
}

impl Image {
    /// The tag that `docker load` gives the image. It ignores the output's file name, so that renaming keeps the bytes.
    pub fn oci_name(&self) -> String {
        self.settings.tag.as_ref().map_or_else(|| format!("localhost/cudapin:{}", self.locked.cuda), Tag::to_string)
    }
}
