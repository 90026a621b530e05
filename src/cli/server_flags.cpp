#include "cli/server_flags.h"

#include <cstdlib>
#include <nlohmann/json.hpp>

#include "core/log.h"
#include "files/file_io.h"

namespace temper {
namespace {

constexpr double kMaxSeconds = 1e7;

// A list with no key must not leave the server open.
void add_keys(const std::vector<std::string>& keys, server::ServerOptions& options) {
  const size_t before = options.api_keys.size();
  for (const std::string& key : keys) {
    const size_t first = key.find_first_not_of(kWhiteSpace);
    if (first == std::string::npos) continue;
    options.api_keys.push_back(key.substr(first, key.find_last_not_of(kWhiteSpace) + 1 - first));
  }
  require(options.api_keys.size() > before, "the list of API keys is empty");
}

void add_key_file(const std::string& path, server::ServerOptions& options) {
  std::vector<std::string> lines = split(read_text_file(path), '\n');
  std::erase_if(lines, [](const std::string& line) { return line.starts_with('#'); });
  add_keys(lines, options);
}

}  // namespace

void declare_server(Flags& flags, server::ServerOptions& options) {
  server::HttpOptions& http = options.http;
  const auto keys = [&options](const std::string& text) { add_keys(split(text, ','), options); };
  const auto key_file = [&options](const std::string& path) { add_key_file(path, options); };
  const auto origins = [&options](const std::string& text) { options.cors_origins = split(text, ','); };

  flags.add("--host", http.host, "The address to listen on").shown_as("HOST");
  flags.add("--port", http.port, "The port; 0 for any that is free").range(0, 65535);
  flags.add_callback("--api-key", keys, "Keys that clients must send, joined by commas").shown_as("KEY");
  flags.add_callback("--api-key-file", key_file, "The same, one a line").shown_as("FILE");
  flags.add_callback("--cors-origins", origins, "The web origins that may read answers (default: *)").shown_as("LIST");
  flags.add("--max-queue", options.max_queue, "Requests that may wait their turn").range(0, server::kMaxConnections);
  flags.add("-to,--timeout", http.idle_seconds, "Seconds that a client may keep the server waiting")
      .range(0.1, kMaxSeconds);
  flags.add("--drain-timeout", http.drain_seconds, "Seconds for the requests in progress, after a signal")
      .range(0, kMaxSeconds);
  flags.add("--threads-http", http.workers, "Threads that read and tokenize requests").range(-1, 256);
  flags.add("--no-webui,--no-ui", options.no_chat_page, "Leave out the chat page");
}

void declare_needless(Flags& flags) {
  static bool unread = false;
  flags.add("--jinja,--metrics,-cb,--cont-batching,-kvu,--kv-unified,--no-context-shift,--no-mmproj,--no-slots", unread,
            "Accepted: these are always so");
  for (const std::string names : {"--cache-reuse", "-cram,--cache-ram", "-ctxcp,--ctx-checkpoints", "--keep",
                                  "-sps,--slot-prompt-similarity", "-tb,--threads-batch"}) {
    const auto warn = [names](const std::string& /*value*/) {
      log_warning("{} has no effect", split(names, ',').back());
    };
    flags.add_callback(names, warn, "Accepted, with no effect").shown_as("N");
  }
}

void read_key_variables(server::ServerOptions& options) {
  if (!options.api_keys.empty()) return;
  if (const char* keys = std::getenv("LLAMA_API_KEY"); keys && *keys) add_keys(split(keys, ','), options);
  if (const char* path = std::getenv("LLAMA_ARG_API_KEY_FILE"); path && *path) add_key_file(path, options);
}

void declare_chat_defaults(Flags& flags, Json& defaults) {
  const auto variables = [&defaults](const std::string& text) {
    const Json given = parse_json(text, "it");
    require(given.is_object(), "it must be a JSON object");
    defaults["chat_template_kwargs"].update(given);
  };
  const auto reasoning = [&defaults](const std::string& text) {
    if (text != "auto") defaults["chat_template_kwargs"]["enable_thinking"] = text == "on";
  };
  const auto budget = [reasoning](const std::string& text) { reasoning(text == "0" ? "off" : "auto"); };
  const auto format = [&defaults](const std::string& text) { defaults["reasoning_format"] = text; };

  flags.add_callback("--chat-template-kwargs", variables, "Variables for the chat template").shown_as("JSON");
  flags.add_callback("-rea,--reasoning", reasoning, "Whether the template asks the model to reason")
      .one_of({"on", "off", "auto"})
      .bare("on");
  flags.add_callback("--reasoning-budget", budget, "0 is --reasoning off, and -1 no limit").one_of({"-1", "0"});
  flags.add_callback("--reasoning-format", format, "With none, reasoning stays in the content")
      .one_of({"auto", "deepseek", "none"});
}

}  // namespace temper
