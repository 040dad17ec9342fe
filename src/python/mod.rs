//! Python environments: what is installed in one, which frameworks' builds those are, and which parts of CUDA they bring.
//! It only reads files, so an environment for another architecture works too, and none of its code runs.
#![allow(dead_code)]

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

#[allow(unused_imports)]
pub use {
    build::{Build, BuiltFor},
    environment::{Environment, EnvironmentKind},
    facts::{Facts, FrameworkFacts},
    installed::{Installed, Origin, normalised_name, release_of},
    interpreter::FoundPython,
    own_cuda::{CudaFolders, OwnCuda},
    pins::{PinFile, PinFormat, Pinned},
    supplied::Supplied,
    survey::{SavedSurveys, Survey},
};
