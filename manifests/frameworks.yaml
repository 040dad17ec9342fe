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

- name: jax
  title: JAX
  packages: [jaxlib]
  cuda:
    - {in: packages, pattern: '^jax-cuda(\d+)-plugin '}
    # Before the plug-in, and on conda-forge, jaxlib itself is the CUDA build.
    - {in: packages, pattern: '^jaxlib .*cuda(\d\d)'}
    - {in: packages, pattern: '^jaxlib '}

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

- name: cupy
  title: CuPy
  packages: [cupy-cuda*, cupy, cupy-core]
  cuda:
    - {in: packages, pattern: '^cupy-cuda(\d\d)'}
    - {in: requirements, pattern: '^(?:cuda-version|cudatoolkit) [>=]*(\d+)'}

- name: numba
  title: numba
  packages: [numba-cuda, numba]
  cuda:
    - {in: packages, pattern: '^cuda-bindings (\d+)'}

- name: onnxruntime
  title: ONNX Runtime
  packages: [onnxruntime-gpu, onnxruntime]
  cuda:
    - {file: onnxruntime/capi/build_and_package_info.py, pattern: '^cuda_version = ["''](\d+\.\d+)'}
    - {in: requirements, pattern: '^(?:cuda-version|cudatoolkit) [>=]*(\d+)'}
    - {file: onnxruntime/capi/build_and_package_info.py, pattern: '^package_name = ["'']onnxruntime["'']'}
