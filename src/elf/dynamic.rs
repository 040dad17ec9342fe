//! The parts of an ELF file that the loader reads. Like the loader, this uses segments: a stripped file may have no
//! sections.

use object::elf::{self, Dyn64, FileHeader64, ProgramHeader64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::{LittleEndian, ReadRef};

use crate::model::Arch;

pub const ENDIAN: LittleEndian = LittleEndian;

pub struct Dynamic<'a, R> {
    pub data: R,
    pub header: &'a FileHeader64<LittleEndian>,
    pub segments: &'a [ProgramHeader64<LittleEndian>],
    /// The dynamic table, up to its `DT_NULL`. Empty for a static program.
    pub entries: &'a [Dyn64<LittleEndian>],
}

impl<'a, R: ReadRef<'a>> Dynamic<'a, R> {
    /// `None` for a file that isn't a well-formed, 64-bit program or shared library.
    pub fn parse(data: R) -> Option<Self> {
        let header = FileHeader64::<LittleEndian>::parse(data).ok().filter(|header| header.endian().is_ok())?;
        if ![elf::ET_EXEC, elf::ET_DYN].contains(&header.e_type(ENDIAN)) {
            return None;
        }
        let segments = header.program_headers(ENDIAN, data).ok()?;
        let table = segments.iter().find_map(|segment| segment.dynamic(ENDIAN, data).transpose()).transpose().ok()?;
        let table = table.unwrap_or_default();
        let end = table.iter().position(|entry| entry.d_tag(ENDIAN) == elf::DT_NULL).unwrap_or(table.len());
        Some(Self { data, header, segments, entries: &table[..end] })
    }

    /// `None` for a processor that CUDA doesn't run on.
    pub fn arch(&self) -> Option<Arch> {
        match self.header.e_machine(ENDIAN) {
            elf::EM_X86_64 => Some(Arch::X86_64),
            elf::EM_AARCH64 => Some(Arch::Aarch64),
            _ => None,
        }
    }

    pub fn values(&self, tag: elf::DynamicTag) -> impl Iterator<Item = u64> {
        self.entries.iter().filter(move |entry| entry.d_tag(ENDIAN) == tag).map(|entry| entry.d_val(ENDIAN))
    }

    /// Converts the virtual address that `tag` holds to a file offset.
    pub fn offset_of(&self, tag: elf::DynamicTag) -> Option<u64> {
        let address = self.values(tag).next()?;
        let mut loaded = self.segments.iter().filter(|segment| segment.p_type(ENDIAN) == elf::PT_LOAD);
        loaded.find_map(|segment| {
            let within =
                address.checked_sub(segment.p_vaddr(ENDIAN)).filter(|within| *within < segment.p_filesz(ENDIAN))?;
            within.checked_add(segment.p_offset(ENDIAN))
        })
    }

    pub fn string(&self, index: u64) -> Option<&'a [u8]> {
        let start = self.offset_of(elf::DT_STRTAB)?.checked_add(index)?;
        let end = self.data.len().ok()?;
        // `object`'s search for the terminating NUL gives up after 4 KiB, and an rpath can be longer.
        let long = || {
            self.data.read_bytes_at(start, end.checked_sub(start)?.min(1 << 20)).ok()?.split(|byte| *byte == 0).next()
        };
        self.data.read_bytes_at_until(start..end, 0).ok().or_else(long)
    }

    pub fn interpreter(&self) -> Option<&'a [u8]> {
        self.segments.iter().find_map(|segment| segment.interpreter(ENDIAN, self.data).ok()?)
    }
}
