//! What an ELF file needs in order to run, read without running it.

use std::io::{Read, Seek};

use object::elf::{self, FileHeader64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::{LittleEndian, ReadCache, ReadRef};

use crate::model::{Arch, Version};

#[derive(Default)]
pub struct Needs {
    /// None for a processor that CUDA doesn't run on.
    pub arch: Option<Arch>,
    pub interpreter: Option<String>,
    pub libraries: Vec<String>,
    /// RUNPATH, else RPATH, as written.
    pub search_path: Vec<String>,
    /// RPATH also serves the libraries that this file loads, and RUNPATH doesn't.
    pub search_path_is_inherited: bool,
    pub glibc: Option<Version>,
}

/// Nothing for a file that isn't a well-formed, 64-bit program or shared library.
pub fn needs(file: impl Read + Seek) -> Option<Needs> {
    let (data, order) = (&ReadCache::new(file), LittleEndian);
    let header = FileHeader64::<LittleEndian>::parse(data).ok().filter(|header| header.endian().is_ok())?;
    let arch = match header.e_machine(order) {
        _ if ![elf::ET_EXEC, elf::ET_DYN].contains(&header.e_type(order)) => return None,
        elf::EM_X86_64 => Some(Arch::X86_64),
        elf::EM_AARCH64 => Some(Arch::Aarch64),
        _ => None,
    };
    let segments = header.program_headers(order, data).ok()?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let interpreter = segments.iter().find_map(|segment| segment.interpreter(order, data).ok()?).map(text);
    let mut needs = Needs { arch, interpreter, ..Needs::default() };
    let Some(dynamic) = segments.iter().find_map(|segment| segment.dynamic(order, data).ok()?) else {
        return Some(needs);
    };

    // Segments, not sections, are what the loader reads, and a stripped file may have no sections.
    let values = |tag| dynamic.iter().filter(move |entry| entry.d_tag(order) == tag).map(|entry| entry.d_val(order));
    let offset_of = |address: u64| {
        let mut loaded = segments.iter().filter(|segment| segment.p_type(order) == elf::PT_LOAD);
        loaded.find_map(|segment| {
            address
                .checked_sub(segment.p_vaddr(order))
                .filter(|within| *within < segment.p_filesz(order))?
                .checked_add(segment.p_offset(order))
        })
    };
    let (strings, end) = (offset_of(values(elf::DT_STRTAB).next()?)?, data.len().ok()?);
    let string = |index: u64| data.read_bytes_at_until(strings.checked_add(index)?..end, 0).ok().map(text);
    needs.libraries = values(elf::DT_NEEDED).filter_map(string).collect();
    let run_path = values(elf::DT_RUNPATH).next();
    needs.search_path_is_inherited = run_path.is_none();
    let path = run_path.or_else(|| values(elf::DT_RPATH).next()).and_then(string).unwrap_or_default();
    needs.search_path = path.split(':').filter(|entry| !entry.is_empty()).map(str::to_owned).collect();

    let mut next_file = values(elf::DT_VERNEED).next().and_then(offset_of);
    while let Some(at) = next_file {
        let file: &elf::Verneed<LittleEndian> = data.read_at(at).ok()?;
        let mut version_at = at + u64::from(file.vn_aux.get(order));
        for _ in 0..file.vn_cnt.get(order) {
            let version: &elf::Vernaux<LittleEndian> = data.read_at(version_at).ok()?;
            let number =
                string(version.vna_name.get(order).into()).and_then(|name| name.strip_prefix("GLIBC_")?.parse().ok());
            needs.glibc = needs.glibc.max(number);
            version_at += u64::from(version.vna_next.get(order));
        }
        next_file = Some(at + u64::from(file.vn_next.get(order))).filter(|next| *next > at);
    }
    Some(needs)
}

#[test]
fn this_program_needs_libc() {
    let needs = needs(std::fs::File::open("/proc/self/exe").unwrap()).unwrap();
    assert_eq!(needs.arch, Some(Arch::HOST));
    assert!(needs.libraries.contains(&"libc.so.6".to_owned()) && needs.interpreter.unwrap().contains("ld-linux"));
    assert!(needs.glibc.is_some_and(|glibc| glibc <= crate::host::glibc()));
}
