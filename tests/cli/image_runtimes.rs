//! What an image holds for Docker, Podman and enroot.

use std::process::Command;

use serde_json::{Value, json};

use crate::image::{image, with_base};
use crate::support::images::{Listing, oci_archive, root_layer, untar};
use crate::support::{Run, World};

fn docker_manifest(world: &World) -> Value {
    let archive = untar(std::fs::File::open(world.path("app.tar")).unwrap());
    serde_json::from_slice::<Value>(&archive["manifest.json"]).unwrap()[0].take()
}

#[test]
fn the_tag_comes_from_the_flag_then_the_config_then_the_release() {
    let world = with_base("2.99");
    let tag = |flags: &str| {
        image(&world, &format!("--base base.tar -o app.tar {flags}")).ran().ok().never("warning");
        docker_manifest(&world)["RepoTags"].take()
    };
    assert_eq!(tag(""), json!(["localhost/cudapin:12.4.1"]));
    world.write("cudapin.yaml", "image:\n  tag: registry.example:5000/lab/app\n");
    assert_eq!(tag(""), json!(["registry.example:5000/lab/app:latest"]));
    assert_eq!(tag("--tag localhost/app:V1.0"), json!(["localhost/app:V1.0"]));

    image(&world, "-o app.tar --tag Lab/App!").ran().exits(2).says("write it as NAME:TAG");
    image(&world, "--base base.tar -o app.sif").ran().ok().never("warning");
    image(&world, "-o app.sqsh --tag app:1 --label a=b").ran().ok().says("--tag is ignored").says("can't hold labels");
}

#[test]
fn an_oci_image_has_a_loader_cache_for_the_cdi_hook_to_fill() {
    let world = with_base("2.99");
    image(&world, "--base base.tar -o app.tar").ran().ok();
    let archive = untar(std::fs::File::open(world.path("app.tar")).unwrap());
    let top = &archive[docker_manifest(&world)["Layers"][2].as_str().unwrap()];
    assert_eq!(untar(flate2::read::MultiGzDecoder::new(&top[..]))["etc/ld.so.cache"], b"");
}

#[test]
fn an_enroot_image_is_a_whole_root_with_its_variables_and_command() {
    let world = World::new();
    let config =
        json!({"Env": ["FROM_BASE=a b"], "Entrypoint": ["printf", "%s|"], "Cmd": ["it's"], "WorkingDir": "/tmp"});
    world.write("base.tar", oci_archive(&[root_layer("2.99")], &config));
    let mut command = image(&world, "--base base.tar --format enroot -o app.sqsh --env MINE=$HOME");
    command.args(["--label", "note=one\ntouch hacked"]).ran().ok().prints("--container-image ./app.sqsh");

    let root = Listing::of(&world.path("app.sqsh"));
    let environment = root.text("/etc/environment");
    for line in
        ["FROM_BASE=a b", "MINE=$HOME", "NVIDIA_VISIBLE_DEVICES=all", "NVIDIA_DRIVER_CAPABILITIES=compute,utility"]
    {
        assert!(environment.lines().any(|found| found == line), "{line} in {environment}");
    }
    assert!(environment.contains("LD_LIBRARY_PATH=/opt/cudapin/cuda/lib"));
    assert_eq!(root.text("/etc/fstab"), "");
    assert!(["/etc/ld.so.cache", "/proc", "/opt/cudapin/cudapin.lock"].iter().all(|path| root.has(path)));

    world.write("rc", root.text("/etc/rc"));
    let start =
        |args: &[&str]| Command::new("sh").arg("rc").args(args).current_dir(world.path("")).ran().ok().stdout.clone();
    assert_eq!((start(&[]), start(&["a b", "$c"])), ("it's|".to_owned(), "a b|$c|".to_owned()));
    assert!(!world.path("hacked").exists());
}

#[test]
fn a_variable_that_enroot_would_change_is_refused() {
    let world = with_base("2.99");
    for assignment in ["A=${HOME}/x", "A=one\ntwo", "A='quoted' ", "ENROOT_A=1"] {
        let mut command = image(&world, "--base base.tar --format enroot -o app.sqsh");
        command.args(["--env", assignment]).ran().exits(2).says("enroot can't take the variable");
        assert!(!world.path("app.sqsh").exists());
    }
}
