"""`InferenceSession`."""

from __future__ import annotations

import copy
import functools
import inspect
import os
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilewright import api
from tilewright.base.errors import InputError, TilewrightError
from tilewright.compiler.frontend.load import OnnxModel
from tilewright.compiler.frontend.metadata import Description, Metadata, ValueInfo
from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.runtime.inputs import require_known
from tilewright.compiler.runtime.outputs import in_order
from tilewright.compiler.runtime.stopping import stopped_by
from tilewright.interop import sources
from tilewright.session.binding import IOBinding, OrtValue
from tilewright.session.errors import TerminatedError, translated
from tilewright.session.loading import describe_export, describe_model, load_with
from tilewright.session.options import CPU, SessionOptions

if TYPE_CHECKING:
    from tilewright.compiler.runtime.exported.model import ExportedModel
    from tilewright.inspect.explanation import Stage
    from tilewright.session.capture import Capture

# What only some sessions need is imported where it is used, which keeps a start short.
# ruff: noqa: PLC0415

KEYWORDS = inspect.signature(api.compile).parameters.keys() - {"model"}
DEFAULTS: dict[str, Any] = {}  # For those keywords, from `install`.
_IDLE_KEYWORDS = ("disabled_optimizers", "enable_fallback", "read_config_from_model")
_WRITING_OPTIONS = ("enable_profiling", "optimized_model_filepath")  # Whoever sets one waits for a file.

_Provider = str | tuple[str, Mapping[str, Any]]


