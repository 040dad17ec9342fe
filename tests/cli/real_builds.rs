//! Real compilers, and programs that others wrote. `.ci/full` fetches those into `CUDAPIN_TEST_PROGRAMS`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use crate::real::fetch_real;
use crate::support::packages::{self, Item, NVIDIA_PLATFORM};
use crate::support::{BINARY, Run, World, files_under, sha256};

pub const A100: &str = "--gpu a100 --glibc 2.28";

pub fn programs(name: &str) -> PathBuf {
    Path::new(&std::env::var_os("CUDAPIN_TEST_PROGRAMS").expect("CUDAPIN_TEST_PROGRAMS, as .ci/full sets it"))
        .join(name)
}

/// With this machine's own tools, and one cache for all, since these prefixes are large.
pub fn real_world() -> World {
    let mut world = World::bare();
    for name in ["PATH", "CARGO_HOME", "RUSTUP_HOME"] {
        let beside_home =
            Path::new(&std::env::var_os("HOME").unwrap()).join(if name == "CARGO_HOME" { ".cargo" } else { ".rustup" });
        world.set(name, std::env::var_os(name).unwrap_or(beside_home.into()));
    }
    world.unset("LD_PRELOAD").set("CUDAPIN_CACHE_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache"));
    world
}

pub fn install(world: &World, flags: &str) {
    world
        .command("install --from")
        .arg(fetch_real(world, flags))
        .args(flags.split_whitespace())
        .ran()
        .ok()
        .prints("Passed: load");
}

fn copy(world: &World, from: &Path, to: &str) {
    Command::new("cp").arg("-rT").arg(from).arg(world.path(to)).ran().ok();
}

fn example(name: &str) -> World {
    let (world, folder) = (real_world(), Path::new(env!("CARGO_MANIFEST_DIR")).join("examples").join(name));
    // Whoever has tried the example has left a build in it.
    for name in std::fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()) {
        if !["target", "build", "cudapin.lock"].contains(&&*name) && !name.starts_with('.') {
            copy(&world, &folder.join(&name), &name);
        }
    }
    world
}

/// Builds the file that uses cuBLAS and CUB with nvcc itself, then by the example's own command.
fn build_both_ways(flags: &str, major: u32) -> World {
    let world = example("cmake");
    install(&world, &format!("{flags} {A100}"));
    world.run("test --no-gpu").ok().prints("a program with nvcc for sm_80");
    world.run("run -- nvcc -arch=sm_80 sum.cu -lcublas -lcuda -o direct").ok();
    world.write("driver.cpp", "#include <cuda.h>\nint start() { return cuInit(0); }");
    world.write("user.cpp", "int start();\nint main() { return start(); }");
    world.run("run -- nvcc --shared -Xcompiler -fPIC driver.cpp -lcuda -o libdriver.so").ok();
    world.run("run -- nvcc user.cpp -L. -ldriver -o user").ok();

    world
        .run("run -- cmake --workflow --preset default")
        .ok()
        .prints(&world.path(".cuda/bin/nvcc").display().to_string());
    world.run("rpath build/sum").ok().never("warning");
    world.bare_run("build/sum").prints(&format!("cuBLAS {major}"));
    world
}

#[test]
#[ignore = "needs real conda-forge packages, CMake and pkg-config"]
fn nvcc_12_from_conda_forge() {
    let world = build_both_ways("--driver 550 --source conda-forge", 12);
    world.write("plain.c", "#include <cuda.h>\n#include <cublas_v2.h>\nint main(void) { int v; return cuInit(0) + cublasGetProperty(0, &v); }");
    world.command("run -- sh -c").arg("cc plain.c $(pkg-config --cflags --libs cuda cublas-12.4)").ran().ok();
}

#[test]
#[ignore = "needs real conda-forge packages and pkg-config"]
fn npp_from_conda_forge() {
    let world = real_world();
    install(&world, "--cuda 12.4.1 --source conda-forge --with npp,headers --without cublas,nvrtc");
    world.run("test --no-gpu").ok().prints("npp 12.2.5").prints("libnppig.so.12");
    world.write("app.c", "#include <npp.h>\nint main(void) { return nppGetLibVersion()->major; }");
    world.command("run -- sh -c").arg("cc app.c -o app $(pkg-config --cflags --libs nppc nppig npps)").ran().ok();
    world.run("run -- ./app").exits(12);
}

