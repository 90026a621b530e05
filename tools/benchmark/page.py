"""Writes the measured rows as a Markdown table and a chart."""

from dataclasses import dataclass
from xml.sax.saxutils import escape

from benchmark.measure import Figure
from benchmark.table import CARDS, DECODE, PREFILL, ROWS, Row

START = "<!-- tools/benchmark writes from here -->\n"
END = "<!-- to here -->\n"
COLOURS = dict(zip(CARDS, ("#6baed6", "#08519c"), strict=True))


@dataclass(frozen=True)
class Result:
    row: Row
    card: str
    figure: Figure

    @property
    def peer(self) -> float:
        return self.row.peer[CARDS.index(self.card)]

    @property
    def ratio(self) -> float:
        return self.figure["avg_ts"] / self.peer


def results_of(figures: dict[str, dict[str, Figure]]) -> list[Result]:
    """`figures` is by card, then by row."""
    return [Result(row, card, figures[card][row.key]) for row in ROWS for card in CARDS if row.key in figures[card]]


def markdown(results: list[Result]) -> str:
    def speed(value: float) -> str:
        return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"

    lines = ["| Model | Task | Card | Temper | Of the limit | llama.cpp | Ratio |", "|---|---|---|--:|--:|--:|--:|"]
    above: Row | None = None
    for result in results:
        row = result.row
        cells = [
            "" if above and above.model == row.model else row.model.title,
            "" if above == row else row.task.title,
            result.card,
            speed(result.figure["avg_ts"]),
            f"{result.figure['limit_share']:.0%}",
            speed(result.peer),
            f"{result.ratio:.2f}",
        ]
        lines.append(f"| {' | '.join(cells)} |".replace("|  ", "| "))
        above = row
    return "\n".join(lines) + "\n"


def with_table(page: str, results: list[Result]) -> str:
    return page[: page.index(START)] + START + markdown(results) + page[page.index(END) :]


def chart(results: list[Result]) -> str:
    """Bars of each model's ratio to llama.cpp: a panel for decode and one for prefill."""
    labels, panel, band, top = 190, 330, 34, 50
    models = list(dict.fromkeys(result.row.model for result in results))
    bottom = top + band * len(models)

    def text(x: float, y: float, words: str, style: str = "") -> str:
        return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'

    def bar(x: float, y: float, width: float, card: str) -> str:
        return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="12" fill="{COLOURS[card]}"/>'

    parts = [text(labels - 8, top + band * i + 17, model.title, 'text-anchor="end"') for i, model in enumerate(models)]
    for i, card in enumerate(CARDS):
        parts += [bar(20 + 70 * i, 16, 12, card), text(36 + 70 * i, 26, card)]
    for left, task in ((labels, DECODE), (labels + panel, PREFILL)):
        shown = [result for result in results if result.row.task == task]
        unit = (panel - 60) / max((result.ratio for result in shown), default=1)
        parts.append(text(left, 26, f"{task.title}, times llama.cpp's speed", 'font-weight="bold"'))
        for result in shown:
            y = top + band * models.index(result.row.model) + 13 * CARDS.index(result.card)
            parts.append(bar(left, y, unit * result.ratio, result.card))
            parts.append(text(left + unit * result.ratio + 4, y + 10, f"{result.ratio:.2f}", 'font-size="11"'))
        parts.append(f'<path d="M{left + unit:.0f} {top - 6}V{bottom}" stroke="#d94801" stroke-dasharray="3"/>')
        parts.append(text(left + unit, bottom + 14, "llama.cpp", 'text-anchor="middle" fill="#d94801"'))
    size = f'width="{labels + 2 * panel}" height="{bottom + 24}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])