class InferenceSession:
    """A compiled model, or an export. Further keywords are those of `tilewright.compile`, such as `db` and `shapes`."""

    def __init__(
        self,
        path_or_bytes: sources.Source,
        sess_options: Any = None,
        providers: Sequence[_Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **keywords: Any,
    ) -> None:
        # Libraries read these four, by ONNX Runtime's private names.
        self._sess_options = SessionOptions() if sess_options is None else sess_options
        self._providers, self._provider_options = self.get_providers(), self.get_provider_options()
        self._model_path: str | None = None

        self._model: api.Model | ExportedModel
        self._part: api.Model | None = None  # Of the outputs that the first call asked for, while no call wants more.
        self._compile_part: Callable[[Sequence[str]], api.Model] | None = None
        self._capture: Capture | None = None
        try:
            _check_options(self._sess_options)
            _check_providers(providers)
            keywords = _for_compile(keywords)
            source, keywords["inputs"] = sources.resolve(path_or_bytes, keywords.get("inputs"), keywords.get("shapes"))
            if isinstance(source, Path):
                self._model_path = str(source)
            if isinstance(source, Path) and os.path.isfile(source / "export.json"):
                self._open_export(source, keywords)
            else:
                self._compile(source, keywords)
        except TilewrightError as error:
            raise translated(error) from None
        self._output_names = dict.fromkeys(self._listed_outputs)

    def _compile(self, source: Any, keywords: dict[str, Any]) -> None:
        threads = self._sess_options.intra_op_num_threads
        keywords = DEFAULTS | ({"threads": threads} if threads > 0 else {}) | keywords
        model = load_with(source, self._sess_options)
        self._model = api.compile(model, **keywords)
        is_for_whole = keywords.get("max_error") or keywords.get("schedule") or keywords.get("records") == "require"
        if not self._model.variants and not is_for_whole:
            self._compile_part = functools.partial(_compile_part, model, keywords)
        self._describe: Callable[[], Description] = functools.partial(describe_model, model)
        self._listed_outputs = model.listed_outputs
        self._overridable = {port.name for port in model.inputs if port.has_default}
        if root := os.environ.get("TILEWRIGHT_CAPTURE"):
            from tilewright.session.capture import Capture

            self._capture = Capture(root, model, source, keywords.get("threads"))

    def _open_export(self, folder: Path, keywords: dict[str, Any]) -> None:
        from tilewright.compiler.runtime import exported
        from tilewright.compiler.runtime.exported.manifest import Manifest

        if self._sess_options._initializers or any(value is not None for value in keywords.values()):
            raise InputError("an export is compiled already, and takes no keywords or initializers", "export it anew")
        self._model, manifest = exported.load(folder), Manifest.read(folder)
        self._describe = functools.partial(describe_export, manifest)
        self._listed_outputs = tuple(output.name for output in manifest.outputs)
        self._overridable = set()

    def run(
        self, output_names: Iterable[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        """The named outputs as new arrays, or all of them in the model's order if none is named."""
        return self._run(output_names, input_feed, run_options, None)

    def run_with_ort_values(
        self, output_names: Iterable[str] | None, input_dict_ort_values: Mapping[str, Any], run_options: Any = None
    ) -> list[OrtValue]:
        return [OrtValue(output) for output in self.run(output_names, input_dict_ort_values, run_options)]

    def run_async(
        self,
        output_names: Iterable[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        """Another thread runs the model, and calls `callback(outputs, user_data, error)`. No error is ""."""
        feed = dict(input_feed)

        def work() -> None:
            try:
                outputs, error = self.run(output_names, feed, run_options), ""
            except Exception as raised:  # The caller waits for the callback, whatever goes wrong.
                outputs, error = [], str(raised) or repr(raised)
            callback(outputs, user_data, error)

        threading.Thread(target=work, name="tilewright-run").start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        if not iobinding.outputs:
            raise translated(InputError("no output is bound", "binding.bind_output(name)"))
        out = {name: array for name, array in iobinding.outputs.items() if array is not None}
        iobinding.results = self._run(list(iobinding.outputs), iobinding.inputs, run_options, out or None)

    def _run(
        self, asked: Iterable[str] | None, feed: Mapping[str, Any], run_options: Any, out: dict[str, Array] | None
    ) -> list[Any]:
        try:
            names = self._listed_outputs if asked is None else self._names(asked)
            model = self._model_for(names)
            if run_options is None:
                outputs = model.run(feed, out)
            else:
                _stop_if_terminated(run_options)
                with stopped_by(functools.partial(_stop_if_terminated, run_options)):
                    outputs = model.run(feed, out)
        except TilewrightError as error:
            raise translated(error) from None
        if self._capture is not None:
            self._capture.offer(feed)
        return in_order(outputs, names)

    def _model_for(self, names: Sequence[str]) -> api.Model | ExportedModel:
        if (compile_part := self._compile_part) is not None:
            self._compile_part = None
            if set(names) != self._output_names.keys():
                self._part = compile_part(names)
        if (part := self._part) is not None and set(names).issubset(part.model.listed_outputs):
            return part
        self._part = None
        return self._model

    def _names(self, asked: Iterable[str]) -> Sequence[str]:
        if isinstance(asked, str | Mapping):
            given = type(asked).__name__
            raise InputError(f"`output_names` must be a list or None, not a {given}", "session.run(None, inputs)")
        names = list(asked)
        require_known(names, self._output_names, "output")
        return names or self._listed_outputs

    @property
    def is_tuned(self) -> bool:
        """Whether records have chosen any of the code so far. A model with free sizes has none before its first run."""
        if not isinstance(self._model, api.Model):
            return self._description.metadata.description.startswith("Records from")
        from tilewright.inspect.explanation import entries_of

        return any(entry.pick.status != "default" for entry in entries_of(self._part or self._model))

    def explain(self, stage: Stage = "summary", *, kernel: int | None = None) -> str:
        """As `Model.explain`. An export only knows whose records it was built with."""
        if isinstance(self._model, api.Model):
            return (self._part or self._model).explain(stage, kernel=kernel)
        if stage != "summary" or kernel is not None:
            raise InputError("an export holds machine code only", "explain the model that it was made from")
        return self._description.metadata.description

    def get_inputs(self) -> list[ValueInfo]:
        """Those without an initializer."""
        return [_fresh(each) for each in self._description.inputs.values() if each.name not in self._overridable]

    def get_overridable_initializers(self) -> list[ValueInfo]:
        return [_fresh(each) for each in self._description.inputs.values() if each.name in self._overridable]

    def get_outputs(self) -> list[ValueInfo]:
        return [_fresh(self._description.outputs[name]) for name in self._listed_outputs]

    def get_modelmeta(self) -> Metadata:
        return copy.deepcopy(self._description.metadata)

    def get_session_options(self) -> Any:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return [CPU]

    def get_provider_options(self) -> dict[str, dict[str, Any]]:
        return {CPU: {}}

    def set_providers(
        self, providers: Sequence[_Provider] | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        _check_providers(providers)

    def disable_fallback(self) -> None:
        """There is no other provider to fall back to."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        """No file, as where profiling is off."""
        return ""

    @functools.cached_property
    def _description(self) -> Description:
        return self._describe()


def _compile_part(model: OnnxModel, keywords: Mapping[str, Any], names: Sequence[str]) -> api.Model:
    from tilewright.compiler.frontend.derived import with_outputs

    return api.compile(with_outputs(model, names), **keywords)


def _fresh(value: ValueInfo) -> ValueInfo:
    """Callers fill in the free dimensions of the shapes that they get."""
    return ValueInfo(value.name, value.type, list(value.shape))


def _stop_if_terminated(run_options: Any) -> None:
    if getattr(run_options, "terminate", False):
        raise TerminatedError("Exiting due to terminate flag being set to true.")  # Callers look for these words.


def _for_compile(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """ONNX Runtime passes over keywords that it does not know, so working code has some."""
    for name in sorted(keywords.keys() - KEYWORDS - set(_IDLE_KEYWORDS)):
        warnings.warn(f"Tilewright has no keyword {name!r}, and ignores it", stacklevel=3)
    return {name: value for name, value in keywords.items() if name in KEYWORDS}


def _check_options(options: Any) -> None:
    if type(options).__module__.startswith("onnxruntime"):
        raise InputError(
            "ONNX Runtime's own SessionOptions may hold weights that cannot be read from it",
            "tilewright.session.SessionOptions(), which takes the same settings",
        )
    if not isinstance(options, SessionOptions):
        raise InputError(f"`sess_options` must be a SessionOptions, not a {type(options).__name__}")
    for name in _WRITING_OPTIONS:
        if getattr(options, name, None):
            warnings.warn(f"Tilewright ignores the option {name}, and writes no file for it", stacklevel=3)


def _check_providers(providers: Sequence[_Provider] | None) -> None:
    """ONNX Runtime too warns of those that it lacks, and then takes the CPU."""
    listed = [providers] if isinstance(providers, str) else providers or ()
    for name in [provider[0] if isinstance(provider, tuple | list) else provider for provider in listed]:
        if name != CPU:
            warnings.warn(f"Tilewright has no provider {name!r}, and runs the model on the CPU", stacklevel=3)
