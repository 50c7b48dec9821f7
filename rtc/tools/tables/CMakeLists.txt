# A program of the build, which is not installed.
add_executable(tau0_tables key_texts.cpp main.cpp)
target_link_libraries(tau0_tables PRIVATE tau0_model nlohmann_json::nlohmann_json)
set(schema ${PROJECT_BINARY_DIR}/config.schema.json)
add_custom_command(TARGET tau0_tables POST_BUILD COMMAND tau0_tables schema ${schema} BYPRODUCTS ${schema})
add_dependencies(tau0 tau0_tables)  # So that whatever builds the program can be installed.
# Brings the generated files of the checkout up to date with the parameter table.
add_custom_target(tables COMMAND tau0_tables write ${PROJECT_SOURCE_DIR})
