"""The media types that determine how a request body is encoded."""

JSON_MEDIA_TYPE = "application/json"
FORM_MEDIA_TYPE = "application/x-www-form-urlencoded"
MULTIPART_MEDIA_TYPE = "multipart/form-data"
BINARY_MEDIA_TYPE = "application/octet-stream"


def parse_media_type(content_type: str) -> str:
    """Return the value of a `Content-Type` header in lower case, without its parameters."""
    return content_type.partition(";")[0].strip().lower()


def is_json_media_type(media_type: str) -> bool:
    return media_type.endswith(("/json", "+json"))
