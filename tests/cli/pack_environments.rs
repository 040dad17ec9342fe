//! `image --pack ENV`, with a double of Python.

use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::json;

use crate::image::image;
use crate::pack_programs::{pack, remove_site, unpack, with_loader};
use crate::support::images::{Found, Listing};
use crate::support::{Run, World, files_under, fingerprint};

pub const SITE: &str = ".venv/lib/python3.11/site-packages";
const PACKED_SITE: &str = "/opt/pack/venv/lib/python3.11/site-packages";

/// Builds `ROOT/bin/python3.11`, which needs a library of the site's, and a standard library of one module.
fn build_python(world: &World, root: &str) {
    let (site, log) = (world.outside("site"), world.outside("compiled"));
    let library = world.library("../site/libsite.so.1", "int version(void) { return 7; }", "");
    let flags = format!("{} -Wl,-rpath,{} -DLOG=\"{}\"", library.display(), site.display(), log.display());
    world.compile(&format!("{root}/bin/python3.11"), include_str!("../doubles/python.c"), &flags);
    world.write(&format!("{root}/lib/python3.11/os.py"), "standard");
}

fn write_script(world: &World, path: &str, text: &str) {
    world.write(path, text);
    Command::new("chmod").arg("+x").arg(world.path(path)).ran().ok();
}

/// A project whose `.venv` has pip and one package, `tool`, with an entry point.
pub fn with_venv(world: World) -> World {
    let mut world = with_loader(world);
    build_python(&world, "../python");
    world.write("../python/lib/python3.11/site-packages/unseen.py", "");
    world.write(".venv/pyvenv.cfg", format!("home = {}\n", world.outside("python/bin").display()));
    write_script(&world, ".venv/bin/tool", &format!("#!{}\nimport tool\n", world.path(".venv/bin/python").display()));
    symlink(world.outside("python/bin/python3.11"), world.path(".venv/bin/python")).unwrap();
    world.write(&format!("{SITE}/tool/__init__.py"), "first");
    for package in ["tool-1.0+cu124", "pip-25.0"] {
        world.write(&format!("{SITE}/{package}.dist-info/METADATA"), "");
    }
    world.write("../certificates.pem", "an authority");
    world.set("SSL_CERT_FILE", world.outside("certificates.pem"));
    world.write("../zones/UTC", "no offset");
    world.set("TZDIR", world.outside("zones"));
    world
}

fn variable(sif: &Listing, name: &str) -> String {
    let script = format!("{}\nprintf %s \"${name}\"", sif.text("/.singularity.d/env/90-environment.sh"));
    Command::new("/bin/sh").args(["-c", &script]).env_clear().ran().ok().stdout.clone()
}

#[test]
fn a_venv_moves_with_its_interpreter_and_is_left_unchanged() {
    let world = with_venv(World::new());
    world.write(&format!("{SITE}/tool/.env"), "a package's own file");
    let before = [world.path(".venv"), world.outside("python")].map(|root| fingerprint(&root));
    pack(&world, "--pack .venv --run tool").ok().never("warning");
    assert_eq!(before, [world.path(".venv"), world.outside("python")].map(|root| fingerprint(&root)));

    remove_site(&world);
    let sif = unpack(&world);
    world.bare_run("unpacked/venv/bin/python").ok().prints("python with library 7");
    assert_eq!(sif.text("/opt/pack/venv/bin/tool"), "#!/opt/pack/venv/bin/python\nimport tool\n");
    assert_eq!(sif.text("/opt/pack/venv/pyvenv.cfg"), "home = /opt/pack/venv.base/bin\n");
    assert_eq!(sif.text("/etc/ssl/certs/ca-certificates.crt"), "an authority");
    assert!(sif.has(&format!("{PACKED_SITE}/tool/.env")) && !sif.0.keys().any(|path| path.contains("unseen")));
    assert!(variable(&sif, "PATH").starts_with("/opt/pack/venv/bin:"));
    assert_eq!(variable(&sif, "PYTHONNOUSERSITE"), "1");
    assert!(sif.text("/opt/cudapin/sbom.cdx.json").contains("pkg:pypi/tool@1.0%2Bcu124"));
}

