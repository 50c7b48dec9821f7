// Controls a GigE Vision camera through Aravis: it sets the camera up, points its stream at our socket, and keeps its
// heartbeat. Aravis gets no stream of its own, and no discovery is sent.
#pragma once

#include <memory>

#include "drivers/datagram/address.hpp"
#include "rtc/base/notices.hpp"
#include "rtc/model/endpoint.hpp"
#include "rtc/model/system.hpp"

namespace tau0::gige {

struct CameraPlan {
  net::Address address;
  Sensor sensor;
  double rate_hz = 0;
  CameraSettings settings;
};

class CameraControl {
 public:
  /// Starts the acquisition. Throws InputError if the camera cannot do as the plan says, and Error if it is not to be
  /// had just now.
  CameraControl(const CameraPlan& plan, const net::Address& stream, Notices& notices);
  CameraControl(const CameraControl&) = delete;
  CameraControl& operator=(const CameraControl&) = delete;
  /// Stops the acquisition, and lets go. It does not wait for a camera that has gone.
  ~CameraControl();

  /// False once the camera has restarted, or has given us up.
  [[nodiscard]] bool is_held() const;

 private:
  struct Handles;
  net::Address address_;
  std::unique_ptr<Handles> handles_;
};

}  // namespace tau0::gige
