//! `doctor` on Python environments, whose frameworks are small doubles with the real ones' layout and search paths.

use itertools::Itertools;

use crate::doctor::{codes, plant, search};
use crate::support::{BINARY, Ran, Run, World};

pub const SITE: &str = "lib/python3.11/site-packages";
const A100: &str = "--driver 550 --gpu a100";

/// Each verdict as `subject=runs`.
pub fn answers(ran: &Ran) -> String {
    let answer = |verdict: &serde_json::Value| {
        assert!(["target", "reason"].iter().all(|key| !verdict[key].as_str().unwrap().is_empty()), "{verdict}");
        format!("{}={}", verdict["subject"].as_str().unwrap(), verdict["runs"])
    };
    ran.json()["verdicts"].as_array().unwrap().iter().map(answer).join(", ")
}

/// `runs` is the last word of each verdict.
#[track_caller]
pub fn doctor(world: &World, arguments: &str, runs: &str, findings: &str) -> Ran {
    let ran = world.run(&format!("doctor --json {arguments}"));
    let found = answers(&ran).split(", ").filter_map(|answer| answer.rsplit('=').next()).join(" ");
    assert_eq!((found.as_str(), codes(&ran).as_str()), (runs, findings), "{}", ran.stdout);
    ran
}

/// A source file with one cubin for each capability, from CUDA 12.4.
pub fn kernels(capabilities: &[u32]) -> String {
    let entries =
        capabilities.iter().map(|sm| format!("2, 48, 8, 0, 0, 0, 0x80004, {sm}, 0, 0, 0, 0, 0x7865742e, 0x2e74"));
    let words = format!("0xBA55ED50, 0x100001, {}, 0, {}", capabilities.len() * 56, entries.format(", "));
    format!("__attribute__((section(\".nv_fatbin\"), aligned(8))) const unsigned code[] = {{{words}}};\n")
}

pub struct Venv<'a>(pub &'a World, pub &'a str);

impl Venv<'_> {
    fn site(&self, path: &str) -> String {
        format!("{}/{SITE}/{path}", self.1)
    }

    fn package(&self, name_and_version: &str, files: &[&str], requirements: &[&str]) -> &Self {
        self.0.write(&format!("{}/pyvenv.cfg", self.1), "home = /usr/bin\n");
        let record = files.iter().map(|file| format!("{file},,\n")).join("");
        self.0.write(&self.site(&format!("{name_and_version}.dist-info/RECORD")), record);
        let metadata = requirements.iter().map(|line| format!("Requires-Dist: {line}\n")).join("");
        self.0.write(&self.site(&format!("{name_and_version}.dist-info/METADATA")), metadata);
        self
    }

    /// One of NVIDIA's wheels, whose libraries have a RUNPATH.
    fn wheel(&self, folder: &str, version: &str, names: &[&str]) -> &Self {
        let files = names.iter().map(|name| format!("nvidia/{folder}/lib/{name}")).collect_vec();
        for file in &files {
            self.0.library(&self.site(file), "", "-Wl,--enable-new-dtags,-rpath,$ORIGIN");
        }
        self.package(&format!("nvidia_{folder}_cu12-{version}"), &files.iter().map(String::as_str).collect_vec(), &[])
    }

    /// It finds its wheels by RPATH.
    pub fn torch(&self) -> &Self {
        self.wheel("cuda_runtime", "12.4.127", &["libcudart.so.12"]).wheel("cublas", "12.4.5.8", &["libcublas.so.12"]);
        self.wheel("cudnn", "9.1.0.70", &["libcudnn.so.9", "libcudnn_ops.so.9"]);
        let flags = [("cuda_runtime", "libcudart.so.12"), ("cublas", "libcublas.so.12"), ("cudnn", "libcudnn.so.9")]
            .map(|(folder, name)| {
                let file = self.site(&format!("nvidia/{folder}/lib/{name}"));
                format!("{file} -Wl,--disable-new-dtags,-rpath,$ORIGIN/../../nvidia/{folder}/lib")
            });
        // glibc 2.25 added this function.
        let source = "int getentropy(void *, unsigned long); int seed(void) { return getentropy(0, 0); }";
        self.0.library(&self.site("torch/lib/libtorch_global_deps.so"), source, &flags.join(" "));
        self.0.write(&self.site("torch/lib/libtorch_python.so"), "\0sm_50 sm_60 sm_70 sm_75 sm_80 sm_86 sm_90\0");
        self.0.write(&self.site("torch/version.py"), "cuda = '12.4'\n");
        self.package("torch-2.6.0", &["torch/version.py"], &[])
    }

    fn jax(&self) -> &Self {
        let cudnn = "nvidia-cudnn-cu12<10.0,>=9.8; extra == \"with-cuda\"";
        self.package("jaxlib-0.10.2", &[], &[]).package("jax_cuda12_plugin-0.10.2", &[], &[cudnn])
    }
}

