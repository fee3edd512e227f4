#include "kernels/references.hpp"

namespace overspill::test {

using namespace kernels;

namespace {

struct AttentionSizes {
  Index samples, heads, queries, keys, width, value_width;
  bool is_plain;  ///< Without masks, dropout or interleaved heads.
};

/// Attention and its gradients, with all the scores written out.
class AttentionCase {
 public:
  AttentionCase(Rig& rig, const AttentionSizes& sizes)
      : s_(sizes),
        q_(random_floats(s_.samples * s_.heads * s_.queries * s_.width, 1)),
        k_(random_floats(s_.samples * s_.heads * s_.keys * s_.width, 2)),
        v_(random_floats(s_.samples * s_.heads * s_.keys * s_.value_width, 3)),
        dy_(random_floats(s_.samples * s_.heads * s_.queries * s_.value_width, 4)),
        added_(random_floats(s_.queries * s_.keys, 5)),
        kept_(random_floats(s_.samples * s_.keys, 6)),
        y_(dy_.size()),
        dq_(q_.size()),
        dk_(k_.size()),
        dv_(v_.size()) {
    for (Index i = 0; i < std::ssize(added_); ++i) {  // The first query sees no key.
      if (i < s_.keys || i % 3 == 0) added_[i] = -INFINITY;
    }
    for (float& value : kept_) value = value > -0.5F ? 1 : 0;
    const Index rows = s_.samples * s_.heads * s_.queries;
    const Attention forward{rig.put(q_),
                            rig.put(k_),
                            rig.put(v_),
                            rig.result(std::ssize(y_)),
                            rig.result(2 * rows),
                            s_.samples,
                            {s_.heads, s_.queries, s_.width, !s_.is_plain},
                            {s_.heads, s_.keys, s_.width, false},
                            {s_.heads, s_.keys, s_.value_width, !s_.is_plain},
                            {s_.heads, s_.queries, s_.value_width, !s_.is_plain},
                            0.25F,
                            {5, 7, s_.is_plain ? 0 : 0.3F}};
    call_ = {forward,
             rig.put(dy_),
             rig.result(std::ssize(q_)),
             rig.result(std::ssize(k_)),
             rig.result(std::ssize(v_)),
             rig.result(rows)};
    if (!s_.is_plain) {
      call_.forward.masks[0] = {rig.put(kept_), s_.keys, 0, 0, 1, true};
      call_.forward.masks[1] = {rig.put(added_), 0, 0, s_.keys, 1, false};
    }
    for (Index row = 0; row < rows; ++row)
      add_query(row / s_.queries / s_.heads, row / s_.queries % s_.heads, row % s_.queries);
  }

  void check(Rig& rig, bool with_gradients) const {
    rig.run(call_.forward);
    if (!with_gradients) return rig.expect(call_.forward.y, y_);
    rig.run(call_);
    rig.expect(call_.d_queries, dq_);
    rig.expect(call_.d_keys, dk_);
    rig.expect(call_.d_values, dv_);
  }

 private:
  void add_query(Index sample, Index head, Index query) {
    const Attention& f = call_.forward;
    const auto at = [&](const HeadLayout& one, Index row) {
      return one.interleaved ? ((sample * one.rows + row) * one.heads + head) * one.width
                             : ((sample * one.heads + head) * one.rows + row) * one.width;
    };
    const Index q = at(f.query_layout, query);
    const Index y = at(f.y_layout, query);
    const auto slope_of = [&](Index key) {
      return 0.25 * (s_.is_plain ? 1 : kept_[sample * s_.keys + key]);
    };
    const auto dropped = [&](Index key) {
      return f.dropout.of(sample)(
          1.0F, static_cast<std::uint32_t>((head * s_.queries + query) * s_.keys + key));
    };
    double total = 0;
    const Doubles weights = tabulate(s_.keys, [&](Index key) {
      double dot = 0;
      for (Index c = 0; c < s_.width; ++c) dot += double{q_[q + c]} * k_[at(f.key_layout, key) + c];
      const double weight =
          std::exp(dot * slope_of(key) + (s_.is_plain ? 0 : added_[query * s_.keys + key]));
      total += weight;
      return weight;
    });
    if (total == 0) return;
    double mean_slope = 0;
    const Doubles slopes = tabulate(s_.keys, [&](Index key) {
      const Index v = at(f.value_layout, key);
      double slope = 0;
      for (Index c = 0; c < s_.value_width; ++c) {
        y_[y + c] += weights[key] / total * dropped(key) * v_[v + c];
        dv_[v + c] += weights[key] / total * dropped(key) * dy_[y + c];
        slope += double{dropped(key)} * v_[v + c] * dy_[y + c];
      }
      mean_slope += slope * weights[key] / total;
      return slope;
    });
    for (Index key = 0; key < s_.keys; ++key) {
      const double slope = weights[key] / total * (slopes[key] - mean_slope) * slope_of(key);
      for (Index c = 0; c < s_.width; ++c) {
        dq_[q + c] += slope * k_[at(f.key_layout, key) + c];
        dk_[at(f.key_layout, key) + c] += slope * q_[q + c];
      }
    }
  }

  AttentionSizes s_;
  Floats q_, k_, v_, dy_, added_, kept_;
  Doubles y_, dq_, dk_, dv_;
  AttentionGradient call_{};
};

/// Between them, each size passes one block of each back end.
void check_attention(Rig& rig, bool with_gradients) {
  if (rig.columns % 4 == 0) {
    AttentionCase(rig, {1, 1, 131, 9, 3, 67, true}).check(rig, with_gradients);
    AttentionCase(rig, {1, 1, 3, 515, 2, 3, false}).check(rig, with_gradients);
  } else {
    AttentionCase(rig, {2, 2, 5, 7, 69, 6, false}).check(rig, with_gradients);
  }
}

}  // namespace

template <>
void conform<Attention>(Rig& rig) {
  check_attention(rig, false);
}

template <>
void conform<AttentionGradient>(Rig& rig) {
  check_attention(rig, true);
}

}  // namespace overspill::test
