//! Telling a file that this user may not read from one that is missing or damaged.

use std::ffi::CStr;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::Access;

use crate::error::{Error, ErrorKind, Result};
use crate::util::text;

/// Fails if permissions hide whether `path` exists.
pub fn check_reachable(path: &Path) -> Result<()> {
    check(path, Access::EXISTS)
}

/// Fails if permissions forbid reading `path`. A path that doesn't exist passes.
pub fn check_readable(path: &Path) -> Result<()> {
    check(path, Access::READ_OK)
}

/// Fails if permissions forbid changing what `folder` holds. A symlink passes, because it's removed and not followed.
pub fn check_writable(folder: &Path) -> Result<()> {
    if folder.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
        check(folder, Access::WRITE_OK)
    } else {
        Ok(())
    }
}

fn check(path: &Path, access: Access) -> Result<()> {
    if rustix::fs::access(path, access) != Err(rustix::io::Errno::ACCESS) {
        return Ok(());
    }
    let obstacle = obstacle(path);
    let metadata = fs_err::metadata(&obstacle)?;
    let (mode, owner) = (metadata.mode() & 0o7777, user_name(metadata.uid()));
    let message = format!("permission denied: {} belongs to {owner}, and its mode is {mode:03o}", obstacle.display());
    let hint = if super::is_owned_by_another_user(&obstacle) {
        format!("Ask {owner} for access, or use one of your own.")
    } else {
        let letters = if access == Access::WRITE_OK { "w" } else { "rX" };
        format!("Give yourself access: chmod u+{letters} {}", text::shell_word(&obstacle.to_string_lossy()))
    };
    Err(Error::new(ErrorKind::PermissionDenied, message)
        .caused_by(io::Error::from(rustix::io::Errno::ACCESS))
        .hint(hint))
}

/// The file or folder whose permissions are in the way: the last one that can be seen on the way to `path`.
fn obstacle(path: &Path) -> PathBuf {
    let last_visible = |path: &Path| path.ancestors().find(|it| it.symlink_metadata().is_ok()).map(Path::to_owned);
    let follow = |link: &PathBuf| last_visible(&link.parent()?.join(std::fs::read_link(link).ok()?));
    std::iter::successors(last_visible(path), follow).take(super::MAX_SYMLINK_HOPS).last().unwrap_or_default()
}

fn user_name(uid: u32) -> String {
    let mut strings = [0; 4096];
    // SAFETY: a zeroed `passwd` is valid, and the buffer's length is passed with it. When `found` isn't null, `pw_name`
    // points to a terminated string in that buffer.
    unsafe {
        let (mut user, mut found) = (std::mem::zeroed::<libc::passwd>(), std::ptr::null_mut());
        libc::getpwuid_r(uid, &raw mut user, strings.as_mut_ptr(), strings.len(), &raw mut found);
        if found.is_null() {
            format!("user {uid}")
        } else {
            CStr::from_ptr(user.pw_name).to_string_lossy().into_owned()
        }
    }
}
