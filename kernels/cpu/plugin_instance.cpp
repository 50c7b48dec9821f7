#include "kernels/cpu/plugin_instance.hpp"

#include <sys/mman.h>

#include <cmath>
#include <numeric>

#include "rtc/base/clock.hpp"
#include "rtc/base/error.hpp"
#include "rtc/model/output_laws.hpp"
#include "rtc/realtime/stages/measure.hpp"
#include "rtc/realtime/stages/scalar_lanes.hpp"

namespace tau0::cpu {
namespace {

constexpr std::size_t result_rows = 3;

static_assert(TAU0_SLOPES_SENSOR == static_cast<int>(SensorType::slopes) &&
              TAU0_PIXEL_F32 == static_cast<int>(PixelType::f32));

/// A plug-in that writes on past its results ends the process, and the guardian parks the mirrors.
Pages guarded_pages(std::size_t bytes) {
  const std::size_t usable = round_up(bytes, small_page_bytes);
  void* address = mmap(nullptr, usable + small_page_bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  if (address == MAP_FAILED) throw InputError("cannot map memory for a plug-in: " + system_message(errno));
  Pages pages = Pages::adopt({static_cast<std::byte*>(address), usable + small_page_bytes});
  mprotect(pages.as<std::byte>() + usable, small_page_bytes, PROT_NONE);
  return pages;
}

}  // namespace

PluginInstance::PluginInstance(const System& system, const BandPlan& plan, std::size_t index)
    : system_(system),
      plan_(plan),
      plugin_(system.plugins.at(index)),
      index_(index),
      setup_{.argument = plugin_.argument.c_str(),
             .folder = plugin_.folder.c_str(),
             .rate_hz = system.rate_hz,
             .deadline_us = plugin_.deadline_us,
             .slopes = static_cast<std::uint32_t>(system.slope_count()),
             .outputs = plan.outputs},
      row_floats_(round_up(std::max(setup_.slopes, setup_.outputs), panel_rows)),
      results_(guarded_pages(result_rows * row_floats_ * sizeof(float))) {
  const std::string where = "plug-in \"" + plugin_.name + "\"";
  if (!plugin_.functions)
    throw InputError(where + ": its library is not loaded, since only a configuration can name one");
  if (plugin_.sensor) {
    const SensorLayout& sensor = plan.sensors[*plugin_.sensor];
    setup_.slopes = sensor.slopes;
    setup_.sensor_type = static_cast<std::uint32_t>(sensor.type);
    setup_.pixel_type = static_cast<std::uint32_t>(sensor.pixel_type);
    setup_.width = sensor.width;
    setup_.height = system.sensors[*plugin_.sensor].height;
    setup_.window = sensor.window;
    setup_.subapertures = sensor.subapertures;
    std::ranges::copy(sensor.pupil_shift, std::begin(setup_.pupil_shift));
    subapertures_.resize(plan.padded_columns);
    for (std::uint32_t i = 0; i < sensor.subapertures; ++i)
      subapertures_[plan.column_of_slope[sensor.first_slope + i]] = i;
  } else if (plugin_.functions->needs_slopes != 0) {
    slopes_.resize(2 * system.slope_count());
  }
  const char* error = nullptr;
  if (plugin_.functions->create != nullptr) instance_ = plugin_.functions->create(&setup_, &error);
  if (error != nullptr) throw InputError(where + ": " + error);
}

PluginInstance::~PluginInstance() {
  if (plugin_.functions->destroy != nullptr) plugin_.functions->destroy(instance_);
}

void PluginInstance::fill(std::uint32_t bank, const Parameters& parameters) {
  Bank& own = banks_.at(bank) = {parameters.plugins.at(index_)};
  for (const auto& [number, array] : own.owned) own.values.push_back({number, array ? array->data() : nullptr});
  for (const OutputLaw& law : plugin_.sensor ? std::vector<OutputLaw>() : output_laws(system_, parameters)) {
    own.gain.push_back(static_cast<float>(parameters.gain) * law.input_gain());
    own.retention.push_back(static_cast<float>((1 - parameters.leak) * law.retention));
  }
}

std::span<float> PluginInstance::blank_results(std::size_t row, std::size_t count) noexcept {
  const std::span<float> results(results_.as<float>() + row * row_floats_, count);
  std::ranges::fill(results, NAN);
  return results;
}

template <class Function, class Work>
void PluginInstance::call(Function* function, const Work& work) noexcept {
  if (has_failed_) return;
  const std::int64_t begun_ns = now_ns();
  const int status = function(instance_, &setup_, &work);
  spent_ns_ += now_ns() - begun_ns;
  has_failed_ = status != 0 || static_cast<double>(spent_ns_) > plugin_.deadline_us * ns_per_us;
}

void PluginInstance::measure(std::uint32_t frame, const Band& band, const BandWork& work) noexcept {
  using L = ScalarLanes;
  const std::span<float> x = blank_results(0, band.subapertures);
  const std::span<float> y = blank_results(1, band.subapertures);
  const std::span<float> flux = blank_results(2, band.subapertures);
  call(plugin_.functions->measure,
       tau0_measure_work{bank_->values.data(), frame, band.subapertures, &subapertures_[band.first_column],
                         work.subaperture_pixel, work.pixels, work.dark, work.flat, work.scalars.threshold, x.data(),
                         y.data(), flux.data()});
  const SensorType type = work.sensor->type;
  for (std::uint32_t i = 0; i < band.subapertures; ++i) {
    if (type == SensorType::shack_hartmann) {
      CentroidSlopes<L>(work, i).store({flux[i], x[i], y[i]}, 1);
      continue;
    }
    work.slopes[i] = is_normalised(type) ? x[i] : x[i] - work.reference[i];
    work.fluxes[i] = work.weights[i] = L::taint(is_normalised(type) ? flux[i] : 1, work.slopes[i]);
    if (!has_two_axes(type)) continue;
    work.slopes[band.subapertures + i] = y[i];
    work.weights[i] = L::taint(work.weights[i], y[i]);
  }
}

void PluginInstance::prefetch(Prefetcher& prefetcher) const noexcept {
  for (const float* array :
       std::array<const float*, 3>{results_.as<float>(), bank_->gain.data(), bank_->retention.data()})
    prefetcher.add(std::span(array, plan_.outputs));
  prefetcher.add(std::span(bank_->values));
}

void PluginInstance::filter(std::uint32_t frame, const LawWork& law) noexcept {
  const std::span<float> wanted = blank_results(0, plan_.outputs);
  filter_work_ = {bank_->values.data(),
                  frame,
                  law.frame.closed_frames,
                  slopes_.empty() ? nullptr : slopes_.data(),
                  law.row(HistoryRow::correction),
                  law.state,
                  bank_->gain.data(),
                  bank_->retention.data(),
                  wanted.data()};
  call(plugin_.functions->filter, filter_work_);
  for (const MirrorLayout& mirror : plan_.mirrors) {
    const std::span<float> own = wanted.subspan(mirror.first, mirror.end - mirror.first);
    const float piston =
        mirror.removes_piston ? std::reduce(own.begin(), own.end()) / static_cast<float>(own.size()) : 0;
    std::ranges::transform(own, law.row(HistoryRow::replacement) + mirror.first,
                           [piston](float value) { return value - piston; });
  }
}

void PluginInstance::advance(const float* state) noexcept {
  filter_work_.state = state;
  if (plugin_.functions->advance != nullptr) plugin_.functions->advance(instance_, &setup_, &filter_work_);
}

}  // namespace tau0::cpu
