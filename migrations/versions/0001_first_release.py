"""The first release: its tables are in the folder of this name, in a file for each subject."""

from pathlib import Path

from alembic import context, op
from jinja2 import StrictUndefined, Template

revision = "0001"
down_revision = None


def upgrade() -> None:
    # DuckDB needs no index: it finds a version's rows by their minimum and maximum in each block.
    on_postgres = context.config.attributes["engine"] == "postgresql"
    key_text = 'TEXT COLLATE "C"' if on_postgres else "TEXT"
    for file in sorted(Path(__file__).with_suffix("").glob("*.sql")):
        source = file.read_text(encoding="utf-8")
        ddl = Template(source, trim_blocks=True, lstrip_blocks=True, undefined=StrictUndefined)
        op.execute(ddl.render(on_postgres=on_postgres, key_text=key_text).strip().removesuffix(";"))
