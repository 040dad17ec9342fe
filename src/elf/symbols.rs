//! The dynamic symbols that a file imports and exports.

use std::collections::BTreeSet;
use std::io::{Read, Seek};

use object::elf::Sym64;
use object::read::elf::{ElfFile64, Sym};
use object::{LittleEndian, Object, ObjectSymbol};

use super::limited::LimitedCache;

fn names(file: impl Read + Seek, wanted: fn(&Sym64<LittleEndian>) -> bool) -> BTreeSet<String> {
    let cache = LimitedCache::new(file);
    let Ok(file) = ElfFile64::<LittleEndian, _>::parse(&cache) else { return BTreeSet::new() };
    let symbols = file.dynamic_symbols().filter(|symbol| wanted(symbol.elf_symbol()));
    symbols.filter_map(|symbol| symbol.name().ok().map(str::to_owned)).collect()
}

/// Leaves out weak symbols, which may stay unresolved. Empty for a file with no section table.
pub fn imports(file: impl Read + Seek) -> BTreeSet<String> {
    names(file, |symbol| symbol.is_undefined(LittleEndian) && !symbol.is_weak())
}

pub fn exports(file: impl Read + Seek) -> BTreeSet<String> {
    names(file, |symbol| !symbol.is_undefined(LittleEndian))
}
