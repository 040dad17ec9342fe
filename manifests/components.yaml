# What each component installs, and what each source calls it.
#
# kind           release (the default): its version is set by the CUDA release
#                add-on: it has versions of its own, each built for one CUDA major
#                compiler: part of the GCC that `--with gcc` installs
#                driver: the libcuda for forward compatibility
#                base: part of an image's default base
# part           it comes with another component, and can't be asked for by name
# needs, wants   other components that it brings: always, or where the release has them
# libraries      the shared libraries to keep; the first must be in the archive, and * ends a prefix
# symbols        functions whose names show that a program opens the library at run time
# conda          packages, where {subdir} stands for linux-64 or linux-aarch64
# conda_headers  further packages, for when `headers` is asked for
# wheel          projects; -cu11, -cu12 or -cu13 may follow
# nvidia         keys in NVIDIA's redistrib manifests
# series         the versions whose sonames the other packages here are linked to
# files          about how many files each archive adds, where that is many
# keep           for each folder, the files of the archive that go straight into it
# tree           for each folder, the files that go under it with their paths; ! leaves some out
#
# A name can be followed by the CUDA releases in which it applies, or for an add-on by its own versions.
# Where two components share an archive, the first one here keeps the files of both.

- name: cudart
  default: true
  libraries: [libcudart]
  conda: ["cuda-cudart_{subdir}"]
  conda_headers: ["cuda-cudart-dev_{subdir}", "cuda-driver-dev_{subdir}"]
  wheel: [nvidia-cuda-runtime]
  nvidia: [cuda_cudart]

- name: cublas
  default: true
  libraries: [libcublas, libcublasLt]
  symbols: [cublasCreate_v2, cublasLtCreate]
  conda: [libcublas]
  conda_headers: [libcublas-dev]
  wheel: [nvidia-cublas]
  nvidia: [libcublas]

- name: nvrtc
  default: true
  libraries: [libnvrtc, libnvrtc-builtins]
  symbols: [nvrtcCompileProgram]
  conda: [cuda-nvrtc]
  conda_headers: [cuda-nvrtc-dev]
  wheel: [nvidia-cuda-nvrtc]
  nvidia: [cuda_nvrtc]

- name: curand
  libraries: [libcurand]
  symbols: [curandCreateGenerator]
  conda: [libcurand]
  conda_headers: [libcurand-dev]
  wheel: [nvidia-curand]
  nvidia: [libcurand]

- name: cufft
  needs: [nvjitlink >=12.4]
  libraries: [libcufft, libcufftw]
  symbols: [cufftDestroy]
  conda: [libcufft]
  conda_headers: [libcufft-dev]
  wheel: [nvidia-cufft]
  nvidia: [libcufft]

- name: cusparse
  needs: [nvjitlink >=12]
  libraries: [libcusparse]
  symbols: [cusparseCreate]
  conda: [libcusparse]
  conda_headers: [libcusparse-dev]
  wheel: [nvidia-cusparse]
  nvidia: [libcusparse]

- name: cusolver
  needs: [cublas, cusparse]
  libraries: [libcusolver, libcusolverMg]
  symbols: [cusolverDnCreate, cusolverSpCreate]
  conda: [libcusolver]
  conda_headers: [libcusolver-dev]
  wheel: [nvidia-cusolver]
  nvidia: [libcusolver]

- name: nvjitlink
  libraries: [libnvJitLink]
  conda: [libnvjitlink]
  conda_headers: [libnvjitlink-dev]
  wheel: [nvidia-nvjitlink]
  nvidia: [libnvjitlink]

- name: cudnn
  kind: add-on
  needs: [cublas, nvrtc]
  libraries: [libcudnn, libcudnn_*]
  symbols: [cudnnCreate]
  conda: [cudnn <9.10, libcudnn >=9.10]
  conda_headers: [libcudnn-dev >=9.10]
  wheel: [nvidia-cudnn]
  nvidia: [cudnn]

# conda-forge builds its own, which needs a newer libstdc++ than most systems have.
- name: nccl
  kind: add-on
  licence: BSD-3-Clause
  libraries: [libnccl]
  symbols: [ncclCommInitRank]
  wheel: [nvidia-nccl]

# The wheels before CUDA 13 have ptxas and no nvcc.
- name: nvcc
  needs: [headers, cudart-static, nvvm >=13]
  conda: [cuda-nvcc-tools, "cuda-nvcc-dev_{subdir}", "cuda-crt-tools >=12.2,<13", "cuda-nvvm-tools >=12.2,<13"]
  wheel: [nvidia-cuda-nvcc >=13]
  nvidia: [cuda_nvcc]

- name: nvvm
  part: true
  conda: [cuda-nvvm-tools >=13]
  wheel: [nvidia-nvvm]
  nvidia: [libnvvm]

# Its own archive holds include/crt. Each library brings its own headers.
- name: headers
  needs: [cudart, cccl]
  wants: [cudart-static, profiler-api]
  conda: ["cuda-nvcc-dev_{subdir} <12.2", "cuda-crt-dev_{subdir} >=12.2", cuda-crt-tools >=13]
  wheel: [nvidia-cuda-nvcc <13, nvidia-cuda-crt >=13]
  nvidia: [cuda_nvcc <13, cuda_crt >=13]

- name: cccl
  files: 2000
  part: true
  licence: Apache-2.0 WITH LLVM-exception
  conda: ["cuda-cccl_{subdir}"]
  wheel: [nvidia-cuda-cccl]
  nvidia: [cuda_cccl <13.5, cccl >=13.5]

- name: cudart-static
  part: true
  conda: ["cuda-cudart-static_{subdir}"]
  wheel: [nvidia-cuda-runtime >=13]
  nvidia: [cuda_cudart]

