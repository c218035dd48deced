# find_package(fdx CONFIG) defines two targets. Neither links anything, nor finds Python for you.
#   fdx::c     the C headers
#   fdx::fdx   those and the C++ layer, with C++17

# A checkout, and so an editable install, has the headers beside the package and not inside it.
get_filename_component(fdx_INCLUDE_DIR "${CMAKE_CURRENT_LIST_DIR}/../include" ABSOLUTE)
if(NOT IS_DIRECTORY "${fdx_INCLUDE_DIR}")
  get_filename_component(fdx_INCLUDE_DIR "${CMAKE_CURRENT_LIST_DIR}/../../include" ABSOLUTE)
endif()

if(NOT TARGET fdx::fdx)
  add_library(fdx::c INTERFACE IMPORTED)
  target_include_directories(fdx::c INTERFACE "${fdx_INCLUDE_DIR}")
  add_library(fdx::fdx INTERFACE IMPORTED)
  target_link_libraries(fdx::fdx INTERFACE fdx::c)
  target_compile_features(fdx::fdx INTERFACE cxx_std_17 cuda_std_17)
endif()
