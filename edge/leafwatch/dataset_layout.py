"""Directory names that are reserved in a training dataset, and therefore cannot be labels."""

import re

SPLIT_DIRECTORY_PATTERN = re.compile(r"(train|val|test)(?:ing|id|idation)?(?:[ _-]?(?:set|data|\d{4}))?", re.IGNORECASE)
MASK_DIRECTORY_PATTERN = re.compile(
    r"(?:.*[ _-])?(?:masks?|labels?|annotations?|segmentation(?:class|object)?s?|gt)", re.IGNORECASE
)
IMAGE_DIRECTORY_NAME = "images"
