// The power spectral density (PSD) of modal coefficients, from runs of frames without a gap.

/** A shorter run would say too little about frequency. */
export const leastRunFrames = 32;

/** In place. The length is a power of two. */
function fourierTransform(real, imaginary) {
  const size = real.length;
  for (let index = 1, reversed = 0; index < size; ++index) {
    let bit = size >> 1;
    for (; reversed & bit; bit >>= 1) reversed ^= bit;
    reversed ^= bit;
    if (index >= reversed) continue;
    for (const part of [real, imaginary]) [part[index], part[reversed]] = [part[reversed], part[index]];
  }
  for (let half = 1; half < size; half *= 2) {
    for (let step = 0; step < half; ++step) {
      const [cos, sin] = [Math.cos(Math.PI * step / half), -Math.sin(Math.PI * step / half)];
      for (let low = step, high = step + half; low < size; low += 2 * half, high += 2 * half) {
        const x = cos * real[high] - sin * imaginary[high];
        const y = sin * real[high] + cos * imaginary[high];
        real[high] = real[low] - x;
        imaginary[high] = imaginary[low] - y;
        real[low] += x;
        imaginary[low] += y;
      }
    }
  }
}

/** A frame that was not sent has a residual of 0, which would pass for broadband noise. */
export function unbrokenRuns(entries) {
  const runs = [];
  for (const entry of entries.filter(({ outcome }) => outcome === "sent")) {
    const last = runs.at(-1)?.at(-1);
    if (last && (last.frame + 1) >>> 0 === entry.frame) runs.at(-1).push(entry);
    else runs.push([entry]);
  }
  return runs.filter((run) => run.length >= leastRunFrames);
}

/**
 * One-sided and per Hz, as the mean over the modes of the entries' `field`. Value k is at k × rateHz / size, and their
 * sum times that step is the variance. The run loses its mean, gets a Hann window, and is padded with zeros to `size`.
 */
export function periodogram(run, field, size, rateHz) {
  const taper = run.map((_, row) => Math.sin(Math.PI * (row + 0.5) / run.length) ** 2);
  const modes = run[0][field].length;
  const scale = 2 / (rateHz * modes * taper.reduce((sum, weight) => sum + weight * weight, 0));
  const density = new Float64Array(size / 2 + 1);
  const [real, imaginary] = [new Float64Array(size), new Float64Array(size)];
  for (let mode = 0; mode < modes; ++mode) {
    const mean = run.reduce((sum, entry) => sum + entry[field][mode], 0) / run.length;
    real.fill(0);
    imaginary.fill(0);
    run.forEach((entry, row) => (real[row] = taper[row] * (entry[field][mode] - mean)));
    fourierTransform(real, imaginary);
    for (let k = 0; k < density.length; ++k) density[k] += scale * (real[k] ** 2 + imaginary[k] ** 2);
  }
  density[0] /= 2;
  density[size / 2] /= 2;
  return density;
}
