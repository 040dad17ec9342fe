//! What keeps an image small, and quick to rebuild and to search.

use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crate::image::{image, with_base};
use crate::support::images::{Found, Listing, untar};
use crate::support::packages::noise;
use crate::support::{Run, World, files_under};

const MIB: usize = 1 << 20;

/// Half of it compresses, so that both kinds of block are written.
fn data(bytes: usize) -> Vec<u8> {
    [noise(bytes / 2), hex::encode(noise(bytes / 4)).into_bytes()].concat()
}

/// Returns the number of blocks that were reused, the number in all, and the number whose files weren't read.
fn block_counts(world: &World, output: &str) -> [usize; 3] {
    let ran = image(world, &format!("--verbose --base base.tar --copy data:/data -o {output}")).ran();
    let counts = ran.ok().stderr.split_once("Reused ").unwrap().1.split(' ').filter_map(|word| word.parse().ok());
    counts.take(3).collect::<Vec<_>>().try_into().unwrap()
}

/// Returns how many blocks were compressed afresh.
fn build(world: &World, output: &str) -> usize {
    let [reused, all, _] = block_counts(world, output);
    all - reused
}

/// The times of a file aren't trusted for two seconds after it changes.
fn let_files_age() {
    std::thread::sleep(Duration::from_millis(2100));
}

fn bytes_of(world: &World, name: &str) -> Vec<u8> {
    std::fs::read(world.path(name)).unwrap()
}

#[test]
fn equal_files_are_stored_once_and_keep_their_own_modes() {
    let (world, contents) = (with_base("2.99"), noise(MIB));
    world.write("data/first", &contents);
    for output in ["one.sif", "one.tar"] {
        image(&world, &format!("--base base.tar --copy data:/data -o {output}")).ran().ok();
    }
    (0..9).for_each(|number| {
        std::fs::hard_link(world.path("data/first"), world.path(&format!("data/{number}"))).unwrap()
    });
    world.write("data/program", &contents);
    std::fs::set_permissions(world.path("data/program"), PermissionsExt::from_mode(0o755)).unwrap();
    let mut different = contents.clone();
    different[MIB - 1] ^= 1;
    world.write("data/same-size", &different);
    for output in ["many.sif", "many.tar"] {
        image(&world, &format!("--base base.tar --copy data:/data -o {output}")).ran().ok();
    }

    let growth = |format: &str| {
        (bytes_of(&world, &format!("many.{format}")).len() - bytes_of(&world, &format!("one.{format}")).len() + MIB / 2)
            / MIB
    };
    // In a tar, files of different modes can't be links to each other.
    assert_eq!((growth("sif"), growth("tar")), (1, 2));
    let sif = Listing::of(&world.path("many.sif"));
    assert!(sif.0["/data/8"] == (0o644, Found::File(contents.clone())));
    assert!(sif.0["/data/program"] == (0o755, Found::File(contents)));
    assert!(sif.0["/data/same-size"].1 == Found::File(different));
    assert!(untar(&bytes_of(&world, "many.tar")[..]).contains_key("index.json"));
}

#[test]
fn a_rebuild_compresses_only_what_changed_and_gives_a_clean_builds_bytes() {
    let world = with_base("2.99");
    world.write("data/library", data(4 * MIB));
    world.write("data/job.py", "print(1)");
    assert!(build(&world, "app.sif") > 32);
    world.write("data/job.py", "print(22)");
    assert!(build(&world, "app.sif") <= 3);
    assert_eq!(build(&world, "app-2.sif"), 0, "an image beside the output is used too");

    let indexes = world.outside("cache/v1/image-blocks");
    let size = |name: &String| indexes.join(name).symlink_metadata().unwrap().len();
    assert!(files_under(&indexes).iter().map(size).sum::<u64>() < 20_000, "the cache holds no copy of the image");
    world.run("cache prune").ok().prints("rebuilding an image");
    assert!(build(&world, "clean.sif") > 32);
    assert!(bytes_of(&world, "app.sif") == bytes_of(&world, "clean.sif"));

    std::fs::remove_file(world.path("clean.sif")).unwrap();
    build(&world, "app.sif");
    assert_eq!(files_under(&indexes).len(), 2, "a deleted image's index and its symlink are removed");
}

