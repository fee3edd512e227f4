#include "spool.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>

namespace overspill::io {
namespace {

template <class Transfer, class Byte>
bool transfer_all(Transfer transfer, int descriptor, std::uint64_t offset, std::span<Byte> bytes) {
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t moved = transfer(descriptor, bytes.data() + done, bytes.size() - done,
                                   static_cast<off_t>(offset + done));
    if (moved <= 0) return false;
    done += moved;
  }
  return true;
}

}  // namespace

std::filesystem::path Spool::folder() {
  const char* chosen = std::getenv("TMPDIR");
  return chosen != nullptr && *chosen != 0 ? chosen : "/var/tmp";
}

std::shared_ptr<Spool> Spool::open(std::uint64_t bytes) {
  constexpr std::uint64_t kLeftFree = std::uint64_t{1} << 30U;
  std::error_code failure;
  if (std::filesystem::space(folder(), failure).available < bytes + kLeftFree || failure)
    return nullptr;
  std::string name = folder() / "overspill-XXXXXX";
  const int descriptor = mkostemp(name.data(), O_CLOEXEC);
  if (descriptor < 0) return nullptr;
  unlink(name.c_str());
  return std::make_shared<Spool>(descriptor);
}

Spool::~Spool() { close(descriptor_); }

bool Spool::write(std::uint64_t offset, std::span<const std::byte> bytes) const {
  return transfer_all(pwrite, descriptor_, offset, bytes);
}

bool Spool::read(std::uint64_t offset, std::span<std::byte> bytes) const {
  return transfer_all(pread, descriptor_, offset, bytes);
}

}  // namespace overspill::io
