"""Draws the reload comparison and the CPU ratios as an SVG, for a light or a dark page."""

from html import escape
from statistics import median

from .peers import SERVERS
from .rounds import number
from .sections.cpu import relative
from .sections.reload import CLIENTS, WEBSOCKETS, fate

# Mid-tones, since the page behind may be white or black.
INK, PEER, TINE = "#757d88", "#8b949e", "#d9620f"
WIDTH, LABELS, ROW = 880, 230, 22
# A CPU section, its heading, and the ratio at which a bar is cut off.
CPU_COLUMNS = [("get", "one request at a time", 2), ("pipelined", "16 pipelined", 5)]


class Canvas:
    def __init__(self):
        self.shapes, self.y = [], 0

    def text(self, x, words, colour=INK, style=""):
        place = f'x="{x:.0f}" y="{self.y}"'
        self.shapes.append(f'<text {place} fill="{colour}" {style}>{escape(words)}</text>')

    def bar(self, x, room, share, words, colour):
        """Draw a bar and its figure. One that does not fit ends in a point."""
        length, tip = max(1, room * min(share, 1)), 8 if share > 1 else 0
        outline = f"M{x:.0f} {self.y - 12} h{length:.1f} l{tip} 7 l{-tip} 7 H{x:.0f} z"
        self.shapes.append(f'<path d="{outline}" fill="{colour}"/>')
        self.text(x + length + tip + 6, words, TINE if colour == TINE else INK)

    def panel(self, title, names, columns):
        """Draw a row per server. A column is a heading and, by server, a share and its words."""
        step = (WIDTH - LABELS) / len(columns)
        self.y += ROW
        self.text(0, title, style='font-size="16" font-weight="bold"')
        self.y += ROW + 4
        for index, (heading, _) in enumerate(columns):
            self.text(LABELS + index * step, heading, style='font-weight="bold"')
        for name in names:
            self.y += ROW
            colour = TINE if name in ("tine", "axum_demo") else PEER
            self.text(0, SERVERS[name].label, TINE if colour == TINE else INK)
            for index, (_, cells) in enumerate(columns):
                share, words = cells.get(name, (None, "not measured"))
                if share is None:
                    self.text(LABELS + index * step, words, TINE if colour == TINE else INK)
                else:
                    self.bar(LABELS + index * step, step - 65, share, words, colour)
        self.y += ROW

    def svg(self):
        size = f'width="{WIDTH}" height="{self.y}" viewBox="0 0 {WIDTH} {self.y}"'
        font = 'font-family="Helvetica, Arial, sans-serif" font-size="13"'
        start = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font} role="img">'
        return "\n".join([start, "<title>tine beside its peers</title>", *self.shapes, "</svg>"])


def reload_panel(canvas, samples):
    def counts(key, most=None):
        most = most or max(1, *(sample[key] for sample in samples.values()))
        return {name: (sample[key] / most, number(sample[key])) for name, sample in samples.items()}

    columns = [
        ("failed requests", counts("failed")),
        ("reconnects", counts("reconnects")),
        ("WebSockets open", counts("open", WEBSOCKETS)),
        ("on the new code", counts("new", WEBSOCKETS)),
        ("broken release", {name: (None, fate(samples[name])) for name in samples}),
    ]
    reloads = next(iter(samples.values()))["reloads"]
    title = f"{reloads} reloads, under {CLIENTS} clients that POST and {WEBSOCKETS} WebSockets"
    canvas.panel(title, samples, columns)


def cpu_panel(canvas, sections):
    names, columns = {}, []
    for section, heading, most in CPU_COLUMNS:
        if "bare" in (samples := sections.get(section, {})):
            values = {name: median(relative(samples, name, "bare")) for name in samples}
            cells = {name: (value / most, f"{number(value)} ×") for name, value in values.items()}
            columns.append((heading, cells))
            names.update(dict.fromkeys(sorted(values, key=values.get)))
    if columns:
        canvas.panel("CPU time per request, against a loop that parses nothing", names, columns)


def draw(sections):
    """Return the chart, or None if no section that it shows has run."""
    canvas = Canvas()
    if "reload" in sections:
        reload_panel(canvas, sections["reload"])
    cpu_panel(canvas, sections)
    return canvas.svg() if canvas.shapes else None
