//! What `run` needs to know about an environment, saved so that the next start takes a few stats instead of reading
//! every package's record.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::{CudaFolders, Environment};
use crate::disk::{self, FileSystem, Local};
use crate::model::PythonRecord;

const MAX_SAVED_BYTES: u64 = 1 << 20;
/// Some filesystems keep times in whole seconds, so a folder this new could change again and keep its time.
const TIME_RESOLUTION: Duration = Duration::from_secs(2);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Survey {
    /// The environment, as it was asked for.
    path: PathBuf,
    pub root: PathBuf,
    /// Only the fields that `PythonRecord::changes_from` compares.
    pub contents: PythonRecord,
    pub folders: CudaFolders,
    /// Installing or removing a package changes one of these folders.
    stamps: Vec<(PathBuf, Option<Stamp>)>,
    /// Another version may read the same environment differently.
    cudapin: String,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Stamp {
    inode: u64,
    modified: SystemTime,
}

impl Stamp {
    fn of(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok()?;
        Some(Self { inode: metadata.ino(), modified: metadata.modified().ok()? })
    }
}

impl Survey {
    /// `None` if there is no environment at `path`.
    pub fn take(path: &Path) -> Option<Self> {
        let environment = Environment::at(path)?;
        let own = environment.own_cuda();
        let root = environment.root;
        let lists = [root.clone(), root.join("conda-meta")].into_iter().chain(environment.site_packages);
        let watched = lists.chain(own.folders.libraries.iter().cloned());
        Some(Self {
            stamps: watched.map(|folder| (folder.clone(), Stamp::of(&folder))).collect(),
            path: path.to_owned(),
            root,
            contents: own.facts.contents(),
            folders: own.folders,
            cudapin: env!("CARGO_PKG_VERSION").to_owned(),
        })
    }

    fn is_current(&self) -> bool {
        self.cudapin == env!("CARGO_PKG_VERSION") && self.stamps.iter().all(|(path, stamp)| Stamp::of(path) == *stamp)
    }

    fn is_settled(&self) -> bool {
        let is_old = |stamp: &Stamp| stamp.modified.elapsed().is_ok_and(|age| age > TIME_RESOLUTION);
        self.stamps.iter().all(|(_, stamp)| stamp.as_ref().is_none_or(is_old))
    }
}

/// The surveys in one file. It's only a cache: if it can't be read or written, the environments are read again.
pub struct SavedSurveys {
    file: PathBuf,
    saved: Vec<Survey>,
    used: Vec<Survey>,
}

impl SavedSurveys {
    pub fn open(file: PathBuf) -> Self {
        let saved = Local.text(&file, MAX_SAVED_BYTES).and_then(|text| serde_json::from_str(&text).ok());
        Self { file, saved: saved.unwrap_or_default(), used: Vec::new() }
    }

    pub fn of(&mut self, path: &Path) -> Option<Survey> {
        let saved = self.saved.iter().find(|survey| survey.path == path && survey.is_current());
        let survey = saved.cloned().or_else(|| Survey::take(path))?;
        self.used.push(survey.clone());
        Some(survey)
    }

    pub fn save(mut self) {
        self.used.retain(Survey::is_settled);
        // `replace` would write through a symlink, which a prefix that came with a repository may have here.
        if self.used.iter().any(|survey| !self.saved.contains(survey))
            && !self.file.is_symlink()
            && let Ok(json) = serde_json::to_string(&self.used)
        {
            let _ = disk::replace(&self.file, json);
        }
    }
}
