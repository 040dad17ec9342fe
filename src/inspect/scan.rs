//! Finds the CUDA libraries that one file uses: those that it's linked to, and those whose names are in its bytes.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};
use serde::Serialize;

use crate::disk::{FileSystem, Local};
use crate::elf::{self, GpuCode, Needs};
use crate::model::{Component, is_name_of, named_enum};

const DRIVER: &str = "libcuda.so";
const PTX_LINES: [&str; 2] = [".target sm_", ".version "];
const CHUNK: u64 = 4 << 20;
/// Chunks overlap by more than the longest word, so that no word is lost at a boundary.
const OVERLAP: usize = 128;

named_enum!(Linkage, "kind of use", {
    Linked = "linked",
    /// The file isn't linked to the library, but holds its name or a function's name, presumably for `dlopen`.
    Opened = "opened",
    /// The file is part of a source tree, and building it takes the component.
    Source = "source",
});

#[derive(Clone, Debug, Serialize)]
pub struct LibraryUse {
    pub component: Component,
    pub how: Linkage,
    /// File names such as `libcublas.so.12`. If linked, the file needs all of them. If opened, any one will do.
    /// In a source file, the words that ask for it, such as `-lcublas`.
    pub names: BTreeSet<String>,
}

pub struct Scan {
    pub needs: Needs,
    pub uses: Vec<LibraryUse>,
    pub uses_driver: bool,
    pub gpu_code: GpuCode,
}

/// Matches the start of each library name, function name and PTX directive that the scan looks for.
static WORDS: LazyLock<AhoCorasick> = LazyLock::new(|| {
    let of_components = Component::libraries()
        .flat_map(|component| component.definition().symbols.iter().chain(&component.definition().libraries));
    let words = of_components.map(|word| word.trim_end_matches('*')).chain([DRIVER]).chain(PTX_LINES);
    AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(words).expect("a few short words")
});

impl Scan {
    pub fn of(path: &Path) -> io::Result<Self> {
        Self::of_file_in(&Local, path)
    }

    pub fn of_file_in(files: &dyn FileSystem, path: &Path) -> io::Result<Self> {
        let needs = elf::needs_in(files, path).unwrap_or_default();
        let mut gpu_code = GpuCode::read(files.open(path)?);
        let mut names = BTreeMap::<(Component, Linkage), BTreeSet<String>>::new();
        let mut uses_driver = false;
        let mut found_by_symbol = Vec::new();
        for word in find_words(files, path, gpu_code.containers.clone())?.iter().chain(&needs.libraries) {
            let how = if needs.libraries.contains(word) { Linkage::Linked } else { Linkage::Opened };
            if let Some(component) = Component::of_library(word) {
                names.entry((component, how)).or_default().insert(word.clone());
            } else if word.starts_with('.') {
                gpu_code.add_ptx_line(word);
            } else {
                uses_driver |= is_name_of("libcuda", word);
                let has_symbol = |component: &Component| {
                    component.definition().symbols.iter().any(|symbol| word.starts_with(symbol))
                };
                found_by_symbol.extend(Component::libraries().find(has_symbol));
            }
        }
        // cudarc and others build a library's name at run time, so the file holds only the names of its functions.
        for component in found_by_symbol {
            let unversioned = component.main_library().map(|library| format!("{library}.so"));
            names.entry((component, Linkage::Opened)).or_insert_with(|| unversioned.into_iter().collect());
        }
        let is_redundant = |(component, how): &(Component, Linkage)| {
            *how == Linkage::Opened && names.contains_key(&(*component, Linkage::Linked))
        };
        let uses = names.iter().filter(|(key, _)| !is_redundant(key)).map(|(&(component, how), names)| LibraryUse {
            component,
            how,
            names: names.clone(),
        });
        Ok(Self { uses: uses.collect(), needs, uses_driver, gpu_code })
    }
}

/// Each match of `WORDS` in the file, extended to the end of the name or version that it starts. The byte range
/// `skipped` isn't read.
pub(super) fn find_words(files: &dyn FileSystem, path: &Path, skipped: Range<u64>) -> io::Result<BTreeSet<String>> {
    let mut file = files.open(path)?;
    let mut words = words_in(file.by_ref().take(skipped.start))?;
    // A damaged file may claim a range that ends beyond its own end.
    let length = file.seek(SeekFrom::End(0))?;
    file.seek(SeekFrom::Start(skipped.end.min(length)))?;
    words.extend(words_in(file)?);
    Ok(words)
}

fn words_in(mut file: impl Read) -> io::Result<BTreeSet<String>> {
    let mut words = BTreeSet::new();
    let mut buffer = Vec::new();
    loop {
        let is_last = (file.by_ref().take(CHUNK).read_to_end(&mut buffer)? as u64) < CHUNK;
        let end = if is_last { buffer.len() } else { buffer.len() - OVERLAP };
        for found in WORDS.find_iter(&buffer).take_while(|found| found.start() < end) {
            let rest = buffer[found.end()..]
                .iter()
                .take(OVERLAP / 2)
                .take_while(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(byte));
            let word = String::from_utf8_lossy(&buffer[found.start()..found.end() + rest.count()]);
            words.insert(word.trim_end_matches('.').to_owned());
        }
        if is_last {
            return Ok(words);
        }
        buffer.drain(..end);
    }
}
