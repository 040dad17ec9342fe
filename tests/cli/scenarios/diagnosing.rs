//! The commands that examine a machine, a cluster, a prefix or a program.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use super::Transcript;
use super::padding::padded_double;
use crate::support::programs::{CALLS_CUDART, MAIN};
use crate::support::{BINARY, World, doubles, files_under};

fn installed() -> Transcript {
    let t = Transcript::gpu_node();
    t.world.run("install --no-test").ok();
    t
}

/// Builds a library as a toolkit has it: `libcudart.so.12.4.127`, with its soname as a symlink.
fn toolkit_library(world: &World, path: &str, source: &str) {
    let (folder, name) = path.rsplit_once('/').unwrap();
    let soname = name.split('.').take(3).collect::<Vec<_>>().join(".");
    world.compile(path, source, &format!("-shared -fPIC -Wl,-soname,{soname}"));
    std::os::unix::fs::symlink(name, world.path(folder).join(soname)).unwrap();
}

/// An assignment that puts these folders of the project on the library path, before the driver.
fn library_path(world: &World, folders: &[&str]) -> String {
    let folders = folders.iter().map(|folder| world.path(folder)).chain(["driver", "nvml"].map(doubles::path));
    format!("LD_LIBRARY_PATH='{}'", std::env::join_paths(folders).unwrap().display())
}

pub fn probe() -> Transcript {
    let mut t = Transcript::gpu_node();
    t.run_both("DOUBLE_GPUS='NVIDIA A100:80,Tesla T4:75' probe");
    t.run("probe -o -");
    t.run("probe -o node.yaml");
    t.show("node.yaml");
    t.run("probe --target node.yaml");
    t.run("DOUBLE_FAULT=cuInit=803 probe");
    t.run("DOUBLE_FAULT=cuInit=crash probe");
    t.run("CUDA_VISIBLE_DEVICES= probe");
    t.run(&format!("LD_LIBRARY_PATH='{}' probe", doubles::path("stub").display()));
    t.run_both("LD_LIBRARY_PATH= probe -o node.yaml");
    for report in [
        "name, driver_version\nTesla V100-SXM2-32GB, 535.183.01",
        "GPU 0: NVIDIA A100-SXM4-80GB (UUID: GPU-0)",
        "Failed to initialize NVML: Driver/library version mismatch",
        "hello",
    ] {
        t.write("report.txt", report);
        t.run_both("probe --target report.txt");
    }
    t
}

pub fn test() -> Transcript {
    let mut t = installed();
    t.run_both("test");
    t.run("DOUBLE_GPUS='NVIDIA A100:80,Tesla T4:75' test");
    t.run("DOUBLE_GPUS='A100:80:full,A100:80,A100:80:lost,GeForce GT 710:35' test");
    t.run_both("test --no-gpu");
    t.run_both("LD_LIBRARY_PATH= test");
    t.run("LD_LIBRARY_PATH= APPTAINER_CONTAINER=app.sif test");
    for name in files_under(&doubles::path("12.4")) {
        t.world.write(&format!("toolkit/lib64/{name}"), padded_double(&format!("12.4/{name}")));
    }
    t.run("test --prefix toolkit");
    t.world.run("install --no-test --without cublas").ok();
    t.comment("cuBLAS was left out.");
    t.run("test");
    t
}

pub fn test_failures() -> Transcript {
    let mut t = installed();
    t.run_both("DOUBLE_FAULT=cublasSgemm_v2=wrong test");
    for fault in [
        "cuLaunchKernel=crash",
        "cuInit=803",
        "cuInit=100",
        "cuModuleLoadData=222",
        "nvrtcCompileProgram=7",
        "cublasGetProperty=other",
    ] {
        t.run(&format!("DOUBLE_FAULT={fault} test"));
    }
    t.run("DOUBLE_DRIVER=470.57.02 DOUBLE_CUDA=11040 test");
    t.run_both("MACHINE_GLIBC=2.12 test");
    t.run_both("test --image app.sif");
    t.world.write("app.sif", "");
    t.comment("app.sif now exists.");
    t.run_both("test --image app.sif");
    t.comment("apptainer prints its arguments to stderr, then a report if $CODE is 0, and exits with $CODE.");
    t.world.write("report.json", &t.world.run("test --no-gpu --json").stdout);
    t.world.script("apptainer", "echo \"$@\" >&2; [ $CODE = 0 ] && /bin/cat report.json; exit $CODE");
    t.run_both("CODE=0 test --image app.sif --no-gpu");
    t.run("CODE=255 test --image app.sif --no-gpu");
    t
}

