use crate::support::World;

/// A project whose build uses cuFFT always, and cuDNN on request.
fn project() -> World {
    let world = World::bare();
    world
        .write("Makefile", "LIBS = -lcufft\nifeq ($(USE_CUDNN), 1)\nLIBS += -lcudnn\nendif\nX := $(shell touch ran)\n");
    world.write("src/main.cu", "#include <curand_kernel.h>\n");
    world
}

/// The first command in backquotes, without the program's name.
fn advised(stderr: &str) -> &str {
    stderr.split("`cudapin ").nth(1).unwrap().split('`').next().unwrap()
}

#[test]
fn each_component_is_shown_with_the_file_that_asked() {
    let world = project();
    world
        .run("lock --driver 550 --for .")
        .ok()
        .prints("src/main.cu asks for curand (#include <curand_kernel.h>), nvcc (CUDA source)")
        .prints("Makefile asks for cufft (-lcufft), headers (-lcufft)")
        .prints("nvcc 12.4");
    assert!(!world.path("ran").exists());
    let lock = world.run("lock --for . --json").ok().json();
    let expected = serde_json::json!({"file": "Makefile", "component": "cufft", "how": "source", "names": ["-lcufft"]});
    assert_eq!(lock["for"][1], expected);
}

#[test]
fn a_conditional_add_on_is_mentioned_with_advice_that_works() {
    let world = project();
    let ran = world.run("lock --driver 550 --for . --with npp");
    ran.ok().says("only conditionally: cudnn (-lcudnn in Makefile)");
    assert!(!world.read("cudapin.lock").contains("cudnn"));
    world.run("lock --for . --without cudnn").ok().never("conditionally");
    world
        .run(&format!("{} --dry-run", advised(&ran.stderr)))
        .ok()
        .prints("cudnn 9")
        .prints("npp 12")
        .prints("cufft 11");
    world.run("lock --for . --with cudnn").ok().never("conditionally");
}

#[test]
fn the_lock_follows_the_source_and_serves_a_clone_of_any_name() {
    let world = project();
    world.run("init --driver 550 --for .").ok();
    world.run("lock").ok();
    for file in ["cudapin.yaml", "cudapin.lock"] {
        world.write(&format!("../clone/{file}"), world.read(file));
    }
    world.run("lock --check --project ../clone").ok().says("its needs are taken from the lock");
    for file in ["Makefile", "src/main.cu"] {
        world.write(&format!("../clone/{file}"), world.read(file));
    }
    world.run("lock --check --project ../clone").ok().never("taken from the lock");
    world.write("src/solve.cpp", "#include <cusolverDn.h>");
    world.run("lock --check").exits(1).says("for changed");
    world.run("lock").ok().prints("src/solve.cpp asks for cusolver");
}

#[test]
fn building_neither_outdates_the_lock_nor_holds_back_an_upgrade() {
    let world = project();
    world.run("lock --driver 550 --for .").ok();
    world.linked_to("app", &["libcublas.so.12"], &[]);
    world.run("lock --check --for .").ok();
    world.run("lock --upgrade --driver 580 --for .").ok().prints("CUDA 13.");
}

#[test]
fn programs_that_were_already_built_still_decide_the_major() {
    let world = project();
    world.write(".gitignore", "build/");
    world.linked_to("build/app", &["libcublas.so.12"], &[]);
    world.write("env/pyvenv.cfg", "");
    world.linked_to("env/lib/libold.so", &["libcublas.so.11"], &[]);
    world.run("lock --driver 580 --for .").ok().prints("build/app is linked to").prints("nvcc 12.9");
    std::fs::remove_file(world.path("build/app")).unwrap();
    world.run("lock --check --for .").ok();
    world.run("lock --upgrade --for .").ok().prints("CUDA 13.");
}

