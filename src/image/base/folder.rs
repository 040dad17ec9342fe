//! Copying a local folder into an image.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::disk::Scratch;
use crate::error::{Error, ErrorKind, Result};
use crate::image::data::Data;
use crate::image::files::{Files, Layer, Node};
use crate::reporter::Reporter;

/// Says whether to copy a path, given whether it's a folder.
pub type Keep<'a> = dyn FnMut(&Path, bool) -> Result<bool> + 'a;

/// Copies what `keep` accepts. A base's files keep their modes. The user's get 755 or 644, so that
/// the umask doesn't affect the image. Owners and timestamps are never kept.
pub fn add_folder(
    files: &mut Files,
    from: &Path,
    to: &Path,
    layer: Layer,
    keep: &mut Keep<'_>,
    reporter: &dyn Reporter,
) -> Result<()> {
    let unreadable = |error: std::io::Error| Error::from_cause(ErrorKind::InvalidInput, error);
    let mut entries = fs_err::read_dir(from).and_then(Iterator::collect::<Result<Vec<_>, _>>).map_err(unreadable)?;
    entries.sort_by_key(fs_err::DirEntry::file_name);
    for entry in entries.iter().filter(|entry| !Scratch::is_scratch(&entry.file_name())) {
        let from = entry.path();
        let to = to.join(entry.file_name());
        let metadata = fs_err::symlink_metadata(&from).map_err(unreadable)?;
        if !keep(&from, metadata.is_dir())? {
            continue;
        }
        let executable = metadata.mode() & 0o100 != 0;
        let mut node = match metadata.file_type() {
            kind if kind.is_dir() => Node::folder(layer),
            kind if kind.is_symlink() => Node::symlink(fs_err::read_link(&from)?, layer),
            // Don't open an empty file: root filesystems have some that nobody may read, such as /etc/shadow.
            kind if kind.is_file() && metadata.len() == 0 => Node::file(Data::Bytes(Vec::new()), executable, layer),
            kind if kind.is_file() => Node::file(Data::of_file(&from).map_err(unreadable)?, executable, layer),
            _ => {
                reporter.detail(format_args!("Leaving out {}, which is a device, pipe or socket", from.display()));
                continue;
            }
        };
        if layer == Layer::Base {
            node.mode = metadata.mode() & 0o7777;
        }
        let to_is_folder = files.get(&to).is_some_and(Node::is_folder);
        if to_is_folder && !node.is_folder() && layer != Layer::Base {
            return Err(Error::usage(format!("{} would replace the image's folder {}", from.display(), to.display())));
        }
        // An existing folder is kept. It may be a symlink, such as /lib, which the copy must go through and not
        // replace.
        if !(to_is_folder && node.is_folder()) {
            files.put(&to, node)?;
        }
        if metadata.is_dir() {
            add_folder(files, &from, &to, layer, keep, reporter)?;
        }
    }
    Ok(())
}
