#include "rtc/tools/reconstruction/control_basis.hpp"

#include <fmt/format.h>

#include <cmath>
#include <map>

#include "rtc/base/error.hpp"
#include "rtc/base/memory_check.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/model/output_laws.hpp"
#include "rtc/tools/reconstruction/inputs.hpp"
#include "rtc/tools/reconstruction/zernike.hpp"

namespace tau0::reconstruction {
namespace {

/// A mirror of so few actuators is a tip-tilt or focus stage, and each is a mode.
constexpr std::size_t stage_actuators = 2;

std::vector<std::vector<Xy>> points_on_grids(const Config& config) {
  return mapped(config.system.mirrors, [](const Mirror& mirror) {
    return mapped(mirror.sites, [](const Point& cell) {
      return Xy{static_cast<double>(cell.x), static_cast<double>(cell.y)};
    });
  });
}

std::vector<std::vector<Xy>> points_by_mirror(std::span<const ActuatorPosition> positions) {
  std::vector<std::vector<Xy>> points(positions.back().mirror + 1);
  for (const auto& [mirror, x, y] : positions) points[mirror].push_back({x, y});
  return points;
}

/// How many modes there are up to the end of this one's radial order.
std::size_t end_of_order(std::size_t mode) {
  const std::size_t order = radial_order(mode);
  return (order + 1) * (order + 2) / 2 - 1;
}

}  // namespace

ControlBasis::ControlBasis(const std::string& name, std::optional<std::size_t> keep, const Config* config,
                           std::span<const ActuatorPosition> positions, std::span<const Mirror> grids)
    : kind_(static_cast<BasisKind>(std::ranges::find(basis_names, name) - basis_names.begin())), keep_(keep) {
  if (!positions.empty()) points_ = points_by_mirror(positions);
  if (config != nullptr) {
    system_ = config->system;
    if (positions.empty()) points_ = points_on_grids(*config);
    const auto fits = [](const std::vector<Xy>& own, const Mirror& mirror) { return own.size() == mirror.actuators; };
    if (!positions.empty() && !std::ranges::equal(points_, system_.mirrors, fits)) {
      throw InputError(fmt::format("the grids have {} actuators, which are not the {} of {}'s mirrors",
                                   positions.size(), system_.actuator_count(), config->path.string()),
                       "give --grid once for each mirror, in their order");
    }
  } else {
    for (const auto& own : points_) system_.mirrors.push_back({"", static_cast<std::uint32_t>(own.size())});
  }
  if (kind_ == BasisKind::given) {
    with_context("--basis", [&] { read_given(name, config, grids); });
    return;
  }
  const char* cure = R"(give the mirror a "grid" in the configuration; or give --grid for each mirror, or --optics)";
  if (points_.empty()) throw InputError("the modes need to know where the actuators are", cure);
  for (std::size_t m = 0; m < points_.size(); ++m) {
    const Mirror& mirror = system_.mirrors[m];
    if (points_[m].empty() && mirror.actuators > stage_actuators && !mirror.offloaded_mirror)
      throw InputError(fmt::format("--basis {} needs to know where the actuators of \"{}\" are", name, mirror.name),
                       cure);
  }
  const auto count = static_cast<double>(system_.actuator_count());
  require_memory(3 * sizeof(double) * count * count, fmt::format("a basis of {} actuators", count), "check the grids");
  if (keep_ > system_.actuator_count())
    throw InputError(fmt::format("{} modes are too many for {} actuators", *keep_, count), "keep fewer");
}

ControlBasis::ControlBasis(System system, std::span<const float> basis)
    : system_(std::move(system)), points_(system_.mirrors.size()), given_(system_.modes, system_.actuator_count()) {
  for (std::size_t i = 0; i < basis.size(); ++i) given_(i % given_.rows, i / given_.rows) = basis[i];
}

void ControlBasis::read_given(const std::string& file, const Config* config, std::span<const Mirror> grids) {
  if (std::error_code ignored; !std::filesystem::exists(split_extension(file).first, ignored))
    throw InputError(fmt::format("found \"{}\", but needs kl, zernike or a file", file),
                     "--keep takes a number of modes");
  given_ = read_modes(file, grids);
  if (system_.mirrors.empty()) system_.mirrors.push_back({"", static_cast<std::uint32_t>(given_.columns)});
  points_.resize(system_.mirrors.size());
  if (given_.columns != system_.actuator_count()) {
    throw InputError(fmt::format("{} is {} × {}, but needs to be {} × modes, for all mirrors' actuators", file,
                                 given_.columns, given_.rows, system_.actuator_count()));
  }
  keep_first(given_, keep_);
  if (std::ranges::all_of(given_.values, [](double value) { return value == 0; }))
    throw InputError(file + " is all zeros");
  if (config == nullptr) return;
  Parameters set;
  set.laws = config->parameters.laws;
  set.modal.basis = std::make_shared<const std::vector<float>>(as_columns(given_));
  system_.modes = static_cast<std::uint32_t>(given_.rows);
  check_shared_modes(system_, set);
}

std::string ControlBasis::describe(std::size_t count) const {
  if (kind_ == BasisKind::given) return fmt::format("{} given modes, in their own order and unit", count);
  return fmt::format("{} {}; a coefficient of 1 is 1 rms over the actuators in use, in the mirror's unit", count,
                     kind_ == BasisKind::zernike ? "Zernike modes in Noll's order, from tip on"
                                                 : "Karhunen-Loève modes, by rising spatial frequency");
}

std::string ControlBasis::content() const {
  if (kind_ == BasisKind::given) return "modes, actuators x modes, in the unit that they were given in";
  return fmt::format("{} modes, actuators x modes, each 1 rms in mirror units",
                     kind_ == BasisKind::zernike ? "Zernike" : "KL");
}

algebra::Dense ControlBasis::modes_of(std::size_t mirror, std::span<const std::size_t> members) const {
  if (system_.mirrors[mirror].actuators <= stage_actuators) return algebra::identity(members.size());
  if (members.size() < 2) return {};
  const std::vector<Xy> points = picked(points_[mirror], members);
  algebra::Dense modes =
      kind_ == BasisKind::zernike ? zernike(points) : karhunen_loeve(mapped(points, [](const Xy& point) {
        return ActuatorPosition{0, point.x, point.y};
      }));
  algebra::scale(modes.values, std::sqrt(members.size()));
  return modes;
}

algebra::Dense ControlBasis::modes(std::span<const std::size_t> unused) const {
  if (kind_ == BasisKind::given) return given_;
  // Where mirrors can make the same shape, the one with fewer actuators has the stroke for it, and comes first.
  std::vector<std::size_t> mirrors = indices_below(system_.mirrors.size());
  std::erase_if(mirrors, [&](std::size_t m) { return system_.mirrors[m].offloaded_mirror.has_value(); });
  std::ranges::stable_sort(mirrors, {}, [&](std::size_t m) { return system_.mirrors[m].actuators; });
  std::multimap<std::size_t, std::vector<double>> by_order;
  for (const std::size_t m : mirrors) {
    const std::size_t first = system_.first_actuator(m);
    std::vector<std::size_t> members = indices_below(system_.mirrors[m].actuators);
    std::erase_if(members, [&](std::size_t a) { return std::ranges::count(unused, first + a) > 0; });
    const algebra::Dense own = modes_of(m, members);
    const bool is_tilt_taken = by_order.count(1) >= 2;
    for (std::size_t k = 0; k < own.rows; ++k) {
      const std::size_t order = system_.mirrors[m].actuators == 1 ? 2 : radial_order(k);
      if (order == 1 && is_tilt_taken) continue;
      std::vector<double>& mode = by_order.emplace(order, system_.actuator_count())->second;
      for (std::size_t i = 0; i < members.size(); ++i) mode[first + members[i]] = own(k, i);
    }
  }
  algebra::Dense modes(by_order.size(), system_.actuator_count());
  for (std::size_t row = 0; const auto& entry : by_order) std::ranges::copy(entry.second, modes.row(row++).begin());
  keep_first(modes, keep_);
  return modes;
}

algebra::Dense ControlBasis::as_applied(algebra::Dense modes, std::span<const std::size_t> inactive) const {
  for (std::size_t k = 0; k < modes.rows; ++k) {
    for (std::size_t m = 0; m < system_.mirrors.size(); ++m) {
      if (!system_.mirrors[m].removes_piston) continue;
      const std::span<double> own = system_.part_of(m, modes.row(k));
      const double piston = std::reduce(own.begin(), own.end()) / static_cast<double>(own.size());
      for (double& value : own) value -= piston;
    }
    for (const std::size_t a : inactive) modes(k, a) = 0;
  }
  return modes;
}

std::size_t ControlBasis::mirror_of(std::span<const double> mode) const {
  const auto largest = std::ranges::max_element(mode, {}, [](double value) { return std::abs(value); });
  std::size_t mirror = 0;
  while (system_.first_actuator(mirror + 1) <= static_cast<std::size_t>(largest - mode.begin())) ++mirror;
  return mirror;
}

bool ControlBasis::is_tilt(std::span<const double> mode) const {
  constexpr double least_share = 0.8;  // Of its variance, that x and y explain.
  const std::size_t mirror = mirror_of(mode);
  if (system_.mirrors[mirror].actuators == stage_actuators) return true;
  std::vector<std::size_t> moved = indices_below(points_[mirror].size());
  const std::span<const double> own = system_.part_of(mirror, mode);
  std::erase_if(moved, [&](std::size_t a) { return own[a] == 0; });
  double share = 0;
  for (const auto axis : {&Xy::x, &Xy::y}) {
    std::vector<double> along = mapped(picked(points_[mirror], moved), axis);
    const double mean = std::reduce(along.begin(), along.end()) / static_cast<double>(along.size());
    for (double& value : along) value -= mean;
    share += std::pow(algebra::dot(along, picked(own, moved)), 2) / std::max(algebra::dot(along, along), 1e-30);
  }
  return share > least_share * algebra::dot(own, own);
}

std::vector<ModeBlock> ControlBasis::blocks(const algebra::Dense& modes) const {
  std::vector<ModeBlock> blocks;
  std::size_t next = 0;
  const auto add = [&](const char* name, std::size_t end) {
    end = std::min(end, modes.rows);
    if (end > next) blocks.push_back({name, static_cast<std::uint32_t>(next), static_cast<std::uint32_t>(end - next)});
    next = std::max(next, end);
  };
  if (modes.rows >= 2 && is_tilt(modes.row(0)) && is_tilt(modes.row(1))) add("tip-tilt", 2);
  // Each ends about as many times later than the one before, with a whole radial order.
  const double growth = std::cbrt(static_cast<double>(modes.rows) / 2);
  add("low", end_of_order(static_cast<std::size_t>(2 * growth)));
  add("mid", end_of_order(static_cast<std::size_t>(2 * growth * growth)));
  add("high", modes.rows);
  return blocks;
}

std::vector<std::size_t> inactive_actuators(const Config& config) {
  std::vector<std::size_t> inactive;
  for (std::size_t m = 0; m < config.system.mirrors.size(); ++m) {
    for (std::size_t a = 0; a < config.system.mirrors[m].actuators; ++a) {
      if (!config.parameters.law(m).is_active(a)) inactive.push_back(config.system.first_actuator(m) + a);
    }
  }
  return inactive;
}

}  // namespace tau0::reconstruction
