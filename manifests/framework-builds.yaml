# The published builds of each framework in frameworks.yaml, for `pick` and for files of pins.
#
#   requirement    what to give pip, without the version; the default is the framework's name. A build may have its own.
#   own_index      the address of the project's own index
#   releases       groups of versions that share their Pythons and their builds
#
# A build:
#   cuda           the series that it pins, or only a major if pip takes the newest libraries of that
#   index          its folder on the project's own index; without it, the build is on the default index
#   no_libraries   pip installs no CUDA with it
#   limit          a further requirement for GPUs below a capability, where pip would take a library that has dropped them
#   x86_64, aarch64
#                  the oldest glibc on which it and its dependencies install, and the GPUs that it has cubins for. With no
#                  `cubins`, it compiles its code at run time. `ptx` is the oldest GPU that it has PTX for. An architecture
#                  that is left out has no CUDA wheel.
#   checked        for each architecture, the versions whose real wheels were read, from `pip download --no-deps`.
#                  Whatever isn't listed was NOT checked against a wheel. For a build on the project's own index, it rests
#                  only on the project's documents: PyTorch's RELEASE.md, and its announcements of each support matrix.
#                  For the others, it's taken from the neighbouring versions.
#
# The Pythons of the default index's builds are from its file names, and the others are assumed to have the same.
# The cubins are from the list in libtorch_python.so, TensorFlow's cuda_config.h, and the .nv_fatbin sections of the others.

