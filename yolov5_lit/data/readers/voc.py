"""Pascal VOC datasets: one XML file for each image."""

from array import array
from collections.abc import Mapping, Sequence
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from yolov5_lit.data.readers.disk import Disk
from yolov5_lit.data.readers.draft import NO_SIZE, Draft, Reading, class_name
from yolov5_lit.data.readers.limits import MAX_LABEL_BYTES
from yolov5_lit.data.readers.report import FileFaultError, Report, quoted
from yolov5_lit.data.readers.voc_layout import voc_splits


def read_voc(
    disk: Disk, report: Report, root: str, given_names: Sequence[str], image_sets: Mapping[str, Sequence[str]]
) -> Reading:
    labels = {name: label for label, name in enumerate(given_names)}  # grows as classes are met, unless given
    drafts = {}
    for split, pairs in voc_splits(disk, report, root, image_sets).items():
        drafts[split] = draft = Draft(report)
        for image, file in pairs.items():
            _read_image(disk, draft, image, file, labels, closed=bool(given_names))
        draft.reject_shared_label_files()
    if not drafts:
        raise FileFaultError(f"{root}: its image sets list none of its images")

    names = list(given_names or sorted(labels))
    final_label = {labels[name]: label for label, name in enumerate(names)}
    for draft in drafts.values():
        draft.labels = array("q", map(final_label.__getitem__, draft.labels))
    return Reading("VOC", names, range(len(names)), drafts)


def _read_image(disk: Disk, draft: Draft, path: str, file: str, labels: dict[str, int], closed: bool) -> None:
    if not file:
        draft.add_image(path, file)
        return
    try:
        annotation, lines = _parse_xml(file, disk.read_bytes(file, MAX_LABEL_BYTES))
    except FileFaultError as error:
        draft.reject(draft.add_image(path, file), error.faults[0])
        return
    image = draft.add_image(path, file, _declared_size(annotation))
    for element in annotation.iter("object"):
        try:
            name = class_name(_text(element, "name"))
            corners = [_number(element, f"bndbox/{corner}") for corner in ("xmin", "ymin", "xmax", "ymax")]
            if closed and name not in labels:
                raise ValueError(f"the class {quoted(name)} is not in data.names")
        except ValueError as error:
            draft.reject_object(image, lines[element], str(error))
        else:
            difficult = element.findtext("difficult", "").strip().lower() in ("1", "1.0", "true", "yes")
            draft.add_object(image, lines[element], labels.setdefault(name, len(labels)), corners, difficult=difficult)


def _parse_xml(file: str, content: bytes) -> tuple[Element, dict[Element, int]]:
    """The tree, with tags in lower case and without namespaces, and the line of each element."""
    parser, builder = expat.ParserCreate(), TreeBuilder()
    lines: dict[Element, int] = {}

    def start(tag: str, _attributes: object) -> None:
        lines[builder.start(tag.rpartition(":")[2].lower(), {})] = parser.CurrentLineNumber

    def refuse_entity(*_: object) -> None:
        raise FileFaultError(f"{file}:{parser.CurrentLineNumber}: declares an XML entity, which labels have no use for")

    parser.StartElementHandler = start
    parser.EndElementHandler = builder.end
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = refuse_entity
    try:
        parser.Parse(content, True)
    except expat.ExpatError as error:
        cause = f"not valid XML, or not in its declared encoding: {expat.ErrorString(error.code)}"
        raise FileFaultError(f"{file}:{error.lineno}: {cause}") from error
    except (ValueError, LookupError) as error:
        raise FileFaultError(f"{file}:1: its encoding cannot be read ({error}); save it as UTF-8") from error
    root = builder.close()
    if root.tag != "annotation" and root.find("object") is None:
        raise FileFaultError(f"{file}:{lines[root]}: not a Pascal VOC file: it starts with <{root.tag}>")
    return root, lines


def _declared_size(annotation: Element) -> tuple[float, float]:
    """Only ever used to tell that the labels ignore the image's EXIF rotation."""
    try:
        return _number(annotation, "size/width"), _number(annotation, "size/height")
    except ValueError:
        return NO_SIZE


def _text(parent: Element, path: str) -> str:
    found = parent.findall(path)
    if len(found) > 1:
        raise ValueError(f"the object has more than one <{path}>")
    if not found or not (text := (found[0].text or "").strip()):
        raise ValueError(f"the object has no <{path}>")
    return text


def _number(parent: Element, path: str) -> float:
    text = _text(parent, path)
    try:
        return float(text)
    except ValueError:
        advice = "; write it with a decimal point and no comma" if "," in text else ""
        raise ValueError(f"<{path}> is {quoted(text)}, not a number{advice}") from None
