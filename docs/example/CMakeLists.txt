cmake_minimum_required(VERSION 4.4)
project(ziggs_example LANGUAGES CXX)

find_package(ziggs 0.1 REQUIRED)
find_package(CUDAToolkit REQUIRED)

add_executable(attend attend.cpp)
target_link_libraries(attend PRIVATE ziggs::ziggs CUDA::cudart_static)
