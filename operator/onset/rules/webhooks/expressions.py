"""JMESPath over a call: checking an expression, and evaluating it at a limited cost."""

from collections.abc import Iterator
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError, JMESPathTypeError
from jmespath.functions import Functions
from jmespath.visitor import Options, TreeInterpreter

from onset.api import limits
from onset.rules.webhooks.values import as_text
from onset.text import did_you_mean, quoted

_ROOTS = ("body", "headers", "query")
# In these, each child reads what the one before it gave. In other nodes, all children read the same thing.
_CHAINS = ("subexpression", "index_expression", "pipe", "projection", "filter_projection", "value_projection")
# Only these can give more than they were given.
_GROWING = ("multi_select_list", "multi_select_dict", "literal")
_COPYING = ("flatten", "slice", "function_expression")
# These take a value from the call. An empty literal is meant, as in body.a || ''.
_READING = ("field", "index", "current", "identity", "projection", "filter_projection", "value_projection")
_DEEPEST = 100
_ITEMS_IN_A_STEP = 16
_CHARACTERS_IN_A_STEP = 64
_BITS_IN_A_STEP = 200

_Node = dict[str, Any]


class Unusable(Exception):
    """The expression has no value for this call. The message has nothing from the call."""


def mistake_in(expression: str) -> str | None:
    try:
        tree: Any = jmespath.compile(expression).parsed
    except (JMESPathError, RecursionError) as error:
        position = getattr(error, "lex_position", getattr(error, "lexer_position", None))
        where = "" if position is None else f" at character {position + 1}"
        advice = ' Put a name that has a hyphen in double quotes, as in headers."x-id"' if "-" in expression else ""
        return f"isn't valid JMESPath{where}.{advice}".rstrip(".")
    return next(_mistakes(tree, at_the_root=True, depth=0), None)


def _mistakes(node: _Node, *, at_the_root: bool, depth: int) -> Iterator[str]:
    kind, name = node["type"], node.get("value", "")
    children = [child for child in node["children"] if isinstance(child, dict)]
    if depth > _DEEPEST:
        yield f"is nested more than {_DEEPEST} deep"
    elif kind == "field" and at_the_root and name not in _ROOTS:
        advice = did_you_mean(name, _ROOTS) or ". Begin with body, headers or query, and put text in single quotes"
        yield f"a call has no {quoted(name)}{advice}"
    elif kind == "subexpression" and at_the_root and children[0].get("value") == "headers":
        header = children[1].get("value") if children[1]["type"] == "field" else ""
        if header and header != header.lower():
            yield f"the names of headers are in lower case, so write {quoted(header.lower())}"
    elif kind == "function_expression":
        yield from _function_mistakes(name, len(children))
    for position, child in enumerate(children):
        reads_the_root = at_the_root and kind != "expref" and not (kind in _CHAINS and position)
        yield from _mistakes(child, at_the_root=reads_the_root, depth=depth + 1)


def _function_mistakes(name: str, given: int) -> Iterator[str]:
    table: dict[str, Any] = Functions.FUNCTION_TABLE
    if name not in table:
        yield f"JMESPath has no function {quoted(name)}{did_you_mean(name, table)}"
    elif given < len(wanted := table[name]["signature"]) or (given > len(wanted) and not wanted[-1].get("variadic")):
        yield f"{name}() takes {len(wanted)} arguments, not {given}"


class Evaluator(TreeInterpreter):
    """The expressions that it evaluates share one budget, which also bounds the size of what they build.

    It is in a reference cycle, so it mustn't keep the call. Large bodies would pile up until a collection.
    """

    def __init__(self) -> None:
        super().__init__(Options(custom_functions=_Functions(self)))
        self._steps_left = limits.EXPRESSION_STEPS

    def value_of(self, expression: str, call: dict[str, Any]) -> Any:
        """Raises Unusable."""
        try:
            return self.visit(jmespath.compile(expression).parsed, call)
        except JMESPathTypeError as error:
            raise Unusable(f"{error.function_name}() was given a value of the wrong type") from None
        except (ArithmeticError, RecursionError, TypeError, ValueError):
            raise Unusable("its values can't be compared or converted") from None

    def visit(self, node: Any, value: Any) -> Any:
        self.spend(1)
        result = super().visit(node, value)
        if node["type"] in _GROWING:
            self._pay_for_all_of(result)
        elif node["type"] in _COPYING:
            self.spend(_steps_to_copy(result))
        return result

    def spend(self, steps: int) -> None:
        self._steps_left -= steps
        if self._steps_left < 0:
            raise Unusable(f"the expressions take more than {limits.EXPRESSION_STEPS:,} steps")

    def _pay_for_all_of(self, value: Any) -> None:
        """A list that has one large value twice is cheap to make, but not to compare or to write out."""
        pending = [value]
        while pending:
            if isinstance(each := pending.pop(), list | dict):
                self.spend(len(each))
                pending += [*each, *each.values()] if isinstance(each, dict) else each
            else:
                self.spend(_steps_to_copy(each))


