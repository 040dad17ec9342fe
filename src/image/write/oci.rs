//! An OCI archive, which also has the `manifest.json` that `docker load` reads.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;

use oci_spec::OciSpecError;
use oci_spec::image::{
    self as spec, Descriptor, HistoryBuilder, ImageConfiguration, ImageConfigurationBuilder, ImageIndex,
    ImageIndexBuilder, ImageManifest, ImageManifestBuilder, MediaType, OciLayoutBuilder, Os, PlatformBuilder,
    RootFsBuilder, Sha256Digest,
};
use serde::Serialize;
use sha2::Digest;

use super::duplicates::Duplicates;
use crate::image::data::Data;
use crate::image::files::{Files, Kind, Layer};
use crate::image::oci_json::{DockerArchiveImage, RunConfig};
use crate::model::{Arch, Blob, Sha256};
use crate::reporter::Reporter;
use crate::util::json::SortedKeys;
use crate::util::parallel;

const TAR_BLOCK: u64 = 512;
/// A layer is cut into chunks of this size, each compressed as a separate gzip member, so that all cores can share it.
const CHUNK_BYTES: usize = 512 * 1024;

/// Equal files of this size become hard links. Smaller ones stay apart, as a program may write to one of them.
const MIN_LINKED_BYTES: u64 = 1 << 20;

/// Each layer from the bottom up, with its comment in the image's history.
const LAYERS: [(Layer, &str); 3] = [(Layer::Base, "base"), (Layer::Cuda, "CUDA"), (Layer::App, "lock and application")];

/// An image's configuration, with our own type for its `config` key.
#[derive(Serialize)]
struct Configuration<'a> {
    #[serde(flatten)]
    image: ImageConfiguration,
    config: &'a RunConfig,
}

struct WrittenLayer {
    compressed: Blob,
    /// The hash of the uncompressed tar.
    diff_id: Sha256,
}

pub fn write(
    files: &Files,
    arch: Arch,
    run_config: &RunConfig,
    name: &str,
    out: &mut (impl Write + Seek),
    reporter: &dyn Reporter,
) -> io::Result<()> {
    // Apptainer refuses an archive that doesn't list its folders.
    for folder in ["blobs/", "blobs/sha256/"] {
        out.write_all(archive_header(folder, 0)?.as_bytes())?;
    }
    let mut layers = Vec::new();
    for (layer, _) in LAYERS {
        layers.push(write_layer(&files.only_layers(&[layer]), out, reporter)?);
    }
    let image = image_configuration(arch, &layers).map_err(io::Error::other)?;
    let config = write_json(out, None, Configuration { image, config: run_config })?;
    let manifest = write_json(out, None, manifest(&config, &layers).map_err(io::Error::other)?)?;
    write_json(out, Some("index.json"), index(&manifest, arch, name).map_err(io::Error::other)?)?;
    let for_docker = DockerArchiveImage {
        config: blob_path(&config),
        repo_tags: vec![name.to_owned()],
        layers: layers.iter().map(|layer| blob_path(&layer.compressed)).collect(),
    };
    write_json(out, Some("manifest.json"), [for_docker])?;
    let layout = OciLayoutBuilder::default().image_layout_version("1.0.0").build().map_err(io::Error::other)?;
    write_json(out, Some("oci-layout"), layout)?;
    out.write_all(&[0; 2 * TAR_BLOCK as usize])
}

/// Adds a JSON file to the archive: at `path`, or else as a blob named by its hash.
fn write_json(out: &mut impl Write, path: Option<&str>, document: impl Serialize) -> io::Result<Blob> {
    let bytes = serde_json::to_vec(&SortedKeys(document))?;
    let blob = Blob::of(&bytes);
    out.write_all(archive_header(path.unwrap_or(&blob_path(&blob)), blob.size)?.as_bytes())?;
    out.write_all(&[bytes, padding(blob.size)].concat())?;
    Ok(blob)
}

