"""Reads back what the SVG picture of a calibration shows."""

import re
from xml.etree import ElementTree

import numpy as np

NUMBER = r"(-?[\d.]+(?:e[-+]?\d+)?)"


def numbers(pattern, path):
    found = re.findall(pattern.replace("#", NUMBER), path.get("d"))
    return np.array(found, float).reshape(-1, pattern.count("#"))


class Panel:
    def __init__(self, element):
        self.element = element
        self.title = element[0].text

    def _all(self, name):
        return self.element.findall(f".//*[@class='{name}']")

    def cells(self, side=1):
        """Return a map's values by their shades, with NaN where it has no cell."""
        width, height = map(int, self.element.find(".//{*}svg").get("viewBox").split()[2:])
        cells = np.full((height // side, width // side), np.nan)
        for path in self._all("cells")[0]:
            for x, y, length in numbers("M# #h#", path).astype(int) // side:
                cells[y, x : x + length] = path.get("data-value")
        return cells

    def crossed_cells(self, side=1):
        return (numbers("M# #l", self._all("crosses")[0]) // side).tolist()

    def arrows(self):
        return numbers(r"M\S+ [^l]+l# #m", self._all("arrows")[0])

    def _values(self, places, axis, is_log):
        """From places on the page, by the axis's first and last label."""
        lines = [numbers("M# #", path)[0][axis] for path in self._all("grid") if "VH"[axis] in path.get("d")]
        labels = [
            float(label.text.replace(",", ""))
            for path, label in zip(self.element, self.element[1:], strict=False)
            if path.get("class") == "grid" and "VH"[axis] in path.get("d")
        ]
        low, high = np.log([labels[0], labels[-1]]) if is_log else (labels[0], labels[-1])
        values = low + (high - low) * (places - lines[0]) / (lines[-1] - lines[0])
        return np.exp(values) if is_log else values

    def points(self, trace, log=""):
        """Return x and y of a trace, such as "dots s0". `log` has the letters of the logarithmic axes."""
        places = numbers("[ML]# #", self._all(trace)[0])
        return [self._values(places[:, axis], axis, "xy"[axis] in log) for axis in (0, 1)]

    def rule(self, label, log=""):
        for path, text in zip(self._all("rule"), self._all("rule-label"), strict=True):
            if label in text[0].text:
                axis = int("H" in path.get("d"))
                return self._values(numbers("M# #", path)[0][axis], axis, "xy"[axis] in log)
        return None


class Picture:
    def __init__(self, path):
        root = ElementTree.parse(path).getroot()
        self.tags = {element.tag.split("}")[1] for element in root.iter()}
        self.refusal = "".join(line.text for line in root.findall("*[@class='refusal']"))
        self.panels = [Panel(element) for element in root.findall("*[@class='panel']")]

    def __getitem__(self, start):
        (panel,) = (panel for panel in self.panels if panel.title.startswith(start))
        return panel
