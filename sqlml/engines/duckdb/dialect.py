"""DuckDB's dialect. Its SQL expressions are in sql/engines/duckdb/dialect.sql."""

import math
from collections.abc import Sequence
from typing import ClassVar

from sqlml.engines.dialect import Dialect, ExpressionRenderer, Limits, lowercase_ascii_letters
from sqlml.engines.duckdb.ddl import DuckDBTableDDL


class DuckDBDialect(Dialect):
    engine = "duckdb"
    macro_files: ClassVar[tuple[str, ...]] = (
        "engines/dialect.sql",
        "engines/duckdb/dialect.sql",
        "engines/duckdb/vectors.sql",
    )
    ddl = DuckDBTableDDL()
    limits = Limits(max_case_branches=128, max_inline_nodes=2000, max_products_per_scan=400)

    has_fast_recursion = True

    def get_identifier_key(self, name: str) -> str:
        return lowercase_ascii_letters(name)

    def literal(self, value: str | int | float | None) -> str:
        # DuckDB parses exponent notation as DOUBLE, which is faster to plan than a CAST.
        if isinstance(value, float) and math.isfinite(value):
            return f"({value!r})" if "e" in repr(value) else f"({value!r}e0)"
        return super().literal(value)

    def _render_double_text(self, column: str) -> str:
        with_exponent = f"printf('(%.16e)', {self.double(column)})"
        with_cast = super()._render_double_text(column)
        return f"CASE WHEN isfinite({column}) THEN {with_exponent} ELSE {with_cast} END"

    def bind_operands(
        self, operands: Sequence[str], render_body: ExpressionRenderer, has_subquery: bool = False
    ) -> str:
        # DuckDB evaluates a macro argument at each reference, so pack the operands into a struct.
        fields = {f"v{index}": operand for index, operand in enumerate(operands)}
        packed = f"struct_pack({', '.join(f'{name} := {sql}' for name, sql in fields.items())})"
        body = render_body([f"struct_extract(_sqlml_packed, '{name}')" for name in fields])
        if not has_subquery:
            return f"list_transform([{packed}], lambda _sqlml_packed: {body})[1]"
        # The WHERE clause rejects an aggregate as an operand, which would aggregate only one row.
        row = f"SELECT {packed} AS _sqlml_packed WHERE ({packed} IS NULL) IS NOT NULL"
        return f"(SELECT {body} FROM ({row}))"


DUCKDB = DuckDBDialect()