class _Lacking(Exception):
    """A part of the id is missing."""


class IdEvaluator(Evaluator):
    """If any part of an id is missing or empty, the id is null. Or all calls without that part would be one.

    JMESPath drops or hides a null in many ways, so one ends the evaluation, up to the nearest fallback.
    """

    _in_a_condition = False

    def value_of(self, expression: str, call: dict[str, Any]) -> Any:
        try:
            return super().value_of(expression, call)
        except _Lacking:
            return None

    def visit(self, node: Any, value: Any) -> Any:
        if node["type"] == "condition":
            return self._condition(node["children"][0], value)
        result = super().visit(node, value)
        if not self._in_a_condition and (result is None or (node["type"] in _READING and result in ("", [], {}))):
            raise _Lacking
        return result

    def visit_filter_projection(self, node: Any, value: Any) -> Any:
        items, part, condition = node["children"]
        marked = {"type": "condition", "children": [condition]}
        return super().visit_filter_projection(node | {"children": [items, part, marked]}, value)

    def visit_and_expression(self, node: Any, value: Any) -> Any:
        condition, part = node["children"]
        if is_true(found := self._condition(condition, value)):
            return self.visit(part, value)
        return found if self._in_a_condition else None  # Or "false" would be the id of all such calls.

    def visit_or_expression(self, node: Any, value: Any) -> Any:
        first, fallback = node["children"]
        return found if is_true(found := self._or_null(first, value)) else self.visit(fallback, value)

    def visit_function_expression(self, node: Any, value: Any) -> Any:
        if node["value"] != "not_null":
            return super().visit_function_expression(node, value)
        choices = (self._or_null(child, value) for child in node["children"])
        return next((found for found in choices if found is not None), None)

    def visit_pipe(self, node: Any, value: Any) -> Any:
        """A later step may have the fallback, as in body.a | not_null(@, 'none')."""
        for child in node["children"]:
            value = self._or_null(child, value)
        return value

    visit_subexpression = visit_pipe

    def _or_null(self, node: _Node, value: Any) -> Any:
        try:
            return self.visit(node, value)
        except _Lacking:
            return None

    def _condition(self, node: _Node, value: Any) -> Any:
        """A condition only chooses the parts, so it may ask about what is missing."""
        before, self._in_a_condition = self._in_a_condition, True
        try:
            return self.visit(node, value)
        finally:
            self._in_a_condition = before


class _Functions(Functions):
    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator = evaluator

    def call_function(self, function_name: str, resolved_args: Any) -> Any:
        if function_name not in ("length", "type", "not_null"):
            self._evaluator.spend(sum(map(_steps_to_copy, resolved_args)))
        if function_name == "join" and isinstance(resolved_args[0], str) and isinstance(resolved_args[1], list):
            self._evaluator.spend(len(resolved_args[0]) * len(resolved_args[1]) // _CHARACTERS_IN_A_STEP)
        if function_name == "to_string":
            # The text "null" would hide that a value is missing, and make different ids equal.
            return None if resolved_args[0] is None else as_text(resolved_args[0])
        try:
            return super().call_function(function_name, resolved_args)
        except JMESPathTypeError as error:
            if error.current_value is None:
                return None  # As everywhere else in JMESPath, a field that is missing gives null.
            raise
        except TypeError:  # jmespath doesn't check the type of every argument.
            if None in resolved_args:
                return None
            raise


def _steps_to_copy(value: Any) -> int:
    if isinstance(value, str):
        return len(value) // _CHARACTERS_IN_A_STEP
    if isinstance(value, int):
        return value.bit_length() // _BITS_IN_A_STEP
    return len(value) // _ITEMS_IN_A_STEP if isinstance(value, list | dict) else 0


def is_true(value: Any) -> bool:
    """In JMESPath, 0 is true."""
    return not (value is None or value is False or value in ("", [], {}))
