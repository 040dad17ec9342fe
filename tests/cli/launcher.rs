//! `bin/nvcc`, which adds the lock's GPUs. The double of nvcc prints its arguments for `-dryrun`.

use crate::support::{Run, World};

const ALL: &str = "-gencode=arch=compute_60,code=[sm_60,compute_60] -gencode=arch=compute_80,code=[sm_80,compute_80]";

/// NPP stands for the parts that 0.1.0 didn't know.
fn installed() -> World {
    let mut world = World::with_extras();
    world.gcc("g++", "12.2.0");
    let path = format!("{}:/usr/bin:/bin", world.outside("bin").display());
    world.set("PATH", path).run("install --no-test --driver 550 --gpu a100,p100 --with nvcc,npp").ok();
    world
}

/// The flags that come before the user's `arguments`.
#[track_caller]
fn added(world: &World, variables: &str, arguments: &str) -> String {
    let ran = world.run(&format!("run -- env {variables} nvcc -dryrun {arguments}"));
    ran.ok().stdout.strip_suffix(&format!("-dryrun {arguments}\n")).unwrap().trim_end().to_owned()
}

#[test]
fn the_locks_gpus_are_added_unless_the_command_names_some() {
    let world = installed();
    world.write("includes.rsp", "-I\"a b\"");
    world.write("gpus.rsp", "-O2\n\"-arch=sm_90\"");
    for (arguments, expected) in [
        ("k.cu", ALL),
        ("-c * -Xptxas -arch=sm_90 -Xcompiler -ptx", ALL),
        ("--device-link k.o -optf includes.rsp", ALL),
        ("-dlto k.o", ALL),
        ("-ptx k.cu", "-arch=sm_60"),
        ("-Xcompiler=-O2 --cubin k.cu", "-arch=sm_60"),
        ("-dlto -dc -x cu k.cpp", "-arch=sm_60"),
        ("-arch sm_90 k.cu", ""),
        ("-ptx k.cu --gpu-architecture=native", ""),
        ("-gencode=arch=compute_90,code=sm_90 k.cu", ""),
        ("--options-file includes.rsp,gpus.rsp k.cu", ""),
        ("--options-file=gpus.rsp k.cu", ""),
        ("--list-gpu-arch", ""),
    ] {
        assert_eq!(added(&world, "", arguments), expected, "{arguments}");
    }
    world.run("run -- nvcc -dryrun -dlto k.cu").ok().says("builds only for sm_60");
    world.run("run -- nvcc -dryrun -dlto -dc k.cu").ok().never("only for");
    world.run("test --no-gpu").ok().prints("a program with nvcc for sm_60 and sm_80");
    world.run("verify").ok();
}

#[test]
fn variables_can_name_other_gpus() {
    let world = installed();
    for (variables, arguments, expected) in [
        ("NVCC_APPEND_FLAGS=-arch=sm_90", "k.cu", ""),
        ("CUDAARCHS=native", "k.cu", "-arch=native"),
        ("CUDAARCHS=OFF", "k.cu", ""),
        ("CUDAARCHS=100;90a-real", "-ptx k.cu", "-arch=sm_90a"),
        (
            "CUDAARCHS=90a-real;80-virtual",
            "k.cu",
            "-gencode=arch=compute_90a,code=sm_90a -gencode=arch=compute_80,code=compute_80",
        ),
    ] {
        assert_eq!(added(&world, variables, arguments), expected, "{variables}");
    }
}

#[test]
fn a_lock_with_other_gpus_shares_the_generation() {
    let world = installed();
    let generation = || std::fs::read_link(world.path(".cuda/current")).unwrap();
    let before = generation();
    world.run("install --no-test --gpu h100").ok();
    assert_eq!((generation(), added(&world, "", "-cubin k.cu")), (before, "-arch=sm_90".to_owned()));
}

#[test]
fn outside_the_environment_it_says_why_not() {
    let world = installed();
    std::os::unix::fs::symlink(world.path(".cuda/bin/nvcc"), world.path("link")).unwrap();
    world.program(world.path("link")).args(["-dryrun", "k.cu"]).ran().ok().says("nvcc's default GPU").never("-gencode");
    world.program(world.path("link")).args(["-dryrun", "k.cu", "-arch=sm_80"]).ran().ok().never("default");
    world.run("run -- env -u CUDAARCHS nvcc -dryrun k.cu").ok().never("default");
}

#[test]
fn a_lock_of_format_1_keeps_nvidias_nvcc_and_says_so() {
    let world = World::with_extras();
    world.run("install --no-test --driver 550 --gpu a100 --with nvcc").ok();
    assert!(world.read("cudapin.lock").contains("\nversion: 1\n"));
    assert!(
        !world.path(".cuda/bin/nvcc.real").exists() && !world.path(".cuda/include/curand_mtgp32_kernel.h").exists()
    );
    world.run("run -- nvcc -dryrun k.cu").ok().says("run `cudapin install --upgrade`").never("-gencode");
    world.run("run -- nvcc -dryrun k.cu -arch=sm_80").ok().never("--upgrade");
}

#[test]
fn another_toolkits_nvcc_is_told_the_flags_that_it_lacks() {
    let world = installed();
    world.program("cp").args(["-rL", ".cuda/current", "site"]).ran().ok();
    std::fs::rename(world.path("site/bin/nvcc.real"), world.path("site/bin/nvcc")).unwrap();
    let ran = world.run("run --prefix site -- nvcc -dryrun k.cu");
    ran.ok().says("add -gencode=arch=compute_60,code=sm_60 -gencode=arch=compute_80,code=sm_80");
}

#[test]
fn clang_is_told_the_flags_that_it_lacks() {
    let world = installed();
    world.script("clang++-19", "");
    world.run("run -- clang++-19 k.cu").ok().says("add --offload-arch=sm_60 --offload-arch=sm_80");
    world.run("run -- clang++-19 k.cu --offload-arch=sm_80").ok().never("warning");
    world.run("run -- clang++-19 main.cpp").ok().never("warning");
    world.script("clang-format", "");
    world.run("run -- clang-format k.cu").ok().never("warning");
}
