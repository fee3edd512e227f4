// What HDF5 trusts or passes over in how a data set is stored. It gives zeros for data in a file
// that is missing, and reads past a chunk's end if the chunk's shape is damaged. Hold an
// hdf5::Lock.
#pragma once

#include "hdf5.hpp"

namespace overspill::io::hdf5 {

/// Invalid if the file has nothing of that name. Refuses, with the cause, a data set that is there
/// but cannot be opened.
Handle open_data_set(const Handle& file, const std::filesystem::path& path,
                     const std::string& name);

struct Storage {
  std::vector<std::filesystem::path> other_files;  ///< That hold some of its values.
  std::vector<std::string> warnings;
};

/// Refuses a data set whose values could not be read rightly. `path` is the file that names it.
Storage check_storage(const Handle& set, const std::filesystem::path& path,
                      const std::string& name);

/// Why reading the data set has just failed, with a remedy if a filter is missing.
std::string read_failure(const Handle& set);

/// Whether it names a filter that HDF5 has no plug-in for.
bool lacks_filter(const Handle& set);

/// Whether it has no storage, in its own file or any other.
bool was_never_written(const Handle& set);

/// Whether its chunks pass through any filter but a checksum.
bool is_compressed(const Handle& set);

}  // namespace overspill::io::hdf5
