#include "hdf5.hpp"

#include <algorithm>
#include <numeric>
#include <stdexcept>

#include "files.hpp"

namespace overspill::io::hdf5 {
namespace {

std::recursive_mutex& library_mutex() {
  static std::recursive_mutex mutex;
  return mutex;
}

Handle unlocked_access() {
  Handle access(H5Pcreate(H5P_FILE_ACCESS));
  H5Pset_file_locking(*access, false, true);
  return access;
}

Handle make_space(const std::vector<std::int64_t>& shape) {
  const std::vector<hsize_t> sizes(shape.begin(), shape.end());
  return Handle(shape.empty()
                    ? H5Screate(H5S_SCALAR)
                    : H5Screate_simple(static_cast<int>(sizes.size()), sizes.data(), nullptr));
}

}  // namespace

Lock::Lock() : held_(library_mutex()) {
  // HDF5's own exit handler crashes on a file that a full disk kept from closing.
  static const herr_t once = H5dont_atexit();
  static_cast<void>(once);
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
}

Handle::~Handle() {
  if (id_ < 0) return;
  const Lock lock;
  H5Idec_ref(id_);
}

std::string last_error() {
  std::string cause = "unknown cause";
  const auto keep = [](unsigned /*depth*/, const H5E_error2_t* error, void* out) -> herr_t {
    // The search for a filter's plug-in fails deeper down than the missing filter that explains it.
    if (error->desc != nullptr && error->maj_num != H5E_PLUGIN)
      *static_cast<std::string*>(out) = error->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_DOWNWARD, keep, &cause);
  // A failed system call comes with a dump of its arguments.
  constexpr std::string_view kSystem = "error message = '";
  const std::size_t at = cause.find(kSystem);
  if (at == std::string::npos) return cause;
  cause.erase(0, at + kSystem.size());
  return cause.substr(0, cause.find('\''));
}

std::string newer_format_advice(const std::string& cause) {
  if (cause.find("version") == std::string::npos) return {};
  return std::string(
             ". Unless it is damaged, it is in a newer format than this build reads, as h5py's "
             "libver='latest' writes (this is " H5_VERS_INFO "); ") +
         kRewrite;
}

Handle open_file(const std::filesystem::path& path) {
  require_file(path);
  const Handle access = unlocked_access();
  Handle file(H5Fopen(path.c_str(), H5F_ACC_RDONLY, *access));
  if (file) return file;
  const std::string cause = last_error();
  refuse(path, "it cannot be opened as HDF5 (" + cause + ")" + newer_format_advice(cause));
}

std::vector<std::string> link_names(const Handle& file) {
  std::vector<std::string> names;
  const auto add = [](hid_t /*group*/, const char* name, const H5L_info_t* /*info*/, void* out) {
    auto& found = *static_cast<std::vector<std::string>*>(out);
    found.emplace_back(name);
    return herr_t{found.size() < 1000 ? 0 : 1};
  };
  H5Lvisit(*file, H5_INDEX_NAME, H5_ITER_INC, add, &names);
  return names;
}

std::vector<std::int64_t> dimensions(const Handle& data_set) {
  const Handle space(H5Dget_space(*data_set));
  std::vector<hsize_t> sizes(std::max(H5Sget_simple_extent_ndims(*space), 0));
  H5Sget_simple_extent_dims(*space, sizes.data(), nullptr);
  return {sizes.begin(), sizes.end()};
}

Writer::Writer(std::filesystem::path path, Mode mode) : path_(std::move(path)) {
  const Lock lock;
  const Handle access = unlocked_access();
  file_ = Handle(mode == Mode::create ? H5Fcreate(path_.c_str(), H5F_ACC_EXCL, H5P_DEFAULT, *access)
                                      : H5Fopen(path_.c_str(), H5F_ACC_RDWR, *access));
  check(static_cast<bool>(file_));
}

void Writer::add_data_set(const std::string& name, hid_t type,
                          const std::vector<std::int64_t>& row_shape) {
  constexpr hsize_t kChunkBytes = 16384;  // Chunks are not compressed.
  constexpr hsize_t kSlabBytes = 262144;  // A larger sample is cut along its first axis.
  const Lock lock;
  std::vector<hsize_t> sizes{0};
  sizes.insert(sizes.end(), row_shape.begin(), row_shape.end());
  std::vector<hsize_t> most = sizes;
  std::vector<hsize_t> chunk = sizes;
  most[0] = H5S_UNLIMITED;
  const hsize_t row_bytes = std::accumulate(sizes.begin() + 1, sizes.end(),
                                            hsize_t{H5Tget_size(type)}, std::multiplies());
  chunk[0] = std::clamp<hsize_t>(kChunkBytes / row_bytes, 1, 256);
  if (row_shape.size() > 1 && row_bytes > kSlabBytes)
    chunk[1] = std::max<hsize_t>(sizes[1] * kSlabBytes / row_bytes, 1);
  const auto rank = static_cast<int>(sizes.size());
  const Handle space(H5Screate_simple(rank, sizes.data(), most.data()));
  const Handle creation(H5Pcreate(H5P_DATASET_CREATE));
  H5Pset_obj_track_times(*creation, false);  // So that the same input gives the same file.
  H5Pset_chunk(*creation, rank, chunk.data());
  H5Pset_fletcher32(*creation);
  const Handle access(H5Pcreate(H5P_DATASET_ACCESS));
  H5Pset_chunk_cache(*access, 1, 2 * kChunkBytes, 1);  // A larger row goes straight to the file.
  sets_[name] =
      Handle(H5Dcreate2(*file_, name.c_str(), type, *space, H5P_DEFAULT, *creation, *access));
  check(static_cast<bool>(sets_[name]));
}

void Writer::append(const std::string& name, hid_t type, std::int64_t rows, const void* values) {
  const Lock lock;
  const Handle& set = sets_.at(name);
  std::vector<std::int64_t> shape = dimensions(set);
  std::vector<hsize_t> start(shape.size());
  std::vector<hsize_t> sizes(shape.begin(), shape.end());
  start[0] = sizes[0];
  sizes[0] += rows;
  check(H5Dset_extent(*set, sizes.data()) >= 0);
  sizes[0] = shape[0] = rows;
  const Handle stored(H5Dget_space(*set));
  const Handle given = make_space(shape);
  check(H5Sselect_hyperslab(*stored, H5S_SELECT_SET, start.data(), nullptr, sizes.data(),
                            nullptr) >= 0 &&
        H5Dwrite(*set, type, *given, *stored, H5P_DEFAULT, values) >= 0);
}

void Writer::add_attribute(const char* owner, const char* name, hid_t type,
                           const std::vector<std::int64_t>& shape, const void* values) {
  const Lock lock;
  const Handle space = make_space(shape);
  const Handle attribute(
      H5Acreate_by_name(*file_, owner, name, type, *space, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
  check(attribute && H5Awrite(*attribute, type, values) >= 0);
}

void Writer::flush() {
  const Lock lock;
  check(H5Fflush(*file_, H5F_SCOPE_GLOBAL) >= 0);
}

void Writer::check(bool succeeded) const {
  if (!succeeded) throw std::runtime_error("cannot write " + path_.string() + ": " + last_error());
}

}  // namespace overspill::io::hdf5