#[test]
#[ignore = "needs a temporary folder on a disk, because the times on tmpfs aren't trusted"]
fn an_unchanged_file_is_not_read_again_and_an_edit_that_keeps_its_size_and_time_is_seen() {
    let world = with_base("2.99");
    world.write("data/weights", data(4 * MIB));
    let_files_age();
    build(&world, "app.sif");
    let first = bytes_of(&world, "app.sif");
    let [.., unread] = block_counts(&world, "app.sif");
    assert!(unread >= 32 && bytes_of(&world, "app.sif") == first, "{unread}");

    let file = std::fs::File::options().write(true).open(world.path("data/weights")).unwrap();
    let modified = file.metadata().unwrap().modified().unwrap();
    file.write_all_at(b"edited", MIB as u64).unwrap();
    file.set_modified(modified).unwrap();
    let_files_age();
    assert!(build(&world, "app.sif") > 0);
    world.run("cache prune").ok();
    build(&world, "clean.sif");
    assert!(bytes_of(&world, "app.sif") == bytes_of(&world, "clean.sif"));
}

#[test]
#[ignore = "needs a tmpfs at /dev/shm"]
fn a_file_on_tmpfs_is_always_read() {
    let world = with_base("2.99");
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    std::fs::write(folder.path().join("weights"), data(4 * MIB)).unwrap();
    std::os::unix::fs::symlink(folder.path(), world.path("data")).unwrap();
    let_files_age();
    build(&world, "app.sif");
    let [reused, _, unread] = block_counts(&world, "app.sif");
    assert!(reused > 32 && unread < 32, "{reused} {unread}");
}

#[test]
fn damage_to_the_old_image_or_its_index_never_reaches_the_new_one() {
    let world = with_base("2.99");
    world.write("data/library", data(2 * MIB));
    build(&world, "app.sif");
    let clean = bytes_of(&world, "app.sif");
    let indexes = world.outside("cache/v1/image-blocks");
    let index = indexes.join(files_under(&indexes).into_iter().find(|name| !name.contains('.')).unwrap());
    let overwrite = |path: &Path, bytes: usize| {
        let file = std::fs::File::options().write(true).open(path).unwrap();
        file.write_all_at(&vec![0xff; bytes], file.metadata().unwrap().len() / 2).unwrap();
    };
    let truncate = |path: &Path| std::fs::File::options().write(true).open(path).unwrap().set_len(500).unwrap();
    let sif = world.path("app.sif");
    let damages: [&dyn Fn(); 4] =
        [&|| overwrite(&sif, 8), &|| truncate(&sif), &|| overwrite(&index, 108), &|| truncate(&index)];
    for damage in damages {
        damage();
        assert!(build(&world, "app.sif") > 0);
        assert!(bytes_of(&world, "app.sif") == clean);
    }
}

/// The libraries that the other tests read images with ignore the directory index.
#[test]
#[ignore = "needs root, to mount a squashfs"]
fn the_kernel_finds_every_name_through_the_directory_index() {
    let world = with_base("2.99");
    let names: Vec<_> = (0..6000).map(|number| format!("{number}{}", "n".repeat(number % 250))).collect();
    names.iter().for_each(|name| world.write(&format!("data/{name}"), name));
    image(&world, "--copy data:/data -o app.sqsh").ran().ok();
    std::fs::create_dir(world.path("mounted")).unwrap();
    // In a mount namespace of its own, so that a failure leaves nothing mounted.
    let script = "mount -o loop,ro app.sqsh mounted && diff -r data mounted/data && ! test -e mounted/data/3000x";
    Command::new("unshare").args(["--mount", "sh", "-c", script]).current_dir(world.path("")).ran().ok();
}
