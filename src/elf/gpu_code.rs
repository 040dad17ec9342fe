//! Which GPUs a file holds code for, from the headers in its `.nv_fatbin` section.
//!
//! ```text
//! a container   u32 magic, u16 version, u16 header's size, u64 size of its entries; one for each source file
//! an entry      u16 kind (1 PTX, 2 cubin), u16 version, u32 header's size, u64 body's size,
//!               u32 compressed size without padding, at 24: u16 minor and u16 major of its PTX, u32 capability,
//!               at 40: u64 flags
//! ```

use std::collections::BTreeSet;
use std::fmt;
use std::io::{Read, Seek};
use std::ops::Range;
use std::str::FromStr;

use itertools::Itertools;
use object::ReadRef;
use object::read::elf::{FileHeader, SectionHeader};

use super::dynamic::{Dynamic, ENDIAN};
use super::limited::LimitedCache;
use crate::model::{Capability, CudaVersion};

const MAGIC: u64 = 0xBA55_ED50;
// An entry's flags, as nvcc 13.0 writes them.
const LZ4_FLAG: u64 = 1 << 13;
const ZSTD_FLAG: u64 = 1 << 15;
const EXACT_FLAG: u64 = 1 << 20;
const FAMILY_FLAG: u64 = 1 << 21;
/// An entry of at least this size always has kernels, so its body isn't searched.
const LARGE_ENTRY_BYTES: u64 = 8192;

/// How much of a smaller entry is decompressed.
const MAX_UNPACKED_BYTES: usize = 1 << 20;

const KIND_PTX: u64 = 1;
const KIND_CUBIN: u64 = 2;

/// The features that a build may use, which limit the later GPUs that can run it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FeatureSet {
    /// Those that all later GPUs have, as in `sm_100`.
    Baseline,
    /// Those of the GPU's family, as in `sm_100f`.
    Family,
    /// Those of that capability alone, as in `sm_100a`.
    Exact,
}

/// A cubin or PTX for one target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GpuBuild {
    pub ptx: bool,
    pub capability: Capability,
    pub features: FeatureSet,
}

impl FromStr for GpuBuild {
    type Err = String;

    /// Reads a word such as `sm_90a`, `90a` or `compute_80`.
    fn from_str(word: &str) -> Result<Self, String> {
        let features = match word.chars().last() {
            Some('a') => FeatureSet::Exact,
            Some('f') => FeatureSet::Family,
            _ => FeatureSet::Baseline,
        };
        Ok(Self { ptx: word.starts_with("compute"), capability: word.trim_end_matches(['a', 'f']).parse()?, features })
    }
}

impl<'de> serde::Deserialize<'de> for GpuBuild {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        crate::util::yaml::from_text(deserializer)
    }
}

impl fmt::Display for GpuBuild {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = match self.features {
            FeatureSet::Baseline => "",
            FeatureSet::Family => "f",
            FeatureSet::Exact => "a",
        };
        write!(f, "{}{suffix}", self.capability.sm())
    }
}

#[derive(Clone, Default)]
pub struct GpuCode {
    pub builds: BTreeSet<GpuBuild>,
    /// Where in the file the containers are. Text that looks like PTX there has been accounted for.
    pub containers: Range<u64>,
    /// The oldest CUDA whose driver loads all of its PTX.
    pub ptx_needs: Option<CudaVersion>,
}

/// The little-endian integer of `length` bytes at `at`.
fn read_integer(bytes: &[u8], at: usize, length: usize) -> u64 {
    bytes[at..at + length].iter().rev().fold(0, |value, byte| value << 8 | u64::from(*byte))
}

/// nvcc adds a container with no kernels to everything that it links, which says nothing about the GPUs supported.
fn has_kernels(header: &[u8], body: &[u8]) -> bool {
    let flags = read_integer(header, 40, 8);
    let mut unpacked = Vec::new();
    if flags & ZSTD_FLAG != 0 {
        let _ = zstd::Decoder::with_buffer(body)
            .map(|decoder| decoder.single_frame().take(MAX_UNPACKED_BYTES as u64).read_to_end(&mut unpacked));
    } else if flags & LZ4_FLAG != 0 {
        let block = body.get(..read_integer(header, 16, 4) as usize).unwrap_or(body);
        // LZ4 can't shrink anything by more than this factor.
        unpacked = vec![0; MAX_UNPACKED_BYTES.min(block.len() * 255)];
        let length = lz4_flex::block::decompress_into(block, &mut unpacked).unwrap_or(0);
        unpacked.truncate(length);
    }
    [body, &unpacked].iter().any(|bytes| bytes.windows(6).any(|word| word == b".text." || word == b".entry"))
}

