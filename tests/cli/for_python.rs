//! `--for` with a Python environment. Its packages are metadata around the doubles, so no Python is needed.

use serde_json::Value;

use crate::support::{BINARY, Run, World, age, doubles, files_under};

const SITE: &str = ".venv/lib/python3.11/site-packages";
const X86: &str = "--arch x86_64 --glibc 2.28";
/// NVIDIA's wheels for CUDA 12.4, each with its version, library and header.
const WHEELS: [(&str, &str, &str, &str); 11] = [
    ("cuda_runtime", "12.4.127", "libcudart.so.12", "cuda_runtime.h"),
    ("cublas", "12.4.5.8", "libcublas.so.12", "cublas_v2.h"),
    ("cuda_nvrtc", "12.4.127", "libnvrtc.so.12", "nvrtc.h"),
    ("curand", "10.3.5.147", "libcurand.so.10", "curand.h"),
    ("cufft", "11.2.1.3", "libcufft.so.11", "cufft.h"),
    ("cusparse", "12.3.1.170", "libcusparse.so.12", "cusparse.h"),
    ("cusolver", "11.6.1.9", "libcusolver.so.11", "cusolverDn.h"),
    ("nvjitlink", "12.4.127", "libnvJitLink.so.12", "nvJitLink.h"),
    ("cuda_cupti", "12.4.127", "libcupti.so.12", "cupti.h"),
    ("cudnn", "9.1.0.70", "libcudnn.so.9", "cudnn.h"),
    ("nccl", "2.21.5", "libnccl.so.2", "nccl.h"),
];

fn wheel(world: &World, name: &str, requirements: &[&str], files: &[(&str, &[u8])]) {
    world.write(".venv/pyvenv.cfg", "home = /usr/bin\n");
    let record: String = files.iter().map(|(path, _)| format!("{path},,\n")).collect();
    let metadata: String = requirements.iter().map(|line| format!("Requires-Dist: {line}\n")).collect();
    world.write(&format!("{SITE}/{name}.dist-info/RECORD"), record);
    world.write(&format!("{SITE}/{name}.dist-info/METADATA"), metadata);
    files.iter().for_each(|(path, bytes)| world.write(&format!("{SITE}/{path}"), bytes));
}

fn uninstall(world: &World, name: &str) {
    std::fs::remove_dir_all(world.path(&format!("{SITE}/{name}.dist-info"))).unwrap();
}

fn double(library: &str) -> Vec<u8> {
    let mut found = ["12.4", "cudnn"].iter().map(|folder| std::fs::read(doubles::path(&format!("{folder}/{library}"))));
    found.find_map(Result::ok).unwrap_or_default()
}

fn nvidia_wheels(world: &World) {
    for (name, version, library, header) in WHEELS {
        let (path, header) = (format!("nvidia/{name}/lib/{library}"), format!("nvidia/{name}/include/{header}"));
        wheel(world, &format!("nvidia_{name}_cu12-{version}"), &[], &[(&path, &double(library)), (&header, b"")]);
    }
    for (name, library) in [("cuda_nvrtc", "libnvrtc-builtins.so.12.4"), ("cudnn", "libcudnn_cnn.so.9")] {
        world.write(&format!("{SITE}/nvidia/{name}/lib/{library}"), double(library));
    }
}

fn with_torch(world: World) -> World {
    let files: [(_, &[u8]); 2] =
        [("torch/version.py", b"cuda = '12.4'\n"), ("torch/lib/libtorch_python.so", b"\0sm_70 sm_80 sm_86\0")];
    wheel(&world, "torch-2.6.0", &["nvidia-cudnn-cu12==9.1.0.70"], &files);
    nvidia_wheels(&world);
    world.gcc("g++", "12.2.0");
    world
}

fn jax(world: &World) {
    wheel(world, "jaxlib-0.7.0", &[], &[]);
    let requirements = ["nvidia-cudnn-cu12<10.0,>=9.8; extra == \"with-cuda\""];
    wheel(world, "jax_cuda12_plugin-0.7.0", &requirements, &[]);
}

