//! Symbol versions, such as `GLIBCXX_3.4.30`: those that a file needs from each library, and those that it defines.

use std::collections::BTreeSet;
use std::io::{Read, Seek};

use object::{LittleEndian, ReadRef, elf};

use super::dynamic::{Dynamic, ENDIAN};
use super::limited::LimitedCache;

/// Real files name a few dozen versions. This bounds the work for a damaged one.
const MAX_VERSIONS: usize = 10_000;

#[derive(Default)]
pub struct SymbolVersions {
    /// Each version with the name of its library.
    needed: Vec<(String, String)>,
    defined: BTreeSet<String>,
}

impl SymbolVersions {
    pub fn defines(&self, version: &str) -> bool {
        self.defined.contains(version)
    }

    /// A version that this file needs from the library `name`, and that `library` lacks. The loader accepts a library
    /// that defines no versions at all.
    pub fn first_unmet(&self, name: &str, library: &Self) -> Option<&str> {
        let mut needed = self.needed.iter().filter(|(from, _)| from == name).map(|(_, version)| version.as_str());
        needed.find(|version| !library.defined.is_empty() && !library.defined.contains(*version))
    }
}

/// Empty for a file that isn't a well-formed program or library.
pub fn symbol_versions(file: impl Read + Seek) -> SymbolVersions {
    let cache = LimitedCache::new(file);
    let Some(file) = Dynamic::parse(&cache) else { return SymbolVersions::default() };
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    let definitions = linked_records(file.data, file.offset_of(elf::DT_VERDEF), |it: &elf::Verdef<LittleEndian>| {
        it.vd_next.get(ENDIAN)
    });
    let defined = definitions.take(MAX_VERSIONS).filter_map(|(at, definition)| {
        let first_name = at + u64::from(definition.vd_aux.get(ENDIAN));
        file.string(file.data.read_at::<elf::Verdaux<LittleEndian>>(first_name).ok()?.vda_name.get(ENDIAN).into())
    });
    SymbolVersions {
        needed: needed_versions(&file).map(|(library, version)| (text(library), text(version))).collect(),
        defined: defined.map(text).collect(),
    }
}

/// Each version that the file needs, after the name of its library.
pub(super) fn needed_versions<'a, R: ReadRef<'a>>(file: &Dynamic<'a, R>) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
    let libraries = linked_records(file.data, file.offset_of(elf::DT_VERNEED), |it: &elf::Verneed<LittleEndian>| {
        it.vn_next.get(ENDIAN)
    });
    let versions = libraries.flat_map(|(at, library)| {
        let first = Some(at + u64::from(library.vn_aux.get(ENDIAN)));
        let versions = linked_records(file.data, first, |it: &elf::Vernaux<LittleEndian>| it.vna_next.get(ENDIAN));
        versions.map(move |(_, version)| (library.vn_file.get(ENDIAN), version.vna_name.get(ENDIAN)))
    });
    let names = |(library, version): (u32, u32)| file.string(library.into()).zip(file.string(version.into()));
    versions.take(MAX_VERSIONS).filter_map(names)
}

/// Walks a linked list in which each record gives the offset to the next, or 0 at the end.
fn linked_records<'a, T: object::Pod, R: ReadRef<'a>>(
    data: R,
    first: Option<u64>,
    step: fn(&T) -> u32,
) -> impl Iterator<Item = (u64, &'a T)> {
    let read = move |at: u64| Some((at, data.read_at::<T>(at).ok()?));
    std::iter::successors(first.and_then(read), move |(at, record)| match step(record) {
        0 => None,
        distance => read(at + u64::from(distance)),
    })
}
