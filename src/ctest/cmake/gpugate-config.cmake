# find_package(gpugate). gpugate-ctest(7) is its manual.
#
#   gpugate::gpugate      the library of gpugate.h
#   gpugate::program      the program, whose path is also in GPUGATE_EXECUTABLE
#   gpugate_gate_tests()  makes plain ctest run every test of the build through gpugate
#   gpugate_declare(<test>... | MATCHING <regex>  [VRAM <size>] [GPUS <count>] [EXCLUSIVE])

if(CMAKE_VERSION VERSION_LESS 3.22)
  set(gpugate_FOUND FALSE)
  set(gpugate_NOT_FOUND_MESSAGE "gpugate needs CMake 3.22 or later")
  return()
endif()
cmake_policy(PUSH)
cmake_policy(VERSION 3.22...3.25)

# The prefix is a real path, because /lib is often a link to /usr/lib, and there is no /include.
get_filename_component(_gpugate_prefix "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
get_filename_component(_gpugate_prefix "${_gpugate_prefix}/../../.." ABSOLUTE)
set(GPUGATE_EXECUTABLE "${_gpugate_prefix}/bin/gpugate")
set_property(GLOBAL PROPERTY _gpugate_hook
  "${_gpugate_prefix}/lib/cmake/gpugate/gpugate-ctest.cmake")

if(NOT TARGET gpugate::gpugate)
  add_library(gpugate::gpugate SHARED IMPORTED)
  set_target_properties(gpugate::gpugate PROPERTIES
    IMPORTED_LOCATION "${_gpugate_prefix}/lib/libgpugate.so.0"
    IMPORTED_SONAME libgpugate.so.0
    INTERFACE_INCLUDE_DIRECTORIES "${_gpugate_prefix}/include")
  add_executable(gpugate::program IMPORTED)
  set_target_properties(gpugate::program PROPERTIES IMPORTED_LOCATION "${GPUGATE_EXECUTABLE}")
endif()
unset(_gpugate_prefix)

function(_gpugate_quote result text)
  string(REGEX REPLACE "([\\\"$])" "\\\\\\1" text "${text}")
  set(${result} "\"${text}\"" PARENT_SCOPE)
endfunction()

# Every folder includes the file, because ctest may be started in any. The file goes before those of
# gtest_discover_tests() and its like, so that their tests are gated too.
function(_gpugate_include_first folder file)
  get_property(files DIRECTORY "${folder}" PROPERTY TEST_INCLUDE_FILES)
  set_property(DIRECTORY "${folder}" PROPERTY TEST_INCLUDE_FILES "${file}" ${files})
  get_property(children DIRECTORY "${folder}" PROPERTY SUBDIRECTORIES)
  foreach(child IN LISTS children)
    _gpugate_include_first("${child}" "${file}")
  endforeach()
endfunction()

# The written file searches PATH too, because the tree may be tested without this installation.
function(_gpugate_finish)
  get_property(hook GLOBAL PROPERTY _gpugate_hook)
  get_property(rules GLOBAL PROPERTY _gpugate_rules)
  _gpugate_quote(hook "${hook}")
  file(WRITE "${CMAKE_BINARY_DIR}/gpugate-tests.cmake"
    "# Written by find_package(gpugate).\n"
    "include_guard(GLOBAL)\n"
    "cmake_policy(VERSION 3.22...3.25)\n"
    "set(_gpugate_configured ${hook})\n"
    [[
if(NOT "$ENV{GPUGATE_DISABLE}" MATCHES "^0?$")
  return()
elseif(COMMAND _gpugate_rule) # `gpugate ctest` has brought its own
elseif(EXISTS "${_gpugate_configured}")
  include("${_gpugate_configured}")
else()
  get_filename_component(_gpugate_bin "$ENV{GPUGATE_PROGRAM}" DIRECTORY)
  find_program(_gpugate_other gpugate PATHS "${_gpugate_bin}" ENV PATH NO_DEFAULT_PATH NO_CACHE)
  get_filename_component(_gpugate_other "${_gpugate_other}" REALPATH)
  get_filename_component(_gpugate_hook
    "${_gpugate_other}/../../lib/cmake/gpugate/gpugate-ctest.cmake" ABSOLUTE)
  if(NOT EXISTS "${_gpugate_other}" OR NOT EXISTS "${_gpugate_hook}")
    message(FATAL_ERROR "gpugate: this build's tests run through gpugate, but "
      "${_gpugate_configured} is gone and PATH leads to no other installation. "
      "Put gpugate on PATH, or set GPUGATE_DISABLE=1 to run the tests ungated")
  endif()
  include("${_gpugate_hook}")
endif()
]]
    "${rules}")
  _gpugate_include_first("${CMAKE_BINARY_DIR}" "${CMAKE_BINARY_DIR}/gpugate-tests.cmake")
endfunction()

function(gpugate_gate_tests)
  if(ARGC GREATER 0)
    message(FATAL_ERROR "gpugate_gate_tests() takes no arguments; see gpugate_declare()")
  endif()
  get_property(asked GLOBAL PROPERTY _gpugate_asked)
  if(NOT asked)
    set_property(GLOBAL PROPERTY _gpugate_asked TRUE)
    cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL _gpugate_finish)
  endif()
