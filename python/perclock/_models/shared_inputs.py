"""Reads a module's `forward`, to find the children that it calls on the same tensor."""

import ast
import functools
import inspect
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

_METADATA = ("shape", "size", "dtype", "device", "ndim", "dim")
_VIEWS = ("view", "reshape", "transpose", "permute", "unflatten", "to")
_SKIPPED = ast.IfExp, ast.BoolOp, ast.Lambda, ast.ListComp, ast.GeneratorExp, ast.DictComp


class Sharing(NamedTuple):
    children: tuple[str, ...]  # in the order of their calls
    may_stride: bool  # their outputs may be slices of one tensor


class _Call(NamedTuple):
    child: str
    node: ast.Call
    statement: int
    user: ast.AST


@functools.cache
def shared_inputs(kind: type) -> list[Sharing]:
    """Empty if the source cannot be read, as for a class that was typed at a prompt."""
    forward = getattr(kind, "forward", None)
    try:
        function = ast.parse(textwrap.dedent(inspect.getsource(forward))).body[0]  # type: ignore[arg-type]
    except (OSError, TypeError, SyntaxError):
        return []
    if not isinstance(function, ast.FunctionDef):
        return []
    uses = Counter(_child_of(node) for node in ast.walk(function))
    is_library = getattr(forward, "__module__", "").startswith("transformers.")
    found = []
    for block in _blocks(function.body):
        by_input = defaultdict(list)
        for index, statement in enumerate(block):
            for user, node in _sure_calls(statement):
                child, arguments = _child_of(node), node.args
                is_plain = len(arguments) == 1 and not node.keywords and uses[child] == 1
                if child and is_plain and isinstance(arguments[0], ast.Name):
                    by_input[arguments[0].id].append(_Call(child, node, index, user))
        for name, calls in by_input.items():
            for run in _unbroken_runs(name, calls, block, is_library):
                may_stride = is_library and all(_takes_strides(x, block[x.statement]) for x in run)
                found.append(Sharing(tuple(each.child for each in run), may_stride))
    return [each for each in found if len(each.children) > 1]


def _child_of(node: ast.AST) -> str | None:
    """NAME, if this is `self.NAME(...)`."""
    match node:
        case ast.Call(func=ast.Attribute(value=ast.Name(id="self"), attr=name)):
            return name
    return None


def _blocks(body: list[ast.stmt]) -> Iterator[list[ast.stmt]]:
    """The lists of statements that run at most once."""
    yield body
    for statement in body:
        if isinstance(statement, ast.If | ast.With):
            yield from _blocks(statement.body)
            yield from _blocks(getattr(statement, "orelse", []))


def _sure_calls(node: ast.AST) -> Iterator[tuple[ast.AST, ast.Call]]:
    """Those that run whenever the statement does, in that order, each with what uses its value."""
    if isinstance(node, _SKIPPED) or hasattr(node, "body"):
        return
    for child in ast.iter_child_nodes(node):
        yield from _sure_calls(child)
        if isinstance(child, ast.Call):
            yield node, child


def _unbroken_runs(
    name: str, calls: list[_Call], block: list[ast.stmt], is_library: bool
) -> list[list[_Call]]:
    runs = [[calls[0]]]
    for call in calls[1:]:
        if _stays_the_same(name, runs[-1][-1], call, block, is_library):
            runs[-1].append(call)
        else:
            runs.append([call])
    return runs


def _stays_the_same(
    name: str, first: _Call, second: _Call, block: list[ast.stmt], is_library: bool
) -> bool:
    """Whether nothing between two calls can assign to the variable, or write to its tensor.

    A write could go through an alias, so only plain assignments may lie there, and no `mul_`.
    Outside transformers, any function that is given a variable may write to it.
    """
    start = first.node.end_lineno or 0, first.node.end_col_offset or 0
    stop = second.node.lineno, second.node.col_offset
    calls = []
    for index in range(first.statement, second.statement + 1):
        nodes = list(ast.walk(block[index]))
        if index < second.statement and not _only_assigns(block[index]):
            return False
        harmless = [x.value for x in nodes if isinstance(x, ast.Attribute) and x.attr in _METADATA]
        for node in nodes:
            if isinstance(node, ast.Call) and start < (node.end_lineno, node.end_col_offset) < stop:
                calls.append(node)
            if not isinstance(node, ast.Name) or node.id != name or node in harmless:
                continue
            is_assigned = isinstance(node.ctx, ast.Store) and index < second.statement
            if is_assigned or start <= (node.lineno, node.col_offset) < stop:
                return False
    return not any(_writes(x) or (not is_library and _is_given_a_variable(x)) for x in calls)


def _only_assigns(statement: ast.stmt) -> bool:
    stores = (x for x in ast.walk(statement) if isinstance(getattr(x, "ctx", None), ast.Store))
    return isinstance(statement, ast.Assign) and all(
        isinstance(x, ast.Name | ast.Tuple) for x in stores
    )


def _is_given_a_variable(node: ast.Call) -> bool:
    if isinstance(node.func, ast.Attribute) and node.func.attr in _VIEWS and not _child_of(node):
        return False
    given = *node.args, *(each.value for each in node.keywords)
    parts = (part for each in given if not _is_childs_result(each) for part in ast.walk(each))
    return any(isinstance(part, ast.Name) for part in parts)


def _is_childs_result(node: ast.AST) -> bool:
    """Or a view of one."""
    match node:
        case ast.Call(func=ast.Attribute(value=owner, attr=method)) if not _child_of(node):
            return method in _VIEWS and _is_childs_result(owner)
    return _child_of(node) is not None


def _writes(node: ast.Call) -> bool:
    """To a tensor that has a name. The fresh result of a call is nobody's input."""
    match node:
        case ast.Call(keywords=given) if any(each.arg in ("out", "inplace") for each in given):
            return True
        case ast.Call(func=ast.Attribute(value=owner, attr=method)):
            return method.endswith("_") and not _child_of(owner)
    return False


def _takes_strides(call: _Call, statement: ast.stmt) -> bool:
    """Arithmetic and activations do, and the `view` with which transformers splits off heads."""
    splits_heads = f"{ast.unparse(call.node)}.view(hidden_shape)" in ast.unparse(statement)
    return splits_heads or isinstance(call.user, ast.BinOp) or _child_of(call.user) == "act_fn"
