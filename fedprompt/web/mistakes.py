"""Answering a request that does not fit the schema."""

from fastapi import Request
from fastapi.exception_handlers import request_validation_exception_handler
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse


async def explain_mistakes(request: Request, error: RequestValidationError) -> JSONResponse:
    """As FastAPI does, but without quoting the body, which may hold what JSON cannot."""
    if isinstance(error.body, bytes):
        detail = "Send the body as JSON, with the header Content-Type: application/json."
        return JSONResponse({"detail": detail}, 422)
    mistakes = [own | {"input": None} if own["loc"][0] == "body" else own for own in error.errors()]
    return await request_validation_exception_handler(request, RequestValidationError(mistakes))
