"""What a section measured, and how it is shown."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from html import escape

from .plans import MIB


@dataclass
class Section:
    title: str
    header: Sequence[str]
    rows: list[Sequence[str]] = field(default_factory=list)
    bars: dict[str, dict[str, float]] = field(default_factory=dict)
    """Panels of the plot: nanoseconds by contender."""

    def markdown(self) -> str:
        return f"### {self.title}\n\n{table(self.header, self.rows)}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(line)} |\n".replace("<", "&lt;") for line in lines)


def mib(size: float) -> str:
    return f"{size / MIB:,.0f} MiB"


def plot(panels: dict[str, dict[str, float]], peers: Sequence[str]) -> str:
    """Horizontal bars, as SVG. Each panel has its own linear scale from zero."""
    left, longest, row, y = 170, 480, 22, 30
    caption = (
        "Nanoseconds for an allocation and its free. Shorter is better. Host time, on the simulated GPU."
    )
    parts = [f'<text x="12" y="20" fill="#555">{caption}</text>']
    for title, bars in panels.items():
        y += row
        parts.append(f'<text x="12" y="{y}" font-weight="bold">{escape(title)}</text>')
        for name, time in sorted(bars.items(), key=lambda bar: bar[1]):
            y += row
            width = longest * time / max(bars.values())
            colour = "#9aa0a6" if name in peers else "#1a73e8"
            parts += (
                f'<text x="{left - 8}" y="{y}" text-anchor="end">{escape(name)}</text>',
                f'<rect x="{left}" y="{y - 13}" width="{width:.1f}" height="16" fill="{colour}"/>',
                f'<text x="{left + width + 6:.1f}" y="{y}">{time:,.0f}</text>',
            )
        y += row // 2
    size = f'width="{left + longest + 70}" height="{y + 8}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])
