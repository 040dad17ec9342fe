//! What an ELF file needs in order to run.

use std::io::{Read, Seek};
use std::path::Path;

use object::read::elf::FileHeader;
use object::{LittleEndian, ReadCache, ReadRef, elf};

use super::dynamic::{Dynamic, ORDER};
use crate::model::{Arch, Version};

/// Real files name a few dozen versions. This bounds the work for a damaged one.
const MAX_VERSIONS: usize = 10_000;

#[derive(Clone, Default)]
pub struct Needs {
    /// None for a processor that CUDA doesn't run on.
    pub arch: Option<Arch>,
    pub interpreter: Option<String>,
    pub soname: Option<String>,
    pub libraries: Vec<String>,
    /// Also serves the libraries that this file loads. The loader ignores it beside a RUNPATH, and so does this.
    pub rpath: Option<String>,
    pub runpath: Option<String>,
    pub glibc: Option<Version>,
}

pub fn needs_of(path: &Path) -> Option<Needs> {
    // Opening a pipe would wait for ever.
    needs(path.is_file().then(|| std::fs::File::open(path).ok())??)
}

/// Nothing for a file that isn't a well-formed, 64-bit program or shared library.
pub fn needs(file: impl Read + Seek) -> Option<Needs> {
    let cache = ReadCache::new(file);
    let file = Dynamic::parse(&cache)?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let strings = |tag| file.values(tag).filter_map(|index| file.string(index)).map(text);
    let runpath = strings(elf::DT_RUNPATH).last();
    Some(Needs {
        arch: match file.header.e_machine(ORDER) {
            elf::EM_X86_64 => Some(Arch::X86_64),
            elf::EM_AARCH64 => Some(Arch::Aarch64),
            _ => None,
        },
        interpreter: file.interpreter().map(text),
        soname: strings(elf::DT_SONAME).last(),
        libraries: strings(elf::DT_NEEDED).collect(),
        rpath: strings(elf::DT_RPATH).last().filter(|_| runpath.is_none()),
        runpath,
        glibc: newest_glibc(&file),
    })
}

fn newest_glibc<'a, R: ReadRef<'a>>(file: &Dynamic<'a, R>) -> Option<Version> {
    /// The records of a list in which each gives the distance to the next.
    fn chain<'a, T: object::Pod, R: ReadRef<'a>>(
        data: R,
        first: Option<u64>,
        step: fn(&T) -> u32,
    ) -> impl Iterator<Item = (u64, &'a T)> {
        let read = move |at: u64| Some((at, data.read_at::<T>(at).ok()?));
        std::iter::successors(first.and_then(read), move |(at, record)| {
            read(at + u64::from(Some(step(record)).filter(|step| *step > 0)?))
        })
    }
    let libraries = chain(file.data, file.offset_of(elf::DT_VERNEED), |library: &elf::Verneed<LittleEndian>| {
        library.vn_next.get(ORDER)
    });
    let versions = libraries.flat_map(|(at, library)| {
        chain(file.data, Some(at + u64::from(library.vn_aux.get(ORDER))), |version: &elf::Vernaux<LittleEndian>| {
            version.vna_next.get(ORDER)
        })
    });
    let names = versions.take(MAX_VERSIONS).filter_map(|(_, version)| file.string(version.vna_name.get(ORDER).into()));
    names.filter_map(|name| str::from_utf8(name).ok()?.strip_prefix("GLIBC_")?.parse().ok()).max()
}

#[test]
fn this_program_needs_libc() {
    let needs = needs_of(Path::new("/proc/self/exe")).unwrap();
    assert_eq!(needs.arch, Some(Arch::HOST));
    assert!(needs.libraries.contains(&"libc.so.6".to_owned()) && needs.interpreter.unwrap().contains("ld-linux"));
    assert!(needs.glibc.is_some_and(|glibc| glibc.major() == 2));
}
