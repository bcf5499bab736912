"""The console's static files. The aggregator's status page is built from them too."""

from pathlib import Path

# Not the system's table, which may call a script plain text.
MEDIA_TYPES = {
    ".css": "text/css",
    ".html": "text/html",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}


def static_files(folder: Path = Path(__file__).parent) -> dict[str, Path]:
    """List the files that a browser may fetch, by their paths within the folder."""
    return {
        path.relative_to(folder).as_posix(): path
        for path in folder.rglob("*")
        if path.suffix in MEDIA_TYPES
    }
