// cuDNN's graph API. Each descriptor is also the real library's, which checks all that it can
// without a card. Engines and plans are made up, unless the card asks for the real heuristics.
#include <cudnn.h>
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "cuda_sim/operands.hpp"
#include "cuda_sim/streams.hpp"

using namespace overspill::sim;
using overspill::kernels::AnyNumber;
using overspill::kernels::Format;
using overspill::kernels::MutableReals;

struct cudnnContext {
  cudaStream_t stream = nullptr;
};

namespace {

using Descriptor = cudnnBackendDescriptor_t;
using Name = cudnnBackendAttributeName_t;
using Numbers = std::vector<std::int64_t>;
using Notes = std::vector<cudnnBackendNumericalNote_t>;

/// Whether a call comes from the real library, whose calls of its own functions can also land here.
bool is_inside_library = false;

template <class... Parameters>
cudnnStatus_t call_real(const char* name, Parameters... arguments) {
  const auto function = reinterpret_cast<cudnnStatus_t (*)(Parameters...)>(dlsym(RTLD_NEXT, name));
  const bool was_inside = std::exchange(is_inside_library, true);
  const cudnnStatus_t status = function(arguments...);
  is_inside_library = was_inside;
  return status;
}

cudnnStatus_t real_create(cudnnBackendDescriptorType_t type, Descriptor* made) {
  return call_real("cudnnBackendCreateDescriptor", type, made);
}
cudnnStatus_t real_destroy(Descriptor descriptor) {
  return call_real("cudnnBackendDestroyDescriptor", descriptor);
}
cudnnStatus_t real_finalize(Descriptor descriptor) {
  return call_real("cudnnBackendFinalize", descriptor);
}
cudnnStatus_t real_set(Descriptor descriptor, Name name, cudnnBackendAttributeType_t type,
                       std::int64_t count, const void* values) {
  return call_real("cudnnBackendSetAttribute", descriptor, name, type, count, values);
}
cudnnStatus_t real_get(Descriptor descriptor, Name name, cudnnBackendAttributeType_t type,
                       std::int64_t room, std::int64_t* count, void* values) {
  return call_real("cudnnBackendGetAttribute", descriptor, name, type, room, count, values);
}

template <class Body>
cudnnStatus_t call(const Body& body) {
  return api_call(CUDNN_STATUS_EXECUTION_FAILED, [&] {
    body();
    return CUDNN_STATUS_SUCCESS;
  });
}

void accepted(cudnnStatus_t status) {
  require(status == CUDNN_STATUS_SUCCESS, "cuDNN refuses a descriptor");
}

struct Engine {
  Notes notes;
  std::int64_t workspace_bytes = 0;
  bool can_be_planned = true;

  [[nodiscard]] bool has(cudnnBackendNumericalNote_t note) const {
    return std::ranges::find(notes, note) != notes.end();
  }
};

/// What a descriptor has been told.
struct Record {
  cudnnBackendDescriptorType_t type{};
  bool is_final = false;
  std::map<Name, Numbers> numbers;
  std::map<Name, std::vector<void*>> pointers;
  std::map<Name, float> factors;
  Engine engine;  ///< Of an engine, a configuration or a plan.

  [[nodiscard]] const Record& part(Name name) const;
  [[nodiscard]] bool is_made_up() const {
    return card().algorithms != Algorithms::real &&
           (type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR ||
            type == CUDNN_BACKEND_ENGINE_DESCRIPTOR || type == CUDNN_BACKEND_ENGINECFG_DESCRIPTOR ||
            type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  }
};

std::map<Descriptor, Record>& records() {
  static std::map<Descriptor, Record> all;
  return all;
}

Record& record_of(Descriptor descriptor) {
  const auto found = records().find(descriptor);
  require(found != records().end(), "a cuDNN descriptor is used after it was destroyed");
  return found->second;
}

const Record& Record::part(Name name) const {
  require(pointers.contains(name), "a cuDNN descriptor lacks a part");
  const Record& own = record_of(pointers.at(name).at(0));
  require(own.is_final, "a part of a cuDNN descriptor is not finalised");
  return own;
}

using Position = std::array<std::int64_t, 3>;

/// A tensor or a filter: sizes and strides in N, C, D, H, W order. With two axes, D is 1.
struct Array {
  std::int64_t id;
  Numbers size, stride;
  Format format = Format::f32;

