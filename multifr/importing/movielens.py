"""MovieLens 100K and 1M (GroupLens; Harper and Konstan 2015), from a folder, a zip file or their publisher."""

import hashlib
import io
import re
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

import httpx
import numpy as np
import pandas as pd

from multifr.data.event_types import RATING
from multifr.errors import InvalidInput, Unavailable
from multifr.importing.frames import Frames

PUBLISHER = "https://files.grouplens.org/datasets/movielens"
MD5_BY_NAME = {"ml-100k": "0e33842e24a9c977be4e0107933c0723", "ml-1m": "c4d9eecfca2ab87c1945afe126590906"}
LOWEST_POSITIVE_RATING = 4

_FILES = ("u.data", "u.user", "u.item", "u.genre", "ratings.dat", "ratings.csv", "users.dat", "movies.dat")
_MAX_FILE_BYTES = 64 << 20
# ML-1M gives ages only in these bands, so ML-100K's are put into the same ones.
_AGE_BANDS = {0: "0-17", 18: "18-24", 25: "25-34", 35: "35-44", 45: "45-49", 50: "50-55", 56: "56+"}
_NEITHER = (
    "is not MovieLens 100K (u.data, u.user, u.item, u.genre) or 1M (ratings.dat, users.dat, movies.dat). "
    "Read other files with `multifr import interactions`."
)


def read_movielens(path_or_name: str | Path) -> Frames:
    """Films that nobody rated are left out. `.to_dataset()` gives the rows and columns that an import would."""
    files = _load_files(path_or_name)
    if {"u.data", "u.user", "u.item", "u.genre"} <= files.keys():
        ratings, users, films = _read_100k(files)
    elif {"users.dat", "movies.dat"} <= files.keys() and {"ratings.dat", "ratings.csv"} & files.keys():
        ratings, users, films = _read_1m(files)
    else:
        raise InvalidInput(f"{path_or_name} {_NEITHER}")
    bands = np.searchsorted(list(_AGE_BANDS), users["age"].astype(int), side="right") - 1
    users["age"] = np.array(list(_AGE_BANDS.values()))[bands]
    ratings = ratings.astype(dict.fromkeys(ratings.columns[2:], float))
    ratings["positive"] = ratings["value"] >= LOWEST_POSITIVE_RATING
    ratings["event_type"] = RATING
    return Frames(ratings, _of_rated(users, ratings, "user_id"), _of_rated(films, ratings, "item_id"))


def _of_rated(members: pd.DataFrame, ratings: pd.DataFrame, column: str) -> pd.DataFrame:
    rated = pd.DataFrame({column: sorted(ratings[column].unique(), key=int)}, dtype=str)
    return rated.merge(members.drop_duplicates(column), how="left")


def _read_100k(files: Mapping[str, bytes]) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    genres = _parse(files, "u.genre", r"(?P<name>.+)\|\d+")["name"].tolist()
    films = _parse(files, "u.item", rf"(?P<item_id>\d+)\|(?P<title>[^|]*)\|.*(?P<genre>(?:\|[01]){{{len(genres)}}})")
    films["genre"] = pd.Series(
        [genre for genre, flag in zip(genres, flags[1::2], strict=True) if flag == "1" and genre != "unknown"]
        for flags in films["genre"]
    )
    return (
        _parse(files, "u.data", _ratings_pattern("\t")),
        _parse(files, "u.user", r"(?P<user_id>\d+)\|(?P<age>\d{1,3})\|(?P<gender>[MF])\|.*"),
        films,
    )


def _read_1m(files: Mapping[str, bytes]) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    if "ratings.dat" in files:
        ratings = _parse(files, "ratings.dat", _ratings_pattern("::"))
    else:
        timed = b"timestamp" in files["ratings.csv"].partition(b"\n")[0]
        ratings = _parse(files, "ratings.csv", _ratings_pattern(",", timed), header_lines=1)
    films = _parse(files, "movies.dat", r"(?P<item_id>\d+)::(?P<title>.*)::(?P<genre>.+)")
    films["genre"] = films["genre"].str.split("|")
    return ratings, _parse(files, "users.dat", r"(?P<user_id>\d+)::(?P<gender>[MF])::(?P<age>\d{1,3})::.*"), films


def _ratings_pattern(separator: str, timed: bool = True) -> str:
    fields = [r"(?P<user_id>\d+)", r"(?P<item_id>\d+)", r"(?P<value>[0-5](?:\.\d)?)", r"(?P<timestamp>\d{1,10})"]
    return separator.join(fields if timed else fields[:-1])


def _parse(files: Mapping[str, bytes], name: str, pattern: str, header_lines: int = 0) -> pd.DataFrame:
    """One column of text per named group of the pattern, which every line must match."""
    expression, rows = re.compile(pattern), []
    for number, line in enumerate(files[name].splitlines()[header_lines:], header_lines + 1):
        if text := line.decode("latin-1").strip():
            if not (match := expression.fullmatch(text)):
                raise InvalidInput(f"{name}, line {number}: {text[:80]!r} is not a MovieLens row. Get a fresh copy.")
            rows.append(match.groups())
    if not rows:
        raise InvalidInput(f"{name} is empty. Get a fresh copy.")
    return pd.DataFrame(rows, columns=list(expression.groupindex), dtype=str)


def _load_files(path_or_name: str | Path) -> dict[str, bytes]:
    path = Path(path_or_name).expanduser()
    try:
        if path.is_dir():
            # Unzipping often leaves the files one folder further down.
            inner = [folder for folder in (path / name for name in MD5_BY_NAME) if folder.is_dir()]
            folder = inner[0] if len(inner) == 1 else path
            found = [file for file in (folder / name for name in _FILES) if file.is_file()]
            return {file.name: file.read_bytes() for file in found if file.stat().st_size <= _MAX_FILE_BYTES}
        if path.exists():
            return _unzip(path)
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror}.") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InvalidInput(f"{path} is neither a folder nor a sound zip file. Name MovieLens's folder.") from error
    if (name := str(path_or_name).lower()) not in MD5_BY_NAME:
        raise InvalidInput(f"{path} does not exist. Name a folder or zip file, or ml-100k or ml-1m to download it.")
    return _unzip(io.BytesIO(_download(name)))


def _unzip(source: Path | io.BytesIO) -> dict[str, bytes]:
    with zipfile.ZipFile(source) as archive:
        entries = {PurePosixPath(entry.filename).name: entry for entry in archive.infolist()}
        wanted = [name for name in _FILES if name in entries and entries[name].file_size <= _MAX_FILE_BYTES]
        return {name: archive.read(entries[name]) for name in wanted}


def _download(name: str) -> bytes:
    url = f"{PUBLISHER}/{name}.zip"
    remedy = "Fetch the file some other way, and give its path."
    try:
        content = httpx.get(url, follow_redirects=True, timeout=30).raise_for_status().content
    except httpx.HTTPError as error:
        cause = str(error).partition("\n")[0]
        raise Unavailable(f"{url} could not be downloaded ({cause}). {remedy}") from error
    if hashlib.md5(content, usedforsecurity=False).hexdigest() != MD5_BY_NAME[name]:
        raise Unavailable(f"What came from {url} does not have the published checksum. {remedy}")
    return content
