use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::images::{Found, Listing, oci_archive, root_layer, untar};
use crate::support::packages::{file, noise, tar};
use crate::support::{BINARY, Run, World, doubles, files_under};

pub const AWKWARD: &str = "it's \"$HOME\" `id` \\ {{ x }} #";

/// A world with `base.tar`. A small program stands for the cudapin inside, which keeps these tests quick.
pub fn with_base(glibc: &str) -> World {
    let world = World::new();
    world.write("base.tar", oci_archive(&[root_layer(glibc)], &json!({})));
    world
}

pub fn image(world: &World, flags: &str) -> Command {
    let mut command = world.command(&format!("image --driver 550 {flags}"));
    command.arg("--cudapin").arg(doubles::path("late_loader"));
    command
}

#[test]
fn a_sif_holds_cuda_the_lock_the_licences_and_the_bill_of_materials() {
    let mut world = with_base("2.99");
    world.set("MACHINE_NO_BIRTH_TIMES", "1");
    image(&world, "--base base.tar -o app.sif").ran().ok().prints("Base: local:base.tar, glibc 2.99").never("warning");
    let sif = Listing::of(&world.path("app.sif"));
    assert_eq!(sif.text("/opt/cudapin/cudapin.lock"), world.read("cudapin.lock"));
    assert_eq!(sif.text("/opt/cudapin/sbom.cdx.json"), world.run("sbom").ok().stdout);
    assert_eq!(
        world.run("sbom").json()["components"][1]["purl"].as_str().unwrap().split('?').next().unwrap(),
        "pkg:conda/libcublas@12.4.5.8"
    );
    assert!(sif.0.keys().any(|path| path.ends_with("/licenses/cublas.txt")));
    assert_eq!(sif.0["/usr/lib64/libcublas.so.12"].1, Found::Link("/opt/cudapin/cuda/lib/libcublas.so.12".into()));
    assert_eq!((sif.0["/tmp"].0, sif.0["/.singularity.d/test"].0), (0o1777, 0o755));
    assert!(
        ["/.singularity.d/env/99-base.sh", "/.singularity.d/libs", "/etc/resolv.conf", "/proc"]
            .iter()
            .all(|path| sif.has(path))
    );
    let lock = world.read("cudapin.lock");
    world.run("install --locked --no-test").ok();
    world.run("lock --without nvrtc").ok();
    assert_eq!(world.read("cudapin.lock").split_once("image:").unwrap().1, lock.split_once("image:").unwrap().1);
}

#[test]
fn files_of_every_size_and_a_large_folder_come_back_whole() {
    let (world, bytes) = (with_base("2.99"), noise(400_000));
    let sizes = [0, 1, 131_071, 131_072, 131_073, 393_216];
    sizes.iter().for_each(|size| world.write(&format!("data/{size}"), &bytes[..*size]));
    (0..700).for_each(|number| {
        world.write(&format!("data/many/{}{number}", "n".repeat(number % 200)), number.to_string().repeat(99))
    });
    image(&world, "--base base.tar --copy data:/data -o app.sif").ran().ok();
    let sif = Listing::of(&world.path("app.sif"));
    for name in files_under(&world.path("data")).into_iter().filter(|name| name != "many") {
        assert!(
            sif.0[&format!("/data/{name}")].1 == Found::File(std::fs::read(world.path("data").join(&name)).unwrap()),
            "{name}"
        );
    }
}

#[test]
fn the_same_bytes_across_umasks_times_folders_and_thread_counts() {
    for name in ["app.sif", "app.tar", "app.sqsh"] {
        let build = |umask: &str, mode: u32, one_core: bool| {
            let world = with_base("2.99");
            world.write("data/file", noise(700_000));
            std::fs::set_permissions(world.path("data/file"), PermissionsExt::from_mode(mode)).unwrap();
            let mut shell = world.program("/bin/sh");
            shell
                .args(["-c", &format!("umask {umask}; exec \"$0\" \"$@\""), BINARY])
                .args(image(&world, &format!("--base base.tar --copy data:/d -o {name}")).get_args());
            // A new process takes the cores of the thread that starts it.
            let run = || {
                if one_core {
                    let mut cores = rustix::thread::CpuSet::new();
                    cores.set(rustix::thread::sched_getcpu());
                    rustix::thread::sched_setaffinity(None, &cores).unwrap();
                }
                shell.ran().ok();
            };
            std::thread::scope(|scope| scope.spawn(run).join().unwrap());
            std::fs::read(world.path(name)).unwrap()
        };
        assert!(build("022", 0o644, false) == build("077", 0o600, true), "{name}");
    }
}

