use std::path::Path;
use std::process::{Command, Stdio};

use crate::support::programs::{CALLS_CUDART, MAIN};
use crate::support::{INSTALL, Ran, Run, World, doubles, wait_until};

/// `severity:code` for each finding, after checking that each is complete, is documented, and sets the exit code.
#[track_caller]
pub fn codes(ran: &Ran) -> String {
    let report = ran.json();
    let findings = report["findings"].as_array().unwrap();
    for finding in findings {
        assert!(["message", "at", "fix"].iter().all(|key| !finding[key].as_str().unwrap().is_empty()), "{finding}");
        assert!(!finding["fix"].as_str().unwrap().contains("sudo"));
        assert!(
            include_str!("../../docs/troubleshooting.md").contains(&format!("`{}`", finding["code"].as_str().unwrap())),
            "{finding}"
        );
    }
    ran.exits(findings.iter().any(|finding| finding["severity"] == "error").into());
    let codes = findings.iter().map(|finding| format!("{}:{}", finding["severity"], finding["code"]).replace('"', ""));
    codes.collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn doctor(world: &World, arguments: &str, expected: &str) -> Ran {
    let ran = world.run(&format!("doctor --json {arguments}"));
    assert_eq!(codes(&ran), expected, "{}", ran.stdout);
    ran
}

#[test]
fn the_environment_for_this_machine_is_the_one_examined() {
    let mut world = crate::environments::installed();
    world.add_driver();
    doctor(&world, "", "").never("environments/old");
    world.set("DOUBLE_DRIVER", "470.256.02").set("DOUBLE_CUDA", "11040");
    doctor(&world, "", "error:no-environment error:prefix-unfit");
}

/// Puts these folders of the project on the library path, before the driver.
pub fn search(world: &mut World, folders: &[&str]) {
    let folders =
        folders.iter().map(|folder| world.path(folder)).chain([doubles::path("driver"), doubles::path("nvml")]);
    let path = std::env::join_paths(folders).unwrap();
    world.set("LD_LIBRARY_PATH", path);
}

/// A library as a toolkit has it: `libcudart.so.12.4.127`, with its soname as a link.
pub fn plant(world: &World, path: &str, source: &str, flags: &str) {
    let (folder, name) = path.rsplit_once('/').unwrap();
    let soname = name.split('.').take(3).collect::<Vec<_>>().join(".");
    world.compile(path, source, &format!("-shared -fPIC -Wl,-soname,{soname} {flags}"));
    std::os::unix::fs::symlink(name, world.path(folder).join(soname)).unwrap();
}

fn copy(from: &str, world: &World, to: &str) {
    world.write(to, std::fs::read(doubles::path(from)).unwrap());
}

#[test]
fn a_healthy_machine_gets_no_alarm() {
    let mut world = World::with_extras();
    world.add_driver();
    world.gcc("g++", "12.2.0");
    world.run("doctor").ok().prints("driver 550.54.15 (CUDA 12.4), NVIDIA A100").prints("No problems found");
    world.run("install --with nvcc,cudnn").ok();
    doctor(&world, "--require-gpu", "");
    world.compile("app", &[CALLS_CUDART, MAIN].concat(), "-L.cuda/lib -lcudart -lnvrtc");
    for inside in ["doctor", "doctor app", "doctor ."] {
        world
            .command("run --")
            .arg(crate::support::BINARY)
            .args(inside.split(' '))
            .ran()
            .ok()
            .prints("No problems found");
    }
    world.set("SLURM_JOB_ID", "7").set("SLURM_JOB_GPUS", "0").set("CUDA_VISIBLE_DEVICES", "0").set("CUDA_HOME", "/");
    plant(&world, "eleven/libcudart.so.11.8.89", "", "");
    plant(&world, "twelve/libcublas.so.12.2.5.8", "", "");
    search(&mut world, &["eleven", "twelve"]);
    doctor(&world, "", "");
}

#[test]
fn no_driver_is_a_warning_unless_one_is_required() {
    let mut world = World::new();
    doctor(&world, "", "warning:driver-absent").prints("login node");
    doctor(&world, "--require-gpu", "error:driver-absent");
    doctor(world.set("SLURM_JOB_ID", "7"), "", "warning:driver-absent warning:job-no-gpu");
    world.write("../machine/usr/lib/wsl/lib/other", "");
    doctor(world.unset("SLURM_JOB_ID"), "", "warning:driver-absent").prints("Windows driver, not a Linux driver");
}

#[test]
fn each_fault_of_the_driver() {
    for (variables, expected, said) in [
        (&[("DOUBLE_FAULT", "cuInit=803")][..], "error:driver-mismatch", "reboot"),
        (&[("DOUBLE_FAULT", "cuInit=999")], "error:driver-failed", "nvidia_uvm"),
        (&[("DOUBLE_FAULT", "cuInit=crash")], "error:driver-stuck", "SIGSEGV"),
        (&[("DOUBLE_DRIVER", "440.33.01"), ("DOUBLE_CUDA", "10020")], "error:driver-too-old", "upgrade"),
        (&[("CUDA_VISIBLE_DEVICES", "")], "error:devices-hidden", "CUDA_VISIBLE_DEVICES"),
        (&[("DOUBLE_GPUS", ""), ("SLURM_JOB_ID", "7")], "error:job-no-gpu", "--gpus 1"),
        (&[("DOUBLE_GPUS", "")], "error:no-device", "MIG"),
    ] {
        let mut world = World::with_gpu();
        for (name, value) in variables {
            world.set(name, value);
        }
        doctor(&world, "", expected).prints(said);
    }
}

#[test]
fn a_driver_that_programs_dont_find() {
    let mut world = World::new();
    world.write("../machine/sys/module/nvidia/version", "550.54.15\n");
    doctor(&world, "", "error:driver-library-missing");
    doctor(world.set("APPTAINER_CONTAINER", "app.sif"), "", "error:container-no-driver").prints("with --nv");
    copy("driver/libcuda.so.1", &world, "../machine/.singularity.d/libs/libcuda.so.1");
    doctor(&world, "", "error:driver-off-path").prints("/.singularity.d/libs");
}

#[test]
fn stubs_and_compat_folders_are_named() {
    let mut world = World::new();
    copy("stub/libcuda.so.1", &world, "cuda/stubs/libcuda.so");
    plant(&world, "cuda/stubs/libcublas.so.12.4.5.8", "", "");
    search(&mut world, &["cuda/stubs"]);
    doctor(&world, "", "error:driver-stub error:library-stub").prints("project/cuda/stubs from LD_LIBRARY_PATH");
    copy("forward/libcuda.so.1", &world, "cuda/compat/libcuda.so.1");
    search(&mut world, &["cuda/compat"]);
    doctor(world.set("DOUBLE_CUDA", "13000"), "", "error:driver-compat")
        .prints("project/cuda/compat from LD_LIBRARY_PATH");
}

#[test]
fn one_finding_hides_no_other() {
    let mut world = World::new();
    world.write("cudapin.yaml", "cuda: [");
    copy("stub/libcuda.so.1", &world, "stubs/libcuda.so");
    search(&mut world, &["stubs"]);
    world.script("nvcc", "exit 1");
    world.set("DOUBLE_FAULT", "cuInit=803").set("CUDA_VISIBLE_DEVICES", "-1").set("CUDA_HOME", "/nowhere");
    doctor(
        &world,
        "",
        "error:project-unreadable error:driver-mismatch error:devices-hidden error:driver-stub warning:root-missing warning:nvcc-broken",
    );
}

#[test]
fn libraries_that_cudapin_didnt_install() {
    let mut world = World::bare();
    plant(&world, "a/libcudart.so.12.2.140", "", "");
    plant(&world, "b/libcudart.so.12.4.127", "", "");
    plant(&world, "c/libcublas.so.12.4.5.8", "", "");
    plant(&world, "d/libcublasLt.so.12.2.5.6", "", "");
    plant(&world, "e/libcudart.so.13.0.96", "", "");
    plant(&world, "f/libnvrtc.so.12.8.93", "const char *name = \"libnvrtc-builtins.so.12.8\";", "");
    plant(&world, "g/libnvJitLink.so.12.1.105", "", "");
    plant(&world, "h/libcusparse.so.12.3.1.170", "", "");
    plant(&world, "i/libnvJitLink.so.12.4.127", "", "");
    for (folder, minor) in [("j", 4), ("k", 2)] {
        let builtins = format!("libnvrtc-builtins.so.12.{minor}");
        plant(
            &world,
            &format!("{folder}/libnvrtc.so.12.{minor}.1"),
            &format!("const char *name = \"{builtins}\";"),
            "",
        );
        world.compile(&format!("{folder}/{builtins}.1"), "", &format!("-shared -Wl,-soname,{builtins}"));
        std::os::unix::fs::symlink(format!("{builtins}.1"), world.path(folder).join(builtins)).unwrap();
    }
    for (folders, expected, said) in [
        (&["a", "b"][..], "warning:library-shadowed", "a/libcudart.so.12, through the LD_LIBRARY_PATH entry"),
        (&["b", "a"], "", ""),
        (&["a", "c"], "warning:mixed-releases", "12.2.140"),
        (&["c", "d"], "error:mixed-releases", "libcublasLt"),
        (&["e"], "error:driver-too-old", "is for CUDA 13"),
        (&["f"], "error:library-missing warning:ptx-too-new", "libnvrtc-builtins.so.12.8"),
        (&["g", "h"], "error:mixed-releases", "libnvJitLink"),
        (&["a", "i"], "", ""),
        (&["b", "e"], "warning:driver-too-old", ""),
        (&["j", "k"], "", ""),
    ] {
        search(&mut world, folders);
        doctor(&world, "", expected).prints(said);
    }
    search(&mut world, &["e"]);
    world.set("DOUBLE_DRIVER", "580.65.06").set("DOUBLE_CUDA", "13000").set("DOUBLE_GPUS", "Tesla V100:70");
    doctor(&world, "", "error:gpu-unsupported").prints("V100");
    doctor(world.set("DOUBLE_GPUS", "A100:80,Quadro P400:61"), "", "warning:gpu-unsupported");
    plant(&world, "l/libcudart.so.11.7.99", "", "");
    search(&mut world, &["l"]);
    doctor(world.set("DOUBLE_GPUS", "RTX 4090:89"), "", "");
}

#[test]
fn another_toolkit_on_any_build_path() {
    let mut world = World::with_extras();
    world.add_driver();
    world.write("../site/targets/x/include/cuda_runtime.h", "");
    world.write("../site/targets/x/include/cuda_runtime_api.h", "#define CUDART_VERSION  12020\n");
    world.write("../site/targets/x/lib/libcudart.so", "");
    world.write("../site/targets/x/lib/stubs/libcuda.so", "");
    std::os::unix::fs::symlink("targets/x/include", world.outside("site/include")).unwrap();
    let site = world.outside("site").display().to_string();
    world.set("CPATH", format!("/usr/include:{site}/include")).run(INSTALL).ok();
    doctor(&world, "", "");

    world.run("install --no-test --with headers").ok();
    world.set("LIBRARY_PATH", format!("{site}/targets/x/lib/stubs")).set("CUDA_TOOLKIT_ROOT", &site);
    world.set("CXXFLAGS", format!("-O2 -isystem {site}/include")).set("LDFLAGS", format!("-L{site}/targets/x/lib"));
    doctor(&world, "", "warning:other-toolkit")
        .prints("CUDA 12.2 is in CPATH, LIBRARY_PATH, CUDA_TOOLKIT_ROOT, CXXFLAGS, LDFLAGS, so")
        .prints(&format!("\"{site}\""));
    for name in ["CPATH", "LIBRARY_PATH", "CUDA_TOOLKIT_ROOT", "CXXFLAGS", "LDFLAGS"] {
        world.unset(name);
    }
    assert_eq!(codes(&world.command("run --").args([crate::support::BINARY, "doctor", "--json"]).ran()), "");
}

#[test]
fn a_program_against_each_targets_glibc() {
    let mut world = World::with_extras();
    world.add_driver();
    // glibc 2.25 added this function.
    let source = "int getentropy(void *, unsigned long); const char *driver = \"libcuda.so.1\";\n";
    world.compile("app", &format!("{source}int main(void) {{ return getentropy(0, 0); }}"), "");
    world.run(INSTALL).ok();
    doctor(&world, "app", "");
    world.write("cudapin.yaml", "with: [nvcc]\ntargets: [{driver: '550'}, {driver: '550', glibc: '2.17'}]");
    world.run("install --no-test").ok().says("a target has 2.17. Run `cudapin add gcc`");
    doctor(&world, "app", "error:glibc-too-old").prints("targets has 2.17").prints("`cudapin add gcc`");
}

#[test]
fn a_file_needs_a_newer_glibc_only_if_this_one_lacks_the_version() {
    let world = World::with_gpu();
    let library =
        world.library("site/libsite.so.1", "int version(void); int f(void) { return version(); }", &world.libm("2.98"));
    let source = "const char *driver = \"libcuda.so.1\"; int main(void) { return 0; }";
    world.compile("app", source, "site/libsite.so.1 -Wl,-rpath-link,glibc-2.98");
    // A header of 48 bytes and one entry of 24, which has the offsets of the name and the path.
    let numbers = [1, 0, 0, 0, 0, 0, 0, 0, 72, 85, 0, 0, 0].map(u32::to_le_bytes).concat();
    let strings = format!("libsite.so.1\0{}\0", library.display());
    world.write("../machine/etc/ld.so.cache", [b"glibc-ld.so.cache1.1", &numbers[..], strings.as_bytes()].concat());
    doctor(&world, "app", "error:glibc-too-old")
        .prints("needs glibc 2.98, but this machine has 2.36")
        .prints("libsite.so.1");
    // This stands for a glibc 2.36 to which that version was backported.
    world.compile(
        "backported",
        source,
        "site/libsite.so.1 -Wl,-rpath-link,glibc-2.98,--disable-new-dtags,-rpath,$ORIGIN/glibc-2.98",
    );
    doctor(&world, "backported", "");
}

#[test]
fn nvcc_against_the_driver_and_gcc() {
    let mut world = World::with_gpu();
    let nvcc = |world: &World, release: &str| {
        world.script("nvcc", &format!("echo 'Cuda compilation tools, release {release}, V{release}.1'"))
    };
    nvcc(&world, "12.1");
    doctor(&world, "", "warning:nvcc-gcc").prints("there is no g++");
    world.gcc("g++", "13.2.0");
    doctor(&world, "", "error:nvcc-gcc").prints("needs GCC 6 to 12");
    world.gcc("g++-12", "12.3.0");
    doctor(&world, "", "error:nvcc-gcc").prints("export CUDAHOSTCXX=");
    doctor(world.set("CUDAHOSTCXX", "g++-12"), "", "");
    assert_eq!(codes(&world.run_with("MACHINE_GLIBC", "2.41", "doctor --json")), "error:nvcc-glibc");
    assert_eq!(codes(&world.run_with("DOUBLE_GPUS", "RTX 5080:120", "doctor --json")), "error:nvcc-gpu");
    nvcc(&world, "13.0");
    doctor(&world, "", "error:nvcc-too-new");
    nvcc(&world, "12.8");
    world.run(INSTALL).ok();
    doctor(&world, "", "warning:nvcc-too-new warning:nvcc-other-release").prints("error 222");
}

#[test]
fn hints_repeat_the_prefix_unless_it_is_a_toolkit() {
    let mut world = World::with_gpu();
    world.script("nvcc", "exit 1");
    plant(&world, "new/libcudart.so.13.0.96", "", "");
    plant(&world, "site/lib64/libcudart.so.12.4.127", "", "");
    search(&mut world, &["new"]);
    for (given, advised) in [("own", "own"), ("site", ".cuda")] {
        world
            .run(&format!("doctor --prefix {given}"))
            .prints(&format!("Run `cudapin install --prefix {advised}` to get compatible libraries"))
            .prints(&format!("start the program with `cudapin run --prefix {advised}`"))
            .prints(&format!("Build with `cudapin run --prefix {advised}`"));
    }
    world.write("cudapin.yaml", "cuda: [");
    world.run("doctor --prefix own").prints("`cudapin add nvcc --prefix own`");
}

#[test]
fn a_prefix_that_no_longer_fits() {
    let mut world = World::with_gpu();
    world.run("lock").ok();
    doctor(&world, "", "warning:prefix-missing");
    world.run("install").ok();
    doctor(world.set("DOUBLE_DRIVER", "535.183.01").set("DOUBLE_CUDA", "12020"), "", "error:prefix-unfit")
        .prints("error 222");
    world.unset("DOUBLE_DRIVER").unset("DOUBLE_CUDA").run("lock --cuda 12.2").ok();
    std::fs::remove_file(world.path(".cuda/lib/libcublas.so.12")).unwrap();
    doctor(&world, "", "error:prefix-damaged warning:prefix-outdated").prints("verify --repair");
}

#[test]
fn a_program_gets_a_tree_and_the_reason_for_each_file() {
    let mut world = World::with_gpu();
    world.run(INSTALL).ok();
    plant(&world, "old/libcudart.so.12.2.140", "int cudaRuntimeGetVersion(int *v) { return *v = 1, 0; }", "");
    world.library("lib/libgpu.so", CALLS_CUDART, "-L.cuda/lib -lcudart -Wl,--disable-new-dtags,-rpath,$ORIGIN/../old");
    world.compile(
        "app",
        &format!("{MAIN} __attribute__((constructor)) void ran(void) {{ fopen(\"ran\", \"w\"); }}"),
        "-Llib -lgpu -Wl,--enable-new-dtags,-rpath,$ORIGIN/lib",
    );
    search(&mut world, &[".cuda/lib"]);
    let tree = world.run("doctor app").ok().stdout.replace(&world.path("").display().to_string(), "");
    let expected = "app\n`- libgpu.so => /lib/libgpu.so, through the RUNPATH of app\n   |- libcudart.so.12 => /lib/../old/libcudart.so.12, through the RPATH of libgpu.so\n";
    assert!(tree.contains(expected), "{tree}");
    doctor(&world, "app", "warning:library-shadowed");
    assert!(!world.path("ran").exists());
}

#[test]
fn each_fault_of_a_program() {
    let mut world = World::with_gpu();
    world.run(INSTALL).ok();
    world.linked_to("eleven", &["libcublasLt.so.11"], &[]);
    plant(&world, "twelve/libcublasLt.so.12.4.5.8", "", "");
    search(&mut world, &["twelve"]);
    doctor(&world, "eleven", "error:library-missing")
        .prints("needs cublasLt 11, but only version 12 was found")
        .prints("install --for eleven");
    std::os::unix::fs::symlink("libcublasLt.so.12", world.path("twelve/libcublasLt.so.11")).unwrap();
    doctor(&world, "eleven", "error:library-wrong-major");
    world.linked_to("unset", &["libcudart.so.12"], &["libnccl.so.2"]);
    doctor(&world, "unset", "error:library-missing warning:library-missing")
        .prints("Start the program with `cudapin run`");

    plant(&world, "new/libcudart.so.12.9.79", "int cudaNewThing(void) { return 0; }", "");
    world.compile("newer", "int cudaNewThing(void); int main(void) { return cudaNewThing(); }", "new/libcudart.so.12");
    search(&mut world, &[".cuda/lib"]);
    doctor(&world, "newer", "error:symbol-missing").prints("cudaNewThing");

    copy("stub/libcuda.so.1", &world, "stubs/libcuda.so.1");
    world.compile(
        "stubbed",
        "int main(void) { return 0; }",
        "stubs/libcuda.so.1 -Wl,--disable-new-dtags,-rpath,$ORIGIN/stubs",
    );
    doctor(&world, "stubbed", "error:driver-stub").prints("RPATH of stubbed");
    world.linked_to("cpu", &[], &[]);
    doctor(&world, "cpu", "warning:no-cuda");
    world.run("doctor cudapin.lock").exits(2).says("isn't a 64-bit ELF");
    world.run("doctor absent").exits(2).says("absent");
}

#[test]
fn code_for_the_targets_gpus() {
    let world = World::new();
    world.run("lock --driver 550 --gpu p100 --gpu a10").ok();
    // Each entry says PTX 8.4, and its body is `.text.` or empty.
    let container = |entries: &[(u32, u32, u32)], body: &str| {
        let words = entries
            .iter()
            .map(|(kind, sm, flags)| format!("{kind}, 48, 8, 0, 0, 0, 0x80004, {sm}, 0, 0, {flags}, 0, {body}, "));
        format!("0xBA55ED50, 0x100001, {}, 0, {}", entries.len() * 56, words.collect::<String>())
    };
    let build = |entries: &[(u32, u32, u32)]| {
        let words = container(&[(2, 86, 0)], "0, 0") + &container(entries, "0x7865742e, 0x2e74");
        let section =
            format!("__attribute__((section(\".nv_fatbin\"), aligned(8))) const unsigned code[] = {{{words}}};");
        world.compile(
            "app",
            &format!("{section} const char *driver = \"libcuda.so.1\"; int main(void) {{ return 0; }}"),
            "",
        );
    };
    build(&[(2, 60, 0)]);
    doctor(&world, "app", "error:no-code-for-gpu warning:driver-absent").prints("no code for sm_86");
    build(&[(2, 60, 0), (2, 80, 0), (2, 90, 1 << 20), (1, 90, 1 << 20)]);
    world.run("doctor app --gpu h100").ok().prints("cubins for sm_60, sm_80, sm_90a, and PTX for sm_90a. That covers");
    doctor(&world, "app --gpu b200", "error:no-code-for-gpu warning:driver-absent");
    build(&[(1, 52, 0)]);
    doctor(&world, "app --gpu b200", "warning:driver-absent");
    world.run("lock --driver 535").ok();
    doctor(&world, "app", "error:ptx-too-new warning:driver-absent").prints("only PTX from CUDA 12.4");
    world.write("cudapin.lock", world.read("cudapin.lock").replace("cuda: '12.2'", "cuda: '11.8'"));
    doctor(&world, "app", "error:lock-inconsistent error:driver-too-old warning:driver-absent");
}

#[test]
fn wheels_that_clash_with_the_path() {
    let mut world = World::with_gpu();
    let site = "venv/lib/python3.11/site-packages";
    world.library(&format!("{site}/nvidia/nvjitlink/lib/libnvJitLink.so.12"), "", "");
    world.library(&format!("{site}/nvidia/cuda_runtime/lib/libcudart.so.12"), "", "");
    world.write(
        &format!("{site}/nvidia_nvjitlink_cu12-12.6.85.dist-info/RECORD"),
        "nvidia/nvjitlink/lib/libnvJitLink.so.12,,",
    );
    world.write(
        &format!("{site}/nvidia_cuda_runtime_cu12-12.6.77.dist-info/RECORD"),
        "nvidia/cuda_runtime/lib/libcudart.so.12,,",
    );
    world.write("venv/bin/python", "");
    doctor(&world, "venv", "");
    plant(&world, "old/libnvJitLink.so.12.1.105", "", "");
    search(&mut world, &["old"]);
    for path in ["venv", "venv/bin/python", site] {
        doctor(&world, path, "error:wheel-clash")
            .prints("old/libnvJitLink.so.12 (12.1.105)")
            .prints("lib/libnvJitLink.so.12 (12.6.85)")
            .prints("project/old from");
    }
    let venv = world.path("venv");
    doctor(world.set("VIRTUAL_ENV", venv), "", "error:wheel-clash");
    search(&mut world, &[]);
    world.linked_to(&format!("{site}/ort/provider.so"), &["libcudart.so.12"], &[]);
    doctor(&world, "venv", "warning:wheel-off-path");
    for command in [INSTALL, "env", "run -- /bin/true"] {
        world.run(command).ok().says("in place of the active Python environment's").says("12.6.77");
    }
}

#[test]
fn a_running_process_that_fell_back_to_the_cpu() {
    let world = World::with_gpu();
    world.run(INSTALL).ok();
    world.write("../machine/dev/nvidia0", "");
    let examine = |command: &mut Command| {
        let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
        let maps = Path::new("/proc").join(child.id().to_string()).join("maps");
        wait_until(|| std::fs::read_to_string(&maps).unwrap().contains("libnvrtc"));
        let ran = world.run(&format!("doctor --json --pid {}", child.id()));
        child.kill().and_then(|()| child.wait()).unwrap();
        ran
    };
    let ran = examine(world.command("run --").arg(doubles::path("late_loader")).env("CUDA_VISIBLE_DEVICES", ""));
    assert_eq!(
        codes(ran.prints("/.cuda/generations/").prints("started with CUDA_VISIBLE_DEVICES")),
        "error:process-no-gpu"
    );
    let with_gpu = examine(
        world
            .command("run -- /bin/sh -c")
            .arg("exec \"$0\" 5< ../machine/dev/nvidia0")
            .arg(doubles::path("late_loader")),
    );
    assert_eq!(codes(&with_gpu), "");
    world.run("doctor --pid 4194305").exits(2).says("no process 4194305");
}

#[test]
fn a_process_with_no_gpu_is_told_only_what_is_known() {
    let world = World::with_gpu();
    world.write("../machine/dev/nvidiactl", "");
    let examine = |preload: &Path, redirection: &str, (name, value): (&str, &str)| {
        let mut shell = world.program("/bin/sh");
        shell.args(["-c", &format!("exec {redirection}; : > ready; read line")]).env("LD_PRELOAD", preload);
        let mut child = shell.stdin(Stdio::piped()).spawn().unwrap();
        wait_until(|| std::fs::remove_file(world.path("ready")).is_ok());
        let ran = world.run_with(name, value, &format!("doctor --json --pid {}", child.id()));
        child.kill().and_then(|()| child.wait()).unwrap();
        assert_eq!(codes(&ran), "error:process-no-gpu");
        ran
    };
    let (libcuda, cublas) = (doubles::path("driver/libcuda.so.1"), doubles::path("12.4/libcublas.so.12"));
    let healthy = ("DOUBLE_FAULT", "");
    examine(&libcuda, "", healthy).prints("hasn't asked for a GPU yet").prints("CUDA does start here");
    examine(&libcuda, "5< ../machine/dev/nvidiactl", healthy).prints("It has started the driver");
    examine(&libcuda, "", ("DOUBLE_FAULT", "cuInit=999")).prints("can't reach a GPU on this machine either");
    examine(&cublas, "", ("LD_LIBRARY_PATH", "")).prints("No NVIDIA driver is running").never("LD_LIBRARY_PATH");
}

/// A program, a library of its own, and two levels of CUDA, with search paths and copies strewn at random.
#[test]
fn the_loader_model_agrees_with_ldd() {
    const NAMES: [&str; 3] = ["libcublasLt.so.12", "libcublas.so.12", "libgpu.so"];
    let mut random = crate::support::packages::noise(4096).into_iter().map(usize::from);
    let mut pick = |count: usize| random.next().unwrap() % count;
    let (mut found, mut not_found) = (0, 0);
    for _ in 0..24 {
        let mut world = World::bare();
        let root = world.path("").display().to_string();
        let entries = [
            format!("{root}/a"),
            format!("{root}/b/"),
            "$ORIGIN/../c".to_owned(),
            "${ORIGIN}".to_owned(),
            "d".to_owned(),
            String::new(),
        ];
        let list = |pick: &mut dyn FnMut(usize) -> usize| {
            (0..=pick(3)).map(|_| &*entries[pick(entries.len())]).collect::<Vec<_>>().join(":")
        };
        let mut needs = String::new();
        for (index, name) in NAMES.into_iter().chain(["app"]).enumerate() {
            let tag = ["--enable-new-dtags", "--disable-new-dtags", "--disable-new-dtags"][pick(3)];
            let path = Some(list(&mut pick))
                .filter(|path| !path.is_empty() && pick(4) > 0)
                .map(|path| format!("-Wl,{tag},-rpath={path}"))
                .unwrap_or_default();
            let flags = format!("{needs} {path} -Wl,-rpath-link,../built");
            if index == NAMES.len() {
                world.compile("bin/app", "int main(void) { return 0; }", &flags);
                break;
            }
            let built = world.library(&format!("../built/{name}"), "", &flags);
            for folder in ["a", "b", "c", "d", "bin", "."].into_iter().filter(|_| pick(3) > 0) {
                world.write(&format!("{folder}/{name}"), std::fs::read(&built).unwrap());
            }
            needs = built.display().to_string();
        }
        if pick(3) > 0 {
            world.set("LD_LIBRARY_PATH", list(&mut pick));
        }
        // This is all that ldd does, and needs no bash.
        let traced = world.program(world.path("bin/app")).env("LD_TRACE_LOADED_OBJECTS", "1").ran();
        let report = world.run("doctor --json bin/app").json();
        let real = |path: &str| world.path(path).canonicalize().ok();
        for name in &NAMES[..2] {
            let line = traced.stdout.lines().map(str::trim).find(|line| line.starts_with(name));
            let expected = line.map(|line| real(line.rsplit(" => ").next().unwrap().split(" (").next().unwrap()));
            found += usize::from(matches!(expected, Some(Some(_))));
            not_found += usize::from(expected == Some(None));
            let sighting = report["libraries"].as_array().unwrap().iter().find(|library| library["name"] == *name);
            assert_eq!(
                sighting.map(|library| library["path"].as_str().and_then(real)),
                expected,
                "{}\n{report:#}",
                traced.stdout
            );
        }
    }
    // Where the loader never reaches a library, the two agree without comparing anything.
    assert!(found >= 5 && not_found >= 2, "the loader found {found} libraries and missed {not_found}");
}
