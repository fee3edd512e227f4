#include "hdf5_storage.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <optional>
#include <set>
#include <sstream>

#include "files.hpp"

namespace overspill::io::hdf5 {
namespace {

namespace fs = std::filesystem;

constexpr H5Z_filter_t kLzf = 32000;
constexpr H5Z_filter_t kBlosc = 32001;

struct Filter {
  H5Z_filter_t id = 0;
  std::array<unsigned, 8> values{};
  std::array<char, 64> name{};
};

/// In the order in which they were applied.
std::vector<Filter> filters_of(const Handle& set) {
  const Handle creation(H5Dget_create_plist(*set));
  std::vector<Filter> filters(std::max(H5Pget_nfilters(*creation), 0));
  for (unsigned i = 0; i < filters.size(); ++i) {
    Filter& filter = filters[i];
    std::size_t count = filter.values.size();
    filter.id = H5Pget_filter2(*creation, i, nullptr, &count, filter.values.data(),
                               filter.name.size() - 1, filter.name.data(), nullptr);
  }
  return filters;
}

std::optional<Filter> missing_filter(const Handle& set) {
  for (const Filter& filter : filters_of(set)) {
    if (H5Zfilter_avail(filter.id) <= 0) return filter;
  }
  return std::nullopt;
}

/// For the calls that give a name's length when they are given no buffer.
template <class Get>
std::string text_from(const Get& get) {
  std::string text(std::max<ssize_t>(get(nullptr, 0), 0), '\0');
  get(text.data(), text.size() + 1);
  return text;
}

fs::path file_of(const Handle& set) {
  return text_from([&](char* to, std::size_t size) { return H5Fget_name(*set, to, size); });
}

/// Nothing if the stream is damaged, which HDF5 then finds too.
std::optional<std::size_t> inflated_bytes(std::vector<Bytef>& packed) {
  z_stream stream{.next_in = packed.data(), .avail_in = static_cast<uInt>(packed.size())};
  std::vector<Bytef> scratch(std::size_t{1} << 16U);
  int status = inflateInit(&stream);
  while (status == Z_OK) {
    stream.next_out = scratch.data();
    stream.avail_out = scratch.size();
    status = inflate(&stream, Z_NO_FLUSH);
  }
  inflateEnd(&stream);
  return status == Z_STREAM_END ? std::optional(stream.total_out) : std::nullopt;
}

/// What the first chunk unpacks to. Nothing if it was never written, or its filters do not tell.
std::optional<std::size_t> first_chunk_bytes(const Handle& set, std::size_t rank) {
  const std::vector<hsize_t> origin(rank);
  hsize_t stored = 0;
  if (H5Dget_chunk_storage_size(*set, origin.data(), &stored) < 0 || stored == 0 ||
      stored > fs::file_size(file_of(set)))
    return std::nullopt;
  std::vector<Bytef> packed(stored);
  std::size_t bytes = stored;
  std::uint32_t skipped = 0;
#if H5_VERSION_GE(2, 0, 0)
  if (H5Dread_chunk2(*set, H5P_DEFAULT, origin.data(), &skipped, packed.data(), &bytes) < 0)
#else
  if (H5Dread_chunk(*set, H5P_DEFAULT, origin.data(), &skipped, packed.data()) < 0)
#endif
    return std::nullopt;
  const std::vector<Filter> filters = filters_of(set);
  std::optional<std::size_t> unpacked = bytes;
  for (std::size_t i = filters.size(); unpacked && i-- > 0;) {
    const Filter& filter = filters[i];
    if ((skipped >> i & 1U) != 0 || filter.id == H5Z_FILTER_SHUFFLE) continue;
    if (filter.id == kLzf || filter.id == kBlosc) {  // They note the size when the set is made.
      const unsigned noted = filter.values[filter.id == kLzf ? 2 : 3];
      return noted > 0 ? std::optional(noted) : std::nullopt;
    }
    unpacked = filter.id == H5Z_FILTER_FLETCHER32 ? *unpacked - sizeof(std::uint32_t)
               : filter.id == H5Z_FILTER_DEFLATE  ? inflated_bytes(packed)
                                                  : std::nullopt;
  }
  return unpacked;
}

void check_chunks(const Handle& set, const std::string& name, Storage& storage) {
  const fs::path path = file_of(set);
  const std::vector<std::int64_t> shape = dimensions(set);
  std::vector<hsize_t> chunk(H5S_MAX_RANK + 1);
  const Handle creation(H5Dget_create_plist(*set));
  chunk.resize(std::max(H5Pget_chunk(*creation, H5S_MAX_RANK, chunk.data()), 0));
  const auto require = [&](bool holds, const std::string& contradiction) {
    if (holds) return;
    refuse(path, fmt::format("it is damaged: '{}' claims chunks of [{}], but {}", name,
                             fmt::join(chunk, ", "), contradiction));
  };
  require(chunk.size() == shape.size() && std::count(chunk.begin(), chunk.end(), 0) == 0,
          fmt::format("its shape is [{}]", fmt::join(shape, ", ")));
  std::vector<hsize_t> largest(chunk.size());
  H5Sget_simple_extent_dims(*Handle(H5Dget_space(*set)), nullptr, largest.data());
  require(std::equal(shape.begin(), shape.end(), largest.begin(),
                     [](hsize_t size, hsize_t most) { return size <= most; }),
          fmt::format("its shape of [{}] is past its own limit", fmt::join(shape, ", ")));
  auto claimed = static_cast<double>(H5Tget_size(*Handle(H5Dget_type(*set))));
  double needed = 1;
  for (std::size_t axis = 0; axis < chunk.size(); ++axis) {
    claimed *= static_cast<double>(chunk[axis]);
    needed *= std::ceil(static_cast<double>(shape[axis]) / static_cast<double>(chunk[axis]));
  }
  if (const auto bytes = first_chunk_bytes(set, chunk.size()))
    require(static_cast<double>(*bytes) == claimed, fmt::format("its first has {} bytes", *bytes));
  hsize_t written = 0;
  if (H5Dget_num_chunks(*set, *Handle(H5Dget_space(*set)), &written) < 0) return;
  require(static_cast<double>(written) <= needed,
          fmt::format("it has {} of them, where its shape takes {}", written, needed));
  if (static_cast<double>(written) < needed) {
    storage.warnings.push_back(
        fmt::format("{}: only {} of the {} chunks of '{}' were written, so the rest are read as "
                    "its fill value",
                    path.string(), written, needed, name));
  }
}

/// The places are those that H5Pset_virtual documents, in its order.
fs::path find_virtual_source(const fs::path& parent, const std::string& name, fs::path source) {
  if (source == ".") return parent;
  std::vector<fs::path> places;
  const fs::path as_stored = source;
  if (source.is_absolute()) places.push_back(std::exchange(source, source.filename()));
  const char* variable = std::getenv("HDF5_VDS_PREFIX");
  std::istringstream prefixes(variable != nullptr ? variable : "");
  constexpr std::string_view kOrigin = "${ORIGIN}";
  for (std::string prefix; std::getline(prefixes, prefix, ':');) {
    if (prefix.starts_with(kOrigin))
      prefix.replace(0, kOrigin.size(), fs::absolute(parent).parent_path());
    places.push_back(prefix / source);
  }
  places.insert(places.end(), {parent.parent_path() / source, source,
                               fs::weakly_canonical(parent).parent_path() / source});
  for (const fs::path& place : places) {
    if (identity_of(place).bytes >= 0) return place;
  }
  refuse(parent,
         fmt::format("the values of '{}' lie in {}, which is missing", name, as_stored.string()));
}

void check_external_files(const Handle& set, const std::string& name, Storage& storage) {
  const Handle creation(H5Dget_create_plist(*set));
  const Handle access(H5Dget_access_plist(*set));
  const fs::path prefix =
      text_from([&](char* to, std::size_t size) { return H5Pget_efile_prefix(*access, to, size); });
  hsize_t left = H5Tget_size(*Handle(H5Dget_type(*set)));
  for (const std::int64_t size : dimensions(set)) left *= size;
  for (int i = 0; left > 0 && i < H5Pget_external_count(*creation); ++i) {
    std::array<char, 4096> stored{};
    off_t offset = 0;
    hsize_t bytes = 0;
    H5Pget_external(*creation, i, stored.size() - 1, stored.data(), &offset, &bytes);
    bytes = std::min(bytes, left);
    left -= bytes;
    const fs::path& file = storage.other_files.emplace_back(prefix / stored.data());
    const std::int64_t size = identity_of(file).bytes;
    if (size < offset + static_cast<std::int64_t>(bytes)) {
      refuse(file_of(set), fmt::format("the values of '{}' lie in {}, which is {}", name,
                                       file.string(), size < 0 ? "missing" : "cut short"));
    }
  }
}

void warn_of_unmapped_values(const Handle& set, const std::string& name, Storage& storage) {
  const Handle creation(H5Dget_create_plist(*set));
  std::size_t count = 0;
  H5Pget_virtual_count(*creation, &count);
  hssize_t unmapped = H5Sget_simple_extent_npoints(*Handle(H5Dget_space(*set)));
  for (std::size_t i = 0; i < count && unmapped > 0; ++i) {
    const hssize_t mapped = H5Sget_select_npoints(*Handle(H5Pget_virtual_vspace(*creation, i)));
    unmapped = mapped < 0 ? 0 : unmapped - mapped;  // An unlimited mapping has no count.
  }
  if (unmapped <= 0) return;
  storage.warnings.push_back(
      fmt::format("{}: {} values of '{}' have no source, so they are read as its fill value",
                  file_of(set).string(), unmapped, name));
}

using SetName = std::pair<fs::path, std::string>;

/// Checks one data set, and returns those that it is made of if it is virtual.
std::vector<SetName> check_layout(const Handle& set, const std::string& name, Storage& storage) {
  const Handle creation(H5Dget_create_plist(*set));
  if (H5Pget_layout(*creation) == H5D_CHUNKED) check_chunks(set, name, storage);
  if (H5Pget_layout(*creation) == H5D_CONTIGUOUS) check_external_files(set, name, storage);
  std::vector<SetName> sources;
  std::size_t count = 0;
  if (H5Pget_layout(*creation) != H5D_VIRTUAL) return sources;
  warn_of_unmapped_values(set, name, storage);
  H5Pget_virtual_count(*creation, &count);
  for (std::size_t i = 0; i < count; ++i) {
    const std::string file = text_from([&](char* to, std::size_t size) {
      return H5Pget_virtual_filename(*creation, i, to, size);
    });
    const std::string inner = text_from([&](char* to, std::size_t size) {
      return H5Pget_virtual_dsetname(*creation, i, to, size);
    });
    // A name with %b stands for as many sources as there are, and they set the shape.
    if ((file + inner).find("%b") != std::string::npos) continue;
    sources.emplace_back(find_virtual_source(file_of(set), name, file), inner);
  }
  return sources;
}

}  // namespace

Handle open_data_set(const Handle& file, const fs::path& path, const std::string& name) {
  Handle set(H5Dopen2(*file, name.c_str(), H5P_DEFAULT));
  if (set) return set;
  const std::string cause = last_error();
  H5L_info_t link{};
  if (H5Lget_info(*file, name.c_str(), &link, H5P_DEFAULT) < 0) return set;
  if (link.type == H5L_TYPE_EXTERNAL) {
    std::vector<char> value(link.u.val_size);
    const char* other = "";
    const char* inner = "";
    H5Lget_val(*file, name.c_str(), value.data(), value.size(), H5P_DEFAULT);
    H5Lunpack_elink_val(value.data(), value.size(), nullptr, &other, &inner);
    refuse(path, fmt::format("'{}' is a link to '{}' in {}, which is missing or cannot be opened",
                             name, inner, other));
  }
  if (Handle(H5Gopen2(*file, name.c_str(), H5P_DEFAULT))) return set;
  refuse(path,
         fmt::format("'{}' cannot be opened ({}){}", name, cause, newer_format_advice(cause)));
}

Storage check_storage(const Handle& set, const fs::path& path, const std::string& name) {
  Storage storage;
  if (file_of(set) != path) storage.other_files.push_back(file_of(set));
  std::vector<SetName> pending = check_layout(set, name, storage);
  for (std::set<SetName> seen; !pending.empty();) {
    const SetName source = std::move(pending.back());
    pending.pop_back();
    if (!seen.emplace(fs::weakly_canonical(source.first), source.second).second) continue;
    const Handle inner = open_data_set(open_file(source.first), source.first, source.second);
    if (!inner) {
      refuse(path, fmt::format("the values of '{}' lie in '{}' of {}, which has no such data set",
                               name, source.second, source.first.string()));
    }
    storage.other_files.push_back(file_of(inner));
    for (SetName& deeper : check_layout(inner, source.second, storage))
      pending.push_back(std::move(deeper));
  }
  return storage;
}

std::string read_failure(const Handle& set) {
  std::string cause = last_error();
  const std::optional<Filter> filter = missing_filter(set);
  if (!filter) return cause;
  const std::string name = filter->name.data();
  return fmt::format(
      "HDF5 has no plug-in here for their filter {}, '{}'. {}Name a folder that has one in "
      "HDF5_PLUGIN_PATH, or {}",
      filter->id, name.substr(0, name.find(';')),
      filter->id == kLzf     ? "Debian's package is hdf5-plugin-lzf. "
      : filter->id == kBlosc ? "Debian's package is hdf5-filter-plugin-blosc-serial. "
                             : "",
      kRewrite);
}

bool lacks_filter(const Handle& set) { return missing_filter(set).has_value(); }

bool was_never_written(const Handle& set) {
  const Handle creation(H5Dget_create_plist(*set));
  return H5Dget_storage_size(*set) == 0 && H5Pget_layout(*creation) != H5D_VIRTUAL &&
         H5Pget_external_count(*creation) <= 0;
}

bool is_compressed(const Handle& set) {
  const std::vector<Filter> filters = filters_of(set);
  return std::ranges::any_of(
      filters, [](const Filter& filter) { return filter.id != H5Z_FILTER_FLETCHER32; });
}

}  // namespace overspill::io::hdf5
