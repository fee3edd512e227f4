// overspill._core: the part of the public API that the package needs. _core.pyi has its types.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <system_error>

#include "overspill/overspill.hpp"

namespace {

namespace nb = nanobind;
using namespace overspill;

template <class Element>
using Array = nb::ndarray<const Element, nb::c_contig, nb::device::cpu>;
using Arrays = std::vector<std::variant<Array<float>, Array<std::int32_t>, Array<std::int64_t>>>;
using Floats = nb::ndarray<nb::numpy, float, nb::ndim<1>>;
using Unlocked = nb::call_guard<nb::gil_scoped_release>;

template <class Element>
std::span<const Element> span_of(const Array<Element>& array) {
  return {array.data(), array.size()};
}

std::vector<Input> inputs_of(const Arrays& arrays) {
  std::vector<Input> inputs;
  for (const auto& array : arrays)
    inputs.push_back(std::visit([](const auto& one) { return Input(span_of(one)); }, array));
  return inputs;
}

/// Lets other threads run while `compute` does, and hands its result to NumPy.
template <class Compute>
Floats computed(const Compute& compute) {
  auto values = std::make_unique<std::vector<float>>();
  {
    const nb::gil_scoped_release unlocked;
    *values = compute();
  }
  const nb::capsule owner(
      values.get(), [](void* owned) noexcept { delete static_cast<std::vector<float>*>(owned); });
  std::vector<float>* owned = values.release();
  return {owned->data(), {owned->size()}, owner};
}

/// A forked child, such as a DataLoader's worker, has neither a trainer's threads nor its arenas.
class ProcessTrainer {
 public:
  ProcessTrainer(const Model& model, const TrainerOptions& options)
      : trainer_(std::make_unique<Trainer>(model, options)) {}
  ~ProcessTrainer() {
    if (getpid() != owner_) [[maybe_unused]]
      const Trainer* abandoned = trainer_.release();
  }
  ProcessTrainer(const ProcessTrainer&) = delete;
  ProcessTrainer& operator=(const ProcessTrainer&) = delete;

  Trainer* operator->() const {
    if (getpid() != owner_)
      throw std::runtime_error("a trainer works only in the process that made it");
    return trainer_.get();
  }

 private:
  pid_t owner_ = getpid();
  std::unique_ptr<Trainer> trainer_;
};

/// As `os.fsdecode`, since a message may hold a path that is not UTF-8.
nb::object decoded(const char* text) { return nb::steal(PyUnicode_DecodeFSDefault(text)); }

void bind_errors() {
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const BudgetError& error) {
      const nb::object kind = nb::module_::import_("overspill._errors").attr("BudgetError");
      const char* memory = error.memory() == BudgetError::Memory::device ? "device" : "host";
      PyErr_SetObject(kind.ptr(), kind(decoded(error.what()), memory, error.least_bytes()).ptr());
    } catch (const std::system_error& error) {
      PyErr_SetObject(PyExc_OSError,
                      nb::make_tuple(error.code().value(), decoded(error.what())).ptr());
    } catch (const std::invalid_argument& error) {
      PyErr_SetObject(PyExc_ValueError, decoded(error.what()).ptr());
    } catch (const std::runtime_error& error) {
      PyErr_SetObject(PyExc_RuntimeError, decoded(error.what()).ptr());
    }
  });
}

void bind_options(nb::module_& module) {
  nb::enum_<Optimizer>(module, "Optimizer")
      .value("sgd", Optimizer::sgd)
      .value("adam", Optimizer::adam)
      .value("adamw", Optimizer::adamw);
  nb::enum_<Strategy>(module, "Strategy")
      .value("auto", Strategy::automatic)
      .value("offload", Strategy::offload)
      .value("recompute", Strategy::recompute);
  nb::enum_<Precision>(module, "Precision")
      .value("fp32", Precision::fp32)
      .value("tf32", Precision::tf32);
  nb::class_<ParameterGroup>(module, "ParameterGroup")
      .def(nb::init<double, double, double, double, double, double, bool>());
  nb::class_<TrainerOptions>(module, "Options")
      .def(nb::init<>())
      .def_rw("batch_size", &TrainerOptions::batch_size)
      .def_rw("optimizer", &TrainerOptions::optimizer)
      .def_rw("momentum", &TrainerOptions::momentum)
      .def_rw("label_smoothing", &TrainerOptions::label_smoothing)
      .def_rw("clip_gradient_norm", &TrainerOptions::clip_gradient_norm)
      .def_rw("seed", &TrainerOptions::seed)
      .def_rw("precision", &TrainerOptions::precision)
      .def_rw("evaluation_only", &TrainerOptions::evaluation_only)
      .def_rw("device", &TrainerOptions::device)
      .def_rw("device_memory", &TrainerOptions::device_memory)
      .def_rw("host_memory", &TrainerOptions::host_memory)
      .def_rw("tile", &TrainerOptions::tile)
      .def_rw("strategy", &TrainerOptions::strategy)
      .def_rw("cost_cache", &TrainerOptions::cost_cache)
      .def_rw("ignored_label", &TrainerOptions::ignored_label);
}

void bind_trainer(nb::module_& module) {
  using Self = const ProcessTrainer&;
  using Path = const std::filesystem::path&;
  nb::class_<Model>(module, "Model")
      .def("__init__", [](Model* model, const std::string& description) {
        new (model) Model(parse_model(description));
      });
  nb::class_<ProcessTrainer>(module, "Trainer")
      .def(nb::init<const Model&, const TrainerOptions&>(), Unlocked())
      .def("plan", [](Self self) { return to_json(self->plan()); })
      .def("device", [](Self self) { return self->device(); })
      .def("steps_done", [](Self self) { return self->steps_done(); })
      .def("set_steps_done", [](Self self, std::int64_t steps) { self->set_steps_done(steps); })
      .def(
          "switch_model",
          [](Self self, const Model& model, std::int64_t batch_size) {
            self->switch_model(model, batch_size);
          },
          Unlocked())
      .def("step",
           [](Self self, const Arrays& inputs, const Array<std::int32_t>& labels,
              const std::vector<ParameterGroup>& groups) {
             const nb::gil_scoped_release unlocked;
             return self->step(inputs_of(inputs), span_of(labels), groups);
           })
      .def("predict",
           [](Self self, const Arrays& inputs) {
             return computed([&] { return self->predict(inputs_of(inputs)); });
           })
      .def("tensor",
           [](Self self, const std::string& name) {
             return computed([&] { return self->tensor(name); });
           })
      .def("set_tensor",
           [](Self self, const std::string& name, const Array<float>& values) {
             self->set_tensor(name, span_of(values));
           })
      .def(
          "save_weights", [](Self self, Path path) { self->save_weights(path); }, Unlocked())
      .def(
          "save_checkpoint",
          [](Self self, Path path, const std::string& note) { self->save_checkpoint(path, note); },
          Unlocked())
      .def("load_checkpoint", [](Self self, Path path) {
        std::string note;
        {
          const nb::gil_scoped_release unlocked;
          note = read_checkpoint(path).note;
          self->load_checkpoint(path);
        }
        return decoded(note.c_str());
      });
}

}  // namespace

NB_MODULE(_core, module) {
  nb::set_leak_warnings(false);  // A script's trainer often lives until the interpreter ends.
  bind_errors();
  bind_options(module);
  bind_trainer(module);
  module.def("parse_bytes", parse_bytes);
}
