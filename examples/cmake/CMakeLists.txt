# cmake -B build && cmake --build build && build/settle
cmake_minimum_required(VERSION 3.18)
project(settle C)

find_program(TENSORAD tensorad REQUIRED)
find_package(OpenMP COMPONENTS C)

# A library from NAME.tdsl, regenerated whenever that changes. Further arguments go to `tensorad compile`.
function(add_kernel name)
  set(formula "${CMAKE_CURRENT_SOURCE_DIR}/${name}.tdsl")
  add_custom_command(
    OUTPUT ${name}.c ${name}.h
    COMMAND "${TENSORAD}" compile "${formula}" -o "${CMAKE_CURRENT_BINARY_DIR}" ${ARGN}
    DEPENDS "${formula}"
    VERBATIM)
  add_library(${name} STATIC ${name}.c ${name}.h)
  target_include_directories(${name} PUBLIC "${CMAKE_CURRENT_BINARY_DIR}")
  target_compile_options(${name} PRIVATE -O2)
  target_link_libraries(${name} PUBLIC m $<TARGET_NAME_IF_EXISTS:OpenMP::OpenMP_C>)
endfunction()

add_kernel(chain --derive grad --wrt height)

add_executable(settle main.c)
target_link_libraries(settle PRIVATE chain)