  explicit Array(const Record& tensor)
      : id(tensor.numbers.at(CUDNN_ATTR_TENSOR_UNIQUE_ID)[0]),
        size(tensor.numbers.at(CUDNN_ATTR_TENSOR_DIMENSIONS)),
        stride(tensor.numbers.at(CUDNN_ATTR_TENSOR_STRIDES)) {
    const std::int64_t type = tensor.numbers.at(CUDNN_ATTR_TENSOR_DATA_TYPE)[0];
    if (type != CUDNN_DATA_FLOAT) format = type == CUDNN_DATA_HALF ? Format::f16 : Format::bf16;
    require((type == CUDNN_DATA_FLOAT || type == CUDNN_DATA_HALF || type == CUDNN_DATA_BFLOAT16) &&
                (size.size() == 4 || size.size() == 5),
            "a tensor is not four or five axes of real numbers");
    if (size.size() == 4) {
      size.insert(size.begin() + 2, 1);
      stride.insert(stride.begin() + 2, 0);
    }
    require(tensor.numbers.at(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)[0] <= 16,
            "a tensor promises more alignment than operands are checked for");
  }

  [[nodiscard]] std::size_t at(std::size_t n, std::size_t c, const Position& p) const {
    return n * stride[0] + c * stride[1] + p[0] * stride[2] + p[1] * stride[3] + p[2] * stride[4];
  }
  [[nodiscard]] std::int64_t positions() const { return size[2] * size[3] * size[4]; }
  [[nodiscard]] Position position(std::int64_t number) const {
    return {number / (size[3] * size[4]) % size[2], number / size[4] % size[3], number % size[4]};
  }
  [[nodiscard]] std::size_t span() const {
    return at(size[0] - 1, size[1] - 1, position(positions() - 1)) + 1;
  }
  [[nodiscard]] std::size_t bytes() const { return span() * bytes_of(format); }
  [[nodiscard]] MutableReals at(const Buffer& buffer, std::size_t place) const {
    return {const_cast<void*>(buffer.data), format, static_cast<std::int64_t>(place)};
  }
  [[nodiscard]] std::vector<float> read(const Buffer& buffer) const {
    std::vector<float> values(span());
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = AnyNumber::load(at(buffer, i));
    return values;
  }
  [[nodiscard]] Buffer buffer(const Record& pack) const {
    const Numbers& ids = pack.numbers.at(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
    const auto found = std::ranges::find(ids, id);
    require(found != ids.end(), "a tensor is given no pointer");
    return {pack.pointers.at(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS).at(found - ids.begin()),
            bytes()};
  }
};

/// Which of the three arrays a call computes from the other two.
enum class Result : std::uint8_t { y, x, w };

struct Roles {
  Result result;
  Name alpha, beta, window, x, w, y;
};

Roles roles_of(const Record& operation) {
  if (operation.type == CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR) {
    return {Result::y,
            CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
            CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA,
            CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
            CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
            CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
            CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y};
  }
  if (operation.type == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR) {
    return {Result::x,
            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA,
            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY};
  }
  require(operation.type == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
          "an operation is not a convolution");
  return {Result::w,
          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA,
          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY};
}

struct Problem {
  Result result;
  Array x, w, y;
  float alpha, beta;
  Numbers padding, stride, dilation;
  bool flipped = false;

  static Problem ranked_by(const Record& heuristics) {
    const Record& operation =
        heuristics.part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH).part(CUDNN_ATTR_OPERATIONGRAPH_OPS);
    return {operation, roles_of(operation)};
  }

