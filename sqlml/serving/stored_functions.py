"""Renders the statements that create, replace and drop a model's stored functions."""

from collections.abc import Mapping, Sequence

from sqlml.algorithms.functions import Function
from sqlml.core.errors import Error
from sqlml.engines.backend import Backend
from sqlml.engines.dialect import Dialect
from sqlml.registry.definitions import Definition
from sqlml.registry.records import ModelRecord
from sqlml.serving.business_rules import store as stored_rules
from sqlml.serving.business_rules.query import (
    render_references,
    require_score_function,
    validate_rules,
)
from sqlml.serving.business_rules.rules import RuleList
from sqlml.serving.duckdb_functions import DuckDBFunctionBuilder
from sqlml.serving.function_builder import FunctionBuilder
from sqlml.serving.postgres_functions import PostgresFunctionBuilder


def get_installed_definition(dialect: Dialect, record: ModelRecord) -> Definition | None:
    """Return the definition whose functions exist, if any.

    On an engine with procedures, the functions exist before any version is live, because a
    procedure cannot create them.
    """
    if record.live or (dialect.has_procedures and record.versions):
        return record.current_definition
    return None


def create_functions(
    dialect: Dialect, definition: Definition, definitions: Mapping[int, Definition], version_id: int
) -> list[str]:
    """Return the statements that create the functions of `definition` for `version_id`."""
    return list(_create_builder(dialect, definition).create_functions(definitions, version_id))


def create_rules(dialect: Dialect, definition: Definition, rules: RuleList | None) -> list[str]:
    """Return the statements that make NAME_decide apply `rules`."""
    if rules is None:
        return []
    score = require_score_function(definition)
    return [
        *_create_builder(dialect, definition).create_decide_function(score, rules),
        render_references(dialect, definition, rules.rules),
    ]


def refresh_inline_expression(
    dialect: Dialect, definition: Definition, version_id: str
) -> list[str]:
    """Return the statements that install the inline prediction expression of `version_id`."""
    return list(PostgresFunctionBuilder(dialect, definition).install_inline_expression(version_id))


def switch_version(
    backend: Backend,
    record: ModelRecord,
    new: Definition,
    version_id: int,
    replace: bool,
    rules: RuleList | None = None,
) -> list[str]:
    """Return the statements that switch the functions to `version_id`, whose definition is `new`.

    `replace` allows a change of their signatures. `rules` replace the live business rules.
    """
    old, removals = get_installed_definition(backend.dialect, record), []
    if old and not new.has_same_interface(old):
        if record.live and not replace:
            raise Error(
                f'This would change the functions of "{new.model}", which applications may be '
                f"calling.\n  now: {old.describe_predict_function()}, from {old.algorithm.name}"
                f"\n  new: {new.describe_predict_function()}, from {new.algorithm.name}"
                "\nUse another model name, or --replace (replace=True)."
            )
        removals = _remove_replaced_functions(backend, old, new)
        rules = rules or _load_compatible_rules(backend, new)
    elif old and not backend.dialect.has_procedures:
        rules = rules or stored_rules.load_live_rules(backend, new.model)
    definitions = {**record.definitions, record.get_definition_number(new): new}
    return [
        *removals,
        *create_functions(backend.dialect, new, definitions, version_id),
        *create_rules(backend.dialect, new, rules),
    ]


def prepare_promotion(
    backend: Backend, record: ModelRecord, new: Definition, version_id: int
) -> list[str]:
    """Return the statements that allow a procedure to promote `version_id` later."""
    if not backend.dialect.has_procedures:
        return []
    if record.live is None:
        return switch_version(backend, record, new, version_id, replace=False)
    definitions = {**record.definitions, record.get_definition_number(new): new}
    builder = PostgresFunctionBuilder(backend.dialect, record.current_definition)
    return list(builder.create_table_functions(definitions, version_id))


def drop_functions(backend: Backend, definition: Definition) -> list[str]:
    """Return the statements that drop all functions. Raise Error if any object depends on them."""
    builder = _create_builder(backend.dialect, definition)
    functions = [*builder.rule_functions, *builder.functions]
    _require_no_dependents(backend, definition.model, functions)
    return list(builder.drop_functions(functions))


def drop_rules(backend: Backend, definition: Definition) -> list[str]:
    """Return the statements that drop NAME_decide. Raise Error if any object depends on it."""
    builder = _create_builder(backend.dialect, definition)
    _require_no_dependents(backend, definition.model, builder.rule_functions)
    return [
        *builder.drop_functions(builder.rule_functions),
        backend.dialect.render("business_rules/deactivate_rules", model=definition.model),
    ]


def _create_builder(dialect: Dialect, definition: Definition) -> FunctionBuilder:
    builder_class = PostgresFunctionBuilder if dialect.has_procedures else DuckDBFunctionBuilder
    return builder_class(dialect, definition)


def _require_no_dependents(backend: Backend, model: str, functions: Sequence[Function]) -> None:
    names = [function.name(model) for function in functions]
    select = backend.dialect.render_engine_template("list_function_dependents", names=names)
    if dependents := backend.execute(select):
        raise Error(
            f'The functions of "{model}" are used by: '
            f"{', '.join(name for (name,) in dependents)}. Drop or change those first."
        )


def _remove_replaced_functions(backend: Backend, old: Definition, new: Definition) -> list[str]:
    drops = drop_functions(backend, old)
    if not backend.dialect.has_procedures:
        return drops  # DuckDB's catalog is transactional, so running calls are unaffected.
    old_builder = PostgresFunctionBuilder(backend.dialect, old)
    builder = PostgresFunctionBuilder(backend.dialect, new)
    return (
        [builder.rename_obsolete_functions(old_builder)]
        if builder.can_replace(old_builder)
        else drops
    )


def _load_compatible_rules(backend: Backend, new: Definition) -> RuleList | None:
    """Return the live business rules. Raise Error if they do not compile for `new`."""
    if rules := stored_rules.load_live_rules(backend, new.model):
        try:
            validate_rules(backend.dialect, new, rules.rules)
        except Error as error:
            raise Error(
                f'The business rules of "{new.model}" would not fit its new functions. {error}\n'
                f"Change them first, or: sqlml business-rules remove {new.model}"
            ) from None
    return rules