#[test]
fn a_venv_gets_this_machines_time_zones_unless_the_base_has_its_own() {
    let world = with_venv(World::new());
    world.write("../zones/Europe/Paris", "an hour ahead");
    world.write("../zones/right/Europe/Paris", "with leap seconds");
    symlink("Paris", world.outside("zones/Europe/Monaco")).unwrap();
    symlink(world.outside("certificates.pem"), world.outside("zones/localtime")).unwrap();
    pack(&world, "--pack .venv").ok().never("warning");
    let sif = Listing::of(&world.path("app.sif"));
    let zones: Vec<_> = sif.0.keys().filter_map(|path| path.strip_prefix("/usr/share/zoneinfo/")).collect();
    assert_eq!(zones, ["Europe", "Europe/Monaco", "Europe/Paris", "UTC"]);
    assert_eq!(sif.text("/usr/share/zoneinfo/Europe/Paris"), "an hour ahead");
    assert_eq!(sif.0["/usr/share/zoneinfo/Europe/Monaco"].1, Found::Link("Paris".to_owned()));

    world.write("../zones/Europe/Rome", "new here");
    image(&world, "--base app.sif --pack .venv -o next.sif").ran().ok();
    assert!(!Listing::of(&world.path("next.sif")).has("/usr/share/zoneinfo/Europe/Rome"));
}

#[test]
fn bytecode_is_compiled_once_and_a_rebuild_has_the_same_bytes() {
    let world = with_venv(World::new());
    world.write(&format!("{SITE}/tool/template.py"), "not Python");
    world.write(&format!("{SITE}/tool/__pycache__/stale.cpython-311.pyc"), "");
    let build = || {
        world.write("../compiled", "");
        pack(&world, "--pack .venv").ok();
        (std::fs::read(world.path("app.sif")).unwrap(), world.read("../compiled").lines().count())
    };
    let (first, compiled) = build();
    assert_eq!(compiled, 3);
    assert!(build() == (first, 0));

    world.write(&format!("{SITE}/tool/__init__.py"), "second");
    let (second, compiled) = build();
    assert_eq!(compiled, 1);
    let sif = Listing::of(&world.path("app.sif"));
    let bytecode = format!("{PACKED_SITE}/tool/__pycache__/__init__.double-311.pyc");
    assert_eq!(sif.text(&bytecode), format!("{PACKED_SITE}/tool/__init__.py: second"));
    assert_eq!(sif.0.keys().filter(|path| path.ends_with(".pyc")).count(), 2);

    let cache = world.outside("cache/v1/bytecode");
    let [file] = &files_under(&cache)[..] else { panic!("one environment has one cache file") };
    let mut bytes = std::fs::read(cache.join(file)).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::write(cache.join(file), bytes).unwrap();
    assert!(build() == (second.clone(), 1));
    world.run("cache prune").ok();
    assert!(build() == (second, 3));
}

#[test]
fn editable_installs_bring_their_modules_and_not_the_rest_of_the_project() {
    let world = with_venv(World::new());
    for path in ["mine/__init__.py", "mine/table.csv", "results/big.dat", ".env", "../other/hooked/__init__.py"] {
        world.write(path, "");
    }
    let [project, hooked, gone] = ["project", "other/hooked", "gone"].map(|name| world.outside(name));
    world.write(&format!("{SITE}/_mine.pth"), format!("{}\r\n", project.display()));
    world.write(&format!("{SITE}/__editable___hooked_finder.py"), format!("MAPPING = {{'hooked': {hooked:?}}}\n"));
    world.write(&format!("{SITE}/_gone.pth"), format!("{}\n", gone.display()));
    pack(&world, "--pack .venv").ok().says("_gone.pth names").says("that editable install won't import");

    let sif = Listing::of(&world.path("app.sif"));
    assert_eq!(sif.text(&format!("{PACKED_SITE}/_mine.pth")).trim_end(), "/opt/pack/venv.src/project");
    let finder = sif.text(&format!("{PACKED_SITE}/__editable___hooked_finder.py"));
    assert_eq!(finder, "MAPPING = {'hooked': \"/opt/pack/venv.src/other/hooked\"}\n");
    let sources = sif.0.keys().filter_map(|path| path.strip_prefix("/opt/pack/venv.src/"));
    let files: Vec<_> = sources.filter(|path| path.contains('.') && !path.ends_with(".pyc")).collect();
    assert_eq!(files, ["other/hooked/__init__.py", "project/mine/__init__.py", "project/mine/table.csv"]);
}

