// Writes the profile of a model whose names are markup into the folder that it is given.
#include <overspill/overspill.hpp>

int main(int /*argc*/, char** argv) {
  using namespace overspill;
  const std::string name =
      "</script><img src=x onerror=\"console.error('run')\"><!--\n\xff{{data}}&amp;";
  Model model;
  model.set_output(linear(model.input("x", {3}), name, {.outputs = 2}));
  Trainer trainer(model, {.batch_size = 1, .device = "cpu"});
  trainer.start_profile(1);
  trainer.step({std::vector<float>(3)}, std::vector<std::int32_t>(1), 0);
  const Profile profile = trainer.finish_profile();
  profile.write_report(std::filesystem::path(argv[1]) / "report.html", name);
  profile.write_trace(std::filesystem::path(argv[1]) / "trace.json");
}
