"""A small SVG chart of counts that rise over time."""

import math

_WIDTH, _HEIGHT, _LEFT, _BOTTOM, _TOP, _RIGHT = 720, 340, 60, 45, 20, 20
_COLOURS = ("#6b7280", "#0b6bcb", "#c2410c", "#b58900")


def cumulative(curves, x_title, y_title):
    """`curves` gives, for each name, the sorted times at which its count rose by one."""
    longest, most = 10 * math.ceil(max(map(max, curves.values())) / 10), max(map(len, curves.values()))
    floor, span = _HEIGHT - _BOTTOM, _WIDTH - _LEFT - _RIGHT

    def x(seconds):
        return round(_LEFT + span * seconds / longest, 1)

    def y(count):
        return round(floor - (floor - _TOP) * count / most, 1)

    parts = [f'<rect width="{_WIDTH}" height="{_HEIGHT}" fill="white"/>']
    for count in range(0, most + 1, most // 5):
        parts.append(f'<path d="M{_LEFT} {y(count)}h{span}" stroke="#e5e7eb"/>')
        parts.append(f'<text x="{_LEFT - 8}" y="{y(count) + 4}" text-anchor="end">{count}</text>')
    parts += [
        f'<text x="{x(at)}" y="{floor + 18}" text-anchor="middle">{at}</text>' for at in range(0, longest + 1, 10)
    ]
    parts.append(f'<text x="{x(longest / 2)}" y="{_HEIGHT - 8}" text-anchor="middle">{x_title}</text>')
    parts.append(f'<text transform="translate(16 {y(most / 2)}) rotate(-90)" text-anchor="middle">{y_title}</text>')
    for row, ((name, times), colour) in enumerate(zip(curves.items(), _COLOURS, strict=False)):
        points = " ".join(f"{x(at)},{y(count)}" for count, at in enumerate(times, 1) if count == 1 or count % 5 == 0)
        parts.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>')
        place = f'x="{_WIDTH - _RIGHT}" y="{floor - 70 + 19 * row}" text-anchor="end"'
        parts.append(f'<text {place} fill="{colour}" font-weight="bold">{name}: {max(times):.1f} s</text>')
    frame = (
        f'xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}" font-family="sans-serif" font-size="13"'
    )
    return "\n".join([f"<svg {frame}>", *parts, "</svg>\n"])
