# Facts about drivers, GPUs and compilers that no source publishes in its metadata. Each table says where to check it.
# "Second-hand" marks one that was compiled from others' reports, and not from the document itself.

# The newest CUDA that each driver branch runs natively. A driver between two branches counts as the lower one.
# Source: the table of toolkit and driver versions in NVIDIA's CUDA release notes.
drivers:
  384: "9.0"
  390: "9.1"
  396: "9.2"
  410: "10.0"
  418: "10.1"
  440: "10.2"
  450: "11.0"
  455: "11.1"
  460: "11.2"
  465: "11.3"
  470: "11.4"
  495: "11.5"
  510: "11.6"
  515: "11.7"
  520: "11.8"
  525: "12.0"
  530: "12.1"
  535: "12.2"
  545: "12.3"
  550: "12.4"
  555: "12.5"
  560: "12.6"
  565: "12.7"
  570: "12.8"
  575: "12.9"
  580: "13.0"
  590: "13.1"
  595: "13.2"
  610: "13.3"
  615: "13.4"
  620: "13.5"

# For each CUDA major, the oldest driver that supports minor version compatibility.
# Source: NVIDIA's CUDA Compatibility guide.
minor_floors:
  11: "450.80.02"
  12: "525.60.13"
  13: "580"

# Every package is assumed to need at least this glibc. Some wheels are tagged with an older one than their files need.
# Source: the GLIBC_ symbol versions in cuBLAS for x86_64, up to CUDA 12.6.
oldest_glibc: "2.17"

# The glibc that a major version needs on an architecture, where its wheels are tagged with an older one.
# Source: the symbol versions in cuBLAS 12.4 and 12.6, cuRAND 10.3.5 and cuDNN 9.1. cuBLAS 11.11 and 13.11 need only 2.17.
understated_glibc:
  - {arch: aarch64, major: 12, needs: "2.27"}

# The glibc to assume for an archive whose source states none, from the given CUDA on.
# Source: the symbol versions in cuBLAS for x86_64. The aarch64 row is a cautious guess.
glibc:
  - {arch: x86_64, from: "11.0", needs: "2.17"}
  - {arch: x86_64, from: "12.8", needs: "2.27"}
  - {arch: aarch64, from: "11.0", needs: "2.28"}

# For each CUDA, the host branches on which its libcuda runs under forward compatibility. These are the ones
# that NVIDIA's container images accept; where its updates differ, those that all of them accept.
# Source: NVIDIA_REQUIRE_CUDA in those images (second-hand).
forward:
  "11.7": [470]
  "11.8": [470]
  "12.0": [470]
  "12.1": [470, 525]
  "12.2": [470, 525]
  "12.3": [470, 525, 535]
  "12.4": [470, 525, 535]
  "12.5": [470, 535, 550]
  "12.6": [470, 535, 550]
  "12.8": [470, 535, 550, 560, 565]
  "12.9": [535, 550, 560, 565, 570]
  "13.0": [535, 550, 565, 570, 575]
  "13.1": [535, 550, 570, 575, 580]
  "13.2": [535, 570, 580, 590]
  "13.3": [535, 570, 580]

# The GPUs that some versions of an add-on don't support: capabilities below `gpus_below`, or from `gpus_from` on.
# Source for cuDNN: the support matrix of each version in NVIDIA's documentation (second-hand).
# Source for NCCL: the cubins in the x86_64 wheels of 2.27.7 and 2.28.3. Older wheels hold PTX, so they have no upper bound.
# Source for the others: the cubins in the x86_64 wheels of cuSPARSELt 0.6.3 to 0.10.0, cuTENSOR 1.7.0, 2.2.0, 2.3.1 and
# 2.9.0, and NVSHMEM 3.3.20 and 3.9.1. A version between two that were read gets the stricter limit. NVSHMEM has no PTX.
add_ons:
  - {component: cudnn, versions: ">=8.8", gpus_below: "5.0"}
  - {component: cudnn, versions: ">=9.11", gpus_below: "7.5"}
  - {component: cudnn, versions: "<9.7", gpus_from: "10.0"}
  - {component: nccl, versions: ">=2.28", gpus_below: "6.0"}
  - {component: cusparselt, versions: ">=0", gpus_below: "8.0"}
  - {component: cutensor, versions: ">=1", gpus_below: "6.0"}
  - {component: cutensor, versions: ">=2.3", gpus_below: "7.0"}
  - {component: cutensor, versions: ">=2.4", gpus_below: "7.5"}
  - {component: nvshmem, versions: ">=3", gpus_below: "7.0"}
  - {component: nvshmem, versions: "<3.3", gpus_from: "10.0"}