fn tensorflow(world: &World) {
    let build_info = ("tensorflow/python/platform/build_info.py", &b"[('cuda_version', '12.5.1')]"[..]);
    wheel(world, "tensorflow-2.19.0", &[], &[build_info]);
}

fn conda_package(world: &World, name: &str, files: &[&str]) {
    world.write(&format!(".venv/conda-meta/{name}.json"), serde_json::json!({"files": files}).to_string());
    files.iter().for_each(|path| world.write(&format!(".venv/{path}"), ""));
}

/// The release, and the components with spaces around each.
fn lock(world: &World, flags: &str) -> (String, String) {
    let lock = world.run(&format!("lock --json --for .venv {X86} {flags}")).ok().json();
    let packages = lock["packages"].as_array().unwrap().iter();
    let components: String = packages.map(|package| format!(" {} ", package["component"].as_str().unwrap())).collect();
    (lock["cuda"].as_str().unwrap().to_owned(), components)
}

fn variables(world: &World) -> Value {
    world.run("env --format json").ok().json()
}

fn entries(variables: &Value, name: &str) -> Vec<String> {
    variables[name].as_str().unwrap().split(':').map(str::to_owned).collect()
}

#[test]
fn a_whole_environment_needs_nothing_and_is_tested_with_its_own_libraries() {
    let world = with_torch(World::with_gpu());
    let ran = world.run("install --for .venv");
    ran.ok().prints(".venv has torch 2.6.0 for CUDA 12.4").prints("Nothing to install").prints("Test passed on 1 GPU");
    assert!(world.read("cudapin.lock").contains("path: ./.venv") && world.read("cudapin.lock").contains("version: 2"));
    let tested = world.run("test --json").ok().json();
    assert_eq!(tested["verdict"], "passed");
    assert!(tested["libraries"].to_string().contains("nvidia/cublas/lib/libcublas.so.12"), "{tested}");
    for command in ["install --no-test", "lock --check", "verify", "status", "sbom", "fetch --to ../bundle"] {
        world.run(command).ok().never("warning");
    }
    // An empty prefix isn't a toolkit.
    assert!(["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT"].iter().all(|name| variables(&world)[name].is_null()));
}

#[test]
fn the_framework_decides_the_release_and_only_the_compiler_is_added() {
    let world = with_torch(World::bare());
    let (cuda, components) = lock(&world, "--driver 580 --with nvcc");
    assert_eq!(cuda, "12.4.1");
    assert!(components.contains(" nvcc ") && !components.contains(" cublas ") && !components.contains(" cudnn "));
    world.run("lock --cuda 12.6").ok().says(".venv uses CUDA 12.4, and the lock has 12.6");
    world.run("lock --cuda 13").exits(1).says("doesn't match the CUDA 12.4");
    world.run("lock --cuda 12.4 --gpu p100").ok().says("with no code for").says("cudapin pick torch");
    world.run("lock --cuda >=11 --gpu b200").exits(1).says("cudapin pick torch");
}

#[test]
fn a_series_in_the_metadata_needs_no_driver() {
    with_torch(World::bare()).run("lock --for .venv").ok().prints("CUDA 12.4.1").says("unchecked");
}

#[test]
fn each_framework_gets_its_major_and_what_it_loads() {
    let cupy = |world: &World| wheel(world, "cupy_cuda12x-14.0.0", &[], &[]);
    let numba =
        |world: &World| ["numba_cuda-0.30.0", "cuda_bindings-12.9.1"].iter().for_each(|it| wheel(world, it, &[], &[]));
    let onnxruntime = |world: &World| {
        let info = ("onnxruntime/capi/build_and_package_info.py", &b"cuda_version = '12.8'\n"[..]);
        wheel(world, "onnxruntime_gpu-1.23.0", &[], &[info]);
    };
    let cases: [(fn(&World), _); 5] = [
        (jax, "cupti cudnn nvcc"),
        (tensorflow, "cupti cudnn nvcc"),
        (cupy, "headers nvrtc"),
        (numba, "nvvm libnvvm"),
        (onnxruntime, "cudnn cufft"),
    ];
    for (install, expected) in cases {
        let world = World::bare();
        install(&world);
        let (cuda, components) = lock(&world, "--driver 580 --gpu a100");
        assert!(cuda.starts_with("12.9"), "{cuda} for {expected}");
        assert!(expected.split(' ').all(|name| components.contains(&format!(" {name} "))), "{components}");
    }
}

