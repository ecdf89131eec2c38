"""The benchmark's figures as an SVG: one panel of bars a scenario, each on a linear scale of its own."""

PANEL_WIDTH, PANEL_HEIGHT, BAR_LENGTH = 420, 130, 240


def draw(rows):
    width, height = 2 * PANEL_WIDTH, (len(rows) + 1) // 2 * PANEL_HEIGHT + 40
    shapes = [
        f'<rect width="{width}" height="{height}" fill="white"/>',
        '<text x="12" y="20">Client CPU; shorter is better</text>',
    ]
    for at, (title, row) in enumerate(rows.items()):
        left, top = at % 2 * PANEL_WIDTH + 12, at // 2 * PANEL_HEIGHT + 48
        shapes.append(f'<text x="{left}" y="{top}" font-weight="bold">{title}</text>')
        for line, (client, value) in enumerate(row.items()):
            y, length = top + 20 + 18 * line, max(1, BAR_LENGTH * value / max(row.values()))
            colour = "#d9480f" if client == "fabrica" else "#adb5bd"
            shapes += [
                f'<text x="{left}" y="{y}">{client.replace("_", "-")}</text>',
                f'<rect x="{left + 100}" y="{y - 11}" width="{length:.0f}" height="13" fill="{colour}"/>',
                f'<text x="{left + 105 + length:.0f}" y="{y}">{value:,.{0 if value >= 100 else 1}f}</text>',
            ]
    font = 'font-family="sans-serif" font-size="12"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" {font}>'
    return "\n".join([head, *shapes, "</svg>\n"])
