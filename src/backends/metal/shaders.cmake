# temper_embed_shaders(TARGET NAME FILE) makes one source of a .metal file and its includes, NAME.metal in the current
# build folder, and gives TARGET the function `ShaderCode NAME()` that returns it.
function(temper_embed_shaders target name file)
  set(src ${PROJECT_SOURCE_DIR}/src)
  set(script ${src}/backends/metal/embed.cmake)
  set(out ${CMAKE_CURRENT_BINARY_DIR}/${name})
  add_custom_command(
    OUTPUT ${out}.metal ${out}.cpp
    COMMAND ${CMAKE_COMMAND} -DSRC=${src} -DNAME=${name} -DFILE=${file} -DOUT=${out} -DPRECOMPILE=${APPLE} -P ${script}
    DEPENDS ${script}
    DEPFILE ${out}.d
    COMMENT "Embedding Metal kernels: ${name}"
    VERBATIM)
  target_sources(${target} PRIVATE ${out}.cpp)
endfunction()
