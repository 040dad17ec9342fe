//! Which build of each framework an environment has, by the clues in `manifests/frameworks.yaml`.

use std::collections::BTreeSet;

use itertools::Itertools;
use regex::bytes::RegexBuilder;

use super::{Environment, Installed, Origin};
use crate::catalog::{Clue, CluePlace, Framework, Listing};
use crate::elf::GpuBuild;
use crate::model::Version;

/// The largest file that a clue names, `libtorch_python.so`, is about 30 MiB.
const MAX_CLUE_FILE_BYTES: u64 = 128 << 20;

#[derive(Clone, Debug, PartialEq)]
pub enum BuiltFor {
    /// A major such as 12, or a series such as 12.4, whichever the build states.
    Cuda(Version),
    /// The CPU, or another maker's GPUs.
    Cpu,
    Unknown,
}

#[derive(Clone, Debug)]
pub struct Build {
    pub framework: &'static Framework,
    pub package: Installed,
    pub built_for: BuiltFor,
}

impl Build {
    /// The major or series that it states, if it does.
    pub fn cuda(&self) -> Option<&Version> {
        if let BuiltFor::Cuda(cuda) = &self.built_for { Some(cuda) } else { None }
    }

    /// Whether its package is mostly installed for the CPU, as plain numba is.
    pub fn is_incidental(&self) -> bool {
        self.framework.needs.incidental.contains(&self.package.name)
    }
}

impl Environment {
    /// The installed frameworks, in the manifest's order.
    pub fn builds(&self) -> Vec<Build> {
        let build_of = |framework: &'static Framework| {
            let package = framework.packages.iter().find_map(|pattern| self.package(pattern))?.clone();
            let built_for = match self.first_match(framework, &framework.cuda) {
                Some(ClueMatch::Group(version)) => version.parse().map_or(BuiltFor::Unknown, BuiltFor::Cuda),
                Some(ClueMatch::NoGroup) => BuiltFor::Cpu,
                None => BuiltFor::Unknown,
            };
            Some(Build { framework, package, built_for })
        };
        Framework::all().iter().filter_map(build_of).collect()
    }

    /// The GPU code that the framework's build says it holds. This is apart from `builds` because it may read a large file.
    pub fn gpu_code(&self, framework: &Framework) -> Option<BTreeSet<GpuBuild>> {
        let ClueMatch::Group(list) = self.first_match(framework, &framework.gpus)? else { return None };
        let words = list.split(|character: char| !character.is_ascii_alphanumeric() && character != '_');
        let mut builds: BTreeSet<_> = words.filter_map(|word| word.parse::<GpuBuild>().ok()).collect();
        let newest = *builds.iter().max_by_key(|build| build.capability)?;
        if framework.newest_gpu_has_both {
            builds.extend([false, true].map(|ptx| GpuBuild { ptx, ..newest }));
        }
        Some(builds)
    }

    fn first_match(&self, framework: &Framework, clues: &[Clue]) -> Option<ClueMatch> {
        clues.iter().find_map(|clue| {
            let text = self.clue_text(framework, &clue.place)?;
            let pattern = RegexBuilder::new(&clue.pattern).multi_line(true).unicode(false).build();
            let found = pattern.expect("the built-in clues are valid").captures(&text)?;
            let group = found.get(1).map(|group| String::from_utf8_lossy(group.as_bytes()).into_owned());
            Some(group.map_or(ClueMatch::NoGroup, ClueMatch::Group))
        })
    }

    fn clue_text(&self, framework: &Framework, place: &CluePlace) -> Option<Vec<u8>> {
        match place {
            CluePlace::File(relative) => self.file_system.head(&self.site_file(relative)?, MAX_CLUE_FILE_BYTES).ok(),
            CluePlace::In(Listing::Packages) => Some(self.packages.iter().map(listing_line).join("\n").into_bytes()),
            CluePlace::In(Listing::Requirements) => {
                let own = self.packages.iter().filter(|package| framework.has_package(&package.name));
                Some(own.flat_map(Installed::requirements).join("\n").into_bytes())
            }
        }
    }
}

enum ClueMatch {
    Group(String),
    NoGroup,
}

fn listing_line(package: &Installed) -> String {
    let build = match &package.origin {
        Origin::Wheel { .. } => "",
        Origin::Conda { build, .. } => build,
    };
    format!("{} {} {build}", package.name, package.version)
}
