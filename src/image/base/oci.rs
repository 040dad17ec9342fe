//! Reading OCI and Docker images: from a registry, an archive or a layout folder.
//!
//! The structs here hold only the fields that cudapin uses. `oci-spec`'s types would refuse a whole document for lack
//! of one that it doesn't use, such as `schemaVersion`, `mediaType` or `rootfs`.

use std::collections::BTreeMap;
use std::path::Path;

use itertools::Itertools;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_with::{DefaultOnError, serde_as};

use super::layers::{self, Budget, Member};
use super::{Base, Config, Unpacking};
use crate::error::{Error, ErrorKind, Result};
use crate::image::data::Data;
use crate::image::files::Files;
use crate::image::oci_json::{DockerArchiveImage, RunConfig};
use crate::image::read::{Signature, check_count};
use crate::model::{Arch, Blob, Sha256};
use crate::util::text;

const MAX_JSON_BYTES: u64 = 16 << 20;
const MAX_INDEX_DEPTH: usize = 4;
/// Docker allows 127.
const MAX_LAYERS: usize = 256;

/// Returns a blob's verified bytes. The flag is true for a manifest, which a registry serves from another path.
type GetBlob<'a> = &'a dyn Fn(&Blob, bool) -> Result<Data>;

#[derive(Deserialize)]
struct Index {
    /// `None` when the document turns out to be a manifest.
    manifests: Option<Vec<Descriptor>>,
}