/// Runs the job here, as the node that is named after the partition.
const SRUN: &str = r#"while [ "$1" != /bin/sh ]; do
  case $1 in --partition=*) export SLURMD_NODENAME=${1#*=}1 ;; esac
  shift
done
case $SLURMD_NODENAME in
  old1) export DOUBLE_DRIVER=535.183.01 DOUBLE_CUDA=12020 DOUBLE_GPUS=V100:70 ;;
  sick1) export DOUBLE_FAULT=cuInit=803 ;;
  cpu1) export DOUBLE_GPUS= ;;
  shut1) echo 'srun: error: Invalid account' >&2; exit 1 ;;
esac
exec "$@""#;

pub fn add_slurm(world: &World) {
    let nodes = "new|new1|idle|gpu:a100:4|\nnew|new2|drained|gpu:h100:4|\nold|old1|idle|gpu:v100:4|\n\
                 sick|sick1|idle|gpu:a100:4|\ncpu|cpu1|idle|(null)|\nshut|shut1|idle|gpu:a100:4|";
    world.script("sinfo", &format!("echo '{nodes}'"));
    world.script("srun", SRUN);
}

pub fn slurm() -> Transcript {
    let mut t = Transcript::gpu_node();
    // Progress is reported only when a job takes two seconds to start, as it may on a busy machine.
    t.redact(r"(?m)^Waiting for .*\n", "");
    t.run_both("probe --slurm new");
    t.comment("Slurm now has the partitions new, old, sick, cpu and shut.");
    add_slurm(&t.world);
    t.run_both("probe --slurm");
    t.run_both("probe --slurm nwe");
    t.run_both("probe --slurm new,old");
    t.show("cluster.yaml");
    t.run("probe --slurm old,sick,shut");
    t.run("probe --slurm cpu,shut -o other.yaml");
    t.run_both("install --no-test --target cluster.yaml --quiet");
    t.run_both("test --slurm");
    t.run_both("test --slurm sick,shut");
    t.run("test --slurm cpu");
    t
}

pub fn doctor_machine() -> Transcript {
    let mut t = Transcript::gpu_node();
    t.run_both("doctor");
    t.run_both("LD_LIBRARY_PATH= doctor");
    t.run("LD_LIBRARY_PATH= doctor --require-gpu");
    for variables in [
        "DOUBLE_FAULT=cuInit=803",
        "DOUBLE_FAULT=cuInit=999",
        "DOUBLE_FAULT=cuInit=crash",
        "DOUBLE_DRIVER=440.33.01 DOUBLE_CUDA=10020",
        "CUDA_VISIBLE_DEVICES= CUDA_HOME=/nowhere",
        "DOUBLE_GPUS= SLURM_JOB_ID=7",
        "DOUBLE_GPUS=",
    ] {
        t.run(&format!("{variables} doctor"));
    }
    t.world.write("stubs/libcuda.so", padded_double("stub/libcuda.so.1"));
    t.world.write("compat/libcuda.so.1", padded_double("forward/libcuda.so.1"));
    for path in ["stubs/libcublas.so.12.4.5.8", "a/libcudart.so.12.2.140", "b/libcudart.so.12.4.127"] {
        toolkit_library(&t.world, path, "");
    }
    toolkit_library(&t.world, "b/libcublas.so.12.4.5.8", "");
    toolkit_library(&t.world, "c/libcudart.so.13.0.96", "");
    toolkit_library(&t.world, "d/libnvrtc.so.12.8.93", "const char *name = \"libnvrtc-builtins.so.12.8\";");
    for folders in [&["stubs"][..], &["a", "b"], &["c"], &["d"]] {
        t.run(&format!("{} doctor", library_path(&t.world, folders)));
    }
    let newer = "DOUBLE_DRIVER=580.65.06 DOUBLE_CUDA=13000";
    t.run(&format!("{newer} {} doctor", library_path(&t.world, &["compat"])));
    t.run(&format!("{newer} DOUBLE_GPUS=V100:70 {} doctor", library_path(&t.world, &["c"])));
    t.write("../machine/sys/module/nvidia/version", "550.54.15");
    t.run("LD_LIBRARY_PATH= doctor");
    t.run("LD_LIBRARY_PATH= APPTAINER_CONTAINER=app.sif doctor");
    t.world.write("../machine/.singularity.d/libs/libcuda.so.1", padded_double("driver/libcuda.so.1"));
    t.comment("The driver is in /.singularity.d/libs.");
    t.run("LD_LIBRARY_PATH= doctor");
    t
}

