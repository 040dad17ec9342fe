//! Writing a `libcuda.so` or `libnvidia-ml.so` to link against, for the sources that have none. No compiler is needed.
//!
//! Like NVIDIA's, it answers every call with an error that says that the real library isn't there.
//!
//! A prefix's manifest records the stub's hash, so a change to its bytes needs a new `REVISION` in
//! `prefix/generated.rs`.
//! That is why this uses `object`'s `Encoder`: its `Writer` would choose the alignments itself.

use std::collections::BTreeSet;

use object::write::StringTable;
use object::write::elf::{Encoder, FileHeader, FileHeaderLayout, ProgramHeader, SectionHeader, Sym};
use object::{LittleEndian, elf};

use crate::model::Arch;

const CUDA_ERROR_STUB_LIBRARY: u8 = 34;
const NVML_ERROR_DRIVER_NOT_LOADED: u8 = 9;
/// The largest page size of any machine.
const PAGE: u64 = 0x1_0000;
const SEGMENT_COUNT: u32 = 4;

/// The sections in order, after the null section at index 0.
const SECTION_NAMES: [&str; 6] = [".hash", ".dynsym", ".dynstr", ".text", ".dynamic", ".shstrtab"];
const DYNSYM_INDEX: u32 = 2;
const DYNSTR_INDEX: u32 = 3;
const TEXT_INDEX: u32 = 4;
const SHSTRTAB_INDEX: u32 = 6;

/// `headers` is the text of the driver's headers.
pub fn driver_stub(arch: Arch, headers: &str) -> Vec<u8> {
    shared_library(arch, "libcuda.so.1", &function_names(headers), CUDA_ERROR_STUB_LIBRARY)
        .expect("the names are identifiers, so they hold no NUL")
}

/// `header` is the text of `nvml.h`.
pub fn nvml_stub(arch: Arch, header: &str) -> Vec<u8> {
    let declaration = regex::Regex::new(r"DECLDIR\s+(?:char\s*)?\*?\s*(nvml\w+)\s*\(").expect("a valid pattern");
    let functions = declaration.captures_iter(header).map(|found| found[1].to_owned()).collect();
    shared_library(arch, "libnvidia-ml.so.1", &functions, NVML_ERROR_DRIVER_NOT_LOADED)
        .expect("the names are identifiers, so they hold no NUL")
}

/// The functions that the headers declare, and the names that their macros redirect to, such as `cuMemcpy_ptds`.
fn function_names(headers: &str) -> BTreeSet<String> {
    let pattern = r"CUDAAPI\s+(cu\w+)|(?m:^\s*#\s*define\s+cu[A-Z]\w*\s+(?:__CUDA_API_(PTDS|PTSZ)\()?(cu[A-Z]\w*))";
    let mut names = BTreeSet::new();
    for found in regex::Regex::new(pattern).expect("a valid pattern").captures_iter(headers) {
        let Some(name) = found.get(1).or(found.get(3)).map(|name| name.as_str()) else { continue };
        names.extend(found.get(2).map(|stream| format!("{name}_{}", stream.as_str().to_lowercase())));
        names.insert(name.to_owned());
    }
    names
}

/// The bytes of a string table, and the offset of each string in it.
fn string_table<'a>(strings: impl IntoIterator<Item = &'a str>) -> object::write::Result<(Vec<u8>, Vec<u32>)> {
    // Offset 0 is the empty string.
    let mut bytes = vec![0];
    let mut table = StringTable::new_in_order(1);
    let ids: Vec<_> = strings.into_iter().map(|string| table.add(string.as_bytes())).collect();
    table.write(&mut bytes, 1)?;
    Ok((bytes, ids.into_iter().map(|id| table.get_offset(id)).collect()))
}

