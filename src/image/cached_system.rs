//! A loader's view of files that reads each only once. An environment has thousands that share their dependencies.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::disk::FileSystem;
use crate::elf::Needs;
use crate::elf::loader::System;

pub struct Cached<S> {
    system: S,
    needs: RefCell<HashMap<OsString, Option<Needs>>>,
    real_paths: RefCell<HashMap<OsString, PathBuf>>,
}

impl<S> Cached<S> {
    pub fn new(system: S) -> Self {
        Self { system, needs: RefCell::default(), real_paths: RefCell::default() }
    }
}

impl<S: System> System for Cached<S> {
    fn files(&self) -> &dyn FileSystem {
        self.system.files()
    }

    fn needs(&self, path: &Path) -> Option<Needs> {
        self.needs.borrow_mut().entry(path.into()).or_insert_with(|| self.system.needs(path)).clone()
    }

    fn real_path(&self, path: &Path) -> PathBuf {
        self.real_paths.borrow_mut().entry(path.into()).or_insert_with(|| self.system.real_path(path)).clone()
    }

    fn cache(&self) -> &[(String, PathBuf)] {
        self.system.cache()
    }

    fn default_folders(&self) -> &[PathBuf] {
        self.system.default_folders()
    }

    fn library_path(&self) -> &str {
        self.system.library_path()
    }
}
