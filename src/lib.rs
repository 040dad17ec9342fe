//! cudapin: the right CUDA for a driver and GPU, without root.
//!
//! The command line and the file formats are the public interface, so this library exports only its entry point.
//! `docs/architecture.md` describes the modules.

mod activate;
mod catalog;
mod cli;
mod disk;
mod doctor;
mod elf;
mod error;
mod fetch;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod host;
mod image;
mod inspect;
mod jupyter;
mod model;
mod prefix;
mod process;
mod project;
mod python;
mod reporter;
mod resolve;
mod slurm;
mod smoke;
mod store;
mod toolkit;
mod util;
mod workflow;

pub use cli::main;