#[test]
fn torch_against_each_target() {
    let world = World::bare();
    Venv(&world, "venv").torch();
    let text = world.run(&format!("doctor venv {A100}"));
    let lines = text.ok().never("warning").never("RPATH").stdout.lines().collect_vec();
    assert!(
        lines.len() <= 15 && lines[1].starts_with("torch 2.6.0 (CUDA 12.4)") && lines[1].contains(" yes "),
        "{lines:?}"
    );
    world.run(&format!("doctor -v venv {A100}")).ok().prints("through the RPATH of libtorch_global_deps.so");
    doctor(&world, "venv", "null", "").prints("no driver is known");
    doctor(&world, "venv --require-gpu", "null", "error:driver-absent");
    for (flags, runs, findings, said) in [
        ("--driver 535 --gpu l4", "true", "", "minor compatibility"),
        ("--driver 470 --gpu v100", "false", "error:driver-too-old", "cudapin pick torch"),
        ("--driver 580 --gpu b200", "false", "error:no-code-for-gpu", "no code for sm_100"),
        ("--driver 580 --gpu a100 --glibc 2.17", "false", "error:glibc-too-old", "glibc 2.25"),
        ("--driver 580", "null", "", "no GPU is known"),
        ("--gpu b200", "false", "error:no-code-for-gpu", "sm_100"),
    ] {
        doctor(&world, &format!("venv {flags}"), runs, findings).prints(said).never("Rebuild");
    }
    let other_arch = if cfg!(target_arch = "aarch64") { "x86_64" } else { "aarch64" };
    doctor(&world, &format!("venv {A100} --arch {other_arch}"), "false", "error:wrong-arch");
    world.write("cudapin.yaml", "targets: [{driver: '550', gpus: [a100]}, {driver: '580', gpus: [b200]}]");
    doctor(&world, "venv", "true false", "error:no-code-for-gpu");
    world.run("doctor venv --target absent.yaml").exits(2).says("absent.yaml");
}

#[test]
fn the_library_path_beats_a_runpath_but_not_an_rpath() {
    let mut world = World::with_gpu();
    Venv(&world, "venv").torch();
    plant(&world, "old/libcublas.so.12.1.3.1", "", "");
    search(&mut world, &["old"]);
    doctor(&world, "venv", "true", "").never("old/libcublas");
    plant(&world, "new/libcudnn.so.9.10.2", "", "");
    plant(&world, "new/libcudnn_ops.so.9.10.2", "", "");
    search(&mut world, &["new"]);
    doctor(&world, "venv", "null", "error:wheel-clash").prints("new/libcudnn_ops.so.9").never("new/libcudnn.so.9");

    // The prefix has the same sonames as the wheels, and torch loads none of its files.
    let venv = world.path("venv");
    search(world.set("VIRTUAL_ENV", venv), &[]);
    world.run("install --no-test --cuda 12.2").ok().never("in place of");
    for arguments in ["doctor", "doctor venv", "doctor ."] {
        let ran = world.command("run --").arg(BINARY).args(arguments.split(' ')).ran();
        ran.ok().prints("No problems found").never("rpath");
    }
}

