// Reads the keys of modal control: the basis, the blocks, and the arrays with a value for each mode.
#include <fmt/format.h>

#include <cmath>

#include "rtc/base/ranges.hpp"
#include "rtc/formats/config/arrays.hpp"
#include "rtc/formats/config/readers.hpp"

namespace tau0 {
namespace {

std::size_t modes_in(const JsonNode& node, const ActuatorAxes& axes) {
  const auto file = node.array();
  return with_context(node.where(), [&] { return count_modes(*file, axes); });
}

void read_blocks(const JsonNode& list, System& system) {
  std::uint32_t next = 0;
  for (const JsonNode& node : list.items()) {
    if (system.modes == 0) list.fail("blocks are runs of modes, but there is no reconstructor.modes");
    ModeBlock block{node.at("name").text(), next};
    node.read("first", block.first);
    block.count = std::max(system.modes, block.first + 1) - block.first;
    node.read("count", block.count);
    next = block.first + block.count;
    if (next > system.modes) {
      node.fail(fmt::format("it has modes {} to {}, but reconstructor.modes has only 0 to {}", block.first, next - 1,
                            system.modes - 1),
                R"(a block has "count" modes from "first" on, and without a count all that follow)");
    }
    for (const ModeBlock& other : system.blocks) {
      if (const std::uint32_t shared = std::max(block.first, other.first);
          shared < std::min(next, other.first + other.count))
        node.fail(fmt::format("mode {} is in the block \"{}\" too", shared, other.name), "blocks must not overlap");
    }
    system.blocks.push_back(std::move(block));
  }
}

std::vector<float> read_mode_file(const JsonNode& node, const Key& key, std::size_t modes) {
  const auto file = open_array(node, {{modes}, "one for each mode"});
  if (!key.is_nullable) return read_finite(node, *file);
  std::vector<float> values(modes);
  with_context(node.where(), [&] { file->read(0, std::span(values)); });
  std::ranges::replace(values, INFINITY, FLT_MAX);
  return values;
}

}  // namespace

void read_modal_structure(const JsonNode& root, const ActuatorAxes& axes, System& system) {
  if (const auto node = root.find_path("reconstructor.modes"))
    system.modes = static_cast<std::uint32_t>(modes_in(*node, axes));
  if (const auto blocks = root.find("blocks")) read_blocks(*blocks, system);
}

void read_basis(const JsonNode& node, const System& system, const ActuatorAxes& axes, ModalControl& modal) {
  const auto file = node.array();
  const std::size_t modes = modes_in(node, axes);
  if (modes != system.modes) {
    node.fail(fmt::format("{} has {} modes, but the loop and its matrix have {}", file->name(), modes, system.modes),
              "for another number of modes, tau0 ctl load a configuration; to use fewer, open their block");
  }
  const std::vector<float> rows = with_context(node.where(), [&] { return read_mode_shapes(*file, axes); });
  std::vector<float> basis(rows.size());
  for (std::size_t i = 0; i < basis.size(); ++i) basis[i] = rows[i % modes * axes.count() + i / modes];
  // The same one again is no change, as in a recording, which names an array by its values.
  if (modal.basis && *modal.basis == basis) return;
  modal.basis = std::make_shared<const std::vector<float>>(std::move(basis));
  modal.inverse = nullptr;
}

std::vector<float> read_per_mode(const JsonNode& node, const Key& key, std::size_t modes) {
  if (key.is_nullable && node.is_null()) return {};
  std::vector<float> values;
  if (node.is_number() || node.is_null()) {
    values.assign(modes, static_cast<float>(node.number()));
  } else if (node.is_text()) {
    values = read_mode_file(node, key, modes);
  } else {
    values = mapped(node.items(modes, modes), [](const JsonNode& item) { return static_cast<float>(item.number()); });
  }
  for (std::size_t k = 0; k < modes; ++k) {
    if (key.range.contains(values[k])) continue;
    if (node.is_number()) node.expected(describe_range(key));
    node.fail(fmt::format("found {:g} for mode {}, but needs {}", values[k], k, describe_range(key)));
  }
  return values;
}

}  // namespace tau0