torch:
  own_index: https://download.pytorch.org/whl
  releases:
    - versions: [2.16.0]
      python: [3.11, 3.12, 3.13, 3.14, 3.15, 3.14t, 3.15t]
      builds:
        - cuda: "13.2"
          x86_64: &turing {glibc: "2.28", cubins: [75, 80, 86, 90, 100, 120]}
          aarch64: &arm {glibc: "2.28", cubins: [80, 90, 100, 110, 120]}
          checked: {x86_64: [2.16.0], aarch64: [2.16.0]}
    - versions: [2.15.0]
      python: [3.11, 3.12, 3.13, 3.14, 3.15, 3.14t, 3.15t]
      builds:
        - {cuda: "13.2", x86_64: *turing, aarch64: *arm, checked: {x86_64: [2.15.0], aarch64: [2.15.0]}}
        - {cuda: "13.0", index: cu130, x86_64: *turing, aarch64: *arm, checked: {}}
    - versions: [2.14.1, 2.14.0, 2.13.0, 2.12.1]
      python: [3.10, 3.11, 3.12, 3.13, 3.14, 3.14t]
      builds:
        - {cuda: "13.0", x86_64: *turing, aarch64: *arm, checked: {x86_64: [2.14.1, 2.13.0, 2.12.1], aarch64: [2.14.1]}}
        - {cuda: "13.2", index: cu132, x86_64: *turing, aarch64: *arm, checked: {}}
        - cuda: "12.6"
          index: cu126
          x86_64: &maxwell {glibc: "2.28", cubins: [50, 60, 70, 75, 80, 86, 90]}
          aarch64: &arm-12-6 {glibc: "2.28", cubins: [80, 90]}
          checked: {}
    - versions: [2.12.0]
      python: [3.10, 3.11, 3.12, 3.13, 3.14, 3.13t, 3.14t]
      builds:
        - {cuda: "13.0", x86_64: *turing, aarch64: *arm, checked: {}}
        - {cuda: "13.2", index: cu132, x86_64: *turing, aarch64: *arm, checked: {}}
        - {cuda: "12.6", index: cu126, x86_64: *maxwell, aarch64: *arm-12-6, checked: {}}
    - versions: [2.11.0]
      python: [3.10, 3.11, 3.12, 3.13, 3.14, 3.13t, 3.14t]
      builds:
        - {cuda: "13.0", x86_64: *turing, aarch64: *arm, checked: {x86_64: [2.11.0], aarch64: [2.11.0]}}
        - cuda: "12.8"
          index: cu128
          x86_64: *turing
          aarch64: &arm-12-8 {glibc: "2.28", cubins: [80, 90, 100, 120]}
          checked: {}
        - {cuda: "12.6", index: cu126, x86_64: *maxwell, aarch64: *arm-12-6, checked: {}}
    - versions: [2.10.0, 2.9.1, 2.9.0]
      python: [3.10, 3.11, 3.12, 3.13, 3.14, 3.13t, 3.14t]
      builds:
        - cuda: "12.8"
          x86_64: &volta {glibc: "2.28", cubins: [70, 75, 80, 86, 90, 100, 120]}
          checked: {x86_64: [2.10.0, 2.9.1]}
        - {cuda: "13.0", index: cu130, x86_64: *turing, aarch64: *arm, checked: {}}
        - {cuda: "12.8", index: cu128, x86_64: *volta, aarch64: *arm-12-8, checked: {}}
        - {cuda: "12.6", index: cu126, x86_64: *maxwell, aarch64: *arm-12-6, checked: {}}
    - versions: [2.8.0]
      python: [3.9, 3.10, 3.11, 3.12, 3.13, 3.13t]
      builds:
        - {cuda: "12.8", x86_64: *volta, checked: {x86_64: [2.8.0]}}
        - {cuda: "12.9", index: cu129, x86_64: *volta, checked: {}}
        - {cuda: "12.6", index: cu126, x86_64: *maxwell, checked: {}}
    - versions: [2.7.1, 2.7.0]
      python: [3.9, 3.10, 3.11, 3.12, 3.13, 3.13t]
      builds:
        - {cuda: "12.6", x86_64: *maxwell, checked: {x86_64: [2.7.1]}}
        - {cuda: "12.8", index: cu128, x86_64: *turing, checked: {}}
        - cuda: "11.8"
          index: cu118
          x86_64: &kepler-2-28 {glibc: "2.28", cubins: [37, 50, 60, 70, 75, 80, 86, 90]}
          checked: {}
    - versions: [2.6.0]
      python: [3.9, 3.10, 3.11, 3.12, 3.13]
      builds:
        - {cuda: "12.4", x86_64: &maxwell-2-17 {glibc: "2.17", cubins: [50, 60, 70, 75, 80, 86, 90]}, checked: {x86_64: [2.6.0]}}
        - {cuda: "12.6", index: cu126, x86_64: *maxwell, checked: {}}
        - {cuda: "11.8", index: cu118, x86_64: &kepler {glibc: "2.17", cubins: [37, 50, 60, 70, 75, 80, 86, 90]}, checked: {}}
    - versions: [2.5.1, 2.5.0]
      python: [3.9, 3.10, 3.11, 3.12, 3.13]
      builds:
        - {cuda: "12.4", x86_64: *maxwell-2-17, checked: {x86_64: [2.5.1]}}
        - {cuda: "12.1", index: cu121, x86_64: *maxwell-2-17, checked: {}}
        - {cuda: "11.8", index: cu118, x86_64: *kepler, checked: {}}
    - versions: [2.4.1, 2.4.0]
      python: [3.8, 3.9, 3.10, 3.11, 3.12]
      builds:
        - {cuda: "12.1", x86_64: *maxwell-2-17, checked: {x86_64: [2.4.1]}}
        - {cuda: "12.4", index: cu124, x86_64: *maxwell-2-17, checked: {}}
        - {cuda: "11.8", index: cu118, x86_64: *kepler, checked: {}}
    - versions: [2.3.1, 2.3.0, 2.2.2, 2.2.1, 2.2.0]
      python: [3.8, 3.9, 3.10, 3.11, 3.12]
      builds:
        - {cuda: "12.1", x86_64: *maxwell-2-17, checked: {x86_64: [2.3.1]}}
        - {cuda: "11.8", index: cu118, x86_64: *kepler, checked: {}}
    - versions: [2.1.2, 2.1.1, 2.1.0]
      python: [3.8, 3.9, 3.10, 3.11]
      builds:
        - {cuda: "12.1", x86_64: *maxwell-2-17, checked: {x86_64: [2.1.2]}}
        - {cuda: "11.8", index: cu118, x86_64: *kepler, checked: {}}
    - versions: [2.0.1, 2.0.0]
      python: [3.8, 3.9, 3.10, 3.11]
      builds:
        - {cuda: "11.7", x86_64: &kepler-11-7 {glibc: "2.17", cubins: [37, 50, 60, 70, 75, 80, 86]}, checked: {x86_64: [2.0.1]}}
        - {cuda: "11.8", index: cu118, x86_64: *kepler, checked: {}}
    - versions: [1.13.1, 1.13.0]
      python: [3.7, 3.8, 3.9, 3.10, 3.11]
      builds:
        - {cuda: "11.7", x86_64: *kepler-11-7, checked: {x86_64: [1.13.1]}}

