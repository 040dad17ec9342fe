//! `doctor` on the other real frameworks, before and after following its advice.

use std::path::Path;

use crate::doctor::codes;
use crate::real::fetch_real;
use crate::real_builds::programs;
use crate::real_doctor::{mapped_as_doctor_says, under_run, world_with_real_loader};
use crate::support::{BINARY, Run};

const TARGET: &str = "--driver 575 --gpu a100";

/// `script` uses the framework as far as it can with no GPU.
fn lacks_until_installed(name: &str, lacks: &str, script: &str) {
    let (mut world, venv) = (world_with_real_loader(), programs(name));
    let before = world.command(&format!("doctor --json {TARGET}")).arg(&venv).ran();
    assert_eq!(codes(before.prints(lacks)), "error:library-missing");
    let bundle = fetch_real(&world, &format!("{TARGET} --for {}", venv.display()));
    world.set("CUDAPIN_FROM", bundle).run("install --offline --no-test").ok();
    world.command("doctor").arg(&venv).ran().ok().prints("only under `cudapin run`");
    under_run(&world, Path::new(BINARY))
        .arg("doctor")
        .arg(&venv)
        .ran()
        .ok()
        .prints(" yes ")
        .prints("No problems found");
    let script = format!("{script}\nprint(open('/proc/self/maps').read())");
    assert!(!mapped_as_doctor_says(&|program| under_run(&world, program), &venv, &script).is_empty());
}

#[test]
#[ignore = "needs a real JAX venv and real packages"]
fn jax() {
    let script = "from jax_cuda12_plugin import _versions as v\nv.cublas_get_version(), v.cusparse_get_version(), v.cupti_get_version()";
    lacks_until_installed("jax", "cupti (libcupti.so.12)", script);
}

#[test]
#[ignore = "needs a real TensorFlow venv and real packages"]
fn tensorflow() {
    lacks_until_installed("tensorflow", "libdevice", "import tensorflow\ntensorflow.config.list_physical_devices()");
}

#[test]
#[ignore = "needs a real CuPy venv and real packages"]
fn cupy() {
    lacks_until_installed("cupy", "headers (cuda_fp16.h)", "import cupy\ncupy.cuda.nvrtc.getVersion()");
}

#[test]
#[ignore = "needs a real numba venv and real packages"]
fn numba() {
    let script = "from numba import cuda\ndef nothing(): pass\ncuda.compile_ptx(nothing, (), cc=(8, 0))";
    lacks_until_installed("numba", "nvvm (libnvvm.so)", script);
}