/// A library in which every function is an alias of the same few instructions, which return `status`.
fn shared_library(
    arch: Arch,
    soname: &str,
    functions: &BTreeSet<String>,
    status: u8,
) -> object::write::Result<Vec<u8>> {
    let (machine, code) = match arch {
        // mov eax, status; ret
        Arch::X86_64 => (elf::EM_X86_64, vec![0xb8, status, 0, 0, 0, 0xc3]),
        // mov w0, status; ret
        Arch::Aarch64 => {
            (elf::EM_AARCH64, [0x5280_0000 | u32::from(status) << 5, 0xd65f_03c0].map(u32::to_le_bytes).concat())
        }
    };
    let encoder = Encoder::new(LittleEndian, true, machine);
    let (strings, string_offsets) = string_table([soname].into_iter().chain(functions.iter().map(String::as_str)))?;
    let (section_names, section_name_offsets) = string_table(SECTION_NAMES)?;
    // Symbol 0 is the null symbol.
    let symbol_count = functions.len() as u32 + 1;

    // Lay the sections out after the headers. The first segment maps the file at address 0, so an offset is an address.
    let mut end = encoder.file_header_size() + u64::from(SEGMENT_COUNT) * encoder.program_header_size();
    let mut place = |header: SectionHeader, size: u64| {
        let offset = end;
        end = (offset + size).next_multiple_of(16);
        SectionHeader { sh_offset: offset, sh_addr: offset, sh_size: size, sh_addralign: 8, ..header }
    };
    let text_header = SectionHeader {
        sh_type: elf::SHT_PROGBITS,
        sh_flags: elf::SHF_ALLOC | elf::SHF_EXECINSTR,
        ..Default::default()
    };
    let hash = place(encoder.hash_section_header(DYNSYM_INDEX), encoder.hash_size(1, symbol_count));
    let dynsym = place(encoder.dynsym_section_header(DYNSTR_INDEX, 1), u64::from(symbol_count) * encoder.sym_size());
    let dynstr = place(encoder.dynstr_section_header(), strings.len() as u64);
    let text = place(text_header, code.len() as u64);
    let dynamic_entries = [
        (elf::DT_SONAME, string_offsets[0].into()),
        (elf::DT_HASH, hash.sh_addr),
        (elf::DT_STRTAB, dynstr.sh_addr),
        (elf::DT_SYMTAB, dynsym.sh_addr),
        (elf::DT_STRSZ, dynstr.sh_size),
        (elf::DT_SYMENT, encoder.sym_size()),
        (elf::DT_NULL, 0),
    ];
    let mut dynamic =
        place(encoder.dynamic_section_header(DYNSTR_INDEX), dynamic_entries.len() as u64 * encoder.dyn_size());
    // It's writable, so it must be mapped on another page than the code.
    dynamic.sh_addr += PAGE;
    let shstrtab = SectionHeader { sh_addr: 0, ..place(encoder.strtab_section_header(), section_names.len() as u64) };

    let mut file = Vec::new();
    let header = FileHeader { e_type: elf::ET_DYN, e_machine: machine, ..Default::default() };
    let layout = FileHeaderLayout {
        e_phoff: encoder.file_header_size(),
        segment_num: SEGMENT_COUNT,
        e_shoff: end,
        section_num: SECTION_NAMES.len() as u32 + 1,
        shstrtab_index: SHSTRTAB_INDEX,
    };
    encoder.file_header(&mut file, &header, &layout)?;
    for segment in segments(&dynamic) {
        encoder.program_header(&mut file, &segment);
    }

    let pad_to = |file: &mut Vec<u8>, offset: u64| file.resize(offset as usize, 0);
    // Nothing depends on fast lookups in a stub, so all the symbols share one bucket.
    encoder.hash_table(&mut file, 1, symbol_count, |symbol| (symbol > 0).then_some(0));
    pad_to(&mut file, dynsym.sh_offset);
    encoder.null_symbol(&mut file);
    for &st_name in &string_offsets[1..] {
        let symbol = Sym {
            st_name,
            st_info: elf::SymbolInfo::new(elf::STB_GLOBAL, elf::STT_FUNC),
            section: Some(TEXT_INDEX),
            st_value: text.sh_addr,
            st_size: text.sh_size,
            st_other: elf::SymbolOther::default(),
            st_shndx: elf::SymbolSection::default(),
        };
        encoder.symbol(&mut file, &symbol);
    }
    pad_to(&mut file, dynstr.sh_offset);
    file.extend(strings);
    pad_to(&mut file, text.sh_offset);
    file.extend(code);
    pad_to(&mut file, dynamic.sh_offset);
    for (tag, value) in dynamic_entries {
        encoder.dynamic(&mut file, tag, value)?;
    }
    pad_to(&mut file, shstrtab.sh_offset);
    file.extend(section_names);

    pad_to(&mut file, layout.e_shoff);
    encoder.null_section_header(&mut file, &layout);
    for (section, sh_name) in [hash, dynsym, dynstr, text, dynamic, shstrtab].into_iter().zip(section_name_offsets) {
        encoder.section_header(&mut file, &SectionHeader { sh_name, ..section });
    }
    Ok(file)
}

fn segments(dynamic: &SectionHeader) -> [ProgramHeader; SEGMENT_COUNT as usize] {
    let segment = |p_type, p_flags, p_offset, address, size, p_align| ProgramHeader {
        p_type,
        p_flags,
        p_offset,
        p_vaddr: address,
        p_paddr: address,
        p_filesz: size,
        p_memsz: size,
        p_align,
    };
    let writable = elf::PF_R | elf::PF_W;
    [
        segment(elf::PT_LOAD, elf::PF_R | elf::PF_X, 0, 0, dynamic.sh_offset, PAGE),
        segment(elf::PT_LOAD, writable, dynamic.sh_offset, dynamic.sh_addr, dynamic.sh_size, PAGE),
        segment(elf::PT_DYNAMIC, writable, dynamic.sh_offset, dynamic.sh_addr, dynamic.sh_size, 8),
        // Without this one, the loader would make the stack executable.
        segment(elf::PT_GNU_STACK, writable, 0, 0, 0, 16),
    ]
}

#[test]
fn the_bytes_are_those_that_existing_prefixes_record() {
    let headers = "CUresult CUDAAPI cuInit(unsigned);\n#define cuMemcpy __CUDA_API_PTDS(cuMemcpy)\n";
    // The hashes of what cudapin 0.1.0 writes for these headers.
    for (arch, released) in [
        (Arch::X86_64, "32f719d58581957fed807091e20c0c19f7fd742debcf6e4d2aa0428919fecc2d"),
        (Arch::Aarch64, "e4a8646a50fa6f1c6931760834e7451cfcc75d855a620918dadeb0d5a2f6b0b5"),
    ] {
        assert_eq!(crate::model::Sha256::of(driver_stub(arch, headers)).to_string(), released, "{arch}");
    }
}

#[test]
fn the_nvml_stub_has_the_function_that_returns_a_string() {
    let stub = nvml_stub(Arch::X86_64, "const DECLDIR char* nvmlErrorString(nvmlReturn_t result);");
    assert!(String::from_utf8_lossy(&stub).contains("nvmlErrorString"));
}