#[test]
fn only_a_folder_with_a_build_file_or_source_of_its_own_is_read_as_source() {
    for (folder, files) in [
        ("plain", &["deep/Makefile", "deep/k.cu"][..]),
        ("build", &["Makefile", "CMakeCache.txt", "k.cu"]),
        ("lib/site-packages/pkg", &["setup.py", "k.cu"]),
    ] {
        let world = World::bare();
        files.iter().for_each(|file| world.write(&format!("{folder}/{file}"), ""));
        let command = format!("lock --driver 580 --for {folder}");
        world.run(&command).exits(2).says("give the folder that has its top CMakeLists.txt");
        world.linked_to(&format!("{folder}/app"), &["libcublas.so.12"], &[]);
        world.run(&command).ok().prints("CUDA 12.9").never("nvcc");
    }
}

#[test]
fn a_tree_whose_source_has_no_cuda_is_a_folder_of_programs() {
    let world = World::bare();
    world.write("Makefile", "LIBS = -lm -lnvinfer");
    world.run("lock --driver 580 --for .").exits(2).says("--with").says("Makefile links to libnvinfer, which");
    world.linked_to("app", &["libcublas.so.12"], &[]);
    world.run("lock --driver 580 --for .").ok().prints("CUDA 12.9");
    assert!(world.read("cudapin.lock").contains("version: 1\n"));
}

#[test]
fn source_under_a_lock_made_from_programs_is_a_warning_until_upgrade() {
    for (config, flags) in [(Some("for: [.]"), ""), (None, "--for .")] {
        let world = World::bare();
        config.inspect(|config| world.write("cudapin.yaml", config));
        world.linked_to("app", &["libcublas.so.12"], &[]);
        world.run(&format!("lock --driver 580 {flags}")).ok();
        let before = world.read("cudapin.lock");
        assert!(before.contains("version: 1\n"));

        world.write("Makefile", "");
        world.write("k.cu", "");
        let ran = world.run(&format!("lock {flags}"));
        ran.ok().says("warning: Building the source needs nvcc (k.cu)");
        assert_eq!(world.read("cudapin.lock"), before);
        world.run(advised(&ran.stderr)).ok().prints("nvcc 12.9").never("This drops");
        world.run(&format!("lock --check {flags}")).ok().never("Building the source");
    }
}

#[test]
fn a_crate_that_loads_ptx_refuses_minor_compatibility() {
    let world = World::bare();
    world.write("Cargo.toml", "[dependencies]\nmodel = \"1\"");
    world.write("Cargo.lock", "[[package]]\nname = \"cudarc\"");
    world.run("lock --driver 535 --cuda 12.4 --for .").exits(1).says("error 222");
    world.run("lock --driver 550 --for .").ok().prints("Cargo.lock asks for cublas (crate cudarc)").never("nvcc");
}

#[test]
fn only_the_static_libraries_that_are_linked_are_locked() {
    let world = World::bare();
    let static_parts = || {
        let lock = world.read("cudapin.lock");
        ["cufft", "cublas", "curand"].map(|library| lock.contains(&format!("{library}-static")))
    };
    world.write("Makefile", "LIBS = -lcufft_static -lcurand");
    world.run("lock --driver 570 --for .").ok();
    assert_eq!(static_parts(), [true, false, false]);
    world.write("Makefile", "LIBS = -lcufft_static -lcurand_static");
    world.run("lock --for .").ok();
    assert_eq!(static_parts(), [true, false, true]);
    world.run("lock --with static").ok();
    assert_eq!(static_parts(), [true, true, true]);
}

#[test]
fn source_with_no_build_file_is_a_tree_unless_a_program_came_first() {
    let world = World::bare();
    world.write("main.cu", "#include <cufft.h>\n");
    let program = std::fs::read("/bin/true").unwrap();
    world.write("app", &program);
    world.run("lock --driver 550 --for .").exits(2).says("names no CUDA library");
    std::fs::remove_file(world.path("app")).unwrap();
    world.run("lock --driver 550 --for .").ok().prints("main.cu asks for cufft").prints("nvcc 12.4");
    world.write("app", &program);
    world.run("lock --check --for .").ok().never("taken from the lock");
}
