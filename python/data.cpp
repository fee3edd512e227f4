// Every call keeps the GIL, so no thread is inside HDF5 when a DataLoader forks.
#include "data.hpp"

#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "io/data_set.hpp"

namespace overspill::python {
namespace {

namespace nb = nanobind;

template <class Number>
using Buffer = nb::ndarray<Number, nb::c_contig, nb::device::cpu>;

io::Split& split_of(io::DataSet& set, bool is_test) {
  return is_test ? set.test.value() : set.train;
}

/// Names need not be UTF-8.
nb::list as_bytes(const std::vector<std::string>& texts) {
  nb::list list;
  for (const std::string& text : texts) list.append(nb::bytes(text.data(), text.size()));
  return list;
}

}  // namespace

void bind_data(nb::module_& module) {
  using Number = std::optional<std::int64_t>;
  nb::class_<io::DataSet>(module, "Shards")
      .def(
          "__init__",
          [](io::DataSet* set, const std::filesystem::path& path, Number points, Number test_area,
             Number ignored, const std::string& data_key, const std::string& label_key) {
            // Each worker would keep a copy of its own, and the system caches the files anyway.
            new (set) io::DataSet(io::open_data_set(path, {.points = points,
                                                           .test_area = test_area,
                                                           .cache_bytes = 0,
                                                           .ignored_value = ignored,
                                                           .for_evaluation = true,
                                                           .data_key = data_key,
                                                           .label_key = label_key}));
          },
          nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg().none(), nb::arg(), nb::arg())
      .def_ro("classes", &io::DataSet::classes)
      .def_ro("ignored_label", &io::DataSet::ignored_label)
      .def("class_names", [](const io::DataSet& set) { return as_bytes(set.class_names); })
      .def("warnings", [](const io::DataSet& set) { return as_bytes(set.warnings); })
      .def("shape", [](const io::DataSet& set) { return set.train.sample_shape(); })
      .def("labels_per_sample",
           [](const io::DataSet& set) { return set.train.labels_per_sample(); })
      .def("size",
           [](io::DataSet& set, bool is_test) {
             return is_test && !set.test ? 0 : split_of(set, is_test).size();
           })
      .def("read",
           [](io::DataSet& set, bool is_test, std::int64_t index, const Buffer<float>& data,
              const Buffer<std::int32_t>& labels) {
             split_of(set, is_test)
                 .read({&index, 1}, {data.data(), data.size()}, {labels.data(), labels.size()});
           })
      .def("read_slab", [](io::DataSet& set, bool is_test, std::int64_t index, std::int64_t first,
                           const Buffer<float>& data, const Buffer<std::int32_t>& labels) {
        split_of(set, is_test)
            .read_slab(index, first, {data.data(), data.size()}, {labels.data(), labels.size()});
      });
}

}  // namespace overspill::python