# The wheels hold sm_50, and JAX's documents say that it needs sm_52.
jax:
  releases:
    - versions: [0.12.1, 0.12.0.1, 0.12.0, 0.11.2, 0.11.1]
      python: [3.12, 3.13, 3.14, 3.15, 3.14t, 3.15t]
      builds:
        - cuda: "13"
          requirement: "jax[cuda13]"
          x86_64: &jax-13 {glibc: "2.27", cubins: [75, 80, 90, 100, 110, 120], ptx: 120}
          aarch64: *jax-13
          checked: {x86_64: [0.12.1, 0.11.2], aarch64: [0.12.1]}
        - cuda: "12"
          requirement: "jax[cuda12]"
          limit: &cudnn {gpus_below: 7.5, requirement: nvidia-cudnn-cu12<9.11}
          x86_64: &jax-12 {glibc: "2.27", cubins: [52, 60, 70, 80, 90, 100, 120], ptx: 120}
          aarch64: *jax-12
          checked: {x86_64: [0.12.1, 0.11.2], aarch64: [0.12.1]}
    - versions: [0.11.0]
      python: [3.12, 3.13, 3.14, 3.14t]
      builds:
        - {cuda: "13", requirement: "jax[cuda13]", x86_64: *jax-13, aarch64: *jax-13, checked: {}}
        - {cuda: "12", requirement: "jax[cuda12]", limit: *cudnn, x86_64: *jax-12, aarch64: *jax-12, checked: {}}
    - versions: [0.10.2]
      python: [3.11, 3.12, 3.13, 3.14, 3.13t, 3.14t]
      builds:
        - cuda: "13"
          requirement: "jax[cuda13]"
          x86_64: *jax-13
          aarch64: *jax-13
          checked: {x86_64: [0.10.2], aarch64: [0.10.2]}
        - cuda: "12"
          requirement: "jax[cuda12]"
          limit: *cudnn
          x86_64: *jax-12
          aarch64: *jax-12
          checked: {x86_64: [0.10.2], aarch64: [0.10.2]}
    - versions: [0.10.1, 0.10.0, 0.9.2, 0.9.1, 0.9.0.1, 0.9.0, 0.8.3, 0.8.2, 0.8.1, 0.8.0, 0.7.2]
      python: [3.11, 3.12, 3.13, 3.14, 3.13t, 3.14t]
      builds:
        - cuda: "13"
          requirement: "jax[cuda13]"
          x86_64: &jax-13-no-thor {glibc: "2.27", cubins: [75, 80, 90, 100, 120], ptx: 120}
          aarch64: *jax-13-no-thor
          checked: {x86_64: [0.9.2, 0.8.3, 0.7.2]}
        - cuda: "12"
          requirement: "jax[cuda12]"
          limit: *cudnn
          x86_64: *jax-12
          aarch64: *jax-12
          checked: {x86_64: [0.9.2, 0.8.3, 0.7.2]}
    - versions: [0.7.1]
      python: [3.11, 3.12, 3.13, 3.14, 3.13t, 3.14t]
      builds:
        - {cuda: "12", requirement: "jax[cuda12]", limit: *cudnn, x86_64: *jax-12, aarch64: *jax-12, checked: {x86_64: [0.7.1]}}
    # From 0.6.0 it needs cuDNN 9.8, whose wheels need glibc 2.27.
    - versions: [0.7.0]
      python: [3.11, 3.12, 3.13, 3.13t]
      builds:
        - {cuda: "12", requirement: "jax[cuda12]", limit: *cudnn, x86_64: *jax-12, aarch64: *jax-12, checked: {x86_64: [0.7.0]}}
    - versions: [0.6.2, 0.6.1, 0.6.0]
      python: [3.10, 3.11, 3.12, 3.13, 3.13t]
      builds:
        - cuda: "12"
          requirement: "jax[cuda12]"
          limit: *cudnn
          x86_64: *jax-12
          aarch64: *jax-12
          checked: {x86_64: [0.6.2, 0.6.1, 0.6.0]}
    - versions: [0.5.3, 0.5.1]
      python: [3.10, 3.11, 3.12, 3.13, 3.13t]
      builds:
        - cuda: "12"
          requirement: "jax[cuda12]"
          limit: *cudnn
          x86_64: &jax-hopper {glibc: "2.17", cubins: [52, 60, 70, 80, 90], ptx: 90}
          aarch64: *jax-hopper
          checked: {x86_64: [0.5.3]}
    - versions: [0.5.0, 0.4.36, 0.4.35, 0.4.34]
      python: [3.10, 3.11, 3.12, 3.13]
      builds:
        - cuda: "12"
          requirement: "jax[cuda12]"
          limit: *cudnn
          x86_64: *jax-hopper
          aarch64: *jax-hopper
          checked: {x86_64: [0.5.0, 0.4.36]}
    - versions: [0.4.38]
      python: [3.10, 3.11, 3.12, 3.13]
      builds:
        - {cuda: "12", requirement: "jax[cuda12]", limit: *cudnn, x86_64: *jax-hopper, checked: {x86_64: [0.4.38]}}
    - versions: [0.4.33, 0.4.31]
      python: [3.10, 3.11, 3.12]
      builds:
        - cuda: "12"
          requirement: "jax[cuda12]"
          limit: *cudnn
          x86_64: *jax-hopper
          aarch64: *jax-hopper
          checked: {x86_64: [0.4.33]}
    - versions: [0.4.30]
      python: [3.9, 3.10, 3.11, 3.12]
      builds:
        - cuda: "12"
          requirement: "jax[cuda12]"
          limit: *cudnn
          x86_64: *jax-hopper
          aarch64: *jax-hopper
          checked: {x86_64: [0.4.30]}