# The oldest and newest GCC that nvcc accepts, from the given CUDA on.
# Source: each release's include/crt/host_config.h for the newest, and NVIDIA's installation guide for the oldest.
gcc:
  "11.4": [6, 11]
  "12.0": [6, 12]
  "12.4": [6, 13]
  "12.8": [6, 14]
  "13.0": [7, 15]
  "13.4": [7, 16]

# Each key is the first CUDA whose nvcc can compile with the headers of that glibc or a later one. Changing GCC doesn't help.
# Source: users' reports of nvcc's errors on the declarations in crt/math_functions.h.
header_clashes:
  "13.0": "2.41"
  "13.2": "2.42"

# The versions that cudarc accepts in CUDARC_CUDA_VERSION. Its build panics on any other.
# Source: build.rs of cudarc 0.19.10.
cudarc: ["11.4", "11.5", "11.6", "11.7", "11.8", "12.0", "12.1", "12.2", "12.3", "12.4", "12.5", "12.6", "12.8", "12.9",
         "13.0", "13.1", "13.2", "13.3", "13.4"]

# A warning to show when that release is chosen.
# Source: the known issues in NVIDIA's release notes.
warnings:
  13.2.1: cuBLAS in CUDA 13.2.1 can give wrong NVFP4 results; 13.2.2 fixes it.

# From a driver for this CUDA on, a Jetson runs cubins for earlier GPUs of its major. Before, it runs only its own.
# Source: the compatibility tables in PyTorch's torch/cuda/__init__.py (second-hand).
jetson_runs_other_cubins: "13.2"

# Cards that come only with an Arm processor, so naming one implies aarch64. Jetson boards imply it too.
# Source: NVIDIA's product descriptions (second-hand); each is built with a Grace processor.
arm_cards: [GH200, GB200, GB300, GB10, DGX Spark]

# Models of a line that `gpus` lists as a whole. They are used only to read part of a name, such as `6000pro`.
# Source: the table in the README of NVIDIA's open kernel modules.
models:
  RTX PRO: [RTX PRO 2000, RTX PRO 4000, RTX PRO 4500, RTX PRO 5000, RTX PRO 6000]

