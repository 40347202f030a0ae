# A firmware that runs a stream model on several detectors. For a Cortex-M4:
#   cmake -B build --toolchain cortex-m4.cmake -DSkysieve_DIR=.../c-api/cmake -DMODEL=flagger.sieve
cmake_minimum_required(VERSION 3.21)
project(detectors C)
find_package(Skysieve REQUIRED)

add_executable(detectors detectors.c)
target_link_libraries(detectors PRIVATE Skysieve::Skysieve)
target_compile_options(detectors PRIVATE -Wall -Wextra)
skysieve_embed(detectors flagger "${MODEL}")
if(CMAKE_CROSSCOMPILING)
  target_sources(detectors PRIVATE cortex-m4.c)
  target_link_options(detectors PRIVATE -T "${CMAKE_CURRENT_SOURCE_DIR}/cortex-m4.ld")
endif()
