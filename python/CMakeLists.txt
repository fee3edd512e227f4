find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

set(CMAKE_UNITY_BUILD OFF)
# With nanobind's core in a package of its own, one module serves every Python from 3.10 on. pip
# builds it so. Other builds are for one Python, and keep the core inside.
option(OVERSPILL_STABLE_ABI "Build one module for all Pythons, which needs nanobind-backend" OFF)
if(OVERSPILL_STABLE_ABI)
  set(split BACKEND_MODULE nanobind_backend)
endif()
nanobind_add_module(_core NB_SUPPRESS_WARNINGS ${split} data.cpp module.cpp team.cpp)
if(TARGET nanobind-static)  # Its sources are held to neither our warnings nor our lint.
  set_target_properties(nanobind-static PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  target_compile_options(nanobind-static PRIVATE -w)
endif()
target_include_directories(_core PRIVATE ../runtime)  # Ranks and shards are no part of the C++ API.
target_link_libraries(_core PRIVATE Overspill::overspill overspill_io)
# So that none of our libraries' symbols can meet PyTorch's copies of them.
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)

# The CUDA module is found through these paths.
set(package ${PROJECT_BINARY_DIR}/python/overspill)
set_target_properties(_core PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${package} BUILD_RPATH ${PROJECT_BINARY_DIR}/lib INSTALL_RPATH $ORIGIN/lib)

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION overspill)
  install(TARGETS overspill RUNTIME DESTINATION overspill/bin)
  if(OVERSPILL_HAS_CUDA)
    # NVIDIA's wheels lie beside the package.
    set(folders cu13 cublas cudnn nccl)
    list(TRANSFORM folders REPLACE "(.+)" "$ORIGIN/../../nvidia/\\1/lib")
    set_target_properties(overspill_cuda PROPERTIES INSTALL_RPATH "${folders}")
    install(TARGETS overspill_cuda LIBRARY DESTINATION overspill/lib)
  endif()
  return()
endif()

# With links to the sources, build/python is a folder for PYTHONPATH.
file(MAKE_DIRECTORY ${package})
file(GLOB sources CONFIGURE_DEPENDS overspill/_* overspill/*.py)
list(FILTER sources EXCLUDE REGEX __pycache__)
foreach(source ${sources} ${PROJECT_BINARY_DIR}/bin)
  get_filename_component(name ${source} NAME)
  file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
endforeach()