#[test]
fn the_users_text_stays_text() {
    let world = with_base("2.99");
    world.write("cudapin.yaml", json!({"image": {"base": "base.tar", "run": ["printf", "%s|", AWKWARD], "env": {"MINE": AWKWARD}, "labels": {"a b": AWKWARD}}}).to_string());
    image(&world, "-o app.sif --env LD_LIBRARY_PATH=/mine:/cuda/stubs").ran().ok();
    let sif = Listing::of(&world.path("app.sif"));
    let script =
        format!("{}\nprintf '%s\\n' \"$MINE\" \"$LD_LIBRARY_PATH\"", sif.text("/.singularity.d/env/90-environment.sh"));
    assert_eq!(
        Command::new("sh").args(["-c", &script]).ran().ok().stdout,
        format!("{AWKWARD}\n/opt/cudapin/cuda/lib:/.singularity.d/libs:/mine\n")
    );
    assert_eq!(
        Command::new("sh").args(["-c", &sif.text("/.singularity.d/runscript"), "run", "x y"]).ran().ok().stdout,
        format!("{AWKWARD}|x y|")
    );
    assert_eq!(serde_json::from_str::<Value>(&sif.text("/.singularity.d/labels.json")).unwrap()["a b"], AWKWARD);
    image(&world, "-o app.def").ran().ok();
    assert!(!world.read("app.def").contains("HOME") && !world.read("app.def").contains("%post"));
    image(&world, "-o Dockerfile").ran().ok();
    assert!(
        world.read("Dockerfile").contains("ENV MINE=\"it's \\\"\\$HOME\\\" `id` \\\\ {{ x }} #\"\n")
            && !world.read("Dockerfile").contains("\nRUN")
    );

    image(&world, "-o Dockerfile").args(["--env", "A=1\nRUN x"]).ran().exits(2).says("line break");
    image(&world, "-o app.sif").args(["--env", "A;B=1"]).ran().exits(2).says("isn't a valid variable name");
}

#[test]
fn an_oci_image_has_cuda_in_a_layer_of_its_own() {
    let world = with_base("2.99");
    image(&world, "--base base.tar --format oci -o app --run sh").ran().ok();
    let archive = untar(std::fs::File::open(world.path("app")).unwrap());
    let listed: Value = serde_json::from_slice(&archive["manifest.json"]).unwrap();
    let blob = |name: &Value| &archive[name.as_str().unwrap()][..];
    let cuda = untar(flate2::read::MultiGzDecoder::new(blob(&listed[0]["Layers"][1])));
    assert!(
        cuda.keys().all(|path| path.starts_with("opt/cudapin/cuda/"))
            && cuda.keys().any(|path| path.ends_with("libcublas.so.12.4.5.8"))
    );
    let config: Value = serde_json::from_slice(blob(&listed[0]["Config"])).unwrap();
    for variable in
        ["NVIDIA_VISIBLE_DEVICES=all", "NVIDIA_DRIVER_CAPABILITIES=compute,utility", "NVIDIA_REQUIRE_CUDA=cuda>=12.4"]
    {
        assert!(config["config"]["Env"].as_array().unwrap().contains(&json!(variable)), "{config}");
    }
    assert_eq!(config["config"]["Entrypoint"], json!(["sh"]));
}

#[test]
fn an_oci_image_keeps_its_bases_settings_and_is_reproducible_with_many_labels() {
    let world = World::new();
    let base = json!({
        "Env": null, "Cmd": "not a list", "WorkingDir": "/work", "User": "",
        "Labels": {"e": "5", "d": "4", "c": "3", "b": "2", "a": "1"},
        "ExposedPorts": {"80/tcp": {}, "443/tcp": {}, "22/tcp": {}},
        "Healthcheck": {"Test": ["CMD", "true"]},
    });
    world.write("base.tar", oci_archive(&[root_layer("2.99")], &base));
    let build = || {
        image(&world, "--base base.tar -o app.tar").ran().ok();
        std::fs::read(world.path("app.tar")).unwrap()
    };
    let first = build();
    assert!((0..3).all(|_| build() == first));

    let archive = untar(&first[..]);
    let listed: Value = serde_json::from_slice(&archive["manifest.json"]).unwrap();
    let config: Value = serde_json::from_slice(&archive[listed[0]["Config"].as_str().unwrap()]).unwrap();
    for key in ["WorkingDir", "User", "ExposedPorts", "Healthcheck"] {
        assert_eq!(config["config"][key], base[key], "{key}");
    }
    assert_eq!(config["config"]["Labels"]["c"], "3");

    // Without its index, the archive is what `docker save` wrote before Docker 25.
    let members = archive.iter().filter(|(name, _)| *name != "index.json").map(|(name, bytes)| file(name, bytes));
    world.write("saved.tar", tar(&members.collect::<Vec<_>>()));
    image(&world, "--base saved.tar -o Dockerfile").ran().ok();
    let dockerfile = world.read("Dockerfile");
    assert!(dockerfile.contains("\nWORKDIR \"/work\"\n") && !dockerfile.contains("\nUSER"), "{dockerfile}");
}

