# Not every distribution ships liblzf's CMake package, and its header's folder varies.
find_path(LZF_INCLUDE_DIR lzf.h PATH_SUFFIXES liblzf REQUIRED)
find_library(LZF_LIBRARY lzf REQUIRED)
find_library(LASZIP_LIBRARY laszip REQUIRED)
find_path(LASZIP_INCLUDE_DIR laszip/laszip_api.h REQUIRED)

target_sources(overspill_io PRIVATE
  fields.cpp
  geometry.cpp
  las.cpp
  npy.cpp
  pcd.cpp
  ply.cpp
  table.cpp
  text_meshes.cpp)
target_include_directories(overspill_io SYSTEM PRIVATE ${LZF_INCLUDE_DIR} ${LASZIP_INCLUDE_DIR})
target_link_libraries(overspill_io PRIVATE ${LZF_LIBRARY} ${LASZIP_LIBRARY})
