#include "rtc/tools/geometry/image.hpp"

#include "rtc/base/ranges.hpp"

namespace tau0::geometry {
namespace {

constexpr std::size_t least_blocks = 16;

/// Of 2 × 2 pixels. The difference between the diagonals is blind to a level and a gradient.
struct Block {
  float level = 0;
  float difference = 0;
};

std::vector<Block> blocks_of(const Image& image) {
  std::vector<Block> blocks;
  for (int y = 0; y + 1 < image.height; y += 2) {
    for (int x = 0; x + 1 < image.width; x += 2) {
      const float falling = image.at(x, y) + image.at(x + 1, y + 1);
      const float rising = image.at(x + 1, y) + image.at(x, y + 1);
      blocks.push_back({(falling + rising) / 4, std::abs(falling - rising) / 2});
    }
  }
  return blocks;
}

}  // namespace

double Image::sample(Position position) const {
  const auto x = static_cast<int>(std::floor(position.x));
  const auto y = static_cast<int>(std::floor(position.y));
  const auto value = [&](int dx, int dy) -> double { return at_or_zero(x + dx, y + dy); };
  return std::lerp(std::lerp(value(0, 0), value(1, 0), position.x - x),
                   std::lerp(value(0, 1), value(1, 1), position.x - x), position.y - y);
}

Image transposed(const Image& image) {
  Image result(image.height, image.width);
  image.each_pixel([&](int x, int y) { result.at(y, x) = image.at(x, y); });
  return result;
}

float median_from(std::vector<float> values, float least) {
  std::erase_if(values, [&](float value) { return value < least; });
  return median(std::move(values));
}

std::array<float, 8> sorted_neighbours(const Image& image, int x, int y) {
  const int left = std::abs(x - 1);
  const int up = std::abs(y - 1);
  const int right = x + 1 < image.width ? x + 1 : left;
  const int down = y + 1 < image.height ? y + 1 : up;
  std::array values{image.at(left, up), image.at(x, up),      image.at(right, up), image.at(left, y),
                    image.at(right, y), image.at(left, down), image.at(x, down),   image.at(right, down)};
  std::sort(values.begin(), values.end());
  return values;
}

float noise_of(const Image& image) {
  std::vector<Block> blocks = blocks_of(image);
  const float middle = median(mapped(blocks, &Block::level));
  std::erase_if(blocks, [&](const Block& block) { return block.level > middle; });
  const float noise = quantile(mapped(blocks, &Block::difference), 0.683);
  // Light may cover more than half. Then the dimmest pixels tell which blocks have none, unless the camera clips them.
  const float dimmest = quantile(image.values, 0.02);
  const float spread = quantile(image.values, 0.12) - dimmest;  // About the noise.
  if (spread == 0 || dimmest == std::ranges::min(image.values)) return noise;
  std::erase_if(blocks, [&](const Block& block) { return block.level > dimmest + 5 * spread; });
  float unlit = quantile(mapped(blocks, &Block::difference), 0.683);
  // With guard pixels between quad cells, every block may have some.
  if (blocks.size() < least_blocks || unlit > 3 * spread) unlit = spread;
  return unlit > 0 && noise > 1.5F * unlit ? unlit : noise;
}

float noise_from(const Image& image, float least) {
  std::vector<Block> blocks = blocks_of(image);
  std::erase_if(blocks, [&](const Block& block) { return block.level < least; });
  return quantile(mapped(blocks, &Block::difference), 0.683);
}

Image median_filtered(const Image& image) {
  Image filtered(image.width, image.height);
  image.each_pixel([&](int x, int y) {
    const auto around = sorted_neighbours(image, x, y);
    filtered.at(x, y) = std::clamp(image.at(x, y), around[3], around[4]);
  });
  return filtered;
}

float contrast_of(const Image& image) {
  const Image filtered = median_filtered(image);
  return quantile(filtered.values, 0.999) - quantile(filtered.values, 0.01);
}

std::vector<Spike> find_spikes(const Image& image, float noise) {
  std::vector<Spike> spikes;
  image.each_pixel([&](int x, int y) {
    // Two neighbours may be as bright, so that a pair of hot pixels or a hot column counts too.
    const auto around = sorted_neighbours(image, x, y);
    const float height = image.at(x, y) - around[5];
    if (height > 6 * std::max(noise, around[5] - around[0]))
      spikes.push_back({x, y, around[3], image.at(x, y) - around[3], around[6] - around[5] > height / 2,
                        image.at(x, y) >= around[7]});
  });
  // Beside a far brighter pixel that is no spike, it is the wing of a spot.
  const Image others = without(image, spikes);
  std::erase_if(spikes, [&](const Spike& spike) {
    return sorted_neighbours(others, spike.x, spike.y).back() - spike.surroundings > 2 * spike.height;
  });
  return spikes;
}

std::vector<Spike> find_cold_pixels(const Image& image, float noise) {
  const float margin = std::max(6 * noise, 0.001F * contrast_of(image));
  const float floor = quantile(image.values, 0.02);
  std::vector<Spike> cold;
  Image in_column(image.width, 1);
  Image in_row(1, image.height);
  image.each_pixel([&](int x, int y) {
    if (image.at(x, y) >= floor - margin) return;
    const float surroundings = sorted_neighbours(image, x, y)[4];
    cold.push_back({x, y, surroundings, image.at(x, y) - surroundings});
    ++in_column.at(x, 0);
    ++in_row.at(0, y);
  });
  // A whole line only has a lower bias.
  std::erase_if(cold, [&](const Spike& pixel) {
    return 4 * in_column.at(pixel.x, 0) > static_cast<float>(image.height) ||
           4 * in_row.at(0, pixel.y) > static_cast<float>(image.width);
  });
  return cold;
}

Image without(Image image, std::span<const Spike> spikes) {
  for (const Spike& spike : spikes) image.at(spike.x, spike.y) = spike.surroundings;
  return image;
}

}  // namespace tau0::geometry
