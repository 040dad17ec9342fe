# Python packages that build C code while they run. A packed environment that has one needs a C compiler, Python's headers
# and a libcuda to link to.
#
#   title             how messages name it
#   packages          its wheels and conda packages
#   driver_variable   the variable that names the folder of that libcuda
#   driver_header     its own copy of cuda.h in site-packages, which gives the functions that it may call

- title: Triton, which torch.compile uses,
  packages: [triton, pytorch-triton, torchtriton]
  driver_variable: TRITON_LIBCUDA_PATH
  driver_header: triton/backends/nvidia/include/cuda.h
