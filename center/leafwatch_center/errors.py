"""Errors that the web application maps to a specific HTTP status."""

from leafwatch.errors import LeafwatchError


class NotFoundError(LeafwatchError):
    """The requested station, plant, alert or image does not exist (HTTP 404)."""


class ImageNotFoundError(NotFoundError):
    def __init__(self, image_id: int) -> None:
        super().__init__(f"image {image_id} does not exist or has expired")
