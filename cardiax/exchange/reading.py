"""Reading and parsing of CellML and .mmt files. No code in a file is executed."""

import re
from pathlib import Path
from typing import Any

import myokit
from lxml import etree

from cardiax._validation import import_optional
from cardiax.errors import InputError
from cardiax.exchange.cellml import convert_cellml
from cardiax.exchange.work_limit import limit_function_calls

MAX_FILE_BYTES = 20 * 2**20
MAX_VARIABLE_COUNT = 10_000
CELLML_VARIABLE_PATTERN = re.compile(r"<(?:\w+:)?variable\s")
MMT_VARIABLE_PATTERN = re.compile(r"^[ \t]*[\w()]+[ \t]*=", re.MULTILINE)
# The terms of the limit on the function calls of a parse. Published models take under 10 for each
# character, and Myokit takes up to 6 for each pair of variables in one component.
BASE_CALL_COUNT = 300_000
CALLS_PER_CHARACTER = 40
CALLS_PER_VARIABLE_PAIR = 10
EXPANSION_MESSAGE = (
    "The equations expand far beyond the size of the file. Assign nested function calls to "
    "variables, and remove unused variables."
)


def read_text(path: Path) -> str:
    """Return the text of a model file, with any CellML imports inlined.

    Args:
        path: A CellML or .mmt file.
    """
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(
            f"{path.name} is over {MAX_FILE_BYTES // 2**20} MB, too large for a cell model."
        )
    text = path.read_text("utf-8-sig", errors="replace")  # only comments are not ASCII
    if _is_xml(text) and _parse_xml(text).find("{*}import") is not None:
        return _inline_imports(text, path)
    return text


def parse_text(text: str, convert_time_units: bool) -> tuple[myokit.Model, myokit.Protocol | None]:
    """Return the validated model of a text, and its protocol if it has one.

    Args:
        text: CellML without imports, or the contents of an .mmt file.
        convert_time_units: As in `convert_cellml`.
    """
    try:
        with limit_function_calls(_compute_call_limit(text), EXPANSION_MESSAGE):
            if _is_xml(text):
                model = convert_cellml(_parse_xml(text), convert_time_units)
                protocol = None
            else:
                model, protocol = _parse_mmt(text)
            model.validate()
            model.code()  # This visits every repetition of an operand, as later stages do.
    except myokit.MyokitError as error:
        raise InputError(f"Myokit cannot read the model: {error}") from error
    return model, protocol


def _compute_call_limit(text: str) -> int:
    """Return how many function calls a parse may take.

    Myokit takes exponential time on nested user functions, on nested MathML operators that repeat
    an operand, such as `max`, and on unused variables that share dependencies.

    Args:
        text: As in `parse_text`.
    """
    pattern = CELLML_VARIABLE_PATTERN if _is_xml(text) else MMT_VARIABLE_PATTERN
    variable_count = len(pattern.findall(text))
    if variable_count > MAX_VARIABLE_COUNT:
        raise InputError(
            f"The file declares {variable_count:,} variables, but at most {MAX_VARIABLE_COUNT:,} "
            "are supported."
        )
    return (
        BASE_CALL_COUNT
        + CALLS_PER_CHARACTER * len(text)
        + CALLS_PER_VARIABLE_PAIR * variable_count**2
    )


def _parse_mmt(text: str) -> tuple[myokit.Model, myokit.Protocol | None]:
    if not re.search(r"^\[\[model\]\]", text, re.MULTILINE):
        raise InputError("The file is neither CellML nor .mmt with a [[model]] section, in UTF-8.")
    model, protocol, _script = myokit.parse(text)
    return model, protocol


def _is_xml(text: str) -> bool:
    return text.lstrip().startswith("<")


def _parse_xml(text: str) -> Any:
    parser = etree.XMLParser(
        encoding="utf-8", remove_comments=True, remove_pis=True, resolve_entities=False
    )
    try:
        root = etree.fromstring(text.lstrip().encode(), parser)
    except etree.XMLSyntaxError as error:
        raise InputError(f"The file is not well-formed XML: {error.msg}.") from error
    entity = next(root.iter(etree.Entity), None)
    if entity is not None:
        raise InputError(
            f"XML entities such as {entity.text} are not supported. Replace each with its value."
        )
    return root


def _inline_imports(text: str, path: Path) -> str:
    """Resolve imports with libCellML, since Myokit does not. Only local files are opened.

    Args:
        text: CellML with imports.
        path: Its file, which the imports are relative to.
    """
    libcellml = import_optional("libcellml", "CellML with imports")
    is_strict = False  # strict mode rejects CellML 1.0 and 1.1
    parser = libcellml.Parser(is_strict)
    importer = libcellml.Importer(is_strict)
    model = parser.parseModel(etree.tostring(_parse_xml(text), encoding="unicode"))
    importer.resolveImports(model, f"{path.resolve().parent}/")
    flat_model = None if importer.errorCount() else importer.flattenModel(model)
    for stage in (parser, importer):
        if stage.errorCount():
            raise InputError(f"The imports cannot be resolved: {stage.error(0).description()}")
    return libcellml.Printer().printModel(flat_model)