#[test]
#[ignore = "needs real wheels and CMake"]
fn nvcc_13_from_wheels_with_its_own_gcc() {
    let world = build_both_ways("--driver 580 --cuda 13.0.2 --source wheels --with gcc", 13);
    assert!(world.read("build/CMakeCache.txt").contains(".cuda/gcc/bin/g++"));
    assert!(!Command::new("readelf").arg("-d").arg(world.path("build/sum")).ran().ok().stdout.contains("libstdc++"));

    links_openmp_and_cxx_libraries(&world);

    // The generated stub has all that NVIDIA's own has for the functions in the headers.
    let other = real_world();
    install(&other, "--cuda 13.0.2 --source conda-forge --with headers --without cublas,nvrtc");
    let functions = |world: &World| {
        let listed =
            Command::new("nm").args(["-D", "--defined-only", "-j"]).arg(world.path(".cuda/lib/stubs/libcuda.so")).ran();
        listed.ok().stdout.lines().filter(|name| name.starts_with("cu")).map(str::to_owned).collect::<Vec<_>>()
    };
    let (ours, header) = (functions(&world), world.read(".cuda/include/cuda.h"));
    let lacking: Vec<_> = functions(&other)
        .into_iter()
        .filter(|name| !ours.contains(name) && header.contains(&format!("{name}(")))
        .collect();
    assert!(ours.len() > 500 && lacking.is_empty(), "{lacking:?}");
}

#[test]
#[ignore = "needs real conda-forge packages and crates"]
fn the_cudarc_example_builds_with_plain_cargo() {
    let world = example("cudarc");
    install(&world, &format!("--driver 550 {A100}"));
    world.write(".cargo/config.toml", &world.run("env --format cargo").ok().stdout);
    // The settings that reach the crates are this machine's.
    Command::new("cargo").args(["build", "--target-dir", "target"]).current_dir(world.path("")).ran().ok();
    world.bare_run("target/debug/cudarc-example").prints("lines of PTX");
}

#[test]
#[ignore = "needs real conda-forge packages"]
fn gcc_11_links_a_rust_program() {
    let world = real_world();
    install(&world, "--driver 11.7 --glibc 2.17 --with gcc --without cublas,nvrtc --source wheels");
    world.write("Cargo.toml", "[package]\nname = 'hello'\nedition = '2024'\n[workspace]");
    world.write("src/main.rs", "fn main() { std::thread::spawn(|| println!(\"hello\")).join().unwrap() }");
    world.run("run -- cargo build --offline").ok();
    world.bare_run("target/debug/hello").ok().prints("hello");
    let facts = Command::new("readelf").args(["-V", "-p", ".comment"]).arg(world.path("target/debug/hello")).ran();
    facts.ok().prints("conda-forge gcc 11.").never("GLIBC_2.34");
    links_openmp_and_cxx_libraries(&world);
}

/// cuSPARSE, cuDNN and NCCL need the shared libstdc++, and llama.cpp puts OpenMP in a shared library.
fn links_openmp_and_cxx_libraries(world: &World) {
    world.write("theirs.cpp", "#include <cstdio>\nvoid greet() { delete[] new char[puts(\"hello\")]; }");
    world.write(
        "ours.cpp",
        "int threads() { int n = 0;\n#pragma omp parallel num_threads(3) reduction(+:n)\nn++;\nreturn n; }",
    );
    world.write("main.c", "int threads(void) __asm__(\"_Z7threadsv\"); void greet(void) __asm__(\"_Z5greetv\");\nint main(void) { greet(); return threads(); }");
    world
        .run(
            "run -- g++ -shared -fPIC -nodefaultlibs theirs.cpp -l:libstdc++.so.6 -lc -l:libgcc_s.so.1 -o libtheirs.so",
        )
        .ok();
    world.run("run -- g++ -shared -fPIC -fopenmp ours.cpp -o libours.so").ok();
    world.run("run -- gcc -fopenmp main.c -L. -lours -ltheirs -Wl,-rpath,$ORIGIN -o both").ok().never("warning");
    world.run("run -- ./both").exits(3).prints("hello");
}

