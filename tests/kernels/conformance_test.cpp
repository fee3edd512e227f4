#include <cxxabi.h>

#include <typeinfo>

#include "kernels/rig.hpp"

namespace {

template <class Kernel>
void check_kernel() {
  const std::unique_ptr<char, void (*)(void*)> name(
      abi::__cxa_demangle(typeid(Kernel).name(), nullptr, nullptr, nullptr), std::free);
  SUBCASE(name.get()) {
    overspill::test::Rig rig;
    overspill::test::conform<Kernel>(rig);
  }
}

template <class... Kernels>
void check_registry(const std::variant<Kernels...>* /*registry*/) {
  (check_kernel<Kernels>(), ...);
}

}  // namespace

TEST_CASE("every kernel conforms on the device under test") {
  check_registry(static_cast<const overspill::kernels::Call*>(nullptr));
}
