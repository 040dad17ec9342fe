//! What an ELF file needs in order to run.

use std::io::{Read, Seek};
use std::path::Path;

use object::{ReadRef, elf};

use super::dynamic::Dynamic;
use super::limited::LimitedCache;
use super::versions::needed_versions;
use crate::disk::{FileSystem, Local};
use crate::model::{Arch, Version};

/// Real files need at most a few hundred libraries. This bounds the work for a damaged one.
const MAX_LIBRARIES: usize = 2000;

#[derive(Clone, Default)]
pub struct Needs {
    /// `None` for a processor that CUDA doesn't run on.
    pub arch: Option<Arch>,
    pub interpreter: Option<String>,
    pub soname: Option<String>,
    pub libraries: Vec<String>,
    /// Also applies to the libraries that this file loads. `None` if there is a RUNPATH, since the loader then ignores
    /// it.
    pub rpath: Option<String>,
    pub runpath: Option<String>,
    /// The newest `GLIBC_x.y` symbol version that it uses.
    pub glibc: Option<Version>,
}

pub fn needs_of(path: &Path) -> Option<Needs> {
    needs_in(&Local, path)
}

pub fn needs_in(files: &dyn FileSystem, path: &Path) -> Option<Needs> {
    needs(files.open(path).ok()?)
}

/// `None` for a file that isn't a well-formed, 64-bit program or shared library.
pub fn needs(file: impl Read + Seek) -> Option<Needs> {
    let cache = LimitedCache::new(file);
    let file = Dynamic::parse(&cache)?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let strings = |tag| file.values(tag).filter_map(|index| file.string(index)).map(text);
    let runpath = strings(elf::DT_RUNPATH).last();
    Some(Needs {
        arch: file.arch(),
        interpreter: file.interpreter().map(text),
        soname: strings(elf::DT_SONAME).last(),
        libraries: strings(elf::DT_NEEDED).take(MAX_LIBRARIES).collect(),
        rpath: if runpath.is_some() { None } else { strings(elf::DT_RPATH).last() },
        runpath,
        glibc: newest_glibc(&file),
    })
}

fn newest_glibc<'a, R: ReadRef<'a>>(file: &Dynamic<'a, R>) -> Option<Version> {
    let names = needed_versions(file).map(|(_, version)| version);
    names.filter_map(|name| str::from_utf8(name).ok()?.strip_prefix("GLIBC_")?.parse().ok()).max()
}

#[test]
fn this_program_needs_libc() {
    let needs = needs_of(Path::new("/proc/self/exe")).unwrap();
    assert_eq!(needs.arch, Some(Arch::HOST));
    assert!(needs.libraries.contains(&"libc.so.6".to_owned()) && needs.interpreter.unwrap().contains("ld-linux"));
    assert!(needs.glibc.is_some_and(|glibc| glibc.major() == 2));
}
