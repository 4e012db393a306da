# A user's project. tests/packaging/ copies it out of the checkout, and builds it by each route.
cmake_minimum_required(VERSION 3.21)
project(consumer LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 17)

if(ROUTE STREQUAL add_subdirectory)
  add_subdirectory("${FROM}" vtheap)
elseif(ROUTE STREQUAL FetchContent)
  include(FetchContent)
  FetchContent_Declare(vtheap GIT_REPOSITORY "${FROM}" GIT_TAG main)
  FetchContent_MakeAvailable(vtheap)
else()
  find_package(vtheap 0.1 REQUIRED PATHS "${FROM}" NO_DEFAULT_PATH)
endif()

add_library(plugin MODULE plugin.cpp)
target_link_libraries(plugin PRIVATE vtheap::static)
set_target_properties(plugin PROPERTIES PREFIX "" SUFFIX .plugin)

add_library(relinked MODULE relinked.cpp)
target_link_libraries(relinked PRIVATE vtheap::malloc)
set_target_properties(relinked PROPERTIES PREFIX "" SUFFIX .plugin)

add_executable(host host.cpp)
target_link_libraries(host PRIVATE vtheap::shared ${CMAKE_DL_LIBS})
set_target_properties(host PROPERTIES SUFFIX .exe)
if(WIN32)
  add_custom_command(TARGET host POST_BUILD
    COMMAND "${CMAKE_COMMAND}" -E copy_if_different $<TARGET_FILE:vtheap::shared> $<TARGET_FILE_DIR:host>)
endif()