#[test]
fn builds_that_say_too_little_or_disagree() {
    let world = World::bare();
    wheel(&world, "numba-0.60.0", &[], &[]);
    world.run("lock --driver 580 --for .venv").ok().says("is a guess. Name it with --cuda");
    world.run("lock --cuda 12").ok().never("guess");

    let world = World::bare();
    wheel(&world, "torch-2.6.0+cpu", &[], &[("torch/version.py", b"cuda = None\n")]);
    world
        .run("lock --driver 580 --for .venv")
        .exits(2)
        .says("a CPU build of torch 2.6.0+cpu")
        .says("cudapin pick torch");

    let world = with_torch(World::bare());
    wheel(&world, "cupy_cuda13x-14.0.0", &[], &[]);
    world.run("lock --driver 580 --for .venv").exits(1).says("torch 2.6.0 for CUDA 12.4 and cupy 14.0.0 for CUDA 13");
}

#[test]
fn plain_numba_doesnt_hide_the_packages_that_use_cuda() {
    let world = World::bare();
    wheel(&world, "numba-0.60.0", &[], &[]);
    world.run("lock --driver 580 --for .venv").ok();
    world.linked_to(&format!("{SITE}/fast/module.so"), &["libcublas.so.12", "libcudnn.so.9"], &[]);
    world.run("lock --for .venv").ok().prints("CUDA 12.9").prints("cudnn 9").never("guess");
}

#[test]
fn a_lock_from_0_1_0_is_kept_until_an_upgrade() {
    let world = World::bare();
    world.linked_to(&format!("{SITE}/torch/lib/libtorch_cuda.so"), &["libcublas.so.12"], &[]);
    world.run("lock --driver 580 --for .venv").ok();
    let (old, world) = (world.read("cudapin.lock"), with_torch(world));
    assert!(old.contains("version: 1"));
    world.run("lock --for .venv").ok().says("Run `cudapin lock --upgrade --for .venv`");
    world.run("lock --project .").ok().says("Run `cudapin lock --upgrade --project .`");
    assert_eq!(world.read("cudapin.lock"), old);
    world.run("lock --upgrade --for .venv").ok().prints("CUDA 12.4.1").prints("Nothing to install");

    // Once the lock needs format 2 anyway, there is nothing to keep.
    world.write("requirements.txt", "cupy-cuda12x");
    for flags in ["--for .venv --with nvcc", "--with nvcc", "--for .venv --for requirements.txt"] {
        world.write("cudapin.lock", &old);
        let ran = world.run(&format!("lock {flags}"));
        ran.ok().prints("CUDA 12.4.1").never("doesn't record");
        ran.says("in ./.venv, torch 2.6.0 for CUDA 12.4 is new, and 11 other changes\n");
        world.run(&format!("lock --check {flags}")).ok();
    }
}

#[test]
fn a_library_that_is_too_old_is_never_hidden_by_a_second_copy() {
    let world = World::bare();
    jax(&world);
    nvidia_wheels(&world);
    world.run("lock --driver 580 --for .venv").ok().says("has cudnn 9.1.0.70, and its frameworks ask for");
    assert!(!lock(&world, "--driver 580").1.contains(" cudnn "));
}