fn image_configuration(arch: Arch, layers: &[WrittenLayer]) -> Result<ImageConfiguration, OciSpecError> {
    let diff_ids: Vec<_> = layers.iter().map(|layer| format!("sha256:{}", layer.diff_id)).collect();
    let history =
        LAYERS.map(|(_, comment)| HistoryBuilder::default().created_by("cudapin image").comment(comment).build());
    ImageConfigurationBuilder::default()
        .created("1970-01-01T00:00:00Z")
        .architecture(oci_arch(arch))
        .os(Os::Linux)
        .rootfs(RootFsBuilder::default().diff_ids(diff_ids).build()?)
        .history(history.into_iter().collect::<Result<Vec<_>, _>>()?)
        .build()
}

fn manifest(config: &Blob, layers: &[WrittenLayer]) -> Result<ImageManifest, OciSpecError> {
    let layers = layers.iter().map(|layer| descriptor(MediaType::ImageLayerGzip, &layer.compressed));
    ImageManifestBuilder::default()
        .schema_version(spec::SCHEMA_VERSION)
        .media_type(MediaType::ImageManifest)
        .config(descriptor(MediaType::ImageConfig, config)?)
        .layers(layers.collect::<Result<Vec<_>, _>>()?)
        .build()
}

fn index(manifest: &Blob, arch: Arch, name: &str) -> Result<ImageIndex, OciSpecError> {
    let names = [spec::ANNOTATION_REF_NAME, "io.containerd.image.name"].map(|key| (key.to_owned(), name.to_owned()));
    let mut entry = descriptor(MediaType::ImageManifest, manifest)?;
    entry.set_platform(Some(PlatformBuilder::default().architecture(oci_arch(arch)).os(Os::Linux).build()?));
    entry.set_annotations(Some(HashMap::from(names)));
    ImageIndexBuilder::default()
        .schema_version(spec::SCHEMA_VERSION)
        .media_type(MediaType::ImageIndex)
        .manifests([entry])
        .build()
}

fn descriptor(media_type: MediaType, blob: &Blob) -> Result<Descriptor, OciSpecError> {
    let digest: Sha256Digest = blob.sha256.to_string().parse()?;
    Ok(Descriptor::new(media_type, blob.size, digest))
}

fn oci_arch(arch: Arch) -> spec::Arch {
    match arch {
        Arch::X86_64 => spec::Arch::Amd64,
        Arch::Aarch64 => spec::Arch::ARM64,
    }
}

fn blob_path(blob: &Blob) -> String {
    format!("blobs/sha256/{}", blob.sha256)
}

fn padding(size: u64) -> Vec<u8> {
    vec![0; (size.next_multiple_of(TAR_BLOCK) - size) as usize]
}

fn header(kind: tar::EntryType, mode: u32, owner: (u32, u32), modified: u32, size: u64) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_uid(owner.0.into());
    header.set_gid(owner.1.into());
    header.set_mtime(modified.into());
    header.set_size(size);
    header
}

fn archive_header(name: &str, size: u64) -> io::Result<tar::Header> {
    let (kind, mode) =
        if name.ends_with('/') { (tar::EntryType::Directory, 0o755) } else { (tar::EntryType::Regular, 0o644) };
    let mut header = header(kind, mode, (0, 0), 0, size);
    header.set_path(name)?;
    header.set_cksum();
    Ok(header)
}

