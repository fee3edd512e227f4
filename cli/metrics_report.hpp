#pragma once

#include "json.hpp"
#include "overspill/trainer.hpp"

namespace overspill::cli {

/// False if every label was the ignored one, so that the figures mean nothing.
bool counts_a_label(const Metrics& metrics);

Json metrics_object(const Metrics& metrics, bool by_class);

/// The means, on one line without its end.
std::string metrics_line(const Metrics& metrics);

/// That line and a row for each class, if they fit a screen. `names` may be empty.
std::string metrics_text(const Metrics& metrics, const std::vector<std::string>& names,
                         bool with_confusion);

}  // namespace overspill::cli
