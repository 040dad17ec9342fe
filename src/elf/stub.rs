//! Writing a `libcuda.so` to link against, for the sources that have none. No compiler is needed.
//!
//! Like NVIDIA's, it answers every call with error 34, which says that a stub was loaded.

use std::collections::BTreeSet;

use crate::model::Arch;

const SONAME: &str = "libcuda.so.1";
const SECTION_NAMES: [&str; 7] = ["", ".hash", ".dynsym", ".dynstr", ".text", ".dynamic", ".shstrtab"];
/// The largest page size of any machine.
const PAGE: u64 = 0x1_0000;

/// `headers` is the text of the driver's headers.
pub fn driver_stub(arch: Arch, headers: &str) -> Vec<u8> {
    library(arch, &functions(headers))
}

/// Each name that is declared, and each that a macro turns one into.
fn functions(headers: &str) -> BTreeSet<String> {
    let pattern = r"CUDAAPI\s+(cu\w+)|(?m:^\s*#\s*define\s+cu[A-Z]\w*\s+(?:__CUDA_API_(PTDS|PTSZ)\()?(cu[A-Z]\w*))";
    let mut names = BTreeSet::new();
    for found in regex_lite::Regex::new(pattern).expect("a valid pattern").captures_iter(headers) {
        let Some(name) = found.get(1).or(found.get(3)).map(|name| name.as_str()) else { continue };
        names.extend(found.get(2).map(|stream| format!("{name}_{}", stream.as_str().to_lowercase())));
        names.insert(name.to_owned());
    }
    names
}

/// Little-endian numbers, each given with its size in bytes.
fn fields(fields: &[(u64, usize)]) -> Vec<u8> {
    fields.iter().flat_map(|(value, size)| value.to_le_bytes().into_iter().take(*size)).collect()
}

/// A string table, and where each string is in it.
fn strings<'a>(items: impl IntoIterator<Item = &'a str>) -> (Vec<u8>, Vec<u64>) {
    let (mut table, mut offsets) = (Vec::new(), Vec::new());
    for item in items {
        offsets.push(table.len() as u64);
        table.extend(item.bytes().chain([0]));
    }
    (table, offsets)
}

fn library(arch: Arch, functions: &BTreeSet<String>) -> Vec<u8> {
    const HEADERS: u64 = 64 + 4 * 56;
    let (machine, code): (u64, &[u8]) = match arch {
        // mov eax, 34; ret
        Arch::X86_64 => (62, &[0xb8, 34, 0, 0, 0, 0xc3]),
        // mov w0, 34; ret
        Arch::Aarch64 => (183, &[0x40, 0x04, 0x80, 0x52, 0xc0, 0x03, 0x5f, 0xd6]),
    };
    let count = functions.len() as u64 + 1;
    let (names, name_at) = strings(["", SONAME].into_iter().chain(functions.iter().map(String::as_str)));
    let (section_names, section_name_at) = strings(SECTION_NAMES);
    // One bucket, whose chain runs from the last symbol down to the first.
    let chain = (0..count).map(|symbol| symbol.saturating_sub(1));
    let hash = fields(&[1, count, count - 1].into_iter().chain(chain).map(|word| (word, 4)).collect::<Vec<_>>());
    let sizes = [0, hash.len(), count as usize * 24, names.len(), code.len(), 7 * 16, section_names.len()]
        .map(|size| size as u64);
    let mut at = [0, HEADERS, 0, 0, 0, 0, 0, 0];
    (1..7).for_each(|index| at[index + 1] = (at[index] + sizes[index]).next_multiple_of(16));
    let dynamic_address = at[5] + PAGE;

    let symbols = name_at[2..]
        .iter()
        .flat_map(|name| fields(&[(*name, 4), (0x12, 1), (0, 1), (4, 2), (at[4], 8), (sizes[4], 8)]));
    // SONAME, HASH, STRTAB, SYMTAB, STRSZ, SYMENT, and the end.
    let dynamic = [14, name_at[1], 4, at[1], 5, at[3], 6, at[2], 10, sizes[3], 11, 24, 0, 0].map(|word| (word, 8));
    let segment = |kind, flags, offset, address, size, align| {
        fields(&[(kind, 4), (flags, 4), (offset, 8), (address, 8), (address, 8), (size, 8), (size, 8), (align, 8)])
    };
    let mut file = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
    file.extend(fields(&[
        (3, 2),
        (machine, 2),
        (1, 4),
        (0, 8),
        (64, 8),
        (at[7], 8),
        (0, 4),
        (64, 2),
        (56, 2),
        (4, 2),
        (64, 2),
        (7, 2),
        (6, 2),
    ]));
    // Two to load, the dynamic table, and one that says that the stack holds no code.
    file.extend(segment(1, 5, 0, 0, at[5], PAGE));
    file.extend(segment(1, 6, at[5], dynamic_address, sizes[5], PAGE));
    file.extend(segment(2, 6, at[5], dynamic_address, sizes[5], 8));
    file.extend(segment(0x6474_e551, 6, 0, 0, 0, 16));
    let bodies =
        [hash, [0; 24].into_iter().chain(symbols).collect(), names, code.to_vec(), fields(&dynamic), section_names];
    for (body, end) in bodies.into_iter().zip(&at[2..]) {
        file.extend(body);
        file.resize(*end as usize, 0);
    }
    // For each section: its type, flags, address, link, info and size of an entry.
    let sections = [
        [0; 6],
        [5, 2, at[1], 2, 0, 4],
        [11, 2, at[2], 3, 1, 24],
        [3, 2, at[3], 0, 0, 0],
        [1, 6, at[4], 0, 0, 0],
        [6, 3, dynamic_address, 3, 0, 16],
        [3, 0, 0, 0, 0, 0],
    ];
    for (index, [kind, flags, address, link, info, entry]) in sections.into_iter().enumerate() {
        let (name, align) = (section_name_at[index], if index == 0 { 0 } else { 8 });
        file.extend(fields(&[
            (name, 4),
            (kind, 4),
            (flags, 8),
            (address, 8),
            (at[index], 8),
            (sizes[index], 8),
            (link, 4),
            (info, 4),
            (align, 8),
            (entry, 8),
        ]));
    }
    file
}
