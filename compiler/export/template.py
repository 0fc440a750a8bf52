"""The fixed parts of an export, which are files in `templates/` with `$names` for what differs between models."""

from pathlib import Path
from string import Template

_FOLDER = Path(__file__).parent / "templates"


def fill(file: str, /, **values: object) -> str:
    return Template((_FOLDER / file).read_text()).substitute(values)
