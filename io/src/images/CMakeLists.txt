find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)
find_package(TIFF REQUIRED)
find_library(WEBP_LIBRARY webp REQUIRED)
# libexif installs no CMake package.
find_path(EXIF_INCLUDE_DIR libexif/exif-data.h REQUIRED)
find_library(EXIF_LIBRARY exif REQUIRED)

target_sources(overspill_io PRIVATE fit_square.cpp image.cpp jpeg.cpp png.cpp tiff.cpp volume.cpp webp_and_bitmaps.cpp)
target_include_directories(overspill_io SYSTEM PRIVATE ${EXIF_INCLUDE_DIR})
target_link_libraries(overspill_io PRIVATE JPEG::JPEG PNG::PNG TIFF::TIFF ${WEBP_LIBRARY} ${EXIF_LIBRARY})

# conda-forge has neither of these, so a build from there refuses their formats.
find_library(STB_LIBRARY stb)
find_library(NIFTI_LIBRARY nifti2)
find_path(NIFTI_INCLUDE_DIR nifti2_io.h PATH_SUFFIXES nifti)
if(STB_LIBRARY AND NIFTI_LIBRARY AND NOT OVERSPILL_FROM_CONDA)
  target_compile_definitions(overspill_io PRIVATE OVERSPILL_HAS_STB OVERSPILL_HAS_NIFTI)
  target_include_directories(overspill_io SYSTEM PRIVATE ${NIFTI_INCLUDE_DIR})
  target_link_libraries(overspill_io PRIVATE ${STB_LIBRARY} ${NIFTI_LIBRARY})
endif()
