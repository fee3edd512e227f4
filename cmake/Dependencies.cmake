# The two sources of libraries must not mix. A conda environment that is active but is not ours would
# still offer its own HDF5, through the h5cc on the path.
if(DEFINED ENV{CONDA_PREFIX} AND EXISTS "$ENV{CONDA_PREFIX}/include/dnnl.hpp")
  list(PREPEND CMAKE_PREFIX_PATH "$ENV{CONDA_PREFIX}")
  set(OVERSPILL_FROM_CONDA ON)
elseif(DEFINED ENV{CONDA_PREFIX})
  set(CMAKE_IGNORE_PATH "$ENV{CONDA_PREFIX}" "$ENV{CONDA_PREFIX}/bin")
endif()

find_package(Threads REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(TBB REQUIRED)
find_package(fmt REQUIRED)
find_package(hwy 1 REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(CLI11 2 REQUIRED)
find_package(tomlplusplus 3 REQUIRED)
find_package(ZLIB REQUIRED)
find_package(Iconv REQUIRED)

# Debian's shared HDF5 brings in curl and a TLS stack, which the bundle would have to carry. So
# programs take its archive, which a shared library cannot.
find_package(HDF5 REQUIRED COMPONENTS C)
get_filename_component(hdf5_folder "${HDF5_C_LIBRARY_hdf5}" DIRECTORY)
find_library(HDF5_ARCHIVE libhdf5.a PATHS "${hdf5_folder}" NO_DEFAULT_PATH)
set(hdf5_libraries ${HDF5_C_LIBRARIES})
if(HDF5_ARCHIVE)
  list(TRANSFORM hdf5_libraries REPLACE "(.*/libhdf5\\.so)$"
    "$<IF:$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>,${HDF5_ARCHIVE},\\1>")
endif()
add_library(overspill_hdf5 INTERFACE IMPORTED)
target_include_directories(overspill_hdf5 INTERFACE ${HDF5_C_INCLUDE_DIRS})
target_link_libraries(overspill_hdf5 INTERFACE ${hdf5_libraries})
# A filter's plug-in, such as Debian's for lzf, may expect to find HDF5 in the program that loads it.
target_link_options(overspill_hdf5 INTERFACE
  "$<$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>:LINKER:--export-dynamic-symbol=H5*>")

# Debian's CMake package for oneDNN wants OpenCL headers, which we do not need.
find_path(ONEDNN_INCLUDE_DIR dnnl.hpp REQUIRED)
find_library(ONEDNN_LIBRARY dnnl REQUIRED)
add_library(oneDNN::oneDNN UNKNOWN IMPORTED)
set_target_properties(oneDNN::oneDNN PROPERTIES
  IMPORTED_LOCATION "${ONEDNN_LIBRARY}"
  INTERFACE_INCLUDE_DIRECTORIES "${ONEDNN_INCLUDE_DIR}")

unset(CMAKE_IGNORE_PATH)
