//! What glibc's loader would find for a program, worked out without running it.
//!
//! For each library it tries, in order:
//!
//! 1. the libraries that are already loaded
//! 2. the RPATH of the file that needs it, and of the files that loaded that one, unless the file has a RUNPATH
//! 3. `LD_LIBRARY_PATH`
//! 4. the file's RUNPATH
//! 5. `ld.so.cache`
//! 6. the system's default folders

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::Needs;
use crate::disk::FileSystem;
use crate::model::Arch;

static PATH_WORDS: LazyLock<regex::Regex> = LazyLock::new(|| {
    regex::Regex::new(r"\$(?:\{(ORIGIN|LIB|PLATFORM)\}|(ORIGIN|LIB|PLATFORM)\b)").expect("a valid pattern")
});

/// The files that the loader sees: this machine's, or an image's.
pub trait System {
    fn files(&self) -> &dyn FileSystem;
    fn needs(&self, path: &Path) -> Option<Needs>;
    /// Each name in `ld.so.cache` with its file, in order.
    fn cache(&self) -> &[(String, PathBuf)];
    fn default_folders(&self) -> &[PathBuf];
    fn library_path(&self) -> &str;
    /// The libraries in `LD_PRELOAD`.
    fn preload(&self) -> Vec<&str> {
        Vec::new()
    }
    fn real_path(&self, path: &Path) -> PathBuf {
        self.files().real_path(path)
    }
}

/// Which step of the search found a file.
#[derive(Clone, Debug, PartialEq)]
pub enum Route {
    /// It's the program, or was named by its path.
    Named,
    Preload,
    Rpath(PathBuf),
    LibraryPath(PathBuf),
    Runpath(PathBuf),
    Cache,
    Default,
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |path: &Path| path.file_name().unwrap_or_default().display().to_string();
        match self {
            Self::Named => f.write_str("its path"),
            Self::Preload => f.write_str("LD_PRELOAD"),
            Self::Rpath(owner) => write!(f, "the RPATH of {}", name(owner)),
            Self::LibraryPath(entry) => write!(f, "the LD_LIBRARY_PATH entry {}", entry.display()),
            Self::Runpath(owner) => write!(f, "the RUNPATH of {}", name(owner)),
            Self::Cache => f.write_str("ld.so.cache"),
            Self::Default => f.write_str("the system's folders"),
        }
    }
}

#[derive(Clone)]
pub struct Found {
    pub path: PathBuf,
    pub route: Route,
    pub needs: Needs,
}

/// The program, or one library that was searched for.
#[derive(Clone)]
pub struct Object {
    pub name: String,
    /// The index of the first object that needed it. `None` for the program.
    pub parent: Option<usize>,
    /// Loaded by `dlopen`, so it inherits only the program's RPATH.
    pub by_dlopen: bool,
    pub found: Option<Found>,
}

#[derive(Clone)]
pub struct Loader<'a> {
    pub system: &'a dyn System,
    arch: Option<Arch>,
    /// The program first, then in the order of loading.
    pub objects: Vec<Object>,
}

impl<'a> Loader<'a> {
    /// `None` if `path` isn't a program or library.
    pub fn start(system: &'a dyn System, path: &Path, preload: &[&str]) -> Option<Self> {
        let needs = system.needs(path)?;
        // A program's $ORIGIN is where it really is, and a library's is where it was found.
        let path = if needs.interpreter.is_some() { system.real_path(path) } else { path.to_owned() };
        Some(Self::start_with(system, path, needs, preload))
    }

    /// For a program whose needs are already known, or are made up because its file isn't there.
    pub fn start_with(system: &'a dyn System, path: PathBuf, needs: Needs, preload: &[&str]) -> Self {
        let arch = needs.arch;
        let name = path.display().to_string();
        let root =
            Object { name, parent: None, by_dlopen: false, found: Some(Found { path, route: Route::Named, needs }) };
        let mut loader = Self { system, arch, objects: vec![root] };
        for name in preload {
            let index = loader.add(name, 0, false);
            // Index 0 means that the preloaded file is the program itself.
            if index > 0
                && let Some(found) = &mut loader.objects[index].found
            {
                found.route = Route::Preload;
            }
        }
        loader.load_dependencies(0);
        loader
    }

    /// Simulates a `dlopen` by the object at index `by`. Returns the opened object's index.
    pub fn open(&mut self, name: &str, by: usize) -> usize {
        let first_new = self.objects.len();
        let index = self.add(name, by, true);
        self.load_dependencies(first_new);
        index
    }

    pub fn loaded(&self) -> impl Iterator<Item = &Found> {
        self.objects.iter().filter_map(|object| object.found.as_ref())
    }

    /// Loads, breadth first, the dependencies of the objects from index `next` on.
    fn load_dependencies(&mut self, mut next: usize) {
        while let Some(object) = self.objects.get(next) {
            for name in object.found.as_ref().map(|found| found.needs.libraries.clone()).unwrap_or_default() {
                self.add(&name, next, false);
            }
            next += 1;
        }
    }

