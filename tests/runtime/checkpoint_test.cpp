// Checkpoints, and weights that others saved.
#include "io/safetensors.hpp"
#include "support/files.hpp"
#include "support/models.hpp"

using namespace overspill;
using namespace overspill::test;

namespace {

struct Foreign {
  std::string name;
  Shape shape;
  Floats values;
};

void write_foreign(const std::filesystem::path& path, const std::vector<Foreign>& tensors,
                   const io::Metadata& metadata = {}) {
  std::vector<io::TensorSource> sources;
  sources.reserve(tensors.size());
  for (const Foreign& tensor : tensors)
    sources.push_back({tensor.name, tensor.shape, io::StoredType::float32,
                       [&] { return std::as_bytes(std::span(tensor.values)); }});
  io::write_safetensors(
      path, sources, metadata,
      metadata.empty() ? io::ChecksumPlace::metadata : io::ChecksumPlace::last_tensor);
}

void take_steps(Trainer& trainer, const Model& model, int count) {
  for (int i = 0; i < count; ++i) {
    const Batch batch = random_batch(model, 4, trainer.steps_done());
    trainer.step({batch.data}, batch.labels, 0.01);
  }
}

}  // namespace

TEST_CASE("a trainer goes on from a checkpoint bit for bit, under another budget") {
  const Scratch scratch;
  const Model model = small_cnn(0.3).model;
  for (const Optimizer optimizer : {Optimizer::sgd, Optimizer::adamw}) {
    TrainerOptions options = options_for(4);
    options.optimizer = optimizer;
    options.momentum = 0.9;
    options.tile = 2;
    Trainer unbroken(model, options);
    take_steps(unbroken, model, 2);
    unbroken.save_checkpoint(scratch / "saved", "a \"note\"");
    take_steps(unbroken, model, 2);
    unbroken.save_weights(scratch / "unbroken");

    const CheckpointInfo info = read_checkpoint(scratch / "saved");
    CHECK(std::tuple(info.steps, info.tile, info.note, info.platform) ==
          std::tuple(2, 2, "a \"note\"", unbroken.platform()));
    options.device_memory = unbroken.plan().minimum_device_bytes;
    Trainer resumed(model, options);
    resumed.load_checkpoint(scratch / "saved");
    take_steps(resumed, model, 2);
    resumed.save_weights(scratch / "resumed");
    CHECK((read_file(scratch / "resumed") == read_file(scratch / "unbroken")));
  }
}

TEST_CASE("a checkpoint with any byte changed, cut or added is refused, and changes nothing") {
  const Scratch scratch;
  const Model model = small_cnn(0).model;
  TrainerOptions options = options_for(4);
  options.momentum = 0.9;
  Trainer trainer(model, options);
  trainer.save_checkpoint(scratch / "whole");
  take_steps(trainer, model, 1);
  const Weights before = weights_of(trainer, model);
  const std::string whole = read_file(scratch / "whole");
  const auto check_damaged = [&](const std::string& bytes) {
    write_file(scratch / "damaged", bytes);
    check_refused([&] { trainer.load_checkpoint(scratch / "damaged"); }, {"damaged: "});
  };
  for (std::size_t at = 0; at < whole.size(); at += at + 40 < whole.size() ? 13 : 1) {
    std::string flipped = whole;
    flipped[at] = static_cast<char>(flipped[at] ^ 1 << at % 8);
    check_damaged(flipped);
    check_damaged(whole.substr(0, at));
  }
  check_damaged(whole + " ");
  CHECK(weights_of(trainer, model) == before);

  const auto load_into = [&](const Model& other) {
    Trainer(other, options).load_checkpoint(scratch / "whole");
  };
  check_refused([&] { load_into(small_dgcnn(0).model); }, {"another model"});
  options.momentum = 0;
  check_refused([&] { load_into(model); }, {"moment1", "another model or recipe"});
  options.seed = 3;
  check_refused([&] { load_into(model); }, {"seed is 0, not 3"});
  write_foreign(scratch / "later", {}, {{"overspill_checkpoint", "5"}});
  check_refused<std::runtime_error>([&] { read_checkpoint(scratch / "later"); }, {"later release"});
}

TEST_CASE("weights load under a wrapper's prefix, a second name or a convolution's shape") {
  const Scratch scratch;
  Model model;
  model.set_output(linear(linear(model.input("x", {4}), "body", {.outputs = 1, .bias = false}),
                          "head", {.outputs = 3, .bias = false}));
  model.add_alias("trunk", "body");
  TrainerOptions options = options_for(1);
  const Floats drawn = Trainer(model, options).tensor("head.weight");
  options.initial_weights = scratch / "weights";
  const Foreign body{"module.body.weight", {1, 1, 2, 2}, {1, 2, 3, 4}};
  const Foreign tied{"module._orig_mod.trunk.weight", {1, 4}, body.values};
  const Foreign head{"module.head.weight", {3, 1, 1}, {5, 6, 7}};
  for (const std::vector<Foreign>& tensors :
       {std::vector{body, head}, {tied, head}, {body, tied, head}}) {
    write_foreign(options.initial_weights, tensors);
    Trainer trainer(model, options);
    CHECK(joined(weights_of(trainer, model)) == Floats{1, 2, 3, 4, 5, 6, 7});
  }
  write_foreign(options.initial_weights, {body, {tied.name, tied.shape, Floats(4)}, head});
  check_refused([&] { Trainer(model, options); }, {"trunk.weight", "values differ"});

  write_foreign(options.initial_weights, {body, {"head.weight", {40, 1}, Floats(40)}});
  check_refused([&] { Trainer(model, options); },
                {"'head.weight' is [40, 1] in the file, but [3, 1]", "--reinit head"});
  options.redrawn = {"head"};
  Trainer tuned(model, options);
  CHECK(tuned.tensor("body.weight") == body.values);
  CHECK(tuned.tensor("head.weight") == drawn);
}

TEST_CASE("a trainer for evaluation alone needs less memory, and gives the same logits") {
  const Model model = small_cnn(0.3, 10).model;
  TrainerOptions options = options_for(4);
  options.optimizer = Optimizer::adam;
  options.tile = 2;
  Trainer whole(model, options);
  options.evaluation_only = true;
  options.device_memory = plan(model, options).minimum_device_bytes;
  Trainer light(model, options);
  CHECK(light.plan().in_core_bytes < whole.plan().in_core_bytes);
  const Batch batch = random_batch(model, 3, 1);
  CHECK(light.predict({batch.data}) == whole.predict({batch.data}));
  check_refused([&] { light.step({batch.data}, batch.labels, 0.1); }, {"evaluation only"});
}
