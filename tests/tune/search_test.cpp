#include "tune/search.hpp"

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <catch2/catch.hpp>
#include <cmath>
#include <csignal>
#include <thread>

#include "tests/support/scratch_directory.hpp"
#include "tests/tune/synthetic.hpp"
#include "tune/journal.hpp"
#include "tune/samples.hpp"

using namespace ziggs;
using Catch::Contains;

namespace {

struct Found {
  std::string winner;
  std::vector<CandidateResult> results;
  bool cut_short = false;
};

Found search(const std::vector<Candidate>& candidates, const SearchOptions& options = {}) {
  Search running(ignore, options);
  running.add(candidates);
  running.confirm_leaders();
  return {running.results()[running.winner()].name, running.results(), running.cut_short()};
}

Found resume(const std::filesystem::path& path, const std::vector<Candidate>& candidates) {
  Journal journal(path);
  return search(candidates, {.journal = &journal});
}

/// Runs `work` in a process of its own. Returns the signal that ended it, 0 if it returned, or -1 if it threw.
int ending_of(const std::function<void()>& work) {
  const pid_t child = ::fork();
  if (child == 0) {
    for (const int signal : {SIGINT, SIGTERM, SIGHUP}) std::signal(signal, SIG_DFL);
    try {
      work();
    } catch (const std::exception&) {
      std::_Exit(1);
    }
    std::_Exit(0);
  }
  int status = 0;
  ::waitpid(child, &status, 0);
  return WIFSIGNALED(status) ? WTERMSIG(status) : -WEXITSTATUS(status);
}

/// The fastest candidate gets the signal in each of its timed runs.
std::vector<Candidate> signalled(int signal) {
  return {synthetic("slow", steady(20)), synthetic("fast", [=](int run) {
            if (run >= 0) std::raise(signal);
            return 10;
          })};
}

SyntheticTrial::Run fails_from(int first_run, double microseconds) {
  return [=](int run) { return run >= first_run ? throw Error("it broke") : microseconds; };
}

}  // namespace

TEST_CASE("quantiles go by the nearest rank") {
  std::vector<double> samples;
  for (int value = 100; value > 0; --value) samples.push_back(value);
  CHECK(quantile(samples, 0.95) == 95);
  CHECK(quantile(std::span(samples).last(20), 0.95) == 19);
  CHECK(median_of(std::span(samples).last(3)) == 2);
  const auto [low, median, high] = estimate_median(samples);
  CHECK(std::vector{low, median, high} == std::vector<double>{40, 50.5, 60});
}

TEST_CASE("a wrong, a broken or a lucky candidate does not win") {
  const Found found = search({synthetic("wrong", fails_from(-1, 1)),
                              synthetic("lucky", [](int run) { return run < 6 ? 5 : 20; }),
                              synthetic("steady", steady(10)),
                              {"broken", []() -> Prepared { throw Error("no kernel"); }},
                              synthetic("absurd", steady(NAN))});
  CHECK(found.winner == "steady");
  CHECK(found.results[0].failure == "it broke");
  CHECK(found.results[0].samples_us.empty());
  CHECK(found.results[1].microseconds() == 20);
  CHECK(found.results[3].failure == "no kernel");
  CHECK_THAT(found.results[4].failure, Contains("the timer gave"));
  CHECK_THROWS_WITH(search({synthetic("wrong", fails_from(-1, 1))}), Contains("it broke"));
}

TEST_CASE("if every finalist fails, the next ones take their places") {
  std::vector<Candidate> candidates(4, synthetic("fragile", fails_from(6, 1)));
  candidates.push_back(synthetic("sound", steady(10)));
  const Found found = search(candidates);
  CHECK(found.winner == "sound");
  CHECK(found.results.back().final_samples_us.size() == 20);
}

TEST_CASE("a card that slows down does not favour the early candidates") {
  // In a row, the last would meet a card that is 20% slower than the first did.
  int runs = 0;
  std::vector<Candidate> candidates;
  candidates.reserve(12);
  for (int index = 0; index < 12; ++index) {
    candidates.push_back(
        synthetic(concat(index), [&, index](int) { return (index == 11 ? 96 : 100) * (1 + 0.003 * ++runs); }));
  }
  CHECK(search(candidates).winner == "11");
}

