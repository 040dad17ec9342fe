//! Which file a program would load for each CUDA library, including the libraries that it opens with `dlopen`.

use std::path::{Path, PathBuf};

use super::{Linkage, Scan, file_name, is_nvidia_file_in};
use crate::elf::loader::{Found, Loader, Object, Route, System};
use crate::model::{Component, Kind, is_driver_library, is_name_of};

pub struct Resolved<'a> {
    pub loader: Loader<'a>,
    /// The scan of each loaded file, except NVIDIA's.
    pub scans: Vec<(PathBuf, Scan)>,
}

/// A CUDA or driver library that some file asks the loader for.
pub struct Library<'a> {
    /// The position of `object` in the loader's list.
    pub index: usize,
    pub object: &'a Object,
    /// `None` for a library of the driver.
    pub component: Option<Component>,
    /// The file that links to the library or opens it.
    pub needed_by: &'a Found,
}

impl<'a> Resolved<'a> {
    /// `None` if `path` isn't a program or library.
    pub fn new(system: &'a dyn System, path: &Path) -> Option<Self> {
        let mut this = Self { loader: Loader::start(system, path, &system.preload())?, scans: Vec::new() };
        // Opening a library adds to the list, so this can't be an iterator.
        let mut index = 0;
        while let Some(object) = this.loader.objects.get(index) {
            if let Some(found) = object
                .found
                .clone()
                .filter(|found| found.route != Route::Preload || is_nvidia_file_in(system.files(), &found.path))
            {
                this.simulate_dlopen(index, &found);
            }
            index += 1;
        }
        Some(this)
    }

    /// Has the loader open the libraries that `found` would open at run time.
    fn simulate_dlopen(&mut self, index: usize, found: &Found) {
        let files = self.loader.system.files();
        let soname = found.needs.soname.as_deref().unwrap_or_default();
        if Component::NVRTC.main_library().is_some_and(|library| is_name_of(library, soname)) {
            // NVRTC opens its builtins library by a name that includes its minor version, which the soname lacks.
            let mut names = super::scan::find_words(files, &found.path, 0..0).unwrap_or_default().into_iter();
            if let Some(builtins) = names.rfind(|name| name.starts_with("libnvrtc-builtins.so.1")) {
                self.loader.open(&builtins, index);
            }
        }
        if is_nvidia_file_in(files, &found.path) {
            return;
        }
        let Ok(scan) = Scan::of_file_in(files, &found.path) else { return };
        for need in scan.uses.iter().filter(|need| need.how == Linkage::Opened) {
            // Code that supports several CUDA majors holds a name for each, and tries them in turn. If one major is
            // already loaded, assume that the program uses it.
            let is_loaded = self
                .cuda_libraries()
                .any(|library| library.component == Some(need.component) && library.object.found.is_some());
            if is_loaded && need.component.kind() == Kind::Release && need.names.len() > 1 {
                continue;
            }
            let exists = |name: &&String| self.loader.candidates(name, index).next().is_some();
            if let Some(name) = need.names.iter().rfind(exists).or(need.names.last()) {
                self.loader.open(name, index);
            }
        }
        if scan.uses_driver || !scan.uses.is_empty() {
            self.loader.open("libcuda.so.1", index);
        }
        self.scans.push((found.path.clone(), scan));
    }

    /// The CUDA and driver libraries that were asked for, whether or not they were found.
    pub fn cuda_libraries(&self) -> impl Iterator<Item = Library<'_>> {
        self.loader.objects.iter().enumerate().filter_map(|(index, object)| {
            let name = file_name(&object.name);
            let component = Component::of_library(name);
            let needed_by = self.loader.objects[object.parent?].found.as_ref()?;
            (component.is_some() || is_driver_library(name)).then_some(Library { index, object, component, needed_by })
        })
    }
}
