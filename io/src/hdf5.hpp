// A thin layer over HDF5's C API. That library is not thread-safe by default, so every use of it
// must hold an hdf5::Lock.
#pragma once

#include <hdf5.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

namespace overspill::io::hdf5 {

/// Also stops HDF5 from printing its errors, a setting that can belong to the thread.
class Lock {
 public:
  Lock();

 private:
  std::unique_lock<std::recursive_mutex> held_;
};

/// Owns an identifier of any kind. It may be invalid, which tests as false.
class Handle {
 public:
  explicit Handle(hid_t id = H5I_INVALID_HID) : id_(id) {}
  ~Handle();
  Handle(Handle&& other) noexcept : id_(std::exchange(other.id_, H5I_INVALID_HID)) {}
  Handle& operator=(Handle&& other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }

  explicit operator bool() const { return id_ >= 0; }
  hid_t operator*() const { return id_; }

 private:
  hid_t id_;
};

/// The most specific cause of the last failure.
std::string last_error();

inline constexpr const char* kRewrite = "write the file again with h5py, as docs/formats.md shows";

/// What to add to a `cause` that may be a format newer than this HDF5. Otherwise empty.
std::string newer_format_advice(const std::string& cause);

/// Read-only and without file locks, which fail on NFS and beside another reader.
Handle open_file(const std::filesystem::path& path);

/// Of its links, those inside groups too, up to a thousand.
std::vector<std::string> link_names(const Handle& file);
std::vector<std::int64_t> dimensions(const Handle& data_set);

/// Writes a file, and takes the Lock itself. Failures throw std::runtime_error.
class Writer {
 public:
  enum class Mode : std::uint8_t { create, extend };
  Writer(std::filesystem::path path, Mode mode);

  /// Adds an empty data set, which grows along its first axis. Each chunk has a checksum.
  void add_data_set(const std::string& name, hid_t type,
                    const std::vector<std::int64_t>& row_shape);
  /// `type` is that of `values`.
  void append(const std::string& name, hid_t type, std::int64_t rows, const void* values);
  /// `owner` is a data set's name, or "/". An empty shape makes a scalar.
  void add_attribute(const char* owner, const char* name, hid_t type,
                     const std::vector<std::int64_t>& shape, const void* values);
  void flush();

 private:
  void check(bool succeeded) const;

  std::filesystem::path path_;
  Handle file_;
  std::map<std::string, Handle> sets_;
};

}  // namespace overspill::io::hdf5
