"""A self-contained HTML page. Whatever is put on it is text: the template escapes all of it."""

import base64
import io
from typing import TYPE_CHECKING, Any

import jinja2
import polars as pl

from avforensics import storage
from avforensics.report.tables import cells

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("avforensics.report", ""),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
)


def data_uri(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


class Page:
    def __init__(self, title: str) -> None:
        self.title = title
        self.blocks: list[tuple[str, Any]] = []

    def heading(self, text: str) -> None:
        self.blocks.append(("heading", text))

    def text(self, text: str) -> None:
        self.blocks.append(("text", text))

    def notice(self, text: str) -> None:
        self.blocks.append(("notice", text))

    def table(self, table: pl.DataFrame) -> None:
        self.blocks.append(("table", {"columns": table.columns, "rows": cells(table)}))

    def figure(self, figure: "Figure", caption: str) -> None:
        image = io.BytesIO()
        figure.savefig(image, format="png", dpi=130)
        self.blocks.append(
            ("figure", {"source": data_uri("image/png", image.getvalue()), "caption": caption})
        )

    def write(self, uri: str, template: str = "page.html", **values: Any) -> None:
        html = TEMPLATES.get_template(template).render(title=self.title, blocks=self.blocks, **values)
        storage.write_bytes(uri, html.encode(errors="replace"))
