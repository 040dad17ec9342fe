//! `test --python` on the real frameworks other than torch, as far as it goes with no GPU.

use crate::real_builds::{install, programs, real_world};
use crate::real_python_test::venv_with_doubles;
use crate::support::{Ran, Run, World};

fn test(world: &World, venv: &str) -> Ran {
    world.command("test --python").arg(programs(venv)).ran()
}

#[test]
#[ignore = "needs real JAX and real packages"]
fn jax_fails_without_its_libraries_and_then_gets_the_digits_right_on_the_cpu() {
    let world = real_world();
    test(&world, "jax").exits(1).says("at load: jax can't load cuda_runtime, cudnn");
    install(&world, &format!("--driver 580 --for {}", programs("jax").display()));
    test(&world, "jax").exits(3).prints("On the CPU, 20 of 20 digits right").prints("/.cuda/generations/");
}

#[test]
#[ignore = "needs real TensorFlow"]
fn tensorflow_gets_the_digits_right_on_the_cpu_and_fails_on_a_gpu_that_it_cant_use() {
    let mut world = World::bare();
    test(&world, "tensorflow").exits(3).prints("On the CPU, 20 of 20 digits right");
    world.add_driver();
    test(&world, "tensorflow").exits(1).says("at driver").says("tensorflow can't use CUDA");
}

#[test]
#[ignore = "needs real CuPy, numba and packages"]
fn cupy_and_numba_compile_a_kernel_once_cuda_is_there() {
    for venv in ["cupy", "numba"] {
        let world = real_world();
        test(&world, venv).exits(1).says("at load").says("cudapin doctor");
        install(&world, &format!("--driver 550 --gpu a100 --for {}", programs(venv).display()));
        test(&world, venv).exits(3).prints("compile    passed   built a kernel for compute_");
    }
}

#[test]
#[ignore = "needs real ONNX Runtime and real packages"]
fn onnxruntime_names_the_library_that_its_provider_lacks() {
    let mut world = real_world();
    venv_with_doubles(&world, &[]);
    world.set("PYTHONPATH", programs("onnxruntime-gpu"));
    world.run("test --python .venv").exits(1).says("for want of libcublasLt.so.13");
    install(&world, "--driver 580 --cuda 13 --with curand");
    world.run("test --python .venv").exits(3).prints("loads only with a driver");
    // The provider now loads, and then can't use the double's GPU.
    world.add_driver();
    let ran = world.run_with("DOUBLE_CUDA", "13000", "test --python .venv");
    ran.exits(1).never("Test partial");
}
