"""Reads and writes the registry's rows for models, definitions and versions."""

from dataclasses import dataclass

from sqlml.core.errors import Error, suggest_name
from sqlml.engines.backend import Backend
from sqlml.engines.dialect import Dialect
from sqlml.registry.definitions import Definition, check_model_name
from sqlml.registry.retraining_settings import RetrainingSettings
from sqlml.schema import migrations

# The settings that are columns of sqlml._models. row_security has its own table.
_SETTING_COLUMNS = [name for name in RetrainingSettings.get_specs() if name != "row_security"]
_MAX_LISTED_VERSIONS = 20


@dataclass(frozen=True)
class Version:
    id: int
    number: int
    is_live: bool
    definition_number: int


@dataclass(frozen=True)
class ModelRecord:
    """A model's definitions, keyed by number, and its versions. Both are empty for a new model."""

    model: str
    definitions: dict[int, Definition]
    versions: list[Version]

    @property
    def live(self) -> Version | None:
        return next((version for version in self.versions if version.is_live), None)

    @property
    def current_definition(self) -> Definition:
        """The definition of the live version, or of the newest version if none is live."""
        return self.get_definition(self.get_version())

    def get_version(self, number: int | None = None) -> Version:
        """Return version `number`. If it is None, return the live or else the newest version."""
        if not self.versions:
            raise Error(f'The model "{self.model}" has just been dropped.')
        if number is None:
            return self.live or self.versions[-1]
        for version in self.versions:
            if version.number == number:
                return version
        numbers = ", ".join(str(each.number) for each in self.versions[-_MAX_LISTED_VERSIONS:])
        raise Error(f'The model "{self.model}" has no version {number!r}. It has: {numbers}.')

    def get_live_version(self) -> Version:
        """Return the live version, or raise Error if there is none."""
        if self.live is None:
            raise Error(
                f'The model "{self.model}" has no live version. '
                f"Put one live with: sqlml promote {self.model} {self.versions[-1].number}"
            )
        return self.live

    def get_definition(self, version: Version) -> Definition:
        return self.definitions[version.definition_number]

    def get_definition_number(self, definition: Definition) -> int:
        """Return the number of an equal stored definition, or else the next unused number."""
        matches = (number for number, stored in self.definitions.items() if stored == definition)
        return next(matches, max(self.definitions, default=0) + 1)


def read_record(backend: Backend, model: str) -> ModelRecord:
    """Read a model's record, which may be empty. The schema must be installed."""
    # This query is not a template, because importing Jinja would slow `sqlml predict`.
    rows = backend.execute(
        "SELECT version_id, version, version_id = live_version_id, definition, "
        "algorithm, options, source, search_path, signature, validate_on, cluster "
        "FROM sqlml._versions JOIN sqlml._models USING (model) "
        f"JOIN sqlml._definitions USING (model, definition) WHERE model = '{model}' "
        "ORDER BY version"
    )
    versions, definition_rows = [], {}
    for version_id, number, is_live, definition_number, *definition_row in rows:
        versions.append(Version(version_id, number, bool(is_live), definition_number))
        definition_rows[definition_number] = definition_row
    definitions = {key: Definition.from_row(model, *row) for key, row in definition_rows.items()}
    return ModelRecord(model, definitions, versions)


def find_record(backend: Backend, model: str) -> ModelRecord:
    """Read a model's record, or raise Error if the model does not exist."""
    check_model_name(model)
    if migrations.is_installed(backend) and (record := read_record(backend, model)).versions:
        return record
    suggestion = suggest_name(model, list_model_names(backend), "models")
    raise Error(f'There is no model named "{model}" in {backend.description}.{suggestion}')


def list_model_names(backend: Backend) -> list[str]:
    if not migrations.is_installed(backend):
        return []
    return sorted(name for (name,) in backend.execute("SELECT model FROM sqlml._models"))


def render_definition_insert(
    backend: Backend, record: ModelRecord, definition: Definition
) -> list[str]:
    """Return the statements that register a definition and its model, if they are new."""
    model, number = record.model, record.get_definition_number(definition)
    statements = []
    if not record.versions:
        statements.append(f"INSERT INTO sqlml._models (model) VALUES ('{model}')")
    if number not in record.definitions:
        statements.append(
            backend.dialect.render(
                "registry/insert_definition", model=model, number=number, values=definition.to_row()
            )
        )
    return statements


def read_settings(backend: Backend, model: str) -> RetrainingSettings:
    """Read the retraining settings of `model`, or the defaults if it is not registered."""
    columns = [*_SETTING_COLUMNS]
    if backend.has_sqlml_table("_row_security_models"):  # revision 0001 lacks this table
        columns.append("model IN (SELECT model FROM sqlml._row_security_models) AS row_security")
    rows = backend.execute(
        f"SELECT {', '.join(columns)} FROM sqlml._models WHERE model = '{model}'"
    )
    return RetrainingSettings(**(rows.to_dicts() or [{}])[0])


def render_settings_update(dialect: Dialect, model: str, settings: RetrainingSettings) -> str:
    values = {name: getattr(settings, name) for name in _SETTING_COLUMNS}
    return dialect.render(
        "registry/update_settings", model=model, values=values, row_security=settings.row_security
    )


def find_predecessor(backend: Backend, record: ModelRecord) -> Version | None:
    """Return the previous live version, or None if there is none."""
    query = backend.dialect.render("versions/find_predecessor", model=record.model)
    version_id = backend.fetch_scalar(query)
    return next((version for version in record.versions if version.id == version_id), None)