#[test]
fn a_conda_environment_gets_its_new_path_in_text_and_binary_files() {
    let world = with_loader(World::new());
    build_python(&world, "env");
    symlink("python3.11", world.path("env/bin/python")).unwrap();
    let root = world.path("env").display().to_string();
    world.write("env/share/settings", format!("data={root}/share\n"));
    world.write("env/share/table", format!("\0{root}/ssl/cert.pem\0next"));
    world.write("env/etc/conda/activate.d/data.sh", "export DATA=$CONDA_PREFIX/share\n");
    world.write("env/conda-meta/state", json!({"env_vars": {"MODELS": format!("{root}/models")}}).to_string());
    let paths = ["share/settings", "share/table"].map(|path| json!({"_path": path, "prefix_placeholder": "/long"}));
    world.write("env/conda-meta/_data_set-2.1-h0_1.json", json!({"paths_data": {"paths": paths}}).to_string());
    pack(&world, "--pack env").ok().never("warning").says("env has no pip");

    let sif = Listing::of(&world.path("app.sif"));
    assert_eq!(sif.text("/opt/pack/env/share/settings"), "data=/opt/pack/env/share\n");
    let padding = "\0".repeat(root.len() - "/opt/pack/env".len());
    assert_eq!(sif.text("/opt/pack/env/share/table"), format!("\0/opt/pack/env/ssl/cert.pem{padding}\0next"));
    assert_eq!([variable(&sif, "CONDA_PREFIX"), variable(&sif, "MODELS")], ["/opt/pack/env", "/opt/pack/env/models"]);
    assert!(sif.text("/opt/pack/activate.sh").contains("/opt/pack/env/etc/conda/activate.d/data.sh"));
    assert!(sif.text("/opt/cudapin/sbom.cdx.json").contains("pkg:conda/_data_set@2.1?build=h0_1"));
}

#[test]
fn what_wont_work_in_the_image_is_named() {
    let world = with_venv(World::with_extras());
    world.write(&format!("{SITE}/triton-3.2.0.dist-info/METADATA"), "");
    let absent = world.library("../absent/libmpi.so.40", "", "");
    world.library(&format!("{SITE}/tool/_mpi.so"), "", &absent.display().to_string());
    world.library(&format!("{SITE}/tool/libcuda.so.1"), "", "");
    let ran = pack(&world, "--pack .venv");
    ran.ok().says("tool/_mpi.so needs libmpi.so.40, which the image lacks").says("could hide the host's driver");
    ran.says("Python has no headers").says("the image has no C compiler. Run `cudapin add gcc`");
    let sif = Listing::of(&world.path("app.sif"));
    assert!(sif.has(&format!("{}/libcuda.so", variable(&sif, "TRITON_LIBCUDA_PATH"))));
    assert!(!variable(&sif, "LD_LIBRARY_PATH").contains("stubs"));
}

#[test]
fn a_broken_environment_or_a_kill_leaves_the_old_image() {
    let world = with_venv(World::new());
    pack(&world, "--pack .venv").ok();
    let read = || std::fs::read(world.path("app.sif")).unwrap();
    let old = read();
    for (part, message) in [
        ("python/bin/python3.11", "python/bin/python3.11, can't be read"),
        ("python/lib", "has no such standard library"),
        ("site", "libsite.so.1"),
        ("project/.venv/bin/python", "it has no bin/python"),
    ] {
        std::fs::rename(world.outside(part), world.outside("away")).unwrap();
        pack(&world, "--pack .venv").exits(2).says(message).says("hint: ");
        assert!(read() == old, "{part}");
        std::fs::rename(world.outside("away"), world.outside(part)).unwrap();
    }

    world.write(&format!("{SITE}/tool/__init__.py"), "second");
    let mut images = Vec::new();
    for step in 1.. {
        let mut build = image(&world, "--base base.tar -o app.sif --pack .venv");
        let ended = build.env("MACHINE_KILL_AT", step.to_string()).ran().code == Some(0);
        images.push(read());
        if ended {
            break;
        }
    }
    images.dedup();
    assert!(images.len() == 2 && images[0] == old);
    assert!(!files_under(&world.path("")).iter().any(|name| name.contains("-tmp-")));
}

#[test]
fn data_paths_and_scripts_that_dont_survive_packing_are_named() {
    let world = with_venv(World::new());
    for path in ["flat/tools/run.py", "flat/tools/run.yaml", "src/space/run.py", "src/space/conf/run.yaml", "near/a.py"]
    {
        world.write(path, "");
    }
    let lines = format!("{}\n{}\n../../../../near\n", world.path("flat").display(), world.path("src").display());
    world.write(&format!("{SITE}/_mine.pth"), lines);
    write_script(&world, ".venv/bin/report", "#!/usr/bin/env perl\n");
    let ran = pack(&world, "--pack .venv");
    ran.ok().says("flat/tools/run.yaml, where a folder has no __init__.py").says("near by a relative path");
    ran.says("report won't start, because the image has no perl");
    assert!(Listing::of(&world.path("app.sif")).has("/opt/pack/venv.src/src/space/conf/run.yaml"));
}
