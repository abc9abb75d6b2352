"""Draws the comparison as an SVG, one panel of bars for each figure."""

PANEL, ROW, LABEL, BAR = 400, 26, 100, 220
OURS, THEIRS, TEXT = "#3b6fe0", "#9aa3b2", "#7a8394"


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def svg(panels):
    """`panels` maps a title to each system's value. Every bar starts at zero."""
    height = ROW * (len(next(iter(panels.values()))) + 2)
    shapes = []
    for index, (title, values) in enumerate(panels.items()):
        x, y = index % 2 * PANEL, index // 2 * height + 16
        shapes.append(f'<text x="{x}" y="{y}" font-weight="600">{title}</text>')
        for row, (system, value) in enumerate(values.items(), 1):
            width, line = BAR * value / max(values.values()), y + row * ROW
            colour = OURS if system == "stepfleet" else THEIRS
            shapes += [
                f'<text x="{x}" y="{line}">{system}</text>',
                f'<rect x="{x + LABEL}" y="{line - 14}" width="{width:.1f}" height="18" rx="2" '
                f'fill="{colour}"/>',
                f'<text x="{x + LABEL + width + 6:.1f}" y="{line}">{number(value)}</text>',
            ]
    size = f'width="{2 * PANEL}" height="{(len(panels) + 1) // 2 * height}"'
    style = f'font-family="sans-serif" font-size="13" fill="{TEXT}"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>', *shapes, "</svg>\n"]
    )
