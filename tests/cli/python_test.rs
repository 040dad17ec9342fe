//! What `test --python` does around the interpreter, which is a shell script here. `real_python_test.rs` has the rest.

use crate::support::{INSTALL, World};

#[test]
fn an_interpreter_that_is_absent_or_broken_is_an_input_error() {
    let world = World::bare();
    world.run("test --python absent").exits(2).says("there is no program absent");
    world.run("test --python absent --slurm gpu").exits(2).says("there is no program absent");
    world.run("test --framework torch").exits(2).says("needs a Python");
    world.run("test --python python --framework troch").exits(2).says("did you mean `torch`");

    world.write(".venv/pyvenv.cfg", "home = /gone/bin");
    std::fs::create_dir(world.path(".venv/bin")).unwrap();
    std::os::unix::fs::symlink("/gone/bin/python3", world.path(".venv/bin/python")).unwrap();
    world.run("test --python .venv").exits(2).says("leads to a Python that isn't on this machine");

    world.script("python", "echo 'libpython3.11.so: cannot open shared object file' >&2; exit 127");
    world.run("test --python python").exits(2).says("status 127").says("libpython3.11.so");
    // Success with no report is no pass.
    world.script("python", "exit 0");
    world.run("test --python python").exits(2).says("didn't run the test");
}

/// It lists torch, and then prints two variables and exits as if all were well.
const QUITTER: &str = r#"case $3 in
*List*) printf '\036cudapin {"Installed": [{"name": "torch", "is_meant_for_gpus": true}]}\n' ;;
*) echo "home=$CUDA_HOME; tf32=$NVIDIA_TF32_OVERRIDE" >&2 ;;
esac"#;

#[test]
fn python_starts_with_the_prefix_only_if_there_is_one() {
    let world = World::new();
    world.script("python", QUITTER);
    world.run("test --python python").exits(1).says("failed at load").says("home=; tf32=0").never("isn't installed");
    world.run_with("TMPDIR", "/dev/null/unmounted", "test --python python").exits(1).says("home=; tf32=0");
    world.run("test --python python --prefix absent").exits(1).says("no CUDA is installed");
    world.run("lock --driver 550").ok();
    world.run("test --python python").exits(1).says("isn't installed").says("Run `cudapin install`").says("home=;");
    world.run(INSTALL).ok();
    let home = format!("home={};", world.path(".cuda").display());
    world.run("test --python python").exits(1).says("with the CUDA in .cuda").says(&home);
}