  Problem(const Record& operation, const Roles& roles)
      : result(roles.result),
        x(operation.part(roles.x)),
        w(operation.part(roles.w)),
        y(operation.part(roles.y)),
        alpha(operation.factors.at(roles.alpha)),
        beta(operation.factors.at(roles.beta)) {
    const auto& window = operation.part(roles.window).numbers;
    const auto by_axis = [&](Name name, std::int64_t neutral) {
      Numbers numbers = window.at(name);
      numbers.insert(numbers.begin(), 3 - numbers.size(), neutral);
      return numbers;
    };
    padding = by_axis(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, 0);
    stride = by_axis(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, 1);
    dilation = by_axis(CUDNN_ATTR_CONVOLUTION_DILATIONS, 1);
    flipped = window.at(CUDNN_ATTR_CONVOLUTION_CONV_MODE)[0] == CUDNN_CONVOLUTION;
    require(x.format == w.format && x.format == y.format &&
                window.at(CUDNN_ATTR_CONVOLUTION_COMP_TYPE)[0] == CUDNN_DATA_FLOAT,
            "a convolution mixes formats, or does not sum in 32 bits");
    require(x.size[1] % w.size[1] == 0 && w.size[0] % (x.size[1] / w.size[1]) == 0,
            "a convolution's groups do not divide its channels");
    Numbers expected{x.size[0], w.size[0]};
    for (const int a : {0, 1, 2}) {
      const std::int64_t padded =
          padding[a] + x.size[2 + a] + by_axis(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, 0)[a];
      expected.push_back((padded - (w.size[2 + a] - 1) * dilation[a] - 1) / stride[a] + 1);
    }
    require(expected == y.size,
            "a convolution's output does not have the size that cuDNN gives it");
  }

  /// Calls `visit` with the offsets into x, w and y of each product, for its group's first channel.
  template <class Visit>
  void for_each_tap(const Visit& visit) const {
    const std::int64_t group_outputs = w.size[0] / (x.size[1] / w.size[1]);
    for (std::int64_t pixel = 0; pixel < y.size[0] * y.positions(); ++pixel) {
      const std::int64_t n = pixel / y.positions();
      const Position out = y.position(pixel);
      for (std::int64_t tap = 0; tap < w.positions(); ++tap) {
        const Position offset = w.position(tap);
        Position in{};
        bool is_inside = true;
        for (const int a : {0, 1, 2}) {
          in[a] = out[a] * stride[a] - padding[a] +
                  (flipped ? w.size[2 + a] - 1 - offset[a] : offset[a]) * dilation[a];
          is_inside = is_inside && in[a] >= 0 && in[a] < x.size[2 + a];
        }
        if (!is_inside) continue;
        for (std::int64_t k = 0, channel = 0; k < w.size[0]; channel += w.size[1]) {
          for (const std::int64_t end = k + group_outputs; k < end; ++k)
            visit(x.at(n, channel, in), w.at(k, 0, offset), y.at(n, k, out));
        }
      }
    }
  }

