"""PostgreSQL's dialect. Its SQL expressions are in sql/engines/postgresql/dialect.sql."""

from collections.abc import Mapping
from typing import ClassVar

from sqlml.core.errors import UsageError
from sqlml.engines.dialect import Dialect, Limits, lowercase_ascii_letters
from sqlml.engines.postgresql.ddl import PostgresTableDDL

_MAX_IDENTIFIER_BYTES = 63


class PostgresDialect(Dialect):
    engine = "postgresql"
    macro_files = (
        "engines/dialect.sql",
        "engines/postgresql/dialect.sql",
        "engines/vectors.sql",
        "engines/postgresql/vectors.sql",
    )
    ddl = PostgresTableDDL()
    limits = Limits(max_case_branches=50_000, max_inline_nodes=40_000)

    has_procedures = True
    has_roles = True

    json_types = ("JSONB", "JSON", "TEXT")
    text_settings: ClassVar[Mapping[str, str]] = {
        "datestyle": "iso",
        "intervalstyle": "postgres",
        "extra_float_digits": "1",
        "bytea_output": "hex",
    }

    def fold_identifier(self, name: str) -> str:
        return lowercase_ascii_letters(name)

    def check_new_name(self, name: str) -> None:
        super().check_new_name(name)
        if len(name.encode()) > _MAX_IDENTIFIER_BYTES:
            raise UsageError(
                f'PostgreSQL would truncate the name "{name}": '
                f"its limit is {_MAX_IDENTIFIER_BYTES} bytes. Choose a shorter one."
            )

    def literal(self, value: str | int | float | None) -> str:
        standard = super().literal(value)
        # An escape string has the same meaning under any standard_conforming_strings setting.
        return "E" + standard.replace("\\", "\\\\") if "\\" in standard else standard

    def get_job_settings(self, search_path: str | None) -> dict[str, str]:
        return {
            **({"search_path": search_path} if search_path else {}),
            "lock_timeout": "'30s'",
            "idle_in_transaction_session_timeout": "0",  # The session is idle while Spark trains.
            "work_mem": "'128MB'",
            "jit": "off",
            "enable_mergejoin": "off",  # A merge join would sort every word of every text.
            "min_parallel_table_scan_size": "'1MB'",
            "default_statistics_target": "10",
            **self.text_settings,
        }


POSTGRES = PostgresDialect()
