//! What one prefix or image holds.

use serde::{Deserialize, Serialize};

use super::{Arch, Package, ReleaseVersion};

/// The packages of one architecture from one lock. They alone decide a generation's contents, and so its name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Selection {
    pub cuda: ReleaseVersion,
    pub packages: Vec<Package>,
}

impl Selection {
    /// There is always a package.
    pub fn arch(&self) -> Arch {
        self.packages[0].arch
    }

    pub fn has(&self, component: &str) -> bool {
        self.packages.iter().any(|package| package.component.is(component))
    }

    /// The `headers` component may have no archive of its own.
    pub fn has_headers(&self) -> bool {
        self.packages.iter().any(|package| package.headers)
    }
}
