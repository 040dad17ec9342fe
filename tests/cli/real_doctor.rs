//! `doctor` against what real frameworks load, and on images that Apptainer built.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::doctor_python::{answers, doctor, kernels};
use crate::real::fetch_real;
use crate::real_builds::programs;
use crate::real_images::{NEWEST, runtime};
use crate::support::{BINARY, Run, World};

/// Makes torch load what it would load only on a GPU, then prints its maps.
const USE_TORCH: &str = "
import ctypes, torch
ctypes.CDLL(torch.__path__[0] + '/lib/libtorch_cuda_linalg.so')
ctypes.CDLL('libcudnn.so.9').cudnnOpsVersionCheck()
nvrtc, program = ctypes.CDLL('libnvrtc.so.12'), ctypes.c_void_p()
nvrtc.nvrtcCreateProgram(ctypes.byref(program), b'__global__ void k() {}', b'k.cu', 0, None, None)
assert nvrtc.nvrtcCompileProgram(program, 0, None) == 0
print(open('/proc/self/maps').read())
";

/// The CUDA files that `script` maps, after checking that doctor names each, and no other copy of any.
/// `start` gives a command that runs a program, with or without `cudapin run`.
pub fn mapped_as_doctor_says(start: &dyn Fn(&Path) -> Command, venv: &Path, script: &str) -> BTreeSet<PathBuf> {
    let report = start(Path::new(BINARY)).args(["doctor", "--json"]).arg(venv).ran().json();
    let paths = report["libraries"].as_array().unwrap().iter().filter_map(|library| library["path"].as_str());
    let predicted: BTreeSet<PathBuf> = paths.map(|path| Path::new(path).canonicalize().unwrap()).collect();
    let ran = start(&venv.join("bin/python")).args(["-B", "-c", script]).ran();
    let files = ran.ok().stdout.lines().filter_map(|line| Some(PathBuf::from(&line[line.find('/')?..])));
    let name = |path: &PathBuf| path.file_name().unwrap().to_str().unwrap().split('.').next().unwrap().to_owned();
    let is_cuda = |path: &PathBuf| ["libcu", "libnv", "libnccl"].iter().any(|start| name(path).starts_with(start));
    let mapped: BTreeSet<PathBuf> = files.filter(is_cuda).collect();
    let names: BTreeSet<String> = mapped.iter().map(name).collect();
    assert_eq!(mapped, predicted.into_iter().filter(|path| names.contains(&name(path))).collect());
    mapped
}

/// The preloaded double wraps `dlopen`, which would hide the caller's RUNPATH.
pub fn world_with_real_loader() -> World {
    let mut world = World::bare();
    world.unset("LD_PRELOAD");
    world
}

pub fn under_run(world: &World, program: &Path) -> Command {
    let mut command = world.command("run --");
    command.arg(program);
    command
}

#[test]
#[ignore = "needs a real torch venv and real packages"]
fn doctor_names_the_files_that_torch_loads() {
    let (mut world, venv) = (world_with_real_loader(), programs("torch").canonicalize().unwrap());
    let healthy = world.command("doctor --driver 580 --gpu a100").arg(&venv).ran();
    assert!(healthy.ok().prints("torch 2.6.0").prints(" yes ").never("warning").stdout.lines().count() <= 15);
    world.command("doctor").arg(&venv).ran().ok().never("warning");
    world.command("doctor --driver 580 --gpu b200").arg(&venv).ran().exits(1).prints("no code for sm_100");
    let alone = mapped_as_doctor_says(&|program| world.program(program), &venv, USE_TORCH);
    assert!(alone.len() >= 15 && alone.iter().all(|file| file.starts_with(&venv)), "{alone:?}");

    // A prefix that knows nothing of the venv: torch's RPATH beats it, except for a library that only a RUNPATH finds.
    let bundle = fetch_real(&world, "--driver 525 --cuda 12.0.0 --gpu a100 --without cublas");
    world.set("CUDAPIN_FROM", bundle).run("install --offline --no-test").ok();
    assert_eq!(mapped_as_doctor_says(&|program| under_run(&world, program), &venv, USE_TORCH), alone);
    under_run(&world, Path::new(BINARY)).arg("doctor").arg(&venv).ran().ok().prints("No problems found");

    let graph = alone.iter().find(|file| file.ends_with("libcudnn_graph.so.9")).unwrap();
    world.write("site/libcudnn_graph.so.9", std::fs::read(graph).unwrap());
    let site = world.path("site").canonicalize().unwrap();
    world.set("LD_LIBRARY_PATH", &site);
    let mixed = mapped_as_doctor_says(&|program| under_run(&world, program), &venv, USE_TORCH);
    assert!(mixed.contains(&site.join("libcudnn_graph.so.9")), "{mixed:?}");
}

#[test]
#[ignore = "needs real packages and Apptainer"]
fn doctor_is_right_about_sifs_that_apptainer_built() {
    let mut world = World::bare();
    let mut build = |name: &str, cuda: &str, capabilities: &[u32]| {
        let flags = format!("--driver 580 --cuda {cuda} --gpu a100 --glibc 2.36 --without cublas,nvrtc");
        let bundle = fetch_real(&world, &format!("--image {flags}"));
        world.set("CUDAPIN_FROM", bundle).run("install --offline --no-test").ok();
        let cudart = format!(".cuda/lib/libcudart.so.{}", &cuda[..2]);
        world.compile("app", &format!("{} int main(void) {{ return 0; }}", kernels(capabilities)), &cudart);
        world.run(&format!("image --offline -o {name}.def --copy app:/usr/local/bin/app")).ok();
        runtime(&world, NEWEST, "build", &[&format!("{name}.sif"), &format!("{name}.def")]).ok();
    };
    build("too-new", "13.0.0", &[80]);
    build("no-code", "12.0.0", &[70]);
    build("fits", "12.0.0", &[70, 80]);
    let check = |name, verdicts, codes| doctor(&world, &format!("{name}.sif --driver 550 --gpu a100"), verdicts, codes);
    assert_eq!(answers(&check("fits", "true true", "")), "/usr/local/bin/app=true, CUDA 12.0=true");
    check("too-new", "false false", "error:driver-too-old warning:driver-too-old");
    check("no-code", "false true", "error:no-code-for-gpu");

    for options in ["-comp lz4", "-comp xz -Xbcj x86 -b 4K", "-noI -noD -noF -always-use-fragments"] {
        let mut mksquashfs = Command::new("mksquashfs");
        mksquashfs
            .arg(world.path(".cuda/current").canonicalize().unwrap())
            .arg(world.path("cuda.sqsh"))
            .arg("-noappend");
        mksquashfs.args(options.split(' ')).ran().ok();
        doctor(&world, "cuda.sqsh --driver 470 --gpu a100", "false", "error:driver-too-old").prints("CUDA 12.0");
    }
}
