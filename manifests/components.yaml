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

# The default base of an image, from conda-forge. These can't be asked for by name.
#
# series  the versions whose sonames the other packages here are linked to
# keep    for each folder of the image, the files of the package that go there

- name: glibc
  conda: sysroot_{subdir}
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
  conda: libgcc
  licence: GPL-3.0-or-later WITH GCC-exception-3.1
  keep:
    usr/lib64: [lib/libgcc_s.so.*, lib/libatomic.so.*]
    usr/share/licenses/libgcc: [share/licenses/*/*]

- name: libstdcxx
  conda: libstdcxx
  licence: GPL-3.0-or-later WITH GCC-exception-3.1
  keep:
    usr/lib64: [lib/libstdc++.so.*]
    usr/share/licenses/libstdcxx: [share/licenses/*/*]

- name: bash
  conda: bash
  series: "5"
  licence: GPL-3.0-or-later
  keep:
    usr/bin: [bin/bash]
    usr/share/licenses/bash: [info/licenses/*]

- name: readline
  conda: readline
  series: "8"
  licence: GPL-3.0-or-later
  keep:
    usr/lib64: [lib/libreadline.so.*]
    usr/share/licenses/readline: [info/licenses/*]

- name: ncurses
  conda: ncurses
  series: "6"
  licence: X11
  keep:
    usr/lib64: [lib/libtinfo*.so.*]
    usr/share/licenses/ncurses: [info/licenses/*]

- name: coreutils
  conda: coreutils
  series: "9"
  licence: GPL-3.0-or-later
  keep:
    usr/bin: [bin/*]
    usr/share/licenses/coreutils: [info/licenses/*]
