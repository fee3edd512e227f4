# rattler-build build --recipe packaging/recipe.yaml -c conda-forge
context:
  version: 0.1.0

package:
  name: overspill
  version: ${{ version }}

source:
  path: ..

build:
  script:
    - export CONDA_PREFIX=$PREFIX CMAKE_ARGS="$CMAKE_ARGS -DOVERSPILL_CUDA=ON"
    - python -m pip install --no-deps --no-build-isolation -C cmake.define.OVERSPILL_STABLE_ABI=OFF -C wheel.py-api= .

requirements:
  build:
    - gcc_linux-64 13.*
    - gxx_linux-64 13.*
    - cuda-nvcc_linux-64 12.9.*
    - cmake
    - ninja
  host:
    - python 3.12.*
    - pip
    - nanobind
    - scikit-build-core
    - cuda-version 12.9.*
    - cuda-cudart-dev
    - cuda-nvtx-dev
    - libcublas-dev
    - cudnn 9.10.2.*
    - nccl
    - cli11
    - fmt
    - hdf5 * nompi*
    - laszip
    - libexif
    - libhwy
    - libiconv
    - libjpeg-turbo
    - liblzf
    - libpng
    - libtiff
    - libwebp-base
    - nlohmann_json
    - onednn * omp*
    - tbb-devel
    - tomlplusplus
    - zlib
  run:
    - python 3.12.*
    - numpy
    - laszip
    - libiconv
  run_constraints:
    - pytorch >=2.8

tests:
  - script:
      - python -c "import overspill._core"
      - overspill doctor --device cpu
      - overspill plan --model resnet18 --input-shape 64x64x3 --batch-size 8 --machine gtx1050ti

about:
  summary: Trains models that are larger than the card, at their full batch size
