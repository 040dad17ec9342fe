//! Images in real container runtimes. `CUDAPIN_TEST_RUNTIMES` is a folder of conda environments, which `.ci/run` makes.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use crate::image::AWKWARD;
use crate::real::{Daemon, NOBODY, as_ordinary_user, fetch_real, free_port};
use crate::support::images::Listing;
use crate::support::{Ran, Run, World, doubles};

/// Nothing is installed setuid, so each runs in a user namespace. `arguments` follow the subcommand.
pub fn runtime(world: &World, name: &str, subcommand: &str, arguments: &[&str]) -> Ran {
    let folder = PathBuf::from(std::env::var_os("CUDAPIN_TEST_RUNTIMES").expect("see .ci/run")).join(name).join("bin");
    let mut command = world.program("timeout");
    command
        .env_remove("LD_PRELOAD")
        .env("PATH", format!("{}:{}:/usr/sbin:/usr/bin", world.outside("bin").display(), folder.display()));
    command.args(["-s", "KILL", "120"]).arg(folder.join(name.split('-').next().unwrap())).arg(subcommand);
    // Output goes to files, since a mount helper that outlives the runtime would hold a pipe open.
    let logs = [world.outside("stdout"), world.outside("stderr")];
    command.stdout(std::fs::File::create(&logs[0]).unwrap()).stderr(std::fs::File::create(&logs[1]).unwrap());
    let starts = ["exec", "run", "test"].contains(&subcommand);
    // The old ones ask for every capability when they are root, which a sandbox may not have.
    if name != NEWEST {
        command.uid(NOBODY).gid(NOBODY).args((starts && name.starts_with("apptainer")).then_some("--unsquash"));
    }
    let code = command.args(starts.then_some("--userns")).args(arguments).status().unwrap().code();
    let [stdout, stderr] = logs.map(|log| std::fs::read_to_string(log).unwrap());
    Ran { code, stdout, stderr }
}

pub const NEWEST: &str = "apptainer-1.4.5";

/// `--nv` binds whatever `ldconfig -p` lists.
pub fn offer_driver(world: &World) {
    for name in ["driver/libcuda.so.1", "nvml/libnvidia-ml.so.1"] {
        world.write(&format!("../{name}"), std::fs::read(doubles::path(name)).unwrap());
    }
    world.write("../ld.conf", format!("{}\n{}\n", world.outside("driver").display(), world.outside("nvml").display()));
    drop(as_ordinary_user(world));
    Command::new("ldconfig")
        .args(["-X", "-C"])
        .arg(world.outside("ld.cache"))
        .arg("-f")
        .arg(world.outside("ld.conf"))
        .ran()
        .ok();
    world.script("ldconfig", &format!("exec /sbin/ldconfig -C {} \"$@\"", world.outside("ld.cache").display()));
}

/// The smallest real release, and the real default base.
pub fn real_world(flags: &str) -> World {
    let mut world = World::bare();
    let bundle = fetch_real(&world, &format!("--image --gpu a100 --glibc 2.36 {flags}"));
    world.set("CUDAPIN_FROM", bundle);
    world
}

#[test]
#[ignore = "needs real packages, Apptainer and Singularity"]
fn three_runtimes_run_real_cuda_and_deliver_the_driver() {
    let world = real_world("--driver 525 --cuda 12.0.0");
    std::fs::copy(doubles::path("late_loader"), world.path("loader")).unwrap();
    let mut build = world.command("image --offline -o app.sif --run /loader --label");
    build.arg(format!("mine={AWKWARD}")).arg("--env").arg(format!("MINE={AWKWARD}")).args(["--copy", "loader:/loader"]);
    build.ran().ok().never("warning");

    offer_driver(&world);
    for name in [NEWEST, "apptainer-1.1.5", "singularity-3.8.6"] {
        let script = "printf '%s\\n' \"$MINE\"; cudapin probe && /.singularity.d/test --no-gpu";
        let ran = runtime(&world, name, "exec", &["--nv", "--no-home", "app.sif", "sh", "-c", script]);
        ran.ok()
            .prints(AWKWARD)
            .prints("550.54.15")
            .prints("A100-SXM4")
            .prints("cublas 12.0.1")
            .prints("built a cubin for sm_80");
        assert!(runtime(&world, name, "inspect", &["app.sif"]).ok().stdout.contains("cudapin.cuda: 12.0."), "{name}");
    }
    runtime(&world, NEWEST, "test", &["app.sif"]).exits(3).says("--nv");
    for flags in [&[][..], &["--cleanenv"], &["--containall"], &["--env", "LD_LIBRARY_PATH=/elsewhere"]] {
        runtime(&world, NEWEST, "run", &[flags, &["app.sif"]].concat()).ok().prints("compiled with result 0");
    }
}

