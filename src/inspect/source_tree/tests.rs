use super::*;

/// The components that a tree of these files asks for. An optional one ends in `?`.
fn needs(files: &[(&str, impl AsRef<[u8]>)]) -> String {
    let root = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = root.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    let found = SourceNeeds::of(&Process::default(), root.path()).unwrap();
    let required = found.required.iter().map(|it| it.need.component.to_string());
    let optional = found.optional.iter().map(|it| format!("{}?", it.need.component));
    required.chain(optional).sorted().join(" ")
}

#[track_caller]
fn check(file: &str, cases: &[(&str, &str)]) {
    for (text, expected) in cases {
        assert_eq!(needs(&[(file, text)]), *expected, "{text}");
    }
}

#[test]
fn includes() {
    check(
        "a.cpp",
        &[
            ("#include <stdio.h>\n#include <cudapin.h>", ""),
            ("\u{feff}#include <cuda_runtime.h>", "headers"),
            ("  #  include \"cufft.h\" // FFT\r\n#include<thrust/sort.h>", "cufft headers"),
            ("#include <nvml.h>\n#include <nvtx3/nvToolsExt.h>", "headers"),
            ("#include <cusparseLt.h>", "cusparselt headers"),
            ("#include <nppi_filtering_functions.h>\n#include <nvvm.h>", "headers npp nvvm"),
            ("// #include <cufft.h>\n/*\n#include <curand.h>\n*/", ""),
            ("auto glob = \"data/*\";\n#include <curand_kernel.h>", "curand headers"),
        ],
    );
    assert_eq!(needs(&[("k.cu", "")]), "nvcc");
    assert_eq!(needs(&[("a.c", "#include \"nccl.h\""), ("include/nccl.h", "")]), "");
}

#[test]
fn preprocessor_conditions() {
    for (opening, expected) in [
        ("#ifdef USE_CUDNN", "cudnn? headers"),
        ("#ifndef NO_CUDNN", "cudnn? headers"),
        ("#if __has_include(<cudnn.h>)", "cudnn? headers"),
        ("#if defined(USE_CUDA) && \\\n defined(FAST)", "cudnn? headers"),
        ("#ifdef NO_CUDA", "cudnn? headers"),
        ("#ifndef NET_H\n#define NET_H", "cudnn headers"),
        ("#if !defined(NET_H)\n#define NET_H 1", "cudnn headers"),
        ("#ifdef USE_CUDA", "cudnn headers"),
        ("#if defined(_WIN32) || (defined(__linux__) && !defined(__APPLE__))", "cudnn headers"),
        ("#ifdef _WIN32\n#else", "cudnn headers"),
        ("#if A\n#if B\n#endif\n#endif\n#if 1", "cudnn headers"),
        ("#if 0", ""),
        ("#ifdef __linux__\n#elif B", ""),
    ] {
        assert_eq!(needs(&[("a.h", &format!("{opening}\n#include <cudnn.h>\n#endif"))]), expected, "{opening}");
    }
    // Only large components are left out.
    assert_eq!(needs(&[("a.h", "#ifdef FFT\n#include <cufft.h>\n#endif")]), "cufft headers");
    let deep = format!("#endif\n#else\n#if {}\n#include <nccl.h>", "!".repeat(100_000));
    assert_eq!(needs(&[("a.h", &deep)]), "headers nccl?");
}

#[test]
fn cmake() {
    check(
        "CMakeLists.txt",
        &[
            ("project(CUDA CXX)\nmessage(\"link CUDA::cufft\") # CUDA::curand\n#[[\nf(CUDA::npps)\n]]", ""),
            ("PROJECT (x\n  LANGUAGES CXX CUDA)", "nvcc"),
            ("find_package(CUDA REQUIRED)\ntarget_link_libraries(x ${CUDA_CUFFT_LIBRARIES})", "cufft headers nvcc"),
            ("target_link_libraries(x CUDA::cudart_static CUDA::cuda_driver CUDA::nvml)", "headers"),
            ("set(LIBS CUDA::nppig;CUDA::cuFile CUDA::cublasLt)", "cublas cufile headers npp"),
            ("target_link_libraries(curand PRIVATE cusolver -lnvjpeg)", "cusolver headers nvjpeg"),
            ("if(CMAKE_SYSTEM_NAME STREQUAL \"Linux\")\nf(CUDA::cufft_static)\nendif()", "cufft headers static"),
            ("if(STATIC)\nf(CUDA::cublas_static)\nelse()\nf(CUDA::cublas)\nendif()", "cublas headers static?"),
            ("if(NOT WIN32 AND (X OR GGML_CUDA))\nfind_package(CUDNN REQUIRED)\nendif()", "cudnn headers"),
            ("target_link_libraries(x $<$<BOOL:${MULTI}>:-lnccl>)", "headers nccl?"),
            ("target_link_libraries(x PRIVATE CUDNN::cudnn PkgConfig::NCCL Boost::system)", "cudnn headers nccl"),
            ("target_link_libraries(x $<$<BOOL:${DNN}>:CUDNN::cudnn>)", "cudnn? headers"),
            ("add_library(CUDNN::cudnn IMPORTED)\ntarget_link_libraries(CUDNN::cudnn INTERFACE z)", ""),
            ("if(WIN32)\nf(CUDA::cufft)\nendif()\nfind_package(NCCL)", ""),
        ],
    );
}

