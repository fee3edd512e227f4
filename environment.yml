# Everything the build needs, from conda-forge: for machines without root, and for Pascal cards such
# as the GTX 1050 Ti, which CUDA 13 and cuDNN 9.11 dropped. See docs/building.md.
name: overspill
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cuda-version=12.9
  - cuda-nvcc
  - cuda-cudart-dev
  - cuda-nvtx-dev
  - libcublas-dev
  - cudnn=9.10.2
  - nccl
  - openmpi
  - gcc=13
  - gxx=13
  - cmake
  - make
  - ninja
  - cli11
  - doctest
  - fmt
  - hdf5=*=nompi*
  - laszip
  - libexif
  - libhwy
  - libjpeg-turbo
  - liblzf
  - libpng
  - libtiff
  - libwebp-base
  - nlohmann_json
  - onednn=*=omp*
  - tbb-devel
  - tomlplusplus
  - zlib