    fn add(&mut self, name: &str, by: usize, by_dlopen: bool) -> usize {
        let has_name = |object: &Object| {
            object
                .found
                .as_ref()
                .is_some_and(|found| object.name == name || found.needs.soname.as_deref() == Some(name))
        };
        if let Some(index) = self.objects.iter().position(has_name) {
            return index;
        }
        let found = self.candidates(name, by).next();
        let real_path = |found: &Found| self.system.real_path(&found.path);
        let is_same = |object: &Object| match (&object.found, &found) {
            (Some(old), Some(new)) => real_path(old) == real_path(new),
            (None, None) => object.name == name,
            _ => false,
        };
        self.objects.iter().position(is_same).unwrap_or_else(|| {
            self.objects.push(Object { name: name.to_owned(), parent: Some(by), by_dlopen, found: found.clone() });
            self.objects.len() - 1
        })
    }

    /// Every file that could satisfy `name` for the object at index `by`, in search order. The loader takes the first.
    pub fn candidates(&self, name: &str, by: usize) -> impl Iterator<Item = Found> + use<'a> {
        let mut places: Vec<(PathBuf, Route)> = Vec::new();
        let program = self.objects[0].found.as_ref();
        let dependent = self.objects[by].found.as_ref();
        let search_in = |list: Option<&str>, owner: &Found, route: &dyn Fn(&str) -> Route| -> Vec<(PathBuf, Route)> {
            let entries = list.filter(|list| !list.is_empty()).into_iter().flat_map(|list| list.split(':'));
            entries.map(|entry| (self.expand(entry, owner).join(name), route(entry))).collect()
        };
        if !name.contains('/')
            && let Some((program, dependent)) = program.zip(dependent)
        {
            let inherits_from = |index: &usize| {
                self.objects[*index].parent.map(|parent| if self.objects[*index].by_dlopen { 0 } else { parent })
            };
            let chain =
                std::iter::successors(Some(by), inherits_from).filter_map(|index| self.objects[index].found.as_ref());
            if dependent.needs.runpath.is_none() {
                for owner in chain {
                    places
                        .extend(search_in(owner.needs.rpath.as_deref(), owner, &|_| Route::Rpath(owner.path.clone())));
                }
            }
            places.extend(search_in(Some(&self.system.library_path().replace(';', ":")), program, &|entry| {
                Route::LibraryPath(entry.into())
            }));
            places.extend(search_in(dependent.needs.runpath.as_deref(), dependent, &|_| {
                Route::Runpath(dependent.path.clone())
            }));
            let cached = self.system.cache().iter().filter(|(key, _)| key == name);
            places.extend(cached.map(|(_, path)| (path.clone(), Route::Cache)));
            places.extend(self.system.default_folders().iter().map(|folder| (folder.join(name), Route::Default)));
        } else {
            places.extend(dependent.map(|dependent| (self.expand(name, dependent), Route::Named)));
        }
        let Self { system, arch, .. } = *self;
        places.into_iter().filter_map(move |(path, route)| {
            Some(Found { needs: system.needs(&path).filter(|needs| needs.arch == arch)?, path, route })
        })
    }

    /// Expands `$ORIGIN`, `$LIB` and `$PLATFORM` in a search path entry. An empty entry means the working folder.
    fn expand(&self, entry: &str, owner: &Found) -> PathBuf {
        let origin = owner.path.parent().unwrap_or(Path::new(".")).to_string_lossy();
        let lib = self.system.default_folders().first().map_or("lib64".into(), |folder| folder.to_string_lossy());
        let platform = self.arch.map(|arch| arch.to_string()).unwrap_or_default();
        let expanded =
            PATH_WORDS.replace_all(if entry.is_empty() { "." } else { entry }, |found: &regex::Captures<'_>| {
                match &found[0] {
                    word if word.contains("ORIGIN") => origin.to_string(),
                    word if word.contains("LIB") => lib.trim_start_matches("/usr").trim_start_matches('/').to_owned(),
                    _ => platform.clone(),
                }
            });
        expanded.into_owned().into()
    }
}

/// The folders that a loader always searches, given the folder of its C library.
pub fn default_folders(libc_folder: &Path) -> Vec<PathBuf> {
    let own = libc_folder.strip_prefix("/usr").or(libc_folder.strip_prefix("/")).unwrap_or(libc_folder);
    // Only a multiarch loader, such as Debian's, also searches plain /lib and /usr/lib.
    let plain = own.to_string_lossy().ends_with("-linux-gnu").then_some(Path::new("lib"));
    [own].into_iter().chain(plain).flat_map(|name| [Path::new("/").join(name), Path::new("/usr").join(name)]).collect()
}

/// The entries of an `ld.so.cache`. Before glibc 2.32 they follow a table in an older format.
pub fn parse_cache(bytes: &[u8]) -> Vec<(String, PathBuf)> {
    const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
    let cache = bytes.windows(MAGIC.len()).position(|window| window == MAGIC).map_or(&[][..], |start| &bytes[start..]);
    let number = |at: usize| Some(u32::from_le_bytes(*cache.get(at..)?.first_chunk()?) as usize);
    let string = |at: usize| {
        Some(std::ffi::CStr::from_bytes_until_nul(cache.get(number(at)?..)?).ok()?.to_string_lossy().into_owned())
    };
    let entries = (0..number(MAGIC.len()).unwrap_or(0)).map(|index| 48 + 24 * index);
    entries.map_while(|at| Some((string(at + 4)?, string(at + 8)?.into()))).collect()
}