# In its own list of GPUs, compute_90 means a cubin as well as PTX.
tensorflow:
  requirement: tensorflow[and-cuda]
  releases:
    - versions: [2.22.1, 2.22.0]
      python: [3.10, 3.11, 3.12, 3.13, 3.14]
      builds:
        - cuda: "12"
          limit: *cudnn
          x86_64: &tensorflow {glibc: "2.27", cubins: [60, 70, 80, 89, 90], ptx: 90}
          checked: {x86_64: [2.22.1, 2.22.0]}
    - versions: [2.21.0]
      python: [3.10, 3.11, 3.12, 3.13]
      builds:
        - {cuda: "12", limit: *cudnn, x86_64: *tensorflow, checked: {x86_64: [2.21.0]}}
    - versions: [2.20.0]
      python: [3.9, 3.10, 3.11, 3.12, 3.13]
      builds:
        - cuda: "12"
          limit: *cudnn
          x86_64: &tensorflow-2-17 {glibc: "2.17", cubins: [60, 70, 80, 89, 90], ptx: 90}
          checked: {x86_64: [2.20.0]}
    - versions: [2.19.1, 2.19.0, 2.18.1, 2.18.0]
      python: [3.9, 3.10, 3.11, 3.12]
      builds:
        - {cuda: "12.5", x86_64: *tensorflow-2-17, checked: {x86_64: [2.19.1, 2.18.1]}}
    - versions: [2.17.1, 2.17.0]
      python: [3.9, 3.10, 3.11, 3.12]
      builds:
        - {cuda: "12.3", x86_64: *tensorflow-2-17, checked: {x86_64: [2.17.1]}}
    - versions: [2.16.2, 2.16.1]
      python: [3.9, 3.10, 3.11, 3.12]
      builds:
        - cuda: "12.3"
          x86_64: &tensorflow-maxwell {glibc: "2.17", cubins: [50, 60, 70, 80, 90], ptx: 90}
          checked: {x86_64: [2.16.2, 2.16.1]}
    - versions: [2.15.1, 2.15.0]
      python: [3.9, 3.10, 3.11]
      builds:
        - cuda: "12.2"
          x86_64: &tensorflow-ampere {glibc: "2.17", cubins: [50, 60, 70, 75, 80], ptx: 80}
          checked: {x86_64: [2.15.1]}
    # The extra of 2.14 needs TensorRT, which has no wheel on the default index.
    - versions: [2.14.1, 2.14.0]
      python: [3.9, 3.10, 3.11]
      builds:
        - cuda: "11.8"
          requirement: tensorflow
          no_libraries: true
          x86_64: &tensorflow-kepler {glibc: "2.17", cubins: [35, 50, 60, 70, 75, 80], ptx: 80}
          checked: {x86_64: [2.14.1]}
    - versions: [2.13.1, 2.13.0]
      python: [3.8, 3.9, 3.10, 3.11]
      builds:
        - {cuda: "11.8", requirement: tensorflow, no_libraries: true, x86_64: *tensorflow-kepler, checked: {x86_64: [2.13.1]}}

