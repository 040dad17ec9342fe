//! torch, a conda environment and a C++ program, packed and run in real Apptainer.

use std::path::PathBuf;
use std::process::Command;

use crate::real::fetch_real;
use crate::real_images::{NEWEST, real_world, runtime};
use crate::real_packing::{pack_twice, python_check, run_without};
use crate::support::{BINARY, Run, World};

const MAX_MEMORY_KIB: u64 = 256 << 10;

const PROGRAM: &str = r#"
#include <iostream>
extern "C" int cublasGetProperty(int, int *);
extern "C" const char *OpenSSL_version(int);
int main() {
    int major = 0, threads = 0;
    cublasGetProperty(0, &major);
#pragma omp parallel num_threads(3) reduction(+ : threads)
    threads++;
    std::cout << "cuBLAS " << major << ", " << threads << " threads, " << OpenSSL_version(0) << std::endl;
}
"#;

#[test]
#[ignore = "needs torch, a real base, Apptainer and GNU time"]
fn a_torch_venv_with_an_editable_install_runs_and_has_one_cuda() {
    let mut world = World::bare();
    let torch = PathBuf::from(std::env::var_os("CUDAPIN_TEST_PROGRAMS").expect("see .ci/full")).join("torch");
    Command::new("cp").arg("-al").arg(torch).arg(world.path(".venv")).ran().ok();
    world.write("mine/pyproject.toml", "[project]\nname = 'mine'\nversion = '1'\nscripts = {train = 'mine:main'}\n");
    world.write("mine/mine/__init__.py", "import torch\ndef main(): print('sum', int(torch.ones(6, 7).sum()))\n");
    let install = "-B -m pip install --quiet --no-index --no-build-isolation --editable mine";
    Command::new(world.path(".venv/bin/python")).args(install.split(' ')).current_dir(world.path("")).ran().ok();
    let bundle =
        fetch_real(&world, &format!("--image --driver 580 --gpu a100 --pack {}", world.path(".venv").display()));
    world.set("CUDAPIN_FROM", bundle);

    let mut build = world.program("/usr/bin/time");
    build.args(["-f", "%M", "-o", "memory", BINARY, "image", "--offline", "--pack", ".venv", "-o", "app.sif"]);
    build.ran().ok().prints("CUDA 12.4").says("Triton");
    let peak: u64 = world.read("memory").trim().parse().unwrap();
    assert!(peak < MAX_MEMORY_KIB, "{peak} KiB");

    std::fs::remove_dir_all(world.path("mine")).unwrap();
    let script = format!("train; torchrun --help; python -c '{}'; ls /opt/cudapin/cuda/*", python_check("torch"));
    let ran = run_without(&world, ".venv", &script);
    ran.ok().prints("sum 42").prints("usage: torchrun").prints("/opt/pack/venv/lib/").never("libcublas");
    runtime(
        &world,
        NEWEST,
        "exec",
        &[
            "--containall",
            "app.sif",
            "cudapin",
            "test",
            "--no-gpu",
            "--project",
            "/opt/cudapin",
            "--prefix",
            "/opt/cudapin/cuda",
        ],
    )
    .ok()
    .prints("/opt/pack/venv/");
}

#[test]
#[ignore = "needs micromamba, a real base and Apptainer"]
fn a_conda_environment_runs_python_with_ssl_and_a_compiled_package() {
    let world = real_world("--driver 525 --cuda 12.0.0 --without cublas,nvrtc");
    // Another hard link to a file in the package cache would count as a change to the environment.
    let create = "create --quiet --yes --always-copy --channel conda-forge python=3.14 pyyaml=6 pip --prefix";
    Command::new("micromamba").args(create.split(' ')).arg(world.path("env")).ran().ok();
    pack_twice(&world, "env");
    let yaml = "import yaml; print(yaml.load(\"[6, 7]\", yaml.CLoader))";
    let script = format!("pip --version; openssl version -d; python -c '{}\n{yaml}'", python_check("yaml"));
    let ran = run_without(&world, "env", &script);
    ran.ok().prints("from /opt/pack/env/lib/").prints("\"/opt/pack/env/ssl\"").prints("[6, 7]");
}

#[test]
#[ignore = "needs micromamba and a real base"]
#[cfg(target_arch = "x86_64")]
fn an_environment_for_another_architecture_is_packed_without_bytecode() {
    let world = real_world("--arch aarch64 --driver 550 --without cublas,nvrtc");
    let create = "create --quiet --yes --channel conda-forge --platform linux-aarch64 --no-pyc python=3.12 --prefix";
    Command::new("micromamba").args(create.split(' ')).arg(world.path("env")).ran().ok();
    world.run("image --offline --pack env -o app.sif").ok().says("env is packed without bytecode");
    world.run("image --offline --pack env -o app.sif --arch x86_64").exits(2).says("Add --arch aarch64");
}

#[test]
#[ignore = "needs real packages, g++, OpenSSL and Apptainer"]
fn a_program_with_cublas_openmp_and_openssl_starts_in_an_image_and_in_a_folder() {
    let world = real_world("--driver 525 --cuda 12.0.0 --without nvrtc");
    world.run("install --offline --no-test").ok();
    world.write("build/app.cpp", PROGRAM);
    let flags = "build/app.cpp -o build/app -fopenmp -L.cuda/lib -Wl,-rpath-link,.cuda/lib -lcublas -l:libcrypto.so.3";
    Command::new("g++").args(flags.split(' ')).current_dir(world.path("")).ran().ok();
    world.run("image --offline --pack build/app --run app -o app.sif").ok().never("warning");
    world.run("image --offline --pack build/app --format folder -o bundle").ok().never("warning");

    let expected = "cuBLAS 12, 3 threads, OpenSSL 3";
    std::fs::rename(world.path(".cuda"), world.outside("prefix")).unwrap();
    run_without(&world, "build", "app").ok().prints(expected);
    std::fs::rename(world.path("bundle"), world.path("elsewhere")).unwrap();
    world.bare_run("elsewhere/bin/app").ok().prints(expected);
}
