# The command, the headers, one shared library that hides the project's dependencies, and a CMake package.
include(CMakePackageConfigHelpers)

file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/library.cpp CONTENT "")
add_library(overspill_library SHARED ${PROJECT_BINARY_DIR}/library.cpp)
set_target_properties(overspill_library PROPERTIES
  OUTPUT_NAME overspill EXPORT_NAME overspill EXPORT_COMPILE_COMMANDS OFF
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
target_compile_features(overspill_library PUBLIC cxx_std_20)
target_include_directories(overspill_library INTERFACE $<INSTALL_INTERFACE:include>)
target_link_libraries(overspill_library PRIVATE
  -Wl,--whole-archive $<TARGET_FILE:overspill_runtime> $<TARGET_FILE:overspill_io> -Wl,--no-whole-archive
  overspill_runtime)
target_link_options(overspill_library PRIVATE LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map)

# Always lib, never lib64: the command looks for the CUDA module in ../lib.
install(TARGETS overspill RUNTIME DESTINATION bin)
install(TARGETS overspill_library EXPORT Overspill LIBRARY DESTINATION lib)
if(OVERSPILL_HAS_CUDA)
  install(TARGETS overspill_cuda LIBRARY DESTINATION lib)
endif()
install(DIRECTORY runtime/include/overspill io/public/overspill DESTINATION include)
install(DIRECTORY docs samples DESTINATION share/overspill)

install(EXPORT Overspill NAMESPACE Overspill:: FILE OverspillConfig.cmake DESTINATION lib/cmake/Overspill)
write_basic_package_version_file(OverspillConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/OverspillConfigVersion.cmake DESTINATION lib/cmake/Overspill)
