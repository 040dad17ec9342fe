# What is particular to each Python framework.
#
#   name       what users type, which is also its module
#   title      how prose names it
#   packages   its wheels and conda packages; one * matches any text. The first that is installed gives its version.
#
# How an installed build says what it was built for. Each key is a list of clues, and the first that matches is used.
# A clue has a `pattern`, a regular expression whose ^ and $ match at each line, and says where to look:
#   file: PATH           a file in site-packages
#   in: packages         a line for each installed package: its name, its version and, from conda, its build string
#   in: requirements     a line for each requirement of the framework's own packages, optional ones too
#
#   cuda       the pattern's group is the CUDA version or major. A pattern with no group marks a build for the CPU.
#   gpus       the pattern's group lists the GPU code: sm_80 or 80 is a cubin, and compute_80 is PTX
#
#   newest_gpu_has_both   the newest GPU in that list has a cubin and PTX, whichever the list says
#
# What a build for CUDA needs, under `needs`. Its wheels' own requirements add components and limit their versions.
#   components          what it loads or runs; a range after a name limits that one to those CUDA releases
#   met_by              for a component, another that does as well if the environment has it
#   versions            for ranges of the framework's versions, the add-ons that they were built with
#   same_series         it needs the CUDA series that it was built for, and not only the major
#   extension_headers   the libraries whose headers its extensions include
#   requirements_from   further packages whose requirements count
#   bundled_in          a folder in site-packages where some builds carry NVIDIA's libraries themselves
#   incidental          packages that are mostly installed for the CPU, and so don't count beside another framework
#
# How it's told where CUDA is, under `variables`.
#   roots               each variable that it takes for a toolkit's root, with the component that it looks for there. A prefix
#                       that lacks the component would hide other copies, so the variable is then left alone.
#   root_flag           a variable, and an option in it that takes the root; it's added if the prefix has `component`
#   gpus                a variable that lists the GPUs to build extensions for, like 7.0;8.0
#
# How it loads CUDA, under `loading`, which doctor follows. Source: the wheels that .ci/programs names.
#   modules           its compiled files in site-packages, in the order of loading; the last opens libraries by name
#   links_all         those are linked to every library that it needs, so `components` only counts if they are absent
#   search            where it looks for a library, in order: wheels (NVIDIA's), conda (the environment's lib),
#                     loader (the dynamic loader's search) and roots (the toolkits that its variables name)
#   optional          the components without which it only loses some features
#   files             for a component that isn't a library, files below a toolkit's root, any of which shows that it's there
#   checks_versions   it falls back to the CPU if a library is older than its requirements say
#   may_load_ptx      it may hand the driver PTX that it has just compiled, which minor compatibility doesn't allow
#   gpu_code_in       a file that holds its kernels, for a build that has no `gpus` clue

- name: torch
  title: PyTorch
  packages: [torch, pytorch]
  cuda:
    - {file: torch/version.py, pattern: '^cuda\b.*= *["''](\d+\.\d+)'}
    - {file: torch/version.py, pattern: '^cuda\b.*= *None'}
  gpus:
    - {file: torch/lib/libtorch_python.so, pattern: '\x00((?:(?:sm|compute)_\d+[af]? ?)+)\x00'}
    # In 2.8 and 2.9, the list comes straight after other text.
    - {file: torch/lib/libtorch_python.so, pattern: '((?:sm_\d+[af]? )+(?:sm|compute)_\d+[af]?)\x00'}
  needs:
    components: [cudart, cublas, nvrtc, curand, cufft, cusparse, cusolver, cupti, cudnn, nccl]
    versions: {"<2.4": [cudnn=8], ">=2.4": [cudnn=9]}
    same_series: true
    extension_headers: [cublas, cusparse, cusolver]
    bundled_in: torch/lib
  variables:
    roots: {CUDA_HOME: nvcc, CUDA_PATH: nvcc}
    gpus: TORCH_CUDA_ARCH_LIST
  loading:
    modules: [torch/lib/libtorch_global_deps.so, torch/_C.*.so, torch/lib/libtorch_cuda_linalg.so, torch/lib/libcaffe2_nvrtc.so]
    links_all: true
    search: [loader, wheels]

- name: jax
  title: JAX
  packages: [jaxlib]
  cuda:
    - {in: packages, pattern: '^jax-cuda(\d+)-plugin '}
    # Before the plug-in, and on conda-forge, jaxlib itself is the CUDA build.
    - {in: packages, pattern: '^jaxlib .*cuda(\d\d)'}
    - {in: packages, pattern: '^jaxlib '}
  # XLA takes only ptxas and libdevice from nvcc, and NVIDIA's wheels have those without it.
  needs:
    components: [cudart, cublas, cufft, cusparse, cusolver, cupti, cudnn, nccl, nvcc]
    met_by: {nvcc: nvvm}
    versions: {"<0.4.29": [cudnn=8], ">=0.4.29": [cudnn=9]}
    requirements_from: [jax-cuda*-plugin]
  variables:
    roots: {CUDA_ROOT: nvcc}
  loading:
    modules: [jaxlib/xla_extension.so, jax_cuda*_plugin/_versions*.so, jax_plugins/xla_cuda*/xla_cuda_plugin.so]
    search: [wheels, loader]
    optional: [cusolver, nccl]
    files: {nvcc: [nvvm/libdevice/libdevice.10.bc]}
    checks_versions: true

