cmake_minimum_required(VERSION 3.25)

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER "${CCACHE}")
endif()

project(lazuli LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

set(LAZULI_TORCH_DIR "" CACHE PATH "The torch package to build against; default: the installed one")
set(LAZULI_PJRT_INCLUDE_DIR "" CACHE PATH "The folder of pjrt_c_api.h; default: xla-cpu-pjrt's")
set(LAZULI_SANITIZE "" CACHE STRING "A value for -fsanitize, such as address,undefined or thread")

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(Threads REQUIRED)

if(NOT LAZULI_TORCH_DIR)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" "${PROJECT_SOURCE_DIR}/tools/installed_torch.py"
    OUTPUT_VARIABLE LAZULI_TORCH_DIR OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
endif()
if(NOT LAZULI_PJRT_INCLUDE_DIR)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c "import xla_plugins.xla_cpu_pjrt as p; print(p.__path__[0])"
    OUTPUT_VARIABLE plugin_dir OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE failed ERROR_QUIET)
  if(failed)
    message(FATAL_ERROR "Lazuli needs the Python package xla-cpu-pjrt to build: install it first.")
  endif()
  set(LAZULI_PJRT_INCLUDE_DIR "${plugin_dir}/include")
endif()

add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
# Recording an op is hundreds of small calls, which these keep direct.
add_compile_options(-fno-plt)
add_link_options(LINKER:-Bsymbolic-functions)
if(LAZULI_SANITIZE)
  add_compile_options(-fsanitize=${LAZULI_SANITIZE} -fno-sanitize-recover=all -O1 -g1
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${LAZULI_SANITIZE})
endif()

function(sources_of variable)
  list(TRANSFORM ARGN REPLACE "(.+)" "csrc/\\1/*.cpp")
  file(GLOB_RECURSE files CONFIGURE_DEPENDS ${ARGN})
  set(${variable} ${files} PARENT_SCOPE)
endfunction()

# Most of a compile goes to headers, so the files of some folders are compiled as one. Their names
# in unnamed namespaces must then differ.
function(compile_together target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  foreach(folder ${ARGN})
    sources_of(files ${folder})
    string(REPLACE "/" "_" group ${folder})
    set_source_files_properties(${files} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

# These stages get no torch headers, which keeps them independent of it and quick to build.
sources_of(core_sources support graph plan pjrt compile explain)
add_library(core OBJECT ${core_sources})
compile_together(core support graph plan pjrt compile explain)
target_include_directories(core PUBLIC csrc)
target_include_directories(core SYSTEM PRIVATE "${LAZULI_PJRT_INCLUDE_DIR}")
target_link_libraries(core PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

# Lowerings run once per graph: their build time matters more than their speed.
sources_of(lowering_sources ir lower)
add_library(lowerings OBJECT ${lowering_sources})
compile_together(lowerings ir lower lower/ops)
target_include_directories(lowerings PRIVATE csrc)
target_compile_options(lowerings PRIVATE -Og)

# The kernels are compiled once per instruction set, and choose one as they run. The narrowest is
# linked first, so that its copy of each inline function of the standard library is the one kept.
sources_of(simd_sources kernels/*)
function(add_kernels isa)
  add_library(${isa} OBJECT ${simd_sources})
  target_include_directories(${isa} PRIVATE csrc)
  target_compile_definitions(${isa} PRIVATE LAZULI_ISA=${isa})
  target_compile_options(${isa} PRIVATE -fopenmp-simd -fno-math-errno -Wno-psabi ${ARGN})
  target_precompile_headers(${isa} PRIVATE <algorithm> csrc/kernels/kernels.h csrc/kernels/simd/vector.h)
  if(kernel_libraries)  # clang-tidy would read each file once per entry.
    set_target_properties(${isa} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  endif()
  set(kernel_libraries ${kernel_libraries} ${isa} PARENT_SCOPE)
endfunction()
target_sources(core PRIVATE csrc/kernels/dispatch.cpp)
add_kernels(generic)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_kernels(avx2 -mavx2 -mfma -mf16c)
  add_kernels(avx512 -mavx512f -mavx512vl -mavx512dq -mavx512bw -mfma -mf16c)
endif()

sources_of(backend_sources run record python)
Python_add_library(_lazuli MODULE WITH_SOABI ${backend_sources})
compile_together(_lazuli run record record/trace record/dispatch record/dispatch/sparse python)
target_compile_definitions(_lazuli PRIVATE AT_PER_OPERATOR_HEADERS)
target_include_directories(_lazuli SYSTEM PRIVATE "${LAZULI_TORCH_DIR}/include"
                           "${LAZULI_TORCH_DIR}/include/torch/csrc/api/include")

target_link_directories(_lazuli PRIVATE "${LAZULI_TORCH_DIR}/lib")
target_link_libraries(_lazuli PRIVATE core lowerings ${kernel_libraries} c10 torch_cpu torch_python)

find_package(doctest QUIET)
if(doctest_FOUND)
  file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS tests/cpp/*.cpp)
  add_executable(core_tests EXCLUDE_FROM_ALL ${test_sources})
  target_compile_options(core_tests PRIVATE -O0)
  target_link_libraries(core_tests PRIVATE core lowerings ${kernel_libraries} doctest::doctest)
  # The team looks its OpenMP up by name.
  set_target_properties(core_tests PROPERTIES ENABLE_EXPORTS ON)
  if(NOT LAZULI_SANITIZE STREQUAL thread)
    target_link_libraries(core_tests PRIVATE -Wl,--no-as-needed gomp)
  endif()
endif()

# The package compares this with the installed torch before it loads the extension.
file(STRINGS "${LAZULI_TORCH_DIR}/version.py" torch_version REGEX "^__version__")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" torch_version "${torch_version}")
file(WRITE "${PROJECT_BINARY_DIR}/torch_version.txt" "${torch_version}\n")

install(TARGETS _lazuli DESTINATION torch_xla)
install(FILES "${PROJECT_BINARY_DIR}/torch_version.txt" DESTINATION torch_xla)
