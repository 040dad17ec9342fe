//! The base that an image starts from: reading it, and pinning it in the lock.

mod default;
mod folder;
mod layers;
mod oci;
mod scripts;
mod sif;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use default::{from_entries, newest_glibc, pin_default};
pub use folder::{Keep, add_folder};
pub use oci::{blobs_of, pick_manifest};

use super::data::Data;
use super::files::Files;
use super::oci_json::InheritedConfig;
use super::read::Squashfs;
use crate::disk;
use crate::error::{Error, ErrorKind, Result};
use crate::fetch::Registry;
use crate::model::{Arch, Blob, Sha256, Version};
use crate::process::Process;
use crate::reporter::Reporter;

pub const DEFAULT: &str = "default";
const DOCKER: &str = "docker://";

#[derive(Clone, PartialEq)]
pub enum BaseSpec {
    /// A small base made from conda-forge's packages.
    Default,
    Docker(String),
    /// An OCI archive, a SIF or a folder.
    Local(PathBuf),
}

impl BaseSpec {
    /// A path is relative to `folder`.
    pub fn parse(text: &str, folder: &Path, process: &Process) -> Result<Self> {
        if let Some(reference) = text.strip_prefix(DOCKER) {
            return Ok(Self::Docker(reference.to_owned()));
        }
        let path = ["oci-archive:", "docker-archive:", "oci:"]
            .iter()
            .find_map(|prefix| text.strip_prefix(prefix))
            .unwrap_or(text);
        // `oci-archive:///a/b` means the path `/a/b`.
        let path = if path.starts_with("//") { &path[1..] } else { path };
        if text.eq_ignore_ascii_case(DEFAULT) {
            return Ok(Self::Default);
        }
        let path = process.resolve(folder, Path::new(path));
        disk::check_reachable(&path).map_err(|error| error.at("can't read the base"))?;
        match path {
            path if path.exists() && !text.is_empty() => Ok(Self::Local(path)),
            _ => Err(Error::invalid_input(format!("the base `{text}` isn't a file or folder that exists"))
                .hint("A base is docker://NAME:TAG, an OCI archive, a SIF, a folder, or `default`.")),
        }
    }

    /// The name that the lock records. For a local base that is only its file name, because a lock holds no paths.
    pub fn name(&self) -> String {
        match self {
            Self::Default => DEFAULT.to_owned(),
            Self::Docker(reference) => format!("{DOCKER}{reference}"),
            Self::Local(path) => format!("local:{}", path.file_name().unwrap_or_default().to_string_lossy()),
        }
    }
}

/// A base's settings for starting a container.
#[derive(Clone, Default)]
pub struct Config {
    pub env: BTreeMap<String, String>,
    pub entrypoint: Vec<String>,
    pub command: Vec<String>,
    pub labels: BTreeMap<String, String>,
    pub inherited: InheritedConfig,
    /// `env` was extracted from the base's Apptainer scripts. They stay in the image, so they needn't be generated.
    pub from_scripts: bool,
}

#[derive(Clone, Default)]
pub struct Base {
    pub files: Files,
    pub config: Config,
}

impl Base {
    /// `scratch` is a folder for the unpacked layers, and must outlive the result.
    pub fn from_registry(
        registry: &Registry<'_>,
        manifest: &Blob,
        arch: Arch,
        scratch: &Path,
        reporter: &dyn Reporter,
    ) -> Result<Self> {
        oci::from_manifest(
            &|blob, is_manifest| Ok(Data::of_file(&registry.get(blob, is_manifest)?)?),
            manifest,
            &Unpacking::new(arch, scratch, reporter),
        )
    }

    pub fn from_path(path: &Path, arch: Arch, scratch: &Path, reporter: &dyn Reporter) -> Result<Self> {
        let loaded = if path.is_dir() && !path.join("oci-layout").is_file() {
            let mut files = Files::default();
            add_folder(&mut files, path, Path::new("/"), super::files::Layer::Base, &mut |_, _| Ok(true), reporter)
                .and_then(|()| scripts::read_config(files))
        } else {
            read_packed(path, &Unpacking::new(arch, scratch, reporter)).map(|(base, _)| base)
        };
        loaded.map_err(|error| error.at(format_args!("the base {}", path.display())))
    }
}

