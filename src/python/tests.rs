use std::path::Path;

use itertools::Itertools;

use super::*;

const SITE: &str = "lib/python3.11/site-packages";

fn write(root: &Path, files: &[(&str, &str)]) {
    for (path, contents) in files {
        let path = root.join(path.replace("SITE", SITE));
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, contents).unwrap();
    }
}

fn environment(files: &[(&str, &str)]) -> (tempfile::TempDir, Environment) {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path(), files);
    let environment = Environment::at(folder.path()).unwrap();
    (folder, environment)
}

fn builds(files: &[(&str, &str)]) -> String {
    let describe = |build: Build| match build.built_for {
        BuiltFor::Cuda(cuda) => format!("{} {} cuda {cuda}", build.framework, build.package.version),
        other => format!("{} {} {other:?}", build.framework, build.package.version),
    };
    environment(files).1.builds().into_iter().map(describe).join("; ")
}

#[test]
fn the_root_the_interpreter_and_site_packages_name_one_environment() {
    let (folder, _) =
        environment(&[("pyvenv.cfg", "home = /usr/bin"), ("bin/python", ""), ("SITE/A_b-1.0.dist-info/RECORD", "")]);
    for path in ["", "bin/python", SITE] {
        let found = Environment::at(&folder.path().join(path)).unwrap();
        assert_eq!((found.root.as_path(), found.kind), (folder.path(), EnvironmentKind::Venv));
        assert_eq!(found.python().unwrap().to_string(), "3.11");
        assert_eq!(found.package("a-b").unwrap().version, "1.0");
    }
    assert!(Environment::at(&folder.path().join("bin")).is_none());
}

#[test]
fn a_venv_has_its_bases_packages_only_if_it_asks_for_them() {
    let (base, _) = environment(&[("SITE/jaxlib-0.5.0.dist-info/RECORD", "")]);
    for (setting, expected) in [("true", "jax 0.5.0 Cpu"), ("false", "")] {
        let config = format!("home = {}/bin\r\ninclude-system-site-packages = {setting}\r\n", base.path().display());
        assert_eq!(builds(&[("pyvenv.cfg", &config)]), expected);
    }
}

