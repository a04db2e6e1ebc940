"""The diagnosis page, as a web application."""

import asyncio
import hmac
import mimetypes
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import asdict
from importlib.resources import files
from typing import Any

from PIL import ImageOps
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from ..common.data.images.decode import UnreadablePhotoError, data_url, resize_square, upright
from ..common.errors import UserError
from ..common.model.onnx.inference import OnnxModel
from ..common.parallel import WORKERS
from .heat import SIDE, heat_map
from .predict import DOUBTS, Diagnosis, combine_diagnoses, diagnosis_from

MOST_PHOTOS = 12
MOST_BYTES = 300 * 10**6
LOOPBACK_NAMES = {"localhost", "127.0.0.1", "::1"}
MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def application(current_model: Callable[[], OnnxModel], *, key: str | None, host: str) -> Starlette:
    """Build the web application that serves the page and diagnoses uploaded photos.

    Args:
        current_model: Gives the model for each request. Its `UserError` is shown on the page.
        key: The secret of the private link, under which everything lies as /KEY/. Without one, only this machine's own
            browser is answered.
        host: The address that is listened on, which a request without a key may name besides `LOOPBACK_NAMES`.
    """
    at_once = asyncio.Semaphore(WORKERS)
    # The Windows registry may call these plain text, which browsers refuse to run.
    for suffix, media_type in MEDIA_TYPES.items():
        mimetypes.add_type(media_type, suffix)

    async def guard(request: Request, proceed: Callable[[Request], Awaitable[Response]]) -> Response:
        if key and not hmac.compare_digest(request.scope["path"][1:].partition("/")[0].encode(), key.encode()):
            response = PlainTextResponse("This page needs its private link. Scan the code that farmfed shows.", 403)
        elif not key and not _is_own_browser(request, host):
            response = PlainTextResponse("This page answers only to its own address.", 403)
        else:
            response = await proceed(request)
        response.headers.update(HEADERS)
        return response

    async def diagnose(request: Request) -> Response:
        if (
            not 0 < int(request.headers.get("content-length", 0)) <= MOST_BYTES
            or "transfer-encoding" in request.headers
        ):
            return PlainTextResponse(f"Send at most {MOST_BYTES // 10**6} MB of photos at once.", 413)
        try:
            async with request.form(max_files=MOST_PHOTOS, max_fields=0) as form, at_once:
                uploads = [upload for upload in form.getlist("photo") if isinstance(upload, UploadFile)]
                return JSONResponse(await run_in_threadpool(lambda: _diagnose_uploads(current_model(), uploads)))
        except ClientDisconnect:
            return Response(status_code=400)

    def about(request: Request) -> Response:
        classes = current_model().card.classes
        return JSONResponse({"classes": classes, "most_photos": MOST_PHOTOS, "most_bytes": MOST_BYTES})

    static = StaticFiles(directory=str(files(__package__ or "") / "static"), html=True)
    routes = [Route("/diagnose", diagnose, methods=["POST"]), Route("/about", about), Mount("/", static)]
    return Starlette(
        routes=[Mount(f"/{key}", routes=routes)] if key else routes,
        middleware=[Middleware(BaseHTTPMiddleware, dispatch=guard)],
        exception_handlers={UserError: lambda request, error: PlainTextResponse(str(error), 503)},
    )


def _is_own_browser(request: Request, host: str) -> bool:
    """Return whether a request names this machine as its host, and comes from no other site.

    Another site open in the same browser could post here, or point its own name at this machine.
    """
    own_origin = f"http://{request.headers.get('host')}"
    return request.url.hostname in {*LOOPBACK_NAMES, host} and request.headers.get("origin", own_origin) == own_origin


def _diagnose_uploads(model: OnnxModel, uploads: Sequence[UploadFile]) -> dict[str, Any]:
    """Return the JSON reply to an upload: each photo's diagnosis and pictures, and one verdict for them all."""
    diagnoses: list[Diagnosis] = []
    photos: list[dict[str, Any]] = []
    size = model.card.preprocessing.image_size
    for upload in uploads:
        try:
            image = upright(upload.file, 2 * size)
        except UnreadablePhotoError as error:
            photos.append({"file": upload.filename, "error": str(error)})
            continue
        outputs = model(resize_square(image, size))
        shown = ImageOps.contain(image, (SIDE, SIDE))
        diagnosis = diagnosis_from(outputs, model.card, upload.filename or "")
        diagnoses.append(diagnosis)
        heat = None if diagnosis.doubt == "unfamiliar" else data_url(heat_map(shown, outputs.heat))
        photos.append(asdict(diagnosis) | {"picture": data_url(shown), "heat": heat})
    if not diagnoses:
        return {"verdict": None, "photos": photos}
    verdict = combine_diagnoses(diagnoses, model.card)
    why = DOUBTS[verdict.doubt] if verdict.doubt else None
    return {"verdict": asdict(verdict) | {"why": why}, "photos": photos}
