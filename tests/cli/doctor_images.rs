//! `doctor` on images that something else wrote: `backhand` and `tar` here, and Apptainer in `real_doctor.rs`.

use std::io::{Cursor, Write};
use std::path::Path;

use backhand::compression::Compressor;
use backhand::{FilesystemCompressor, FilesystemWriter, NodeHeader};
use serde_json::json;

use crate::doctor::plant;
use crate::doctor_python::{Venv, answers, doctor, kernels};
use crate::support::images::{libc, oci_archive};
use crate::support::packages::{Item, file, noise, tar};
use crate::support::{Run, World, files_under};

const A100: &str = "--driver 550 --gpu a100";
const ENVIRONMENT: &str = "root/.singularity.d/env/90-environment.sh";

/// A root filesystem in `root`, with a program for sm_70 and sm_80 that finds its cudart through the image's variables.
fn world_with_root(cudart: &str) -> World {
    let world = World::bare();
    world.write("root/usr/lib64/libc.so.6", libc("2.39"));
    let library = format!("root/usr/local/cuda/lib64/libcudart.so.{cudart}");
    plant(&world, &library, "", "");
    // The padding puts its section table several blocks away from its header.
    let source = format!("{} char padding[600000] = {{1}}; int main(void) {{ return 0; }}", kernels(&[70, 80]));
    world.compile("root/app/train.so", &source, &library);
    world.write(ENVIRONMENT, "export LD_LIBRARY_PATH=/usr/local/cuda/lib64\n");
    world
}

fn items(world: &World) -> Vec<Item> {
    let item = |name: String| match std::fs::read_link(world.path("root").join(&name)) {
        Ok(target) => Some(Item::Link(name, target.display().to_string())),
        Err(_) => Some(file(&name, std::fs::read(world.path("root").join(&name)).ok()?)),
    };
    files_under(&world.path("root")).into_iter().filter_map(item).collect()
}

/// Of the folder `root`.
pub fn squashfs(world: &World, compressor: Compressor) -> Vec<u8> {
    let mut writer = FilesystemWriter::default();
    writer.set_compressor(FilesystemCompressor::new(compressor, None).unwrap());
    let header = NodeHeader::new(0o755, 0, 0, 0);
    for item in items(world) {
        let (Item::File(name, _) | Item::Link(name, _)) = &item;
        writer.push_dir_all(Path::new(name).parent().unwrap(), header).unwrap();
        match item {
            Item::File(name, bytes) => writer.push_file(Cursor::new(bytes), name, header),
            Item::Link(name, target) => writer.push_symlink(target, name, header),
        }
        .unwrap();
    }
    let mut bytes = Cursor::new(Vec::new());
    writer.write(&mut bytes).unwrap();
    bytes.into_inner()
}

