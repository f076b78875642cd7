"""Gives a script top-level `return` and its seven names, while it stays module-level code.

Wrapping it in a function would be shorter, but would change `locals()`, `import *`, `%time x = …`,
annotations and much else that works in a cell.
"""

import ast
from collections.abc import Callable, Iterable, Iterator
from typing import Any

GIVEN = frozenset({"agent", "parallel", "pipeline", "phase", "log", "args", "wf"})
# Not identifiers, so that they cannot collide with a user's variable.
RETURNED, DISPLAYED = "<returned>", "<displayed>"

_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


def rewrite(module: ast.Module, display_last: bool) -> tuple[ast.Module, frozenset[str]]:
    """Rewrites a script's syntax tree. Also gives the `GIVEN` names that it assigns, which are left as they are."""
    futures = [each for each in module.body if isinstance(each, ast.ImportFrom) and each.module == "__future__"]
    body = [each for each in module.body if each not in futures]
    assigned = GIVEN & frozenset(bound_names(body))
    script = _GivenNames(_given, GIVEN - assigned).visit(_Returns().visit(ast.Module(body, [])))
    if display_last and script.body and isinstance(last := script.body[-1], ast.Expr):
        script.body[-1] = _assign(DISPLAYED, last.value, last)
    once = ast.While(ast.Constant(True), [*script.body, ast.Break()], [])
    return ast.fix_missing_locations(ast.Module([*futures, once], [])), assigned


def _assign(name: str, value: ast.expr, source: ast.stmt) -> ast.stmt:
    return ast.copy_location(ast.Assign([ast.Name(name, ast.Store())], value), source)


class _Returns(ast.NodeTransformer):
    """Turns a top-level `return` into a `break` out of every loop, which treats `with` and `finally` the same."""

    def __init__(self) -> None:
        self._loops = 0
        self._returns = 0

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, _Function | ast.ClassDef | ast.expr):
            return node
        if isinstance(node, ast.For | ast.AsyncFor | ast.While):
            return self._loop(node)
        if isinstance(node, ast.Break | ast.Continue) and not self._loops:
            raise SyntaxError(f"'{type(node).__name__.lower()}' outside loop", (None, node.lineno, None, None))
        return super().visit(node)

    def visit_Global(self, node: ast.Global) -> ast.stmt:
        return ast.copy_location(ast.Pass(), node)  # means nothing here, but Python would check its position

    def visit_Return(self, node: ast.Return) -> list[ast.stmt]:
        self._returns += 1
        boxed = ast.Tuple([node.value or ast.Constant(None)], ast.Load())
        return [_assign(RETURNED, boxed, node), ast.copy_location(ast.Break(), node)]

    def _loop(self, loop: ast.For | ast.AsyncFor | ast.While) -> list[ast.stmt]:
        before = self._returns
        self._loops += 1
        loop.body = self._block(loop.body)
        self._loops -= 1
        returns = self._returns > before
        loop.orelse = self._block(loop.orelse)
        leave = ast.copy_location(ast.If(ast.Name(RETURNED, ast.Load()), [ast.Break()], []), loop)
        return [loop, leave] if returns else [loop]

    def _block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        block = ast.Module(statements, [])
        self.generic_visit(block)
        return block.body


class Globals(ast.NodeTransformer):
    """Hands `read` each use of a `visible` name that means a global, and puts what it gives in its place."""

    def __init__(
        self, read: Callable[[ast.Name], ast.expr], visible: frozenset[str], inherited: frozenset[str] | None = None
    ) -> None:
        self._read, self._visible = read, visible
        self._inherited = visible if inherited is None else inherited  # a class body hides nothing from its methods

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, _Function | ast.ClassDef):
            return self._definition(node)
        if isinstance(node, _Comprehension):
            first = node.generators[0]
            outermost, first.iter = self.visit(first.iter), ast.Constant(None)
            hidden = frozenset(bound_names(each.target for each in node.generators))
            type(self)(self._read, self._inherited - hidden).generic_visit(node)
            first.iter = outermost
            return node
        return super().visit(node)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self._read(node) if node.id in self._visible and isinstance(node.ctx, ast.Load) else node

    def _definition(self, node: Any) -> Any:
        body, node.body = node.body, []
        self.generic_visit(node)  # decorators, defaults and annotations belong to the scope around it
        statements = body if isinstance(body, list) else [body]
        hidden = set(bound_names(statements))
        if isinstance(node, ast.ClassDef):
            inner = type(self)(self._read, self._inherited - hidden, self._inherited)
        else:
            hidden |= {each.arg for each in ast.iter_child_nodes(node.args) if isinstance(each, ast.arg)}
            inner = type(self)(self._read, self._inherited - hidden)
        node.body = [inner.visit(each) for each in body] if isinstance(body, list) else inner.visit(body)
        return node


class _GivenNames(Globals):
    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        match node.value:
            case ast.Call(func=ast.Name(id="agent" | "parallel" | "pipeline" as name)) if name in self._visible:
                raise SyntaxError(f"{name}() does nothing without `await` before it", (None, node.lineno, None, None))
        return self.generic_visit(node)


def _given(node: ast.Name) -> ast.expr:
    """Builds the expression that replaces a given name: `agent` becomes the package's `agent`."""
    given: ast.expr = ast.Call(ast.Name("__import__", ast.Load()), [ast.Constant("workflow_magics")], [])
    return ast.copy_location(given if node.id == "wf" else ast.Attribute(given, node.id, ast.Load()), node)


def bound_names(nodes: Iterable[ast.AST]) -> Iterator[str]:
    """Yields the names that these nodes bind in their own scope."""
    for node in nodes:
        match node:
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
                yield name
                continue
            case ast.Lambda():
                continue
            case ast.comprehension():
                yield from bound_names(node.ifs)
                continue
            case ast.Name(ctx=ast.Store() | ast.Del()):
                yield node.id
            case ast.alias():
                yield node.asname or node.name.partition(".")[0]
            case ast.ExceptHandler(name=str(name)) | ast.MatchAs(name=str(name)) | ast.MatchStar(name=str(name)):
                yield name
            case ast.MatchMapping(rest=str(name)):
                yield name
        yield from bound_names(ast.iter_child_nodes(node))
