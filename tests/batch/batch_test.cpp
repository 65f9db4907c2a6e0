#include <catch2/catch.hpp>

#include "batch/merge.hpp"
#include "io/container.hpp"
#include "io/file.hpp"
#include "tests/support/masks.hpp"
#include "tests/support/scratch_directory.hpp"

using namespace ziggs;
using Catch::Contains;

namespace {

Schedule compiled(uint64_t seed, OrderKind order = OrderKind::greedy) {
  const Mask mask = random_mask(seed);
  const auto heads = static_cast<int>(mask.shape().heads);
  const Problem problem{.batch = static_cast<int>(mask.shape().batch), .heads = heads, .kv_heads = 1};
  return compile(mask, problem, {.order = order});
}

OutputDirectory::Stored store_tuned(const std::filesystem::path& directory, const Schedule& schedule, Source source,
                                    double microseconds) {
  Program program = schedule.programs.front();
  program.source = source;
  program.microseconds = microseconds;
  const char* word = source == Source::measured ? "measured" : "modelled";
  const std::string record = concat(R"({"source": ")", word, R"(", "microseconds": )", microseconds, "}");
  return OutputDirectory(directory).store("v1.5", schedule.mask, 1, program, record);
}

/// The time in the schedule, which the record must share.
double stored_time(const std::filesystem::path& directory) {
  const double microseconds = load_schedule(directory / "v1.5.zsched").programs.at(0).microseconds;
  CHECK(parse_tune_record(read_file(directory / "v1.5.h100.tune.json")).microseconds == microseconds);
  return microseconds;
}

struct Transcript : BatchObserver {
  void started(const Input& /*input*/) override {}
  void finished(const Input& input, const Outcome& outcome) override { lines.push_back(input.name + outcome.error); }
  std::vector<std::string> lines;
};

}  // namespace

TEST_CASE("a schedule comes back from its file") {
  const ScratchDirectory directory;
  for (uint64_t seed = 0; seed < 24; ++seed) {
    Schedule schedule = compiled(seed, static_cast<OrderKind>(seed % 3));
    schedule.cell_tokens = 16;
    save_schedule(schedule, directory / "mask.zsched");
    const Schedule back = load_schedule(directory / "mask.zsched");
    CHECK((back.mask == schedule.mask && back.programs == schedule.programs));
    CHECK(back.cell_tokens == 16);
  }
}

TEST_CASE("a wrong program is refused though its checksum is right") {
  const ScratchDirectory directory;
  Schedule schedule{.mask = mask_from({.queries = 64, .keys = 64}, [](auto...) { return true; }), .programs = {}};
  const Mask window = mask_from({.queries = 64, .keys = 64}, [](auto, auto, int64_t key) { return key < 16; });
  schedule.programs = compile(window, {}, {.order = OrderKind::unshared}).programs;
  schedule.programs.front().sheets.front().tasks.front().jobs.front().segments.front().row = 99;
  save_schedule(schedule, directory / "wrong.zsched");
  CHECK_THROWS_WITH(load_schedule(directory / "wrong.zsched"),
                    Contains("wrong.zsched") && Contains("outside the mask"));

  const Format format{.magic = "ZIGSCHED", .name = "schedule", .version = 1};
  std::vector<Section> sections = unpack_container(format, read_file(directory / "wrong.zsched")).sections;
  std::vector<Section> longer = sections;
  longer.front().bytes += 'x';
  CHECK_THROWS_WITH(decode_schedule_file(pack_container(format, longer)), Contains("left over"));
  sections.back().tag = "WHAT";
  CHECK_THROWS_WITH(decode_schedule_file(pack_container(format, sections)), Contains("tag"));
}

