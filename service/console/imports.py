"""Uploading a file to `multifr import`, which runs in a process of its own so that it delays no list."""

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
from multifr.service.routing import needs
from multifr.service.runtime import RuntimeDep
from multifr.settings import Settings
from multifr.store.scratch import scratch_folder

MAX_UPLOAD_BYTES = 100 << 20
_LONGEST_NAME_BYTES = 200
_FILE = {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}, "required": True}

router = APIRouter(tags=["data"])


class _Upload(BaseModel):
    model_config = ConfigDict(extra="forbid")

    kind: Kind
    name: str = Field("upload", pattern=r"^[^/\x00]*[^/.\x00][^/\x00]*$", description="The file's name, for messages.")
    dry_run: bool = Field(False, description="Say how the file reads, and store nothing.")


_OPTIONS: dict[str, Any] = {option.name: (option.type, option.default) for option in fields(Options)}
Upload = create_model("Upload", __base__=_Upload, **_OPTIONS)


@router.post(
    "/imports",
    response_model=dict[str, Any],
    openapi_extra=needs("admin", max_body_bytes=MAX_UPLOAD_BYTES) | {"requestBody": _FILE},
)
async def import_file(upload: Annotated[Upload, Query()], request: Request, runtime: RuntimeDep) -> Response:  # type: ignore[valid-type]
    """Imports the body, a file of up to 100 MiB. The options and the reply are those of `multifr import --json`."""
    given = _Upload.model_dump(upload, exclude_defaults=True)
    kind, name = given.pop("kind"), given.pop("name", "upload")
    arguments = list(_as_arguments(given))
    async with runtime.admission.imports.turn():
        with scratch_folder() as folder:
            path = folder / name.encode()[-_LONGEST_NAME_BYTES:].decode(errors="ignore")
            await _receive(request, path)
            report = await _run_importer([kind, str(path), "--json", *arguments], runtime.store.settings, folder)
    await runtime.live.catch_up()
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


async def _run_importer(arguments: list[str], settings: Settings, folder: Path) -> bytes:
    environment = os.environ | {"MULTIFR_HOME": str(settings.home), "TYPER_USE_RICH": "0"}
    if settings.database_url:
        environment["MULTIFR_DATABASE_URL"] = settings.database_url.get_secret_value()
    command = [sys.executable, "-P", "-m", "multifr", "import", *arguments]
    ended = await asyncio.to_thread(subprocess.run, command, env=environment, capture_output=True, process_group=0)
    if not ended.returncode:
        return ended.stdout
    said = "\n" + ended.stderr.decode(errors="replace")
    if cause := said.partition("\nError: ")[2]:
        raise InvalidInput(cause.strip().replace(f"{folder}/", ""))
    if ended.returncode < 0:
        raise Unavailable("The importer was killed, perhaps for lack of memory. Importing the file again is safe.")
    raise RuntimeError(f"The importer crashed: {said}")
