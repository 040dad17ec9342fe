//! A toolkit folder as a plain value: its files, and where the bytes of each come from.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::manifest::{MANIFEST, Manifest, Selection};
use super::{CURRENT, GENERATIONS, Prefix};
use crate::model::Blake3;
use crate::store::{Contents, Entry, FileRecord, is_executable};
use crate::{disk, ui};

enum Origin {
    /// `linkable` says that the file carries today's timestamp, as a hard link to it then will.
    Stored {
        path: PathBuf,
        linkable: bool,
    },
    Generated(String),
}

pub struct Tree {
    pub manifest: Manifest,
    origins: BTreeMap<String, Origin>,
}

/// Ways to fill a prefix from the store, cheapest first. One that has failed isn't tried again.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Method {
    #[default]
    Reflink,
    HardLink,
    Copy,
}

/// One thing in a prefix, for writing the prefix somewhere other than a folder.
pub enum Item {
    Stored { path: PathBuf, size: u64, executable: bool },
    Text(String),
    Link(String),
}

impl Tree {
    /// A whole prefix with this as its one generation.
    pub fn items(&self) -> Vec<(String, Item)> {
        let (generation, contents) =
            (format!("{GENERATIONS}/{}", self.manifest.selection.id()), &self.manifest.contents);
        let inside = self.paths().map(|name| {
            let item = match (self.origins.get(name), contents.links.get(name)) {
                (Some(Origin::Stored { path, .. }), _) => Item::Stored {
                    path: path.clone(),
                    size: contents.files[name].size,
                    executable: is_executable(name),
                },
                (Some(Origin::Generated(text)), _) => Item::Text(text.clone()),
                (None, Some(target)) => Item::Link(target.clone()),
                (None, None) => Item::Text(self.manifest.to_json()),
            };
            (format!("{generation}/{name}"), item)
        });
        let top =
            self.manifest.top_level().into_iter().map(|name| (name.to_owned(), Item::Link(Prefix::top_target(name))));
        inside.chain(top).chain([(CURRENT.to_owned(), Item::Link(generation.clone()))]).collect()
    }

    /// Stamps the entries, since they are about to be used.
    pub fn new(selection: &Selection, entries: &[Entry]) -> Self {
        let (mut contents, mut origins) = (Contents::default(), BTreeMap::new());
        for entry in entries {
            let linkable = entry.stamp().is_ok();
            for (name, record) in &entry.contents.files {
                contents.files.insert(name.clone(), record.clone());
                origins.insert(name.clone(), Origin::Stored { path: entry.path_of(name), linkable });
            }
            contents.links.extend(entry.contents.links.clone());
        }
        contents.links.insert("lib64".to_owned(), "lib".to_owned());
        let versions = version_json(selection);
        contents.files.insert(
            "version.json".to_owned(),
            FileRecord { size: versions.len() as u64, blake3: Blake3::of(&versions) },
        );
        origins.insert("version.json".to_owned(), Origin::Generated(versions));
        Self { manifest: Manifest::new(selection.clone(), contents), origins }
    }

    /// Every path in a generation, the manifest last.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.origins.keys().chain(self.manifest.contents.links.keys()).map(String::as_str).chain([MANIFEST])
    }

    /// Makes one of [`Self::paths`] at `destination`, where nothing is yet.
    pub fn make(&self, path: &str, destination: &Path, method: &mut Method) -> io::Result<()> {
        destination.parent().map_or(Ok(()), fs_err::create_dir_all)?;
        match (self.origins.get(path), self.manifest.contents.links.get(path)) {
            (Some(Origin::Stored { path, linkable }), _) => place(path, destination, *linkable, method),
            (Some(Origin::Generated(text)), _) => disk::write(destination, text),
            (None, Some(target)) => fs_err::os::unix::fs::symlink(target, destination),
            (None, None) => disk::write(destination, self.manifest.to_json()),
        }
    }
}

fn place(from: &Path, to: &Path, linkable: bool, method: &mut Method) -> io::Result<()> {
    if *method == Method::Reflink {
        match reflink_copy::reflink(from, to) {
            Ok(()) => return Ok(()),
            Err(error) => fall_back(method, Method::HardLink, to, &error),
        }
    }
    if *method == Method::HardLink && linkable {
        // BeeGFS can answer a hard link with a symbolic one, which would die with the cache.
        let is_file = |()| {
            to.symlink_metadata()?.is_file().then_some(()).ok_or_else(|| io::Error::other("it made a symbolic link"))
        };
        match std::fs::hard_link(from, to).and_then(is_file) {
            Ok(()) => return Ok(()),
            Err(error) => fall_back(method, Method::Copy, to, &error),
        }
    }
    let source = fs_err::File::open(from)?;
    let mut options = fs_err::OpenOptions::new();
    fs_err::os::unix::fs::OpenOptionsExt::mode(&mut options, source.metadata()?.mode() & 0o555);
    let copy = options.write(true).create_new(true).open(to)?;
    // Between plain files, the standard library has the kernel, or an NFS server, do the copying.
    io::copy(&mut source.file(), &mut copy.file())
        .map_err(|error| io::Error::new(error.kind(), format!("failed to copy to `{}`: {error}", to.display())))?;
    disk::close(copy)
}

fn fall_back(method: &mut Method, next: Method, leftover: &Path, error: &io::Error) {
    ui::detail(format_args!("{method:?} isn't possible here ({error}), so {next:?} is next"));
    let _ = std::fs::remove_file(leftover);
    *method = next;
}

/// The keys are NVIDIA's, because CMake and others read this file.
fn version_json(selection: &Selection) -> String {
    let mut versions = BTreeMap::from([("cuda", json!({"name": "CUDA SDK", "version": selection.cuda}))]);
    for package in &selection.packages {
        versions.insert(
            &package.component.definition().nvidia,
            json!({"name": package.component, "version": package.version}),
        );
    }
    serde_json::to_string_pretty(&versions).expect("plain data") + "\n"
}