#[test]
fn wheels_of_another_major_supply_nothing() {
    let world = World::bare();
    wheel(&world, "cupy_cuda13x-14.0.0", &[], &[]);
    nvidia_wheels(&world);
    let (cuda, components) = lock(&world, "--driver 580");
    assert!(cuda.starts_with("13.0") && components.contains(" cublas "), "{cuda} {components}");
}

#[test]
fn condas_libraries_have_no_headers_so_only_a_build_gets_another_copy() {
    let world = World::bare();
    world.write(&format!("{SITE}/torch/version.py"), "cuda = '12.6'\n");
    conda_package(&world, "pytorch-2.6.0-cuda126_0", &[]);
    conda_package(&world, "cuda-version-12.6-h0_0", &[]);
    conda_package(
        &world,
        "libcublas-12.6.4.1-h0_0",
        &["lib/libcublas.so.12", "targets/x86_64-linux/lib/libcublas.so.12"],
    );
    conda_package(&world, "cudnn-9.8.0.87-h0_0", &["lib/libcudnn.so.9"]);
    let (cuda, components) = lock(&world, "--driver 580");
    assert!(cuda.starts_with("12.6") && !components.contains(" cublas ") && components.contains(" cufft "));
    let components = lock(&world, "--with nvcc").1;
    assert!(components.contains(" cublas ") && !components.contains(" cudnn "), "{components}");
}

#[test]
fn the_environments_libraries_come_first_and_builds_find_them() {
    let mut world = with_torch(World::with_extras());
    world.run("install --no-test --driver 550 --gpu a100 --gpu v100 --for .venv --with nvcc").ok();
    world.set("LD_LIBRARY_PATH", "/site/cudnn/lib");
    let found = variables(&world);
    let libraries = entries(&found, "LD_LIBRARY_PATH");
    assert!(libraries[..WHEELS.len()].iter().all(|folder| folder.contains("/nvidia/")), "{libraries:?}");
    assert!(libraries[WHEELS.len()].ends_with(".cuda/lib") && libraries.contains(&"/site/cudnn/lib".to_owned()));
    assert!(entries(&found, "CPATH")[0].ends_with(".cuda/include"));
    assert!(entries(&found, "CPATH").iter().any(|folder| folder.ends_with("nvidia/cusparse/include")));
    assert_eq!(found["TORCH_CUDA_ARCH_LIST"], "7.0;8.0");
    assert_eq!(found["CUDA_HOME"], world.path(".cuda").to_str().unwrap());
    world.run_with("TORCH_CUDA_ARCH_LIST", "9.0", "env").ok().says("Overriding TORCH_CUDA_ARCH_LIST (was 9.0)");
    world.run_with("VIRTUAL_ENV", world.path(".venv"), "env").ok().never("warning");

    // The wheel has no libcublas.so.
    world.write(
        "app.c",
        "int cublasGetProperty(int, int *); int main(void) { int major; cublasGetProperty(0, &major); return major; }",
    );
    world.set("PATH", format!("{}:{}", world.outside("bin").display(), std::env::var("PATH").unwrap()));
    world.run("run -- cc app.c -lcublas -o app").ok();
    world.run("rpath app").ok().never("warning");
    world.bare_run("app").exits(12);
}

#[test]
fn with_no_gpu_among_the_targets_extensions_are_built_for_torchs_own() {
    let world = with_torch(World::with_extras());
    world.run("install --no-test --driver 550 --for .venv --with nvcc").ok();
    assert_eq!(variables(&world)["TORCH_CUDA_ARCH_LIST"], "7.0;8.0;8.6");
}

#[test]
fn xla_is_pointed_at_the_prefix_only_if_the_environment_lacks_libdevice() {
    let mut world = World::with_extras();
    jax(&world);
    tensorflow(&world);
    nvidia_wheels(&world);
    world.set("XLA_FLAGS", "--xla_dump_to=x");
    world.run("install --no-test --driver 550 --for .venv").ok().never("Builds will fail");
    let prefix = world.path(".cuda").display().to_string();
    assert_eq!(variables(&world)["XLA_FLAGS"], format!("--xla_dump_to=x --xla_gpu_cuda_data_dir={prefix}"));
    assert_eq!(variables(&world)["CUDA_ROOT"], prefix);

    wheel(&world, "nvidia_cuda_nvcc_cu12-12.4.131", &[], &[]);
    world.run("install --no-test --for .venv --with nvcc").ok();
    assert!(variables(&world)["XLA_FLAGS"].is_null() && variables(&world)["CUDA_ROOT"].is_null());
}

