use super::*;

/// The frameworks and the CUDA, as `torch 2.6.0 for CUDA 12.4 -> 12.4`, or else the error.
fn summary(files: &[(&str, &str)], arch: Arch) -> String {
    read(files, arch).map_or_else(
        |error| error.message,
        |facts| format!("{} -> {}", facts.contents().describe_frameworks(), facts.release().iter().join("")),
    )
}

/// Reads the first file.
fn read(files: &[(&str, &str)], arch: Arch) -> Result<Facts> {
    let folder = tempfile::tempdir().unwrap();
    for (name, contents) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, contents).unwrap();
    }
    let path = folder.path().join(files[0].0);
    let file = PinFile { path: &path, format: PinFormat::of(&path).unwrap(), archs: &[arch] };
    Ok(file.read(&Process::default())?.facts)
}

fn check(name: &str, cases: &[(&str, &str)]) {
    let wrong = cases.iter().map(|(text, expected)| (text, expected, summary(&[(name, text)], Arch::X86_64)));
    let wrong = wrong.filter(|(_, expected, found)| !found.ends_with(**expected)).collect_vec();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn requirements_as_people_write_them() {
    check(
        "requirements.txt",
        &[
            ("torch==2.3.1", "torch 2.3.1 for CUDA 12.1 -> 12.1"),
            ("  Torch == 2.6  # for the A100s", "torch 2.6 for CUDA 12.4 -> 12.4"),
            ("torch (==2.6.0)", "-> 12.4"),
            ("torch~=2.7.0", "torch 2.7.1 for CUDA 12.6 -> 12.6"),
            ("torch>=2.5,<2.7", "torch 2.6.0 for CUDA 12.4 -> 12.4"),
            ("torch==2.6.0+cu118", "torch 2.6.0+cu118 for CUDA 11.8 -> 11.8"),
            ("torch==2.6.0 \\\n    --hash=sha256:00 \\\n    --hash=sha256:11\n    # via app\nnumpy==2.0", "-> 12.4"),
            ("--index-url https://download.pytorch.org/whl/cu126\ntorch", "torch for CUDA 12.6 -> 12.6"),
            ("-ihttps://mirror.example/pytorch-wheels/cu118/\ntorch==2.6.0", "-> 11.8"),
            ("--extra-index-url=https://download.pytorch.org/whl/cu118\ntorch==2.6.0", "-> 11.8"),
            // That index has no 2.8.0, so pip takes the default one's.
            ("--extra-index-url https://download.pytorch.org/whl/cu118\ntorch==2.8.0", "-> 12.8"),
            ("--extra-index-url https://download.pytorch.org/whl/cu113\ntorch==1.12.1", "-> 11.3"),
            ("-f https://data.pyg.org/whl/torch-2.1.0+cu118.html\ntorch==2.1.0", "-> 12.1"),
            ("https://host.example/torch-2.0.1%2Bcu118-cp310-cp310-linux_x86_64.whl#sha256=00", "-> 11.8"),
            ("torch @ https://${TOKEN}@host.example/torch-2.4.0+cu124-cp311-cp311-linux_x86_64.whl", "-> 12.4"),
            (
                "-e .\n./torch\ngit+https://host.example/x.git@v1#egg=x\nfoo @ file:///x\ntorchvision\ntorch==2.6.0",
                "-> 12.4",
            ),
            ("torch==2.2.2; sys_platform == 'darwin'\ntorch==2.6.0 ; platform_system != \"Darwin\"", "-> 12.4"),
            ("torch==2.6.0; platform_machine == 'x86_64'\ntorch==2.11.0; platform_machine == 'aarch64'", "-> 12.4"),
            (
                "torch==2.5.1; python_version < '3.12'\ntorch==2.6.0; python_version >= '3.12'",
                "torch for CUDA 12.4 -> 12.4",
            ),
            ("jax[cuda12]", "jax for CUDA 12 -> 12"),
            ("jax[cuda]==0.6.2", "jax 0.6.2 for CUDA 12 -> 12"),
            ("jax==0.4.13\njaxlib==0.4.13+cuda11.cudnn86", "for CUDA 11 -> 11"),
            (
                "jax==0.10.2\njaxlib==0.10.2\njax_cuda13_plugin==0.10.2\nnvidia-cuda-runtime==13.1.80",
                "for CUDA 13 -> 13.1",
            ),
            ("tensorflow[and-cuda]==2.17.1", "tensorflow 2.17.1 for CUDA 12.3 -> 12.3"),
            ("tensorflow==2.17.1", "tensorflow 2.17.1 for CUDA 12.3 -> 12"),
            ("cupy-cuda11x>=12", "cupy for CUDA 11 -> 11"),
            ("numba==0.61.0\nnumba-cuda[cu12]", "numba for CUDA 12 -> 12"),
            ("numba==0.61.0\ntorch==2.6.0", "torch 2.6.0 for CUDA 12.4 -> 12.4"),
            ("onnxruntime==1.20.0\nonnxruntime-gpu==1.28.0", "onnxruntime 1.28.0 for CUDA 13 -> 13"),
            ("nvidia-cuda-runtime-cu12==12.1.105", " -> 12.1"),
            ("nvidia-cudnn-cu11", " -> 11"),
            ("cuda-toolkit[cudart,nvrtc]==12.8.1", " -> 12.8"),
            ("numpy=1.23.1=py39_0\npytorch=1.12.1=py3.9_cuda11.6_cudnn8.3.2_0", "torch 1.12.1 for CUDA 11.6 -> 11.6"),
            ("@EXPLICIT\nhttps://host.example/linux-64/cuda-version-12.4-h3060b56_3.conda#00", " -> 12.4"),
            ("torch>=2.1", "torch -> "),
            ("numpy\nnumba\nnvidia-ml-py\n# torch==2.6.0", "pins neither CUDA nor a framework"),
            ("", "pins neither CUDA nor a framework"),
            ("torch==2.6.0+cpu", "pins a CPU build of torch, so it can't use any CUDA"),
            ("torch==2.6.0+rocm6.2.4\njax", "pins a CPU build of torch and jax, so it can't use any CUDA"),
            ("--extra-index-url https://download.pytorch.org/whl/cpu\ntorch==2.6.0", "so it can't use any CUDA"),
            ("numpy\ntorch=2.6.0", "requirements.txt:2: `torch=2.6.0` isn't a requirement that pip accepts"),
            ("torch<2.9", "installs CUDA 12.8 with Python 3.13, and CUDA 12.1 with Python 3.8"),
        ],
    );
}

#[test]
fn options_are_read_as_pip_reads_them() {
    let with_option = |option| format!("{option} https://download.pytorch.org/whl/cu118\ntorch==2.6.0");
    check(
        "requirements.txt",
        &[
            (&with_option("--index"), "-> 11.8"),
            (&with_option("--extra-index"), "-> 11.8"),
            (&with_option("--pre --pypi-url"), "-> 11.8"),
            (&with_option("--trusted-host host.example --find"), "-> 11.8"),
            (&with_option("--index_url"), "in a requirements file; did you mean `--index-url`?"),
            ("-R base.txt", ":1: `-R` isn't an option that pip accepts in a requirements file; did you mean `-r`?"),
            ("- torch==2.6.0", ":1: `-` isn't an option that pip accepts in a requirements file"),
            ("--require base.txt", "did you mean `--requirement`?"),
            ("--index-url\ntorch==2.6.0", ":1: `--index-url` needs a value on the same line"),
            ("apex --global-option --cpp_ext -C 'a=-b -c'\ntorch==2.6.0", "-> 12.4"),
        ],
    );
}

#[test]
fn what_pip_ignores_in_a_line_gets_a_warning() {
    let text = "torch==2.6.0 -i https://host.example/cu118\n--pre jax\n--no-binary cupy";
    let listing = requirements::parse(Path::new("r.txt"), text).unwrap();
    let ignored = listing.warnings.iter().map(|warning| warning.split('`').nth(1).unwrap()).collect_vec();
    assert_eq!(ignored, ["-i https://host.example/cu118", "jax"]);
    assert_eq!((listing.pins.len(), listing.indexes.len()), (1, 0));
}

#[test]
fn a_line_of_no_known_form_is_refused() {
    for (line, shown) in [
        ("\"torch==2.6.0\",", "\"torch==2.6.0\","),
        ("pip install torch==2.6.0 --pre", "pip install torch==2.6.0"),
        ("numpy==2.0 torch==2.6.0", "numpy==2.0 torch==2.6.0"),
        ("numpy==2.0torch==2.6.0", "numpy==2.0torch==2.6.0"),
        ("\u{200b}torch==2.6.0", r"\u{200b}torch==2.6.0"),
        ("\u{feff}torch==2.6.0", r"\u{feff}torch==2.6.0"),
        ("\u{2013}index-url https://host.example/cu118", r"\u{2013}index-url https://host.example/cu118"),
    ] {
        let expected = format!("requirements.txt:2: `{shown}` isn't a requirement that pip accepts");
        check("requirements.txt", &[(&format!("cupy-cuda12x\n{line}"), &expected)]);
    }
    let valid = "a[b, c] (>=1.0, !=1.5.*,)\nb>=1<2\nc==${C}\nd===1!2+x ; os_name == 'nt'\ne@git+ssh://git@host.example/e\n\
        .[dev]\nlibs/f\ng-1.0+x.tar.gz\nfile:h\n${WHEELS}/i\ntorch==2.6.0";
    check("requirements.txt", &[(valid, "-> 12.4")]);
}

#[test]
fn the_default_index_has_only_cpu_builds_of_an_older_torch_for_arm() {
    assert!(summary(&[("requirements.txt", "torch==2.6.0")], Arch::Aarch64).contains("CPU build of torch"));
    assert!(summary(&[("requirements.txt", "torch==2.11.0")], Arch::Aarch64).ends_with("-> 13.0"));
}

#[test]
fn includes_are_relative_to_their_file_and_may_form_a_cycle() {
    let files = [
        ("requirements.txt", "-r 'more reqs/gpu.in'\n--constraint=limits.txt"),
        ("more reqs/gpu.in", "torch\n-r../requirements.txt"),
        ("limits.txt", "torch==2.7.1\ncupy-cuda11x==13.6.0"),
    ];
    assert_eq!(summary(&files, Arch::X86_64), "torch 2.7.1 for CUDA 12.6 -> 12.6");
    assert!(summary(&files[..2], Arch::X86_64).contains("requirements.txt:2: it includes `limits.txt`"));
}

#[test]
fn the_projects_python_settles_what_depends_on_it() {
    let files = [("requirements.txt", "torch<2.9"), (".python-version", "3.8\n")];
    assert_eq!(summary(&files, Arch::X86_64), "torch 2.4.1 for CUDA 12.1 -> 12.1");
    let files = [("requirements.txt", "torch<2.2"), (".python-version", "3.12.4")];
    assert!(summary(&files, Arch::X86_64).ends_with("with no wheel for Python 3.12"));
}

#[test]
fn the_projects_python_is_read_as_uv_and_pyenv_write_it() {
    for (contents, python) in [
        ("cpython-3.12.4-linux-x86_64-gnu", "3.12"),
        ("cpython@3.12", "3.12"),
        ("python3.12", "3.12"),
        ("3.12-dev", "3.12"),
        ("3.13.0rc1", "3.13"),
        ("3.12.4/envs/foo", "3.12"),
        ("# not 3.11\nsystem\n3.12 3.11", "3.12"),
        ("3.13t-dev", "3.13t"),
        ("cpython-3.13.1+freethreaded-linux-x86_64-gnu", "3.13t"),
    ] {
        let found = summary(&[("requirements.txt", "torch<2.2"), (".python-version", contents)], Arch::X86_64);
        assert!(found.ends_with(&format!("with no wheel for Python {python}")), "{contents}: {found}");
    }
}

#[test]
fn a_file_supplies_what_its_pins_will_install() {
    let supplies = |name, text| read(&[(name, text)], Arch::X86_64).unwrap().contents().describe_supplies().join(", ");
    assert_eq!(supplies("requirements.txt", "jax[cuda12-local]==0.10.2\ncupy-cuda12x"), "");
    assert_eq!(supplies("requirements.txt", "onnxruntime-gpu[cudnn]==1.26.0"), "cublas, cudnn");
    // The wheel for another major is installed too, and nothing loads it.
    let mixed = "cupy-cuda12x\nnvidia-cublas-cu11==11.11.3.6\nnvidia-cufft-cu12==11.2.1.3\nnvidia-curand-cu12>=10";
    assert_eq!(supplies("requirements.txt", mixed), "curand, cufft 11.2.1.3");
    assert!(supplies("requirements.txt", "torch==2.6.0").contains("cudnn, nccl, cusparselt"));
    assert_eq!(
        supplies("environment.yml", "dependencies: [cuda-version=12.4, libcublas, cuda-cudart-dev]"),
        "cudart, cublas"
    );
}

#[test]
fn environment_files_as_people_write_them() {
    check(
        "environment.yml",
        &[
            ("dependencies: [python=3.9, pytorch=1.12.1, cudatoolkit=11.6]", "torch 1.12.1 for CUDA 11.6 -> 11.6"),
            ("dependencies: ['pytorch::pytorch 2.1.*', pytorch-cuda=12.1]", "for CUDA 12.1 -> 12.1"),
            ("dependencies: [pytorch=2.6.0=cuda126_mkl_py312_h30b5a27_304]", "torch 2.6.0 for CUDA 12.6 -> 12.6"),
            ("dependencies: [jax, jaxlib=*=*cuda*, 'cuda-version >=12,<13']", "jax for CUDA 12 -> 12"),
            ("dependencies: [cupy, 'cuda-version>=12.2,<12.3']", "-> 12.2"),
            ("dependencies: ['nvidia/label/cuda-11.8.0::cuda-toolkit']", " -> 11.8"),
            ("channels: [nvidia/label/cuda-12.1.0]\ndependencies: [cuda-toolkit]", " -> 12.1"),
            (
                "dependencies:\n  - cudatoolkit=11.8 # [linux]\n  - cudatoolkit=10.2 # [win]\n  - 'bad ][ spec'\n  -",
                " -> 11.8",
            ),
            ("dependencies:\n  - sel(linux): cuda-version=12.6\n  - sel(win): cuda-version=11.8", " -> 12.6"),
            (
                "dependencies:\n  - python=3.8.10\n  - cudatoolkit=11.6\n  - pip:\n    - -e .\n    - torch<2.9",
                "torch 2.4.1 for CUDA 12.1 -> 12.1",
            ),
            (
                "dependencies:\n  - pip:\n    - --extra-index-url https://download.pytorch.org/whl/cu118\n    - torch==2.1.2",
                "-> 11.8",
            ),
            ("dependencies: [pytorch=2.5]", "torch 2.5 -> "),
            ("dependencies: [pytorch, cpuonly]", "so it can't use any CUDA"),
            ("dependencies: [python, numpy]", "pins neither CUDA nor a framework"),
            ("services: {}", "so it isn't a conda environment file"),
        ],
    );
}

#[test]
fn a_malformed_dependency_is_refused() {
    let file = |items| format!("dependencies:\n  - cuda-version=12.4\n  - {items}");
    check(
        "environment.yml",
        &[
            (&file("cudatoolkit: 11.6"), "`cudatoolkit: 11.6` isn't a package"),
            (&file("numpy\n    - pytorch"), "`numpy - pytorch` is several items that YAML reads as one"),
            (&file("Pip:\n    - torch"), "`Pip:` isn't a package"),
            (&file("pip: torch"), "`pip:` isn't followed by a list"),
            (&file("pip:\n  - torch"), "`pip:` isn't followed by a list"),
            (&file("pip:\n    - torch: 2.6.0"), "`torch: 2.6.0` isn't a package"),
            (&file("pip:\n    - numpy\n      - torch"), "`numpy - torch` is several items that YAML reads as one"),
            (&file("pip\n  - sel(osx): numpy\n  - pip:\n    - 'numpy # new'"), "-> 12.4"),
            (&file("pip:\n    - pywin32 # [win]"), "-> 12.4"),
        ],
    );
    let listing = conda::parse(Path::new("e.yml"), "dependencies: [cupy]\npip: [torch]").unwrap();
    assert!(listing.warnings[0].starts_with("e.yml has `pip:` at its top level"));
}

const UV_HEADER: &str =
    "version = 1\nrequires-python = '>=3.10'\n[[package]]\nname = 'app'\nsource = { virtual = '.' }\n";

fn uv_torch(version: &str) -> String {
    format!("[[package]]\nname = 'torch'\nversion = '{version}'\nsource = {{ registry = 'https://index.example' }}\n")
}

#[test]
fn a_uv_lock_installs_only_what_its_project_reaches() {
    let by_system = "dependencies = [{ name = 'torch', version = '2.2.2', marker = \"sys_platform == 'darwin'\" },
        { name = 'torch', version = '2.6.0', marker = \"sys_platform != 'darwin'\" }]\n";
    let by_extra = "[package.optional-dependencies]\ncpu = [{ name = 'torch', version = '2.6.0+cpu' }]\n\
        gpu = [{ name = 'torch', version = '2.6.0+cu126', marker = \"extra == 'extra-3-app-gpu'\" }]\n";
    let torches = ["2.2.2", "2.6.0", "2.6.0+cpu", "2.6.0+cu126", "2.6.0+cu118"].map(uv_torch).concat();
    let lock = |project: &str| format!("{UV_HEADER}{project}{torches}");
    check(
        "uv.lock",
        &[
            (&lock(by_system), "torch 2.6.0 for CUDA 12.4 -> 12.4"),
            (&lock(by_extra), "torch 2.6.0+cu126 for CUDA 12.6 -> 12.6"),
            (
                &lock(&format!("{by_extra}old = [{{ name = 'torch', version = '2.6.0+cu118' }}]\n")),
                "installs CUDA 12.6 with the extra gpu, and CUDA 11.8 with the extra old",
            ),
            (&lock(""), "pins neither CUDA nor a framework"),
            ("version = 2", "and cudapin reads version 1"),
        ],
    );
}

#[test]
fn a_pylock_has_its_markers_on_the_packages() {
    let package =
        |version, marker| format!("[[packages]]\nname = 'torch'\nversion = '{version}'\nmarker = \"{marker}\"\n");
    let lock = |packages: &[String]| {
        format!("lock-version = '1.0'\nextras = ['gpu']\ndefault-groups = ['main']\n{}", packages.concat())
    };
    check(
        "pylock.dev.toml",
        &[
            (
                &lock(&[package("2.2.2", "sys_platform == 'darwin'"), package("2.8.0", "sys_platform == 'linux'")]),
                "-> 12.8",
            ),
            (
                &lock(&[package("2.8.0+cpu", "'gpu' not in extras"), package("2.8.0+cu126", "'gpu' in extras")]),
                "-> 12.6",
            ),
            (&lock(&[package("2.7.1", "'main' in dependency_groups")]), "-> 12.6"),
            (&lock(&[package("2.7.1", &"(".repeat(100))]), "or of 16 levels"),
        ],
    );
}

#[test]
fn a_file_over_a_limit_is_refused() {
    let nested = format!("torch; os_name == '{}' and {}", ")".repeat(10_000), "(".repeat(10_000));
    check(
        "requirements.txt",
        &[
            (&nested, "or of 16 levels"),
            (&format!("torch==2.6.0; os_name != '{}'", "(".repeat(20)), "-> 12.4"),
            (&"torch==2.6.0\n".repeat(MAX_PINS), "-> 12.4"),
            (&"torch==2.6.0\n".repeat(MAX_PINS + 1), "over the limit of 1000 pins of CUDA and frameworks"),
        ],
    );
    let conda = format!("dependencies: ['pytorch {}']", "(".repeat(100_000));
    check("environment.yml", &[(&conda, "the line for pytorch is over the limit of 256 bytes")]);
    let lock = UV_HEADER.to_owned() + &uv_torch("2.6.0").repeat(101);
    check("uv.lock", &[(&lock, "torch is over the limit of 100 versions")]);
}

#[test]
fn extras_are_counted_before_any_marker_is_built() {
    let lock = |count, marker| {
        let extras = (0..count).map(|n| format!("e{n} = [{{ name = 'torch', marker = \"{marker}\" }}]\n")).join("");
        format!("{UV_HEADER}[package.optional-dependencies]\n{extras}{}", uv_torch("2.6.0"))
    };
    check("uv.lock", &[(&lock(300, "os_name == 'posix'"), "-> 12.4"), (&lock(301, "?"), "the limit of 300 extras")]);
    let pylock = format!("lock-version = '1.0'\nextras = {:?}", (0..301).map(|n| format!("e{n}")).collect_vec());
    check("pylock.toml", &[(&pylock, "the limit of 300 extras")]);
}

#[test]
fn markers_that_the_parser_would_panic_on_are_refused() {
    for (marker, cause) in [
        ("os_name == 'posix' “and” sys_platform == 'linux'", "U+201C"),
        ("os_name == 'posix'\u{a0}and sys_platform == 'linux'", "U+00A0"),
        ("'posix' ~= os_name", "before `~=`"),
    ] {
        let error = super::pin::parse_marker(marker).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
    assert!(super::pin::parse_marker("python_version ~= '3.11' and os_name ~= 'posix'").is_ok());
}