impl GpuCode {
    pub fn read(file: impl Read + Seek) -> Self {
        let mut code = Self::default();
        let _ = code.add_containers(&LimitedCache::new(file));
        code
    }

    fn add_containers<'a>(&mut self, data: impl ReadRef<'a>) -> Option<()> {
        let sections = Dynamic::parse(data)?.header.sections(ENDIAN, data).ok()?;
        let (mut at, size) = sections.section_by_name(ENDIAN, b".nv_fatbin")?.1.file_range(ENDIAN)?;
        let end = at.checked_add(size)?;
        self.containers = at..at;
        while at < end {
            let header = data.read_bytes_at(at, 16).ok()?;
            if read_integer(header, 0, 4) != MAGIC {
                // Containers are padded apart with zeros.
                if read_integer(header, 0, 8) != 0 {
                    return None;
                }
                at += 8;
                continue;
            }
            let start = at + read_integer(header, 6, 2).max(16);
            let container_end = start.checked_add(read_integer(header, 8, 8))?;
            self.add_entries(data, start, container_end)?;
            self.containers.end = container_end;
            at = container_end.checked_next_multiple_of(8)?;
        }
        Some(())
    }

    fn add_entries<'a>(&mut self, data: impl ReadRef<'a>, mut at: u64, end: u64) -> Option<()> {
        let mut headers = Vec::new();
        let mut any_kernels = false;
        while at < end {
            let header = data.read_bytes_at(at, 48).ok()?;
            let body = at + read_integer(header, 4, 4).max(48);
            let size = read_integer(header, 8, 8);
            any_kernels = any_kernels
                || size >= LARGE_ENTRY_BYTES
                || data.read_bytes_at(body, size).is_ok_and(|body| has_kernels(header, body));
            headers.push(header);
            at = body.checked_add(size)?;
        }
        if !any_kernels {
            return Some(());
        }
        for header in headers {
            let ptx = match read_integer(header, 0, 2) {
                KIND_PTX => true,
                KIND_CUBIN => false,
                _ => continue,
            };
            let capability = Capability::from_number(read_integer(header, 28, 4).min(9999) as u32);
            let features = match read_integer(header, 40, 8) {
                flags if flags & EXACT_FLAG != 0 => FeatureSet::Exact,
                flags if flags & FAMILY_FLAG != 0 => FeatureSet::Family,
                _ => FeatureSet::Baseline,
            };
            self.builds.insert(GpuBuild { ptx, capability, features });
            if ptx {
                self.add_ptx_version(read_integer(header, 26, 2) as u32, read_integer(header, 24, 2) as u32);
            }
        }
        Some(())
    }

    /// Records a line of PTX that is embedded as plain text, as in candle: `.target sm_80` or `.version 8.4`.
    pub fn add_ptx_line(&mut self, line: &str) {
        match line.split_once(' ') {
            Some((".target", target)) => {
                self.builds.extend(target.parse().map(|build| GpuBuild { ptx: true, ..build }));
            }
            Some((".version", version)) => {
                if let Ok(CudaVersion { major, minor }) = version.parse() {
                    self.add_ptx_version(major, minor);
                }
            }
            _ => {}
        }
    }

    /// PTX 7.x came with CUDA 11.x, and so on. CUDA 12.6 had no new PTX, so from PTX 8.6 the CUDA 12 minor is one
    /// higher.
    fn add_ptx_version(&mut self, major: u32, minor: u32) {
        if (7..20).contains(&major) {
            let needs = CudaVersion { major: major + 4, minor: minor + u32::from(major == 8 && minor >= 6) };
            self.ptx_needs = self.ptx_needs.max(Some(needs));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.builds.is_empty()
    }
}

impl fmt::Display for GpuCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = |ptx: bool| self.builds.iter().filter(|build| build.ptx == ptx).join(", ");
        let kinds = [("cubins", names(false)), ("PTX", names(true))].into_iter().filter(|(_, names)| !names.is_empty());
        f.write_str(&kinds.map(|(kind, names)| format!("{kind} for {names}")).join(", and "))
    }
}
