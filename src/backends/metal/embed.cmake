# A script: see shaders.cmake. Metal's run-time compiler takes one string and reads no files, hence the flattening.
cmake_minimum_required(VERSION 3.22)

# Appends a file to `flat`, after the files that it includes. Headers of core/ and of the C++ library serve the host.
function(flatten path)
  if(path IN_LIST seen)
    return()
  endif()
  list(APPEND seen ${path})
  file(READ ${path} text)
  string(REGEX MATCHALL "#include \"[^\"]+\"" includes "${text}")
  list(FILTER includes EXCLUDE REGEX "\"core/")
  foreach(include IN LISTS includes)
    string(REGEX REPLACE ".*\"(.+)\"" "\\1" include "${include}")
    flatten(${SRC}/${include})
  endforeach()
  string(REGEX REPLACE "#(pragma once|include [\"<][^\n]*)" "" text "${text}")
  file(RELATIVE_PATH name ${SRC} ${path})
  set(flat "${flat}#line 1 \"${name}\"\n${text}" PARENT_SCOPE)
  set(seen ${seen} PARENT_SCOPE)
endfunction()

# Leaves an unchanged file alone, so that nothing is built again.
function(update path text)
  file(WRITE ${path}.new "${text}")
  file(COPY_FILE ${path}.new ${path} ONLY_IF_DIFFERENT)
  file(REMOVE ${path}.new)
endfunction()

# The one thing that kernels need of core/.
set(seen ${SRC}/core/dtype.h)
file(READ ${seen} dtype)
string(REGEX MATCH "#define TEMPER_BLOCK_FORMATS[^\n]*\n( +X[^\n]*\n)+" block_formats "${dtype}")
set(flat "#include <metal_stdlib>\n${block_formats}")
flatten(${FILE})
update(${OUT}.metal "${flat}")

# Only Xcode has the compiler. Without a metallib, the first run compiles the source.
set(metallib "")
set(metallib_size 0)
if(PRECOMPILE)
  file(REMOVE ${OUT}.metallib)
  execute_process(
    COMMAND xcrun -sdk macosx metal -std=metal3.0 -fno-fast-math -mmacosx-version-min=13.0 ${OUT}.metal -o ${OUT}.metallib
    RESULT_VARIABLE status ERROR_VARIABLE report)
  if(status EQUAL 0)
    file(SIZE ${OUT}.metallib metallib_size)
    file(READ ${OUT}.metallib metallib HEX)
    string(REGEX REPLACE "(..)" "0x\\1," metallib "${metallib}")
  else()
    message(NOTICE "The Metal kernels were not precompiled:\n${report}")
  endif()
endif()

update(${OUT}.cpp "#include \"backends/metal/pipelines.h\"

namespace temper::metal {

ShaderCode ${NAME}() {
  static const unsigned char kMetallib[] = {${metallib}0};
  return {R\"source(${flat})source\", {kMetallib, size_t{${metallib_size}}}};
}

}  // namespace temper::metal
")

list(TRANSFORM seen REPLACE " " "\\\\ ")
list(JOIN seen " " seen)
string(REPLACE " " "\\ " target ${OUT}.metal)
file(WRITE ${OUT}.d "${target}: ${seen}\n")
