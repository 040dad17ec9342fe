//! Changing which loader starts a program.

use std::io::{Read, Seek};

use object::elf;
use object::read::elf::ProgramHeader;

use super::Patch;
use super::dynamic::{Dynamic, ENDIAN};
use super::limited::LimitedCache;
use crate::model::Arch;

/// Points a program at the place where every distribution has glibc's loader. `None` if it already names that, or isn't
/// glibc's, or has no room for the path.
pub fn use_standard_loader(file: impl Read + Seek) -> Option<Patch> {
    let cache = LimitedCache::new(file);
    let file = Dynamic::parse(&cache)?;
    let standard = match file.arch()? {
        Arch::X86_64 => "/lib64/ld-linux-x86-64.so.2",
        Arch::Aarch64 => "/lib/ld-linux-aarch64.so.1",
    };
    let old = file.interpreter()?;
    let name = &standard[standard.rfind('/')?..];
    if old == standard.as_bytes() || !old.ends_with(name.as_bytes()) || old.len() < standard.len() {
        return None;
    }
    let segment = file.segments.iter().find(|segment| segment.p_type(ENDIAN) == elf::PT_INTERP)?;
    let mut bytes = standard.as_bytes().to_vec();
    bytes.resize(old.len(), 0);
    Some(Patch(segment.p_offset(ENDIAN), bytes))
}
