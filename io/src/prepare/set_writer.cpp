#include "prepare/set_writer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <set>

#include "io/text.hpp"
#include "listing.hpp"
#include "shard.hpp"

namespace overspill::io {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kShardBytes = std::size_t{128} << 20U;
constexpr std::size_t kWritebackBytes = std::size_t{8} << 20U;

/// HDF5's type, and its size.
std::pair<hid_t, std::size_t> describe(Row::Type type) {
  const hdf5::Lock lock;
  if (type == Row::Type::uint8) return {H5T_NATIVE_UINT8, 1};
  if (type == Row::Type::int32) return {H5T_NATIVE_INT32, 4};
  if (type == Row::Type::float32) return {H5T_NATIVE_FLOAT, 4};
  return {H5T_NATIVE_DOUBLE, 8};
}

void require_free(const Preparation& options) {
  std::error_code failure;
  const fs::path& out = options.out;
  if (fs::equivalent(out, ".", failure))
    refuse(out,
           "a data set replaces its folder, so that cannot be the working one; name a new folder");
  if (!fs::exists(out, failure) || (fs::is_directory(out) && fs::is_empty(out))) return;
  if (!options.overwrite || !fs::is_directory(out)) {
    refuse(out,
           "something is there already; choose another folder, or add --overwrite to replace a "
           "data set");
  }
  const std::set<std::string> lists{kTrainList, kTestList,     kAllList,    kClassList,
                                    kRoomList,  kTrainSources, kTestSources};
  for (const fs::path& file : fs::directory_iterator(out)) {
    const std::string name = file.filename();
    const bool is_shard =
        name.ends_with(".h5") && (name.starts_with("ply_data_") || name.starts_with("images_") ||
                                  name.starts_with("volumes_"));
    if (!is_shard && !lists.contains(name) && name != ".DS_Store" && name != "Thumbs.db") {
      refuse(out,
             fmt::format("it holds '{}', which is no part of a data set, so it is not replaced",
                         name));
    }
  }
}

}  // namespace

SetWriter::SetWriter(const Preparation& options, std::string shard_prefix)
    : options_(options), shard_prefix_(std::move(shard_prefix)), staged_(options.out) {
  require_free(options);
  std::error_code failure;
  fs::create_directories(staged_.path(), failure);
  if (failure) refuse(options.out, "it cannot be created: " + failure.message());
}

fs::path SetWriter::sources_path(const Part& part) const {
  return staged_.path() / (&part == splits_.data() ? kTrainSources : kTestSources);
}

void SetWriter::require_written(const std::ios& stream) const {
  if (!stream)
    throw std::system_error(errno, std::generic_category(),
                            "cannot write " + options_.out.string());
}

void SetWriter::add(bool is_test, const std::string& source, const std::vector<Row>& rows,
                    const std::vector<std::int32_t>& codes) {
  Part& part = splits_[is_test ? 1 : 0];
  if (part.samples++ == 0) {
    const fs::path waiting = staged_.path() / (part.name + ".codes");
    part.codes.open(waiting, std::ios::binary | std::ios::in | std::ios::out | std::ios::trunc);
    fs::remove(waiting);
    part.sources.open(sources_path(part));
  }
  if (!part.shard) {
    part.shards.push_back(fmt::format("{}{}{}.h5", shard_prefix_, part.name, part.shards.size()));
    part.shard_samples.push_back(0);
    part.shard_bytes = 0;
    part.shard.emplace(staged_.path() / part.shards.back(), hdf5::Writer::Mode::create);
    for (const Row& row : rows)
      part.shard->add_data_set(row.name, describe(row.type).first, row.shape);
  }
  const std::size_t before = part.shard_bytes;
  for (const Row& row : rows) {
    const auto [type, size] = describe(row.type);
    part.shard->append(row.name, type, 1, row.values);
    part.shard_bytes += size * element_count(row.shape);
  }
  ++part.shard_samples.back();
  has_void_ = has_void_ || std::ranges::count(codes, kVoidCode) > 0;
  require_written(part.codes.write(reinterpret_cast<const char*>(codes.data()),
                                   std::ssize(codes) * sizeof codes[0]));
  require_written(part.sources << as_entry(source) << '\n');
  if (part.shard_bytes / kWritebackBytes != before / kWritebackBytes)
    start_writeback(staged_.path() / part.shards.back());
  if (part.shard_bytes >= kShardBytes) close_shard(part);
}

