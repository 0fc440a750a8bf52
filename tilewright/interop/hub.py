"""Models on the Hugging Face Hub, named `hf://owner/repository[@revision]/file.onnx`."""

from __future__ import annotations

import os
import posixpath
import re
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

from tilewright.base.errors import InputError, ModelError
from tilewright.compiler.frontend.foreign import refuse_by_name
from tilewright.compiler.frontend.load import external_files

# One slash is enough, since `pathlib` leaves no more.
_NAME = re.compile(r"hf://?(?P<repository>[^/@]+/[^/@]+)(?:@(?P<revision>refs/pr/\d+|[^/]+))?/(?P<file>.+)")
_FORM = "hf://OWNER/REPOSITORY/FILE.onnx, or hf://OWNER/REPOSITORY@REVISION/FILE.onnx"


@dataclass(frozen=True)
class _File:
    repository: str
    revision: str | None
    path: str

    def __str__(self) -> str:
        return f"hf://{self.repository}{f'@{self.revision}' if self.revision else ''}/{self.path}"


def is_remote(name: object) -> bool:
    return isinstance(name, str | os.PathLike) and os.fsdecode(name).startswith("hf:/")


def download(name: str) -> Path:
    """The model's file in the Hub client's cache, with its external data beside it."""
    parts = _NAME.fullmatch(name)
    if parts is None or not _stays_inside(parts["file"]):
        raise InputError(f"{name!r} does not name a file on the Hugging Face Hub", _FORM)
    model = _File(parts["repository"], parts["revision"] and unquote(parts["revision"]), _normal(parts["file"]))
    refuse_by_name(Path(model.path), f"'{model}'")
    path = _fetch(model)
    # The cache has a folder for each commit. Asking for that commit keeps a push in between from mixing two models.
    commit = path.parents[model.path.count("/")].name
    for location in filter(_stays_inside, external_files(path)):  # Loading refuses the others.
        _fetch(replace(model, revision=commit, path=_normal(posixpath.dirname(model.path), location)))
    return path


def _normal(*parts: str) -> str:
    return posixpath.normpath(posixpath.join(*parts))


def _stays_inside(path: str) -> bool:
    return path.isprintable() and _normal(path).split("/")[0] not in ("", ".", "..")


def _fetch(file: _File) -> Path:
    try:
        import huggingface_hub  # noqa: PLC0415 - an extra
    except ImportError:
        raise InputError(f"'{file}' needs the package huggingface-hub", 'pip install ".[hub]"') from None
    try:
        return Path(huggingface_hub.hf_hub_download(file.repository, file.path, revision=file.revision))
    except Exception as error:  # Those of its HTTP client pass through, and that differs between releases.
        cause, remedy = _explain(error)
        raise ModelError(f"cannot download '{file}': {cause}", remedy) from error


def _explain(error: Exception) -> tuple[str, str]:
    from huggingface_hub import errors  # noqa: PLC0415

    log_in = "`hf auth login`, or a token in $HF_TOKEN"
    match error:
        case errors.GatedRepoError():
            return "the repository is gated", f"accept its terms on the Hub, and then {log_in}"
        case errors.RepositoryNotFoundError():
            return "the repository does not exist, or is private", f"check its name; for a private one, {log_in}"
        case errors.RevisionNotFoundError():
            return "the repository has no such revision", "a branch, a tag or a commit"
        case errors.LocalEntryNotFoundError():
            return "it is not cached, and the Hub is out of reach or refuses", "check the network and $HF_HUB_OFFLINE"
        case errors.EntryNotFoundError():
            return "the repository has no such file", "look at its files on the Hub: many keep models under onnx/"
        case errors.HFValidationError():
            return "that is no valid name of a repository", _FORM
    return str(error).strip().partition("\n")[0] or type(error).__name__, ""
