"""The values that a Run's Job gets."""

from collections.abc import Collection, Iterator, Mapping

from onset.api import limits
from onset.api.pipeline import Parameter, PipelineSpec
from onset.api.run import RunSpec
from onset.text import did_you_mean, listed, quoted

TRIGGER_FILE = "triggerfile"


class Mistake(str):
    """An error message that also names the parameter that it is about."""

    parameter: str | None

    def __new__(cls, sentence: str, parameter: str | None = None) -> "Mistake":
        mistake = super().__new__(cls, sentence)
        mistake.parameter = parameter
        return mistake


def values_for(pipeline: PipelineSpec, given: Mapping[str, str]) -> dict[str, str]:
    defaults = {param.name: param.default for param in pipeline.parameters if param.default is not None}
    return defaults | dict(given)


def mistakes(
    pipeline: PipelineSpec, given: Mapping[str, str], supplied: Collection[str] = (), *, one_file: bool = False
) -> list[Mistake]:
    """Why `given` isn't valid as a Run's parameters. `supplied` names the parameters whose values come later.

    A Run for `one_file` gets triggerfile, whether or not that is declared.
    """
    declared = {parameter.name: parameter for parameter in pipeline.parameters}
    found = [
        Mistake(f"the Pipeline declares no parameter {quoted(name)}{did_you_mean(name, declared)}", name)
        for name in (*given, *supplied)
        if name not in declared
    ]
    for name, parameter in declared.items():
        if name in given:
            found += (Mistake(sentence, name) for sentence in value_mistakes(parameter, given[name]))
        elif parameter.default is None and name not in supplied and not (one_file and name == TRIGGER_FILE):
            found.append(Mistake(f"the required parameter {name!r} has no value", name))
    if excess := excess_of(values_for(pipeline, given)):
        found.append(Mistake(f"the parameters {excess}"))
    return found


def run_mistakes(pipeline: PipelineSpec, run: RunSpec) -> list[Mistake]:
    return mistakes(pipeline, run.parameters, one_file=run.event.single_file is not None)


def excess_of(values: Mapping[str, str]) -> str | None:
    if (size := sum(len(value.encode(errors="replace")) for value in values.values())) > limits.ALL_VALUES_BYTES:
        return f"take {size} bytes together, over the limit of {limits.ALL_VALUES_BYTES}"
    return None


def value_mistakes(parameter: Parameter, value: str) -> Iterator[str]:
    if unfit := unfit_for_environment(value):
        yield f"the value of {parameter.name!r} {unfit}"
    elif parameter.enum and value not in parameter.enum:
        allowed = listed(map(quoted, parameter.enum), "or")
        yield f"{parameter.name!r} must be {allowed}, not {quoted(value)}{did_you_mean(value, parameter.enum)}"


def unfit_for_environment(value: str) -> str | None:
    if "\0" in value:
        return "holds a NUL, which an environment variable can't contain"
    if (size := len(value.encode(errors="replace"))) > limits.VALUE_BYTES:
        return f"is {size} bytes long, over the limit of {limits.VALUE_BYTES}"
    return None
