//! What one file asks for. Each language's reader reports names here, and the manifests say whose they are.

use std::path::PathBuf;

use itertools::Itertools;

use super::condition::Reach;
use crate::catalog::{crate_needs, is_unavailable_library};
use crate::inspect::file_name;
use crate::model::Component;

/// Common in recipes, and their `-l` isn't the linker's.
const COMMANDS_WITH_OWN_L: [&str; 5] = ["ls", "wc", "grep", "dpkg", "cp"];

pub struct Use {
    pub component: Component,
    /// How the file puts it, such as `-lcublas`.
    pub text: String,
    pub reach: Reach,
    pub ptx: bool,
    /// For `static`, the library whose static form is meant, if the file names one.
    pub static_library: Option<Component>,
}

/// Another part of the tree that a file pulls in.
#[derive(PartialEq, Eq, Hash)]
pub enum Reference {
    /// By its name alone, because the search path isn't known.
    File(String),
    /// Relative to the top of the tree.
    Folder(PathBuf),
}

#[derive(Default)]
pub struct Findings {
    pub uses: Vec<Use>,
    pub references: Vec<(Reference, Reach)>,
    /// NVIDIA's libraries that the file links to and no component has.
    pub unavailable: Vec<String>,
}

impl Use {
    fn new(component: Component, text: &str, reach: Reach) -> Self {
        Self { component: component.requested_as(), text: text.to_owned(), reach, ptx: false, static_library: None }
    }
}

impl Findings {
    pub fn add(&mut self, component: Component, text: &str, reach: Reach) {
        self.push(Use::new(component, text, reach));
    }

    fn push(&mut self, found: Use) {
        if found.reach != Reach::Never {
            self.uses.push(found);
        }
    }

    /// Compiling or linking against any library takes `headers`, which also has the unversioned names that `-l` finds.
    fn add_with_headers(&mut self, component: Component, text: &str, reach: Reach) {
        self.add(component, text, reach);
        self.add(Component::HEADERS, text, reach);
    }

    pub fn add_header(&mut self, header: &str, reach: Reach) {
        if let Some(component) = Component::of_header(header) {
            self.add_with_headers(component, &format!("#include <{header}>"), reach);
        }
    }

    /// `name` is what follows `-l` or `CUDA::`.
    pub fn add_library(&mut self, name: &str, text: &str, reach: Reach) {
        let shared_name = name.split("_static").next().unwrap_or(name);
        if let Some(component) = Component::of_link_name(name).or_else(|| Component::of_link_name(shared_name)) {
            self.add_with_headers(component, text, reach);
            if name != shared_name && component.static_form().is_some() {
                self.push(Use { static_library: Some(component), ..Use::new(Component::STATIC, text, reach) });
            }
        } else if reach != Reach::Never && is_unavailable_library(&format!("lib{name}")) {
            self.unavailable.push(format!("lib{name}"));
        }
    }

    /// Finds each `-lNAME`, `-l NAME` and `-l:libNAME.so` in a piece of a build file.
    pub fn add_link_flags(&mut self, text: &str, reach: Reach) {
        let words = text.split(|c: char| c.is_whitespace() || "\"',;=()[]<>".contains(c)).filter(|it| !it.is_empty());
        for (before, word, after) in [""].into_iter().chain(words).chain([""]).tuple_windows() {
            let name = match word.trim_start_matches(':').strip_prefix("-l") {
                Some("") if !COMMANDS_WITH_OWN_L.contains(&before.trim_start_matches('@')) => after,
                Some(name) => name,
                None => continue,
            };
            let library = name.strip_prefix(":lib").unwrap_or(name);
            self.add_library(library.split('.').next().unwrap_or(library), &format!("-l{name}"), reach);
        }
    }

    /// `name` is a crate, or `crate/feature`.
    pub fn add_crate(&mut self, name: &str, text: &str, reach: Reach) {
        let Some(needs) = crate_needs(name) else { return };
        for &component in &needs.components {
            self.push(Use { ptx: needs.ptx, ..Use::new(component, text, reach) });
        }
    }

    pub fn add_included_file(&mut self, path: &str, reach: Reach) {
        self.references.push((Reference::File(file_name(path).to_owned()), reach));
    }
}
