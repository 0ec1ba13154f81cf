"""Self-contained HTML pages, in which users' text stays text."""

from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

from marl_ray.support.terminal import printable

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62em; margin: 2em auto; padding: 0 1em; color: #222 }
table { border-collapse: collapse; margin: 1em 0 } img { max-width: 100% }
th, td { padding: .25em 1.4em .25em 0; text-align: left; border-bottom: 1px solid #ddd; overflow-wrap: anywhere }
td.heat { text-align: center; padding: .25em .6em; white-space: nowrap }
.warning { background: #fff4d6; padding: .4em .8em; margin: .3em 0 }
"""


def write_page(out: Path, title: str, body: Sequence[str]) -> None:
    head = f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title><style>{STYLE}</style>'
    out.mkdir(parents=True, exist_ok=True)
    (out / "index.html").write_text("\n".join([head, f"<h1>{title}</h1>", *body, "</html>"]), encoding="utf-8")


def html_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = ["".join(f"<th>{html_text(name)}</th>" for name in header)]
    lines += [
        "".join(f"<td>{html_text(f'{it:.5g}' if isinstance(it, float) else it)}</td>" for it in row) for row in rows
    ]
    return "<table>" + "".join(f"<tr>{line}</tr>" for line in lines) + "</table>"


def html_text(value: object) -> str:
    return escape(printable(str(value)))
