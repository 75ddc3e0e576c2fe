"""Converts SIRI XML to the structure of SIRI JSON, so that one decoder serves both."""

from collections.abc import Iterable
from typing import Any

from lxml import etree  # type: ignore[attr-defined]

from ..formats.errors import CorruptFileError, NotPingsError
from .siri import VEHICLE_TAGS


def parse_siri_xml(name: str, content: bytes) -> dict[str, Any]:
    """Parse the UTF-8 `content`. libxml2 rejects nesting deeper than 256 levels."""
    parser = etree.XMLParser(
        encoding="utf-8", resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True
    )
    try:
        root = etree.fromstring(content, parser)
    except etree.XMLSyntaxError as error:
        raise CorruptFileError(f"{name} is not valid XML: {' '.join(error.msg.split())}") from None
    if root.getroottree().docinfo.doctype:
        raise NotPingsError(f"{name} has a DOCTYPE, which SIRI never has; entities are not expanded")
    return _convert_elements([root], is_in_vehicle=False)


def _convert_elements(elements: Iterable[etree._Element], is_in_vehicle: bool) -> dict[str, Any]:
    """Map each tag to a list of its values or, within a VehicleActivity, each of VEHICLE_TAGS to its first value."""
    children: dict[str, Any] = {}
    for element in elements:
        tag = element.tag.rpartition("}")[2]
        if not is_in_vehicle:
            value = _convert_elements(element, tag == "VehicleActivity") if len(element) else element.text or ""
            children.setdefault(tag, []).append(value)
        elif tag in VEHICLE_TAGS and tag not in children:
            children[tag] = _convert_elements(element, True) if len(element) else element.text
    return children