TEST_CASE("runs go to the candidates that are in doubt") {
  const Found quiet = search({synthetic("a", steady(100)), synthetic("b", steady(101))});
  CHECK(quiet.results[0].samples_us.size() == 6);
  CHECK(quiet.results[0].final_samples_us.size() == 20);

  const Found loud = search({synthetic("a", noisy(100, 0.3, 1)), synthetic("b", noisy(100, 0.3, 2)),
                             synthetic("far behind", noisy(300, 0.3, 3))});
  CHECK(loud.results[0].samples_us.size() == 30);
  CHECK(loud.results[0].final_samples_us.size() == 100);
  CHECK(loud.results[2].samples_us.size() == 6);
  CHECK(loud.results[2].final_samples_us.size() == 20);
}

TEST_CASE("under noise of 20%, the winner is within 3% of the best") {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    std::vector<Candidate> candidates;
    for (uint64_t index = 0; index < 32; ++index) {
      const uint64_t behind = (13 * index + seed) % 32;
      candidates.push_back(synthetic(concat(behind), noisy(100 + static_cast<double>(behind), 0.2, 32 * seed + index)));
    }
    CHECK(std::stoi(search(candidates).winner) <= 3);
  }
}

TEST_CASE("a budget stops the search, but never before it has a measured winner") {
  std::atomic<int> runs = 0;
  const auto costly = [&](double microseconds) {
    return synthetic(concat(microseconds), [&, run = noisy(microseconds, 0.3, 1)](int at) { return ++runs, run(at); });
  };
  SECTION("with time for some rounds") {
    const Found found = search({costly(101), costly(100)}, {.spent = [&] { return runs / 50.0; }});
    CHECK(found.cut_short);
    CHECK((runs >= 50 && runs < 60));
    CHECK_FALSE(found.results[1].final_samples_us.empty());
  }
  SECTION("with no time at all") {
    const Found found =
        search({synthetic("wrong", fails_from(-1, 1)), costly(200), costly(100)}, {.spent = [] { return 1; }});
    CHECK(found.winner == "200");
    CHECK(found.results[1].final_samples_us.size() == 5);
    CHECK_FALSE(found.results[2].tried);
  }
  SECTION("with time for one check") {
    const Found found = search({costly(200), costly(100)}, {.spent = [&] { return runs.load(); }});
    CHECK(found.winner == "200");
    CHECK_FALSE(found.results[1].tried);
  }
  SECTION("with time to spare") {
    CHECK_FALSE(search({costly(100)}, {.spent = [] { return 0.5; }}).cut_short);
  }
}

TEST_CASE("a killed search goes on from its samples, and forgives one death") {
  const ScratchDirectory directory;
  const auto path = directory / "journal";
  REQUIRE(ending_of([&] { resume(path, signalled(SIGKILL)); }) == SIGKILL);
  write_file(path, read_file(path) + "end \"slow\" 1");  // Half a line.
  const Found found = resume(path, {synthetic("slow", steady(21)), synthetic("fast", steady(10))});
  CHECK(found.winner == "fast");
  CHECK(found.results[0].samples_us == std::vector<double>{20, 20, 20, 21, 21, 21});
  CHECK(found.results[0].microseconds() == 21);
}

TEST_CASE("a candidate that the process died in twice is skipped, unless the user stopped it") {
  const int signal = GENERATE(SIGKILL, SIGINT, SIGTERM, SIGHUP);
  const ScratchDirectory directory;
  for (int run = 0; run < 2; ++run)
    REQUIRE(ending_of([&] { resume(directory / "journal", signalled(signal)); }) == signal);
  const Found found = resume(directory / "journal", {synthetic("slow", steady(20)), synthetic("fast", steady(10))});
  CHECK(found.winner == (signal == SIGKILL ? "slow" : "fast"));
  if (signal == SIGKILL) CHECK_THAT(found.results[1].failure, Contains("2 earlier runs died"));
}

TEST_CASE("a signal that is ignored stays ignored") {
  const ScratchDirectory directory;
  CHECK(ending_of([&] {
          std::signal(SIGHUP, SIG_IGN);
          resume(directory / "journal", signalled(SIGHUP));
        }) == 0);
}

