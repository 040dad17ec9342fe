# What a name in a file of pins means. An installed environment says these things itself, and a file doesn't.
# NVIDIA's packages of one component are in components.yaml, and each version's CUDA is in framework-builds.yaml.

# For each framework:
#   packages     its wheels and conda packages, of which the first that is pinned gives its version; one * matches any text
#   cpu_wheels   wheels that are CPU builds, unless a name, extra or version has a tag such as cuda12
#   aliases      extras that stand for a tag
#   indexes      parts of an address that mark the project's own index, whose folder names the CUDA
#   supplies     the components that pip installs with it: with any of `extras`, or always, and for those `versions`
#   requires     for ranges of its versions, the oldest of NVIDIA's wheels that it accepts, in pip's syntax. They also limit
#                what cudapin installs in their place. The runtime's stands for the other libraries of its release.
# Source: the Requires-Dist lines of the wheels that framework-builds.yaml marks as checked.
# The minimums of JAX before 0.4.30 are second-hand. Those of TensorFlow before 2.22 are the CUDA that it was built with.
frameworks:
  torch:
    packages: [torch, pytorch, pytorch-gpu, pytorch-cpu]
    indexes: [pytorch, /whl/cu, /whl/cpu]
    supplies:
      # Older builds hold the libraries themselves.
      - {versions: "<2.0", components: &torch [cudart, cublas, nvrtc, curand, cufft, cusparse, cusolver, cupti, cudnn, nccl], without_headers: true}
      - {versions: ">=2.0", components: *torch}
      - {versions: ">=2.0", components: [nvtx]}
      - {versions: ">=2.1", components: [nvjitlink]}
      - {versions: ">=2.6", components: [cusparselt]}
      - {versions: ">=2.7", components: [cufile]}
      - {versions: ">=2.9", components: [nvshmem]}
  jax:
    packages: [jaxlib, jax, jax-cuda*-plugin]
    cpu_wheels: [jax, jaxlib]
    aliases: {cuda: cuda12}
    supplies:
      - extras: &jax [cuda, cuda12, cuda13, cuda11-pip, cuda12-pip, with-cuda]
        components: [cudart, cublas, cufft, cusparse, cusolver, cupti, cudnn, nccl, nvjitlink, nvvm]
      - {extras: *jax, versions: ">=0.6.2", components: [nvrtc, nvshmem]}
    requires:
      ">=0.4.26": [nvidia-cuda-runtime-cu12>=12.1.105, nvidia-cublas-cu12>=12.1.3.1]
      ">=0.4.36": [nvidia-cuda-nvcc-cu12>=12.6.85]
      ">=0.4.31,<0.6": ["nvidia-cudnn-cu12<10.0,>=9.1"]
      ">=0.6,<0.11.2": ["nvidia-cudnn-cu12<10.0,>=9.8"]
      ">=0.11.2": ["nvidia-cudnn-cu12<10.0,>=9.10.2.21"]
  tensorflow:
    packages: [tensorflow, tensorflow-gpu, tensorflow-cpu, tf-nightly]
    supplies:
      - {extras: [and-cuda], versions: ">=2.14", components: [cudart, cublas, curand, cufft, cusparse, cusolver, cupti, cudnn, nccl, nvvm]}
      - {extras: [and-cuda], versions: ">=2.15", components: [nvrtc, nvjitlink]}
      - {extras: [and-cuda], versions: ">=2.22", components: [nvshmem]}
    requires:
      "=2.15": [nvidia-cuda-runtime-cu12>=12.2]
      ">=2.16,<2.18": [nvidia-cuda-runtime-cu12>=12.3]
      ">=2.18": [nvidia-cuda-runtime-cu12>=12.5]
      ">=2.22": ["nvidia-cudnn-cu12<10.0,>=9.10.2.21"]
  cupy:
    packages: [cupy-cuda*, cupy]
    supplies:
      - {extras: [ctk], versions: ">=14", components: [cudart, cublas, nvrtc, curand, cufft, cusparse, cusolver, nvjitlink]}
  numba:
    packages: [numba-cuda, numba]
    supplies:
      - {extras: [cu12, cu13], components: [cudart, nvrtc, nvjitlink, nvvm]}
  onnxruntime:
    packages: [onnxruntime-gpu, onnxruntime]
    cpu_wheels: [onnxruntime]
    indexes: [onnxruntime-cuda]
    supplies:
      - {extras: [cuda], versions: ">=1.21", components: [cudart, nvrtc, curand, cufft]}
      - {extras: [cudnn], versions: ">=1.21", components: [cudnn, cublas]}

# Packages whose version is a CUDA release, with the components that conda installs for them. The wheel cuda-toolkit
# installs those that its extras name.
# Source: the packages' dependencies (second-hand).
releases:
  - {names: [cuda-version]}
  - {names: [cuda-nvcc, cuda-compiler], components: [nvvm]}
  - names: [cudatoolkit, cuda-runtime, cuda-libraries, pytorch-cuda]
    components: &libraries [cudart, cublas, nvrtc, curand, cufft, cusparse, cusolver, npp, nvjpeg]
    without_headers: true
  - {names: [cuda, cuda-toolkit, cuda-libraries-dev], components: *libraries}

# Wheels whose major version is a CUDA major.
majors: [cuda-bindings, cuda-python]

# conda packages that make it choose the frameworks' CPU builds.
cpu_switches: [cpuonly]