#[test]
fn another_projects_variables_dont_outlive_it() {
    let mut world = with_torch(World::with_extras());
    world.write("plain/cudapin.yaml", "");
    world.run("install --no-test --driver 550 --project plain").ok();
    world.run("install --no-test --driver 550 --for .venv").ok();
    world.set("PATH", "/usr/bin:/bin").set("CUDA_HOME", "/site/cuda");
    let load = |projects: &[&str]| {
        let script: String = projects.iter().map(|it| format!("eval \"$({BINARY} env --project {it})\"; ")).collect();
        world.program("sh").arg("-c").arg(script + "env | sort").ran().ok().stdout.clone()
    };
    assert!(load(&["."]).contains("\nCUDA_HOME=/site/cuda\n"));
    assert_eq!(load(&["plain", ".", "."]), load(&["."]));
    assert_eq!(load(&[".", "plain"]), load(&["plain"]));
    world.run(&format!("run --project plain -- {BINARY} run -- printenv CUDA_HOME")).ok().prints("/site/cuda");
}

#[test]
fn a_change_since_the_lock_gets_a_warning_whose_advice_works() {
    let world = with_torch(World::new());
    age(&world.path(".venv"), 1);
    age(&world.path(""), 1);
    world.run("install --no-test --driver 550 --for .venv").ok();
    // No package's record is read while the folders are unchanged.
    let record = format!("{SITE}/nvidia_nccl_cu12-2.21.5.dist-info/RECORD");
    let listed = world.read(&record);
    world.write(&record, "");
    world.run("env").ok().never("warning");
    world.write(&record, listed);

    uninstall(&world, "nvidia_cublas_cu12-12.4.5.8");
    let warning =
        ".venv has changed since cudapin.lock was written: cublas 12.4.5.8 is gone. Run `cudapin install --for .venv`.";
    for command in ["env", "run -- /bin/true", "install --no-test", "status"] {
        world.run(command).ok().says(warning);
    }
    world.run("lock --check --for .venv").exits(1).says("cublas 12.4.5.8 is gone");
    world.run("install --no-test --for .venv").ok();
    assert!(world.path(".cuda/lib/libcublas.so.12").exists());
    world.run("env").ok().never("warning");
    world.write(".cuda/.cudapin-python", "damaged");
    world.run("env").ok().never("warning");
    world.run("verify").ok();
}

#[test]
fn without_the_environment_install_succeeds_and_programs_are_refused() {
    let world = with_torch(World::new());
    world.write("cudapin.yaml", "for: [.venv]\ntargets: [{driver: 550}]\n");
    world.run("lock").ok();
    let locked = world.read("cudapin.lock");
    std::fs::rename(world.path(".venv"), world.outside("elsewhere")).unwrap();
    world.run("install --locked").ok().says("Not tested");
    assert_eq!(world.read("cudapin.lock"), locked);
    for command in ["run -- /bin/true", "env", "test --no-gpu", "image -o app.sif"] {
        world.run(command).exits(1).says("./.venv isn't here, and it supplies cudart, cublas").says("torch 2.6.0");
    }
    world.run("status").ok().says("./.venv isn't here").says("Create it first");
    world.run_with("VIRTUAL_ENV", world.outside("elsewhere"), "env").ok().prints("elsewhere/lib/python3.11");
}

