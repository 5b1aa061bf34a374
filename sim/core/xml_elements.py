"""Streaming over the elements of a user's XML file."""

from collections.abc import Iterator
from typing import IO
from xml.etree.ElementTree import Element, ParseError, XMLPullParser

from .exceptions import InputError
from .table_reader import BLOCK_BYTES

MAX_DEPTH = 32


def iterate_elements(file: IO[bytes], tags: set[str]) -> Iterator[Element]:
    """Yield each complete element whose tag is in `tags`, and then discard it. Tags lose their namespace."""
    parser: XMLPullParser = XMLPullParser(["start", "end"])
    ancestors: list[Element] = []
    data = file.read(BLOCK_BYTES).lstrip()
    overlap = b""
    try:
        while data:
            if b"<!DOCTYPE" in (overlap + data).replace(b"\0", b""):  # without NULs, UTF-16 matches too
                raise InputError("XML with a DOCTYPE or entities is refused")
            if len(data) == BLOCK_BYTES and b"<" not in data:
                raise InputError(f"a tag or text is longer than the limit of {BLOCK_BYTES >> 20} MB")
            parser.feed(data)
            for event, element in parser.read_events():  # type: ignore[misc]
                assert isinstance(element, Element)
                if event == "start":
                    element.tag = element.tag.rpartition("}")[2].lower()
                    ancestors.append(element)
                    if len(ancestors) > MAX_DEPTH:
                        raise InputError(f"elements are nested deeper than the limit of {MAX_DEPTH}")
                elif ancestors.pop().tag in tags:
                    yield element
                    if ancestors:
                        ancestors[-1].remove(element)
            data, overlap = file.read(BLOCK_BYTES), data[-20:]
        parser.close()
    except (ParseError, LookupError) as error:
        raise InputError(f"the XML is malformed or truncated: {error}") from None