#[test]
fn each_framework_is_told_what_it_lacks() {
    let world = World::bare();
    Venv(&world, "jax").jax();
    Venv(&world, "cupy").package("cupy_cuda12x-14.3.0", &[], &[]);
    Venv(&world, "numba").package("numba_cuda-0.30.4", &[], &[]).package("cuda_bindings-12.9.11", &[], &[]);
    Venv(&world, "tf").package("tensorflow-2.19.0", &[], &[]);
    world.write(&format!("tf/{SITE}/tensorflow/python/platform/build_info.py"), "[('cuda_version', '12.5.1')]");
    Venv(&world, "ort").package("onnxruntime_gpu-1.22.0", &[], &[]);
    world.write(&format!("ort/{SITE}/onnxruntime/capi/build_and_package_info.py"), "cuda_version = '12.2'");
    for (venv, lacks) in [
        ("jax", "cupti (libcupti.so.12)"),
        ("cupy", "headers (cuda_fp16.h)"),
        ("numba", "nvvm (libnvvm.so)"),
        ("tf", "nvcc (libdevice.10.bc)"),
        ("ort", "cudnn (libcudnn.so.9)"),
    ] {
        let ran = doctor(&world, &format!("{venv} {A100}"), "false", "error:library-missing");
        ran.prints(lacks).prints(&format!("install --for {venv}")).never("rpath");
    }
}

#[test]
fn jax_takes_its_wheels_first_and_refuses_an_old_one() {
    let mut world = World::with_gpu();
    let venv = Venv(&world, "venv");
    venv.jax().wheel("cuda_runtime", "12.4.127", &["libcudart.so.12"]).wheel(
        "cublas",
        "12.4.5.8",
        &["libcublas.so.12"],
    );
    venv.wheel("cufft", "11.2.1.3", &["libcufft.so.11"]).wheel("cusparse", "12.3.1.170", &["libcusparse.so.12"]);
    venv.wheel("cuda_cupti", "12.4.127", &["libcupti.so.12"]).wheel("cudnn", "9.1.0.70", &["libcudnn.so.9"]);
    world.write("toolkit/nvvm/libdevice/libdevice.10.bc", "");
    plant(&world, "old/libcublas.so.12.1.3.1", "", "");
    let toolkit = world.path("toolkit");
    search(world.set("CUDA_ROOT", toolkit), &["old"]);
    doctor(&world, "venv", "false", "error:library-wrong-version warning:library-missing")
        .prints("would load 9.1.0.70")
        .prints("some of its features fail")
        .never("old/libcublas");
}

