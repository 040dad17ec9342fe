//! Sequences of commands whose output is the same on every machine. `snapshots.rs` lists and checks them.

pub mod activating;
pub mod diagnosing;
pub mod environments;
pub mod imaging;
pub mod installing;
pub mod locking;
mod padding;
pub mod picking;
mod transcript;
pub mod usage;

pub use transcript::{Recording, Transcript, run_line};

/// Flags that keep this machine's glibc and architecture out of a lock.
const PLATFORM: &str = "--glibc 2.28 --arch x86_64";
/// With one archive, a download has no other to race with.
const ONLY_CUDART: &str = "--driver 550 --gpu a100 --without cublas,nvrtc";