#[derive(Deserialize)]
struct Manifest {
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

#[serde_as]
#[derive(Default, Deserialize)]
#[serde(default)]
struct Descriptor {
    digest: Option<String>,
    #[serde_as(as = "DefaultOnError")]
    size: Option<u64>,
    #[serde_as(as = "DefaultOnError")]
    platform: Platform,
}

#[derive(Default, Deserialize)]
struct Platform {
    architecture: Option<String>,
    os: Option<String>,
}

#[derive(Deserialize)]
struct ImageConfig {
    architecture: Option<String>,
    config: Option<RunConfig>,
}

fn parse_json<T: DeserializeOwned>(data: &Data, what: &str) -> Result<T> {
    if data.len() > MAX_JSON_BYTES {
        let message = format!("its {what} is over the limit of {}", text::size(MAX_JSON_BYTES));
        return Err(Error::new(ErrorKind::BadBase, message));
    }
    serde_json::from_slice(&data.head(MAX_JSON_BYTES)?)
        .map_err(|error| Error::new(ErrorKind::BadBase, format!("its {what} isn't valid: {error}")).caused_by(error))
}

impl Descriptor {
    fn blob(&self) -> Result<Blob> {
        let sha256 = self.digest.as_ref().and_then(|digest| digest.strip_prefix("sha256:")?.parse().ok());
        match (sha256, self.size) {
            (Some(sha256), Some(size)) => Ok(Blob { sha256, size }),
            _ => Err(Error::new(ErrorKind::BadBase, "its manifest lacks a SHA-256 digest or a size")
                .hint("Only OCI and Docker schema 2 images can be bases.")),
        }
    }
}

impl Platform {
    /// A field that is absent matches anything.
    fn is_linux_on(&self, arch: Arch) -> bool {
        self.architecture.as_ref().is_none_or(|name| name.parse() == Ok(arch))
            && self.os.as_ref().is_none_or(|os| os == "linux")
    }
}

fn entry_for_arch(entries: &[Descriptor], arch: Arch) -> Result<Blob> {
    let Some(entry) = entries.iter().find(|entry| entry.platform.is_linux_on(arch)) else {
        let others = entries.iter().filter_map(|entry| entry.platform.architecture.as_ref()).unique().join(", ");
        return Err(Error::new(ErrorKind::BadBase, format!("it has no Linux image for {arch}, only for: {others}")));
    };
    entry.blob()
}

/// Starts at `blob`, which is a manifest or an index, and follows indexes down to the manifest for `arch`.
pub fn pick_manifest(get_blob: GetBlob<'_>, mut blob: Blob, arch: Arch) -> Result<Blob> {
    for _ in 0..MAX_INDEX_DEPTH {
        let index: Index = parse_json(&get_blob(&blob, true)?, "manifest")?;
        match index.manifests {
            Some(entries) => blob = entry_for_arch(&entries, arch)?,
            None => return Ok(blob),
        }
    }
    Err(Error::new(ErrorKind::BadBase, "its indexes nest too deeply"))
}

/// A manifest's configuration, then its layers from the bottom up.
pub fn blobs_of(manifest: &Data) -> Result<Vec<Blob>> {
    let Manifest { config, layers } = parse_json(manifest, "manifest")?;
    check_count(layers.as_ref().map_or(0, Vec::len), MAX_LAYERS, "layers")?;
    std::iter::once(config.unwrap_or_default()).chain(layers.unwrap_or_default()).map(|entry| entry.blob()).collect()
}

pub fn from_manifest(get_blob: GetBlob<'_>, manifest: &Blob, unpacking: &Unpacking<'_>) -> Result<Base> {
    let blobs = blobs_of(&get_blob(manifest, true)?)?;
    let config = get_blob(&blobs[0], false)?;
    let layers = blobs[1..].iter().map(|layer| get_blob(layer, false));
    from_layers(&config, layers, unpacking)
}

fn from_layers(config: &Data, tars: impl Iterator<Item = Result<Data>>, unpacking: &Unpacking<'_>) -> Result<Base> {
    let ImageConfig { architecture, config } = parse_json(config, "configuration")?;
    let Unpacking { arch, reporter, in_place, .. } = *unpacking;
    let is_accepted = |name: &str| name.parse::<Arch>().is_ok_and(|found| in_place || found == arch);
    if let Some(other) = architecture.filter(|name| !is_accepted(name)) {
        return Err(Error::new(ErrorKind::BadBase, format!("it's for {other}, and the image is for {arch}"))
            .hint("Use another base, or choose with --arch."));
    }
    let mut files = Files::default();
    let tars: Vec<Data> = tars.try_collect()?;
    // A layer that is listed twice counts once.
    let packed_bytes = unpacking.archive_bytes.unwrap_or_else(|| tars.iter().map(Data::len).unique().sum());
    let mut budget = Budget::for_archive_of(packed_bytes);
    for (index, tar) in tars.into_iter().enumerate() {
        let tar = unpacking.decompress(tar, &format!("layer-{index}"), &mut budget);
        tar.and_then(|tar| layers::apply(&mut files, &tar, reporter))
            .map_err(|error| error.at(format_args!("layer {}", index + 1)))?;
    }
    let run = config.unwrap_or_default();
    let config = Config {
        env: run.variables().map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
        entrypoint: run.entrypoint,
        command: run.cmd,
        labels: run.labels,
        inherited: run.inherited,
        from_scripts: false,
    };
    Ok(Base { files, config })
}

/// `find_file` looks up a file by its path within the layout.
pub fn from_layout(find_file: &dyn Fn(&str) -> Option<Data>, unpacking: &Unpacking<'_>) -> Result<Base> {
    let require_file =
        |name: &str| find_file(name).ok_or_else(|| Error::new(ErrorKind::BadBase, format!("it lacks {name}")));
    let get_blob = |blob: &Blob, _is_manifest| {
        let name = format!("blobs/sha256/{}", blob.sha256);
        let data = require_file(&name)?;
        if Sha256::of_reader(data.open()?)? == blob.sha256 {
            Ok(data)
        } else {
            Err(Error::new(ErrorKind::Checksum, format!("{name} has the wrong SHA-256")))
        }
    };
    if let Some(index) = find_file("index.json") {
        let index: Index = parse_json(&index, "index.json")?;
        let entries = index.manifests.unwrap_or_default();
        let manifest_for = |arch| pick_manifest(&get_blob, entry_for_arch(&entries, arch)?, arch);
        let mut other_architectures = Arch::ALL.iter().filter(|_| unpacking.in_place);
        let manifest = manifest_for(unpacking.arch)
            .or_else(|error| other_architectures.find_map(|arch| manifest_for(*arch).ok()).ok_or(error))?;
        return from_manifest(&get_blob, &manifest, unpacking);
    }
    // Before Docker 25, `docker save` wrote no index.json.
    let docker_manifest = find_file("manifest.json").ok_or_else(unknown_format)?;
    let images: Vec<DockerArchiveImage> = parse_json(&docker_manifest, "manifest.json")?;
    let image = images.first().ok_or_else(|| Error::new(ErrorKind::BadBase, "its manifest.json lists no image"))?;
    check_count(image.layers.len(), MAX_LAYERS, "layers")?;
    let layers = image.layers.iter().map(|name| require_file(name));
    from_layers(&require_file(&image.config)?, layers, unpacking)
}

fn unknown_format() -> Error {
    Error::invalid_input("it isn't a SIF, an OCI archive or a `docker save` archive")
        .hint("For a tar of a root filesystem, unpack it and name the folder.")
}

pub fn from_archive(path: &Path, unpacking: &Unpacking<'_>) -> Result<Base> {
    let file = Data::of_file(path)?;
    let archive_bytes = file.len();
    let archive = unpacking.decompress(file, "archive", &mut Budget::for_archive_of(archive_bytes))?;
    if Signature::read(&archive)? != Some(Signature::Tar) {
        return Err(unknown_format());
    }
    let mut files = Files::default();
    let members: BTreeMap<_, _> = layers::members(&archive)?.into_iter().collect();
    for (path, member) in members {
        if let Member::Node(node) = member {
            files.put(path, node)?;
        }
    }
    from_layout(&|name| files.data(name).cloned(), &Unpacking { archive_bytes: Some(archive_bytes), ..*unpacking })
}
