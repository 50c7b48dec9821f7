#include "rtc/tools/geometry/hot_pixels.hpp"

#include <map>
#include <numbers>

#include "rtc/base/ranges.hpp"

namespace tau0::geometry {
namespace {

double distance_from_node(const Spike& spike, const Lattice& lattice, Point cell) {
  return (spike.position() - lattice.node(cell.x, cell.y)).length();
}

std::vector<double> distances_from_nodes(const Lattice& lattice, std::span<const Spot> spots) {
  return mapped(spots, [&](const Spot& spot) { return (spot.centre - lattice.node(spot.column, spot.row)).length(); });
}

/// How far a pixel stands above the mean of its two neighbours, in the direction in which that is least. The image is
/// mirrored at its edges.
float sharpness(const Image& image, int x, int y) {
  const auto near = [&](int right, int down) {
    return image.at(image.has(x + right, y) ? x + right : x - right, image.has(x, y + down) ? y + down : y - down);
  };
  const float highest = std::max(
      {near(1, 0) + near(-1, 0), near(0, 1) + near(0, -1), near(1, 1) + near(-1, -1), near(1, -1) + near(-1, 1)});
  return image.at(x, y) - highest / 2;
}

/// Calls `visit(x, y, ring)` for a cell's pixels. The rings are a pixel wide, round its spot's centre or its node,
/// whichever is nearer.
void each_pixel_by_ring(const Image& image, const Lattice& lattice, const Spot& spot, auto visit) {
  const Position node = lattice.node(spot.column, spot.row);
  lattice.each_pixel_of(spot, image, [&](int x, int y, Position position) {
    const double distance = std::min((position - spot.centre).length(), (position - node).length());
    visit(x, y, static_cast<std::size_t>(std::min(distance, lattice.pitch())));
  });
}

/// The level of a spot's cell.
float floor_of_cell(const Image& image, const Lattice& lattice, const Spot& spot) {
  std::vector<float> values;
  lattice.each_pixel_of(spot, image, [&](int x, int y, Position) { values.push_back(image.at(x, y)); });
  return quantile(values, 0.3);
}

/// How far a spot's node stands above its cell.
float height_at_node(const Image& image, const Lattice& lattice, const Spot& spot) {
  return static_cast<float>(image.sample(lattice.node(spot.column, spot.row))) - floor_of_cell(image, lattice, spot);
}

/// For each ring, the sharpest pixel that an ordinary spot has in it or further out.
std::vector<float> usual_sharpness(const Image& image, const Lattice& lattice, std::span<const Spot> spots) {
  std::vector<std::vector<float>> rings(static_cast<std::size_t>(lattice.pitch()) + 1);
  for (const Spot& spot : spots) {
    std::vector<float> sharpest(rings.size() + 1);
    each_pixel_by_ring(image, lattice, spot, [&](int x, int y, std::size_t ring) {
      sharpest[ring] = std::max(sharpest[ring], sharpness(image, x, y));
    });
    for (std::size_t ring = rings.size(); ring-- > 0;)
      rings[ring].push_back(sharpest[ring] = std::max(sharpest[ring], sharpest[ring + 1]));
  }
  return mapped(rings, [](const std::vector<float>& of_spots) { return quantile(of_spots, 0.75); });
}

/// Of the 3 × 3 pixels there.
float brightest_near(const Image& image, Position position) {
  const int x = std::clamp(nearest_integer(position.x), 0, image.width - 1);
  const int y = std::clamp(nearest_integer(position.y), 0, image.height - 1);
  return std::max(image.at(x, y), sorted_neighbours(image, x, y).back());
}

}  // namespace

double usual_reach(const Lattice& lattice, std::span<const Spot> spots) {
  const std::vector<double> distances = distances_from_nodes(lattice, spots);
  return 1 + std::min(2 * quantile(distances, 0.8), 4 * median(distances));
}

std::optional<Lattice> fit_without_strays(std::span<const Spot> spots, bool is_hexagonal) {
  std::optional<Lattice> fitted = fit_lattice(spots, is_hexagonal);
  // The nearer half finds the lattice, and then all that belong to it refine it.
  for (int rounds_left = 6; fitted && rounds_left > 0; --rounds_left) {
    const std::vector<double> distances = distances_from_nodes(*fitted, spots);
    const double reach = rounds_left > 1 ? std::max(median(distances), 0.7) : usual_reach(*fitted, spots);
    std::vector<Spot> near;
    for (std::size_t s = 0; s < spots.size(); ++s) {
      if (distances[s] <= reach) near.push_back(spots[s]);
    }
    if (const auto better = fit_lattice(near, is_hexagonal)) fitted = better;
  }
  return fitted;
}

std::vector<Spike> spikes_beside_cores(std::span<const Spike> spikes, const Lattice& lattice,
                                       const CoreTest& may_be_core) {
  std::map<std::pair<int, int>, const Spike*> cores;
  for (const Spike& spike : spikes) {
    const Point cell = lattice.nearest_node(spike.position());
    const double distance = distance_from_node(spike, lattice, cell);
    if (spike.is_in_line || !may_be_core(spike, cell, distance)) continue;
    const Spike*& core = cores[{cell.x, cell.y}];
    if (core == nullptr || distance < distance_from_node(*core, lattice, cell)) core = &spike;
  }
  std::vector<Spike> hot;
  for (const Spike& spike : spikes) {
    const Point cell = lattice.nearest_node(spike.position());
    const auto core = cores.find({cell.x, cell.y});
    if (core == cores.end() || (spike.position() - core->second->position()).length() > 1.5 ||
        !may_be_core(spike, cell, distance_from_node(*core->second, lattice, cell)))
      hot.push_back(spike);
  }
  return hot;
}

std::vector<Spike> spikes_off_lattice(std::span<const Spike> spikes, const Lattice& lattice) {
  const double reach = std::max(1.0, 0.2 * lattice.pitch());
  std::vector<float> heights;
  double count = 0;
  for (const Spike& spike : spikes) {
    if (spike.is_in_line || spike.is_highest) ++count;
    if (spike.is_in_line || !spike.is_highest) continue;
    if (distance_from_node(spike, lattice, lattice.nearest_node(spike.position())) <= reach)
      heights.push_back(spike.height);
  }
  const double by_chance = count * std::numbers::pi * reach * reach / lattice.cell_area();
  const bool are_spots = static_cast<double>(heights.size()) > by_chance + 4 * std::sqrt(by_chance) + 2;
  const float usual = median(heights);
  return spikes_beside_cores(spikes, lattice, [&](const Spike& spike, Point, double distance) {
    return are_spots && distance <= reach && spike.height <= 4 * usual;
  });
}

std::vector<Spike> spikes_on_spots(const Image& image, float noise, const Lattice& lattice, std::span<const Spot> spots,
                                   bool undersampled) {
  const std::vector<float> usual = usual_sharpness(image, lattice, spots);
  const float typical_flux = median(mapped(spots, &Spot::flux));
  const double reach = usual_reach(lattice, spots);
  const float usual_height =
      median(mapped(spots, [&](const Spot& spot) { return height_at_node(image, lattice, spot); }));
  std::vector<Spike> spikes;
  for (Spot spot : spots) {
    // If there is light at the node, a centre far from it is that of hot pixels.
    const Position node = lattice.node(spot.column, spot.row);
    if ((spot.centre - node).length() > reach && height_at_node(image, lattice, spot) > 0.5F * usual_height)
      spot.centre = node;
    each_pixel_by_ring(image, lattice, spot, [&](int x, int y, std::size_t ring) {
      const float height = sharpness(image, x, y);
      const float share_without = (spot.flux - height) / typical_flux;
      // At a spot's peak, photon noise is sharp too.
      if (ring < 2 && (height < usual_height || (undersampled && share_without < 0.6F))) return;
      // A hot pixel draws the centre towards itself, and aberrations widen some spots.
      if (height > 4 * usual[ring > 0 ? ring - 1 : 0] * std::clamp(share_without, 1.0F, 2.0F) + 3 * noise)
        spikes.push_back({x, y, image.at(x, y) - height, height});
    });
  }
  // Within a cluster, the neighbours that count are the sound ones.
  for (Spike& spike : spikes) {
    const auto touching = std::ranges::count_if(spikes, [&](const Spike& other) {
      return std::abs(other.x - spike.x) <= 1 && std::abs(other.y - spike.y) <= 1;
    });
    if (touching < 2) continue;
    spike.surroundings = sorted_neighbours(image, spike.x, spike.y).at(static_cast<std::size_t>(9 - touching) / 2);
    spike.height = image.at(spike.x, spike.y) - spike.surroundings;
  }
  return spikes;
}

std::vector<Spike> spikes_unlike_spots(std::vector<Spike> spikes, const Image& image, const Lattice& lattice,
                                       std::span<const Spot> spots) {
  const float typical_flux = median(mapped(spots, &Spot::flux));
  std::map<std::pair<int, int>, Spot> by_cell;
  for (const Spot& spot : spots) by_cell[{spot.column, spot.row}] = spot;
  std::vector<std::pair<Position, float>> samples;  // Some spots' centres and floors.
  for (std::size_t s = 0; s < spots.size(); s += 1 + spots.size() / 32)
    samples.emplace_back(spots[s].centre, floor_of_cell(image, lattice, spots[s]));
  const auto usual_at = [&](Position offset) {
    return median(mapped(
        samples, [&](const auto& sample) { return brightest_near(image, sample.first + offset) - sample.second; }));
  };
  const float usual_peak = usual_at({});
  std::erase_if(spikes, [&](const Spike& spike) {
    const Point cell = lattice.nearest_node(spike.position());
    const auto own = by_cell.find({cell.x, cell.y});
    if (own == by_cell.end()) return false;
    const float share = own->second.flux / typical_flux;
    if (share < 0.75F && spike.height > 0.25F * typical_flux && share + spike.height / typical_flux < 1.25F)
      return true;
    // A spot on a pixel's centre is up to twice as bright there as one between two.
    const float most = std::min(3 * usual_at(spike.position() - own->second.centre), 2 * usual_peak);
    return spike.height < most * std::clamp(share, 1.0F, 2.0F);
  });
  return spikes;
}

}  // namespace tau0::geometry
