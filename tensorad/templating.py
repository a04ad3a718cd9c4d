"""The files in templates/: Jinja2 skeletons to fill in, and C and Python that is copied or compiled as it is."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from tensorad.locks import delaying_forks

if TYPE_CHECKING:
    import jinja2

TEMPLATES = Path(import_module("tensorad.templates").__path__[0])


def template(name: str) -> str:
    return (TEMPLATES / name).read_text(encoding="utf-8")


def render(name: str, /, **values: object) -> str:
    return _skeleton(name).render(values)


@cache
@delaying_forks()
def _skeleton(name: str) -> jinja2.Template:
    import jinja2

    environment = jinja2.Environment(
        trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined
    )
    return environment.from_string(template(name))
