// A thin layer over HDF5's C API. That library is not thread-safe by default, so every use of it
// must hold an hdf5::Lock.
#pragma once

#include <hdf5.h>

#include <cstdint>
#include <filesystem>
#include <mutex>
#include <span>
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

/// Read-only and without file locks, which fail on NFS and beside another reader.
Handle open_file(const std::filesystem::path& path);

std::vector<std::string> top_level_names(const Handle& file);
std::vector<std::int64_t> dimensions(const Handle& data_set);

/// Writes a new file. Failures throw std::runtime_error.
class Writer {
 public:
  explicit Writer(std::filesystem::path path);

  void add_data_set(const char* name, hid_t type, const std::vector<std::int64_t>& shape,
                    const void* values);
  /// `owner` is a data set's name, or "/". An empty shape makes a scalar.
  void add_attribute(const char* owner, const char* name, hid_t type,
                     const std::vector<std::int64_t>& shape, const void* values);
  void flush();

 private:
  void check(bool succeeded) const;

  Lock lock_;
  std::filesystem::path path_;
  Handle file_;
};

}  // namespace overspill::io::hdf5
