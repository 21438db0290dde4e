"""Takes samples in interleaved rounds, and sums them up as medians and ranges."""

import math
from statistics import median

from .progress import progress


def interleave(options, measures):
    """Call each measure once per round. Each returns a dict; the result is `[name][key][round]`."""
    names = list(measures)
    samples = {name: {} for name in names}
    for index in range(options.rounds):
        # Each round begins with another, so that none always follows the same.
        for place in range(len(names)):
            name = names[(index + place) % len(names)]
            sample = measures[name]()
            for key, value in sample.items():
                samples[name].setdefault(key, []).append(value)
            figures = ", ".join(f"{key} {number(value)}" for key, value in sample.items())
            progress(f"  round {index + 1} of {options.rounds}, {name}: {figures}")
    return samples


def ratios(values, references):
    """Divide round by round, which cancels the machine's slow drift."""
    return [value / reference for value, reference in zip(values, references, strict=True)]


def number(value):
    """Format with three significant digits, or all those before the point."""
    if isinstance(value, int) or value == 0:
        return f"{value:,.0f}"
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value))))}f}"


def spread(values, unit=""):
    middle = f"{number(median(values))} {unit}".strip().replace(" %", "%")
    return f"{middle} ({number(min(values))}–{number(max(values))})" if values[1:] else middle
