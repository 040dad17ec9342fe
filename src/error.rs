//! The one error type: what happened, what to do about it, and the exit code.

use std::{fmt, io};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Exit codes are part of the public interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    Usage = 2,
    NoGpu = 3,
    /// `run` only, as in a shell.
    CannotExecute = 126,
    /// `run` only, as in a shell.
    CommandNotFound = 127,
}

#[derive(Clone, Debug)]
pub struct Error {
    pub message: String,
    pub hints: Vec<String>,
    pub exit: Exit,
    /// The fault lies with a folder: it is full, or closed to this user.
    pub is_about_storage: bool,
}

impl Error {
    pub fn failed(message: impl Into<String>) -> Self {
        Self { message: message.into(), hints: Vec::new(), exit: Exit::Failed, is_about_storage: false }
    }

    /// Bad usage, or an input file that can't be read.
    pub fn usage(message: impl Into<String>) -> Self {
        Self::failed(message).exit(Exit::Usage)
    }

    pub fn exit(mut self, exit: Exit) -> Self {
        self.exit = exit;
        self
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hints.push(hint.into());
        self
    }

    /// Says where it happened, or during what.
    pub fn at(mut self, place: impl fmt::Display) -> Self {
        self.message = format!("{place}: {}", self.message);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    /// The path is already in the message, because file operations go through `fs_err`.
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{PermissionDenied, QuotaExceeded, ReadOnlyFilesystem, StorageFull};
        let error = match error.downcast::<Self>() {
            Ok(ours) => return ours,
            Err(error) => error,
        };
        let is_about_storage =
            matches!(error.kind(), StorageFull | QuotaExceeded | PermissionDenied | ReadOnlyFilesystem);
        let failed = Self { is_about_storage, ..Self::failed(error.to_string()) };
        match error.kind() {
            StorageFull => failed.hint(format!("The disk is full. {MAKE_ROOM}")),
            QuotaExceeded => failed.hint(format!("Your quota of bytes or files is used up. {MAKE_ROOM}")),
            PermissionDenied | ReadOnlyFilesystem => {
                failed.hint("Choose a folder that you can write to: with --project, --prefix, --cache-dir, or the flag that names the output.")
            }
            _ => failed,
        }
    }
}

pub const MAKE_ROOM: &str =
    "Free some space (`cudapin cache prune`), or point --prefix and --cache-dir at a larger filesystem.";
