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

#include "data.hpp"
#include "devices/team.hpp"
#include "overspill/overspill.hpp"
#include "team.hpp"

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

/// A forked child, such as a DataLoader's worker, has neither the threads nor the arenas of these.
template <class Held>
class InOneProcess {
 public:
  template <class... Arguments>
  explicit InOneProcess(const Arguments&... arguments)
      : held_(std::make_unique<Held>(arguments...)) {}
  ~InOneProcess() {
    if (getpid() != owner_) [[maybe_unused]]
      const Held* abandoned = held_.release();
  }
  InOneProcess(const InOneProcess&) = delete;
  InOneProcess& operator=(const InOneProcess&) = delete;

  Held* operator->() const {
    if (getpid() != owner_) {
      throw std::runtime_error(
          std::string(std::is_same_v<Held, Trainer> ? "a trainer" : "a wrapped model") +
          " works only in the process that made it");
    }
    return held_.get();
  }

 private:
  pid_t owner_ = getpid();
  std::unique_ptr<Held> held_;
};

/// A method that shows one of its object's host slots to NumPy, or returns None for an empty one.
/// The array keeps the object alive.
template <class Held, class Method>
auto slot_view(Method method) {
  return [method](const InOneProcess<Held>& self, std::size_t index) {
    const auto slot = (self.operator->()->*method)(index);
    constexpr bool kIsConstant = std::is_const_v<typename decltype(slot)::element_type>;
    using Byte = std::conditional_t<kIsConstant, const std::uint8_t, std::uint8_t>;
    using Bytes = nb::ndarray<nb::numpy, Byte, nb::ndim<1>>;
    if (slot.empty()) return std::optional<Bytes>();
    return std::optional(
        Bytes(reinterpret_cast<Byte*>(slot.data()), {slot.size()}, nb::find(self)));
  };
}

/// The runtime calls, copies and drops the result without the GIL. `compute` sees the slots as
/// arrays that are valid until it returns.
std::function<void(const HostTask&)> host_function(const nb::callable& compute) {
  const std::shared_ptr<nb::callable> held(new nb::callable(compute), [](nb::callable* own) {
    const nb::gil_scoped_acquire locked;
    delete own;
  });
  return [held](const HostTask& task) {
    const nb::gil_scoped_acquire locked;
    const auto arrays = [](const auto& slots) {
      using Bytes = nb::ndarray<nb::numpy, std::uint8_t, nb::ndim<1>>;
      nb::list list;
      for (const auto& slot : slots) {
        // PyTorch has no tensors that are read-only.
        void* data = const_cast<std::byte*>(slot.data());
        list.append(slot.empty() ? nb::none()
                                 : nb::cast(Bytes(data, {slot.size()}, nb::handle()),
                                            nb::rv_policy::reference));
      }
      return list;
    };
    (*held)(task.number, task.samples, task.is_gradient, arrays(task.inputs), arrays(task.outputs));
  };
}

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
      .value("tf32", Precision::tf32)
      .value("fp16", Precision::fp16)
      .value("bf16", Precision::bf16);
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
      .def_rw("deterministic", &TrainerOptions::deterministic)
      .def_rw("evaluation_only", &TrainerOptions::evaluation_only)
      .def_rw("device", &TrainerOptions::device)
      .def_rw("device_memory", &TrainerOptions::device_memory)
      .def_rw("host_memory", &TrainerOptions::host_memory)
      .def_rw("tile", &TrainerOptions::tile)
      .def_rw("slabs", &TrainerOptions::slabs)
      .def_rw("strategy", &TrainerOptions::strategy)
      .def_rw("cost_cache", &TrainerOptions::cost_cache)
      .def_rw("ignored_label", &TrainerOptions::ignored_label)
      .def("join", [](TrainerOptions& options, const Ranks& ranks) {
        options.ranks = std::make_shared<Ranks>(ranks);
      });
}

void bind_trainer(nb::module_& module) {
  using Self = const InOneProcess<Trainer>&;
  using Path = const std::filesystem::path&;
  nb::class_<Model>(module, "Model")
      .def("__init__",
           [](Model* model, const std::string& description) {
             new (model) Model(parse_model(description));
           })
      .def("__init__",
           [](Model* model, const std::string& description, const nb::callable& compute) {
             new (model) Model(parse_model(description, host_function(compute)));
           });
  nb::class_<InOneProcess<Trainer>>(module, "Trainer")
      .def(nb::init<const Model&, const TrainerOptions&>(), Unlocked())
      .def("plan", [](Self self) { return to_json(self->plan()); })
      .def("device", [](Self self) { return self->device(); })
      .def("precision_note", [](Self self) { return self->plan().precision_note; })
      .def("loss_scale", [](Self self) { return self->loss_scale().scale; })
      .def("updates_done",
           [](Self self) { return self->steps_done() - self->loss_scale().skipped_steps; })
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
      .def("step_with",
           [](Self self, const Arrays& inputs, const std::vector<ParameterGroup>& groups,
              const nb::callable& loss) {
             const nb::gil_scoped_release unlocked;
             return self->step_with(inputs_of(inputs), groups, [&] {
               const nb::gil_scoped_acquire locked;
               return static_cast<double>(nb::float_(loss()));
             });
           })
      .def("output", slot_view<Trainer>(&Trainer::output))
      .def("output_gradient", slot_view<Trainer>(&Trainer::output_gradient))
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
        CheckpointInfo saved;
        {
          const nb::gil_scoped_release unlocked;
          saved = read_checkpoint(path);
          self->load_checkpoint(path);
        }
        return nb::make_tuple(decoded(saved.note.c_str()), saved.precision,
                              std::max<std::size_t>(saved.ranks.size(), 1));
      });
}

void bind_runner(nb::module_& module) {
  using Self = const InOneProcess<Runner>&;
  nb::class_<InOneProcess<Runner>>(module, "Runner")
      .def(nb::init<const TrainerOptions&>(), Unlocked())
      .def("device", [](Self self) { return self->device(); })
      .def(
          "load",
          [](Self self, const Model& model, std::int64_t samples, Precision precision) {
            self->load(model, samples, precision);
          },
          Unlocked())
      .def(
          "precision_note", [](Self self) { return self->plan().precision_note; }, Unlocked())
      .def(
          "plan", [](Self self) { return to_json(self->plan()); }, Unlocked())
      .def("parameter", slot_view<Runner>(&Runner::parameter))
      .def("input", slot_view<Runner>(&Runner::input))
      .def("output", slot_view<Runner>(&Runner::output))
      .def("output_gradient", slot_view<Runner>(&Runner::output_gradient))
      .def("parameter_gradient", slot_view<Runner>(&Runner::parameter_gradient))
      .def("input_gradient", slot_view<Runner>(&Runner::input_gradient))
      .def(
          "forward",
          [](Self self, std::uint64_t seed, std::int64_t first_sample) {
            self->forward(seed, first_sample);
          },
          Unlocked())
      .def(
          "backward", [](Self self) { self->backward(); }, Unlocked());
}

}  // namespace

NB_MODULE(_core, module) {
  nb::set_leak_warnings(false);  // A script's trainer often lives until the interpreter ends.
  bind_errors();
  python::bind_data(module);
  python::bind_ranks(module);
  bind_options(module);
  bind_trainer(module);
  bind_runner(module);
  module.def("parse_bytes", parse_bytes);
}
