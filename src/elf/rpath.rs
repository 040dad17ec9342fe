//! Giving a program or library a new `DT_RPATH`.
//!
//! The string table has no room to grow, so a longer copy goes into a segment at the end of the file, with a copy of
//! the dynamic table when that is full too. Nothing that code refers to moves.
//!
//! The new segment reuses the program header of a note, whose section stays. So the program header table doesn't move,
//! which kernels before 5.18 and `strip` both rely on. Only a library with no note gets a new program header table.

use std::io::{Read, Seek};

use object::elf::{self, Dyn64, ProgramHeader64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader, SectionHeader};
use object::{LittleEndian, ReadCache, ReadRef, bytes_of, bytes_of_slice};

use super::dynamic::{Dynamic, ENDIAN};

type Segment = ProgramHeader64<LittleEndian>;

const DAMAGED: &str = "it is damaged";
/// No address or offset in a valid file comes near this, so sums of a few can't overflow.
const MAX_ADDRESS: u64 = 1 << 48;

/// Bytes to write at an offset, which may be beyond the end.
#[derive(Clone, Debug)]
pub struct Patch(pub u64, pub Vec<u8>);

/// `change` maps the current search path entries to the new ones. Returns no patches if the file needs no change.
pub fn set_rpath(
    file: impl Read + Seek,
    change: impl FnOnce(Vec<&[u8]>) -> Vec<Vec<u8>>,
) -> Result<Vec<Patch>, &'static str> {
    let cache = ReadCache::new(file);
    let file = Dynamic::parse(&cache).ok_or("it isn't a 64-bit ELF program or shared library")?;
    const DF_1_PIE: u64 = 0x0800_0000;
    let is_static_pie = file.interpreter().is_none() && file.values(elf::DT_FLAGS_1).any(|flags| flags & DF_1_PIE != 0);
    if file.entries.is_empty() || is_static_pie {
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

fn has_type(kind: elf::ProgramType) -> impl Fn(&Segment) -> bool {
    move |segment| segment.p_type(ENDIAN) == kind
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

    /// Points `segment` at this place.
    fn assign_to(self, segment: &mut Segment, size: u64) {
        segment.p_offset.set(ENDIAN, self.offset);
        segment.p_vaddr.set(ENDIAN, self.address);
        segment.p_paddr.set(ENDIAN, self.address);
        segment.p_filesz.set(ENDIAN, size);
        segment.p_memsz.set(ENDIAN, size);
    }
}

impl<'a, 'f, R: ReadRef<'a>> Edit<'a, 'f, R> {
    fn new(file: &'f Dynamic<'a, R>) -> Result<Self, &'static str> {
        let sections = file.header.section_headers(ENDIAN, file.data).map_err(|_| DAMAGED)?;
        let length = file.data.len().map_err(|()| DAMAGED)?;
        let is_valid = |segment: &Segment| {
            let (offset, size) = segment.file_range(ENDIAN);
            [offset, segment.p_vaddr(ENDIAN), segment.p_memsz(ENDIAN), segment.p_align(ENDIAN)]
                .iter()
                .all(|value| *value < MAX_ADDRESS)
                && (size == 0 || offset.saturating_add(size) <= length)
        };
        if !file.segments.iter().all(is_valid) {
            return Err(DAMAGED);
        }
        let table = (file.header.e_shoff(ENDIAN), size_of_val(sections) as u64);
        let ranges = file.segments.iter().map(|segment| segment.file_range(ENDIAN));
        let ranges = ranges.chain(sections.iter().filter_map(|section| section.file_range(ENDIAN))).chain([table]);
        let end = ranges.map(|(offset, size)| offset.saturating_add(size)).max().unwrap_or(0).min(length);
        let padding = (length - end <= 0x1_0000).then(|| file.data.read_bytes_at(end, length - end).ok()).flatten();
        if !sections.is_empty() && !padding.is_some_and(|rest| rest.iter().all(|byte| *byte == 0)) {
            return Err("it has extra data appended, which the program may expect to stay at the end of the file");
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

        let dynamic = self.segments.iter().copied().find(has_type(elf::PT_DYNAMIC)).ok_or(DAMAGED)?;
        let mut entries: Vec<Dyn64<LittleEndian>> = file.entries.to_vec();
        entries.retain(|entry| ![elf::DT_RPATH, elf::DT_RUNPATH].contains(&entry.d_tag(ENDIAN)));
        for (tag, value) in [(elf::DT_RPATH, strings_size), (elf::DT_NULL, 0)] {
            let mut entry = file.entries[0];
            entry.d_tag.set(ENDIAN, tag);
            entry.d_val.set(ENDIAN, value);
            entries.push(entry);
        }
        let table_size = size_of_val(&entries[..]);
        let table_must_move = table_size as u64 > dynamic.p_filesz(ENDIAN);

        let mut table_place = Place { offset: dynamic.p_offset(ENDIAN), address: dynamic.p_vaddr(ENDIAN) };
        let strings_place = match self.previously_added_segment(strings_at, strings_size).filter(|_| !table_must_move) {
            Some(index) => self.extend(index, strings_at, strings.len()),
            None if table_must_move => {
                table_place = self.add_segment(table_size + strings.len(), true)?;
                self.segments
                    .iter_mut()
                    .filter(|segment| has_type(elf::PT_DYNAMIC)(segment))
                    .for_each(|segment| table_place.assign_to(segment, table_size as u64));
                self.move_section(dynamic.p_offset(ENDIAN), elf::SHT_DYNAMIC, table_place, table_size);
                table_place.after(table_size)
            }
            None => self.add_segment(strings.len(), false)?,
        };
        self.move_section(strings_at, elf::SHT_STRTAB, strings_place, strings.len());
        for entry in &mut entries {
            match entry.d_tag(ENDIAN) {
                elf::DT_STRTAB => entry.d_val.set(ENDIAN, strings_place.address),
                elf::DT_STRSZ => entry.d_val.set(ENDIAN, strings.len() as u64),
                _ => {}
            }
        }
        self.patches.extend([
            Patch(table_place.offset, bytes_of_slice(&entries).to_vec()),
            Patch(strings_place.offset, strings),
        ]);

        let mut header = *file.header;
        if self.segments.len() > file.segments.len() {
            header.e_phoff.set(ENDIAN, self.length.next_multiple_of(16));
            header.e_phnum.set(ENDIAN, self.segments.len().try_into().map_err(|_| DAMAGED)?);
        }
        self.patches.extend([
            Patch(header.e_phoff(ENDIAN), bytes_of_slice(&self.segments).to_vec()),
            Patch(0, bytes_of(&header).to_vec()),
        ]);
        self.patches.sort_by_key(|patch| patch.0);
        let overlaps = self.patches.windows(2).any(|pair| pair[0].0 + pair[0].1.len() as u64 > pair[1].0);
        if overlaps { Err(DAMAGED) } else { Ok(self.patches) }
    }

    /// The segment that an earlier edit added: the last one, if its string table ends the file. It can simply grow.
    fn previously_added_segment(&self, strings_at: u64, strings_size: u64) -> Option<usize> {
        let index = self.segments.iter().rposition(has_type(elf::PT_LOAD))?;
        let (offset, size) = self.segments[index].file_range(ENDIAN);
        let is_last = offset <= strings_at && [offset + size, strings_at + strings_size] == [self.length; 2];
        (is_last && size == self.segments[index].p_memsz(ENDIAN)).then_some(index)
    }

    fn extend(&mut self, index: usize, strings_at: u64, size: usize) -> Place {
        let segment = &mut self.segments[index];
        let start = Place { offset: segment.p_offset(ENDIAN), address: segment.p_vaddr(ENDIAN) };
        start.assign_to(segment, strings_at - start.offset + size as u64);
        start.after((strings_at - start.offset) as usize)
    }

    /// Adds a loadable segment at the end of the file, and returns where in it `size` bytes can go.
    fn add_segment(&mut self, size: usize, writable: bool) -> Result<Place, &'static str> {
        let loads = || self.file.segments.iter().filter(|segment| has_type(elf::PT_LOAD)(segment));
        let page = loads().map(|load| load.p_align(ENDIAN)).fold(0x1000, u64::max);
        let top = loads().map(|load| load.p_vaddr(ENDIAN) + load.p_memsz(ENDIAN)).max().ok_or(DAMAGED)?;
        let offset = self.length.next_multiple_of(16);
        let start = Place { offset, address: top.next_multiple_of(page) + offset % page };

        // Reuse an unused header, or else a note's. Prefer a note that a GNU_PROPERTY header also covers: nothing is
        // lost.
        let is_repeated = |note: &Segment| {
            self.segments.iter().any(|other| {
                has_type(elf::PT_GNU_PROPERTY)(other) && other.file_range(ENDIAN) == note.file_range(ENDIAN)
            })
        };
        let spare = (0..self.segments.len()).filter(|index| {
            has_type(elf::PT_NOTE)(&self.segments[*index]) || has_type(elf::PT_NULL)(&self.segments[*index])
        });
        let table_size = match spare
            .max_by_key(|index| (has_type(elf::PT_NULL)(&self.segments[*index]), is_repeated(&self.segments[*index])))
        {
            Some(index) => {
                self.segments.remove(index);
                0
            }
            None if self.file.interpreter().is_some() => {
                return Err("it has no note segment whose header could be reused; relink it with -Wl,--build-id");
            }
            None => ((self.segments.len() + 1) * size_of::<Segment>()).next_multiple_of(16),
        };
        let moved_table = (self.segments.len() + 1) as u64 * size_of::<Segment>() as u64;
        if table_size > 0 {
            for segment in self.segments.iter_mut().filter(|segment| has_type(elf::PT_PHDR)(segment)) {
                start.assign_to(segment, moved_table);
            }
        }
        let last = self.segments.iter().rposition(has_type(elf::PT_LOAD)).ok_or(DAMAGED)?;
        let mut added = self.segments[last];
        start.assign_to(&mut added, (table_size + size) as u64);
        added.p_flags.set(ENDIAN, if writable { elf::PF_R | elf::PF_W } else { elf::PF_R });
        added.p_align.set(ENDIAN, page);
        self.segments.insert(last + 1, added);
        Ok(start.after(table_size))
    }

    /// The loader doesn't read sections, but linkers and debuggers do.
    fn move_section(&mut self, from: u64, kind: elf::SectionType, to: Place, size: usize) {
        let is_the_section =
            |section: &elf::SectionHeader64<_>| section.sh_type(ENDIAN) == kind && section.sh_offset(ENDIAN) == from;
        if let Some(index) = self.sections.iter().position(is_the_section) {
            let mut section = self.sections[index];
            section.sh_offset.set(ENDIAN, to.offset);
            section.sh_addr.set(ENDIAN, to.address);
            section.sh_size.set(ENDIAN, size as u64);
            self.patches.push(Patch(
                self.file.header.e_shoff(ENDIAN) + (index * size_of_val(&section)) as u64,
                bytes_of(&section).to_vec(),
            ));
        }
    }
}
