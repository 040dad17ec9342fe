//! The environment in real shells, module systems, Jupyter and R, from a prefix with an awkward path.

use std::process::Command;

use crate::forward::{INSTALL_FORWARD, on_driver};
use crate::real_builds::{install, programs, real_world};
use crate::support::{BINARY, Run, World, doubles};

const PREFIX: &str = "it's $my cuda";
const SHOW: &str = "printenv CUDA_HOME; printenv LD_LIBRARY_PATH";
const LMOD: &str = "module() { eval \"$(/usr/share/lmod/lmod/libexec/lmod bash \"$@\")\"; }";

/// For each tool: its shell, the format, where the file goes, and the commands that load and unload it.
pub fn tools() -> Vec<[String; 5]> {
    let modules = programs("environment-modules")
        .join("usr/lib")
        .join(format!("{}-linux-gnu/modulecmd.tcl", std::env::consts::ARCH));
    let modules = format!("module() {{ eval \"$(tclsh {} bash \"$@\")\"; }}", modules.display());
    let [by_lmod, by_modules] = [LMOD, &modules].map(|define| format!("{define}; module load cuda/1"));
    let tools = [
        ["bash", "bash", "env", ". ./env", ""],
        ["zsh", "zsh", "env", ". ./env", ""],
        ["fish", "fish", "env", "cat env | source", ""],
        ["tcsh", "csh", "env", "eval \"`cat env`\"", ""],
        ["tcsh", "csh", "env", "source env", ""],
        ["bash", "lmod", "modules/cuda/1.lua", &by_lmod, "module unload cuda"],
        ["bash", "tcl", "modules/cuda/1", &by_lmod, "module unload cuda"],
        ["bash", "tcl", "modules/cuda/1", &by_modules, "module unload cuda"],
    ];
    tools.map(|tool| tool.map(str::to_owned)).into()
}

pub fn in_shell(world: &World, [shell, format, file, ..]: &[String; 5], script: &str) -> Command {
    let _ = std::fs::remove_dir_all(world.path("modules"));
    world.write(file, &world.run(&format!("env --format {format}")).ok().stdout);
    let mut command = world.program(format!("/usr/bin/{shell}"));
    command.args(["-c", script]).env("MODULEPATH", world.path("modules")).env("LMOD_IGNORE_CACHE", "1");
    command
}

#[test]
#[ignore = "needs real conda-forge packages, zsh, fish, tcsh, Lmod and Environment Modules"]
fn each_tool_loads_it_twice_and_runs_real_nvrtc() {
    let mut world = real_world();
    install(world.set("CUDAPIN_PREFIX", PREFIX), "--driver 550 --gpu a100,t4 --with headers");
    let (root, generation) = (world.path(PREFIX), world.path(PREFIX).join("current").canonicalize().unwrap());
    let ours = format!("{0}\n{0}/lib:{1}/lib", root.display(), generation.display());
    for tool @ [_, format, _, load, unload] in &tools() {
        let script = format!("{load}; {load}; {SHOW}; {}", doubles::path("late_loader").display());
        let ran = in_shell(&world, tool, &script).ran();
        assert_eq!(
            ran.ok().stdout,
            format!("{ours}\nloaded 12.4\ncompiled with result 0\n"),
            "{tool:?}: {}",
            ran.stderr
        );

        let sorted = "printenv | grep -E '^(CUDA|LD|LIBRARY|PKG)' | sort";
        let before = [("LD_LIBRARY_PATH", "/a b:/c"), ("CUDA_HOME", "/earlier"), ("LDFLAGS", "-s")];
        let run = |script: String| in_shell(&world, tool, &script).envs(before).ran().ok().stdout.clone();
        let once = run(format!("{load}; {sorted}"));
        assert!(
            once.contains("/lib:/a b:/c\n") && once.contains("CUDAARCHS=75;80\n") && once.contains("LDFLAGS=-s"),
            "{format}: {once}"
        );
        assert_eq!(run(format!("{load}; {load}; {sorted}")), once, "{tool:?}");
        if !unload.is_empty() {
            // With a Tcl file, Lmod unsets a variable and can't put its earlier value back.
            let lost = if format == "tcl" && load.contains("lmod") { "CUDA_HOME=/earlier\n" } else { "none" };
            assert_eq!(
                run(format!("{load}; {load}; {unload}; {sorted}")),
                run(sorted.to_owned()).replace(lost, ""),
                "{tool:?}"
            );
        }
    }
}

#[test]
#[ignore = "needs zsh, fish, tcsh, Lmod and Environment Modules"]
fn each_tool_chooses_the_forward_driver_as_it_loads() {
    let mut world = World::with_extras();
    // Lmod runs a Tcl file with no library path, and so without the doubles.
    world.script("nvidia-smi", "echo \"Driver Version: $DOUBLE_DRIVER\"");
    let path = format!("{}:/usr/bin:/bin", world.outside("bin").display());
    world.set("PATH", path).set("CUDAPIN_PREFIX", PREFIX).run(INSTALL_FORWARD).ok();
    for (driver, cuda, times) in [("535.183.01", "12020", 1), ("580.65.06", "13000", 0)] {
        on_driver(&mut world, driver, cuda);
        for tool @ [.., load, unload] in &tools() {
            let ran = in_shell(&world, tool, &format!("{load}; {load}; {SHOW}; {unload}\n{SHOW}")).ran();
            let expected = if unload.is_empty() { 2 * times } else { times };
            assert_eq!(ran.stdout.matches("cuda/compat:").count(), expected, "{tool:?}: {ran:?}");
        }
    }
}