cupy:
  releases:
    - versions: [14.3.0]
      python: [3.11, 3.12, 3.13, 3.14, 3.15, 3.14t, 3.15t]
      builds:
        - cuda: "12"
          requirement: "cupy-cuda12x[ctk]"
          x86_64: &cupy-12-2-24 {glibc: "2.24", cubins: [50, 52, 60, 61, 70, 75, 80, 86, 89, 90, 100f, 120f], ptx: 100}
          aarch64: *cupy-12-2-24
          checked: {x86_64: [14.3.0]}
    - versions: [14.2.0, 14.1.1, 14.1.0]
      python: [3.10, 3.11, 3.12, 3.13, 3.14, 3.14t]
      builds:
        - cuda: "13"
          requirement: "cupy-cuda13x[ctk]"
          x86_64: &cupy-13 {glibc: "2.27", cubins: [75, 80, 86, 89, 90, 100f, 120f], ptx: 120}
          aarch64: &cupy-13-arm {glibc: "2.27", cubins: [75, 80, 86, 87, 89, 90, 100f, 110, 120f], ptx: 120}
          checked: {x86_64: [14.2.0], aarch64: [14.2.0]}
        - cuda: "12"
          requirement: "cupy-cuda12x[ctk]"
          x86_64: &cupy-12 {glibc: "2.17", cubins: [50, 52, 60, 61, 70, 75, 80, 86, 89, 90, 100f, 120f], ptx: 100}
          aarch64: *cupy-12
          checked: {x86_64: [14.2.0], aarch64: [14.2.0]}
    - versions: [14.0.1, 14.0.0]
      python: [3.10, 3.11, 3.12, 3.13, 3.14]
      builds:
        - {cuda: "13", requirement: "cupy-cuda13x[ctk]", x86_64: *cupy-13, aarch64: *cupy-13-arm, checked: {x86_64: [14.0.1]}}
        - {cuda: "12", requirement: "cupy-cuda12x[ctk]", x86_64: *cupy-12, aarch64: *cupy-12, checked: {x86_64: [14.0.1]}}
    - versions: [13.6.0]
      python: [3.9, 3.10, 3.11, 3.12, 3.13]
      builds:
        - cuda: "13"
          requirement: cupy-cuda13x
          no_libraries: true
          x86_64: *cupy-13
          aarch64: *cupy-13-arm
          checked: {x86_64: [13.6.0]}
        - cuda: "12"
          requirement: cupy-cuda12x
          no_libraries: true
          x86_64: *cupy-12
          aarch64: *cupy-12
          checked: {x86_64: [13.6.0]}
        - cuda: "11"
          requirement: cupy-cuda11x
          no_libraries: true
          x86_64: &cupy-11 {glibc: "2.17", cubins: [35, 37, 50, 52, 60, 61, 70, 75, 80, 86, 89, 90], ptx: 90}
          checked: {x86_64: [13.6.0]}
    - versions: [13.4.1, 13.4.0]
      python: [3.9, 3.10, 3.11, 3.12, 3.13]
      builds:
        - cuda: "12"
          requirement: cupy-cuda12x
          no_libraries: true
          x86_64: &cupy-12-8 {glibc: "2.17", cubins: [50, 52, 60, 61, 70, 75, 80, 86, 89, 90, 100, 120], ptx: 100}
          aarch64: *cupy-12-8
          checked: {x86_64: [13.4.1]}
        - {cuda: "11", requirement: cupy-cuda11x, no_libraries: true, x86_64: *cupy-11, checked: {}}
    - versions: [13.3.0, 13.2.0, 13.1.0, 13.0.0]
      python: [3.9, 3.10, 3.11, 3.12]
      builds:
        - cuda: "12"
          requirement: cupy-cuda12x
          no_libraries: true
          x86_64: &cupy-hopper {glibc: "2.17", cubins: [50, 52, 60, 61, 70, 75, 80, 86, 89, 90], ptx: 90}
          aarch64: *cupy-hopper
          checked: {x86_64: [13.3.0]}
        - {cuda: "11", requirement: cupy-cuda11x, no_libraries: true, x86_64: *cupy-11, checked: {}}
    - versions: [12.3.0]
      python: [3.8, 3.9, 3.10, 3.11, 3.12]
      builds:
        - cuda: "12"
          requirement: cupy-cuda12x
          no_libraries: true
          x86_64: *cupy-hopper
          aarch64: *cupy-hopper
          checked: {x86_64: [12.3.0]}
        - {cuda: "11", requirement: cupy-cuda11x, no_libraries: true, x86_64: *cupy-11, checked: {}}

