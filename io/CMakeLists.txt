add_library(overspill_io STATIC
  src/data_set.cpp
  src/files.cpp
  src/hdf5.cpp
  src/idx.cpp
  src/listing.cpp
  src/prepare.cpp
  src/safetensors.cpp
  src/sampling.cpp
  src/shard.cpp
  src/split.cpp
  src/text.cpp)
target_include_directories(overspill_io PUBLIC include)
target_link_libraries(overspill_io PRIVATE
  overspill_hdf5 fmt::fmt Iconv::Iconv nlohmann_json::nlohmann_json ZLIB::ZLIB)
