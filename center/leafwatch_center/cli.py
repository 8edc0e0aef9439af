"""The `leafwatch center` command. Dependencies of the `center` extra are imported only when a command runs."""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from leafwatch.errors import require_extra

if TYPE_CHECKING:
    from leafwatch_center.database.connection import Database

app = typer.Typer(add_completion=False)

ConfigOption = Annotated[Path | None, typer.Option(metavar="FILE", help="The center's settings file.")]


@app.callback(invoke_without_command=True)
def run_center(
    context: typer.Context,
    config: ConfigOption = None,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="The HTTP port. Default: 8470.")] = None,
) -> None:
    """Store the stations' messages, and serve the control center's web pages."""
    if context.invoked_subcommand:
        context.obj = config
        return
    from leafwatch.signals import install_signal_handlers

    stop_event = install_signal_handlers()
    with require_extra("center"):
        from leafwatch_center.service import serve_until_stopped
        from leafwatch_center.settings import load_center_settings

    settings = load_center_settings(config)
    if port is not None:
        web_settings = settings.web.model_copy(update={"port": port})
        settings = settings.model_copy(update={"web": web_settings})
    serve_until_stopped(settings, stop_event)


@app.command("user")
def edit_user(
    context: typer.Context,
    name: Annotated[str | None, typer.Argument(help="If omitted, the users are listed.")] = None,
    config: ConfigOption = None,
    remove: Annotated[bool, typer.Option("--remove", help="Remove this user.")] = False,
) -> None:
    """Add a user, or change a user's password. The password is prompted for, or read from standard input."""
    with _open_database(config or context.obj) as database:
        from leafwatch_center import users

        password = _read_new_password() if name is not None and not remove else ""
        with database.begin_write() as connection:
            if remove:
                users.remove_user(connection, name or "")
            elif name is not None:
                users.set_password(connection, name, password)
            typer.echo(f"users: {', '.join(users.list_user_names(connection)) or 'none'}")


@app.command("export")
def export_dataset(
    context: typer.Context,
    output_directory: Annotated[Path, typer.Argument(metavar="DIR", file_okay=False, help="A new or empty directory.")],
    config: ConfigOption = None,
) -> None:
    """Write the reviewed images as a dataset directory for `leafwatch train`."""
    with _open_database(config or context.obj) as database:
        from leafwatch_center.annotation.export import DatasetExporter

        exporter = DatasetExporter(database)
        exporter.write_directory(output_directory.absolute())
    typer.echo(exporter.format_summary())


@contextmanager
def _open_database(settings_path: Path | None) -> Iterator[Database]:
    with require_extra("center"):
        from leafwatch_center.database.connection import Database
        from leafwatch_center.settings import load_center_settings

    settings = load_center_settings(settings_path)
    with closing(Database(settings.database_url)) as database:
        yield database


def _read_new_password() -> str:
    if not sys.stdin.isatty():
        return sys.stdin.readline().rstrip("\r\n")
    return str(typer.prompt("Password", hide_input=True, confirmation_prompt=True, err=True))
