#include "cli/line_reader.h"

#include <histedit.h>
#include <unistd.h>

#include <clocale>
#include <cstdio>
#include <utility>

#include "core/error.h"
#include "files/saved_text.h"

namespace temper {
namespace {

constexpr int kHistoryLines = 1000;

const char* prompt(EditLine* /*editor*/) { return "> "; }

std::optional<std::string> read_plain_line() {
  std::string line;
  for (int byte = 0; !line.ends_with('\n') && (byte = std::getchar()) != EOF;) line += static_cast<char>(byte);
  return line.empty() ? std::nullopt : std::optional(line);
}

}  // namespace

class LineReader::Editor {
 public:
  Editor() {
    // libedit drops the characters that the locale cannot decode, and prompts are UTF-8 whatever it says.
    if (!std::setlocale(LC_CTYPE, "C.UTF-8")) std::setlocale(LC_CTYPE, "");
    editor_.reset(el_init("temper", stdin, stderr, stderr));  // Standard output holds only the replies.
    require(editor_ && history_, "cannot start the line editor");
    HistEvent event;
    history(history_.get(), &event, H_SETSIZE, kHistoryLines);
    el_set(editor_.get(), EL_EDITOR, "emacs");
    el_set(editor_.get(), EL_SIGNAL, 1);
    el_set(editor_.get(), EL_PROMPT, prompt);
    el_set(editor_.get(), EL_HIST, history, history_.get());
  }

  std::optional<std::string> read() {
    int count = 0;
    const char* line = el_gets(editor_.get(), &count);
    if (!line || count <= 0) {
      std::fputc('\n', stderr);
      return std::nullopt;
    }
    HistEvent event;
    if (line[0] != '\n') history(history_.get(), &event, H_ENTER, line);
    return line;
  }

 private:
  std::unique_ptr<History, decltype(&history_end)> history_{history_init(), history_end};
  std::unique_ptr<EditLine, decltype(&el_end)> editor_{nullptr, el_end};
};

LineReader::LineReader() {
  if (isatty(STDIN_FILENO) && isatty(STDERR_FILENO)) editor_ = std::make_unique<Editor>();
}

LineReader::~LineReader() = default;

std::optional<std::string> LineReader::read() {
  std::optional<std::string> line = editor_ ? editor_->read() : read_plain_line();
  if (line && std::exchange(is_first_, false)) line = std::string(as_utf8(*line, "the input"));
  while (line && (line->ends_with('\n') || line->ends_with('\r'))) line->pop_back();
  return line;
}

}  // namespace temper
