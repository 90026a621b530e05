# A project of its own, which needs only an installed Temper:
#   cmake -S examples -B build-examples -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build-examples
cmake_minimum_required(VERSION 3.22)
project(temper_examples LANGUAGES C CXX)

find_package(temper REQUIRED)

add_executable(generate generate.c)
target_link_libraries(generate PRIVATE temper::temper)

add_executable(chat chat.cpp)
target_compile_features(chat PRIVATE cxx_std_20)
target_link_libraries(chat PRIVATE temper::temper)

add_executable(operators operators.cpp)
target_compile_features(operators PRIVATE cxx_std_20)
target_link_libraries(operators PRIVATE temper::temper)