  [[nodiscard]] std::vector<double> solve(const float* xs, const float* ws, const float* ys) const {
    std::vector<double> sums((result == Result::y ? y : result == Result::x ? x : w).span());
    const std::size_t channels = w.size[1];
    const std::size_t x_step = x.stride[1];
    const std::size_t w_step = w.stride[1];
    for_each_tap([&](std::size_t i, std::size_t f, std::size_t o) {
      if (result == Result::y) {
        double sum = 0;
        for (std::size_t c = 0; c < channels; ++c)
          sum += double{xs[i + c * x_step]} * ws[f + c * w_step];
        sums[o] += sum;
      } else if (result == Result::x) {
        for (std::size_t c = 0; c < channels; ++c)
          sums[i + c * x_step] += double{ys[o]} * ws[f + c * w_step];
      } else {
        for (std::size_t c = 0; c < channels; ++c)
          sums[f + c * w_step] += double{ys[o]} * xs[i + c * x_step];
      }
    });
    return sums;
  }
};

/// Best first.
std::vector<Engine> made_up_engines(const Problem& problem) {
  std::vector<Engine> engines{{.can_be_planned = false},
                              {{CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS}},
                              {{CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC}},
                              {{CUDNN_NUMERICAL_NOTE_WINOGRAD, CUDNN_NUMERICAL_NOTE_TENSOR_CORE}}};
  if (problem.x.format != Format::f32) engines.pop_back();  // It would always be allowed.
  const auto bytes = static_cast<std::int64_t>(problem.x.bytes() + problem.y.bytes());
  if (card().algorithms != Algorithms::none)
    engines.push_back({{}, card().algorithms == Algorithms::greedy ? 2 * bytes : bytes});
  return engines;
}

/// A configuration remembers its heuristics under this name, which cuDNN gives it no attribute of.
constexpr Name kRankedBy = CUDNN_ATTR_ENGINEHEUR_RESULTS;

#if CUDNN_VERSION >= 90800
/// An RTX 2080, an RTX 3060 or an H100, as cuDNN describes a card that is not there.
Descriptor absent_card(int capability) {
  static const std::map<int, const char*> kCards{
      {75, R"("deviceVer":750,"multiProcessorCount":46,"maxSharedMemoryPerBlockOptin":65536,
              "reservedSharedMemoryPerBlock":0,"maxCtasPerSM":16,"maxThreadsPerSM":1024,
              "l2CacheSize":4194304,"smClockRateKHz":1710000,"memClockRateKHz":7000000,
              "totalGlobalMem":8589934592,"deviceName":"NVIDIA GeForce RTX 2080")"},
      {86, R"("deviceVer":860,"multiProcessorCount":28,"maxSharedMemoryPerBlockOptin":101376,
              "reservedSharedMemoryPerBlock":1024,"maxCtasPerSM":16,"maxThreadsPerSM":1536,
              "l2CacheSize":2359296,"smClockRateKHz":1777000,"memClockRateKHz":7501000,
              "totalGlobalMem":12884901888,"deviceName":"NVIDIA GeForce RTX 3060")"},
      {90, R"("deviceVer":900,"multiProcessorCount":132,"maxSharedMemoryPerBlockOptin":232448,
              "reservedSharedMemoryPerBlock":1024,"maxCtasPerSM":32,"maxThreadsPerSM":2048,
              "l2CacheSize":52428800,"smClockRateKHz":1980000,"memClockRateKHz":2619000,
              "totalGlobalMem":85899345920,"deviceName":"NVIDIA H100 80GB HBM3")"}};
  static std::map<int, Descriptor> made;
  require(kCards.contains(capability), "no card of that capability is described to cuDNN");
  Descriptor& properties = made[capability];
  if (properties != nullptr) return properties;
  const std::string json = std::string("{") + kCards.at(capability) + R"(,
      "warpSize":32,"maxSharedMemoryPerBlock":49152,"oversizedSharedMemoryPerBlock":0,
      "maxRegistersPerSM":65536,"regsPerBlock":65536,"maxThreadsPerBlock":1024,
      "maxBlockSize":[1024,1024,64],"maxGridSize":[2147483647,65535,65535],"supportCoopLaunch":1,
      "pciDeviceId":0,"isTccDriver":0,"cudaDeviceId":0,"driverVer":13000})";
  accepted(real_create(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &properties));
  accepted(real_set(properties, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR,
                    std::ssize(json), json.data()));
  accepted(real_finalize(properties));
  return properties;
}

/// In place of the handle, which the real library cannot make here.
void name_card(Descriptor descriptor, bool is_plan) {
  Descriptor properties = absent_card(card().compute_capability);
  accepted(real_set(
      descriptor, is_plan ? CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP : CUDNN_ATTR_ENGINEHEUR_DEVICEPROP,
      CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, static_cast<const void*>(&properties)));
}
#else
void name_card(Descriptor /*descriptor*/, bool /*is_plan*/) {
  throw Fault("cuDNN ranks engines for an absent card only from 9.8 on");
}
#endif

Notes real_notes(Descriptor configuration) {
  Descriptor engine = nullptr;
  accepted(real_create(CUDNN_BACKEND_ENGINE_DESCRIPTOR, &engine));
  std::int64_t count = 0;
  accepted(real_get(configuration, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                    &count, static_cast<void*>(&engine)));
  Notes notes(CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  accepted(real_get(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                    std::ssize(notes), &count, notes.data()));
  real_destroy(engine);
  notes.resize(count);
  return notes;
}

cudnnStatus_t finalize_plan(Descriptor descriptor, Record& plan) {
  require(plan.pointers.contains(CUDNN_ATTR_EXECUTION_PLAN_HANDLE), "a plan has no handle");
  plan.engine = plan.part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).engine;
  if (!plan.engine.can_be_planned) return CUDNN_STATUS_NOT_SUPPORTED;
  if (!plan.is_made_up()) {
    name_card(descriptor, true);
    const cudnnStatus_t status = real_finalize(descriptor);
    if (status != CUDNN_STATUS_SUCCESS) return status;
    plan.engine.notes = real_notes(plan.pointers.at(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG)[0]);
    std::int64_t count = 0;
    accepted(real_get(descriptor, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1,
                      &count, &plan.engine.workspace_bytes));
  }
  log().planned_workspaces.push_back(plan.engine.workspace_bytes);
  log().last_plan_has_tensor_cores = plan.engine.has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t finalize(Descriptor descriptor, Record& own) {
  if (own.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) return finalize_plan(descriptor, own);
  if (own.type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) {
    ++log().rankings;
    Problem::ranked_by(own);
    if (own.is_made_up()) return CUDNN_STATUS_SUCCESS;
    name_card(descriptor, false);
    return real_finalize(descriptor);
  }
  if (own.type == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR) {
    require(own.pointers.contains(CUDNN_ATTR_OPERATIONGRAPH_HANDLE), "a graph has no handle");
#if CUDNN_VERSION < 90800
    return CUDNN_STATUS_SUCCESS;  // The real library would want a real handle.
#endif
  }
  accepted(real_finalize(descriptor));
  return CUDNN_STATUS_SUCCESS;
}

/// Returns how many values the attribute has, and writes those that there is room for.
std::int64_t get_made_up(const Record& own, Name name, std::int64_t room, void* values) {
  if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
    const std::vector<Engine> engines = made_up_engines(Problem::ranked_by(own));
    for (std::int64_t i = 0; i < std::min(room, std::ssize(engines)); ++i)
      record_of(static_cast<Descriptor*>(values)[i]).engine = engines[i];
    return std::ssize(engines);
  }
  if (name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE) {
    std::copy_n(own.engine.notes.begin(), std::min(room, std::ssize(own.engine.notes)),
                static_cast<cudnnBackendNumericalNote_t*>(values));
    return std::ssize(own.engine.notes);
  }
  require(room == 1, "an attribute of one value is read as a list");
  if (name == CUDNN_ATTR_ENGINECFG_ENGINE) {
    record_of(*static_cast<Descriptor*>(values)).engine = own.engine;
  } else {
    require(name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, "the stand-in lacks that attribute");
    *static_cast<std::int64_t*>(values) = own.engine.workspace_bytes;
  }
  return 1;
}

void queue_convolution(cudnnHandle_t handle, const Record& plan, const Record& pack) {
  require(plan.is_final && pack.is_final, "a plan or its pointers are not finalised");
  const Engine& engine = plan.engine;
  require(!engine.has(CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS),
          "a convolution's engine rounds its inputs to 16 bits");
  const Problem problem =
      Problem::ranked_by(plan.part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).part(kRankedBy));
  // cuDNN is not told the workspace's size. One that is too short shows as damage to its neighbour.
  const Buffer workspace{pack.pointers.at(CUDNN_ATTR_VARIANT_PACK_WORKSPACE)[0],
                         static_cast<std::size_t>(engine.workspace_bytes)};
  workspace.check_as_workspace(workspace.bytes);
  const std::array buffers{problem.y.buffer(pack), problem.x.buffer(pack), problem.w.buffer(pack)};
  for (const Buffer& buffer : buffers) buffer.check_as_operand();
  ++log().convolutions;
  note_format(problem.x.format);
  log().used_tf32 = log().used_tf32 || (engine.has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE) &&
                                        problem.x.format == Format::f32);
  const bool varies = engine.has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC);
  log().used_atomics = log().used_atomics || varies;
  // Such an engine's bits follow the seed, so that no test of equal bits can pass with it.
  const double error = varies ? 0x1p-22 * (card().seed % 4 + 1) : 0;
  enqueue(handle->stream, "convolution", [=] {
    workspace.scribble();
    for (const Buffer& buffer : buffers) touch(buffer.data, buffer.bytes, Use::read);
    const Buffer& target = buffers[static_cast<int>(problem.result)];
    touch(target.data, target.bytes, Use::write);
    const std::vector<double> sums =
        problem.solve(problem.x.read(buffers[1]).data(), problem.w.read(buffers[2]).data(),
                      problem.y.read(buffers[0]).data());
    for (std::size_t i = 0; i < sums.size(); ++i)
      blend(problem.x.at(target, i), problem.alpha, sums[i] * (1 + error), problem.beta);
    workspace.scribble();
  });
}

}  // namespace

