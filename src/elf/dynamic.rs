//! The parts of an ELF file that the loader reads. It reads segments, and a stripped file may have no sections.

use object::elf::{self, Dyn64, FileHeader64, ProgramHeader64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::{LittleEndian, ReadRef};

pub const ORDER: LittleEndian = LittleEndian;

pub struct Dynamic<'a, R> {
    pub data: R,
    pub header: &'a FileHeader64<LittleEndian>,
    pub segments: &'a [ProgramHeader64<LittleEndian>],
    /// Up to the one that ends the table. None for a static program.
    pub entries: &'a [Dyn64<LittleEndian>],
}

impl<'a, R: ReadRef<'a>> Dynamic<'a, R> {
    /// Nothing for a file that isn't a well-formed, 64-bit program or shared library.
    pub fn parse(data: R) -> Option<Self> {
        let header = FileHeader64::<LittleEndian>::parse(data).ok().filter(|header| header.endian().is_ok())?;
        [elf::ET_EXEC, elf::ET_DYN].contains(&header.e_type(ORDER)).then_some(())?;
        let segments = header.program_headers(ORDER, data).ok()?;
        let table = segments.iter().find_map(|segment| segment.dynamic(ORDER, data).transpose()).transpose().ok()?;
        let table = table.unwrap_or_default();
        let end = table.iter().position(|entry| entry.d_tag(ORDER) == elf::DT_NULL).unwrap_or(table.len());
        Some(Self { data, header, segments, entries: &table[..end] })
    }

    pub fn values(&self, tag: elf::DynamicTag) -> impl Iterator<Item = u64> {
        self.entries.iter().filter(move |entry| entry.d_tag(ORDER) == tag).map(|entry| entry.d_val(ORDER))
    }

    /// Where the value of `tag`, an address, is in the file.
    pub fn offset_of(&self, tag: elf::DynamicTag) -> Option<u64> {
        let address = self.values(tag).next()?;
        let mut loaded = self.segments.iter().filter(|segment| segment.p_type(ORDER) == elf::PT_LOAD);
        loaded.find_map(|segment| {
            let within =
                address.checked_sub(segment.p_vaddr(ORDER)).filter(|within| *within < segment.p_filesz(ORDER))?;
            within.checked_add(segment.p_offset(ORDER))
        })
    }

    pub fn string(&self, index: u64) -> Option<&'a [u8]> {
        let start = self.offset_of(elf::DT_STRTAB)?.checked_add(index)?;
        let end = self.data.len().ok()?;
        // The reader's own search for the end gives up after 4 KiB, and an rpath can be longer.
        let long = || {
            self.data.read_bytes_at(start, end.checked_sub(start)?.min(1 << 20)).ok()?.split(|byte| *byte == 0).next()
        };
        self.data.read_bytes_at_until(start..end, 0).ok().or_else(long)
    }

    pub fn interpreter(&self) -> Option<&'a [u8]> {
        self.segments.iter().find_map(|segment| segment.interpreter(ORDER, self.data).ok()?)
    }
}
