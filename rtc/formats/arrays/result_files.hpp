// The files of one command's result. An earlier result under the same names is moved into a numbered folder beside
// them, all its files together, so that nothing is destroyed and the files of two results never lie side by side.
#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tau0 {

/// How to tell a file that a command has written from a foreign one.
struct FileKind {
  std::string_view description;  ///< "an AOT file".
  std::string_view signature;    ///< Text that the first 4 KiB of every such file have.
};

constexpr FileKind array_kind{"an array of tau0's", "TAU0FMT"};

/// Throws InputError if the name is that of an input, a folder or a special file; or if the file holds something of
/// another kind, since the name is then a slip.
void refuse_foreign(const std::filesystem::path& file, const FileKind& kind,
                    std::span<const std::filesystem::path> inputs = {});

class ResultFiles {
 public:
  using Paths = std::span<const std::filesystem::path>;

  // These change nothing. They throw InputError if a name is that of an input, a folder or a special file.
  /// Files that tau0 names. List all that such a result may have, even those that this one will not.
  ResultFiles(std::filesystem::path folder, std::vector<std::string> names, Paths inputs = {});
  /// A file that the user names. One that holds something of another kind is refused.
  ResultFiles(const std::filesystem::path& file, const FileKind& kind, Paths inputs = {});

  /// A file that an earlier result may have, though this one will not. It moves too, unless it is an input.
  void add_leftover(const std::string& name, Paths inputs);

  /// Moves the earlier result away, and returns a line that says where to; or "" if there is none. Once it has
  /// succeeded it does nothing more, so a command may rewrite its own files. After an Error, nothing has moved.
  [[nodiscard]] std::string keep_earlier();
  /// Does that, says so, and calls `write`. If that throws before any file has appeared, the earlier ones come back.
  void replace(const std::function<void()>& write);

 private:
  void restore();

  std::filesystem::path folder_;
  std::vector<std::string> names_;
  std::filesystem::path earlier_folder_;
  std::vector<std::string> moved_;
  bool is_earlier_kept_ = false;
};

}  // namespace tau0