/// Adds the rule that was broken to the real library's words.
void cudnnGetLastErrorString(char* message, std::size_t size) {
  std::snprintf(message, size, "%s", log().fault.c_str());
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  return call([&] { *handle = new cudnnContext; });
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  delete handle;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return call([&] { handle->stream = stream; });
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type, Descriptor* made) {
  if (is_inside_library) return real_create(type, made);
  return call([&] {
    accepted(real_create(type, made));
    records()[*made] = {.type = type};
  });
}

cudnnStatus_t cudnnBackendDestroyDescriptor(Descriptor descriptor) {
  records().erase(descriptor);
  return real_destroy(descriptor);
}

cudnnStatus_t cudnnBackendSetAttribute(Descriptor descriptor, Name name,
                                       cudnnBackendAttributeType_t type, std::int64_t count,
                                       const void* values) {
  if (is_inside_library) return real_set(descriptor, name, type, count, values);
  return call([&] {
    Record& own = record_of(descriptor);
    require(!own.is_final, "a finalised descriptor is changed");
    if (type != CUDNN_TYPE_HANDLE && !own.is_made_up())
      accepted(real_set(descriptor, name, type, count, values));
    if (type == CUDNN_TYPE_FLOAT) {
      own.factors[name] = *static_cast<const float*>(values);
    } else if (type == CUDNN_TYPE_INT64) {
      std::memcpy((own.numbers[name] = Numbers(count)).data(), values,
                  count * sizeof(std::int64_t));
    } else if (type == CUDNN_TYPE_HANDLE || type == CUDNN_TYPE_VOID_PTR ||
               type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
      own.pointers[name].resize(count);
      std::memcpy(static_cast<void*>(own.pointers[name].data()), values, count * sizeof(void*));
    } else {
      int enumerator = 0;
      std::memcpy(&enumerator, values, sizeof enumerator);
      own.numbers[name] = {enumerator};
    }
  });
}