#[test]
fn a_conda_environment_and_what_only_the_prefix_has() {
    let world = World::with_extras();
    for record in ["cupy-13.3.0-py311_0", "cuda-version-12.4-h0_0"] {
        world.write(&format!("env/conda-meta/{record}.json"), r#"{"depends": ["cuda-version >=12,<13"]}"#);
    }
    world.write(&format!("env/{SITE}/cupy/__init__.py"), "");
    for name in
        ["cudart.so.12.4.127", "curand.so.10.3.5", "cufft.so.11.2.1", "cusparse.so.12.3.1", "cusolver.so.11.6.1"]
    {
        plant(&world, &format!("env/lib/lib{name}"), "", "");
    }
    world.write("env/targets/x/include/cuda_fp16.h", "");
    doctor(&world, &format!("env {A100}"), "false", "error:library-missing").prints("it lacks cublas, nvrtc");
    world.run(&format!("install --no-test {A100}")).ok();
    doctor(&world, "env", "true", "warning:library-missing").prints("only under `cudapin run`");
    assert_eq!(codes(&world.command("run --").args([BINARY, "doctor", "--json", "env"]).ran()), "");
}

#[test]
fn a_cpu_build_an_extension_and_a_bare_runtime() {
    let world = World::bare();
    Venv(&world, "cpu").package("torch-2.6.0+cpu", &[], &[]);
    world.write(&format!("cpu/{SITE}/torch/version.py"), "cuda = None\n");
    doctor(&world, &format!("cpu {A100}"), "false", "warning:no-cuda").prints("cudapin pick torch");

    Venv(&world, "venv").torch();
    let cudart = format!("venv/{SITE}/nvidia/cuda_runtime/lib/libcudart.so.12");
    world.library(&format!("venv/{SITE}/flash_attn_2_cuda.cpython-311.so"), &kernels(&[80, 90]), &cudart);
    doctor(&world, &format!("venv {A100}"), "true true", "").prints("flash_attn_2_cuda");
    doctor(&world, "venv --driver 550 --gpu v100", "true false", "warning:no-code-for-gpu");

    world.library(&format!("bare/{SITE}/nvidia/cu13/lib/libcudart.so.13"), "", "");
    Venv(&world, "bare").package("nvidia_cuda_runtime-13.0.96", &["nvidia/cu13/lib/libcudart.so.13"], &[]);
    doctor(&world, &format!("bare {A100}"), "false", "error:driver-too-old").prints("cudart 13.0.96");
}

#[test]
fn a_program_and_the_prefix_take_the_target_flags() {
    let world = World::with_gpu();
    world.run("install --no-test").ok();
    doctor(&world, "--driver 470 --gpu v100", "false", "error:driver-too-old").prints("the prefix (CUDA 12.4.1)");
    world.compile("app", "int main(void) { return 0; }", ".cuda/lib/libcudart.so.12 -Wl,-rpath,$ORIGIN/.cuda/lib");
    doctor(&world, "app", "", "");
    doctor(&world, "app --driver 535 --gpu a100", "true", "");
    doctor(&world, "app --driver 470", "false", "error:driver-too-old");
}

#[test]
fn a_name_that_is_only_guessed_is_not_missing() {
    let world = World::with_gpu();
    Venv(&world, "opt/venv").torch();
    let module = format!("opt/venv/{SITE}/torch/lib/libtorch_cpu.so");
    let flags = format!("opt/venv/{SITE}/torch/lib/libtorch_global_deps.so -Wl,-rpath,$ORIGIN");
    world.library(&module, "const char *function = \"cublasCreate_v2\";", &flags);
    doctor(&world, "opt", "true", "");
    doctor(&world, &module, "", "");
}

#[test]
fn a_glibc_that_only_python_needs_calls_for_another_python() {
    let world = World::bare();
    Venv(&world, "venv").torch();
    let check = |glibc: &str| doctor(&world, &format!("venv {A100} --glibc {glibc}"), "false", "error:glibc-too-old");
    check("2.17").prints("its libtorch_global_deps.so needs glibc 2.25").prints("cudapin pick torch");
    // glibc 2.26 added this function.
    let source = "void *reallocarray(void *, unsigned long, unsigned long); void *grow(void *p) { return reallocarray(p, 1, 1); }";
    world.library("python/libpython3.11.so.1.0", source, "");
    let flags = "python/libpython3.11.so.1.0 -Wl,-rpath,$ORIGIN/../../python";
    // A library stands for the interpreter, because a program's start-up code may need a newer glibc still.
    world.library("venv/bin/python", "", flags);
    check("2.25").prints("Python's libpython3.11.so.1.0 needs glibc 2.26").prints("another Python").never("pick");
    world.library("venv/bin/python", source, "");
    check("2.25").prints("Python's python needs glibc 2.26").prints("another Python");

    std::fs::remove_file(world.path("venv/bin/python")).unwrap();
    std::os::unix::fs::symlink("/bin/sh", world.path("venv/bin/python")).unwrap();
    doctor(&world, &format!("venv {A100} --glibc 2.25"), "true", "");
}
