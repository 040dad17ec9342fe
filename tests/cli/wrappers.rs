//! `image --wrappers`, with a script in place of Apptainer. `full_image_tests.rs` has the real one.

use std::path::Path;

use crate::image::{AWKWARD, image};
use crate::pack_environments::with_venv;
use crate::pack_programs::{build_app, pack, with_loader};
use crate::support::{Run, World, files_under};

/// It prints each argument in brackets, and then PATH.
const APPTAINER: &str = r#"printf '[%s]' "$@"; echo "PATH=$PATH"; exit 7"#;

fn app_world() -> World {
    let world = with_loader(World::new());
    build_app(&world);
    world.script("apptainer", APPTAINER);
    world
}

/// Through `sh`, because running a file that was just written can fail with ETXTBSY.
fn wrapper(world: &World, path: impl AsRef<Path>) -> std::process::Command {
    let mut command = world.program("/bin/sh");
    command.arg(path.as_ref());
    command
}

#[test]
fn a_wrapper_passes_on_the_users_text_and_the_exit_code() {
    let world = app_world();
    let name = AWKWARD.replace('/', "");
    let (sif, folder) = (world.path(&format!("{name}.sif")), world.path(&format!("{name} bin")));
    std::fs::copy(world.path("app"), world.path(&name)).unwrap();
    let mut build = image(&world, "--base base.tar --json");
    build.arg("--pack").arg(world.path(&name)).arg("-o").arg(&sif).arg("--wrappers").arg(&folder);
    assert_eq!(build.ran().ok().json()["image"]["wrappers"][0], folder.join(&name).to_str().unwrap());

    let ran = wrapper(&world, folder.join(&name)).args([AWKWARD, "", "--help"]).env("CUDAPIN_BINDS", "").ran();
    ran.exits(7).prints(&format!("[exec][--nv][{}][/opt/pack/bin/{name}][{AWKWARD}][][--help]", sif.display()));
}

#[test]
fn a_wrapper_binds_the_jobs_folders_and_none_of_the_systems() {
    let world = app_world();
    world.write("data", "");
    pack(&world, "--pack app --wrappers bin").ok().prints("Wrote 1 wrapper.");
    let binds = |folder: &str, variables: &[(&str, &str)]| -> Vec<String> {
        let ran = wrapper(&world, world.path("bin/app")).current_dir(folder).envs(variables.iter().copied()).ran();
        let list = ran.exits(7).stdout.split_once("[--bind][").map_or("", |(_, rest)| rest.split(']').next().unwrap());
        // Whether these exist depends on the machine.
        let usual = ["", "/scratch", "/project", "/projects", "/data", "/lustre", "/gpfs", "/nfs"];
        list.split(',').filter(|bind| !usual.contains(bind)).map(str::to_owned).collect()
    };
    let job = [("TMPDIR", "/usr/lib/"), ("SLURM_TMPDIR", "/usr/lib"), ("SCRATCH", "/absent/me"), ("WORK", "/usr")];
    assert_eq!(binds("/", &job), ["/usr/lib"]);
    assert_eq!(binds("/usr/lib", &[("TMPDIR", "/tmp"), ("SCRATCH", "/home/.")]), ["/home"]);
    assert_eq!(binds("/home", &[("TMPDIR", "")]), ["/home"]);
    assert!(binds("/home", &[("TMPDIR", ""), ("APPTAINER_BIND", "/a,/home")]).is_empty());
    assert_eq!(binds("/home", &[("CUDAPIN_BINDS", "/a b,/c:/d")]), ["/a b", "/c:/d"]);
    pack(&world, "--pack app --wrappers bin --copy data:/home/data").ok();
    assert!(binds("/home", &[("TMPDIR", "")]).is_empty());

    let (ours, others) = (world.path("bin"), world.outside("bin"));
    let path = |folders: [&Path; 2]| std::env::join_paths(folders).unwrap().into_string().unwrap();
    let ran = wrapper(&world, "bin/app").env("PATH", path([&ours, &others])).ran();
    ran.prints(&format!("PATH={}\n", path([&others, &ours])));
    wrapper(&world, "bin/app").env("PATH", ours).ran().exits(127).says("module load apptainer");
    std::fs::remove_file(world.path("app.sif")).unwrap();
    wrapper(&world, "bin/app").ran().exits(127).says("app.sif. Put it back");
}

#[test]
fn only_cudapins_own_wrappers_are_replaced_or_removed() {
    let world = app_world();
    for name in ["second", "third"] {
        std::fs::copy(world.path("app"), world.path(name)).unwrap();
    }
    world.write("bin/app", "mine");
    pack(&world, "--pack app --wrappers bin").exits(1).says("would replace app in").says("a new folder");
    assert!(world.read("bin/app") == "mine" && !world.path("app.sif").exists());
    std::fs::rename(world.path("bin/app"), world.path("bin/mine")).unwrap();
    std::os::unix::fs::symlink("absent", world.path("bin/app")).unwrap();
    pack(&world, "--pack app --wrappers bin").exits(1).says("would replace app in");
    std::fs::remove_file(world.path("bin/app")).unwrap();

    let other = |flags: &str| image(&world, &format!("--base base.tar -o other.sif --wrappers bin {flags}")).ran();
    other("--pack third").ok();
    pack(&world, "--pack app --pack second --wrappers bin").ok().never("another image");
    pack(&world, "--pack app --wrappers bin").ok().never("another image");
    assert_eq!(files_under(&world.path("bin")), ["app", "mine", "third"]);
    other("--pack app").ok().says("now run this one: app.");
}

#[test]
fn wrappers_need_a_sif_something_packed_and_a_folder() {
    let world = app_world();
    pack(&world, "--wrappers bin").exits(2).says("Add --pack");
    pack(&world, "--pack app --wrappers bin --format oci").exits(2).says("needs a SIF");
    for folder in ["app", "app/bin", "app.sif"] {
        pack(&world, &format!("--pack app --wrappers {folder}")).exits(2).says("a file is in the way");
    }
    assert!(!world.path("bin").exists() && !world.path("app.sif").exists());
}

#[test]
fn an_environment_gets_wrappers_and_they_stay_out_of_the_image() {
    let world = with_venv(with_loader(World::new()));
    world.write("job/job.py", "");
    let build = || {
        pack(&world, "--pack .venv --copy job:/app --wrappers job/bin").ok();
        std::fs::read(world.path("app.sif")).unwrap()
    };
    assert!(build() == build());
    assert!(world.read("job/bin/python").contains("'/opt/pack/venv/bin/python'"));
    pack(&world, "--pack .venv --wrappers .venv/bin").exits(1).says("which cudapin didn't write");
}

#[test]
fn a_wrapper_keeps_the_hosts_python_out_and_the_users_folders_in() {
    let world = app_world();
    world.script("apptainer", r#"echo "[${PYTHONHOME-unset}][$PYTHONPATH]""#);
    pack(&world, "--pack app --wrappers bin").ok();
    let mut command = wrapper(&world, "bin/app");
    command.env("PYTHONHOME", "/sw/python").env("PYTHONPATH", ".:/sw/lib/python3.9/site-packages:/my code");
    command.ran().ok().prints("[unset][.:/my code]");
}