void SetWriter::close_shard(Part& part) {
  if (part.shard) part.shard->flush();
  part.shard.reset();
}

void SetWriter::add_labels(Part& part, const ClassTable::Final& classes, const Shape& label_shape,
                           const Scaling& scaling) {
  const hid_t words = describe(Row::Type::int32).first;
  const hid_t floats = describe(Row::Type::float32).first;
  const std::int64_t each = element_count(label_shape);
  const std::int64_t block = std::max<std::int64_t>(65536 / each, 1);
  const bool are_bytes = classes.names.size() <= (has_void_ ? 255 : 256);
  const std::int32_t void_label = are_bytes ? 255 : -1;
  const std::int32_t version = has_void_ || label_shape.size() == 3 ? kShardVersion : 1;
  require_written(part.codes.seekg(0));
  std::vector<std::int32_t> labels;
  for (std::size_t i = 0; i < part.shards.size(); ++i) {
    hdf5::Writer shard(staged_.path() / part.shards[i], hdf5::Writer::Mode::extend);
    shard.add_attribute("/", kVersionAttribute, words, {}, &version);
    shard.add_data_set("label", are_bytes ? describe(Row::Type::uint8).first : words, label_shape);
    if (has_void_) shard.add_attribute("label", kVoidAttribute, words, {}, &void_label);
    for (std::int64_t left = part.shard_samples[i]; left > 0; left -= block) {
      labels.resize(std::min(left, block) * each);
      require_written(part.codes.read(reinterpret_cast<char*>(labels.data()),
                                      std::ssize(labels) * sizeof labels[0]));
      for (std::int32_t& label : labels)
        label = label == kVoidCode ? void_label : classes.by_code[label];
      shard.append("label", words, std::min(left, block), labels.data());
    }
    if (!scaling.mean.empty()) {
      shard.add_attribute("data", "mean", floats, {std::ssize(scaling.mean)}, scaling.mean.data());
      shard.add_attribute("data", "std", floats, {std::ssize(scaling.mean)},
                          scaling.deviation.data());
    }
    shard.flush();
  }
}

void SetWriter::finish(const ClassTable& table, const Shape& label_shape, const Scaling& scaling,
                       PreparedData& outcome) {
  if (size(options_.unlabelled) == 0) {
    const std::vector<SkippedFile>& skipped = outcome.skipped;
    refuse(options_.source,
           "nothing in it gives a training sample" +
               (skipped.empty() ? ""
                                : fmt::format(". {} skipped, starting with {}: {}", skipped.size(),
                                              skipped[0].path, skipped[0].reason)));
  }
  const ClassTable::Final classes = table.finish();
  if (classes.by_code.size() < classes.names.size()) {
    outcome.warnings.push_back(fmt::format("only {} of the {} classes occur",
                                           classes.by_code.size(), classes.names.size()));
  }
  if (classes.by_code.size() == 1 && element_count(label_shape) > 1 && !options_.unlabelled)
    outcome.warnings.emplace_back("all labels are the same; are they in another field or channel?");
  std::vector<std::string> all_shards;
  for (Part& part : splits_) {
    write_entries(staged_.path() / (&part == splits_.data() ? kTrainList : kTestList), part.shards);
    if (part.samples == 0) continue;
    close_shard(part);
    add_labels(part, classes, label_shape, scaling);
    part.codes.close();
    require_written(part.sources.flush());
    // The DGCNN port joins each line of this list to the data set's parent folder.
    for (const std::string& shard : part.shards)
      all_shards.push_back(staged_.target().filename() / shard);
  }
  write_entries(staged_.path() / kClassList, classes.names);
  if (lists_rooms_) {
    write_entries(staged_.path() / kAllList, all_shards);
    std::ofstream rooms(staged_.path() / kRoomList);
    for (const Part& part : splits_) {
      if (part.samples > 0) rooms << std::ifstream(sources_path(part)).rdbuf();
    }
    require_written(rooms.flush());
  }
  require_free(options_);
  staged_.commit();
  outcome.train_samples = size(false);
  outcome.test_samples = size(true);
  outcome.classes = classes.names;
}

}  // namespace overspill::io
