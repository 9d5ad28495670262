"""Draw recall@5 as a grouped bar chart, from the table that `search_quality` prints.

    python -m benchmarks.chart [FILE] [--out FILE]

FILE is a Markdown file with a table whose first header cell is `Recall@5`. The default is docs/benchmarks.md.
"""

import sys
from html import escape
from itertools import cycle, dropwhile, takewhile
from pathlib import Path

from benchmarks.common import REPOSITORY_ROOT, create_parser

DOCS_DIRECTORY = REPOSITORY_ROOT / "docs"
WIDTH = 760
HEIGHT = 340
PLOT_LEFT = 48
PLOT_RIGHT = 744
PLOT_TOP = 84
PLOT_BOTTOM = 300
PEER_COLORS = ("#c3c9d1", "#8c959f", "#59636e")
TOOLCRIB_COLORS = {"Toolcrib": "#0b62d6", "Toolcrib, keywords": "#8dbdf7"}


def parse_recall_table(text):
    """Return the names of the compared systems, and their scores by data set."""
    rows = ([cell.strip(" *`") for cell in line.strip().split("|")[1:-1]] for line in text.splitlines())
    rows_from_header = dropwhile(lambda row: row[:1] != ["Recall@5"], rows)
    table_rows = list(takewhile(bool, rows_from_header))
    if len(table_rows) < 3:
        raise ValueError("it has no table whose first header cell is Recall@5")
    header, _separator, *body = table_rows
    return header[1:], {dataset_name: [float(cell) for cell in cells] for dataset_name, *cells in body}


def render_text(x, y, text, anchor="middle", size=12, bold=False):
    weight = ' font-weight="600"' if bold else ""
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" font-size="{size}"{weight}>{escape(text)}</text>'


def render_rectangle(x, y, width, height, color):
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{color}"/>'


def get_y_coordinate(score):
    return PLOT_BOTTOM - score * (PLOT_BOTTOM - PLOT_TOP)


def render_axis():
    for score in (0, 0.25, 0.5, 0.75, 1):
        y = get_y_coordinate(score)
        # The top grid line is only a tick, because a full line would cross the labels of the highest bars.
        line_width = PLOT_RIGHT - PLOT_LEFT if score < 1 else 6
        yield render_rectangle(PLOT_LEFT, y, line_width, 1, "#e4e8ec")
        yield render_text(PLOT_LEFT - 6, y + 4, f"{score:g}", "end", 11)


def render_legend(colors):
    x = PLOT_LEFT
    for system_name, color in colors.items():
        yield render_rectangle(x, 46, 12, 12, color)
        yield render_text(x + 17, 56, system_name, "start")
        x += 42 + 6.5 * len(system_name)


def render_bars(colors, scores_by_dataset):
    group_width = (PLOT_RIGHT - PLOT_LEFT) / len(scores_by_dataset)
    bar_spacing = group_width / (len(colors) + 0.8)
    for group_index, (dataset_name, scores) in enumerate(scores_by_dataset.items()):
        group_left = PLOT_LEFT + group_index * group_width
        yield render_text(group_left + group_width / 2, PLOT_BOTTOM + 22, dataset_name, size=13)
        for bar_index, (system_name, score) in enumerate(zip(colors, scores, strict=True)):
            center = group_left + (bar_index + 0.9) * bar_spacing
            left = center - bar_spacing / 2 + 2
            top = get_y_coordinate(score)
            yield render_rectangle(left, top, bar_spacing - 4, PLOT_BOTTOM - top, colors[system_name])
            yield render_text(center, top - 5, f"{score:.3f}", size=11, bold=system_name == "Toolcrib")


def render_chart(system_names, scores_by_dataset):
    peer_colors = cycle(PEER_COLORS)
    colors = {name: TOOLCRIB_COLORS[name] if name in TOOLCRIB_COLORS else next(peer_colors) for name in system_names}
    title = "How often the right tool is among five hits (recall@5)"
    elements = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} {HEIGHT}" role="img"'
        ' font-family="Helvetica, Arial, sans-serif" fill="#1f2328">',
        f"<title>{title}</title>",
        # The background is opaque, because the color of the embedding page is unknown.
        f'<rect x="0.5" y="0.5" width="{WIDTH - 1}" height="{HEIGHT - 1}" rx="8" fill="#fff" stroke="#d1d9e0"/>',
        render_text(PLOT_LEFT, 30, title, "start", 15, bold=True),
        *render_legend(colors),
        *render_axis(),
        *render_bars(colors, scores_by_dataset),
    ]
    return "\n".join([*elements, "</svg>\n"])


def main():
    parser = create_parser(__doc__)
    parser.add_argument("file", nargs="?", type=Path, default=DOCS_DIRECTORY / "benchmarks.md")
    parser.add_argument("--out", type=Path, default=DOCS_DIRECTORY / "images/search.svg")
    options = parser.parse_args()
    try:
        system_names, scores_by_dataset = parse_recall_table(options.file.read_text("utf-8-sig"))
        options.out.write_text(render_chart(system_names, scores_by_dataset))
    except (OSError, ValueError) as error:
        sys.exit(f"cannot draw a chart from {options.file}: {error}")


if __name__ == "__main__":
    main()
