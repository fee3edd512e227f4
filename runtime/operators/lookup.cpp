// Operators that read rows by number: embedding, indexing and resampling.
#include "operators/general.hpp"

namespace overspill::operators {
namespace {

using std::int32_t;

SlotId emit_mix(Tape& tape, const char* name, SlotId x, SlotId terms, const Axis& from,
                Index outputs) {
  const SlotId y = tape.tiled(from.groups * outputs * from.columns);
  const Index taps = tape.elements(terms) / outputs / 2;
  tape.emit({.name = name,
             .reads = {x, terms},
             .writes = {y},
             .gathered_bytes_per_sample = tape.elements(y) * taps * kernels::kFloatBytes,
             .run = [=](const Binding& b) {
               b.launch(kernels::MixRows{b[x], b[terms], b[y], b.samples * from.groups, from.group,
                                         outputs, taps, from.columns});
             }});
  return y;
}

}  // namespace

SlotId emit_floats(Tape& tape, SlotId integers) {
  const SlotId y = tape.like(integers);
  tape.emit({.name = "to floats",
             .reads = {integers},
             .writes = {y},
             .run = [=, count = tape.elements(y)](const Binding& b) {
               b.launch(kernels::ToFloats{b.as<int32_t>(integers), b[y], b.samples * count});
             }});
  return y;
}

SlotId emit_indices(Tape& tape, SlotId numbers, Index first, Index rows, Index beyond) {
  const Index count = tape.elements(numbers);
  const SlotId y = tape.tiled_indices(count, sizeof(int32_t), {rows});
  tape.emit({.name = "to indices", .reads = {numbers}, .writes = {y}, .run = [=](const Binding& b) {
               b.launch(kernels::ToIndices{b[numbers], b.as<int32_t>(y), b.samples * count, first,
                                           rows, beyond});
             }});
  return y;
}

Forward RowLookup::operator()(Tape& tape, const Operands& in) const {
  const SlotId table = in[0];
  const bool shared = !tape.is_tiled(table);
  const Index rows = tape.elements(table) / columns;
  const Index picks = tape.elements(in[1]);
  const auto tile = [=, *this](Index samples) {
    return kernels::LookupShape{shared ? 1 : samples, rows, shared ? samples * picks : picks,
                                columns};
  };
  const SlotId indices = emit_indices(tape, in[1], first, rows, rows);
  const SlotId y = tape.tiled(picks * columns);
  tape.emit(
      {.name = "lookup", .reads = {table, indices}, .writes = {y}, .run = [=](const Binding& b) {
         b.launch(kernels::Lookup{b[table], b.as<int32_t>(indices), b[y], tile(b.samples)});
       }});

  // The workspace holds the reverse index, then what its kernel needs.
  struct Room {
    Index starts;
    Index index;
    Index scratch;
  };
  const auto room = [=](Index samples) {
    const kernels::LookupShape s = tile(samples);
    const Index starts = s.tables * (rows + 2);
    return Room{starts, starts + s.tables * s.picks,
                kernels::ReverseNeighbours::workspace_bytes(s.tables, rows + 1, s.picks)};
  };
  return {y, [=, *this](Tape& back, SlotId dy) {
            const auto workspace = [=](Index samples) {
              return room(samples).index * kernels::kFloatBytes + room(samples).scratch;
            };
            emit_gradient(
                back, table,
                {.name = "lookup gradient", .reads = {dy, indices}, .workspace = workspace},
                [=, *this](const Binding& b, float* d_table) {
                  const kernels::LookupShape s = tile(b.samples);
                  const Room own = room(b.samples);
                  auto* starts = static_cast<int32_t*>(b.workspace.data);
                  b.launch(kernels::ReverseNeighbours{b.as<int32_t>(indices),
                                                      starts,
                                                      starts + own.starts,
                                                      s.tables,
                                                      rows + 1,
                                                      s.picks,
                                                      {starts + own.index, own.scratch}});
                  b.launch(kernels::LookupGradient{b[dy], starts, starts + own.starts, d_table, s,
                                                   skipped_row - first, shared && b.accumulate()});
                });
          }};
}

Forward Resampling::operator()(Tape& tape, const Operands& in) const {
  return {emit_mix(tape, "resample", in[0], in[1], axis, outputs),
          [=, *this](Tape& back, SlotId dy) {
            back.add_gradient(in[0], emit_mix(back, "resample gradient", dy, in[2],
                                              {axis.groups, outputs, axis.columns}, axis.group));
          }};
}

}  // namespace overspill::operators
