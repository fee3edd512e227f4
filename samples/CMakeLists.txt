add_executable(overspill-sample-own-model own_model.cpp)
target_link_libraries(overspill-sample-own-model PRIVATE Overspill::overspill)
add_test(NAME sample COMMAND overspill-sample-own-model)
