//! What the image's loader would find, worked out without running it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::files::Files;
use crate::elf::{self, Needs};
use crate::model::Arch;

/// The runtime brings these from the host.
fn is_driver_library(name: &str) -> bool {
    name.starts_with("libcuda.so")
        || name.starts_with("libnvidia-") && name.contains(".so")
        || name.starts_with("libnvcuvid.so")
}

/// The folders that one distribution's loader or another's always searches.
pub fn default_folders(arch: Arch) -> Vec<PathBuf> {
    let own = format!("lib/{arch}-linux-gnu");
    [&own, "lib64", "lib"]
        .into_iter()
        .flat_map(|name| [Path::new("/usr").join(name), Path::new("/").join(name)])
        .collect()
}

pub struct Loader<'a> {
    files: &'a Files,
    arch: Arch,
    folders: Vec<PathBuf>,
    /// The base's `ld.so.cache`. Nothing runs `ldconfig` again, so only what is in it already is found through it.
    cached: Vec<PathBuf>,
}

impl<'a> Loader<'a> {
    /// `library_path` is the image's own `LD_LIBRARY_PATH`, and `system` the folder of its C library.
    pub fn new(files: &'a Files, arch: Arch, library_path: &str, system: &Path) -> Self {
        let cache = files.data("/etc/ld.so.cache").and_then(|data| data.head(16 << 20).ok()).unwrap_or_default();
        let cached = String::from_utf8_lossy(&cache)
            .split('\0')
            .filter_map(|text| Some(PathBuf::from(&text[text.find('/')?..])))
            .collect();
        // A loader that has a folder for its architecture also searches plain /usr/lib. The others don't.
        let plain = system.ends_with(format!("{arch}-linux-gnu")).then(|| ["/lib", "/usr/lib"].map(PathBuf::from));
        let named = library_path.split(':').filter(|folder| folder.starts_with('/')).map(PathBuf::from);
        Self {
            files,
            arch,
            cached,
            folders: named.chain([system.to_owned()]).chain(plain.into_iter().flatten()).collect(),
        }
    }

    fn needs(&self, path: &Path) -> Option<Needs> {
        elf::needs(self.files.data(path)?.open().ok()?).filter(|needs| needs.arch == Some(self.arch))
    }

    /// What the program at `path` needs, directly or not, that the image lacks. `peers` are names to take as loaded.
    pub fn missing(&self, path: &Path, peers: &BTreeSet<String>) -> BTreeSet<String> {
        let (mut missing, mut seen) = (BTreeSet::new(), BTreeSet::new());
        let mut queue = std::collections::VecDeque::from([(self.files.resolve(path), Vec::new())]);
        while let Some((path, inherited)) = queue.pop_front() {
            let Some(needs) = self.needs(&path) else { continue };
            missing.extend(needs.interpreter.filter(|interpreter| self.files.data(interpreter).is_none()));
            let origin = path.parent().unwrap_or(&path).to_string_lossy();
            let own = needs
                .search_path
                .iter()
                .map(|entry| PathBuf::from(entry.replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin)));
            let (search, passed_on): (Vec<PathBuf>, _) = if needs.search_path_is_inherited {
                let all: Vec<PathBuf> = own.chain(inherited).collect();
                (all.clone(), all)
            } else {
                (own.collect(), inherited)
            };
            for name in needs.libraries.into_iter().filter(|name| !is_driver_library(name) && seen.insert(name.clone()))
            {
                let cached = self.cached.iter().filter(|path| path.ends_with(&name)).cloned();
                match search
                    .iter()
                    .chain(&self.folders)
                    .map(|folder| folder.join(&name))
                    .chain(cached)
                    .find(|path| self.needs(path).is_some())
                {
                    Some(found) => queue.push_back((found, passed_on.clone())),
                    None if peers.contains(&name) => {}
                    None => drop(missing.insert(name)),
                }
            }
        }
        missing
    }
}
