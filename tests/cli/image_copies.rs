//! Which of the user's files reach an image, and which file an image may replace.

use backhand::compression::Compressor;
use serde_json::json;

use crate::doctor_images::squashfs;
use crate::image::{image, with_base};
use crate::support::images::{Found, Listing};
use crate::support::{Run, World};

const KEY: &str = "-----BEGIN OPENSSH PRIVATE KEY-----\nAAAA\n";

fn files_in(world: &World, folder: &str) -> Vec<String> {
    let listing = Listing::of(&world.path("app.sqsh"));
    let files = listing.0.into_iter().filter(|(_, (_, found))| matches!(found, Found::File(_)));
    files.filter_map(|(path, _)| Some(path.strip_prefix(folder)?.to_owned())).collect()
}

#[test]
fn likely_secrets_are_left_out_unless_the_command_line_names_them() {
    let world = World::new();
    let secrets = [".env", "deep/.ENV.local", ".git/config", "id_rsa", ".aws/credentials"];
    secrets.iter().for_each(|name| world.write(name, "token"));
    world.write("deploy", KEY);
    world.write("server.pem", format!("-----BEGIN CERTIFICATE-----\n{KEY}"));
    world.write("account.json", json!({"private_key": KEY}).to_string());
    let harmless = [".env.example", ".gitignore", "ca.pem", "id_rsa.pub", "tools/.env/pyvenv.cfg"];
    harmless.iter().for_each(|name| world.write(name, "plain"));
    world.write("keys.py", format!("HEADER = '''\n{KEY}'''"));

    image(&world, "--copy .:/app -o app.sqsh")
        .ran()
        .ok()
        .says("Left out 8 likely secrets: .aws, .env, .git, account.json, deep/.ENV.local, deploy, id_rsa, server.pem.")
        .prints("Copied . to /app (6 files, ");
    assert_eq!(
        files_in(&world, "/app/"),
        [".env.example", ".gitignore", "ca.pem", "id_rsa.pub", "keys.py", "tools/.env/pyvenv.cfg"]
    );

    let ran = image(&world, "--copy .:/app --copy .env:/app/ --copy .git:/app/ -o app.sqsh --json").ran();
    ran.ok().says("Left out 6 likely secrets: .aws, account.json");
    assert_eq!(ran.json()["image"]["copied"][1], json!({"from": ".env", "to": "/app/", "files": 1, "size": 5}));
    assert!([".env", ".git/config"].iter().all(|name| files_in(&world, "/app/").contains(&(*name).to_owned())));
}

#[test]
fn a_cloned_config_cannot_copy_the_users_keys() {
    let world = World::new();
    world.write("../home/.ssh/config", "Host cluster");
    world.write("../home/notes.txt", "notes");
    std::os::unix::fs::symlink(world.outside("home/.ssh"), world.path("assets")).unwrap();
    world.write(
        "cudapin.yaml",
        "image:\n  copy: [../home/.ssh:/a/ssh, ../home/.ssh/config:/a/, assets:/a/assets, ../home:/a/home]\n",
    );
    let home = world.outside("home").canonicalize().unwrap();
    image(&world, "-o app.sqsh")
        .ran()
        .ok()
        .says("Left out 2 likely secrets")
        .says(&format!("Copied {}, which is outside the project", home.display()));
    assert_eq!(files_in(&world, "/a/"), ["home/notes.txt"]);
}

#[test]
fn ignore_files_apply_from_the_projects_folder_down_however_they_were_saved() {
    let world = World::new();
    for name in ["src/a.py", "src/a.ckpt", "src/runs/1.log", "src/best/b.ckpt", "src/.env", "src/old", "data/x"] {
        world.write(name, "text");
    }
    world.write("src/best/.cudapinignore", "!b.ckpt\n.cudapinignore\n");
    let patterns = "*.ckpt\n# comment\nruns/\n.env\n./src/old\ndata\n";
    let windows = format!("\u{feff}{}", patterns.replace('\n', "\r\n"));
    let utf_16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [patterns.as_bytes(), windows.as_bytes(), &utf_16] {
        world.write(".cudapinignore", saved);
        image(&world, "--copy src:/app --copy data:/app/ -o app.sqsh").ran().ok().never("secret");
        assert_eq!(files_in(&world, "/app/"), ["a.py", "best/b.ckpt", "data/x"]);
    }
    world.write(".cudapinignore", "ok\n[z-a]\n");
    image(&world, "--copy src:/app -o app.sqsh").ran().exits(2).says(".cudapinignore:2");
}

#[test]
fn only_an_image_or_an_empty_file_is_replaced() {
    let world = with_base("2.99");
    world.write("src/train.py", "print(1)");
    world.write("results.tar", "blobs/ are not here");
    for (name, flags) in [("src/train.py", ""), ("src/train.py", "--format def"), ("results.tar", "")] {
        let before = world.read(name);
        image(&world, &format!("--base base.tar -o {name} {flags}")).ran().exits(1).says("isn't an image");
        assert_eq!(world.read(name), before);
    }
    world.write("root/data/table.csv", "1,2");
    world.write("data.sqsh", squashfs(&world, Compressor::Gzip));
    image(&world, "-o data.sqsh").ran().exits(1).says("isn't an image");

    world.write("out", "");
    for format in ["sif", "oci", "enroot", "def", "overlay", "sif"] {
        image(&world, &format!("--base base.tar -o out --format {format}")).ran().ok();
    }
}

#[test]
fn earlier_images_stay_out_of_a_copied_folder() {
    let world = World::new();
    world.write("job.py", "");
    image(&world, "--copy .:/app -o old.sqsh").ran().ok().never("warning");
    image(&world, "--copy .:/app -o app.sqsh").ran().ok().says("Left out other images, such as old.sqsh");
    assert_eq!(files_in(&world, "/app/"), ["job.py"]);
}
