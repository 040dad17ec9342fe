//! `--for` with a real torch venv. The slow builds, and the other frameworks, are in `full_for_python`.

use std::path::{Path, PathBuf};

use crate::real_builds::{install, programs, real_world};
use crate::real_release::CHECKOUT;
use crate::support::{Ran, Run, World};

pub fn fixture(name: &str) -> PathBuf {
    Path::new(CHECKOUT).join("tests/fixtures/python").join(name)
}

/// A project on driver 580, installed for one of the shared environments.
pub fn installed_for(environment: &str, flags: &str) -> World {
    let mut world = real_world();
    world.set("PYTHONDONTWRITEBYTECODE", "1");
    std::os::unix::fs::symlink(programs(environment), world.path(".venv")).unwrap();
    install(&world, &format!("--driver 580 --glibc 2.28 --for {} {flags}", world.path(".venv").display()));
    world
}

pub fn python(world: &World, script: &str, arguments: &[&str]) -> Ran {
    world.command("run -- .venv/bin/python").arg(fixture(script)).args(arguments).ran()
}

/// `opened` are libraries to open after torch, as cuDNN opens its own.
pub fn check_torch_uses_only_its_own_cuda(world: &World, opened: &[&str]) {
    let ran = python(world, "torch_libraries.py", opened);
    let venv = programs("torch").canonicalize().unwrap();
    ran.ok().prints("libcudart.so.12").prints("libcublas.so.12").never("warning");
    assert!(ran.stdout.lines().all(|file| Path::new(file).starts_with(&venv)), "{}", ran.stdout);
}

#[test]
#[ignore = "needs a real torch venv and conda-forge's nvcc"]
fn torch_gets_its_own_releases_compiler_and_no_second_library() {
    let mut world = installed_for("torch", "--with nvcc");
    let lock = world.run("lock --json").ok().json();
    assert_eq!(lock["cuda"], "12.4.1");
    let download: u64 = lock["packages"].as_array().unwrap().iter().map(|it| it["size"].as_u64().unwrap()).sum();
    assert!(download <= 120 << 20, "{download}");
    world.run("run -- printenv TORCH_CUDA_ARCH_LIST").ok().prints("5.0;6.0;7.0;7.5;8.0;8.6;9.0");

    // What a site's cuDNN module would put on the path.
    world.library("../site/libcudnn_graph.so.9", "", "");
    world.set("LD_LIBRARY_PATH", world.outside("site"));
    check_torch_uses_only_its_own_cuda(&world, &["libcudnn_graph.so.9", "libnvrtc.so.12", "libnvToolsExt.so.1"]);

    let source = "#include <cublas_v2.h>\n#include <cusparse.h>\n#include <cusolverDn.h>\n\
        int main(void) { int major; return cublasGetProperty(MAJOR_VERSION, &major) + major; }";
    world.write("app.c", source);
    world.run("run -- cc app.c -lcublas -o app").ok();
    world.run("run -- ./app").exits(12);
}