/// A layer's tar as a list of parts, so that it can be cut into chunks before any file is read.
fn tar_parts(files: &Files) -> io::Result<Vec<Arc<Data>>> {
    let mut parts = Vec::new();
    let duplicates = Duplicates::among(files, MIN_LINKED_BYTES)?;
    // The first path of each file. Any later one becomes a hard link to it.
    let mut seen = BTreeMap::new();
    for (path, node) in files.iter().skip(1) {
        let path = path.strip_prefix("/").unwrap_or(path);
        let (kind, target, data): (_, Option<&Path>, _) = match &node.kind {
            Kind::Folder => (tar::EntryType::Directory, None, None),
            Kind::Symlink(target) => (tar::EntryType::Symlink, Some(target), None),
            Kind::File(data) => {
                match *seen.entry((duplicates.original(data), node.mode, node.owner, node.modified)).or_insert(path) {
                    first if first == path => (tar::EntryType::Regular, None, Some(data)),
                    first => (tar::EntryType::Link, Some(first), None),
                }
            }
        };
        let size = data.map_or(0, |data| data.len());
        // Given no body, the builder writes only the header, and the records for long names.
        let mut builder = tar::Builder::new(Vec::new());
        let mut header = header(kind, node.mode, node.owner, node.modified, size);
        match target {
            Some(target) => builder.append_link(&mut header, path, target)?,
            None => builder.append_data(&mut header, path, io::empty())?,
        }
        parts.push(Arc::new(Data::Bytes(std::mem::take(builder.get_mut()))));
        parts.extend(data.into_iter().flat_map(|data| [Arc::clone(data), Arc::new(Data::Bytes(padding(size)))]));
    }
    parts.push(Arc::new(Data::Bytes(vec![0; 2 * TAR_BLOCK as usize])));
    Ok(parts)
}

/// A range within one of the parts of a tar.
struct Span<'a> {
    data: &'a Data,
    offset: u64,
    length: usize,
}

/// Regroups the parts into chunks of `CHUNK_BYTES` bytes. Only the last may be shorter.
fn split_into_chunks(parts: &[Arc<Data>]) -> Vec<Vec<Span<'_>>> {
    let mut chunks = Vec::new();
    let mut current = Vec::new();
    let mut room = CHUNK_BYTES;
    for data in parts {
        let mut offset = 0;
        while offset < data.len() {
            let length = (data.len() - offset).min(room as u64) as usize;
            current.push(Span { data, offset, length });
            offset += length as u64;
            room -= length;
            if room == 0 {
                chunks.push(std::mem::take(&mut current));
                room = CHUNK_BYTES;
            }
        }
    }
    if !current.is_empty() {
        chunks.push(current);
    }
    chunks
}

fn write_layer(files: &Files, out: &mut (impl Write + Seek), reporter: &dyn Reporter) -> io::Result<WrittenLayer> {
    let parts = tar_parts(files)?;
    let chunks = split_into_chunks(&parts);

    // The blob's name is its hash, so its header is filled in afterwards.
    let header_at = out.stream_position()?;
    out.write_all(&[0; TAR_BLOCK as usize])?;
    let mut plain_hash = sha2::Sha256::new();
    let mut packed_hash = sha2::Sha256::new();
    let mut size = 0;
    let progress = super::progress(parts.iter().map(|part| part.len()).sum(), reporter);
    let worker = || {
        let mut compressor = super::compressor();
        move |chunk: &Vec<Span<'_>>| -> io::Result<_> {
            let mut plain = Vec::with_capacity(CHUNK_BYTES);
            chunk.iter().try_for_each(|span| span.data.append_to(&mut plain, span.offset, span.length))?;
            let mut packed = vec![0; compressor.gzip_compress_bound(plain.len())];
            let length = compressor.gzip_compress(&plain, &mut packed).map_err(io::Error::other)?;
            packed.truncate(length);
            Ok((plain, packed))
        }
    };
    parallel::ordered(&chunks, worker, |_, (plain, packed)| {
        plain_hash.update(&plain);
        packed_hash.update(&packed);
        size += packed.len() as u64;
        progress.advance(plain.len() as u64);
        out.write_all(&packed)
    })?;
    out.write_all(&padding(size))?;
    let blob = Blob { sha256: packed_hash.into(), size };
    let end = out.stream_position()?;
    out.seek(SeekFrom::Start(header_at))?;
    out.write_all(archive_header(&blob_path(&blob), size)?.as_bytes())?;
    out.seek(SeekFrom::Start(end))?;
    Ok(WrittenLayer { compressed: blob, diff_id: plain_hash.into() })
}
