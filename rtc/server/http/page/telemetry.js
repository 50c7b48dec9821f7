// Reads a batch of telemetry. docs/control.md has the format.

const batchHeadBytes = 56;
const entryHeadBytes = 80;
const pictureHeadBytes = 16;
const firstDroppedOutcome = 6;
const refusedFlag = 2;
const pixelArrays = { u8: Uint8Array, u16: Uint16Array, i16: Int16Array, f32: Float32Array };

const padded = (bytes) => Math.ceil(bytes / 8) * 8;
const frameBytes = (sensor) => padded(sensor.width * sensor.height * pixelArrays[sensor.pixel_type].BYTES_PER_ELEMENT);

export const pictureBytes = (system) => system.sensors.reduce((sum, sensor) => sum + frameBytes(sensor), 0);

function readEntry(view, at, system, hasArrays) {
  const long = (offset) => view.getBigInt64(at + offset, true);
  const outcome = view.getUint8(at + 72);
  const entry = {
    serial: Number(long(0)),
    version: Number(long(8)),
    utcMs: Number(long(16)) / 1e6,
    latencyUs: Number(long(40) - long(system.budget.from === "last_pixel" ? 32 : 24)) / 1e3,
    frame: view.getUint32(at + 48, true),
    count: view.getUint32(at + 52, true),
    residual: view.getFloat32(at + 64, true),
    outcome: outcome === 0 ? "sent" : outcome < firstDroppedOutcome ? "held" : "dropped",
    isRefused: (view.getUint8(at + 75) & refusedFlag) !== 0,
  };
  if (hasArrays) {
    entry.slopes = new Float32Array(view.buffer, at + entryHeadBytes, system.slopes);
    entry.command = new Float32Array(view.buffer, at + entryHeadBytes + padded(4 * system.slopes), system.actuators);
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

/** Has the newest picture alone. Null if the batch is of another run, whose sizes may not be this system's. */
export function readBatch(bytes, system) {
  const view = new DataView(bytes);
  if (String(view.getBigUint64(8, true)) !== system.run) return null;
  const [entries, entryBytes, pictures, ended] = [32, 36, 40, 44].map((at) => view.getUint32(at, true));
  const lastPictureAt = batchHeadBytes + entries * entryBytes + (pictures - 1) * Number(view.getBigUint64(48, true));
  return {
    next: Number(view.getBigUint64(16, true)),
    missed: Number(view.getBigUint64(24, true)),
    hasEnded: ended === 1,
    entries: Array.from({ length: entries }, (_, index) =>
      readEntry(view, batchHeadBytes + index * entryBytes, system, entryBytes > entryHeadBytes)),
    picture: pictures > 0 ? readPicture(view, lastPictureAt, system) : null,
  };
}