# The versions are those of numba-cuda. Its glibc is that of cuda-bindings, or of the CUDA 13 libraries.
numba:
  releases:
    - versions: [0.30.4, 0.29.0, 0.28.2, 0.27.0, 0.26.0]
      python: [3.10, 3.11, 3.12, 3.13, 3.14]
      builds:
        - cuda: "13"
          requirement: "numba-cuda[cu13]"
          x86_64: &numba-13 {glibc: "2.27"}
          aarch64: *numba-13
          checked: {x86_64: [0.30.4]}
        - cuda: "12"
          requirement: "numba-cuda[cu12]"
          x86_64: &numba-12 {glibc: "2.24"}
          aarch64: *numba-12
          checked: {x86_64: [0.30.4]}
    - versions: [0.24.0, 0.23.0, 0.22.2, 0.21.3]
      python: [3.10, 3.11, 3.12, 3.13]
      builds:
        - {cuda: "13", requirement: "numba-cuda[cu13]", x86_64: *numba-13, aarch64: *numba-13, checked: {}}
        - {cuda: "12", requirement: "numba-cuda[cu12]", x86_64: *numba-12, aarch64: *numba-12, checked: {}}
    - versions: [0.20.1]
      python: [3.9, 3.10, 3.11, 3.12, 3.13]
      builds:
        - {cuda: "13", requirement: "numba-cuda[cu13]", x86_64: *numba-13, aarch64: *numba-13, checked: {x86_64: [0.20.1]}}
        - {cuda: "12", requirement: "numba-cuda[cu12]", x86_64: *numba-12, aarch64: *numba-12, checked: {x86_64: [0.20.1]}}