#[test]
fn each_framework_states_its_cuda_in_its_own_way() {
    let torch =
        |version_py| builds(&[("SITE/torch-2.6.0.dist-info/RECORD", ""), ("SITE/torch/version.py", version_py)]);
    assert_eq!(torch("debug = False\ncuda: Optional[str] = '12.4'\n"), "torch 2.6.0 cuda 12.4");
    assert_eq!(torch("cuda = None\n"), "torch 2.6.0 Cpu");
    assert_eq!(torch(""), "torch 2.6.0 Unknown");
    let wheels = [
        ("SITE/jaxlib-0.7.0.dist-info/RECORD", ""),
        ("SITE/jax_cuda13_plugin-0.7.0.dist-info/RECORD", ""),
        ("SITE/tensorflow-2.19.0.dist-info/RECORD", ""),
        ("SITE/tensorflow/python/platform/build_info.py", "[('cuda_version', '12.5.1'), ('is_cuda_build', True)]"),
        ("SITE/cupy_cuda11x-13.0.0.dist-info/RECORD", ""),
    ];
    assert_eq!(builds(&wheels), "jax 0.7.0 cuda 13; tensorflow 2.19.0 cuda 12.5; cupy 13.0.0 cuda 11");
    let conda = [
        ("conda-meta/jaxlib-0.7.0-cuda129_py311h0_200.json", "{}"),
        ("conda-meta/cupy-13.6.0-py311h0_0.json", r#"{"depends": ["cuda-version >=12,<13.0a0"]}"#),
    ];
    assert_eq!(builds(&conda), "jax 0.7.0 cuda 12; cupy 13.6.0 cuda 12");
}

#[test]
fn an_error_names_an_environment_outside_the_project_by_its_path() {
    let (_folder, found) = environment(&[
        ("SITE/torch-2.6.0.dist-info/RECORD", ""),
        ("SITE/torch/version.py", "cuda = '12.4'\n"),
        ("SITE/cupy_cuda11x-13.0.0.dist-info/RECORD", ""),
    ]);
    let error = found.own_cuda().facts.consumer("./venv", Some("../envs/venv".to_owned())).err().unwrap();
    assert!(error.message.starts_with("../envs/venv has torch"), "{}", error.message);
}

#[test]
fn torchs_gpu_list_is_read_from_its_library() {
    let (_folder, found) = environment(&[
        ("SITE/torch-2.6.0.dist-info/RECORD", ""),
        ("SITE/torch/lib/libtorch_python.so", "needs sm_80\0sm_70 sm_90a compute_90\0"),
    ]);
    let code = found.gpu_code(found.builds()[0].framework).unwrap();
    assert_eq!(
        code.iter().map(|build| (build.to_string(), build.ptx)).collect_vec(),
        [("sm_70".to_owned(), false), ("sm_90a".to_owned(), false), ("sm_90".to_owned(), true)]
    );
}

#[test]
fn tensorflows_newest_gpu_has_ptx_too() {
    let (_folder, found) = environment(&[
        ("SITE/tensorflow-2.22.1.dist-info/RECORD", ""),
        (
            "SITE/tensorflow/include/third_party/gpus/cuda/cuda_config.h",
            "#define TF_CUDA_COMPUTE_CAPABILITIES 60, 90\n",
        ),
    ]);
    let code = found.gpu_code(found.builds()[0].framework).unwrap();
    assert_eq!(
        code.iter().map(|it| (it.capability.number(), it.ptx)).collect_vec(),
        [(60, false), (90, false), (90, true)]
    );
}

#[test]
fn condas_packages_of_one_component_count_once_and_only_if_whole() {
    let (_folder, found) = environment(&[
        ("conda-meta/cuda-cudart-12.4.127-h0_0.json", r#"{"files": ["lib/libcudart.so.12"]}"#),
        ("conda-meta/cuda-cudart_linux-64-12.4.127-h0_0.json", r#"{"files": ["targets/x/lib/libcudart.so.12"]}"#),
        ("conda-meta/cuda-cupti-dev-12.4.127-h0_0.json", r#"{"files": ["lib/libnvperf_host.so"]}"#),
        ("conda-meta/cuda-crt-tools-12.4.131-h0_0.json", "{}"),
        ("conda-meta/cuda-nvcc-tools-12.4.131-h0_0.json", "{}"),
        ("conda-meta/cuda-nvvm-tools-12.4.131-h0_0.json", "{}"),
        ("lib/libcudart.so.12", ""),
        ("lib/libnvperf_host.so", ""),
        ("targets/x/lib/libcudart.so.12", ""),
    ]);
    let supplied = found.supplied().iter().map(|it| format!("{} {}", it.component, it.libraries.len())).join(", ");
    assert_eq!(supplied, "cudart 2, nvvm 0");
    assert!(found.own_cuda().folders.libraries.iter().exactly_one().unwrap().ends_with("targets/x/lib"));
}

#[test]
fn a_library_is_supplied_only_while_its_file_is_there() {
    let (_folder, found) = environment(&[
        ("SITE/nvidia_cublas_cu12-12.4.5.8.dist-info/RECORD", "nvidia/cublas/lib/libcublas.so.12,sha256=x,1\n"),
        ("SITE/nvidia/cublas/lib/libcublas.so.12", ""),
        ("SITE/nvidia_cudnn_cu12-9.1.0.70.dist-info/RECORD", "nvidia/cudnn/lib/libcudnn.so.9,,\n"),
        ("conda-meta/nccl-2.27.3.1-h0_0.json", r#"{"files": ["lib/libnccl.so.2"]}"#),
        ("lib/libnccl.so.2", ""),
    ]);
    let supplied = found.supplied().iter().map(|found| format!("{} {}", found.component, found.version)).join(", ");
    assert_eq!(supplied, "cublas 12.4.5.8, nccl 2.27.3.1");
}
