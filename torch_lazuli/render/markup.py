"""Builds HTML and SVG as a tree, so that text can only ever be text."""

from xml.etree.ElementTree import Element

from torch_lazuli.wording import printable


def element(tag: str, *children: Element | str | None, **attributes: str | float) -> Element:
    """`tag` may name classes, as in "div.card". Underscores in attributes' names become hyphens."""
    name, *classes = tag.split(".")
    node = Element(name, {"class": " ".join(classes)} if classes else {})
    for key, value in attributes.items():
        text = printable(value) if isinstance(value, str) else f"{round(value, 2):g}"
        node.set(key.replace("_", "-"), text)
    for child in children:
        if isinstance(child, Element):
            node.append(child)
        elif child and len(node):
            node[-1].tail = (node[-1].tail or "") + printable(child)
        elif child:
            node.text = (node.text or "") + printable(child)
    return node