fn pack(world: &World) {
    world.write("app.sqsh", squashfs(world, Compressor::Gzip));
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// As `docker save` wrote before it had an index.
fn docker_archive(layers: &[Vec<u8>]) -> Vec<u8> {
    let names: Vec<String> = (0..layers.len()).map(|index| format!("{index}/layer.tar")).collect();
    let config = json!({"config": {"Env": ["LD_LIBRARY_PATH=/usr/local/cuda/lib64"]}});
    let manifest = json!([{"Config": "config.json", "Layers": names}]);
    let mut members = vec![file("manifest.json", manifest.to_string()), file("config.json", config.to_string())];
    members.extend(names.iter().zip(layers).map(|(name, layer)| file(name, layer)));
    tar(&members)
}

#[test]
fn every_format_gives_the_same_verdicts() {
    let world = world_with_root("12.4.127");
    let layer = gzip(&tar(&items(&world)));
    let config = json!({"Env": ["LD_LIBRARY_PATH=/usr/local/cuda/lib64"]});
    let squashed = [Compressor::Gzip, Compressor::Zstd].map(|it| squashfs(&world, it));
    let docker = docker_archive(&[layer]);
    for image in squashed.into_iter().chain([oci_archive(&[items(&world)], &config), gzip(&docker), docker]) {
        world.write("image", image);
        let ran = doctor(&world, &format!("image {A100}"), "true true", "");
        assert_eq!(answers(&ran), "/app/train.so=true, CUDA 12.4=true");
        doctor(&world, "image --driver 550 --gpu h100", "false true", "error:no-code-for-gpu");
        assert_eq!(files_under(&world.outside("tmp")), [""; 0]);
    }
    world.run(&format!("doctor image {A100}")).ok().prints("with glibc 2.39");
}

#[test]
fn a_later_layer_replaces_the_cuda_of_an_earlier_one() {
    let world = world_with_root("12.4.127");
    let removal = tar(&[file("usr/local/.wh.cuda", "")]);
    world.write("image", docker_archive(&[gzip(&tar(&items(&world))), gzip(&removal)]));
    doctor(&world, &format!("image {A100}"), "false", "error:library-missing").prints("libcudart.so.12");
}

#[test]
fn the_images_cuda_and_glibc() {
    let world = world_with_root("13.0.96");
    pack(&world);
    doctor(&world, &format!("app.sqsh {A100}"), "false false", "error:driver-too-old warning:driver-too-old");
    doctor(&world, "app.sqsh --driver 580 --gpu a100 --glibc 2.17", "true true", "");
    doctor(&world, "app.sqsh --driver 580 --gpu a100 --glibc 2.41", "true true", "warning:image-glibc-older");
    doctor(&world, "app.sqsh", "null null", "");
    world.write("root/usr/lib64/libc.so.6", libc("2.1"));
    pack(&world);
    let ran = world.run("doctor app.sqsh --driver 580 --gpu a100");
    ran.exits(1).prints("error[glibc-too-old]").prints("the image has 2.1");
}

#[test]
fn a_glibc_version_that_the_image_has_backported_is_no_error() {
    let world = world_with_root("12.4.127");
    let libm = world.libm("2.40");
    let source = format!("{} int version(void); int main(void) {{ return version(); }}", kernels(&[80]));
    world.compile("root/app/train.so", &source, &libm);
    pack(&world);
    world.run(&format!("doctor app.sqsh {A100}")).exits(1).prints("needs glibc 2.40, but the image has 2.39");
    world.write("root/usr/lib64/libm.so.6", std::fs::read(world.path(&libm)).unwrap());
    pack(&world);
    world.run(&format!("doctor app.sqsh {A100}")).ok().prints("has only parts of that").never("glibc-too-old");
}

#[test]
fn a_framework_is_judged_by_the_cuda_that_it_loads() {
    let world = world_with_root("13.0.96");
    std::fs::remove_dir_all(world.path("root/app")).unwrap();
    Venv(&world, "root/opt/venv").torch();
    pack(&world);
    let ran = doctor(&world, &format!("app.sqsh {A100}"), "true false", "warning:driver-too-old");
    assert_eq!(answers(&ran), "torch 2.6.0 (CUDA 12.4)=true, CUDA 13.0=false");
    for folder in ["root/opt", "root/usr/local"] {
        std::fs::remove_dir_all(world.path(folder)).unwrap();
    }
    pack(&world);
    doctor(&world, &format!("app.sqsh {A100}"), "null", "warning:no-cuda");
}

#[test]
fn a_venv_with_no_framework_is_listed_but_the_systems_python_is_not() {
    let world = world_with_root("12.4.127");
    world.write("root/opt/venv/pyvenv.cfg", "home = /usr/bin\n");
    for root in ["opt/venv", "usr"] {
        world.write(&format!("root/{root}/lib/python3.11/site-packages/six-1.0.dist-info/RECORD"), "");
    }
    pack(&world);
    let ran = world.run(&format!("doctor app.sqsh {A100}"));
    ran.ok()
        .prints("Environment: /opt/venv is a venv of Python 3.11, with no CUDA of its own")
        .never("Environment: /usr");
}

#[test]
fn a_libcuda_in_the_image() {
    let world = world_with_root("13.0.96");
    plant(&world, "root/usr/local/cuda/stubs/libcuda.so.1.0", "", "");
    world.write("root/usr/local/cuda/compat/libcuda.so.580.65.06", "a driver");
    std::os::unix::fs::symlink("libcuda.so.580.65.06", world.path("root/usr/local/cuda/compat/libcuda.so.1")).unwrap();
    let with_path = |folder: &str| {
        world.write(ENVIRONMENT, format!("export LD_LIBRARY_PATH=/usr/local/cuda/{folder}:/usr/local/cuda/lib64\n"));
        pack(&world);
    };
    with_path("other");
    doctor(&world, "app.sqsh --driver 580 --gpu a100", "true true", "");
    doctor(&world, "app.sqsh --driver 535 --gpu a100", "null null", "").prints("compat/ first on LD_LIBRARY_PATH");
    with_path("stubs");
    doctor(&world, "app.sqsh --driver 580 --gpu a100", "false false", "error:driver-stub")
        .prints("--env 'LD_LIBRARY_PATH=/usr/local/cuda/lib64'");
    with_path("compat");
    doctor(&world, "app.sqsh --driver 535 --gpu a100", "true true", "").prints("forward compatibility");
    doctor(&world, "app.sqsh --driver 580.65.06 --gpu a100", "true true", "");
    doctor(&world, "app.sqsh --driver 580 --gpu a100", "null null", "");
    doctor(&world, "app.sqsh --driver 590 --gpu a100", "false false", "error:driver-compat");
    world.run("doctor app.sqsh --driver 535 --gpu rtx3090").exits(1).prints("error[driver-compat]");
}

#[test]
fn damage_is_an_error_and_never_a_verdict() {
    let world = world_with_root("12.4.127");
    let refuses = |image: &[u8], said: &str| {
        world.write("image", image);
        world.run(&format!("doctor image {A100}")).exits(2).says("can't read the image").says(said);
    };
    let whole = squashfs(&world, Compressor::Gzip);
    refuses(&whole[..whole.len() / 3], "truncated");
    refuses(&whole[..50], "superblock");
    let mut zeroed = whole.clone();
    zeroed[100..2000].fill(0);
    refuses(&zeroed, "doesn't decompress");
    let mut crowded = whole.clone();
    crowded[4..8].fill(0xFF);
    refuses(&crowded, "more than 5000000 files");
    let mut lzo = whole.clone();
    lzo[20] = 3;
    refuses(&lzo, "gzip, xz, lz4 or zstd");
    refuses(&[&[0; 32][..], b"SIF_MAGIC\0"].concat(), "no plain squashfs");
    let layer = gzip(&tar(&items(&world)));
    refuses(&docker_archive(&[layer[..layer.len() / 2].to_vec()]), "ends early");
    let layer = zstd::encode_all(&tar(&items(&world))[..], 1).unwrap();
    refuses(&docker_archive(&[layer[..layer.len() / 2].to_vec()]), "damaged or truncated");
    refuses(&gzip(&tar(&[file("notes.txt", "")])), "isn't a SIF");

    // Whatever byte of the superblock is wrong, doctor ends by itself.
    for (index, byte) in (4..96).step_by(7).zip(noise(96)) {
        let mut changed = whole.clone();
        changed[index] ^= byte | 1;
        world.write("image", changed);
        let ran = world.run(&format!("doctor image {A100}"));
        assert!(matches!(ran.code, Some(0..=2)), "byte {index}: {}", ran.stderr);
    }
}

#[test]
fn an_archive_that_claims_too_much_is_refused_in_little_memory() {
    let world = World::bare();
    let zeros = gzip(&vec![0; 16 << 20]);
    let mut long_name = tar::Header::new_gnu();
    long_name.set_entry_type(tar::EntryType::GNULongName);
    long_name.set_size(200 << 20);
    long_name.set_cksum();
    let with_long_name = [gzip(long_name.as_bytes()), zeros.repeat(13)].concat();
    let bomb = zeros.repeat(24);
    let mut long_link = tar::Builder::new(Vec::new());
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(tar::EntryType::Symlink);
    header.set_size(0);
    long_link.append_link(&mut header, "link", "a/".repeat(3000)).unwrap();
    let too_large = "the limit for an archive of its size";
    for (archive, said) in [
        (docker_archive(&[with_long_name]), "header is too long"),
        (docker_archive(&[bomb]), too_large),
        // Each layer is within the limit by itself, and compressing them again earns no more.
        (gzip(&docker_archive(&vec![zeros; 18])), too_large),
        (docker_archive(&vec![b"not a layer".to_vec(); 257]), "more than 256 layers"),
        (docker_archive(&[long_link.into_inner().unwrap()]), "limit of 4096 bytes"),
        (tar(&[file("manifest.json", vec![b' '; 17 << 20])]), "limit of 16 MiB"),
    ] {
        world.write("image", archive);
        let mut limited = world.program("/bin/sh");
        limited.args(["-c", "ulimit -d 150000; exec \"$0\" doctor image", crate::support::BINARY]);
        limited.ran().exits(2).says(said);
    }
}

#[test]
fn a_program_is_judged_with_the_libraries_that_it_links() {
    let world = world_with_root("12.4.127");
    std::fs::remove_dir_all(world.path("root/app")).unwrap();
    world.library("root/usr/lib64/libkernels.so", &kernels(&[90]), "");
    let libraries = "root/usr/lib64/libkernels.so root/usr/local/cuda/lib64/libcudart.so.12.4.127";
    world.compile("root/usr/local/cuda-app/solver", "int main(void) { return 0; }", libraries);
    let solver = |target: &str| {
        pack(&world);
        let verdicts = world.run(&format!("doctor --json app.sqsh {target}")).json()["verdicts"].take();
        let found = verdicts.as_array().unwrap().iter().find(|it| it["subject"] == "/usr/local/cuda-app/solver");
        found.map(|verdict| format!("{}: {}", verdict["runs"], verdict["reason"].as_str().unwrap())).unwrap()
    };
    assert!(solver(A100).starts_with("false: in libkernels.so, it has no code for sm_80"));
    assert!(solver("--driver 550 --gpu h100").starts_with("true"));
    std::fs::remove_file(world.path("root/usr/lib64/libkernels.so")).unwrap();
    assert_eq!(solver(A100), "null: libkernels.so isn't on the image's search path");
}
