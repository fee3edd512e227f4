// Chrome trace JSON in the dialect of PyTorch's profiler; docs/profiling.md describes it. Events
// are written as text, since a tree of two million would take gigabytes.
#include <fmt/format.h>

#include <array>
#include <cmath>
#include <iterator>

#include "profiling/findings.hpp"
#include "profiling/json_text.hpp"

namespace overspill::profiling {
namespace {

constexpr int kDevice = 0;  // Process numbers.
constexpr int kHost = 1;

int stream_of(Queue queue) { return static_cast<int>(queue) + 1; }

/// Both ends are rounded alike, so that neighbours never overlap.
double microseconds(double seconds) { return std::round(seconds * 1e9) / 1e3; }

class Writer {
 public:
  explicit Writer(const Findings& findings) : timeline_(findings.timeline) {
    // Holistic Trace Analysis finds the rank by its text, space included.
    text_ = fmt::format(
        R"({{"schemaVersion": 1, "distributedInfo": {{"rank": 0}}, "overspill": {}, "traceEvents": [)",
        json_text(
            {{"version", 1}, {"predicted", findings.predicted}, {"machine", findings.machine}}));
    name("process_name", kDevice, 0,
         (findings.predicted ? "predicted for " : "") + findings.machine);
    name("process_name", kHost, 0, "host");
    for (const auto& [queue, title] : {std::pair{Queue::compute, "compute"},
                                       {Queue::upload, "upload"},
                                       {Queue::download, "download"}}) {
      name("thread_name", kDevice, stream_of(queue), title);
    }
    if (findings.plan.collectives > 0)
      name("thread_name", kDevice, stream_of(Queue::collective), "collectives");
  }

  std::string run() && {
    for (const Step& step : timeline_.steps) {
      slice("user_annotation", fmt::format("ProfilerStep#{}", step.number), kHost, 0, step.span,
            "");
    }
    for (const Span& wait : timeline_.data_waits)
      slice("user_annotation", "waiting for data", kHost, 0, wait, "");
    for (std::size_t id = 0; id < timeline_.slices.size(); ++id) work(id);
    for (const MemoryUse& use : timeline_.memory) {
      for (const auto& [title, bytes] :
           {std::pair{"device", use.device_bytes}, {"host", use.host_bytes}}) {
        event(fmt::format(
            R"("ph":"C","name":"{} memory","pid":{},"tid":0,"ts":{:.3f},"args":{{"bytes":{}}})",
            title, kDevice, microseconds(use.seconds), bytes));
      }
    }
    text_.back() = '\n';
    return std::move(text_) + "]}\n";
  }

 private:
  void event(const std::string& members) {
    fmt::format_to(std::back_inserter(text_), "\n{{{}}},", members);
  }

  void name(const char* what, int process, int thread, const std::string& title) {
    event(fmt::format(R"("ph":"M","name":"{}","pid":{},"tid":{},"ts":0,"args":{{"name":{}}})", what,
                      process, thread, json_text(title)));
  }

  void slice(const char* category, const std::string& title, int process, int thread, Span span,
             const std::string& arguments) {
    event(fmt::format(
        R"("ph":"X","cat":"{}","name":{},"pid":{},"tid":{},"ts":{:.3f},"dur":{:.3f},"args":{{{}}})",
        category, json_text(title), process, thread, microseconds(span.begin),
        microseconds(span.end) - microseconds(span.begin), arguments));
  }

  /// An end binds to the slice that encloses it.
  void arrow(std::size_t id, const Slice& from, const Slice& to) {
    for (const Slice* end : {&from, &to}) {
      event(fmt::format(R"({},"cat":"copy","name":"copy","id":{},"pid":{},"tid":{},"ts":{:.3f})",
                        end == &from ? R"("ph":"s")" : R"("ph":"f","bp":"e")", id, kDevice,
                        stream_of(end->queue), microseconds((end->ran.begin + end->ran.end) / 2)));
    }
  }

  void work(std::size_t id) {
    const Slice& own = timeline_.slices[id];
    const Label& label = timeline_.labels[own.label];
    const bool runs = scheduler::runs_tasks(own.queue);
    const std::string correlation = fmt::format(R"("correlation":{})", id + 1);
    slice("cuda_runtime", runs ? "cudaLaunchKernel" : "cudaMemcpyAsync", kHost, 0, own.issued,
          correlation);
    std::string arguments =
        fmt::format(R"({},"device":{},"stream":{},"layer":{},"first sample":{})", correlation,
                    kDevice, stream_of(own.queue), json_text(label.layer), own.first_sample);
    if (own.queue == Queue::collective) {
      // Trace tools know a collective by a name that starts with "nccl" and has "Kernel" in it.
      return slice("kernel", "ncclKernel_" + label.name, kDevice, stream_of(own.queue), own.ran,
                   arguments + fmt::format(R"(,"bytes":{})", own.bytes));
    }
    if (runs) {
      arguments += fmt::format(R"(,"recomputed":{})", own.recomputed);
      if (own.partner) arguments += fmt::format(R"(,"awaits":{})", *own.partner + 1);
      return slice("kernel", (own.recomputed ? "recompute " : "") + label.name, kDevice,
                   stream_of(own.queue), own.ran, arguments);
    }
    arguments += fmt::format(
        R"json(,"tensor":{},"bytes":{},"memory bandwidth (GB/s)":{:.6g})json",
        json_text(label.name), own.bytes,
        static_cast<double>(own.bytes) / std::max(own.ran.end - own.ran.begin, 1e-9) / 1e9);
    slice("gpu_memcpy", own.queue == Queue::upload ? "Memcpy HtoD" : "Memcpy DtoH", kDevice,
          stream_of(own.queue), own.ran, arguments);
    if (own.partner) arrow(id + 1, own, timeline_.slices[*own.partner]);
  }

  const Timeline& timeline_;
  std::string text_;
};

}  // namespace

std::string trace_json(const Findings& findings) { return Writer(findings).run(); }

}  // namespace overspill::profiling
