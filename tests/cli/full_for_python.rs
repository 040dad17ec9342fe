//! `--for` with each real framework: after it, they compile and find their libraries with no variable set by hand.

use std::process::Command;

use crate::real_for_python::{check_torch_uses_only_its_own_cuda, fixture, installed_for, python};
use crate::support::{Run, files_under};

#[test]
#[ignore = "needs a real torch venv, and a minute to compile"]
fn a_torch_extension_builds_and_loads() {
    let world = installed_for("torch", "--with nvcc --gpu a100");
    Command::new("cp").arg("-rT").arg(fixture("extension")).arg(world.path("")).ran().ok();
    world.run("run -- .venv/bin/python setup.py build_ext --inplace").ok().prints("code=sm_80").never("sm_90");
    let module = files_under(&world.path("")).into_iter().find(|name| name.starts_with("tiny.cpython")).unwrap();
    check_torch_uses_only_its_own_cuda(&world, &[&format!("./{module}")]);
}

#[test]
#[ignore = "needs real CuPy and 2 GiB of real packages"]
fn cupy_compiles_a_kernel() {
    for environment in ["cupy", "conda-cupy"] {
        python(&installed_for(environment, "--gpu a100"), "cupy_compile.py", &[]).ok().prints("compiled");
    }
}

#[test]
#[ignore = "needs real numba and real packages"]
fn numba_compiles_a_kernel() {
    python(&installed_for("numba", "--gpu a100"), "numba_compile.py", &[]).ok().prints("bytes of PTX");
}

#[test]
#[ignore = "needs real JAX and 3 GiB of real packages"]
fn jax_passes_its_version_checks() {
    let world = installed_for("jax", "--gpu a100");
    python(&world, "jax_versions.py", &[]).ok().prints("the versions pass");
    world.program(world.path(".venv/bin/python")).arg(fixture("jax_versions.py")).ran().exits(1);
}

#[test]
#[ignore = "needs real TensorFlow and 3 GiB of real packages"]
fn tensorflow_finds_libdevice() {
    let world = installed_for("tensorflow", "--gpu a100");
    python(&world, "tensorflow_libdevice.py", &[]).ok().prints("/.cuda/generations/").prints("libdevice.10.bc");
}
