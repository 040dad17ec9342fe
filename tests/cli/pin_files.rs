//! `--for` with a file of pins, and `--cuda` with a component's version. The formats' details have unit tests.

use serde_json::Value;

use crate::docs::read;
use crate::real_builds::programs;
use crate::support::{Ran, World};

const TARGET: &str = "--driver 580 --gpu a100 --glibc 2.28 --arch x86_64";

fn lock(world: &World, flags: &str) -> Ran {
    world.run(&format!("lock --json {TARGET} {flags}"))
}

fn components(result: &Value) -> Vec<&str> {
    result["packages"].as_array().unwrap().iter().map(|package| package["component"].as_str().unwrap()).collect()
}

/// uv wrote the two locks. Their lists of files were then removed, and their index renamed.
#[test]
fn each_format_gives_its_release_and_nothing_that_its_pins_bring() {
    for (name, cuda) in
        [("requirements.txt", "12.1.1"), ("environment.yml", "11.6."), ("uv.lock", "12.4.1"), ("pylock.toml", "12.4.1")]
    {
        let world = World::bare();
        world.write(name, read(&format!("tests/fixtures/pins/{name}")));
        let result = lock(&world, &format!("--for {name}")).ok().never("warning").json();
        assert!(result["cuda"].as_str().unwrap().starts_with(cuda), "{result}");
        assert_eq!(components(&result), [""; 0], "{name}");
        world.run("lock --check").ok();
    }
}

#[test]
fn what_the_pins_lack_is_locked() {
    let world = World::bare();
    world.write("requirements.txt", "cupy-cuda12x\nnvidia-cublas-cu12==12.4.5.8\nnvidia-cuda-nvrtc-cu12==12.4.127\n");
    let result = lock(&world, "--for requirements.txt").ok().json();
    let locked = components(&result);
    assert!(result["cuda"] == "12.4.1" && locked.contains(&"cufft") && !locked.contains(&"cublas"), "{result}");

    world.write("requirements.txt", "torch==2.6.0\n");
    let result = lock(&world, "--for requirements.txt --with nvcc").ok().json();
    assert!(result["cuda"] == "12.4.1" && components(&result).contains(&"nvcc"), "{result}");
}

#[test]
fn a_file_from_powershell_reads_the_same() {
    let world = World::bare();
    let text = "\u{feff}numpy==2.0.0\r\ntorch==2.6.0+cu118 \\\r\n    --hash=sha256:00\r\n";
    world.write("Requirements.TXT", text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>());
    assert_eq!(lock(&world, "--for Requirements.TXT").ok().json()["cuda"], "11.8.0");
}

#[test]
fn a_file_that_settles_no_cuda_says_so_and_each_hint_settles_it() {
    let world = World::bare();
    world.write("requirements.txt", "numpy\n");
    lock(&world, "--for requirements.txt").exits(2).says("requirements.txt pins neither CUDA nor a framework");
    world.write("pyproject.toml", "");
    lock(&world, "--for pyproject.toml").exits(2).says("uv pip compile");
    world.write("requirements.txt", "torch\n");
    lock(&world, "--for requirements.txt").exits(2).says("doesn't say which CUDA").says("`cudapin pick torch`");
    assert!(!world.path("cudapin.lock").exists());
    assert_eq!(lock(&world, "--for requirements.txt --cuda 12.4 --dry-run").ok().json()["cuda"], "12.4.1");
    for framework in ["torch", "jax", "tensorflow", "cupy", "numba", "onnxruntime"] {
        let picked = world.run(&format!("pick {framework} --python 3.12 --json {TARGET}")).ok().json();
        world.write("requirements.txt", picked["requirements"][0].as_str().unwrap());
        let locked = lock(&world, "--for requirements.txt --dry-run").ok().json();
        assert!(locked["cuda"].as_str().unwrap().starts_with(picked["cuda"].as_str().unwrap()), "{picked}\n{locked}");
    }
}

#[test]
fn a_changed_pin_is_noticed_and_other_lines_are_not() {
    let world = World::bare();
    world.write("requirements.txt", "torch==2.6.0\n");
    lock(&world, "--for requirements.txt").ok();
    world.write("requirements.txt", "numpy\ntorch==2.6.0\n");
    world.run("lock --check").ok().never("has changed");
    world.write("requirements.txt", "torch==2.7.1\n");
    world.run("lock").ok().says("requirements.txt has changed").says("--for requirements.txt");
    world.run("lock --check --for requirements.txt").exits(1);
    assert_eq!(world.run("lock --json --upgrade").ok().json()["cuda"], "12.6.3");
    std::fs::remove_file(world.path("requirements.txt")).unwrap();
    world.run("lock --check").ok();
}

#[test]
fn a_pinned_build_with_no_code_for_a_target_gets_a_warning() {
    let world = World::bare();
    world.write("requirements.txt", "torch==2.8.0\n");
    world
        .run("lock --driver 580 --gpu p100 --glibc 2.28 --arch x86_64 --for requirements.txt")
        .ok()
        .says("no code for P100");
}

#[test]
fn a_components_version_means_its_release() {
    let world = World::bare();
    for (version, release) in [("12.1.105", "12.1.1"), ("V12.4.131", "12.4.1"), ("11.8.89", "11.8.0")] {
        assert_eq!(lock(&world, &format!("--cuda {version}")).ok().json()["cuda"], release);
        assert!(world.read("cudapin.lock").contains("version: 1"));
        world.run(&format!("lock --check --cuda {version}")).ok();
    }
    lock(&world, "--cuda 12.1.999").exits(1);
}