#[test]
fn an_overlay_adds_cuda_and_leaves_the_rest() {
    let world = World::new();
    image(&world, "-o cuda.sqsh").ran().ok().prints("--overlay cuda.sqsh:ro");
    let overlay = Listing::of(&world.path("cuda.sqsh"));
    assert!(
        overlay.has("/.singularity.d/env/92-cuda.sh")
            && !overlay.has("/.singularity.d/runscript")
            && !overlay.has("/etc")
    );
    assert!(!world.read("cudapin.lock").contains("image:"));
}

#[test]
fn what_would_go_wrong_inside_is_said() {
    let world = with_base("2.17");
    world.write("nvcc", "x");
    let mut command = image(&world, "--base base.tar -o app.sif --copy nvcc:/usr/bin --run absent");
    let ran = command.args(["--copy", &format!("{BINARY}:/app")]).ran();
    ran.ok()
        .says("/app needs libgcc_s.so.1, which isn't found")
        .says("older than a target's 2.36")
        .says("so it won't start");
    ran.says("doesn't allow you to redistribute, such as /usr/bin/nvcc")
        .says("run command absent")
        .says("The smoke test isn't included");
    world.write("libcuda.so.1", "x");
    image(&world, "--base base.tar -o app.sif --copy libcuda.so.1:/usr/lib64/")
        .ran()
        .exits(2)
        .says("hide the host's driver");
}

#[test]
fn a_failure_or_a_kill_leaves_the_old_image_and_lock() {
    let world = with_base("2.99");
    image(&world, "--base base.tar -o app.sif").ran().ok();
    world.write("cut.sif", &std::fs::read(world.path("app.sif")).unwrap()[..50_000]);
    world.write("cut.tar", &std::fs::read(world.path("base.tar")).unwrap()[..1500]);
    world.write("musl.tar", oci_archive(&[vec![file("lib/ld-musl-x86_64.so.1", "x")]], &json!({})));
    world.write("old.tar", oci_archive(&[root_layer("2.12")], &json!({})));
    let state =
        || (std::fs::read(world.path("app.sif")).unwrap(), world.read("cudapin.lock"), files_under(&world.path("")));
    let before = state();
    for (flags, exit, said) in [
        ("--base absent", 2, "isn't a file or folder"),
        ("--base cudapin.lock", 2, "isn't a SIF"),
        ("--base cut.sif", 1, "damaged or truncated"),
        ("--base cut.tar", 1, "cut.tar"),
        ("--base musl.tar", 1, "musl"),
        ("--base old.tar", 1, "the base has glibc 2.12, and CUDA 12.4.1 needs 2.17"),
        ("--base base.tar --copy absent:/x", 2, "can't copy"),
        ("--base base.tar --copy base.tar", 2, "SRC:DST"),
        ("", 2, "Name it again with --base"),
    ] {
        image(&world, &format!("-o app.sif {flags}")).ran().exits(exit).says(said);
        assert!(state() == before, "{flags}");
    }
    let changed = || image(&world, "--base base.tar -o app.sif --env A=1");
    changed().env("MACHINE_FULL", format!("{}:60000", libc::ENOSPC)).ran().exits(1).says("No space");
    assert!(state() == before);
    let ended = (1..).find(|step: &u32| {
        let ended = changed().env("MACHINE_KILL_AT", step.to_string()).ran().code == Some(0);
        assert!(
            state().0 == before.0
                || Listing::of(&world.path("app.sif")).text("/.singularity.d/env/90-environment.sh").contains("A='1'")
        );
        ended
    });
    assert!(ended > Some(5) && state().2 == before.2);
}

