"""Tables and the chart."""

import statistics
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path

type Figures = dict[str, float]

_PANEL_WIDTH, _LABEL_WIDTH, _BAR_WIDTH, _ROW_HEIGHT = 320, 135, 135, 22


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{round(value, 2):.3g}"


def medians(runs: Sequence[Figures]) -> Figures:
    return {name: statistics.median(run[name] for run in runs) for name in runs[0]}


def table(title: str, results: Mapping[str, Figures]) -> str:
    """Markdown, with a column for each subject."""
    measures = dict.fromkeys(measure for figures in reversed(list(results.values())) for measure in figures)
    rows = [[title, *results], ["---", *["--:"] * len(results)]]
    rows += [[name, *(_number(f[name]) if name in f else "" for f in results.values())] for name in measures]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def chart(file: Path, title: str, results: Mapping[str, Figures], measures: Sequence[str], highlight: str) -> None:
    """A panel of bars for each measure."""
    shapes = [f'<text x="10" y="20" font-weight="bold">{escape(title)}</text>']
    for column, measure in enumerate(measures):
        left = 10 + column * _PANEL_WIDTH
        values = {name: figures[measure] for name, figures in results.items() if measure in figures}
        shapes.append(f'<text x="{left}" y="46" fill="#555">{escape(measure)}</text>')
        for row, (name, value) in enumerate(values.items()):
            top, width = 56 + row * _ROW_HEIGHT, max(1, round(_BAR_WIDTH * value / max(values.values())))
            colour = "#1f6feb" if name == highlight else "#9aa4b2"
            shapes += [
                f'<text x="{left}" y="{top + 13}">{escape(name)}</text>',
                f'<rect x="{left + _LABEL_WIDTH}" y="{top}" width="{width}" height="16" fill="{colour}"/>',
                f'<text x="{left + _LABEL_WIDTH + width + 5}" y="{top + 13}">{_number(value)}</text>',
            ]
    size = f'width="{len(measures) * _PANEL_WIDTH + 10}" height="{64 + len(results) * _ROW_HEIGHT}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    file.write_text("\n".join([head, '<rect width="100%" height="100%" fill="#fff"/>', *shapes, "</svg>\n"]))
