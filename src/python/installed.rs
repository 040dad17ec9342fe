//! One installed package, from a wheel's `.dist-info` folder or conda's record of it. Listing packages reads only
//! folders, because that is quick on a network filesystem; a package's files are read when they're asked for.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use itertools::Itertools;
use serde::Deserialize;

use crate::disk::FileSystem;
use crate::error::{Error, Result};
use crate::model::{Arch, Version};
use crate::util::text;

/// For one package's list of files. TensorFlow's is about 2 MiB.
const MAX_RECORD_BYTES: u64 = 64 << 20;

#[derive(Clone, Debug)]
pub struct Installed {
    /// [Normalised](normalised_name).
    pub name: String,
    /// As written, such as `2.6.0+cu124`.
    pub version: String,
    pub origin: Origin,
    file_system: Arc<dyn FileSystem>,
    /// The first of its records that was too large to read. Clones share it.
    oversized_record: Arc<OnceLock<PathBuf>>,
}

#[derive(Clone, Debug)]
pub enum Origin {
    Wheel {
        dist_info: PathBuf,
    },
    /// `record` is its file in `conda-meta`.
    Conda {
        record: PathBuf,
        build: String,
    },
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CondaRecord {
    depends: Vec<String>,
    subdir: String,
    files: Vec<PathBuf>,
}

/// The part of a conda record that says how each file was installed.
#[derive(Deserialize)]
struct CondaPaths {
    paths_data: CondaPathList,
}

#[derive(Deserialize)]
struct CondaPathList {
    paths: Vec<CondaPath>,
}

#[derive(Deserialize)]
struct CondaPath {
    #[serde(rename = "_path")]
    path: PathBuf,
    prefix_placeholder: Option<String>,
    sha256: Option<String>,
    sha256_in_prefix: Option<String>,
}

/// Python compares names without regard to letter case, or to which of `-`, `_` and `.` separates their words.
pub fn normalised_name(name: &str) -> String {
    name.split(['-', '_', '.']).filter(|word| !word.is_empty()).join("-").to_lowercase()
}

/// The numbers that a version starts with: `2.6.0` of `2.6.0+cu124` or `2.6.0rc1`.
pub fn release_of(version: &str) -> Option<Version> {
    let numbers = version.split(|character: char| !character.is_ascii_digit() && character != '.').next()?;
    numbers.trim_end_matches('.').parse().ok()
}

impl Installed {
    pub(super) fn wheels_in(files: &Arc<dyn FileSystem>, site: &Path) -> Vec<Self> {
        let wheel = |folder: &str| {
            let (name, version) = folder.strip_suffix(".dist-info")?.rsplit_once('-')?;
            let origin = Origin::Wheel { dist_info: site.join(folder) };
            Some(Self {
                name: normalised_name(name),
                version: version.to_owned(),
                origin,
                file_system: Arc::clone(files),
                oversized_record: Arc::default(),
            })
        };
        files.names_in(site).iter().filter_map(|name| wheel(name.to_str()?)).collect()
    }

    pub(super) fn conda_packages_in(files: &Arc<dyn FileSystem>, root: &Path) -> Vec<Self> {
        let records = root.join("conda-meta");
        let package = |file: &str| {
            let (build, version, name) = file.strip_suffix(".json")?.rsplitn(3, '-').collect_tuple()?;
            let origin = Origin::Conda { record: records.join(file), build: build.to_owned() };
            Some(Self {
                name: normalised_name(name),
                version: version.to_owned(),
                origin,
                file_system: Arc::clone(files),
                oversized_record: Arc::default(),
            })
        };
        files.names_in(&records).iter().filter_map(|name| package(name.to_str()?)).collect()
    }

    pub fn release(&self) -> Option<Version> {
        release_of(&self.version)
    }

    /// What it requires, in its own ecosystem's syntax, optional requirements too. Empty if that can't be read.
    pub fn requirements(&self) -> Vec<String> {
        match &self.origin {
            Origin::Wheel { dist_info } => {
                let metadata = self.read_record(&dist_info.join("METADATA"));
                let headers = metadata.lines().take_while(|line| !line.is_empty());
                headers.filter_map(|line| Some(line.strip_prefix("Requires-Dist:")?.trim().to_owned())).collect()
            }
            Origin::Conda { record, .. } => self.read_conda_record(record).depends,
        }
    }

