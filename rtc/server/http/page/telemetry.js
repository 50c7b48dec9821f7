// Reads a batch of telemetry. docs/control.md has the format.

const batchHeadBytes = 56;
const entryHeadBytes = 80;
const pictureHeadBytes = 16;
const outcomes = ["sent", "held as incomplete", "held as missing", "held as dark", "held as not finite",
  "held as parked", "dropped as absent", "dropped as skipped", "dropped as lapped", "held by a plug-in"];
const refusedFlag = 2;
const pixelArrays = { u8: Uint8Array, u16: Uint16Array, i16: Int16Array, f32: Float32Array };

const padded = (bytes) => Math.ceil(bytes / 8) * 8;
const frameBytes = (sensor) => padded(sensor.width * sensor.height * pixelArrays[sensor.pixel_type].BYTES_PER_ELEMENT);

export const pictureBytes = (system) => system.sensors.reduce((sum, sensor) => sum + frameBytes(sensor), 0);

export const entryBytes = (system) =>
  entryHeadBytes + padded(4 * system.slopes) + padded(4 * system.actuators) + 8 * system.modes;

/** `lengths` has the name and the length of each array that follows the head. */
function readEntry(view, at, system, lengths) {
  const long = (offset) => view.getBigInt64(at + offset, true);
  const cause = outcomes[view.getUint8(at + 72)] ?? "held";
  const entry = {
    serial: Number(long(0)),
    version: Number(long(8)),
    utcMs: Number(long(16)) / 1e6,
    latencyUs: Number(long(40) - long(system.budget.from === "last_pixel" ? 32 : 24)) / 1e3,
    frame: view.getUint32(at + 48, true),
    count: view.getUint32(at + 52, true),
    saturated: view.getUint32(at + 60, true),
    residual: view.getFloat32(at + 64, true),
    cause,
    outcome: cause === "sent" ? cause : cause.startsWith("dropped") ? "dropped" : "held",
    isRefused: (view.getUint8(at + 75) & refusedFlag) !== 0,
  };
  let next = at + entryHeadBytes;
  for (const [name, length] of lengths) {
    entry[name] = new Float32Array(view.buffer, next, length);
    next += name === "modalResidual" ? 4 * length : padded(4 * length);
  }
  return entry;
}

function readPicture(view, at, system) {
  const picture = { frame: Number(view.getBigUint64(at + 8, true)), pixels: [] };
  at += pictureHeadBytes;
  for (const sensor of system.sensors) {
    picture.pixels.push(new pixelArrays[sensor.pixel_type](view.buffer, at, sensor.width * sensor.height));
    at += frameBytes(sensor);
  }
  return picture;
}

/**
 * Has the newest picture alone. Null if the batch is of another run, whose sizes may not be this system's.
 * `chosenModes` is how many the query has named, if any.
 */
export function readBatch(bytes, system, chosenModes = 0) {
  const view = new DataView(bytes);
  if (String(view.getBigUint64(8, true)) !== system.run) return null;
  const [entries, bytesEach, pictures, ended] = [32, 36, 40, 44].map((at) => view.getUint32(at, true));
  const lastPictureAt = batchHeadBytes + entries * bytesEach + (pictures - 1) * Number(view.getBigUint64(48, true));
  const modes = chosenModes || system.modes;
  const zonal = chosenModes > 0 ? {} : { slopes: system.slopes, command: system.actuators };
  const arrays = bytesEach > entryHeadBytes ? { ...zonal, modalResidual: modes, modalCommand: modes } : {};
  const lengths = Object.entries(arrays);
  return {
    next: Number(view.getBigUint64(16, true)),
    missed: Number(view.getBigUint64(24, true)),
    hasEnded: ended === 1,
    entries: Array.from({ length: entries }, (_, index) =>
      readEntry(view, batchHeadBytes + index * bytesEach, system, lengths)),
    picture: pictures > 0 ? readPicture(view, lastPictureAt, system) : null,
  };
}
