# What each component installs, and what each source calls it.
#
# libraries  the shared libraries to keep; the first must be in the archive
# conda      {subdir} stands for linux-64 or linux-aarch64
# wheel      -cu11 or -cu12 is added for those majors
# nvidia     the key in NVIDIA's redistrib manifests

- name: cudart
  default: true
  libraries: [libcudart]
  conda: cuda-cudart_{subdir}
  wheel: nvidia-cuda-runtime
  nvidia: cuda_cudart

- name: cublas
  default: true
  libraries: [libcublas, libcublasLt]
  conda: libcublas
  wheel: nvidia-cublas
  nvidia: libcublas

- name: nvrtc
  default: true
  libraries: [libnvrtc, libnvrtc-builtins]
  conda: cuda-nvrtc
  wheel: nvidia-cuda-nvrtc
  nvidia: cuda_nvrtc
