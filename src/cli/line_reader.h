#pragma once

#include <memory>
#include <optional>
#include <string>

namespace temper {

// Lines of standard input. At a terminal they can be edited and recalled; the history is never written to disk.
class LineReader {
 public:
  LineReader();
  ~LineReader();

  bool is_terminal() const { return editor_ != nullptr; }
  // Without its line end or a byte-order mark. Nothing at the end of input, or if a signal interrupts the wait.
  std::optional<std::string> read();

 private:
  class Editor;
  std::unique_ptr<Editor> editor_;
  bool is_first_ = true;
};

}  // namespace temper
