#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <stdexcept>
#include <string>

namespace overspill::devices {

/// Page-aligned host memory straight from the kernel, which is resident only once it is touched.
class Pages {
 public:
  explicit Pages(std::size_t bytes)
      : bytes_(bytes),
        data_(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
    if (data_ == MAP_FAILED) {
      throw std::runtime_error("the system refused " + std::to_string(bytes) + " bytes of memory");
    }
    // Only advice, so a refusal is harmless. A forked data loader would have every page copied.
    madvise(data_, bytes, MADV_HUGEPAGE);
    madvise(data_, bytes, MADV_DONTFORK);
  }
  ~Pages() { munmap(data_, bytes_); }
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;

  [[nodiscard]] std::byte* data() const { return static_cast<std::byte*>(data_); }

 private:
  std::size_t bytes_;
  void* data_;
};

}  // namespace overspill::devices
