"""Walks a parsed expression. Only what has an entry here is allowed, so nothing can look beyond its row."""

import logging
import operator
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import reduce

import polars as pl
import sqlglot
from sqlglot import exp

from tickgate.contract.refusal import nearest
from tickgate.contract.sql import functions, values
from tickgate.contract.sql.values import Misfit, Value, need

MAX_LENGTH = 20_000
MAX_PLAN_BYTES = 500_000

logging.getLogger("sqlglot").setLevel(logging.ERROR)

_COMPARISONS: dict[type, values.Binary] = {
    exp.EQ: operator.eq,
    exp.NEQ: operator.ne,
    exp.GT: operator.gt,
    exp.GTE: operator.ge,
    exp.LT: operator.lt,
    exp.LTE: operator.le,
    exp.NullSafeEQ: pl.Expr.eq_missing,
    exp.NullSafeNEQ: pl.Expr.ne_missing,
}
_ORDERINGS = (exp.GT, exp.GTE, exp.LT, exp.LTE, exp.Between, exp.Least, exp.Greatest)
_ABSORBING = (exp.Coalesce, exp.Is, exp.NullSafeEQ, exp.NullSafeNEQ, exp.Case, exp.If)
"""These may have a value though an input has none."""
_SECONDS = {"day": "86400", "hour": "3600", "minute": "60", "second": "1"}
_SECONDS |= {"millisecond": "1e-3", "microsecond": "1e-6", "nanosecond": "1e-9"}


def no_value(name: str, dtype: pl.DataType) -> pl.Expr:
    """NaN counts as no value, since it is the `finite` rule's to report."""
    return (pl.col(name).fill_nan(None) if dtype.is_float() else pl.col(name)).is_null()