endfunction()

function(_gpugate_record kind subject options)
  _gpugate_quote(subject "${subject}")
  set_property(GLOBAL APPEND_STRING PROPERTY _gpugate_rules
    "_gpugate_rule(${kind} ${subject}${options})\n")
endfunction()

function(gpugate_declare)
  cmake_parse_arguments(PARSE_ARGV 0 arg EXCLUSIVE "VRAM;GPUS;MATCHING" "")
  if(DEFINED arg_KEYWORDS_MISSING_VALUES)
    message(FATAL_ERROR "gpugate_declare: ${arg_KEYWORDS_MISSING_VALUES} needs a value")
  endif()

  set(options "")
  if(DEFINED arg_VRAM)
    # Only the size's form is checked, because gpugate may not run on the machine that builds.
    string(TOUPPER "${arg_VRAM}" size)
    if(NOT size MATCHES "^(0|[0-9]*\\.?[0-9]+ *([KMGT]I?B?|B|%))$")
      message(FATAL_ERROR
        "gpugate_declare: VRAM '${arg_VRAM}' is not a size; write it like 512M, 1.5G or 40%")
    endif()
    string(APPEND options " \"--vram=${arg_VRAM}\"")
  endif()
  if(DEFINED arg_GPUS)
    if(NOT arg_GPUS MATCHES "^[1-9][0-9]*$")
      message(FATAL_ERROR "gpugate_declare: GPUS '${arg_GPUS}' is not a number of GPUs")
    endif()
    string(APPEND options " --gpus=${arg_GPUS}")
  endif()
  if(arg_EXCLUSIVE)
    string(APPEND options " --exclusive")
  endif()

  foreach(name IN LISTS arg_UNPARSED_ARGUMENTS)
    if(NOT TEST "${name}")
      message(FATAL_ERROR "gpugate_declare: this directory has no test '${name}'. "
        "For tests that are discovered later, use MATCHING <regex>")
    endif()
    _gpugate_record(named "${name}" "${options}")
  endforeach()
  if(DEFINED arg_MATCHING)
    string(REGEX REPLACE "${arg_MATCHING}|." "" unused "") # a bad one fails here, not in ctest
    _gpugate_record(matching "${arg_MATCHING}" "${options}")
  elseif(NOT DEFINED arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "gpugate_declare: name some tests, or give MATCHING <regex>")
  endif()
  if(NOT options)
    message(FATAL_ERROR "gpugate_declare: give VRAM, GPUS or EXCLUSIVE")
  endif()
  gpugate_gate_tests()
endfunction()

cmake_policy(POP)
