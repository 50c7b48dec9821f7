// Tells hot pixels from a Shack-Hartmann sensor's spots, which may be as small.
#pragma once

#include <functional>

#include "rtc/tools/geometry/shack_hartmann.hpp"

namespace tau0::geometry {

/// How far from its node a spot's brightest pixel may be, by these spots, of which some may be hot pixels.
double usual_reach(const Lattice& lattice, std::span<const Spot> spots);

/// Like `fit_lattice`, where up to half of the spots may be hot pixels.
std::optional<Lattice> fit_without_strays(std::span<const Spot> spots, bool is_hexagonal);

/// Receives a spike, the nearest node's column and row, and its distance from that node in pixels.
using CoreTest = std::function<bool(const Spike&, Point, double)>;

/// The spikes that are no part of a spot. Of those that pass the test, the nearest to each node is a spot's core, and
/// those that pass it and touch the core belong to it.
std::vector<Spike> spikes_beside_cores(std::span<const Spike> spikes, const Lattice& lattice,
                                       const CoreTest& may_be_core);

/// Before the spots are measured: spikes are spots if they gather at the nodes, unless they are far brighter than the
/// others there.
std::vector<Spike> spikes_off_lattice(std::span<const Spike> spikes, const Lattice& lattice);

/// The pixels that the light around them hides from `find_spikes`: far sharper than any at the same distance from the
/// other spots' centres. If spots are `undersampled`, one that holds most of its spot's light is left alone.
std::vector<Spike> spikes_on_spots(const Image& image, float noise, const Lattice& lattice, std::span<const Spot> spots,
                                   bool undersampled);

/// Less those that may be light: the other spots have nearly as much in that place, as in their diffraction spikes and
/// side lobes, or the pixel holds what its own spot lacks. The `spots` are measured without the spikes.
std::vector<Spike> spikes_unlike_spots(std::vector<Spike> spikes, const Image& image, const Lattice& lattice,
                                       std::span<const Spot> spots);

}  // namespace tau0::geometry