cudnnStatus_t cudnnBackendFinalize(Descriptor descriptor) {
  if (is_inside_library) return real_finalize(descriptor);
  return api_call(CUDNN_STATUS_EXECUTION_FAILED, [&] {
    Record& own = record_of(descriptor);
    const cudnnStatus_t status = finalize(descriptor, own);
    own.is_final = status == CUDNN_STATUS_SUCCESS;
    return status;
  });
}

cudnnStatus_t cudnnBackendGetAttribute(Descriptor descriptor, Name name,
                                       cudnnBackendAttributeType_t type, std::int64_t room,
                                       std::int64_t* count, void* values) {
  if (is_inside_library) return real_get(descriptor, name, type, room, count, values);
  return call([&] {
    const Record& own = record_of(descriptor);
    require(own.is_final, "a descriptor is read before it is finalised");
    if (own.is_made_up()) {
      *count = get_made_up(own, name, room, values);
    } else {
      accepted(real_get(descriptor, name, type, room, count, values));
    }
    if (type != CUDNN_TYPE_BACKEND_DESCRIPTOR) return;
    for (std::int64_t i = 0; i < std::min(room, *count); ++i) {
      Record& result = record_of(static_cast<Descriptor*>(values)[i]);
      result.is_final = true;
      result.pointers[kRankedBy] = {descriptor};
    }
  });
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, Descriptor plan, Descriptor pack) {
  if (card().algorithms == Algorithms::declined) return CUDNN_STATUS_NOT_SUPPORTED_SHAPE;
  return call([&] { queue_convolution(handle, record_of(plan), record_of(pack)); });
}