/// NVIDIA's own archives can't be counted on to be in reach, so a real nvcc is packed again in their layout.
#[test]
#[ignore = "needs real conda-forge packages"]
fn nvcc_in_the_layout_of_nvidias_archives() {
    let (donor, mut world) = (real_world(), real_world());
    install(&donor, &format!("--driver 550 --source conda-forge --with nvcc --without cublas,nvrtc {A100}"));
    // Put back what cudapin moves when it installs.
    let root = donor.outside("toolkit");
    let unmove = "cp -aT .cuda/current/ \"$0\" && cd \"$0\" && mv -f bin/nvcc.real bin/nvcc \
                  && rm nvvm/lib64 && mkdir nvvm/lib64 && mv lib/libnvvm.so* nvvm/lib64";
    donor.program("sh").args(["-c", unmove]).arg(&root).ran().ok();
    let key_of = |path: &str| match path {
        _ if ["bin/", "nvvm/", "include/crt/", "include/fatbinary"].iter().any(|start| path.starts_with(start)) => {
            "cuda_nvcc"
        }
        _ if ["include/cub/", "include/cuda/", "include/nv/", "include/thrust/"]
            .iter()
            .any(|start| path.starts_with(start)) =>
        {
            "cuda_cccl"
        }
        _ if path.starts_with("include/") || path.starts_with("lib/lib") || path == "lib/stubs/libcuda.so" => {
            "cuda_cudart"
        }
        _ => "",
    };
    let mut manifest = json!({});
    for key in ["cuda_nvcc", "cuda_cccl", "cuda_cudart"] {
        let top = format!("{key}-{NVIDIA_PLATFORM}-12.4.127-archive");
        let paths = files_under(&root).into_iter().filter(|path| key_of(path) == key && root.join(path).is_file());
        let items = paths.map(|path| match std::fs::read_link(root.join(&path)) {
            Ok(target) => Item::Link(format!("{top}/{path}"), target.display().to_string()),
            // Theirs looks in lib64, which their archives don't have.
            Err(_) if path == "bin/nvcc.profile" => packages::file(
                &format!("{top}/{path}"),
                donor.read(".cuda/bin/nvcc.profile").replace(")/lib", ")/lib64").replace("lib64device", "libdevice"),
            ),
            Err(_) => packages::file(&format!("{top}/{path}"), std::fs::read(root.join(&path)).unwrap()),
        });
        let bytes = liblzma::encode_all(&packages::tar(&items.collect::<Vec<_>>())[..], 0).unwrap();
        let path = format!("{key}/{NVIDIA_PLATFORM}/{top}.tar.xz");
        manifest[key] = json!({"version": "12.4.127", NVIDIA_PLATFORM: {"relative_path": path, "sha256": sha256(&bytes), "size": bytes.len().to_string()}});
        world.server.put(&format!("/nvidia/{path}"), bytes);
    }
    world.server.put("/nvidia/redistrib_12.4.9.json", manifest.to_string());
    world.server.put("/nvidia/", "<a href='redistrib_12.4.9.json'>x</a>");
    world.set("CUDAPIN_CACHE_DIR", world.outside("cache")).run("catalog update --source nvidia").ok();
    let installed =
        world.run(&format!("install --driver 550 --source nvidia --with nvcc --without cublas,nvrtc {A100}"));
    assert_eq!(
        installed.ok().stderr.matches("Fetching").count(),
        3,
        "an archive that serves two components is fetched once"
    );
    world.run("test --no-gpu").ok().prints("a program with nvcc for sm_80");
}

#[test]
#[ignore = "needs real packages, CMake and llama.cpp's source"]
fn llama_cpp_configures_and_compiles_a_cuda_object() {
    let world = real_world();
    install(&world, &format!("--driver 550 --for llama.cpp {A100}"));
    let options =
        ["COMMON", "TESTS", "TOOLS", "EXAMPLES", "SERVER", "APP"].map(|part| format!("-DLLAMA_BUILD_{part}=OFF"));
    let configured =
        world.command("run -- cmake -B build -DGGML_CUDA=ON -S").arg(programs("llama.cpp-source")).args(options).ran();
    configured.ok().prints("CUDA Toolkit found");
    world.run("run -- make -C build/ggml/src/ggml-cuda scale.cu.o").ok();
    let object = std::fs::read(world.path("build/ggml/src/ggml-cuda/CMakeFiles/ggml-cuda.dir/scale.cu.o")).unwrap();
    assert!(object.windows(5).any(|bytes| bytes == b"sm_80"));
}

