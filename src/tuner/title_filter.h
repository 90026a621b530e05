#pragma once

#include <string>

namespace temper {

// Whether a title passes CaseFilter::text.
bool matches_filter(const std::string& title, const std::string& text);

}  // namespace temper