TEST_CASE("a modelled result never replaces a measured one") {
  const ScratchDirectory directory;
  const Schedule schedule = compiled(1);
  CHECK(store_tuned(directory.path(), schedule, Source::modelled, 5).changed);
  CHECK_FALSE(store_tuned(directory.path(), schedule, Source::modelled, 5).changed);
  CHECK_FALSE(store_tuned(directory.path(), schedule, Source::measured, 9).outranked);
  CHECK(store_tuned(directory.path(), schedule, Source::modelled, 1).outranked);
  CHECK(stored_time(directory.path()) == 9);
  store_tuned(directory.path(), schedule, Source::measured, 11);
  CHECK(stored_time(directory.path()) == 11);

  CHECK(store_tuned(directory.path(), compiled(2), Source::modelled, 3).dropped_tuned == 1);
  CHECK(stored_time(directory.path()) == 3);
}

TEST_CASE("a merge takes the fastest measured result, in any order") {
  const ScratchDirectory directory;
  const Schedule schedule = compiled(1);
  store_tuned(directory / "a", schedule, Source::measured, 9);
  store_tuned(directory / "b", schedule, Source::measured, 7);
  store_tuned(directory / "c", schedule, Source::modelled, 1);
  std::vector sources{directory / "a", directory / "b", directory / "c"};
  do {
    const ScratchDirectory output;
    BatchMerger merger(sources, output.path());
    for (const Input& input : merger.inputs()) merger.merge(input);
    CHECK(stored_time(output.path()) == 7);
  } while (std::ranges::next_permutation(sources).found);

  BatchMerger merger({directory / "c"}, directory / "a");
  CHECK(merger.merge(merger.inputs().at(0)).summary.starts_with("unchanged"));
  CHECK(stored_time(directory / "a") == 9);
}

TEST_CASE("a damaged record stops a store before anything is written") {
  const ScratchDirectory directory;
  const Schedule schedule = compiled(1);
  store_tuned(directory.path(), schedule, Source::modelled, 5);
  write_file(directory / "v1.5.h100.tune.json", "<<<<<<< ours");
  CHECK_THROWS_WITH(store_tuned(directory.path(), schedule, Source::measured, 9), Contains("v1.5.h100.tune.json"));
  CHECK(load_schedule(directory / "v1.5.zsched").programs.at(0).microseconds == 5);
}

TEST_CASE("shards are parsed strictly") {
  CHECK(parse_shard("2/8").index == 2);
  CHECK(parse_shard("0/8").count == 8);
  for (const char* text : {"", "3", "/", "1/", "/2", "1/0", "3/2", "-1/2", "1/2/3", "a/b", "1/99999999999"}) {
    CHECK_THROWS_AS(parse_shard(text), InputError);
  }
}

TEST_CASE("outputs and defaults are not inputs") {
  const ScratchDirectory directory;
  for (const char* name : {"a.json", "a.h100.tune.json", ".git/b.json", "sub/a.json"}) {
    write_file(directory / name, R"({"pattern": "causal"})");
  }
  for (const char* name : {"c.NPY", "d.npy", "d.npz", "a.zsched"}) write_file(directory / name, "");
  write_file(directory / "c.json", R"({"block": 16})");
  std::vector<std::string> names;
  for (const Input& input : find_inputs({directory.path(), directory / "sub/../a.json"})) {
    names.push_back(concat(input.name, "+", input.namesakes.size()));
  }
  CHECK(names == std::vector<std::string>{"a+0", "c+0", "d+1", "sub/a+0"});
  const ScratchDirectory empty;
  CHECK_THROWS_WITH(find_inputs({empty.path()}), Contains("no pattern"));
}

TEST_CASE("a batch reports every input in order, whatever fails") {
  const std::vector<Input> inputs{{"a", "a.npy", {}}, {"b", "b.npy", {}}, {"c", "c.npy", {}}};
  const auto work = [](const Input& input) {
    if (input.name == "a") fail("no disk");
    if (input.name == "b") throw std::bad_alloc();
    return Outcome();
  };
  Transcript transcript;
  CHECK(run_batch(inputs, GENERATE(Concurrency::parallel, Concurrency::one_at_a_time), work, transcript) ==
        ExitStatus::failure);
  CHECK(transcript.lines == std::vector<std::string>{"aa.npy: no disk", "bb.npy: there is not enough memory.", "c"});
}
