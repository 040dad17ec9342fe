//! The default base: glibc, a shell and the file tools, from conda-forge.

use super::Base;
use crate::catalog::Catalog;
use crate::error::{Error, ErrorKind, Result};
use crate::image::data::Data;
use crate::image::files::{Layer, Node};
use crate::model::{Arch, Component, Kind, Package, Version};
use crate::store::{Entry, is_executable};

fn base_packages(catalog: &Catalog) -> impl Iterator<Item = &Package> {
    catalog.extras.iter().filter(|package| package.component.kind() == Kind::Base)
}

fn glibc_packages(catalog: &Catalog, arch: Arch) -> impl Iterator<Item = &Package> {
    base_packages(catalog).filter(move |package| package.arch == arch && package.component == Component::GLIBC)
}

pub fn newest_glibc(catalog: &Catalog, arch: Arch) -> Option<Version> {
    glibc_packages(catalog, arch).map(|package| package.version.clone()).max()
}

/// The packages of the oldest base whose glibc is at least `needed`, or of the newest if none is.
pub fn pin_default(catalog: &Catalog, arch: Arch, needed: &Version) -> Result<Vec<Package>> {
    let glibc = glibc_packages(catalog, arch)
        .find(|package| package.version >= *needed)
        .or_else(|| glibc_packages(catalog, arch).last());
    let glibc = glibc.ok_or_else(|| {
        Error::new(ErrorKind::BadBase, format!("the catalog has no default base for {arch}"))
            .hint("Name one with --base, or run `cudapin catalog update --source conda-forge`.")
    })?;
    let others = base_packages(catalog).filter(|package| package.arch == arch && package.component != Component::GLIBC);
    Ok(std::iter::once(glibc).chain(others).cloned().collect())
}

pub fn from_entries(entries: &[Entry]) -> Result<Base> {
    let mut base = Base::default();
    let files = &mut base.files;
    for entry in entries {
        for (name, record) in &entry.contents.files {
            let data = Data::Slice { path: entry.path_of(name), offset: 0, length: record.size };
            files.put(name, Node::file(data, is_executable(name), Layer::Base))?;
        }
        entry
            .contents
            .links
            .iter()
            .try_for_each(|(name, target)| files.put(name, Node::symlink(target, Layer::Base)))?;
    }
    files.put("/usr/lib", Node::folder(Layer::Base))?;
    for name in ["bin", "lib", "lib64"] {
        files.put(name, Node::symlink(format!("usr/{name}"), Layer::Base))?;
    }
    for (link, target) in
        [("/usr/bin/sh", "bash"), ("/usr/lib/ld-linux-aarch64.so.1", "../lib64/ld-linux-aarch64.so.1")]
    {
        if files.get(std::path::Path::new(link).with_file_name(target)).is_some() {
            files.put(link, Node::symlink(target, Layer::Base))?;
        }
    }
    for (path, text) in [
        ("/etc/passwd", include_str!("../../../containers/passwd")),
        ("/etc/group", include_str!("../../../containers/group")),
        ("/etc/nsswitch.conf", include_str!("../../../containers/nsswitch.conf")),
    ] {
        files.put(path, Node::text(text, Layer::Base))?;
    }
    if files.get("/bin/bash").is_some() {
        base.config.command.push("/bin/bash".to_owned());
    }
    Ok(base)
}
