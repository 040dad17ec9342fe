use crate::support::{BINARY, Run, World};

const AWKWARD: &str = "it's \"my\" $HOME `id` $(id) * [a] \\ ! cuda";

fn check_shell(shell: &str, format: &str) {
    let mut world = World::new();
    world.set("CUDAPIN_PREFIX", AWKWARD).run("install --no-test --driver 550").ok();
    let load = format!("eval \"$(\"$0\" env --format {format})\"");
    let script = format!(
        "set -eu; {load}; {load}; printf '%s\\n' \"$CUDA_HOME\" \"$LD_LIBRARY_PATH\" \"${{CUDA_VISIBLE_DEVICES-unset}}\""
    );
    let (prefix, current) = (world.path(AWKWARD), world.path(AWKWARD).join("current").canonicalize().unwrap());
    let ours = format!("{}/lib:{}/lib", prefix.display(), current.display());
    for (before, rest) in [(None, ""), (Some(""), ""), (Some(":/a b::/opt/cuda/lib64/stubs:/c:"), ":/a b:/c")] {
        if let Some(before) = before {
            world.set("LD_LIBRARY_PATH", before);
        }
        let ran = world.program(shell).args(["-c", &script, BINARY]).ran();
        assert_eq!(ran.ok().stdout, format!("{}\n{ours}{rest}\nunset\n", prefix.display()));
        assert_eq!(world.run("env --format json").ok().json()["LD_LIBRARY_PATH"], format!("{ours}{rest}"));
    }
}

#[test]
fn a_posix_shell_loads_it_twice_from_an_awkward_path() {
    check_shell("/bin/sh", "bash");
}

#[test]
#[ignore = "needs bash and zsh"]
fn bash_and_zsh_load_it_twice_from_an_awkward_path() {
    check_shell("/bin/bash", "bash");
    check_shell("/bin/zsh", "zsh");
}

#[test]
fn a_saved_script_follows_an_upgrade() {
    let world = World::new();
    world.run(crate::support::INSTALL_OLD).ok();
    world.write("env.sh", world.run("env").stdout);
    world.run(crate::support::UPGRADE).ok();
    let mut shell = world.program("/bin/sh");
    shell
        .args(["-c", ". ./env.sh; \"$0\""])
        .arg(crate::support::doubles::path("late_loader"))
        .ran()
        .ok()
        .prints("loaded 12.4");
}

#[test]
fn files_of_settled_values() {
    let mut world = World::new();
    world.set("CUDAPIN_PREFIX", "it's $my cuda").run("install --no-test --driver 550 --gpu a100,t4").ok();
    let root = world.set("LD_LIBRARY_PATH", "/mine:/x/stubs").path("it's $my cuda").display().to_string();
    let dotenv = world.run("env --format dotenv");
    dotenv
        .ok()
        .prints(&format!("CUDA_HOME=\"{root}\"\n"))
        .prints("CUDAARCHS='75;80'\n")
        .prints(":/mine:/.singularity.d/libs\"")
        .never("stubs:");
    world.run("env --format github").ok().prints(&format!("CUDA_HOME={root}\n")).prints("CUDAARCHS=75;80\n");
    world.run("env --format renviron").ok().prints("dyn.load").never("\nCUDA=").never("\nLD_LIBRARY_PATH=");
    world.run("env --format renviron --torch-cuda").ok().prints("\nCUDA=12.4");
    world.run("env --format renviron --torch-cuda 12.6").ok().prints("\nCUDA=12.6");
    world.run("env --format renviron --torch-cuda 11.8").exits(2).says("--cuda 11");
}

#[test]
fn a_path_that_a_format_cant_express_is_refused() {
    let mut world = World::new();
    for (prefix, formats) in [
        ("a\nb", "csh dotenv github tcl lmod renviron cmake"),
        ("a\rb", "dotenv github tcl lmod renviron"),
        ("${a}", "dotenv renviron"),
        ("a'\"b", "dotenv renviron"),
    ] {
        world.set("CUDAPIN_PREFIX", prefix).run("install --no-test --driver 550").ok();
        for format in formats.split(' ') {
            assert_eq!(world.run(&format!("env --format {format}")).exits(2).says("can't express").stdout, "");
        }
    }
}

#[test]
fn a_tcl_file_that_lmod_would_misread_gets_a_warning() {
    let mut world = World::new();
    for prefix in ["caf\u{e9}", "a\tb"] {
        world.set("CUDAPIN_PREFIX", prefix).run("install --no-test --driver 550").ok();
        world.run("env --format tcl").ok().prints(prefix).says("use --format lmod");
        world.run("env --format lmod").ok().never("warning");
    }
}

#[test]
fn cargo_keeps_the_users_rustflags() {
    let world = World::new();
    world.run("install --no-test --driver 550").ok();
    world.write("Cargo.toml", "[package]\nname = 'flags'\nedition = '2024'\n[workspace]");
    world.write("src/lib.rs", "");
    let triple = format!("{}-unknown-linux-gnu", std::env::consts::ARCH);
    for (config, expected) in [
        ("[build]\nrustflags = ['--cfg', 'mine']".to_owned(), "--cfg mine -Clink-arg"),
        ("[build]\nrustflags = '--cfg text'".to_owned(), "--cfg text -Clink-arg"),
        (format!("[target.{triple}]\nrustflags = '--cfg own_text'"), "--cfg own_text -Clink-arg"),
        (
            format!("[build]\nrustflags = ['--cfg', 'unused']\n[target.{triple}]\nrustflags = ['--cfg', 'own']"),
            "--cfg own -Clink-arg",
        ),
    ] {
        world.write("../home/.cargo/config.toml", config);
        world.write(".cargo/config.toml", &world.run("env --format cargo").ok().stdout);
        let mut cargo = world.program(env!("CARGO"));
        cargo.args(["check", "--offline", "--verbose"]).env_remove("LD_PRELOAD");
        cargo.env("RUSTC", std::path::Path::new(env!("CARGO")).with_file_name("rustc"));
        cargo.ran().ok().says(expected).says("-rpath=").never("unused");
    }
}

#[test]
fn the_formats_for_build_tools_warn_of_an_nvcc_that_is_not_pinned() {
    let world = World::with_extras();
    world.run("install --no-test --driver 550 --with headers").ok();
    world.script("nvcc", "");
    for command in ["env --format cmake", "env --format cargo", "run -- nvcc"] {
        world.run(command).says("The prefix has no nvcc, so a build may use").says("bin/nvcc");
    }
    world.run("env --format bash").ok().never("has no nvcc");
}
