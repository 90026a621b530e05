#include "tuner/case.h"

#include <algorithm>
#include <array>

#include "tuner/cases/experts.h"
#include "tuner/cases/hybrid.h"
#include "tuner/cases/latent.h"
#include "tuner/cases/suites.h"
#include "tuner/title_filter.h"

namespace temper {
namespace {

struct Suite {
  std::string_view op;
  void (*add_checks)(Cases&);
  void (*add_benchmarks)(Cases&);
};

constexpr std::array kSuites = {
    Suite{"gather", add_gather_checks, add_gather_benchmarks},
    Suite{"norm", add_norm_checks, add_norm_benchmarks},
    Suite{"linear", add_linear_checks, add_linear_benchmarks},
    Suite{"rope_store", add_rope_store_checks, add_rope_store_benchmarks},
    Suite{"attention", add_attention_checks, add_attention_benchmarks},
    Suite{"latent_store", add_latent_store_checks, add_latent_store_benchmarks},
    Suite{"head_linear", add_head_linear_checks, add_head_linear_benchmarks},
    Suite{"route", add_route_checks, add_route_benchmarks},
    Suite{"experts_up", add_experts_up_checks, add_experts_up_benchmarks},
    Suite{"experts_down", add_experts_down_checks, add_experts_down_benchmarks},
    Suite{"delta_net", add_delta_net_checks, add_delta_net_benchmarks},
    Suite{"gate", add_gate_checks, add_gate_benchmarks},
    Suite{"scatter", add_scatter_checks, add_scatter_benchmarks},
    Suite{"sample", add_sample_checks, add_sample_benchmarks},
    Suite{"softmax", add_softmax_checks, add_softmax_benchmarks},
    Suite{"reduce", add_reduce_checks, add_reduce_benchmarks},
    Suite{"matmul", add_matmul_checks, add_matmul_benchmarks},
};

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts(1);
  for (const char letter : text) {
    if (letter == separator) {
      parts.emplace_back();
    } else {
      parts.back() += letter;
    }
  }
  return parts;
}

Cases collect(const CaseFilter& filter, void (*Suite::*add)(Cases&)) {
  Cases cases;
  std::string known;
  for (const Suite& suite : kSuites) {
    if (filter.op.empty() || filter.op == suite.op) (suite.*add)(cases);
    known += fmt::format("{}{}", known.empty() ? "" : ", ", suite.op);
  }
  require(!cases.empty(), "there is no operator '{}'; there are {}", filter.op, known);
  std::erase_if(cases, [&](const Case& one) {
    return (filter.quick && !one.quick) || !matches_filter(one.title(), filter.text);
  });
  require(!cases.empty(), "no case matches '{}'", filter.text);
  return cases;
}

}  // namespace

// A word that sets a size, such as "rows=1", must match whole: it should not find "rows=16".
bool matches_filter(const std::string& title, const std::string& text) {
  const std::string padded = ' ' + title + ' ';
  const auto has = [&](const std::string& word) {
    return padded.find(word.find('=') < word.size() - 1 ? ' ' + word + ' ' : word) != std::string::npos;
  };
  return std::ranges::any_of(split(text, ','),
                             [&](const std::string& words) { return std::ranges::all_of(split(words, ' '), has); });
}

std::string Case::title() const { return fmt::format("{} {}", op, name); }

uint64_t Case::seed() const {
  uint64_t hash = 0;
  for (const char letter : title()) hash = Random(hash + letter).bits();
  return hash;
}

std::vector<Case> check_cases(const CaseFilter& filter) { return collect(filter, &Suite::add_checks); }
std::vector<Case> bench_cases(const CaseFilter& filter) { return collect(filter, &Suite::add_benchmarks); }

}  // namespace temper