/// This holds the two tables to a real wheel and its dependencies.
#[test]
#[ignore = "needs real torch"]
fn a_pin_predicts_what_pip_installs() {
    let predicted_and_real = ["requirements.txt".into(), programs("torch")].map(|path| {
        let world = World::bare();
        world.write("requirements.txt", "torch==2.6.0\n");
        lock(&world, &format!("--for {}", path.display())).ok();
        let locked: Value = yaml_serde::from_str(&world.read("cudapin.lock")).unwrap();
        let python = &locked["request"]["for"][0]["python"];
        let supplied: Vec<String> = python["supplies"].as_object().unwrap().keys().cloned().collect();
        (locked["cuda"].clone(), python["frameworks"]["torch"]["gpus"].clone(), supplied)
    });
    let [predicted, real] = predicted_and_real;
    assert!(real.1.is_array());
    assert_eq!(predicted, real);
}

#[test]
fn a_wheel_with_its_own_libraries_doesnt_borrow_another_packages_cuda() {
    let world = World::bare();
    for (name, pins) in [
        ("requirements.txt", "torch\ncupy-cuda12x"),
        ("requirements.txt", "torch>=2.1\ncuda-python==12.4.0"),
        ("requirements.txt", "torch\nnvidia-cuda-runtime-cu12"),
        ("requirements.txt", "tensorflow[and-cuda]\njax[cuda12]"),
        ("environment.yml", "dependencies: [cudatoolkit=11.8, {pip: [torch]}]"),
    ] {
        world.write(name, pins);
        lock(&world, &format!("--for {name} --with nvcc")).exits(2).says("doesn't say which CUDA its t");
    }
    for (pins, flags) in [("torch\nnvidia-cuda-runtime-cu12==12.4.127", ""), ("torch\ncupy-cuda12x", "--cuda 12.4")] {
        world.write("requirements.txt", pins);
        assert_eq!(lock(&world, &format!("--for requirements.txt --dry-run {flags}")).ok().json()["cuda"], "12.4.1");
    }
}

#[test]
fn a_pinned_framework_gets_no_older_cuda_than_it_accepts() {
    for pin in ["jax[cuda12-local]==0.10.2", "jax[cuda12-local]", "tensorflow==2.17.1", "tensorflow==2.21.0"] {
        let world = World::bare();
        world.write("requirements.txt", pin);
        let ran = world.run("lock --json --driver 525 --glibc 2.28 --arch x86_64 --for requirements.txt");
        assert!(ran.ok().says("minor compatibility").json()["cuda"].as_str().unwrap().starts_with("12.9"), "{pin}");
    }
}

#[test]
fn frameworks_that_need_different_cudnns_are_both_named() {
    let world = World::bare();
    world.write("requirements.txt", "torch==2.3.1\nonnxruntime-gpu==1.20.2\n");
    let conflict = "torch 2.3.1 for CUDA 12.1 needs cudnn=8, and onnxruntime 1.20.2 for CUDA 12 needs cudnn=9";
    lock(&world, "--for requirements.txt").ok().says(conflict);
    world.write("requirements.txt", "torch==2.4.1\nonnxruntime-gpu==1.20.2\n");
    lock(&world, "--for requirements.txt").ok().never("warning");
}

#[test]
fn a_pinned_build_for_a_newer_glibc_gets_a_warning() {
    let world = World::bare();
    world.write("requirements.txt", "torch==2.10.0\n");
    let lock =
        |glibc: &str| world.run(&format!("lock --driver 580 --glibc {glibc} --arch x86_64 --for requirements.txt"));
    lock("2.28").ok().never("built for");
    lock("2.17").ok().says("built for glibc 2.28, and a target has 2.17");
}

#[test]
fn a_marker_may_be_long_but_not_have_many_different_extras() {
    let world = World::bare();
    let lock = |clauses: Vec<String>| {
        world.write("requirements.txt", format!("torch==2.6.0; os_name == 'posix' or {}", clauses.join(" or ")));
        world.run("lock --dry-run --driver 550 --for requirements.txt")
    };
    let conflicts = (0..400).map(|n| format!("(extra == 'a{}' and extra != 'a{}')", n % 32, n / 32));
    lock(conflicts.collect()).ok().prints("CUDA 12.4");
    for clause in ["extra == 'aN'", "'aN'!=extra", "'aN' not in platform_version"] {
        let clauses = (0..33).map(|n| clause.replace('N', &n.to_string()));
        lock(clauses.collect()).exits(2).says("over the limit of 32 different extras");
    }
}

#[test]
fn a_nul_is_refused_in_pins_but_not_in_a_job_log() {
    let world = World::bare();
    world.write("requirements.txt", "cupy-cuda12x\nj\0a\0x\0");
    lock(&world, "--for requirements.txt").exits(2).says("requirements.txt:2: this line has a NUL").says("as UTF-8");
    world.write("job.log", "\0\0\0\n| NVIDIA-SMI 550.54.15    Driver Version: 550.54.15    CUDA Version: 12.4 |\n");
    assert_eq!(world.run("lock --json --target job.log").ok().json()["cuda"], "12.4.1");
}