/// How to read a packed image.
#[derive(Clone, Copy)]
pub(super) struct Unpacking<'a> {
    pub arch: Arch,
    pub scratch: &'a Path,
    pub reporter: &'a dyn Reporter,
    /// The image is only to be examined. Its files stay compressed, and it may be for another architecture.
    pub in_place: bool,
    /// The size on disk of the archive that holds the layers, if one does.
    archive_bytes: Option<u64>,
}

impl<'a> Unpacking<'a> {
    pub fn new(arch: Arch, scratch: &'a Path, reporter: &'a dyn Reporter) -> Self {
        Self { arch, scratch, reporter, in_place: false, archive_bytes: None }
    }

    pub fn in_place(self) -> Self {
        Self { in_place: true, ..self }
    }
}

/// Reads a SIF, a squashfs, an archive or a layout folder. Also returns the squashfs, if there is one.
pub(super) fn read_packed(path: &Path, unpacking: &Unpacking<'_>) -> Result<(Base, Option<Arc<Squashfs>>)> {
    if path.is_dir() {
        // Opening a pipe would block.
        let find_file = |name: &str| Data::of_file(&Some(path.join(name)).filter(|file| file.is_file())?).ok();
        return Ok((oci::from_layout(&find_file, unpacking)?, None));
    }
    let data = Data::of_file(path).map_err(|error| Error::from_cause(ErrorKind::InvalidInput, error))?;
    let Some(offset) = sif::squashfs_offset(&data)? else { return Ok((oci::from_archive(path, unpacking)?, None)) };
    let packed = data.len();
    let squashfs = Squashfs::open(data, offset)?;
    let files = if unpacking.in_place { squashfs.files()? } else { sif::unpack(&squashfs, packed, unpacking.scratch)? };
    Ok((scripts::read_config(files)?, Some(squashfs)))
}

/// `None` for a folder, which has no hash.
pub fn digest_of(path: &Path) -> Result<Option<Blob>> {
    let metadata = disk::stat(path)?;
    if !metadata.is_file() {
        return Ok(None);
    }
    Ok(Some(Blob { sha256: Sha256::of_file(path)?, size: metadata.len() }))
}

/// The folder that holds a base's glibc, which its loader always searches, and the version of that glibc.
pub fn glibc_in(files: &Files, arch: Arch) -> Result<(PathBuf, Version)> {
    let folders = super::loader::libc_folders(arch);
    let libc = folders.iter().find_map(|folder| {
        let data = files.data(folder.join("libc.so.6"))?;
        (crate::elf::needs(data.open().ok()?)?.arch == Some(arch)).then_some((files.resolve(folder), data))
    });
    let Some((folder, libc)) = libc else {
        let musl = files
            .iter()
            .any(|(path, _)| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"ld-musl-")));
        let instead = if musl { ": it uses musl, on which NVIDIA's libraries don't load" } else { "" };
        return Err(Error::new(ErrorKind::BadBase, format!("the base has no glibc for {arch}{instead}"))
            .hint("Use a base such as Debian, Ubuntu or Rocky Linux, or --base default."));
    };
    // glibc embeds the banner that it prints when it's run as a program: "... stable release version 2.36."
    let text = String::from_utf8_lossy(&libc.head(64 << 20)?).into_owned();
    let version = text.split("release version ").skip(1).find_map(|rest| {
        let numbers: Vec<&str> = rest.splitn(3, |c: char| !c.is_ascii_digit()).take(2).collect();
        Version::parse_glibc(&numbers.join(".")).ok()
    });
    let version = version.ok_or_else(|| {
        Error::new(ErrorKind::BadBase, "the base's libc.so.6 doesn't state its version").hint("Use another base.")
    })?;
    Ok((folder, version))
}
