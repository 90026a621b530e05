#include "cli/command.h"
#include "cli/model_flags.h"
#include "files/file_io.h"
#include "text/hf_tokenizer.h"
#include "text/tokenizer.h"

namespace temper {
namespace {

class TokenizeCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    model_.declare(flags);
    flags.add("-f,--file", file_, "The text, in UTF-8").shown_as("FILE").required();
    flags.add("--no-bos", no_bos_, "Add no start or end token, even if the model asks for one");
    flags.add("--no-parse-special", no_parse_special_, "Treat the spelling of a control token as text");
  }

  int run() override {
    const Tokenizer tokenizer(read_tokenizer_metadata(model_.path()));
    const std::string text = read_text_file(file_, kMaxTextBytes);
    std::string ids;
    for (const Token token : tokenizer.encode(text, {.add_special = !no_bos_, .parse_special = !no_parse_special_})) {
      ids.append(ids.empty() ? "" : ", ").append(std::to_string(token));
    }
    write_output('[' + ids + "]\n");
    return 0;
  }

 private:
  ModelFlags model_;
  std::string file_;
  bool no_bos_ = false;
  bool no_parse_special_ = false;
};

const CommandRegistration<TokenizeCommand> kTokenize("tokenize", "Print the token ids of a text, as JSON");

}  // namespace
}  // namespace temper