#[test]
fn makefiles() {
    check(
        "Makefile",
        &[
            ("LIBS=-lm -lcurand \\\n\t-l:libcufft.so.11 # -lnppc\n\t@echo try -lnccl", "cufft curand headers"),
            ("LIBS = -lcuda -lnvidia-ml -lnvToolsExt", "headers nvtx"),
            ("ifeq ($(USE_CUDNN), 1)\nL += -lcudnn\nendif\nL += -lnccl", "cudnn? headers nccl"),
            ("ifneq ($(OS),Windows_NT)\nL += -lnccl\nelse\nL += -lcufft\nendif", "headers nccl"),
            ("ifeq ($(shell uname),Darwin)\nelse ifdef X\nL += -lnccl\nendif", "headers nccl?"),
            ("L = -l cudnn -l  :libcufft.so.11 -l", "cudnn cufft headers"),
            ("list:\n\t@ls -l cudnn\n\twc -l nccl.h", ""),
            ("L = $(if $(MULTI),-lnccl)", "headers nccl?"),
            ("L = -lcublas_static -lculibos", "cublas headers static"),
        ],
    );
}

#[test]
fn any_encoding_and_line_end() {
    for (name, text) in [
        ("a.c", "// FFT\n#include <cufft.h>\n"),
        ("Makefile", "# FFT\nL = -lcufft\n\t@echo \\\n -lnccl\n"),
        ("CMakeLists.txt", "# FFT\nlink_libraries(cufft)\n"),
    ] {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf_16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [utf_16, windows.into_bytes(), text.replace('\n', "\r").into_bytes()] {
            assert_eq!(needs(&[(name, bytes)]), "cufft headers", "{name}");
        }
    }
}

#[test]
fn other_build_files() {
    assert_eq!(needs(&[("build.rs", "emit(\"cargo:rustc-link-lib=dylib=cufft\");")]), "cufft headers");
    assert_eq!(needs(&[("setup.py", "E(libraries=['m', \"curand\"])\n# -lcufft")]), "curand headers");
    assert_eq!(needs(&[("setup.py", "a = ['-lnccl']")]), "headers nccl?");
    assert_eq!(needs(&[("setup.py", "a = ['-lnccl']"), ("a.c", "#include <nccl.h>")]), "headers nccl");
}

#[test]
fn crates() {
    check("Cargo.lock", &[("[[package]]\nname = \"bindgen_cuda\"\n[[package]]\nname = \"serde\"", "nvcc"), ("[[", "")]);
    let optional =
        "[dependencies]\ngpu = {package = \"cudarc\", optional = true}\n[features]\nmulti = [\"gpu?/nccl\"]\n";
    check(
        "Cargo.toml",
        &[
            ("[dependencies]\ncudarc = \"0.19\"", "cublas nvrtc"),
            ("[workspace.dependencies]\ncudarc = {features = [\"cudnn-09010\"]}", "cublas cudnn nvrtc"),
            (optional, "cublas nccl? nvrtc"),
            (&format!("{optional}default = [\"dep:gpu\", \"multi\"]"), "cublas nccl nvrtc"),
        ],
    );
    assert_eq!(needs(&[("src/main.rs", "use cudarc::curand::CudaRng;\n// cudarc::cufft")]), "curand");
}

#[test]
fn a_file_is_conditional_when_its_build_is() {
    let source = ("attention.cpp", "#include <cudnn.h>");
    let switch = ("Makefile", "ifdef FLASH\nL += -lcudnn\nendif");
    assert_eq!(needs(&[source]), "cudnn headers");
    assert_eq!(needs(&[source, switch, ("dev/Makefile", "L = -lcudnn")]), "cudnn? headers");

    let header = ("net.h", "#include <nccl.h>");
    let user = ("a.c", "#if MULTI\n#include \"net.h\"\n#endif");
    assert_eq!(needs(&[header, user]), "headers nccl?");
    assert_eq!(needs(&[header, user, ("b.c", "#include \"net.h\"")]), "headers nccl");

    let inner = ("multi/deep/CMakeLists.txt", "target_link_libraries(x nccl)");
    assert_eq!(needs(&[inner, ("CMakeLists.txt", "add_subdirectory(multi)")]), "headers nccl");
    assert_eq!(needs(&[inner, ("CMakeLists.txt", "if(M)\nadd_subdirectory(multi)\nendif()")]), "headers nccl?");
}

#[test]
fn installed_generated_and_ignored_files_are_skipped() {
    let with_marker = |marker: &str| needs(&[(marker, ""), ("x/deep/k.cu", "")]);
    assert_eq!(with_marker("x/README"), "nvcc");
    for marker in [".cudapin-prefix", "pyvenv.cfg", "conda-meta/history", "CMakeCache.txt", "CACHEDIR.TAG"] {
        assert_eq!(with_marker(&format!("x/{marker}")), "", "{marker}");
    }
    assert_eq!(needs(&[(".hidden/k.cu", ""), ("lib/site-packages/k.cu", ""), ("CMakeFiles/id.cu", "")]), "");
    assert_eq!(needs(&[(".gitignore", "old/"), ("old/k.cu", "")]), "");
    assert_eq!(needs(&[(".git/info/exclude", "*.cu"), ("k.cu", "")]), "");
}

#[test]
fn only_the_start_of_a_huge_file_is_read() {
    let padding = " ".repeat(BYTES_READ_PER_FILE as usize);
    assert_eq!(needs(&[("a.c", &format!("#include <cufft.h>\n{padding}\n#include <npp.h>"))]), "cufft headers");
}

#[test]
fn a_huge_build_file_is_refused() {
    let huge = tempfile::NamedTempFile::new().unwrap();
    huge.as_file().set_len(BYTES_READ_PER_FILE + 1).unwrap();
    let file = SourceFile { path: "Makefile".into(), language: Language::Make };
    let error = read(huge.path(), &file, &HashSet::new()).err().unwrap();
    assert_eq!(error.to_string(), "it's over the limit of 4 MiB");
}
