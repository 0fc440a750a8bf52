"""pyproject.toml lists packages and dependencies by hand, and an editable install hides what is missing."""

import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def test_every_folder_of_source_is_a_listed_package():
    setuptools = PROJECT["tool"]["setuptools"]
    found = {
        ".".join([package, *file.parent.relative_to(ROOT / folder).parts])
        for package, folder in setuptools["package-dir"].items()
        for file in (ROOT / folder).rglob("*")
        if file.suffix in (".py", ".toml")
    }
    assert found == set(setuptools["packages"])


def test_every_dependency_is_locked():
    def names(requirements):
        return {re.match(r"[\w.-]+", line)[0].lower().replace("_", "-").removesuffix("-cpu") for line in requirements}

    wanted = PROJECT["project"]["dependencies"] + PROJECT["project"]["optional-dependencies"]["dev"]
    locked = [line for line in (ROOT / "requirements.lock").read_text().splitlines() if not line.startswith("#")]
    assert all(re.fullmatch(r"[\w.-]+==[\w.]+", line) for line in locked)
    assert names(wanted) <= names(locked)
