// Replies to each line of standard input: chat MODEL
#include <iostream>
#include <temper/temper.hpp>

int main(int argc, char** argv) try {
  if (argc != 2) {
    std::cerr << "usage: chat MODEL\n";
    return 2;
  }
  const temper::Model model(argv[1]);
  std::vector<temper::Message> messages;
  for (std::string line; std::getline(std::cin, line);) {
    messages.push_back({"user", line});
    temper::Stream stream = model.chat(messages, {.max_tokens = 256, .temperature = 0});
    while (const auto text = stream.next()) std::cout << *text << std::flush;
    std::cout << '\n';
    messages.push_back({"assistant", stream.reply().text});
  }
} catch (const temper::Error& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
