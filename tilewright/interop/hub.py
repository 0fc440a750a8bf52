"""Models on the Hugging Face Hub, named `hf://owner/repository[@revision]/file.onnx`."""

from __future__ import annotations

import glob
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from tilewright.base.errors import InputError, ModelError
from tilewright.compiler.frontend.foreign import refuse_by_name
from tilewright.compiler.frontend.load import external_files

_FORM = "hf://OWNER/REPOSITORY/FILE.onnx, or hf://OWNER/REPOSITORY@REVISION/FILE.onnx"


@dataclass(frozen=True)
class _Location:
    repository: str
    revision: str | None
    path: str
    kind: str

    def __str__(self) -> str:
        kind = "" if self.kind == "model" else f"{self.kind}s/"
        return f"hf://{kind}{self.repository}{f'@{self.revision}' if self.revision else ''}/{self.path}"


def download(name: str) -> Path:
    """The model's file in the Hub client's cache, with its external data beside it."""
    model = _parse(name)
    if not model.path:
        raise InputError(f"{name!r} does not name a file on the Hugging Face Hub", _FORM)
    refuse_by_name(Path(model.path), f"'{model}'")
    path = _fetch(model)
    # The cache has a folder for each commit. Asking for that commit keeps a push in between from mixing two models.
    commit = path.parents[model.path.count("/")].name
    for location in filter(_stays_inside, external_files(path)):  # Loading refuses the others.
        _fetch(replace(model, revision=commit, path=_normal(posixpath.dirname(model.path), location)))
    return path


def download_folder(name: str) -> Path:
    """A folder of a repository, or all of it, in the Hub client's cache."""
    folder = _parse(name)
    from huggingface_hub import snapshot_download  # noqa: PLC0415 - an extra

    files = posixpath.join(glob.escape(folder.path), "*")
    with _downloading(folder):
        root = snapshot_download(
            folder.repository, repo_type=folder.kind, revision=folder.revision, allow_patterns=files
        )
    if not (path := Path(root, folder.path)).is_dir():
        raise ModelError(
            f"cannot download '{folder}': the repository has no such folder", "look at its files on the Hub"
        )
    return path


def _parse(name: str) -> _Location:
    try:
        from huggingface_hub import errors, parse_hf_uri  # noqa: PLC0415 - an extra
    except ImportError:
        raise InputError(f"{name!r} needs a recent release of huggingface-hub", 'pip install ".[hub]"') from None
    try:
        uri = parse_hf_uri("hf://" + name.removeprefix("hf:").lstrip("/"))  # `pathlib` leaves only one slash.
    except errors.HfUriError as error:
        raise InputError(f"{name!r} is no valid name on the Hugging Face Hub: {error.msg}", _FORM) from None
    path = uri.path_in_repo
    if uri.is_bucket or (path and not _stays_inside(path)):
        raise InputError(f"{name!r} names nothing in a repository on the Hugging Face Hub", _FORM)
    return _Location(uri.id, uri.revision, path and _normal(path), uri.type)


def _normal(*parts: str) -> str:
    return posixpath.normpath(posixpath.join(*parts))


def _stays_inside(path: str) -> bool:
    return path.isprintable() and _normal(path).split("/")[0] not in ("", ".", "..")


def _fetch(file: _Location) -> Path:
    from huggingface_hub import hf_hub_download  # noqa: PLC0415 - an extra

    with _downloading(file):
        return Path(hf_hub_download(file.repository, file.path, repo_type=file.kind, revision=file.revision))


@contextmanager
def _downloading(location: _Location) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Those of its HTTP client pass through, and that differs between releases.
        cause, remedy = _explain(error)
        raise ModelError(f"cannot download '{location}': {cause}", remedy) from error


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
    return str(error).strip().partition("\n")[0] or type(error).__name__, ""
