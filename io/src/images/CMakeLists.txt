find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)
# libexif installs no CMake package.
find_path(EXIF_INCLUDE_DIR libexif/exif-data.h REQUIRED)
find_library(EXIF_LIBRARY exif REQUIRED)

target_sources(overspill_io PRIVATE fit_square.cpp image.cpp jpeg.cpp png.cpp)
target_include_directories(overspill_io SYSTEM PRIVATE ${EXIF_INCLUDE_DIR})
target_link_libraries(overspill_io PRIVATE JPEG::JPEG PNG::PNG ${EXIF_LIBRARY})
