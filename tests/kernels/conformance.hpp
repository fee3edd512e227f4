#pragma once

#include <cxxabi.h>

#include <memory>
#include <typeinfo>

#include "kernels/rig.hpp"

namespace overspill::test {

inline std::string demangle(const std::string& symbol) {
  const std::unique_ptr<char, void (*)(void*)> name(
      abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr), std::free);
  return name ? name.get() : symbol;
}

template <class Kernel>
void check_kernel() {
  INFO(demangle(typeid(Kernel).name()));
  // An odd width, and one that takes a card's four or eight lanes and all of the CPU's kinds.
  for (const Index columns : {19, 40}) {
    Rig rig(columns);
    conform<Kernel>(rig);
  }
}

/// The one conformance suite: the same for the CPU back end, the stand-in and a card.
inline void check_every_kernel() {
  []<class... Kernels>(const std::variant<Kernels...>*) {
    (check_kernel<Kernels>(), ...);
  }(static_cast<const kernels::Call*>(nullptr));
}

}  // namespace overspill::test
