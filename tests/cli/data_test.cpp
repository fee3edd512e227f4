#include "io/src/images/image.hpp"
#include "support/command.hpp"

using namespace overspill::test;

TEST_CASE("raw clouds go through prepare, inspect and train") {
  const Scratch folder;
  for (const std::string name : {"train/a/1", "train/b/2", "test/b/3"})
    write_file(folder / ("raw/" + name + ".xyz"), "0 0 0\n1 2 3\nnan 0 0\n-1 0 1\n");
  write_file(folder / "raw/train/a/bad.ply", "ply\n");
  const auto cloud = shell(folder, "overspill inspect raw/train/a/1.xyz --json").json();
  CHECK(cloud["points"] == 4);
  CHECK(cloud["faces"] == 0);
  CHECK(cloud["min"] == nlohmann::json{-1, 0, 0});
  CHECK(cloud["max"] == nlohmann::json{1, 2, 3});
  CHECK(shell(folder, "overspill inspect raw --json").json()["folders"]["a"] == 2);

  CHECK(shell(folder, "overspill prepare shapes raw --out set --strict").status == 2);
  const auto prepared =
      shell(folder, "overspill prepare shapes raw --out set --points 8 --sampling farthest --json")
          .json();
  CHECK(prepared["samples"]["train"] == 2);
  CHECK(prepared["skipped"][0]["path"] == "raw/train/a/bad.ply");
  check_mentions(shell(folder, "overspill prepare shapes raw --out other").out, {"classes: a, b"});
  check_mentions(shell(folder, "mkdir e && cd e && overspill prepare shapes ../raw --out .").err,
                 {"working"});
  const auto set = shell(folder, "overspill inspect set --preview p.png --json").json();
  CHECK(set["shape"] == nlohmann::json{8, 3});
  CHECK(set["class_counts"]["test"] == nlohmann::json{0, 1});
  check_mentions(set["problems"][0], {"test split lacks", "'a'"});
  const overspill::io::Image preview = overspill::io::read_image(folder / "p.png").image;
  CHECK(preview.width == 2 * preview.height);
  CHECK(*std::min_element(preview.pixels.begin(), preview.pixels.end()) < 100);

  CHECK(shell(folder,
              "overspill train --model dgcnn-cls --data set --k 2 --steps 1 --device cpu --out run")
            .status == 0);
  check_mentions(shell(folder, "overspill inspect run").out, {"run", "dgcnn-cls", "loss"});
  check_mentions(shell(folder, "overspill inspect run/model.safetensors").out,
                 {"conv1.0.weight", "64, 6, 1, 1"});
  CHECK(shell(folder, "overspill inspect run --preview q.png").status == 2);
}

TEST_CASE("a prepare that fails or is killed leaves no data set, and the next clears its remains") {
  const Scratch folder;
  write_file(folder / "raw/a/1.xyz", "0 0 0\n1 2 3\n");
  const std::string large = "overspill prepare shapes raw --out set --points 1000000";
  shell(folder, "ulimit -f 64; " + large).check(1, {"cannot write", "File too large"});
  CHECK(shell(folder, "ls -A").out == "raw\n");

  CHECK(
      shell(folder,
            "for i in $(seq 50); do cp raw/a/1.xyz raw/a/copy$i.xyz; done; " + large +
                " & while kill -0 $! && ! ls -d .set.partial*; do :; done; kill -KILL $!; wait $!")
          .status > 128);
  check_mentions(shell(folder, "ls -A").out, {".set.partial"});
  CHECK(!std::filesystem::exists(folder / "set"));
  CHECK(shell(folder, "overspill prepare shapes raw --out set >/dev/null && ls -A").out ==
        "raw\nset\n");
}

TEST_CASE("a config file gives the same plan however it was saved, and flags override it") {
  const Scratch folder;
  const auto with = [&](const std::string& text, const std::string& flags = "") {
    write_file(folder / "c.toml", text);
    return shell(folder, "overspill plan --config c.toml --json " + flags);
  };
  const std::vector<std::string> lines{"model = 'convnet'", "input_shape = '8x8x1'",
                                       "no-measure = true", "[memory]",
                                       "tile = 3",          "[prepare]",
                                       "size = 9"};
  for (const std::string end : {"\n", "\r\n", "\r"}) {
    std::string text;
    std::string wide = "\xff\xfe";
    for (const std::string& line : lines) text += line + end;
    for (const char letter : text) wide += {letter, '\0'};
    for (const std::string& saved : {text, "\xef\xbb\xbf" + text, wide})
      CHECK(with(saved).json()["tile"] == 3);
    CHECK(with(text, "--tile 5").json()["tile"] == 5);
  }
  CHECK(with(lines[0] + "\n" + lines[1] + "\n[plan]\ntile = 2\n[train]\ntile = 4\n", "--no-measure")
            .json()["tile"] == 2);
  check_mentions(with("", "--out= --overwrite").err, {"--out: its value is empty"});
  for (const auto& [text, phrase] : {std::pair{"My settings\nlr = 1", "line 1 is not TOML"},
                                     {"\nlr: 1", "line 2"},
                                     {"lr = 0,1", "line 1"},
                                     {"\nbatch = 4", "line 2: 'batch' is not a flag"},
                                     {"lr = true", "needs a value"},
                                     {"out = ''", "'out' is empty"},
                                     {"lr = [[1]]", "must be text"}}) {
    const Finished refused = with(text);
    CHECK(refused.status == 2);
    check_mentions(refused.err, {"c.toml", phrase});
  }
}
