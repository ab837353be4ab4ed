"""What a Python file's text tells without running it."""

import ast
import hashlib
from typing import Any


def digests(source: bytes) -> list[str]:
    """Digests of the code, without its comments and any `get_config`.

    The first is of the file as it is. The second is what that was before the user put a
    `__main__` guard around the script's training.
    """
    statements = ast.parse(source).body
    unguarded = [inner for one in statements for inner in (_guarded_body(one) or [one])]
    return [_digest(statements), _digest(unguarded)]


def training_line(source: bytes) -> int | None:
    """The line at which merely importing this file would call `jaxmarl.train`, if there is one."""
    module = ast.parse(source)
    trainers = set()  # what a call may name
    for node in ast.walk(module):
        if isinstance(node, ast.Import):
            packages = (one.asname or one.name.partition(".")[0] for one in node.names)
            ours = (one.name.partition(".")[0] == "jaxmarl" for one in node.names)
            trainers |= {f"{name}.train" for name, own in zip(packages, ours, strict=True) if own}
        elif isinstance(node, ast.ImportFrom) and node.module == "jaxmarl":
            trainers |= {one.asname or "train" for one in node.names if one.name in ("train", "*")}
    functions = [one for one in module.body if isinstance(one, ast.FunctionDef)]
    while callers := {one.name for one in functions if _calls(one, trainers)} - trainers:
        trainers |= callers
    for statement in module.body:
        defines = isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
        if not defines and not _guarded_body(statement) and _calls(statement, trainers):
            return statement.lineno
    return None


def _calls(code: ast.AST, names: set[str]) -> bool:
    calls = (node for node in ast.walk(code) if isinstance(node, ast.Call))
    return any(ast.unparse(call.func) in names for call in calls)


def _guarded_body(statement: ast.stmt) -> list[ast.stmt]:
    """The statements under `if __name__ == "__main__":`, or none if this is something else."""
    is_guard = isinstance(statement, ast.If) and "__name__" in ast.unparse(statement.test)
    return statement.body if is_guard else []  # type: ignore[attr-defined]


def _digest(statements: list[ast.stmt]) -> str:
    code = [_outline(one) for one in statements if getattr(one, "name", "") != "get_config"]
    return hashlib.sha256(repr(code).encode()).hexdigest()


def _outline(node: Any) -> Any:
    """A syntax tree without its empty fields, which differ between versions of Python."""
    if not isinstance(node, ast.AST):
        return [_outline(one) for one in node] if isinstance(node, list) else node
    fields = ((name, value) for name, value in ast.iter_fields(node) if value not in (None, []))
    return type(node).__name__, [(name, _outline(value)) for name, value in fields]