#[test]
#[ignore = "needs real packages, Apptainer, skopeo, docker-registry and root"]
fn the_other_formats_in_real_tools() {
    let world = real_world("--driver 525 --cuda 12.0.0 --without cublas");
    let loader = format!("--copy {}:/loader", doubles::path("late_loader").display());
    for name in ["app.tar", "app.def", "cuda.sqsh"] {
        world.run(&format!("image --offline -o {name} {loader} --env MINE=set")).ok();
    }
    let works = |arguments: &[&str]| {
        runtime(&world, NEWEST, "exec", &[arguments, &["sh", "-c", "/loader; echo $MINE"]].concat())
            .ok()
            .prints("compiled with result 0\nset");
    };
    for (from, to) in [("oci-archive:app.tar", "from-oci"), ("app.def", "from-def")] {
        runtime(&world, NEWEST, "build", &["--sandbox", to, from]).ok();
        works(&[to]);
        runtime(&world, NEWEST, "test", &[to, "--no-gpu"]).ok().prints("built a cubin");
    }

    let port = free_port();
    let storage = world.outside("registry");
    world.write(
        "../registry.yml",
        format!(
            "version: 0.1\nstorage: {{filesystem: {{rootdirectory: {}}}}}\nhttp: {{addr: '127.0.0.1:{port}'}}\n",
            storage.display()
        ),
    );
    let _registry =
        Daemon::start(Command::new("docker-registry").arg("serve").arg(world.outside("registry.yml")), port);
    let pushed = format!("docker://127.0.0.1:{port}/lab/app:1");
    let skopeo = |arguments: &[&str]| Command::new("skopeo").args(arguments).current_dir(world.path("")).ran();
    skopeo(&["copy", "--dest-tls-verify=false", "oci-archive:app.tar", &pushed]).ok();
    skopeo(&["inspect", "docker-archive:app.tar"]).ok().prints("NVIDIA_REQUIRE_CUDA");
    world.command(&format!("image -o pulled.sif --base {pushed}")).env_remove("CUDAPIN_FROM").ran().ok();
    works(&["pulled.sif"]);

    // The overlay goes on an image that has neither CUDA nor the program.
    for path in ["opt", "loader", ".singularity.d/env/10-docker2singularity.sh"] {
        Command::new("rm").arg("-r").arg(world.path("from-oci").join(path)).ran().ok();
    }
    works(&["--overlay", "cuda.sqsh:ro", "from-oci"]);
}

#[test]
#[ignore = "needs real packages, and root to become another user"]
fn an_arm_image_is_the_same_for_every_user() {
    let world = real_world("--arch aarch64 --driver 550 --without cublas,nvrtc");
    let cudapin = as_ordinary_user(&world);
    cudapin("image --offline -o theirs.sif --cache-dir ../home/cache").ran().ok().says("The smoke test isn't included");
    world.run("image --offline -o ours.sif ").ok();
    let bytes = std::fs::read(world.path("ours.sif")).unwrap();
    assert!(bytes == std::fs::read(world.path("theirs.sif")).unwrap() && &bytes[45..47] == b"04");
    assert!(Listing::of(&world.path("ours.sif")).has("/usr/lib/ld-linux-aarch64.so.1"));
}

#[test]
#[ignore = "needs a real base, Apptainer and Singularity"]
fn an_image_uses_its_forward_driver_only_on_an_older_host() {
    let donor = real_world("--driver 525 --cuda 12.0.0 --without cublas,nvrtc");
    donor.run("image --offline -o base.sif").ok();
    let world = World::with_extras();
    let image =
        format!("image --driver 535.183.01 --gpu a100 --compat forward --base {}", donor.path("base.sif").display());
    world.run(&format!("{image} -o app.sif")).ok();
    world.run(&format!("{image} -o Dockerfile")).ok();
    assert!(["driver>=535,driver<536", "\"run\""].iter().all(|text| world.read("Dockerfile").contains(text)));
    offer_driver(&world);
    for name in [NEWEST, "singularity-3.8.6"] {
        let test = |driver: &str, cuda: &str| {
            let settings = world.outside(&format!("{name}-{driver}"));
            std::fs::create_dir(&settings).unwrap();
            for (name, value) in [("DOUBLE_DRIVER", driver), ("DOUBLE_CUDA", cuda)] {
                std::os::unix::fs::symlink(value, settings.join(name)).unwrap();
            }
            let (bind, script) =
                (format!("{}:/var/tmp", settings.display()), "echo $LD_LIBRARY_PATH; /.singularity.d/test");
            runtime(&world, name, "exec", &["--nv", "--no-home", "--bind", &bind, "app.sif", "sh", "-c", script])
        };
        test("535.183.01", "12020").ok().prints("/opt/cudapin/cuda/compat:").prints("compat/libcuda.so.550");
        test("580.65.06", "13000").ok().prints("Test passed").never("compat");
    }
}
