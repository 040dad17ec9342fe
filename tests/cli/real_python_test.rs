//! `test --python` and `cudapin.check()` in a real Python: with real torch on the CPU, and with the frameworks' doubles in
//! `tests/python_doubles` on the driver's double.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::real_builds::programs;
use crate::real_release::CHECKOUT;
use crate::support::{Ran, Run, World, doubles, files_under};

const MODELS: [&str; 3] = ["torch", "jax", "tensorflow"];
const KERNELS: [&str; 3] = ["cupy", "numba", "onnxruntime"];

/// Makes `.venv`, with numpy and the doubles of these frameworks.
pub fn venv_with_doubles(world: &World, frameworks: &[&str]) {
    let mut venv = Command::new(programs("torch/bin/python"));
    venv.args(["-m", "venv", "--without-pip"]).arg(world.path(".venv")).ran().ok();
    let site = |root: &Path| {
        std::fs::read_dir(root.join("lib")).unwrap().next().unwrap().unwrap().path().join("site-packages")
    };
    let (ours, torchs) = (site(&world.path(".venv")), site(&programs("torch")));
    let plugins = frameworks.contains(&"jax").then_some(&"jax_plugins");
    let names = frameworks.iter().chain(plugins).chain(&["double.py"]);
    let sources = names.map(|name| Path::new(CHECKOUT).join("tests/python_doubles").join(name));
    Command::new("cp")
        .arg("-r")
        .args(sources)
        .args(["numpy", "numpy.libs"].map(|name| torchs.join(name)))
        .arg(&ours)
        .ran()
        .ok();
    // The test writes no bytecode, so without this each of its processes would compile numpy.
    world.program(world.path(".venv/bin/python")).args(["-c", "import numpy"]).ran().ok();
    if frameworks.contains(&"onnxruntime") {
        std::fs::create_dir(ours.join("onnxruntime/capi")).unwrap();
        let provider = ours.join("onnxruntime/capi/libonnxruntime_providers_cuda.so");
        std::fs::copy(doubles::path("npp/libnpps.so.12"), provider).unwrap();
    }
}

fn gpu_world(frameworks: &[&str]) -> World {
    let mut world = World::bare();
    venv_with_doubles(&world, frameworks);
    world.add_driver();
    world
}

fn test(world: &World, fault: &str, flags: &str) -> Ran {
    world.run_with("DOUBLE_FRAMEWORK", fault, &format!("test --python .venv/bin/python {flags}"))
}

fn statuses(results: &Value) -> Vec<&str> {
    results.as_array().unwrap().iter().map(|result| result["status"].as_str().unwrap()).collect()
}

#[test]
#[ignore = "needs real torch"]
fn real_torch_gets_the_digits_right_on_the_cpu_and_that_is_no_pass() {
    let mut world = World::bare();
    let run = |world: &World| world.command("test --json --python").arg(programs("torch/bin/python")).ran();
    let ran = run(&world);
    let report = ran.exits(3).says("no GPU was reached").prints("On the CPU, 20 of 20 digits right").json();
    assert_eq!((&report["verdict"], &report["inference"]), (&json!("no-gpu"), &json!([])));
    assert_eq!(statuses(&report["stages"]), ["passed", "not-run", "not-run", "not-run", "not-run"]);
    ran.prints("torch 2.6.0+cu124").prints("/nvidia/cublas/lib/libcublas.so.12");
    assert!(files_under(&world.path("")).is_empty() && files_under(&world.outside("tmp")).is_empty());

    // The double lists a GPU, and real torch can't use it.
    world.add_driver();
    assert_eq!(statuses(&run(&world).exits(1).json()["stages"])[2], "failed");
}

#[test]
#[ignore = "needs Python"]
fn every_framework_runs_on_each_gpu() {
    let mut world = gpu_world(&[MODELS, KERNELS].concat());
    world.set("DOUBLE_GPUS", "A100:80,T4:75");
    let report = test(&world, "chatty", "--json").ok().json();
    assert_eq!((&report["verdict"], statuses(&report["gpus"])), (&json!("passed"), vec!["passed"; 2]));
    let parts = report["parts"].as_array().unwrap();
    let verdicts: Vec<_> =
        parts.iter().map(|part| format!("{} {}", part["name"], part["verdict"]).replace('"', "")).collect();
    // With no numba-cuda, numba is taken to be some other package's dependency.
    assert_eq!(verdicts, ["torch passed", "cupy partial", "onnxruntime partial", "jax passed", "tensorflow passed"]);
    let inference = report["inference"].as_array().unwrap();
    assert!(inference.len() == 6 && inference.iter().all(|result| result["predictions"] == result["labels"]));
    test(&world, "", "--framework Numba").ok().prints("a small kernel ran on 2 GPUs").prints("Test partial");
    test(&world, "", "--framework torch --no-gpu").ok().prints("Not tested on a GPU").prints("On the CPU, 20 of 20");
    world.set("CUDA_VISIBLE_DEVICES", "");
    test(&world, "", "--framework jax").exits(3).says("no GPU is visible");
}

