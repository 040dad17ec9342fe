//! Which release a toolkit is. Its files nearly always say, so nvcc is run only when none does.

use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::{CudaLibrary, Layout};
use crate::disk::{FileSystem, Local};
use crate::elf;
use crate::model::{Component, CudaVersion, Numbering, ReleaseVersion, major_of, split_library};
use crate::util::child;

const MAX_BYTES: u64 = 4 << 20;

/// As much of a release's number as is known.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KnownRelease {
    Exact(ReleaseVersion),
    Series(CudaVersion),
    Major(u32),
}

impl KnownRelease {
    /// The libraries are asked first, because they are what runs, and a site may have updated them alone.
    pub(super) fn of(layout: &Layout, libraries: &[CudaLibrary]) -> Option<Self> {
        let numbered = |numbering| libraries.iter().filter(move |it| it.component.definition().numbering == numbering);
        // Wheels for two majors can share an environment. The newer needs the newer driver.
        let major = numbered(Numbering::CudaMajorMinor).chain(numbered(Numbering::CudaMajor));
        let major = major.map(|library| library.version.major()).max().or_else(|| major_in_soname(layout));
        let has_major = |series: &CudaVersion| major.is_none_or(|major| major == series.major);
        // `libcudart.so.11.0` is the soname in all of CUDA 11, so only a longer version gives the minor.
        let of_library = |component| {
            let full = libraries.iter().filter(|it| it.component == component && it.version.parts().len() >= 3);
            full.map(|library| library.version.as_release().series).find(has_major)
        };
        let stated = stated_version(&layout.home).filter(|stated| has_major(&stated.series));
        let series = of_library(Component::CUDART)
            .or_else(|| of_library(Component::NVRTC))
            .or_else(|| layout.header_folders().iter().filter_map(|folder| release_in_headers(folder)).find(has_major))
            .or(stated.map(|stated| stated.series))
            .or_else(|| in_builtins_names(layout).into_iter().find(has_major))
            .or_else(|| nvcc_release(layout.nvcc.as_ref()?).filter(has_major));
        // Some version files have a date or a build number where the update should be.
        let exact = stated.filter(|stated| Some(stated.series) == series && stated.update < 10);
        exact.map(Self::Exact).or(series.map(Self::Series)).or(major.map(Self::Major))
    }

    pub fn series(self) -> Option<CudaVersion> {
        match self {
            Self::Exact(release) => Some(release.series),
            Self::Series(series) => Some(series),
            Self::Major(_) => None,
        }
    }

    /// The oldest series that it can be.
    pub fn oldest_series(self) -> CudaVersion {
        match self {
            Self::Exact(ReleaseVersion { series, .. }) | Self::Series(series) => series,
            Self::Major(major) => CudaVersion { major, minor: 0 },
        }
    }

    /// Such as `12.4`, or `12.x`.
    pub fn series_name(self) -> String {
        self.series().map_or(self, Self::Series).to_string()
    }
}

impl fmt::Display for KnownRelease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(release) => write!(f, "{release}"),
            Self::Series(series) => write!(f, "{series}"),
            Self::Major(major) => write!(f, "{major}.x"),
        }
    }
}

/// The CUDA release that `nvcc --version` reports.
pub fn nvcc_release(program: &Path) -> Option<CudaVersion> {
    let outcome = child::run(Command::new(program).arg("--version"), Duration::from_secs(20)).ok()?;
    outcome.stdout.split_once("release ")?.1.split(',').next()?.parse().ok()
}

/// For a cudart whose file name has no version.
fn major_in_soname(layout: &Layout) -> Option<u32> {
    major_of(&elf::needs_of(&super::main_file(Component::CUDART, &layout.all_folders())?)?.soname?)
}

/// From `version.json`, or from the `version.txt` that toolkits had before 11.1.
fn stated_version(home: &Path) -> Option<ReleaseVersion> {
    let read = |name| Local.text(&home.join(name), MAX_BYTES);
    let in_json = || {
        let json: serde_json::Value = serde_json::from_str(&read("version.json")?).ok()?;
        json["cuda"]["version"].as_str()?.parse().ok()
    };
    in_json().or_else(|| read("version.txt")?.lines().next()?.strip_prefix("CUDA Version ")?.parse().ok())
}

/// The release whose runtime headers are in `folder`.
pub fn release_in_headers(folder: &Path) -> Option<CudaVersion> {
    let header = Local.text(&folder.join("cuda_runtime_api.h"), MAX_BYTES)?;
    let number = header.lines().find_map(|line| line.strip_prefix("#define CUDART_VERSION")?.trim().parse().ok());
    CudaVersion::from_api(number?)
}

/// The soname of NVRTC's builtins has the series, as in `libnvrtc-builtins.so.12.4`.
fn in_builtins_names(layout: &Layout) -> Vec<CudaVersion> {
    let files = layout.folders.iter().flat_map(|folder| super::files_of("libnvrtc-builtins", &folder.path));
    files.filter_map(|file: PathBuf| split_library(file.file_name()?.to_str()?)?.1.parse().ok()).collect()
}