# For each compute capability, the first and last CUDA and the last driver branch that support it.
# A card matches when its words appear in order in a GPU's name, and the longest match wins.
# Letters and digits are separate words, so "V100" also matches "Tesla V100S-PCIE-32GB".
# Sources: `first` and `last` are the targets that NVRTC lists in each release, and a test compares them with it.
# Cards from 7.5 on were compared with the PCI IDs in the README of NVIDIA's open kernel modules 595.45.04. Older cards
# follow NVIDIA's table of compute capabilities, and `last_driver` its notices on legacy drivers (both second-hand).
gpus:
  - capability: "3.0"
    last: "10.2"
    cards: [K10, GRID K520, Quadro K2000, Quadro K4000, Quadro K4200, Quadro K5000, GTX 660, GTX 670, GTX 680, GTX 760, GTX 770,
            GTX 780M]
  - capability: "3.5"
    last: "11.8"
    last_driver: 470
    cards: [K20, K40, Quadro K5200, Quadro K6000, GTX 780, GTX TITAN, GT 710]
  - capability: "3.7"
    last: "11.8"
    last_driver: 470
    cards: [K80]
  - capability: "5.0"
    last: "12.9"
    last_driver: 580
    cards: [GTX 745, GTX 750, GTX 950M, GTX 960M, M10, Quadro K620, Quadro K1200, Quadro K2200, Quadro M500M,
            Quadro M520, Quadro M600M, Quadro M620, Quadro M1000M, Quadro M1200, Quadro M2000M]
  - capability: "5.2"
    last: "12.9"
    last_driver: 580
    cards: [GTX 950, GTX 960, GTX 970, GTX 980, GTX TITAN X, M4, M6, M40, M60, Quadro M2000, Quadro M4000, Quadro M5000, Quadro M6000,
            GTX 965M, Quadro M2200, Quadro M3000M]
  - capability: "5.3"
    last: "10.2"
    jetson: true
    cards: [Tegra X1, Jetson Nano]
  - capability: "6.0"
    last: "12.9"
    last_driver: 580
    cards: [P100, GP100]
  - capability: "6.1"
    last: "12.9"
    last_driver: 580
    cards: [GT 1030, GTX 1050, GTX 1060, GTX 1070, GTX 1080, TITAN X, TITAN Xp, P4, P6, P40, Quadro P, MX150, MX250,
            MX330, MX350]
  - capability: "6.2"
    last: "10.2"
    jetson: true
    cards: [Tegra X2, Jetson TX2]
  - capability: "7.0"
    last: "12.9"
    last_driver: 580
    cards: [V100, TITAN V, GV100, PG500, PG503]
  - capability: "7.2"
    last: "12.9"
    jetson: true
    cards: [Xavier]
  - capability: "7.5"
    cards: [T4, RTX 2060, RTX 2070, RTX 2080, GTX 1630, GTX 1650, GTX 1660, TITAN RTX, Quadro RTX, Quadro RTX 3000, Quadro RTX 4000,
            Quadro RTX 5000, Quadro RTX 6000, Quadro RTX 8000, T400, T500, T550, T600, T1000, T1200, T2000, MX450, MX550,
            CMP 30HX, CMP 40HX, CMP 50HX, DGX Display, D2450, D2480]
  - capability: "8.0"
    first: "11.0"
    cards: [A100, A30, A800, AX800, PG506, PG509]
  - capability: "8.6"
    first: "11.1"
    cards: [A10, A10G, A2, A16, A40, RTX 2050, RTX 3050, RTX 3060, RTX 3070, RTX 3080, RTX 3090, RTX A400, RTX A500, RTX A1000,
            RTX A2000, RTX A3000, RTX A4000, RTX A4500, RTX A5000, RTX A5500, RTX A6000, MX570, CMP 70HX, CMP 90HX]
  - capability: "8.7"
    first: "11.4"
    jetson: true
    cards: [Orin]
  - capability: "8.8"
    first: "13.0"
    cards: []
  - capability: "8.9"
    first: "11.8"
    cards: [L4, L2, L20, L40, L40S, RTX 4050, RTX 4060, RTX 4070, RTX 4080, RTX 4090, RTX 500 Ada, RTX 1000 Ada, RTX 2000 Ada,
            RTX 2000E Ada, RTX 3000 Ada, RTX 3500 Ada, RTX 4000 Ada, RTX 4000 SFF Ada, RTX 4500 Ada, RTX 5000 Ada, RTX 5880 Ada, RTX 6000 Ada,
            RTX 3050 A]
  - capability: "9.0"
    first: "11.8"
    cards: [H100, H200, GH200, H20, H800]
  - capability: "10.0"
    first: "12.8"
    cards: [B200, B100, GB200]
  - capability: "10.1"
    first: "12.8"
    last: "12.9"
    jetson: true
    cards: []
  - capability: "10.3"
    first: "12.9"
    cards: [B300, GB300]
  - capability: "10.7"
    first: "13.4"
    cards: [Rubin]
  - capability: "11.0"
    first: "13.0"
    jetson: true
    cards: [Thor]
  - capability: "12.0"
    first: "12.8"
    cards: [RTX 5050, RTX 5060, RTX 5070, RTX 5080, RTX 5090, RTX PRO, RTX 6000D]
  - capability: "12.1"
    first: "12.9"
    cards: [GB10, DGX Spark]