#[test]
#[ignore = "needs Python"]
fn a_fall_to_the_cpu_or_a_wrong_result_fails() {
    let mut world = gpu_world(&[MODELS, KERNELS].concat());
    for (framework, fault, cause) in [
        ("torch", "cpu-build", "at load: torch 2.6.0 has no CUDA support"),
        ("torch", "no-start", "torch can't use CUDA: RuntimeError: The NVIDIA driver on your system is too old"),
        ("torch", "falls-back", "torch computed on cpu instead"),
        ("torch", "wrong", "wrong result: it is off by"),
        ("torch", "nan", "aren't numbers"),
        ("jax", "no-start", "Outdated cuDNN"),
        ("jax", "falls-back", "jax computed on cpu:0 instead"),
        ("tensorflow", "no-start", "would fall back to the CPU"),
        ("tensorflow", "falls-back", "device:CPU:0 instead"),
        ("tensorflow", "no-libdevice", "libdevice not found"),
        ("cupy", "wrong", "as the squares of 1 to 6"),
        ("numba", "no-start", "would fall back to the CPU"),
        ("onnxruntime", "falls-back", "fell back to the CPU"),
        ("onnxruntime", "cpu-build", "has no CUDA support"),
    ] {
        test(&world, fault, &format!("--framework {framework}")).exits(1).says(cause);
    }
    world.set("JAX_PLATFORMS", "cpu").set("NUMBA_ENABLE_CUDASIM", "1");
    test(&world, "", "--framework torch,jax").exits(1).says("at driver: jax: ").says("JAX_PLATFORMS is cpu. Unset it");
    test(&world, "", "--framework numba").exits(1).says("NUMBA_ENABLE_CUDASIM");
}

#[test]
#[ignore = "needs Python"]
fn each_gpu_gets_the_status_that_the_native_test_gives() {
    let mut world = gpu_world(&["torch"]);
    for (gpus, code, expected, reason) in [
        ("A:80:full,B:80", 0, ["not-run", "passed"], "out of memory"),
        ("A:80:exclusive,B:80", 0, ["not-run", "passed"], "exclusive mode"),
        ("K80:37,B:80", 0, ["not-run", "passed"], "has code only for sm_70"),
        ("A:80,B:80:lost", 0, ["passed", "not-run"], "wasn't tested"),
        ("A:80:full,B200:100", 1, ["not-run", "not-run"], "cudapin pick torch"),
        ("A:80:faulty,B:80", 1, ["failed", "not-run"], "CUDA error 700"),
        ("A:80,B:80:crashing", 1, ["passed", "failed"], "on GPU 1 (B, sm_80), the test's process crashed"),
    ] {
        world.set("DOUBLE_GPUS", gpus);
        assert_eq!(statuses(&test(&world, "", "--json").exits(code).says(reason).json()["gpus"]), expected, "{gpus}");
    }
    test(&world, "hang", "--timeout 5").exits(1).says("hung, and was stopped after 5 s");
}

#[test]
#[ignore = "needs Python"]
fn it_names_what_is_missing_and_ignores_the_working_folder() {
    let world = gpu_world(&[]);
    test(&world, "", "").exits(2).says(".venv/bin/python has none of torch, jax");
    venv_with_doubles(&world, &["torch"]);
    test(&world, "", "--framework jax").exits(2).says("has no jax");
    for name in ["torch.py", "json.py", "cudapin.py"] {
        world.write(name, "raise SystemExit('the wrong file')");
    }
    world.run_with("PYTHONSAFEPATH", "1", "test --python .venv").ok().prints("Test passed on 1 GPU");
    world.run("test --python .venv").ok();
}

#[test]
#[ignore = "needs Python"]
fn slurm_runs_it_with_no_project() {
    let world = gpu_world(&["torch"]);
    world.script("sinfo", "echo 'gpu|n1|idle|gpu:4||9000'");
    world.script("srun", "while [ \"$1\" != /bin/sh ]; do shift; done; cd /; exec \"$@\"");
    test(&world, "", "--slurm gpu").ok().prints("passed").prints("GPU 0 (NVIDIA A100-SXM4-80GB, sm_80): 20 of 20");
    test(&world, "falls-back", "--slurm gpu --framework torch").exits(1).prints("computed on cpu");
}

#[test]
#[ignore = "needs Python"]
fn check_tests_the_callers_own_process_and_leaves_its_settings_alone() {
    let mut world = gpu_world(&[MODELS, KERNELS].concat());
    world.set("PYTHONPATH", Path::new(CHECKOUT).join("python"));
    let python = |fault: &str, code: &str| {
        world.program(world.path(".venv/bin/python")).args(["-Bc", code]).env("DOUBLE_FRAMEWORK", fault).ran()
    };
    // Every double uses TF32 here, which would be too imprecise.
    let all = "import os, cudapin; before = dict(os.environ); assert cudapin.check(); import tensorflow\n\
               assert os.environ == before and tensorflow._state.allows_tf32";
    python("", all).ok().prints("jax\n").prints("Verdict: passed");
    let imported = "import cudapin, jax; assert cudapin.check()";
    python("", imported).ok().never("torch");
    // This numba has no numba-cuda, so it counts only when it's all that the process uses.
    python("no-start", "import cudapin, numba; assert cudapin.check()").exits(1).prints("numba").never("torch");
    python("", "import cudapin, numba, torch; assert cudapin.check()").ok().never("numba");
    python("falls-back", imported).exits(1).prints("Verdict: failed");
    python("", "import cudapin; assert cudapin.check('torch', no_gpu=True)").exits(1).prints("Verdict: no-gpu");
    python("", "import cudapin; cudapin.check('tourch')").exits(1).says("NoFrameworkError: `tourch` isn't one of");
}