#[test]
#[ignore = "needs zsh, fish, tcsh, Lmod and Environment Modules"]
fn each_tool_appends_the_drivers_folder_once() {
    let mut world = World::new();
    crate::driver_folders::put_driver_in(&world, "/run/opengl-driver/lib");
    world.set("PATH", "/usr/bin:/bin").set("LD_LIBRARY_PATH", "/a").run("install --no-test").ok();
    for tool @ [.., load, _] in &tools() {
        let ran = in_shell(&world, tool, &format!("{load}; {load}; {SHOW}")).ran();
        assert!(ran.ok().stdout.ends_with("/lib:/a:/run/opengl-driver/lib\n"), "{tool:?}: {ran:?}");
    }
}

#[test]
#[ignore = "needs Lmod and Environment Modules"]
fn a_modulefile_names_another_toolkit_and_never_joins_another_projects() {
    let mut world = World::with_extras();
    world.write("site/cuda_runtime.h", "");
    let site = world.path("site");
    world.set("PATH", "/usr/bin:/bin").run("install --no-test --driver 550 --with headers").ok();
    world.run("install --no-test --prefix second").ok();
    for tool @ [_, format, file, load, _] in tools().iter().filter(|[.., unload]| !unload.is_empty()) {
        let ran = in_shell(&world, tool, load).env("CPATH", &site).ran();
        ran.ok().says(&format!("{},", site.display())).says("Unload");

        let mut both = in_shell(&world, tool, &format!("{load}; module load other/1; printenv CPATH"));
        let second = world.run(&format!("env --prefix second --format {format}"));
        world.write(&file.replace("cuda", "other"), &second.ok().stdout);
        let ran = both.ran();
        assert_eq!(ran.never("CPATH,").stdout.matches("/include").count(), 1, "{tool:?}: {ran:?}");
    }
}

#[test]
#[ignore = "needs real conda-forge packages, Jupyter and python-dotenv"]
fn a_jupyter_kernel_loads_our_libraries() {
    let mut world = real_world();
    install(world.set("CUDAPIN_PREFIX", PREFIX), "--driver 550");
    let python = programs("python/bin/python");
    world.command("kernel --name gpu --python").arg(&python).ran().ok().never("warning");
    let cell = format!(
        "import ctypes, os, subprocess; ctypes.CDLL('libnvrtc.so.12'); \
         print(subprocess.run(['{BINARY}', 'doctor', '--pid', str(os.getpid())], capture_output=True, text=True).stdout)"
    );
    let client = "import sys; from jupyter_client.manager import run_kernel\n\
                  with run_kernel(kernel_name='gpu') as kernel: kernel.execute_interactive(sys.argv[1], timeout=60)";
    let ran = world.unset("CUDAPIN_PREFIX").program(&python).args(["-c", client, &cell]).current_dir("/").ran();
    ran.ok().prints(&format!("{PREFIX}/generations/")).prints("libnvrtc.so.12.4").prints("error[process-no-gpu]");

    world.write(".env", &world.run_with("CUDAPIN_PREFIX", PREFIX, "env --format dotenv").ok().stdout);
    let read =
        world.program(&python).args(["-c", "import dotenv; print(dotenv.dotenv_values('.env')['CUDA_HOME'])"]).ran();
    assert_eq!(read.ok().stdout.trim_end(), world.path(PREFIX).to_str().unwrap());
}

#[test]
#[ignore = "needs Jupyter"]
fn jupyters_own_python3_kernel_starts_when_wrapped() {
    let mut world = World::new();
    world.run(crate::support::INSTALL).ok();
    world.unset("LD_PRELOAD").set("JUPYTER_PATH", programs("python/share/jupyter"));
    world.run("kernel --wrap python3 --name gpu").ok();
    let client = "from jupyter_client.manager import run_kernel\n\
                  with run_kernel(kernel_name='gpu') as kernel: \
                  kernel.execute_interactive('import os; print(os.environ[\"CUDA_HOME\"])', timeout=60)";
    world.program(programs("python/bin/python")).args(["-c", client]).ran().ok().prints("project/.cuda");
}

#[test]
#[ignore = "needs real conda-forge packages and R"]
fn r_finds_the_libraries_in_the_two_ways_that_the_file_gives() {
    let mut world = real_world();
    install(world.set("CUDAPIN_PREFIX", PREFIX), "--driver 550");
    let file = world.run("env --format renviron --torch-cuda").ok().stdout.clone();
    world.write(".Renviron", &file);
    world.library(
        "extension.so",
        "",
        &format!("{0}/libcudart.so.12 {0}/libnvrtc.so.12", doubles::path("12.4").display()),
    );
    let script = [
        "-e",
        "dyn.load('extension.so'); cat(Sys.getenv('CUDA'), grep('libcudart', readLines('/proc/self/maps'), value = TRUE))",
    ];
    world.command("run -- Rscript").args(script).ran().ok().prints(PREFIX);
    world.program("Rscript").args(script).ran().exits(1).says("libcudart.so.12");
    world.write(".Rprofile", format!("{}\n", file.lines().nth(1).unwrap().trim_start_matches("# ")));
    world.program("Rscript").args(script).ran().ok().prints("12.4 ").prints(PREFIX);
}
