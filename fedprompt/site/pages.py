"""Serving the console's static files. They hold nothing of the site's, so they need no token."""

from pathlib import Path

from fastapi import FastAPI, HTTPException
from fastapi.responses import FileResponse

_FOLDER = Path(__file__).with_name("console")
# Not the system's table, which may call a script plain text.
_TYPES = {
    ".css": "text/css",
    ".html": "text/html",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}


def is_console(path: str) -> bool:
    return path == "/" or path.startswith("/console/")


def add_console(app: FastAPI) -> None:
    files = {
        path.relative_to(_FOLDER).as_posix(): path
        for path in _FOLDER.rglob("*")
        if path.suffix in _TYPES
    }
    page = files.pop("index.html")

    @app.api_route("/", methods=["GET", "HEAD"], include_in_schema=False)
    async def console() -> FileResponse:
        return FileResponse(page, media_type=_TYPES[page.suffix])

    @app.get("/console/{name:path}", include_in_schema=False)
    async def file(name: str) -> FileResponse:
        if name not in files:
            raise HTTPException(404, "The console has no such file. Open it at /.")
        return FileResponse(files[name], media_type=_TYPES[files[name].suffix])