onnxruntime:
  requirement: onnxruntime-gpu[cuda,cudnn]
  releases:
    - versions: [1.32.0]
      python: [3.11, 3.12, 3.13, 3.14, 3.13t, 3.14t]
      builds:
        - cuda: "13"
          x86_64: &onnx {glibc: "2.28", cubins: [75, 80, 86, 89, 90a, 120a]}
          aarch64: &onnx-arm {glibc: "2.34", cubins: [87, 89, 90a, 100f, 110a, 120f]}
          checked: {x86_64: [1.32.0], aarch64: [1.32.0]}
    - versions: [1.31.1, 1.31.0, 1.30.0, 1.29.0]
      python: [3.11, 3.12, 3.13, 3.14, 3.13t, 3.14t]
      builds:
        - cuda: "13"
          x86_64: *onnx
          aarch64: &onnx-arm-no-b200 {glibc: "2.34", cubins: [89, 90a, 120a, 121a]}
          checked: {x86_64: [1.31.1, 1.30.0, 1.29.0], aarch64: [1.31.1, 1.30.0, 1.29.0]}
    - versions: [1.28.0]
      python: [3.11, 3.12, 3.13, 3.14, 3.13t, 3.14t]
      builds:
        - cuda: "13"
          x86_64: &onnx-b200 {glibc: "2.27", cubins: [75, 80, 86, 89, 90a, 100a, 120a], ptx: 120}
          checked: {x86_64: [1.28.0]}
    # Its extras name packages that don't exist.
    - versions: [1.27.0]
      python: [3.11, 3.12, 3.13, 3.14, 3.13t, 3.14t]
      builds:
        - {cuda: "13", requirement: onnxruntime-gpu, no_libraries: true, x86_64: *onnx-b200, checked: {x86_64: [1.27.0]}}
    - versions: [1.26.0, 1.25.1, 1.25.0, 1.24.4, 1.24.1]
      python: [3.11, 3.12, 3.13, 3.14, 3.13t, 3.14t]
      builds:
        - cuda: "12"
          limit: *cudnn
          x86_64: &onnx-pascal {glibc: "2.27", cubins: [60, 70, 75, 80, 86, 90a], ptx: 90}
          checked: {x86_64: [1.26.0, 1.25.1, 1.24.4]}
    - versions: [1.23.2, 1.23.0, 1.22.0, 1.21.1, 1.21.0]
      python: [3.10, 3.11, 3.12, 3.13, 3.13t]
      builds:
        - {cuda: "12", limit: *cudnn, x86_64: *onnx-pascal, checked: {x86_64: [1.23.2, 1.22.0, 1.21.1]}}
    - versions: [1.20.2, 1.20.0]
      python: [3.10, 3.11, 3.12, 3.13, 3.13t]
      builds:
        - cuda: "12"
          requirement: onnxruntime-gpu
          no_libraries: true
          x86_64: &onnx-maxwell {glibc: "2.27", cubins: [52, 60, 61, 70, 75, 80], ptx: 52}
          checked: {x86_64: [1.20.2]}
    - versions: [1.19.2, 1.19.0]
      python: [3.8, 3.9, 3.10, 3.11, 3.12]
      builds:
        - {cuda: "12", requirement: onnxruntime-gpu, no_libraries: true, x86_64: *onnx-maxwell, checked: {x86_64: [1.19.2]}}
    - versions: [1.18.1]
      python: [3.8, 3.9, 3.10, 3.11, 3.12]
      builds:
        - {cuda: "11", requirement: onnxruntime-gpu, no_libraries: true, x86_64: *onnx-maxwell, checked: {x86_64: [1.18.1]}}
    - versions: [1.16.3, 1.16.0]
      python: [3.8, 3.9, 3.10, 3.11]
      builds:
        - cuda: "11"
          requirement: onnxruntime-gpu
          no_libraries: true
          x86_64: &onnx-2-17 {glibc: "2.17", cubins: [52, 60, 61, 70, 75, 80], ptx: 52}
          checked: {x86_64: [1.16.3]}
