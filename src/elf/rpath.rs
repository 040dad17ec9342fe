//! Giving a program or library a new `DT_RPATH`.
//!
//! The string table has no room to grow, so a longer copy goes into a segment at the end of the file, with a copy of
//! the dynamic table when that is full too. Nothing that code refers to moves.
//!
//! The new segment takes the header of a note, whose section stays. That leaves the table of segments where it is,
//! which kernels before 5.18 and `strip` both rely on. Only a library with no note gets a new table.

use std::io::{Read, Seek};

use object::elf::{self, Dyn64, ProgramHeader64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader, SectionHeader};
use object::{LittleEndian, ReadCache, ReadRef, U64, bytes_of, bytes_of_slice};

use super::dynamic::{Dynamic, ORDER};

type Segment = ProgramHeader64<LittleEndian>;

const DAMAGED: &str = "it is damaged";
/// No address or offset in a sound file comes near this, so sums of a few can't overflow.
const LIMIT: u64 = 1 << 48;

/// Bytes to write at an offset, which may be beyond the end.
pub struct Patch(pub u64, pub Vec<u8>);

/// `change` is given the entries that are there, and returns those that should be. No patches means no change.
pub fn set_rpath(
    file: impl Read + Seek,
    change: impl FnOnce(Vec<&[u8]>) -> Vec<Vec<u8>>,
) -> Result<Vec<Patch>, &'static str> {
    let cache = ReadCache::new(file);
    let file = Dynamic::parse(&cache).ok_or("it isn't a 64-bit ELF program or shared library")?;
    if file.entries.is_empty()
        || file.interpreter().is_none() && file.values(elf::DT_FLAGS_1).any(|flags| flags & 0x0800_0000 != 0)
    {
        return Err("it is linked statically, so it has no search path");
    }
    let runpath = file.values(elf::DT_RUNPATH).last();
    let old =
        runpath.or(file.values(elf::DT_RPATH).last()).map(|index| file.string(index).ok_or(DAMAGED)).transpose()?;
    let new = change(old.iter().flat_map(|path| path.split(|byte| *byte == b':')).collect()).join(&b':');
    if runpath.is_none() && old == Some(&new) {
        return Ok(Vec::new());
    }
    Edit::new(&file)?.apply(&new)
}

struct Edit<'a, 'f, R> {
    file: &'f Dynamic<'a, R>,
    sections: &'a [elf::SectionHeader64<LittleEndian>],
    segments: Vec<Segment>,
    length: u64,
    patches: Vec<Patch>,
}

fn is(kind: elf::ProgramType) -> impl Fn(&Segment) -> bool {
    move |segment| segment.p_type(ORDER) == kind
}

/// Where something is: in the file, and in memory.
#[derive(Clone, Copy)]
struct Place {
    offset: u64,
    address: u64,
}

impl Place {
    fn after(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes as u64, address: self.address + bytes as u64 }
    }

    fn give(self, segment: &mut Segment, size: u64) {
        let [offset, address, size] = [self.offset, self.address, size].map(|value| U64::new(ORDER, value));
        (segment.p_offset, segment.p_vaddr, segment.p_paddr, segment.p_filesz, segment.p_memsz) =
            (offset, address, address, size, size);
    }
}

