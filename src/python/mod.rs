//! Python environments: what is installed in one, which frameworks' builds those are, and which parts of CUDA they bring.
//! It only reads files, so an environment for another architecture works too, and none of its code runs.

mod build;
mod environment;
mod facts;
mod installed;
mod interpreter;
mod own_cuda;
mod pins;
mod requirement;
mod supplied;
mod survey;
#[cfg(test)]
mod tests;

pub use build::{Build, BuiltFor};
pub use environment::{Environment, EnvironmentKind, has_site_packages_name};
pub use facts::{Facts, FrameworkFacts};
pub use installed::{Installed, Origin, normalised_name, release_of};
pub use interpreter::{FoundPython, is_system_file};
pub use own_cuda::CudaFolders;
pub use pins::{PinFile, PinFormat, Pinned};
pub use supplied::Supplied;
pub use survey::{SavedSurveys, Survey};
