"""Imports, their history and their undo. `multifr import` runs in a process of its own, so that it delays no list."""

import asyncio
import os
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field, create_model
from starlette.requests import ClientDisconnect

from multifr.errors import InvalidInput, Unavailable
from multifr.importing.options import Kind, Options
from multifr.service.paths import PathId
from multifr.service.routing import needs
from multifr.service.runtime import Runtime, RuntimeDep
from multifr.settings import Settings
from multifr.store.scratch import scratch_folder
from multifr.store.undo import history
from multifr.store.undo.history import PastImport

MAX_UPLOAD_BYTES = 100 << 20
_LONGEST_NAME_BYTES = 200
_FILE = {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}, "required": True}

router = APIRouter(tags=["data"])


class _Named(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str = Field("upload", pattern=r"^[^/\x00]*[^/.\x00][^/\x00]*$", description="The file's name, for messages.")


class _Upload(_Named):
    kind: Kind
    dry_run: bool = Field(False, description="Say how the file reads and what would change, and store nothing.")
    replace: bool = Field(False, description="The file is the whole catalogue: all other items go off sale.")
    yes: bool = Field(False, description="Confirms a `replace` that takes most items off sale.")


class _Glance(_Named):
    kind: Kind | None = None


_OPTIONS: dict[str, Any] = {option.name: (option.type, option.default) for option in fields(Options)}
_OF_FILE = {name: _OPTIONS[name] for name in ("encoding", "separator", "sheet", "columns", "no_quotes", "short_rows")}
Upload = create_model("Upload", __base__=_Upload, **_OPTIONS)
Glance = create_model("Glance", __base__=_Glance, **_OF_FILE)
_TAKES_A_FILE = needs("admin", max_body_bytes=MAX_UPLOAD_BYTES) | {"requestBody": _FILE}


class ImportHistory(BaseModel):
    imports: list[PastImport] = Field(description="Newest first.")
    running: bool = Field(description="Whether a file is being read or stored now, or an import undone.")


@router.post("/imports", response_model=dict[str, Any], openapi_extra=_TAKES_A_FILE)
async def import_file(upload: Annotated[Upload, Query()], request: Request, runtime: RuntimeDep) -> Response:  # type: ignore[valid-type]
    """Imports the body, a file of up to 100 MiB. The options and the reply are those of `multifr import --json`."""
    given = _Upload.model_dump(upload, exclude_defaults=True)
    report = await _run_on_body(given.pop("kind"), given, request, runtime)
    await runtime.live.catch_up()
    return report


@router.post("/files/preview", response_model=dict[str, Any], openapi_extra=_TAKES_A_FILE)
async def preview_file(glance: Annotated[Glance, Query()], request: Request, runtime: RuntimeDep) -> Response:  # type: ignore[valid-type]
    """The file's columns and first rows, with the kind and the meanings that they suggest. It stores nothing."""
    return await _run_on_body("preview", _Glance.model_dump(glance, exclude_defaults=True), request, runtime)


@router.get("/imports", openapi_extra=needs("admin"))
async def list_imports(
    runtime: RuntimeDep,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
) -> ImportHistory:
    """The imports of the last 90 days. Their reports are kept without the parts that quote the file."""
    # Asked first, so that an import which ends in between is not missing from both.
    running = runtime.admission.imports.is_full or await runtime.read(history.is_importing, runtime.store.records.now())
    return ImportHistory(imports=await runtime.read(history.list_imports, limit, offset), running=running)


@router.delete("/imports/{import_id}", openapi_extra=needs("admin"))
async def undo_import(import_id: PathId, runtime: RuntimeDep) -> PastImport:
    """Removes what the import added, and restores what it overwrote. What later writes gave stays."""
    if not history.is_undone(await runtime.read(history.get_import, import_id)):
        async with runtime.admission.imports.turn():
            await _run_importer(["undo", import_id], runtime.store.settings)
    await runtime.live.catch_up()
    return await runtime.read(history.get_import, import_id)


async def _run_on_body(command: str, given: dict[str, Any], request: Request, runtime: Runtime) -> Response:
    name = given.pop("name", "upload")
    if command != "items" and given.keys() & {"replace", "yes"}:
        raise InvalidInput("replace: only a file of items can replace what is stored. Remove `replace` and `yes`.")
    if "sql" in given:
        # On the command line, @ would name one of the server's files.
        given["sql"] = f" {given['sql']}"
    arguments = list(_as_arguments(given))
    async with runtime.admission.imports.turn():
        with scratch_folder() as folder:
            path = folder / name.encode()[-_LONGEST_NAME_BYTES:].decode(errors="ignore")
            await _receive(request, path)
            report = await _run_importer([command, str(path), "--json", *arguments], runtime.store.settings, folder)
    return Response(report, media_type="application/json")


def _as_arguments(options: dict[str, Any]) -> Iterator[str]:
    """A value is joined to its option by `=`, so that it can never be read as another option."""
    for name, given in options.items():
        if name == "columns":
            given = ",".join(given)
        for value in given if isinstance(given, list | tuple) else [given]:
            if "\0" in str(value):
                raise InvalidInput(f"{name}: remove the NUL character.")
            yield f"--{name.replace('_', '-')}{'' if value is True else f'={value}'}"


async def _receive(request: Request, path: Path) -> None:
    try:
        with path.open("wb") as file:
            async for chunk in request.stream():
                await asyncio.to_thread(file.write, chunk)
    except ClientDisconnect:
        raise InvalidInput("body: the upload broke off. Send it again.") from None
    except OSError as error:
        raise Unavailable(f"The upload could not be kept ({error.strerror}). Point TMPDIR at a larger disk.") from None


async def _run_importer(arguments: list[str], settings: Settings, folder: Path | None = None) -> bytes:
    environment = os.environ | {"MULTIFR_HOME": str(settings.home), "TYPER_USE_RICH": "0"}
    if settings.database_url:
        environment["MULTIFR_DATABASE_URL"] = settings.database_url.get_secret_value()
    command = [sys.executable, "-P", "-m", "multifr", "import", *arguments]
    ended = await asyncio.to_thread(
        subprocess.run, command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, process_group=0
    )
    if not ended.returncode:
        return ended.stdout
    said = "\n" + ended.stderr.decode(errors="replace")
    if cause := said.partition("\nError: ")[2]:
        raise InvalidInput(cause.strip().replace(f"{folder}/", "") if folder else cause.strip())
    if ended.returncode < 0:
        raise Unavailable("The importer was killed, perhaps for lack of memory. It is safe to try again.")
    raise RuntimeError(f"The importer crashed: {said}")
