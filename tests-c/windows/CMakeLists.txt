# The C and C++ tests as a CMake project, for compilers that take the options of cl.exe. It needs no Rust:
# name an unpacked archive in CMAKE_PREFIX_PATH, build, and run `ctest`.
cmake_minimum_required(VERSION 3.22)
project(harness LANGUAGES C CXX)
find_package(vtheap REQUIRED)
enable_testing()

set(CMAKE_C_STANDARD 11)
set(CMAKE_CXX_STANDARD 17)
cmake_path(GET PROJECT_SOURCE_DIR PARENT_PATH tests)
include_directories("${tests}")
set(CMAKE_NO_SYSTEM_FROM_IMPORTED ON) # Warnings in vtheap's headers count.
add_compile_options(/W4 /wd4324) # The tests pad their over-aligned types on purpose.
add_compile_definitions(_CRT_SECURE_NO_WARNINGS)
# No test has seen cl.exe's warnings, so they must not stop a build.
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  add_compile_options(/WX)
endif()

function(run name)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES TIMEOUT 600
    ENVIRONMENT_MODIFICATION "PATH=path_list_prepend:$<TARGET_FILE_DIR:vtheap::shared>;WINEPATH=set:$<TARGET_FILE_DIR:vtheap::shared>")
endfunction()

# Each source is compiled once, and linked both ways.
function(compile name)
  list(TRANSFORM ARGN PREPEND "${tests}/")
  add_library(${name} OBJECT ${ARGN})
  target_link_libraries(${name} PRIVATE vtheap::static)
endfunction()

function(programs name)
  compile(${name} ${ARGN})
  foreach(link static shared)
    add_executable(${name}_${link} $<TARGET_OBJECTS:${name}>)
    target_link_libraries(${name}_${link} PRIVATE vtheap::${link})
  endforeach()
endfunction()

function(plugins name)
  compile(${name} ${ARGN})
  foreach(link static shared)
    add_library(${name}_${link} MODULE $<TARGET_OBJECTS:${name}>)
    target_link_libraries(${name}_${link} PRIVATE vtheap::${link})
  endforeach()
endfunction()

compile(macros cpp/macros.cpp)
programs(slots layout/slots.c)
programs(virtuals layout/virtuals.cpp)
programs(api cpp/api.cpp)
programs(api_without_rtti cpp/api.cpp)
target_compile_options(api_without_rtti PRIVATE /GR-)
programs(global_new cpp/global_new.cpp)
programs(host cpp/host.cpp)
plugins(plugin cpp/plugin.cpp)
programs(throwing adapters/throwing.cpp)
programs(swap_host ../examples/swap/host.cpp)
plugins(swap_plugin ../examples/swap/plugin.cpp)
programs(loader hosts/host.cpp hosts/late.cpp hosts/loading.cpp)
plugins(loaded hosts/plugin.cpp)

foreach(link static shared)
  foreach(program slots virtuals api api_without_rtti global_new)
    run(${program}_${link} ${program}_${link})
  endforeach()
  foreach(scenario scoped static)
    run(${scenario}_heap_in_plugin_${link} host_shared ${scenario} $<TARGET_FILE:plugin_${link}>)
  endforeach()
  run(swap_${link} swap_host_static $<TARGET_FILE:swap_plugin_${link}>)
  foreach(scenario threads_older_than_the_library threads_exit_after_unloading threads_exit_during_unloading
          heaps_come_and_go_inside_the_loader delete_works_after_closing a_plugins_last_code_at_exit)
    run(${scenario}_${link} loader_static ${scenario} $<TARGET_FILE:loaded_${link}>)
  endforeach()
  run(exception_caught_inside_${link} throwing_${link} caught-inside)
endforeach()
run(types_outlive_plugin host_shared types $<TARGET_FILE:plugin_shared>)
