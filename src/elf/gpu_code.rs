//! Which GPUs a file holds code for, from the headers in its `.nv_fatbin` section.
//!
//! ```text
//! a container   u32 magic, u16 version, u16 header's size, u64 size of its entries
//! an entry      u16 kind (1 PTX, 2 cubin), u16 version, u32 header's size, u64 body's size,
//!               at 28: u32 capability, at 40: u64 flags
//! ```

use std::collections::BTreeSet;
use std::fmt;
use std::io::{Read, Seek};

use object::read::elf::{FileHeader, SectionHeader};
use object::{ReadCache, ReadRef};

use super::dynamic::{Dynamic, ORDER};
use crate::model::Capability;
use crate::util::text;

const MAGIC: u64 = 0xBA55_ED50;
/// As in `sm_90a`, which runs on that capability alone.
const EXACT: u64 = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Build {
    ptx: bool,
    capability: Capability,
    exact: bool,
}

#[derive(Default)]
pub struct GpuCode(BTreeSet<Build>);

impl GpuCode {
    pub fn read(file: impl Read + Seek) -> Self {
        let mut code = Self::default();
        let _ = code.add_containers(&ReadCache::new(file));
        code
    }

    fn add_containers<'a>(&mut self, data: impl ReadRef<'a>) -> Option<()> {
        let sections = Dynamic::parse(data)?.header.sections(ORDER, data).ok()?;
        let (mut at, size) = sections.section_by_name(ORDER, b".nv_fatbin")?.1.file_range(ORDER)?;
        let end = at.checked_add(size)?;
        let number = |bytes: &[u8], at: usize, length: usize| {
            bytes[at..at + length].iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte))
        };
        while at < end {
            let container = data.read_bytes_at(at, 16).ok()?;
            if number(container, 0, 4) != MAGIC {
                // Containers are padded apart with zeros.
                at += Some(8).filter(|_| number(container, 0, 8) == 0)?;
                continue;
            }
            at += number(container, 6, 2).max(16);
            let container_end = at.checked_add(number(container, 8, 8))?;
            while at < container_end {
                let entry = data.read_bytes_at(at, 48).ok()?;
                if let kind @ (1 | 2) = number(entry, 0, 2) {
                    let capability = Capability::from_number(number(entry, 28, 4).min(9999) as u32);
                    self.0.insert(Build { ptx: kind == 1, capability, exact: number(entry, 40, 8) & EXACT != 0 });
                }
                at = at.checked_add(number(entry, 4, 4).max(48))?.checked_add(number(entry, 8, 8))?;
            }
            at = container_end.checked_next_multiple_of(8)?;
        }
        Some(())
    }

    /// Adds PTX that is kept as text, as candle's is. `target` follows `.target ` in it.
    pub fn add_ptx(&mut self, target: &str) {
        self.0.extend(target.parse().ok().map(|capability| Build {
            ptx: true,
            capability,
            exact: target.ends_with('a'),
        }));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A cubin runs on later minors of its major, and PTX on any later GPU.
    pub fn runs_on(&self, gpu: Capability) -> bool {
        self.0.iter().any(|build| {
            build.capability == gpu
                || !build.exact && build.capability < gpu && (build.ptx || build.capability.major == gpu.major)
        })
    }
}

impl fmt::Display for GpuCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |build: &Build| {
            format!(
                "{}{}{}",
                if build.ptx { "PTX for " } else { "" },
                build.capability.sm(),
                if build.exact { "a" } else { "" }
            )
        };
        f.write_str(&text::join(self.0.iter().map(name), ", "))
    }
}
