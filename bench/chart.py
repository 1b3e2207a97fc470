"""A bar chart of our lead on each core."""

from collections.abc import Mapping

_COLOURS = ("#0072b2", "#d55e00", "#009e73")
_WIDTH, _LEFT, _TOP, _BAR, _LONGEST = 640, 110, 56, 14, 470


def lead_chart(leads: Mapping[str, Mapping[str, float]]) -> str:
    """From the lead of each precision, for each core."""
    scale = _LONGEST / max(lead for core in leads.values() for lead in core.values())
    title = "Mean lead over the fastest peer, in modelled core cycles"
    shapes, y = [f'<text x="12" y="22" font-size="15" font-weight="bold">{title}</text>'], _TOP
    for index, (precision, colour) in enumerate(zip(next(iter(leads.values())), _COLOURS, strict=True)):
        shapes.append(f'<text x="{_LEFT + 80 * index}" y="44" fill="{colour}">■ {precision}</text>')
    for core, precisions in leads.items():
        shapes.append(f'<text x="{_LEFT - 8}" y="{y + 25}" text-anchor="end">{core}</text>')
        for lead, colour in zip(precisions.values(), _COLOURS, strict=True):
            length = round(lead * scale)
            shapes.append(f'<rect x="{_LEFT}" y="{y}" width="{length}" height="{_BAR - 2}" fill="{colour}"/>')
            shapes.append(f'<text x="{_LEFT + length + 4}" y="{y + 10}">{lead:.1f}</text>')
            y += _BAR
        y += _BAR
    svg = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {y}" width="{_WIDTH}"'
    head = f'{svg} font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="white"/>'
    return "\n".join([head, *shapes, "</svg>\n"])
