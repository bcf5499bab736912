"""The address at which a site or a device serves its API."""

from pathlib import Path

from fedprompt.core.errors import require_extra
from fedprompt.site.config import GalleryConfig
from fedprompt.web.operators import Operators
from fedprompt.web.server import Endpoint


def endpoint_of(config: GalleryConfig, state: Path) -> Endpoint:
    require_extra("api", "--api")
    return Endpoint.parse(
        config.api or "",
        config.api_token_file,
        operators=Operators(state),
        certificate=config.tls_cert,
        key=config.tls_key,
        is_trusted=config.trusted_network,
    )
