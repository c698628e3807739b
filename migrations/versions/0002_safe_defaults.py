"""The tables that follow release 0.1.0. The directory of this name has a file for each subject."""

from pathlib import Path

from alembic import context, op
from jinja2 import StrictUndefined, Template

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    on_postgres = context.config.attributes["engine"] == "postgresql"
    key_text = 'TEXT COLLATE "C"' if on_postgres else "TEXT"
    for file in sorted(Path(__file__).with_suffix("").glob("*.sql")):
        source = file.read_text(encoding="utf-8")
        template = Template(source, trim_blocks=True, lstrip_blocks=True, undefined=StrictUndefined)
        if statements := template.render(on_postgres=on_postgres, key_text=key_text).strip():
            op.execute(statements.removesuffix(";"))