/// After `--for` and `rpath`, the real loader takes from the prefix each library that `file` is `linked` to, directly
/// or not, and each that is `opened` by name at run time.
fn check_program(name: &str, path: &str, driver: &str, file: &str, linked: &[&str], opened: &[&str]) -> World {
    let world = real_world();
    copy(&world, &programs(name), "package");
    install(&world, &format!("--driver {driver} {A100} --for {}", world.path(path).display()));
    world.run(&format!("rpath {path}")).ok().never("warning");
    let file = files_under(&world.path("")).into_iter().find(|found| found.starts_with(file)).unwrap();
    let ldd = Command::new("/usr/bin/ldd").arg(world.path(&file)).env_clear().ran();
    let is_cuda = |library: &str| {
        ["libcu", "libnv", "libnccl"].iter().any(|start| library.starts_with(start))
            && !library.starts_with("libcuda.so")
            && !library.starts_with("libcurl")
    };
    let lines = ldd.ok().stdout.lines().filter_map(|line| line.trim().split_once(" => "));
    let listed: BTreeMap<&str, &str> = lines.filter(|(library, _)| is_cuda(library)).collect();
    assert_eq!(BTreeSet::from_iter(listed.keys()), BTreeSet::from_iter(linked), "{}", ldd.stdout);
    let prefix = format!("{}/", world.path(".cuda/lib").display());
    assert!(listed.values().all(|found| found.starts_with(&prefix)), "{}", ldd.stdout);
    // Those that it opens by name are looked for by the same rpath.
    let opener = "#include <dlfcn.h>\n#include <link.h>\n#include <stdio.h>\nint main(int n, char **v) { struct link_map *l = dlopen(v[n - 1], RTLD_LAZY); return !l || puts(l->l_name) < 0; }";
    let rpath = crate::rpath::search_path(&world, &file);
    let first = rpath.strip_prefix("rpath: [").unwrap().split([':', ']']).next().unwrap();
    let opener = world.compile("opener", opener, &format!("-Wl,--disable-new-dtags,-rpath,{first}"));
    for library in opened {
        Command::new(&opener).arg(library).env_clear().ran().ok().prints(&prefix);
    }
    world
}

#[test]
#[ignore = "needs real packages and conda-forge's llama.cpp"]
fn llama_cpp_from_conda_forge() {
    let world = check_program(
        "llama.cpp",
        "package/bin/llama-cli",
        "575 --cuda 12.9.1",
        "package/bin/llama-cli",
        &["libcudart.so.12", "libcublas.so.12", "libcublasLt.so.12"],
        &["libcublas.so.12"],
    );
    Command::new(BINARY).arg("verify").current_dir(world.path("")).ran().ok();
}

#[test]
#[ignore = "needs real packages and the ctranslate2 wheel"]
fn ctranslate2_from_its_wheel() {
    check_program(
        "ctranslate2",
        "package",
        "550",
        "package/ctranslate2.libs/libctranslate2",
        // It opens every CUDA library by name.
        &[],
        &["libcublas.so.12", "libnccl.so.2"],
    );
}

#[test]
#[ignore = "needs real packages and the onnxruntime-gpu wheel"]
fn onnxruntime_from_its_wheel() {
    let file = "package/onnxruntime/capi/libonnxruntime_providers_cuda.so";
    check_program(
        "onnxruntime-gpu",
        "package",
        "580 --cuda 13.0.2",
        file,
        &["libcudart.so.13", "libcublas.so.13", "libcublasLt.so.13", "libcurand.so.10"],
        &["libcudnn.so.9", "libcufft.so.12", "libnvrtc.so.13"],
    );
}

#[test]
#[ignore = "needs real conda-forge packages"]
fn every_library_loads_and_reports_its_version() {
    let world = real_world();
    install(&world, "--driver 550 --gpu v100 --glibc 2.28 --with curand,cufft,cusolver,cudnn");
    world
        .run("test --no-gpu")
        .ok()
        .prints("curand 10.3.5, cufft 11.2.1, cusparse 12.3.1, cusolver 11.6.1, nvjitlink 12.4, cudnn 9.10.2");
}
