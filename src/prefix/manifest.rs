//! `manifest.json`: what one generation of a prefix holds.

use std::io::ErrorKind::{IsADirectory, NotADirectory, NotFound};
use std::path::Path;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_with::{DefaultOnError, VecSkipError, serde_as};

use super::generated::REVISION;
use super::launcher;
use crate::disk::FileSystem;
use crate::error::{Error, ErrorKind, Result};
use crate::model::{Component, PackageSet, ReleaseVersion, Sha256};
use crate::store::{self, Contents};
use crate::util::yaml;

pub const MANIFEST: &str = "manifest.json";
const FORMAT: u32 = 1;

impl PackageSet {
    pub fn is_id(text: &str) -> bool {
        text.split_once('-').is_some_and(|(cuda, hash)| {
            cuda.parse::<ReleaseVersion>().is_ok() && hash.len() == 12 && hex::decode(hash).is_ok()
        })
    }

    /// The name of the generation that holds these packages: the CUDA version, and a hash of what decides its files.
    pub fn id(&self) -> String {
        let keys = self.packages.iter().map(store::key).join(" ");
        let launcher = if self.has_nvcc_launcher() { launcher::SCRIPT } else { "" };
        let arch = self.arch.iter().join("");
        let sonames = self.supplied_sonames.join(" ");
        format!("{}-{}", self.cuda, Sha256::of(format!("{REVISION} {keys}{launcher}{arch}{sonames}")).short())
    }

    /// Whether both give the same files.
    pub fn is_same(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    version: u32,
    #[serde(flatten)]
    pub package_set: PackageSet,
    #[serde(flatten)]
    pub contents: Contents,
}

/// The fields that tell a manifest written by a newer cudapin from a damaged one.
#[serde_as]
#[derive(Default, Deserialize)]
#[serde(default)]
struct Header {
    #[serde_as(as = "DefaultOnError")]
    version: Option<u64>,
    #[serde_as(as = "DefaultOnError<VecSkipError<_>>")]
    packages: Vec<PackageHeader>,
}

#[serde_as]
#[derive(Deserialize)]
struct PackageHeader {
    component: String,
    #[serde_as(as = "DefaultOnError")]
    #[serde(default)]
    sha256: Option<Sha256>,
    #[serde(default)]
    also: Vec<String>,
}

impl Manifest {
    pub fn new(package_set: PackageSet, contents: Contents) -> Self {
        Self { version: FORMAT, package_set, contents }
    }

    /// For a reader that changes nothing, and so has no use for the reason why a manifest can't be read.
    pub fn read_in(files: &dyn FileSystem, generation: &Path) -> Option<Self> {
        const MAX_BYTES: u64 = 64 << 20;
        serde_json::from_str(&files.text(&generation.join(MANIFEST), MAX_BYTES)?).ok()
    }

    /// `None` if it's missing or damaged. A newer format is an error, so that it's never "repaired".
    pub fn read(generation: &Path) -> Result<Option<Self>> {
        let path = generation.join(MANIFEST);
        let bytes = match fs_err::read(&path) {
            Err(error) if ![NotFound, NotADirectory, IsADirectory].contains(&error.kind()) => {
                return Err(Error::io(error));
            }
            bytes => bytes.unwrap_or_default(),
        };
        let Ok(header) = serde_json::from_slice::<Header>(&bytes) else { return Ok(None) };
        if let Some(version @ 1..) = header.version {
            yaml::check_format(&path, version.try_into().unwrap_or(u32::MAX), FORMAT)?;
        }
        let mut names =
            header.packages.iter().flat_map(|package| [&package.component].into_iter().chain(&package.also));
        if let Some(name) = names.find(|name| Component::by_name(name).is_none()) {
            return Err(Error::new(
                ErrorKind::NewerFormat,
                format!("{} holds {name}, which only a newer cudapin knows", path.display()),
            )
            .hint("Upgrade cudapin. The prefix was left as it is."));
        }
        let has_arch = |set: &PackageSet| set.arch.is_some() || !set.packages.is_empty();
        Ok(serde_json::from_slice::<Self>(&bytes)
            .ok()
            .filter(|manifest| manifest.contents.stays_inside() && has_arch(&manifest.package_set)))
    }

    /// The hashes of a generation's archives, even if a newer cudapin installed it.
    pub fn archive_hashes(generation: &Path) -> Vec<Sha256> {
        let bytes = std::fs::read(generation.join(MANIFEST)).unwrap_or_default();
        let header: Header = serde_json::from_slice(&bytes).unwrap_or_default();
        header.packages.iter().filter_map(|package| package.sha256).collect()
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("plain data") + "\n"
    }

    /// The names at the top of the generation that the prefix links to.
    pub fn top_level(&self) -> Vec<&str> {
        let paths = self.contents.files.keys().chain(self.contents.links.keys());
        paths.filter_map(|path| path.split('/').next()).unique().collect_vec()
    }
}
