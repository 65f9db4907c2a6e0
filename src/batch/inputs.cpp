#include "batch/inputs.hpp"

#include <algorithm>
#include <charconv>
#include <map>
#include <ranges>
#include <set>

#include "batch/output.hpp"
#include "mask/pattern.hpp"
#include "support/text.hpp"

namespace ziggs {
namespace {

namespace fs = std::filesystem;

bool is_directory(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

/// The same for every spelling of a file's path. A link in the last place is a file of its own, with its own defaults.
fs::path identity(const fs::path& path) {
  std::error_code error;
  const fs::path directory = fs::canonical(path.has_parent_path() ? path.parent_path() : ".", error);
  return error ? path : directory / path.filename();
}

/// `ancestors` stops links that lead back up the tree.
void walk(const fs::path& directory, std::set<fs::path> ancestors, std::vector<fs::path>& files) {
  std::error_code error;
  const fs::directory_iterator entries(directory, error);
  if (error) refuse("cannot read ", directory.string(), ": ", error.message(), ".");
  if (!ancestors.insert(fs::canonical(directory)).second) return;
  for (const fs::path& path : entries) {
    if (path.filename().string().starts_with('.')) continue;
    if (ziggs::is_directory(path)) {
      walk(path, ancestors, files);
    } else {
      files.push_back(path);
    }
  }
}

/// Patterns of one name, without repeats and without defaults: a shell's `masks/*` lists those beside their masks.
Input gather(const std::string& name, const std::vector<fs::path>& candidates) {
  std::set<fs::path> taken;
  for (const fs::path& path : candidates) {
    if (candidates.size() == 1) break;
    for (const fs::path& file : pattern_files(path)) {
      if (file != path) taken.insert(identity(file));
    }
  }
  std::vector<fs::path> files;
  for (const fs::path& path : candidates) {
    if (taken.insert(identity(path)).second) files.push_back(path);
  }
  return {.name = name, .path = files.front(), .namesakes = {files.begin() + 1, files.end()}};
}

}  // namespace

Shard parse_shard(std::string_view text) {
  const auto parse = [](std::string_view digits) {
    int value = -1;
    const char* end = digits.data() + digits.size();
    return std::from_chars(digits.data(), end, value).ptr == end ? value : -1;
  };
  const size_t slash = text.find('/');
  const Shard shard{.index = parse(text.substr(0, slash)), .count = parse(text.substr(slash + 1))};
  if (slash == std::string_view::npos || shard.count < 1 || shard.index < 0 || shard.index > shard.count) {
    refuse("'", text, "' is not a shard. Give I/N, with I from 1 to N or from 0 to N-1, such as 2/8.");
  }
  return shard;
}

std::vector<fs::path> list_tree(const fs::path& directory) {
  std::vector<fs::path> files;
  walk(directory, {}, files);
  std::ranges::sort(files);
  return files;
}

std::vector<Input> find_inputs(const std::vector<fs::path>& paths, Shard shard) {
  std::map<std::string, std::vector<fs::path>> files_by_name;
  for (const fs::path& path : paths) {
    if (!ziggs::is_directory(path)) {
      files_by_name[path.stem().string()].push_back(path);
      continue;
    }
    for (const fs::path& file : list_tree(path)) {
      if (is_output_file(file) || !is_pattern_file(file)) continue;
      files_by_name[file.lexically_relative(path).replace_extension().string()].push_back(file);
    }
  }
  if (files_by_name.empty()) {
    refuse("there is no pattern in ", join(paths | std::views::transform(&fs::path::native), " or "),
           ". Patterns are .npy, .npz, .mtx and .safetensors files, and .json files with a \"pattern\" key.");
  }

  std::vector<Input> inputs;
  int64_t position = 0;
  for (const auto& [name, files] : files_by_name) {
    if (++position % shard.count == shard.index % shard.count) inputs.push_back(gather(name, files));
  }
  return inputs;
}

}  // namespace ziggs
