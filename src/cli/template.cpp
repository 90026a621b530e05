#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/model_flags.h"
#include "files/file_io.h"
#include "text/chat.h"
#include "text/hf_tokenizer.h"

namespace temper {
namespace {

class TemplateCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    model_.declare(flags);
    flags.add("--chat-template-file", template_file_, "A Jinja template to use in place of the model's")
        .shown_as("FILE");
    flags.add("-f,--file", request_file_, "An OpenAI chat request, in JSON").shown_as("FILE").required();
  }

  int run() override {
    if (!model_.given() && template_file_.empty()) throw UsageError("give a model with -m, or --chat-template-file");
    const Metadata metadata = model_.given() ? read_tokenizer_metadata(model_.path()) : Metadata();
    const ChatTemplate chat(metadata, template_file_.empty() ? "" : read_template_file(template_file_));
    write_output(chat.render(parse_json(read_text_file(request_file_, kMaxRequestBytes), request_file_)).str());
    return 0;
  }

 private:
  ModelFlags model_;
  std::string template_file_;
  std::string request_file_;
};

const CommandRegistration<TemplateCommand> kTemplate("template", "Print the prompt that a chat request becomes");

}  // namespace
}  // namespace temper
