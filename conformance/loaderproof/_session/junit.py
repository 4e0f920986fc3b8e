"""JUnit XML, made from the result and not by pytest, whose test names differ between installations."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from loaderproof._session.known import Entry
from loaderproof._session.session import excuse_for
from loaderproof._session.wording import describe_case
from loaderproof_reports._formats.conformance import CaseResult, ConformanceResult
from loaderproof_reports._formats.files import write_atomically
from loaderproof_reports._text import printable

SUFFIX = ".junit.xml"


def write_junit(result: ConformanceResult, stale: Sequence[Entry], path: Path) -> None:
    name = printable(result.implementation.name)
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name=name, timestamp=result.started.isoformat())
    for case in result.cases:
        names = {"classname": f"{name}.{case.requirement}", "name": case.id}
        test = ElementTree.SubElement(suite, "testcase", names, time=f"{case.seconds:.3f}")
        if ending := _ending(case, stale):
            tag, message, text = ending
            ElementTree.SubElement(test, tag, message=printable(message)).text = text
    suite.set("tests", str(len(suite)))
    suite.set("time", f"{sum(case.seconds for case in result.cases):.3f}")
    for count, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(count, str(len(suite.findall(f"testcase/{tag}"))))
    ElementTree.indent(root)
    write_atomically(path, ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))


def _ending(case: CaseResult, stale: Sequence[Entry]) -> tuple[str, str, str] | None:
    """The tag, message and text that mark a test as other than passed."""
    if case.outcome == "pass":
        listing = [entry for entry in stale if any(each.id == case.id for each in entry.cases)]
        return ("failure", listing[0].stale_message, "") if listing else None
    if case.outcome in ("unsupported", "not_run"):
        return "skipped", f"{case.outcome.replace('_', ' ')}: {case.message}", ""
    if excuse := excuse_for(case):
        return "skipped", excuse, describe_case(case)
    return "error" if case.outcome == "error" else "failure", case.message, describe_case(case)