- name: tensorflow
  title: TensorFlow
  packages: [tensorflow, tensorflow-gpu, tensorflow-cpu, tensorflow-base, tf-nightly]
  cuda:
    - {file: tensorflow/python/platform/build_info.py, pattern: '''is_cuda_build'', False'}
    - {file: tensorflow/python/platform/build_info.py, pattern: '''cuda_version'', ''(\d+\.\d+)'}
    # 2.22 leaves the version out of build_info.py.
    - {file: tensorflow/include/third_party/gpus/cuda/cuda_config.h, pattern: 'TF_CUDA_VERSION "(\d+\.\d+)'}
    - {in: requirements, pattern: '^nvidia-cuda-runtime-cu(\d+)'}
  gpus:
    - {file: tensorflow/python/platform/build_info.py, pattern: '''cuda_compute_capabilities'', \[(.*?)\]'}
    - {file: tensorflow/include/third_party/gpus/cuda/cuda_config.h, pattern: 'TF_CUDA_COMPUTE_CAPABILITIES (.*)'}
  newest_gpu_has_both: true
  needs:
    components: [cudart, cublas, curand, cufft, cusparse, cusolver, cupti, cudnn, nccl, nvcc]
    met_by: {nvcc: nvvm}
    versions: {"<2.18": [cudnn=8], ">=2.18": [cudnn=9]}
  variables:
    root_flag: {variable: XLA_FLAGS, option: --xla_gpu_cuda_data_dir=, component: nvcc}
  loading:
    modules: [tensorflow/libtensorflow_framework.so.2]
    search: [loader, wheels]
    optional: [curand, cupti, nccl]
    files: {nvcc: [nvvm/libdevice/libdevice.10.bc]}

- name: cupy
  title: CuPy
  packages: [cupy-cuda*, cupy, cupy-core]
  cuda:
    - {in: packages, pattern: '^cupy-cuda(\d\d)'}
    - {in: requirements, pattern: '^(?:cuda-version|cudatoolkit) [>=]*(\d+)'}
  needs:
    components: [cudart, cublas, nvrtc, curand, cufft, cusparse, cusolver, headers]
    met_by: {headers: cudart}
  variables:
    roots: {CUDA_PATH: headers}
  loading:
    modules: [cupy/_core/core.*.so]
    search: [wheels, conda, loader, roots]
    optional: [cudart, curand, cufft, cusparse, cusolver]
    files: {headers: [include/cuda_fp16.h, targets/*/include/cuda_fp16.h]}

- name: numba
  title: numba
  packages: [numba-cuda, numba]
  cuda:
    - {in: packages, pattern: '^cuda-bindings (\d+)'}
  needs:
    components: [cudart, nvrtc, nvjitlink >=12, nvvm, headers]
    met_by: {headers: cudart}
    incidental: [numba]
  variables:
    roots: {CUDA_HOME: nvvm, CUDA_PATH: nvvm}
  loading:
    modules: [numba/_dispatcher.*.so]
    search: [wheels, conda, loader, roots]
    optional: [cudart, nvrtc, nvjitlink, headers]
    files: {nvvm: [nvvm/lib64/libnvvm.so*, lib/libnvvm.so*], headers: [include/cuda_fp16.h, targets/*/include/cuda_fp16.h]}
    may_load_ptx: true

- name: onnxruntime
  title: ONNX Runtime
  packages: [onnxruntime-gpu, onnxruntime]
  cuda:
    - {file: onnxruntime/capi/build_and_package_info.py, pattern: '^cuda_version = ["''](\d+\.\d+)'}
    - {in: requirements, pattern: '^(?:cuda-version|cudatoolkit) [>=]*(\d+)'}
    - {file: onnxruntime/capi/build_and_package_info.py, pattern: '^package_name = ["'']onnxruntime["'']'}
  needs:
    components: [cudart, cublas, nvrtc, curand, cufft, cudnn]
    versions: {"<1.19": [cudnn=8], ">=1.19": [cudnn=9]}
  loading:
    modules: [onnxruntime/capi/libonnxruntime_providers_cuda.so]
    search: [loader]
    optional: [nvrtc, curand, cufft]
    gpu_code_in: onnxruntime/capi/libonnxruntime_providers_cuda.so
