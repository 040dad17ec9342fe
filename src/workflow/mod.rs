//! The use cases. Each is a function that takes a [`Context`] and plain options, and returns a typed outcome.
//!
//! An outcome's serialized form is what `--json` prints, so its keys are part of the public interface. Fields marked
//! `#[serde(skip)]` are for the text form. Two of those recur:
//!
//! - `warnings` are shown after the result, where they are less easily missed.
//! - `failure` is the error of a command that has a result to print and must still fail, such as a failed test.
//!
//! A use case with something to show before it ends takes a callback for that.

mod activation;
pub mod add_remove;
pub mod cache;
pub mod catalog;
mod choice;
mod cluster;
mod context;
pub mod doctor;
pub mod env;
mod environments;
pub mod fetch;
pub mod image;
pub mod init;
pub mod install;
pub mod kernel;
pub mod list;
pub mod lock;
mod lock_check;
mod meanwhile;
mod pending_lock;
pub mod pick;
pub mod probe;
mod python_environments;
mod replaced_lists;
pub mod rpath;
pub mod run;
pub mod sbom;
pub mod status;
pub mod test;
mod toolkit;
pub mod verify;

use std::path::Path;

pub use context::{Context, DownloadOptions, Places};
pub use environments::PerEnvironment;
pub use pending_lock::{LockMode, LockSummary};

/// serde refuses a path that isn't UTF-8, and that must not fail a command whose work is done.
fn lossy_path<S: serde::Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}
