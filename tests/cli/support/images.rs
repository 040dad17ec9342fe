//! Making small base images, and reading cudapin's images back with independent libraries.

use std::collections::BTreeMap;
use std::io::{Cursor, Read};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use backhand::{FilesystemReader, InnerNode};
use serde_json::{Value, json};

use super::packages::{Item, file, tar};
use super::{Run, doubles, sha256};

#[derive(Debug, PartialEq)]
pub enum Found {
    Folder,
    File(Vec<u8>),
    Link(String),
}

/// Each path in an image, with its mode and contents.
pub struct Listing(pub BTreeMap<String, (u32, Found)>);

impl Listing {
    /// Reads a SIF or a squashfs.
    pub fn of(image: &std::path::Path) -> Self {
        let bytes = std::fs::read(image).unwrap();
        let offset = (0..bytes.len()).step_by(4096).find(|offset| bytes[*offset..].starts_with(b"hsqs")).unwrap();
        let filesystem = FilesystemReader::from_reader_with_offset(Cursor::new(bytes), offset as u64).unwrap();
        let nodes = filesystem.files().map(|node| {
            let found = match &node.inner {
                InnerNode::Symlink(link) => Found::Link(link.link.display().to_string()),
                InnerNode::File(inner) => {
                    let mut bytes = Vec::new();
                    filesystem.file(inner).reader().read_to_end(&mut bytes).unwrap();
                    Found::File(bytes)
                }
                _ => Found::Folder,
            };
            (node.fullpath.display().to_string(), (node.header.permissions.into(), found))
        });
        Self(nodes.collect())
    }

    #[track_caller]
    pub fn text(&self, path: &str) -> String {
        let Some((_, Found::File(bytes))) = self.0.get(path) else { panic!("{path} isn't a file") };
        String::from_utf8_lossy(bytes).into_owned()
    }

    /// Writes what is below `folder` into `to`. A child process copies each file into place, because running a file that
    /// this process wrote can fail with ETXTBSY.
    pub fn extract(&self, folder: &str, to: &std::path::Path) {
        let staged = tempfile::tempdir().unwrap();
        for (path, (mode, found)) in &self.0 {
            let Ok(relative) = std::path::Path::new(path).strip_prefix(folder) else { continue };
            let path = staged.path().join(relative);
            match found {
                Found::Folder => std::fs::create_dir_all(path).unwrap(),
                Found::Link(target) => std::os::unix::fs::symlink(target, path).unwrap(),
                Found::File(bytes) => {
                    std::fs::write(&path, bytes).unwrap();
                    std::fs::set_permissions(path, PermissionsExt::from_mode(*mode)).unwrap();
                }
            }
        }
        Command::new("cp").arg("-a").arg(staged.path()).arg(to).ran().ok();
    }

    pub fn has(&self, path: &str) -> bool {
        self.0.contains_key(path)
    }
}

/// A fake libc with glibc's version banner, which is all that cudapin reads from it.
pub fn libc(version: &str) -> Vec<u8> {
    [
        std::fs::read(doubles::path("stub/libcuda.so.1")).unwrap(),
        format!("stable release version {version}.\n").into_bytes(),
    ]
    .concat()
}

/// The smallest usable base: a libc and a shell.
pub fn root_layer(glibc: &str) -> Vec<Item> {
    vec![
        file("usr/lib64/libc.so.6", libc(glibc)),
        file("usr/bin/sh", "a shell"),
        Item::Link("bin".into(), "usr/bin".into()),
    ]
}

/// The files of an OCI layout, the manifest first.
pub fn oci_layout(layers: &[Vec<Item>], config: &Value) -> Vec<(String, Vec<u8>)> {
    let mut files = Vec::new();
    let mut add = |bytes: Vec<u8>, kind: &str| {
        let descriptor = json!({"mediaType": format!("application/vnd.oci.image.{kind}"), "digest": format!("sha256:{}", sha256(&bytes)), "size": bytes.len()});
        files.insert(0, (format!("blobs/sha256/{}", sha256(&bytes)), bytes));
        descriptor
    };
    let layers: Vec<Value> =
        layers.iter().map(|items| add(zstd::encode_all(&tar(items)[..], 1).unwrap(), "layer.v1.tar+zstd")).collect();
    let config = add(json!({"config": config}).to_string().into_bytes(), "config.v1+json");
    let manifest = add(
        json!({"schemaVersion": 2, "config": config, "layers": layers}).to_string().into_bytes(),
        "manifest.v1+json",
    );
    files.push(("index.json".to_owned(), json!({"manifests": [manifest]}).to_string().into_bytes()));
    files
}

pub fn oci_archive(layers: &[Vec<Item>], config: &Value) -> Vec<u8> {
    tar(&oci_layout(layers, config).iter().map(|(name, bytes)| file(name, bytes)).collect::<Vec<_>>())
}

/// The regular files of a tar.
pub fn untar(bytes: impl Read) -> BTreeMap<String, Vec<u8>> {
    let mut archive = tar::Archive::new(bytes);
    let entries = archive.entries().unwrap().map(Result::unwrap).filter(|entry| entry.header().entry_type().is_file());
    let read = |mut entry: tar::Entry<'_, _>| {
        let mut bytes = Vec::new();
        entry.read_to_end(&mut bytes).unwrap();
        (entry.path().unwrap().display().to_string(), bytes)
    };
    entries.map(read).collect()
}
