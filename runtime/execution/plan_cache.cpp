// A file is a line of decimal numbers. The last is a hash of the file's key and all the others.
#include "execution/plan_cache.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <optional>
#include <tuple>

#include "io/text.hpp"
#include "kernels/dropout.hpp"
#include "planner_version.hpp"
#include "scheduler/verifier.hpp"

namespace overspill::execution {
namespace {

namespace fs = std::filesystem;
using Word = std::uint64_t;
using Words = std::vector<Word>;

constexpr Word kPlan = 0;
constexpr Word kEstimate = 1;

Word hash_of(Word key, const Words& words) {
  for (const Word word : words) key = kernels::derive_key(key, word);
  return key;
}

template <class Number>
void append_list(Words& words, const std::vector<Number>& list) {
  words.push_back(list.size());
  words.insert(words.end(), list.begin(), list.end());
}

/// Of all that a search depends on but the host budget.
Word key_of(const scheduler::TaskGraph& graph, const scheduler::Request& request) {
  const auto bits = [](double number) { return std::bit_cast<Word>(number); };
  // These bindings name every member, so that a new one cannot be left out of the key.
  const auto& [device_bytes, host_bytes, link, strategy] = request;
  const auto& [speed, latency, engines, interference] = link;
  const auto& [values, tasks, slot_bytes, barriers, leaves_device_empty] = graph;
  Words words{device_bytes,
              bits(speed),
              bits(latency),
              static_cast<Word>(engines),
              bits(interference),
              static_cast<Word>(strategy),
              values.size(),
              slot_bytes,
              static_cast<Word>(leaves_device_empty)};
  append_list(words, barriers);
  for (const auto& [bytes, role, host_offset] : values)
    words.insert(words.end(), {bytes, static_cast<Word>(role), host_offset});
  for (const auto& [reads, writes, updates, workspace, seconds, recomputable, yield, tile,
                    collective] : tasks) {
    words.insert(words.end(), {workspace, bits(seconds), static_cast<Word>(recomputable),
                               static_cast<Word>(yield.has_value()), tile,
                               static_cast<Word>(collective.has_value())});
    for (const auto* list : {&reads, &writes, &updates}) append_list(words, *list);
    if (!yield) continue;
    for (const auto* list : {&yield->handed, &yield->returned}) append_list(words, *list);
  }
  return hash_of(kPlannerVersion, words);
}

Words words_of(const scheduler::Plan& plan, std::size_t host_budget) {
  Words words{host_budget, plan.device_bytes, plan.host_bytes, plan.peak_live_bytes,
              plan.residents.size()};
  for (const auto& [value, offset] : plan.residents) words.insert(words.end(), {value, offset});
  words.push_back(plan.carried.size());
  for (const auto& [value, offset, spare] : plan.carried)
    words.insert(words.end(), {value, offset, spare});
  for (const auto& [queue, subject, offsets, host_offset, waits] : plan.instructions) {
    words.insert(words.end(), {static_cast<Word>(queue), subject, host_offset});
    append_list(words, offsets);
    append_list(words, waits);
  }
  return words;
}

/// The plan of `words_of`. Throws std::out_of_range if there are too few words.
scheduler::Plan plan_of(const Words& words) {
  std::size_t at = 1;
  const auto next = [&] { return words.at(at++); };
  const auto next_id = [&] { return static_cast<std::uint32_t>(next()); };
  scheduler::Plan plan{.device_bytes = next(), .host_bytes = next(), .peak_live_bytes = next()};
  for (Word left = next(); left > 0; --left) plan.residents.push_back({next_id(), next()});
  for (Word left = next(); left > 0; --left) plan.carried.push_back({next_id(), next(), next()});
  while (at < words.size()) {
    scheduler::Instruction instruction{.queue = static_cast<scheduler::Queue>(next()),
                                       .subject = next_id(),
                                       .host_offset = next()};
    for (Word left = next(); left > 0; --left) instruction.device_offsets.push_back(next());
    for (Word left = next(); left > 0; --left) instruction.waits.push_back(next_id());
    plan.instructions.push_back(std::move(instruction));
  }
  return plan;
}

fs::path file_of(const fs::path& folder, Word key) {
  return folder / fmt::format("{:016x}.plan", key);
}

/// Empty unless the file is there and whole.
Words read_words(const fs::path& folder, Word key) try {
  const fs::path path = file_of(folder, key);
  const std::string text = io::read_text(path);
  Words words;
  for (std::size_t at = 0; at < text.size();) {
    const auto [end, error] =
        std::from_chars(text.data() + at, text.data() + text.size(), words.emplace_back());
    if (error != std::errc()) return {};
    at = end - text.data() + 1;
  }
  if (words.empty()) return {};
  const Word hash = words.back();
  words.pop_back();
  if (hash != hash_of(key, words)) return {};
  std::error_code read_only;
  fs::last_write_time(path, fs::file_time_type::clock::now(), read_only);
  return words;
} catch (const std::exception&) {
  return {};
}

void trim_folder(const fs::path& folder, std::size_t most_bytes) {
  constexpr std::size_t kLeastFileBytes = 16384;  // So that the count of files is bounded too.
  std::vector<std::tuple<fs::file_time_type, std::size_t, fs::path>> files;
  for (const fs::directory_entry& file : fs::directory_iterator(folder)) {
    if (file.path().extension() == ".plan" && file.is_regular_file())
      files.emplace_back(file.last_write_time(), file.file_size(), file.path());
  }
  std::sort(files.rbegin(), files.rend());
  std::size_t total = 0;
  for (const auto& [used, bytes, path] : files) {
    total += std::max(bytes, kLeastFileBytes);
    if (total > most_bytes) fs::remove(path);
  }
}

void write_words(const fs::path& folder, Word key, const Words& words, std::size_t most_bytes) try {
  const std::string text = fmt::format("{} {}\n", fmt::join(words, " "), hash_of(key, words));
  if (text.size() > most_bytes) return;
  fs::create_directories(folder);
  io::replace_text(file_of(folder, key), text);
  trim_folder(folder, most_bytes);
} catch (const std::exception&) {
  return;  // A read-only home must not stop a run, and neither must another run's trimming.
}

std::optional<scheduler::Plan> usable_plan(const Words& words, const scheduler::TaskGraph& graph,
                                           const scheduler::Request& request) try {
  if (words.empty()) return std::nullopt;
  scheduler::Plan plan = plan_of(words);
  const std::size_t made_for = words[0];
  const bool held_back =
      plan.host_bytes > made_for / 2 && request.host_bytes - request.host_bytes / 16 > made_for;
  const bool suits_host =
      request.host_bytes == made_for || (plan.host_bytes <= request.host_bytes && !held_back);
  if (!suits_host || plan.device_bytes > request.device_bytes) return std::nullopt;
  scheduler::verify(graph, plan);
  return plan;
} catch (const std::logic_error&) {
  return std::nullopt;
}

}  // namespace

scheduler::Plan PlanCache::make_plan(const scheduler::TaskGraph& graph,
                                     const scheduler::Request& request) const {
  if (folder_.empty()) return scheduler::make_plan(graph, request);
  const Word host = host_budget_ == HostBudget::exact ? request.host_bytes : 0;
  const Word key = hash_of(key_of(graph, request), {kPlan, static_cast<Word>(host_budget_), host});
  if (auto stored = usable_plan(read_words(folder_, key), graph, request))
    return std::move(*stored);
  scheduler::Plan plan = scheduler::make_plan(graph, request);
  write_words(folder_, key, words_of(plan, request.host_bytes), most_bytes_);
  return plan;
}

double PlanCache::estimate_seconds(const scheduler::TaskGraph& graph,
                                   const scheduler::Request& request) const {
  if (folder_.empty()) return scheduler::estimate_seconds(graph, request);
  const Word host =
      host_budget_ == HostBudget::exact ? request.host_bytes : std::bit_floor(request.host_bytes);
  const Word key =
      hash_of(key_of(graph, request), {kEstimate, static_cast<Word>(host_budget_), host});
  if (const Words stored = read_words(folder_, key); stored.size() == 1)
    return std::bit_cast<double>(stored[0]);
  const double seconds = scheduler::estimate_seconds(graph, request);
  write_words(folder_, key, {std::bit_cast<Word>(seconds)}, most_bytes_);
  return seconds;
}

}  // namespace overspill::execution