class Compiler:
    """Compiles one expression. `reads` then has the columns that it names."""

    def __init__(self, columns: Mapping[str, pl.DataType]) -> None:
        self._columns = columns
        self.reads: list[str] = []
        self.spelled: list[str] = []
        """Those that it puts in order letter by letter."""
        self._lacks: list[pl.Expr] = []

    def compile(self, sql: str) -> Value:
        if sql in self._columns:  # even a field that is called `select`
            return self._column(sql)
        if len(sql) > MAX_LENGTH:
            raise Misfit(f"an expression may have at most {MAX_LENGTH:,} characters")
        if "--" in re.sub(r"""'[^']*'|"[^"]*\"""", "", sql):
            raise Misfit(
                "YAML may join lines, and `--` would then hide the rest: write a comment as /* ... */"
            )
        try:
            return self._value(sqlglot.parse_one(sql, read="postgres"))
        except sqlglot.errors.SqlglotError as error:
            spots = getattr(error, "errors", None)
            near = f" near '{spots[0]['highlight']}'" if spots and spots[0].get("highlight") else ""
            raise Misfit(
                f"'{sql[:200]}' is not a SQL expression: it goes wrong{near or ' at its end'}"
            ) from None
        except RecursionError:
            raise Misfit("the expression is nested too deeply") from None

    def lacks_input(self, start: int = 0) -> pl.Expr:
        """Whether an input, from the `start`th on, has no value, and the expression does not make up for it."""
        return pl.any_horizontal(self._lacks[start:] or [pl.lit(False)])

    def _value(self, node: exp.Expr) -> Value:
        build, start, inputs = self._builder(node), len(self.reads), len(self._lacks)
        try:
            value = build()
        except _Placed:
            raise
        except Misfit as error:
            raise _Placed(f"{node.sql('postgres')[:200]}: {error}") from None
        if len(value.expr.meta.serialize()) > MAX_PLAN_BYTES:
            raise _Placed("the expression is too involved: split it into several rules")
        if value.kind == "text" and isinstance(node.parent, _ORDERINGS):
            self.spelled += self.reads[start:]
        if isinstance(node, _ABSORBING):
            self._lacks[inputs:] = [value.expr.is_null() & self.lacks_input(inputs)]
        return value

    def _builder(self, node: exp.Expr) -> Callable[[], Value]:
        if test := _COMPARISONS.get(type(node)):
            return lambda: values.compare(test, self._value(node.this), self._value(node.expression))
        if function := functions.TABLE.get(type(node)):
            return lambda: function(node, self._value)
        if method := getattr(self, f"_on_{node.key}", None):
            return lambda: method(node)
        shown = node.sql("postgres")[:200]
        if isinstance(node, exp.AggFunc | exp.Window | exp.Query | exp.Exists):
            raise _Placed(f"{shown} looks beyond its row: use a stream or window rule for that")
        if re.match("current|rand|uuid|localtime", node.key):
            raise _Placed(f"{shown} reads the clock or chance, and a verdict must follow from the log alone")
        raise _Placed(f"{shown} is not allowed in an expression; the functions are {functions.NAMES}")

    def _column(self, name: str) -> Value:
        if name not in self._columns:
            if name.startswith("ref.") and not any(known.startswith("ref.") for known in self._columns):
                raise _Placed(f"'{name}' needs a reference table, and the contract names none")
            raise _Placed(f"unknown field '{name}'{nearest(name, self._columns)}")
        self.reads.append(name)
        self._lacks.append(no_value(name, self._columns[name]))
        return values.column(pl.col(name), self._columns[name])

    def _on_column(self, node: exp.Column | exp.Dot) -> Value:
        if not all(isinstance(part, exp.Column | exp.Dot | exp.Identifier) for part in node.walk()):
            raise Misfit("is not a field's name")
        return self._column(_path(node))

    _on_dot = _on_column

    def _on_paren(self, node: exp.Paren) -> Value:
        return self._value(node.this)

    def _on_literal(self, node: exp.Literal) -> Value:
        try:
            return values.text(node.this) if node.is_string else values.number(Decimal(node.this))
        except ArithmeticError:
            raise Misfit("is not a number") from None

    def _on_boolean(self, node: exp.Boolean) -> Value:
        return Value(pl.lit(bool(node.this)), "boolean")

    def _on_null(self, node: exp.Null) -> Value:
        return Value(pl.lit(None), "null")

    def _on_interval(self, node: exp.Interval) -> Value:
        unit = _SECONDS.get(node.text("unit").lower().removesuffix("s"))
        if (
            not unit
            or not isinstance(node.this, exp.Literal)
            or not re.fullmatch(r"-?\d+(\.\d+)?", node.name)
        ):
            raise Misfit("write an interval as in INTERVAL '2 seconds', in one unit from nanoseconds to days")
        return values.number(Decimal(node.name) * Decimal(unit), "interval")

    def _truth(self, node: exp.Expr) -> pl.Expr:
        return need(self._value(node), "boolean").expr

    def _on_and(self, node: exp.And) -> Value:
        return Value(reduce(operator.and_, map(self._truth, node.flatten())), "boolean")

    def _on_or(self, node: exp.Or) -> Value:
        return Value(reduce(operator.or_, map(self._truth, node.flatten())), "boolean")

    def _on_not(self, node: exp.Not) -> Value:
        return Value(~self._truth(node.this), "boolean")

    def _on_is(self, node: exp.Is) -> Value:
        if isinstance(node.expression, exp.Null):
            truth = self._value(node.this).expr.is_null()
        elif isinstance(node.expression, exp.Boolean):
            truth = self._truth(node.this).eq_missing(bool(node.expression.this))
        else:
            raise Misfit("IS takes NULL, TRUE, FALSE or DISTINCT FROM")
        return Value(~truth if node.args.get("negate") else truth, "boolean")

    def _on_between(self, node: exp.Between) -> Value:
        if node.args.get("symmetric"):
            raise Misfit("SYMMETRIC is not allowed")
        value, low, high = (self._value(node.args[part]) for part in ("this", "low", "high"))
        above, below = values.compare(operator.ge, value, low), values.compare(operator.le, value, high)
        return Value(above.expr & below.expr, "boolean")

    def _on_in(self, node: exp.In) -> Value:
        if node.args.get("query"):
            raise Misfit("looks beyond its row")
        if not node.expressions:
            raise Misfit("IN takes a list in brackets")
        return functions.among(self._value(node.this), [self._value(item) for item in node.expressions])

    def _on_case(self, node: exp.Case) -> Value:
        tests = [
            exp.EQ(this=node.this.copy(), expression=arm.this.copy()) if node.this else arm.this
            for arm in node.args["ifs"]
        ]
        return self._choose(tests, [arm.args["true"] for arm in node.args["ifs"]], node.args.get("default"))

    def _on_if(self, node: exp.If) -> Value:
        return self._choose([node.this], [node.args["true"]], node.args.get("false"))

    def _choose(self, tests: list[exp.Expr], results: list[exp.Expr], default: exp.Expr | None) -> Value:
        arms = []
        for test in tests:
            start = len(self._lacks)
            truth = self._truth(test)
            # A test that could not be worked out must not fall through to a branch that passes.
            arms.append((truth, truth.is_null() & ~self.lacks_input(start)))
        *choices, last = values.alike([self._value(node) for node in [*results, default or exp.Null()]])
        if default is None and last.kind == "boolean":
            raise Misfit("says nothing of the other ticks: add ELSE TRUE or ELSE FALSE")
        chosen = last.expr
        for (truth, failed), choice in zip(reversed(arms), reversed(choices), strict=True):
            chosen = pl.when(truth).then(choice.expr).when(~failed).then(chosen)
        return values.like(last, chosen)


class _Placed(Misfit):
    """Already says which part of the expression is at fault."""


def _path(node: exp.Expr) -> str:
    if isinstance(node, exp.Dot):
        return f"{_path(node.this)}.{_path(node.expression)}"
    return ".".join(part.name for part in node.parts) if isinstance(node, exp.Column) else node.name
