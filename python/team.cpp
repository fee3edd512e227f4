#include "team.hpp"

#include <nanobind/ndarray.h>

#include "devices/team.hpp"

namespace overspill::python {
namespace {

namespace nb = nanobind;

/// Valid until the call that takes it returns. PyTorch has no tensors that are read-only.
template <class Number, class Element>
nb::object array_over(std::span<Element> values) {
  void* data = const_cast<std::remove_const_t<Element>*>(values.data());
  return nb::cast(nb::ndarray<nb::numpy, Number, nb::ndim<1>>(data, {values.size()}, nb::handle()),
                  nb::rv_policy::reference);
}

/// Over an object with `all_gather`, `all_reduce` and `check`. Any thread may call, without the
/// GIL.
class PythonTeam final : public devices::Team {
 public:
  PythonTeam(int rank, int size, nb::handle peer) : Team(rank, size), peer_(peer) {}

  void all_gather(std::span<const std::byte> own, std::span<std::byte> all) override {
    call([&] {
      peer_.attr("all_gather")(array_over<std::uint8_t>(own), array_over<std::uint8_t>(all));
    });
  }
  void all_reduce(std::span<const float> own, std::span<float> sums) override {
    call([&] { peer_.attr("all_reduce")(array_over<float>(own), array_over<float>(sums)); });
  }
  void check(double waited_seconds) override {
    if (waited_seconds > 1) call([&] { peer_.attr("check")(waited_seconds); });
  }

 private:
  /// The error may be thrown again on another thread, so it keeps nothing of Python's.
  template <class Work>
  static void call(const Work& work) {
    const nb::gil_scoped_acquire locked;
    try {
      work();
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_Exception)) throw;  // Ctrl-C.
      throw std::runtime_error(nb::str(error.value()).c_str());
    }
  }

  nb::handle peer_;  ///< The package keeps it for the life of the process.
};

}  // namespace

void bind_ranks(nb::module_& module) {
  nb::class_<Ranks>(module, "Ranks")
      .def("__init__", [](Ranks* ranks, int rank, int size, nb::handle peer) {
        new (ranks) Ranks{size, std::make_shared<PythonTeam>(rank, size, peer), false};
      });
}

}  // namespace overspill::python