    /// `None` if it runs on any, or doesn't say.
    pub fn arch(&self) -> Option<Arch> {
        let mut all = [Arch::X86_64, Arch::Aarch64].into_iter();
        if let Origin::Conda { record, .. } = &self.origin {
            let subdir = self.read_conda_record(record).subdir;
            return all.find(|arch| arch.conda_subdir() == subdir);
        }
        let tags = self.wheel_tags();
        all.find(|arch| tags.iter().any(|tag| tag.ends_with(&format!("_{arch}"))))
    }

    /// The oldest glibc that a wheel's tags name.
    pub fn glibc(&self) -> Option<Version> {
        let glibc = |tag: &String| tag.split_once("manylinux_")?.1.split('_').take(2).join(".").parse::<Version>().ok();
        self.wheel_tags().iter().filter_map(glibc).min()
    }

    /// Such as `cp311-cp311-manylinux_2_28_x86_64`.
    fn wheel_tags(&self) -> Vec<String> {
        let Origin::Wheel { dist_info } = &self.origin else { return Vec::new() };
        let wheel = self.read_record(&dist_info.join("WHEEL"));
        wheel.lines().filter_map(|line| Some(line.strip_prefix("Tag:")?.trim().to_owned())).collect()
    }

    /// The files that it installed, some of which may have been deleted since. Empty if its record can't be read.
    pub fn files(&self) -> Vec<PathBuf> {
        match &self.origin {
            Origin::Wheel { dist_info } => {
                let record = self.read_record(&dist_info.join("RECORD"));
                // A row is a path, a hash and a size. Only the path can have a comma, and then it's quoted.
                let paths = record.lines().filter_map(|row| row.rsplitn(3, ',').nth(2));
                paths.map(|path| dist_info.with_file_name(path.trim_matches('"'))).collect()
            }
            Origin::Conda { record, .. } => {
                let root = record.ancestors().nth(2).unwrap_or(record);
                self.read_conda_record(record).files.iter().map(|file| root.join(file)).collect()
            }
        }
    }

    /// The files into which conda wrote the environment's path. All of a package's files if its record doesn't say.
    pub fn files_with_prefix(&self) -> Vec<PathBuf> {
        let Origin::Conda { record, .. } = &self.origin else { return Vec::new() };
        let Ok(CondaPaths { paths_data }) = serde_json::from_str(&self.read_record(record)) else {
            return self.files();
        };
        // mamba leaves out the placeholder, but records the hash from before and after.
        let was_edited = |file: &&CondaPath| {
            file.prefix_placeholder.is_some() || file.sha256_in_prefix.is_some() && file.sha256_in_prefix != file.sha256
        };
        let root = record.ancestors().nth(2).unwrap_or(record);
        paths_data.paths.iter().filter(was_edited).map(|file| root.join(&file.path)).collect()
    }

    /// Fails if an earlier answer is incomplete, because a record was too large to read. It reads nothing itself.
    pub fn check_records_were_read(&self) -> Result<()> {
        let Some(path) = self.oversized_record.get() else { return Ok(()) };
        let limit = text::size(MAX_RECORD_BYTES);
        Err(Error::invalid_input(format!("{} is over the limit of {limit} for a package's metadata", path.display()))
            .hint(format!("It may be damaged. Install {} again.", self.name)))
    }

    fn read_record(&self, path: &Path) -> String {
        let bytes = self.file_system.head(path, MAX_RECORD_BYTES + 1).unwrap_or_default();
        if bytes.len() as u64 > MAX_RECORD_BYTES {
            self.oversized_record.get_or_init(|| path.to_owned());
            return String::new();
        }
        text::decode(&bytes)
    }

    fn read_conda_record(&self, path: &Path) -> CondaRecord {
        serde_json::from_str(&self.read_record(path)).unwrap_or_default()
    }
}
