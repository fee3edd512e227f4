#pragma once

#include <memory>
#include <type_traits>

namespace overspill::kernels {

template <auto Destroy>
struct DestroyWith {
  template <class Handle>
  void operator()(Handle handle) const {
    Destroy(handle);  // A failure here leaves nothing to undo, and destructors cannot throw.
  }
};

/// Owns a handle of a C library, which the function `Destroy` releases.
template <class Handle, auto Destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, DestroyWith<Destroy>>;

}  // namespace overspill::kernels
