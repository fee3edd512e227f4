#pragma once

#include <memory>
#include <optional>

#include "devices/device.hpp"

namespace overspill::devices {

/// A thread a stream, so that overlap and races are as real as on a card. With a bandwidth, in
/// bytes a second, each copy takes as long as it would on such a link.
std::unique_ptr<Device> open_cpu(std::optional<double> link_bandwidth);

}  // namespace overspill::devices
