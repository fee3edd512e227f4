add_library(overspill_io STATIC
  src/data_set.cpp
  src/events.cpp
  src/exact_json.cpp
  src/files.cpp
  src/hdf5.cpp
  src/hdf5_storage.cpp
  src/idx.cpp
  src/image_augmentation.cpp
  src/inspect/inspect.cpp
  src/inspect/preview.cpp
  src/labelling.cpp
  src/listing.cpp
  src/names.cpp
  src/predictions.cpp
  src/prepare/blocks.cpp
  src/prepare/class_table.cpp
  src/prepare/idx_images.cpp
  src/prepare/image_writer.cpp
  src/prepare/images.cpp
  src/prepare/kinds.cpp
  src/prepare/labelled_points.cpp
  src/prepare/layout.cpp
  src/prepare/masks.cpp
  src/prepare/pipeline.cpp
  src/prepare/point_sampling.cpp
  src/prepare/prepare.cpp
  src/prepare/scenes.cpp
  src/prepare/set_writer.cpp
  src/prepare/shapes.cpp
  src/prepare/sources.cpp
  src/prepare/volumes.cpp
  src/safetensors.cpp
  src/sampling.cpp
  src/shard.cpp
  src/shard_names.cpp
  src/split.cpp
  src/spool.cpp
  src/text.cpp
  src/unpacked.cpp)
# public/ has the part of the installed API that is defined here.
target_include_directories(overspill_io PUBLIC include public PRIVATE src)
target_link_libraries(overspill_io PRIVATE
  overspill_hdf5 fmt::fmt Iconv::Iconv nlohmann_json::nlohmann_json TBB::tbb ZLIB::ZLIB)
add_subdirectory(src/geometry)
add_subdirectory(src/images)