#[test]
fn with_no_lock_the_release_is_chosen_for_the_bases_glibc() {
    let world = with_base("2.99");
    world.run("lock --driver 550 --glibc 2.12").exits(1).says("cudapin image");
    image(&world, "--glibc 2.12 --base base.tar -o app.sif").ran().ok().says("runs only in an image");
    image(&world, "--locked --base base.tar -o app.sif").ran().ok();
}

#[test]
fn test_image_runs_the_runtime_with_nv_and_passes_on_its_verdict() {
    let world = World::bare();
    world.write("app.sif", "");
    world.run("test --image app.sif").exits(1).says("neither apptainer nor singularity");
    let mut installed = World::new();
    installed.run("install --driver 550").ok();
    world.write("report.json", &installed.run("test --json").exits(3).stdout);
    world.write("error.json", &installed.set("CUDAPIN_PREFIX", "absent").run("test --json").exits(1).stdout);
    world.script("singularity", "echo \"$@\" >&2; echo 'Welcome {to the image}'; /bin/cat $ANSWER; exit $CODE");
    let test = |answer: &str, code: &str, flags: &str| {
        world.command(&format!("test --image app.sif {flags}")).env("ANSWER", answer).env("CODE", code).ran()
    };

    let ran = test("report.json", "3", "--json");
    assert_eq!(ran.exits(3).says("exec --nv ").says("/opt/cudapin/bin/cudapin test").json()["verdict"], "no-gpu");
    test("report.json", "3", "").exits(3).prints("Not tested on a GPU").never("verdict");
    assert_eq!(test("error.json", "1", "--json").exits(1).json()["error"]["kind"], "prefix-missing");
    // An image whose test prints no report hasn't passed, whatever its exit code.
    for code in ["0", "1"] {
        test("/dev/null", code, "").exits(1).says("gave no report").never("couldn't run");
    }
    assert_eq!(test("/dev/null", "255", "--json").exits(1).json()["error"]["kind"], "external-tool");
}

#[test]
fn the_output_never_replaces_an_input_or_goes_into_itself() {
    let world = with_base("2.99");
    world.write("Dockerfile", "FROM mine");
    image(&world, "--base base.tar -o base.tar").ran().exits(2).says("which this command reads");
    image(&world, "--base base.tar -o Dockerfile").ran().exits(1).says("isn't an image");
    let build = || {
        image(&world, "--base base.tar --copy .:/app -o app.sif").ran().ok();
        std::fs::read(world.path("app.sif")).unwrap()
    };
    assert!(build() == build());
}

#[test]
fn copies_fit_around_the_standard_folders() {
    let world = with_base("2.99");
    world.write("data/file", "x");
    std::os::unix::fs::symlink("../elsewhere", world.path("data/link")).unwrap();
    let ran = image(&world, "--base base.tar -o app.sif --copy data:/tmp/data --copy data/file:/usr/local/bin").ran();
    ran.ok().says("will be hidden").says("a symlink to something that isn't in the image");
    let sif = Listing::of(&world.path("app.sif"));
    assert_eq!((sif.0["/tmp"].0, sif.text("/usr/local/bin/file")), (0o1777, "x".to_owned()));
    image(&world, "-o o.sqsh --copy data/file:/lib/file").ran().exits(2).says("Copy to /usr/lib");
}

#[test]
fn without_leaves_a_component_out_of_the_image_only() {
    for has_config in [false, true] {
        let world = World::with_extras();
        world.write("base.tar", oci_archive(&[root_layer("2.99")], &json!({})));
        if has_config {
            world.write("cudapin.yaml", "with: [nvcc, cudnn]");
        }
        image(&world, "--with nvcc,cudnn --base base.tar -o all.sif").ran().ok();
        let lock = world.read("cudapin.lock");
        image(&world, "--without nvcc --locked --base base.tar -o app.sif").ran().ok().says("not out of the lock");
        assert_eq!(world.read("cudapin.lock"), lock);

        let sif = Listing::of(&world.path("app.sif"));
        let has = |name: &str| sif.0.keys().any(|path| path.ends_with(name));
        assert!(has("/libcudnn.so.9") && !has("/bin/nvcc") && !has("/cudnn.h") && !has("/cuda.h"));
        assert!(!sif.text("/opt/cudapin/sbom.cdx.json").contains("nvcc"));
        world.write("inside/cudapin.lock", sif.text("/opt/cudapin/cudapin.lock"));
        world.run("lock --check --project inside").ok().never("nvcc");
        image(&world, "--without cublas --base base.tar -o app.sif").ran().exits(2).says("cudnn needs it");
    }
}
