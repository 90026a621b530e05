#pragma once

#include <gtest/gtest.h>

#include <string_view>

#include "core/error.h"

namespace temper {

template <class Action>
testing::AssertionResult fails_with(Action action, std::string_view cause) {
  try {
    action();
  } catch (const Error& error) {
    if (std::string_view(error.what()).find(cause) != std::string_view::npos) return testing::AssertionSuccess();
    return testing::AssertionFailure() << "the error is \"" << error.what() << '"';
  }
  return testing::AssertionFailure() << "there is no error";
}

}  // namespace temper

// Expects an Error whose message contains `cause`.
#define EXPECT_ERROR(expression, cause) EXPECT_TRUE(::temper::fails_with([&] { (void)(expression); }, cause))
