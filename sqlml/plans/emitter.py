"""Renders a plan as SQL: either a PL/pgSQL procedure body or a human-readable listing."""

from collections.abc import Iterable, Iterator, Sequence

from sqlml.engines.dialect import Dialect
from sqlml.engines.templates import DYNAMIC_SQL_MARKER, indent, render_text_expression
from sqlml.plans.steps import Check, Execute, Remote, Repeat, Stem, Step, Warn

_CHECK_DEADLINE = "PERFORM sqlml._check_deadline(_sqlml_deadline)"


def render_script(statements: Iterable[str]) -> str:
    return "\n\n".join(f"{statement};" for statement in statements)


def render_plpgsql(dialect: Dialect, steps: Sequence[Step]) -> str:
    """Render the body of a procedure that declares `_sqlml_message` and `_sqlml_deadline`."""
    return render_script(
        statement
        for step in steps
        for statement in (_CHECK_DEADLINE, *_render_plpgsql_step(dialect, step))
    )


def render_listing(steps: Sequence[Step]) -> str:
    """Render the statements that the runner would execute, with numbered steps."""
    return "\n\n".join(
        f"-- Step {number} of {len(steps)}.{_render_listing_step(step)}"
        for number, step in enumerate(steps, 1)
    )


def _render_plpgsql_step(dialect: Dialect, step: Step) -> Iterator[str]:
    match step:
        case Execute():
            for sql in step.statements:
                yield f"EXECUTE {render_text_expression(sql)}" if DYNAMIC_SQL_MARKER in sql else sql
        case Check() | Warn():
            level = "EXCEPTION" if isinstance(step, Check) else "NOTICE"
            yield (
                f"FOR _sqlml_message IN\n    {indent(step.select)}\n"
                f"LOOP\n    RAISE {level} '%', _sqlml_message;\nEND LOOP"
            )
        case Repeat():
            body = indent(render_plpgsql(dialect, step.steps))
            keyword, start, end = ("IF", "THEN", "IF") if step.once else ("WHILE", "LOOP", "LOOP")
            yield f"{keyword} EXISTS (\n    {indent(step.select)}\n) {start}\n    {body}\nEND {end}"
        case Stem():
            select = dialect.macros.select_stems(step.select, step.language)
            yield from dialect.ddl.create_scratch_table(step.table, select)


def _render_listing_step(step: Step) -> str:
    match step:
        case Execute():
            return "\n" + "\n".join(
                f"SELECT {render_text_expression(sql)}\n\\gexec"
                if DYNAMIC_SQL_MARKER in sql
                else f"{sql};"
                for sql in step.statements
            )
        case Check():
            return f" A row from this query stops the training.\n{step.select};"
        case Warn():
            return f" A row from this query is shown as a warning.\n{step.select};"
        case Repeat():
            keyword, verb = ("If", "run") if step.once else ("While", "repeat")
            return (
                f" {keyword} this query returns a row, the indented steps {verb}.\n"
                f"{step.select};\n\n    {indent(render_listing(step.steps))}"
            )
        case Remote():
            return f" {step.title}.\n\n    {indent(render_listing(step.steps))}"
        case Stem():
            return f" Snowball stems these words into {step.table} (word, stem).\n{step.select};"