- name: profiler-api
  part: true
  conda: [cuda-profiler-api]
  wheel: [nvidia-cuda-profiler-api]
  nvidia: [cuda_profiler_api]

# With no libstdc++.so here, programs get it linked in, and so run where the system's is older. libgomp.a can't go into a
# shared library.
# conda's `specs` would add the folder that the package was built in to every program's rpath.
- name: gcc
  files: 300
  kind: compiler
  needs: [binutils, sysroot, libgomp]
  licence: GPL-3.0-or-later WITH GCC-exception-3.1
  conda: ["gcc_impl_{subdir}", "gxx_impl_{subdir}", "libgcc-devel_{subdir}", "libstdcxx-devel_{subdir}"]
  tree:
    gcc:
      - "bin/*-conda-linux-gnu-*"
      - "lib/gcc/**"
      - "libexec/gcc/**"
      - "*-conda-linux-gnu/include/**"
      - "*-conda-linux-gnu/lib*/*"
      - "share/licenses/**"
      - "!**/specs"
      - "!**/libstdc++.so"
      - "!**/libgomp.a"
      - "!**/lib*san*"
      - "!**/cc1obj*"
      - "!**/plugin/**"
      - "!**/install-tools/**"
      - "!**/finclude/**"

- name: binutils
  kind: compiler
  part: true
  needs: [zstd]
  licence: GPL-3.0-or-later
  conda: ["binutils_impl_{subdir}", "ld_impl_{subdir}"]
  tree:
    gcc: ["bin/*-conda-linux-gnu-*", "*-conda-linux-gnu/bin/*"]

- name: zstd
  kind: compiler
  part: true
  series: "1"
  licence: BSD-3-Clause
  conda: [zstd]
  tree:
    gcc: ["lib/libzstd.so.*"]

- name: libgomp
  kind: compiler
  part: true
  licence: GPL-3.0-or-later WITH GCC-exception-3.1
  conda: [libgomp]
  keep:
    lib: [lib/libgomp.so.*]

- name: sysroot

  files: 800
  kind: compiler
  part: true
  licence: LGPL-2.1-or-later
  conda: ["sysroot_{subdir}", "kernel-headers_{subdir}"]
  tree:
    gcc: ["*/sysroot/lib*", "*/sysroot/lib*/*", "*/sysroot/usr/lib", "*/sysroot/usr/lib*/*", "*/sysroot/usr/include/**"]

- name: compat
  kind: driver
  part: true
  conda: [cuda-compat-impl]
  nvidia: [nvidia_driver]
  keep:
    compat:
      - "**/libcuda.so*"
      - "**/libcudadebugger.so*"
      - "**/libnvidia-gpucomp.so*"
      - "**/libnvidia-nvvm*.so*"
      - "**/libnvidia-ptxjitcompiler.so*"
      - "!**/lib32/*"
      - "!**/32/*"

- name: glibc
  kind: base
  conda: ["sysroot_{subdir}"]
  licence: LGPL-2.1-or-later
  keep:
    usr/lib64:
      - "*/sysroot/lib64/ld-*"
      - "*/sysroot/lib64/lib[cm][.-]*so*"
      - "*/sysroot/lib64/libanl*.so*"
      - "*/sysroot/lib64/libdl*.so*"
      - "*/sysroot/lib64/libmvec*.so*"
      - "*/sysroot/lib64/libnss_dns*.so*"
      - "*/sysroot/lib64/libnss_files*.so*"
      - "*/sysroot/lib64/libpthread*.so*"
      - "*/sysroot/lib64/libresolv*.so*"
      - "*/sysroot/lib64/librt*.so*"
      - "*/sysroot/lib64/libutil*.so*"
      - "*/sysroot/lib/ld-linux-aarch64*"
    usr/share/licenses/glibc: ["info/licenses/*", "*/sysroot/usr/share/licenses/glibc/*"]

- name: libgcc
  kind: base
  conda: [libgcc]
  licence: GPL-3.0-or-later WITH GCC-exception-3.1
  keep:
    usr/lib64: [lib/libgcc_s.so.*, lib/libatomic.so.*]
    usr/share/licenses/libgcc: [share/licenses/*/*]

- name: libstdcxx
  kind: base
  conda: [libstdcxx]
  licence: GPL-3.0-or-later WITH GCC-exception-3.1
  keep:
    usr/lib64: [lib/libstdc++.so.*]
    usr/share/licenses/libstdcxx: [share/licenses/*/*]

- name: bash
  kind: base
  conda: [bash]
  series: "5"
  licence: GPL-3.0-or-later
  keep:
    usr/bin: [bin/bash]
    usr/share/licenses/bash: [info/licenses/*]

- name: readline
  kind: base
  conda: [readline]
  series: "8"
  licence: GPL-3.0-or-later
  keep:
    usr/lib64: [lib/libreadline.so.*]
    usr/share/licenses/readline: [info/licenses/*]

- name: ncurses
  kind: base
  conda: [ncurses]
  series: "6"
  licence: X11
  keep:
    usr/lib64: [lib/libtinfo*.so.*]
    usr/share/licenses/ncurses: [info/licenses/*]

- name: coreutils
  kind: base
  conda: [coreutils]
  series: "9"
  licence: GPL-3.0-or-later
  keep:
    usr/bin: [bin/*]
    usr/share/licenses/coreutils: [info/licenses/*]

# cuDNN is linked to it.
- name: zlib
  kind: base
  conda: [libzlib]
  series: "1"
  licence: Zlib
  keep:
    usr/lib64: [lib/libz.so.*]
    usr/share/licenses/zlib: [info/licenses/*]