#[test]
fn an_active_environment_for_another_release_gets_a_warning() {
    let mut world = with_torch(World::bare());
    world.set("VIRTUAL_ENV", world.path(".venv"));
    let ran = world.run("lock --driver 580 --with nvcc");
    ran.ok().says("has torch 2.6.0 for CUDA 12.4, and the lock has CUDA 13.0").says("`cudapin install --for .venv`");
    world.run("lock --for .venv").ok().prints("CUDA 12.4.1").never("active");
}

#[test]
fn rpath_leaves_an_environment_with_its_own_cuda_alone() {
    let world = with_torch(World::new());
    world.run("install --no-test --driver 550").ok();
    let module = format!("{SITE}/torch/lib/libtorch_cuda.so");
    let before = std::fs::read(world.linked_to(&module, &["libcudart.so.12"], &[])).unwrap();
    for path in [".venv", SITE, &module] {
        world.run(&format!("rpath {path}")).exits(2).says(".venv has its own CUDA").says("install --for .venv");
    }
    world.linked_to("app", &["libcudart.so.12"], &[]);
    world.run("rpath .").ok().prints("app").never("libtorch");
    assert_eq!(std::fs::read(world.path(&module)).unwrap(), before);

    let names = files_under(&world.path(SITE)).into_iter();
    names.filter_map(|name| name.strip_suffix(".dist-info").map(str::to_owned)).for_each(|it| uninstall(&world, &it));
    world.run("rpath .venv").ok().prints("libtorch_cuda.so");
}

#[test]
fn an_environment_that_is_unlike_its_pins_gets_a_warning() {
    let world = with_torch(World::new());
    let commands = ["install --no-test --driver 550 --for requirements.txt", "run -- /bin/true", "status"];
    world.write("requirements.txt", "torch==2.6.0+cu122\n");
    for command in commands {
        world.run(command).ok().says(".venv has torch 2.6.0 for CUDA 12.4, and the lock has CUDA 12.2");
    }
    world.write("requirements.txt", "torch>=2.5,<2.6\n");
    world.write(".python-version", "3.11\n");
    for command in commands {
        world.run(command).ok().never("warning");
    }
    WHEELS.iter().for_each(|(name, version, ..)| uninstall(&world, &format!("nvidia_{name}_cu12-{version}")));
    world.run("env").ok().says(".venv has none of them");
}

#[test]
fn the_runtime_in_an_extra_is_the_oldest_that_will_do() {
    let world = World::bare();
    let build_info = ("tensorflow/python/platform/build_info.py", &b"[('cuda_version', '12.3')]"[..]);
    wheel(&world, "tensorflow-2.17.1", &["nvidia-cuda-runtime-cu12==12.3.101; extra == 'and-cuda'"], &[build_info]);
    assert!(lock(&world, "--driver 525").0.starts_with("12.9"));
    assert_eq!(lock(&world, "--driver 550").0, "12.4.1");
}

#[test]
fn a_build_for_another_platform_gets_a_warning() {
    let world = with_torch(World::bare());
    world.write(&format!("{SITE}/torch-2.6.0.dist-info/WHEEL"), "Tag: cp311-cp311-manylinux_2_28_x86_64\r\n");
    world.run(&format!("lock --driver 550 --for .venv {X86}")).ok().never("built for");
    world.run("lock --glibc 2.17").ok().says("built for glibc 2.28, and a target has 2.17");
    world.run("lock --glibc 2.28 --arch aarch64").ok().says("built for x86_64, and a target is aarch64");
}

#[test]
fn the_reason_names_one_of_a_frameworks_limits() {
    let world = World::bare();
    let limits = ["nvidia-cuda-runtime-cu12<13.0", "nvidia-cublas-cu12<13.0", "nvidia-cuda-nvcc-cu12<13.0"];
    wheel(&world, "tensorflow-2.22.1", &limits, &[]);
    let locked = world.run(&format!("lock --json --driver 580 --gpu a100 --for .venv {X86}")).ok().json();
    assert_eq!(locked["reason"].as_str().unwrap().matches("as ./.venv needs").count(), 1, "{locked}");
}

