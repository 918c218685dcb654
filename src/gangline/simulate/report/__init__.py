"""The page of `--report`: one file, which loads nothing and runs no script. It needs the extra `report`."""

from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from gangline.formats.text import printable
from gangline.simulate import tables
from gangline.simulate.report.charts import Charts
from gangline.simulate.study import Study


def page(study: Study) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters["printable"] = printable
    template = environment.from_string(files(__name__).joinpath("page.html").read_text("utf-8"))
    return template.render(study=study, tables=tables, charts=Charts(study))
