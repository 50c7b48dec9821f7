#include "rtc/formats/control/saving.hpp"

#include <nlohmann/json.hpp>

#include <cstring>
#include <list>

#include "rtc/formats/arrays/fits_writer.hpp"

namespace tau0::control {
namespace {

void require_new(const std::filesystem::path& file) {
  if (std::error_code ignored; exists(symlink_status(file, ignored)))
    throw InputError(file.string() + " exists already", "nothing is overwritten: pick another folder");
}

}  // namespace

SavedConfig save_configuration(const Client& client, const std::filesystem::path& folder) {
  const std::filesystem::path config = folder / "config.json";
  require_new(config);
  const std::string body = client.get("/v1/configuration");
  const std::size_t end_of_line = body.find('\n');
  const auto json = nlohmann::json::parse(body.substr(body.find('{'), end_of_line - body.find('{')));
  std::string_view rest = std::string_view(body).substr(end_of_line + 1);
  SavedConfig saved{config, json.at("version"), false, json.at("has_disturbance"), json.at("has_conventions")};

  prepare_folder(folder);
  std::list<FitsWriter> writers;
  for (const auto& array : json.at("arrays")) {
    const std::filesystem::path file = folder / array.at("file").get<std::filesystem::path>().filename();
    require_new(file);
    const Shape shape = array.at("shape");
    if (size_of(shape) > rest.size() / sizeof(float)) throw Error("the controller's answer is cut short");
    FitsWriter& writer = writers.emplace_back(file, shape, array.at("key"));
    std::vector<float> row(shape.back());
    for (std::size_t done = 0; done < size_of(shape); done += row.size()) {
      std::memcpy(row.data(), rest.data(), row.size() * sizeof(float));
      rest.remove_prefix(row.size() * sizeof(float));
      writer.append(row);
    }
    saved.has_matrix = saved.has_matrix || array.at("key") == "reconstructor.matrix";
  }
  PendingFile text(config);
  write_text(text.path(), json.at("config").get<std::string>());
  for (FitsWriter& writer : writers) writer.commit();
  text.commit_as_new();
  return saved;
}

}  // namespace tau0::control
