//! The functions that a file takes from libraries, and those that it offers.

use std::collections::BTreeSet;
use std::io::{Read, Seek};

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSymbol, ReadCache};

fn names(file: impl Read + Seek, defined: bool) -> BTreeSet<String> {
    let cache = ReadCache::new(file);
    let Ok(file) = ElfFile64::<LittleEndian, _>::parse(&cache) else { return BTreeSet::new() };
    // A weak symbol may stay missing.
    let wanted = file
        .dynamic_symbols()
        .filter(|symbol| if defined { !symbol.is_undefined() } else { symbol.is_undefined() && !symbol.is_weak() });
    wanted.filter_map(|symbol| symbol.name().ok().map(str::to_owned)).collect()
}

/// None for a file with no section table.
pub fn imports(file: impl Read + Seek) -> BTreeSet<String> {
    names(file, false)
}

pub fn exports(file: impl Read + Seek) -> BTreeSet<String> {
    names(file, true)
}