#[test]
fn advice_and_init_keep_the_path_to_an_environment_outside_the_project() {
    let world = with_torch(World::bare());
    std::fs::rename(world.path(".venv"), world.outside("env")).unwrap();
    world.run("lock --driver 550 --for ../env").ok();
    world.run("lock --dry-run --for cudarc").ok().says("To add to it: --for ../env --for cudarc");
    world.run("init").ok();
    assert!(world.read("cudapin.yaml").contains("\nfor: [\"../env\"]\n"));
    world.run("lock --check").ok().never("wasn't found");
}

#[test]
fn a_python_that_needs_a_newer_glibc_than_a_target_gets_a_warning() {
    let world = with_torch(World::new());
    // glibc 2.26 added this function.
    let source =
        "void *reallocarray(void *, unsigned long, unsigned long); int main(void) { return !reallocarray(0, 1, 1); }";
    world.compile(".venv/bin/python", source, "");
    let install = |glibc| world.run(&format!("install --no-test --driver 550 --for .venv --glibc {glibc}"));
    install("2.25").ok().says("The Python of .venv needs glibc").says("a target has 2.25");
    install("2.39").ok().never("The Python of");

    std::fs::remove_file(world.path(".venv/bin/python")).unwrap();
    std::os::unix::fs::symlink("/bin/sh", world.path(".venv/bin/python")).unwrap();
    install("2.25").ok().never("The Python of");
}

#[test]
fn an_environment_with_a_version_that_a_framework_refuses_does_not_supply_all() {
    let world = with_torch(World::bare());
    let lock = || world.run(&format!("lock --dry-run --driver 550 --for .venv {X86}"));
    lock().ok().prints("./.venv supplies all that is needed");
    for range in [">=9.8", ">=9,<8"] {
        wheel(
            &world,
            "torch-2.6.0",
            &[&format!("nvidia-cudnn-cu12{range}")],
            &[("torch/version.py", b"cuda = '12.4'\n")],
        );
        lock().ok().prints("but ./.venv has no cudnn that all its frameworks accept").never("all that is needed");
    }
}

#[test]
fn advice_does_not_add_an_entry_that_for_already_has() {
    let world = World::bare();
    tensorflow(&world);
    world.write("cudapin.yaml", "cuda: 12\n");
    let doctor = || world.run("doctor .venv --driver 550 --gpu a100");
    doctor().prints("Set `for: [./.venv]` in cudapin.yaml and run `cudapin install`");
    world.write("cudapin.yaml", "for: [.venv]\n");
    doctor().prints("Run `cudapin install`").never("Set `for");
}

#[test]
fn messages_call_an_environment_outside_the_project_by_its_path() {
    let world = with_torch(World::bare());
    jax(&world);
    std::fs::rename(world.path(".venv"), world.outside("env")).unwrap();
    let locked = world.run(&format!("lock --driver 550 --for ../env {X86}"));
    locked.ok().prints("the release that ../env uses").says("In ../env, ").says("../env has cudnn").never(" ./env");
    world.run("remove cudnn --dry-run").says("Without cudnn, ../env may not").never(" ./env");
    world.run("lock --cuda 11").exits(1).says("of ../env").never(" ./env");
}

#[test]
fn metadata_over_the_limit_is_named_and_not_taken_for_empty() {
    for file in [
        format!("{SITE}/torch-2.6.0.dist-info/METADATA"),
        format!("{SITE}/nvidia_cudnn_cu12-9.1.0.70.dist-info/RECORD"),
        ".venv/conda-meta/libcublas-12.4.5.8-0.json".to_owned(),
    ] {
        let world = with_torch(World::bare());
        world.write(&file, "");
        std::fs::File::create(world.path(&file)).unwrap().set_len((64 << 20) + 1).unwrap();
        let message = format!("{file} is over the limit of 64");
        world.run("lock --driver 550 --for .venv").exits(2).says(&message);
        world.run("doctor .venv").says(&message);
    }
}