impl<'a, 'f, R: ReadRef<'a>> Edit<'a, 'f, R> {
    fn new(file: &'f Dynamic<'a, R>) -> Result<Self, &'static str> {
        let sections = file.header.section_headers(ORDER, file.data).map_err(|_| DAMAGED)?;
        let length = file.data.len().map_err(|()| DAMAGED)?;
        let sound = |segment: &Segment| {
            let (offset, size) = segment.file_range(ORDER);
            [offset, segment.p_vaddr(ORDER), segment.p_memsz(ORDER), segment.p_align(ORDER)]
                .iter()
                .all(|value| *value < LIMIT)
                && (size == 0 || offset.saturating_add(size) <= length)
        };
        if !file.segments.iter().all(sound) {
            return Err(DAMAGED);
        }
        let table = (file.header.e_shoff(ORDER), size_of_val(sections) as u64);
        let ranges = file.segments.iter().map(|segment| segment.file_range(ORDER));
        let ranges = ranges.chain(sections.iter().filter_map(|section| section.file_range(ORDER))).chain([table]);
        let end = ranges.map(|(offset, size)| offset.saturating_add(size)).max().unwrap_or(0).min(length);
        let padding = (length - end <= 0x1_0000).then(|| file.data.read_bytes_at(end, length - end).ok()).flatten();
        if !sections.is_empty() && !padding.is_some_and(|rest| rest.iter().all(|byte| *byte == 0)) {
            return Err("it has data appended, which it may expect to find at its end");
        }
        Ok(Self { file, sections, segments: file.segments.to_vec(), length, patches: Vec::new() })
    }

    fn apply(mut self, rpath: &[u8]) -> Result<Vec<Patch>, &'static str> {
        let file = self.file;
        let (strings_at, strings_size) =
            file.offset_of(elf::DT_STRTAB).zip(file.values(elf::DT_STRSZ).next()).ok_or(DAMAGED)?;
        let old_strings = file.data.read_bytes_at(strings_at, strings_size).map_err(|()| DAMAGED)?;
        // The loader would read a name that runs past the table's end, and the copy wouldn't have it.
        let mut names = [elf::DT_NEEDED, elf::DT_SONAME].into_iter().flat_map(|tag| file.values(tag));
        if old_strings.last() != Some(&0) || names.any(|index| index >= strings_size) {
            return Err(DAMAGED);
        }
        let strings = [old_strings, rpath, &[0]].concat();

        let dynamic = self.segments.iter().copied().find(is(elf::PT_DYNAMIC)).ok_or(DAMAGED)?;
        let mut entries: Vec<Dyn64<LittleEndian>> = file.entries.to_vec();
        entries.retain(|entry| ![elf::DT_RPATH, elf::DT_RUNPATH].contains(&entry.d_tag(ORDER)));
        for (tag, value) in [(elf::DT_RPATH, strings_size), (elf::DT_NULL, 0)] {
            let mut entry = file.entries[0];
            entry.d_tag.set(ORDER, tag);
            entry.d_val.set(ORDER, value);
            entries.push(entry);
        }
        let table_size = size_of_val(&entries[..]);
        let is_full = table_size as u64 > dynamic.p_filesz(ORDER);

        let mut table_place = Place { offset: dynamic.p_offset(ORDER), address: dynamic.p_vaddr(ORDER) };
        let strings_place = match self.earlier_addition(strings_at, strings_size).filter(|_| !is_full) {
            Some(index) => self.extend(index, strings_at, strings.len()),
            None if is_full => {
                table_place = self.add_segment(table_size + strings.len(), true)?;
                self.segments
                    .iter_mut()
                    .filter(|segment| is(elf::PT_DYNAMIC)(segment))
                    .for_each(|segment| table_place.give(segment, table_size as u64));
                self.move_section(dynamic.p_offset(ORDER), elf::SHT_DYNAMIC, table_place, table_size);
                table_place.after(table_size)
            }
            None => self.add_segment(strings.len(), false)?,
        };
        self.move_section(strings_at, elf::SHT_STRTAB, strings_place, strings.len());
        for entry in &mut entries {
            match entry.d_tag(ORDER) {
                elf::DT_STRTAB => entry.d_val.set(ORDER, strings_place.address),
                elf::DT_STRSZ => entry.d_val.set(ORDER, strings.len() as u64),
                _ => {}
            }
        }
        self.patches.extend([
            Patch(table_place.offset, bytes_of_slice(&entries).to_vec()),
            Patch(strings_place.offset, strings),
        ]);

        let mut header = *file.header;
        if self.segments.len() > file.segments.len() {
            header.e_phoff.set(ORDER, self.length.next_multiple_of(16));
            header.e_phnum.set(ORDER, self.segments.len().try_into().map_err(|_| DAMAGED)?);
        }
        self.patches.extend([
            Patch(header.e_phoff(ORDER), bytes_of_slice(&self.segments).to_vec()),
            Patch(0, bytes_of(&header).to_vec()),
        ]);
        self.patches.sort_by_key(|patch| patch.0);
        let overlaps = self.patches.windows(2).any(|pair| pair[0].0 + pair[0].1.len() as u64 > pair[1].0);
        if overlaps { Err(DAMAGED) } else { Ok(self.patches) }
    }

    /// The last segment, if it ends the file with the string table, as after an earlier edit.
    fn earlier_addition(&self, strings_at: u64, strings_size: u64) -> Option<usize> {
        let index = self.segments.iter().rposition(is(elf::PT_LOAD))?;
        let (offset, size) = self.segments[index].file_range(ORDER);
        let is_last = offset <= strings_at && [offset + size, strings_at + strings_size] == [self.length; 2];
        (is_last && size == self.segments[index].p_memsz(ORDER)).then_some(index)
    }

    fn extend(&mut self, index: usize, strings_at: u64, size: usize) -> Place {
        let segment = &mut self.segments[index];
        let start = Place { offset: segment.p_offset(ORDER), address: segment.p_vaddr(ORDER) };
        start.give(segment, strings_at - start.offset + size as u64);
        start.after((strings_at - start.offset) as usize)
    }

    /// Returns where `size` bytes can go.
    fn add_segment(&mut self, size: usize, writable: bool) -> Result<Place, &'static str> {
        let loads = || self.file.segments.iter().filter(|segment| is(elf::PT_LOAD)(segment));
        let page = loads().map(|load| load.p_align(ORDER)).fold(0x1000, u64::max);
        let top = loads().map(|load| load.p_vaddr(ORDER) + load.p_memsz(ORDER)).max().ok_or(DAMAGED)?;
        let offset = self.length.next_multiple_of(16);
        let start = Place { offset, address: top.next_multiple_of(page) + offset % page };

        // A note that a GNU_PROPERTY header also points to loses nothing.
        let is_repeated = |note: &Segment| {
            self.segments
                .iter()
                .any(|other| is(elf::PT_GNU_PROPERTY)(other) && other.file_range(ORDER) == note.file_range(ORDER))
        };
        let spare = (0..self.segments.len())
            .filter(|index| is(elf::PT_NOTE)(&self.segments[*index]) || is(elf::PT_NULL)(&self.segments[*index]));
        let table_size = match spare
            .max_by_key(|index| (is(elf::PT_NULL)(&self.segments[*index]), is_repeated(&self.segments[*index])))
        {
            Some(index) => {
                self.segments.remove(index);
                0
            }
            None if self.file.interpreter().is_some() => {
                return Err("it has no note segment to make room with; link it again with -Wl,--build-id");
            }
            None => ((self.segments.len() + 1) * size_of::<Segment>()).next_multiple_of(16),
        };
        let moved_table = (self.segments.len() + 1) as u64 * size_of::<Segment>() as u64;
        self.segments
            .iter_mut()
            .filter(|segment| table_size > 0 && is(elf::PT_PHDR)(segment))
            .for_each(|segment| start.give(segment, moved_table));
        let last = self.segments.iter().rposition(is(elf::PT_LOAD)).ok_or(DAMAGED)?;
        let mut added = self.segments[last];
        start.give(&mut added, (table_size + size) as u64);
        added.p_flags.set(ORDER, if writable { elf::PF_R | elf::PF_W } else { elf::PF_R });
        added.p_align.set(ORDER, page);
        self.segments.insert(last + 1, added);
        Ok(start.after(table_size))
    }

    /// The loader doesn't read sections, but linkers and debuggers do.
    fn move_section(&mut self, from: u64, kind: elf::SectionType, to: Place, size: usize) {
        let is_it =
            |section: &elf::SectionHeader64<_>| section.sh_type(ORDER) == kind && section.sh_offset(ORDER) == from;
        if let Some(index) = self.sections.iter().position(is_it) {
            let mut section = self.sections[index];
            [section.sh_offset, section.sh_addr, section.sh_size] =
                [to.offset, to.address, size as u64].map(|value| U64::new(ORDER, value));
            self.patches.push(Patch(
                self.file.header.e_shoff(ORDER) + (index * size_of_val(&section)) as u64,
                bytes_of(&section).to_vec(),
            ));
        }
    }
}