TEST_CASE("one run records and skips candidates that fault, crash or hang") {
  const ScratchDirectory directory;
  const auto crash = [](int run) { return run < 0 ? 1 : std::raise(SIGKILL); };
  const std::vector candidates{synthetic("before", steady(20)),
                               synthetic("faulty", fails_from(-1, 1), {.spoiled = true}),
                               synthetic("wrong", fails_from(-1, 1)),
                               synthetic("crashing", crash),
                               synthetic("hanging", [](int) { return ::pause(); }),
                               synthetic("after", steady(10))};
  const auto work = [&](WorkerState& worker) {
    Journal journal(directory / "journal");
    const Found found = search(candidates, {.journal = &journal, .worker = &worker, .least_patience_s = 0.5});
    std::string report = concat(found.winner, " after ", worker.restarts);
    for (const CandidateResult& result : found.results) report += "|" + result.failure;
    write_file(directory / "report", report);
    return 7;
  };
  CHECK(supervise(work) == 7);
  const char* died = "|2 earlier runs died or hung while it was on the card.";
  CHECK(read_file(directory / "report") == concat("after after 5||it broke|it broke", died, died, "|"));
}

TEST_CASE("a worker is not replaced if the user stopped it, or if it died between turns") {
  const int signal = GENERATE(SIGKILL, SIGINT, SIGTERM, SIGHUP);
  const auto stopped = [&](WorkerState& worker) {
    if (worker.restarts > 0) return 0;
    worker.on_card = true;
    ::kill(::getppid(), signal);
    return ::pause();
  };
  CHECK(ending_of([&] { supervise(stopped); }) == signal);
  CHECK(ending_of([&] {
          supervise([&](WorkerState& worker) { return worker.restarts > 0 ? 0 : std::raise(signal); });
        }) == signal);
}

TEST_CASE("without a worker, a fault fails the search, and the next one skips its candidate") {
  const ScratchDirectory directory;
  const std::vector candidates{synthetic("faulty", fails_from(0, 1), {.spoiled = true}),
                               synthetic("sound", steady(10))};
  CHECK_THROWS_WITH(resume(directory / "journal", candidates), "it broke");
  CHECK(resume(directory / "journal", candidates).winner == "sound");
}

TEST_CASE("the finalists start over after a slowdown or unlike clocks, but not at the power cap") {
  const auto against = [](const SyntheticTrial::Run& run, const std::function<Clocks(int)>& clocks) {
    const auto capped = [](int) { return Clocks{{1700}, {power_cap}}; };
    return search({synthetic("a", run, {.clocks = clocks}), synthetic("b", steady(11), {.clocks = capped})}).results;
  };
  const auto calm = against(steady(10), [](int) { return Clocks{{1720}, {power_cap}}; });
  CHECK(calm[0].readings.repeats == 0);
  CHECK(calm[0].readings.energy.value().call_mj == 5);
  CHECK_FALSE(calm[1].readings.energy);

  const Clocks bad = GENERATE(Clocks{{1700}, {"thermal slowdown"}}, Clocks{{1500}, {power_cap}});
  const auto passing = against([](int run) { return run >= 6 && run < 26 ? 20 : 10; },
                               [&](int runs) {
                                 return runs <= 26 ? bad : Clocks{{1700}, {}};
                               });
  CHECK(passing[0].readings.repeats == 1);
  CHECK(passing[0].microseconds() == 10);
  CHECK_FALSE(had_disturbed_clocks(passing));

  const auto lasting = against(steady(10), [&](int) { return Clocks(bad); });
  CHECK(lasting[0].readings.repeats == 2);
  CHECK(had_disturbed_clocks(lasting));
}

TEST_CASE("energy comes from a counter that moves in steps") {
  using namespace std::chrono_literals;
  const auto now = [] { return std::chrono::steady_clock::now().time_since_epoch(); };
  const auto run_calls = [] { return std::this_thread::sleep_for(5ms), 10; };
  const auto energy = measure_energy([&] { return static_cast<double>(now() / 100ms) * 50'000; }, run_calls);
  // The margins are for a busy machine.
  CHECK(energy.value().watts == Approx(500).epsilon(0.4));
  CHECK(energy.value().call_mj >= energy.value().watts / 2);
  CHECK_FALSE(measure_energy([] { return std::nullopt; }, run_calls));
}

TEST_CASE("a full disk fails the search, and blames no candidate") {
  const ScratchDirectory directory;
  const std::vector candidates{synthetic("only", steady(10))};
  const auto with_room_to_begin = [&] {
    std::signal(SIGXFSZ, SIG_IGN);
    const rlimit limit{16, 16};
    ::setrlimit(RLIMIT_FSIZE, &limit);
    resume(directory / "journal", candidates);
  };
  for (int run = 0; run < 2; ++run) REQUIRE(ending_of(with_room_to_begin) == -1);
  CHECK(resume(directory / "journal", candidates).winner == "only");
}