pub fn doctor_prefix() -> Transcript {
    let mut t = Transcript::gpu_node();
    t.world.run("lock").ok();
    t.comment("Locked, and not yet installed.");
    t.run("doctor");
    t.world.run("install --no-test").ok();
    t.comment("Installed.");
    t.run_both("doctor");
    t.run(&format!("run -- '{BINARY}' doctor"));
    t.run("DOUBLE_DRIVER=535.183.01 DOUBLE_CUDA=12020 doctor");
    t.world.gcc("g++", "13.2.0");
    for (release, variables) in [("12.1", "MACHINE_GLIBC=2.41 "), ("12.8", "DOUBLE_GPUS=K80:37 ")] {
        t.comment(&format!("nvcc {release} and GCC 13.2.0 are on PATH."));
        t.world.script("nvcc", &format!("echo 'Cuda compilation tools, release {release}, V{release}.1'"));
        t.run(&format!("{variables}doctor"));
    }
    t.comment("nvcc is broken, and the lock has moved to CUDA 12.2.");
    t.world.script("nvcc", "exit 1");
    t.world.run("lock --cuda 12.2").ok();
    t.remove(".cuda/lib/libcublas.so.12");
    t.run("doctor");
    t.remove("../bin/nvcc");
    t.write("cudapin.yaml", "cuda: [");
    t.run("doctor");
    t
}

pub fn doctor_program() -> Transcript {
    let mut t = installed();
    let with_prefix = library_path(&t.world, &[".cuda/lib"]);
    t.world.library("lib/libgpu.so", CALLS_CUDART, "-L.cuda/lib -lcudart");
    t.world.compile("app", MAIN, "-Llib -lgpu -Wl,--enable-new-dtags,-rpath,$ORIGIN/lib,-rpath-link,.cuda/lib");
    t.run_both(&format!("{with_prefix} doctor app"));
    t.run_both("doctor app");
    t.world.linked_to("eleven", &["libcublas.so.11"], &["libnccl.so.2"]);
    t.run(&format!("{with_prefix} doctor eleven"));
    toolkit_library(&t.world, "new/libcudart.so.12.9.79", "int cudaNewThing(void) { return 0; }");
    t.world.compile(
        "newer",
        "int cudaNewThing(void); int main(void) { return cudaNewThing(); }",
        "new/libcudart.so.12",
    );
    t.run(&format!("{with_prefix} doctor newer"));
    t.world.compile("future", &format!("{MAIN} const char *driver = \"libcuda.so.1\";"), &t.world.libm("2.98"));
    t.run("doctor future");

    // A fatbin with one cubin, for sm_60.
    let fatbin = "__attribute__((section(\".nv_fatbin\"), aligned(8))) const unsigned code[] = {0xBA55ED50, 0x100001, \
                  56, 0, 2, 48, 8, 0, 0, 0, 0x80004, 60, 0, 0, 0, 0, 0x7865742e, 0x2e74};";
    t.world.compile("pascal", &format!("{fatbin} const char *driver = \"libcuda.so.1\"; int main(void) {{}}"), "");
    t.run("doctor pascal --gpu p100");
    t.world.linked_to("cpu", &[], &[]);
    t.run("doctor cpu");
    t.run_both("doctor cudapin.lock");
    t.run_both("doctor absent");

    let site = "venv/lib/python3.11/site-packages";
    let library = "nvidia/cuda_runtime/lib/libcudart.so.12";
    t.world.library(&format!("{site}/{library}"), "", "");
    t.write(&format!("{site}/nvidia_cuda_runtime_cu12-12.6.77.dist-info/RECORD"), &format!("{library},,"));
    t.run("doctor venv");
    t.run(&format!("{with_prefix} doctor venv"));
    t.run("VIRTUAL_ENV=venv run -- /bin/sh -c :");
    t
}

pub fn doctor_process() -> Transcript {
    let mut t = installed();
    t.world.write("../machine/dev/nvidia0", "");
    t.world.script("copy", &format!("/bin/cp '{}' app", doubles::path("late_loader").display()));
    t.world.run("run -- copy").ok();
    for script in ["exec ./app", "CUDA_VISIBLE_DEVICES= exec ./app", "exec ./app 5< ../machine/dev/nvidia0"] {
        t.comment(&format!("The process was started under `cudapin run` with: {script}"));
        let mut child = t.world.command("run -- /bin/sh -c").arg(script).stdin(Stdio::piped()).spawn().unwrap();
        // It prints a line once it has loaded NVRTC.
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        t.redact(&format!(r"(--pid |Process |/proc/){}\b", child.id()), "${1}[PID]");
        t.run_both(&format!("doctor --pid {}", child.id()));
        child.kill().and_then(|()| child.wait()).unwrap();
    }
    // One more than the largest that Linux allows.
    t.run_both("doctor --pid 4194305");
    t
}
