// One time step of a GRU or an LSTM, between the matrix products. Gates are in PyTorch's order:
// reset, update, new; or input, forget, cell, output.
#pragma once

#include "kernels/functions.hpp"

namespace overspill::kernels {

struct CellShape {
  bool is_lstm;
  Index sequences;
  Index width;
  /// How far apart two sequences lie in the tensors that hold every time step of each.
  Index gates_stride;
  Index output_stride;

  static constexpr Index kSaved = 4;  ///< Values that a step keeps for each of its units.
  [[nodiscard]] OVERSPILL_SHARED Index gates() const { return (is_lstm ? 4 : 3) * width; }
};

struct RecurrentCell {
  CellShape shape;
  const float* from_input;   ///< By `gates_stride`.
  const float* from_hidden;  ///< [sequences, gates], before `bias`.
  const float* bias;
  const float* memory;  ///< [sequences, width]: a GRU's last output, or an LSTM's cell state.
  float* next_cell;     ///< An LSTM's.
  float* hidden;
  float* saved;   ///< [sequences, kSaved, width]
  float* output;  ///< `hidden` again, by `output_stride`.

  static constexpr bool kOneLane = true;
  [[nodiscard]] Grid grid() const { return {shape.sequences, shape.width, 16}; }
  template <class L>
  OVERSPILL_SHARED void at(Index sequence, Index unit) const {
    const Index w = shape.width;
    const Index i = sequence * w + unit;
    const float* x = from_input + sequence * shape.gates_stride + unit;
    const auto h = [&](Index gate) {
      return from_hidden[sequence * shape.gates() + gate * w + unit] + bias[gate * w + unit];
    };
    float* kept = saved + sequence * CellShape::kSaved * w + unit;
    const float first = kept[0] = Function::logistic(x[0] + h(0));
    const float second = kept[w] = Function::logistic(x[w] + h(1));
    const float fresh = kept[2 * w] = tanhf(x[2 * w] + (shape.is_lstm ? 1 : first) * h(2));
    const float last = kept[3 * w] = shape.is_lstm ? Function::logistic(x[3 * w] + h(3)) : h(2);
    float result = fresh + second * (memory[i] - fresh);
    if (shape.is_lstm) result = last * tanhf(next_cell[i] = second * memory[i] + first * fresh);
    output[sequence * shape.output_stride + unit] = hidden[i] = result;
  }
};

struct RecurrentCellGradient {
  CellShape shape;
  const float* saved;
  const float* memory;
  const float* d_output;  ///< By `output_stride`.
  /// From the later steps. It leaves with what does not pass through the weights.
  float* d_hidden;
  float* d_cell;         ///< An LSTM's, also carried back in place.
  float* d_from_input;   ///< By `gates_stride`.
  float* d_from_hidden;  ///< [sequences, gates]

  static constexpr bool kOneLane = true;
  [[nodiscard]] Grid grid() const { return {shape.sequences, shape.width, 8}; }
  template <class L>
  OVERSPILL_SHARED void at(Index sequence, Index unit) const {
    const Index w = shape.width;
    const Index i = sequence * w + unit;
    const float* kept = saved + sequence * CellShape::kSaved * w + unit;
    const float first = kept[0];
    const float second = kept[w];
    const float fresh = kept[2 * w];
    const float last = kept[3 * w];
    const float dh = d_hidden[i] + d_output[sequence * shape.output_stride + unit];
    float* dx = d_from_input + sequence * shape.gates_stride + unit;
    float* dg = d_from_hidden + sequence * shape.gates() + unit;
    if (shape.is_lstm) {
      const float shown = tanhf(second * memory[i] + first * fresh);
      const float dc = d_cell[i] + dh * last * (1 - shown * shown);
      dx[0] = dg[0] = dc * fresh * first * (1 - first);
      dx[w] = dg[w] = dc * memory[i] * second * (1 - second);
      dx[2 * w] = dg[2 * w] = dc * first * (1 - fresh * fresh);
      dx[3 * w] = dg[3 * w] = dh * shown * last * (1 - last);
      d_cell[i] = dc * second;
      d_hidden[i] = 0;
      return;
    }
    const float d_fresh = dx[2 * w] = dh * (1 - second) * (1 - fresh * fresh);
    dx[0] = dg[0] = d_fresh * last * first * (1 - first);
    dx[w] = dg[w] = dh * (memory[i] - fresh) * second * (1 - second);
    dg[2 * w] = d_fresh * first;
    d_hidden[i] = dh * second;
  }
};

}  // namespace overspill::kernels
