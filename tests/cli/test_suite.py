"""`Suite`, in a library's own pytest."""

from collections import defaultdict
from xml.etree import ElementTree

from loaderproof._session.lookup import cases_of
from loaderproof._suite.cases import catalogue

HEAD = "import toys\nfrom loaderproof.testing import Suite\n"
OTHERS = len(cases_of("CORE-02")) - 1


def run_pytest(user, source, *arguments):
    """For each class, how each of its tests ended, and the message."""
    user.write("tests/test_mine.py", HEAD + source)
    user.write(
        "pytest.ini", "[pytest]\npythonpath = .\npython_classes = Test* *Suite\nfilterwarnings = error"
    )
    user.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    done = user.run("--junitxml=junit.xml", *arguments, module="pytest")
    assert done.returncode in (0, 1), done.stdout + done.stderr
    endings = defaultdict(list)
    for test in ElementTree.parse(user.folder / "junit.xml").iter("testcase"):
        ending = [(each.get("type") or each.tag, each.get("message")) for each in test] or [("passed", "")]
        endings[test.get("classname").rpartition(".")[2]] += ending
    return endings


def kinds(endings):
    return sorted(kind for kind, _ in endings)


def test_a_subclass_collects_every_case_and_the_base_none(user):
    source = "class Base(Suite):\n    quick = True\nclass TestMine(Base):\n    adapter = 'no_such'\n"
    endings = run_pytest(user, source, "--tb=no")
    assert list(endings) == ["TestMine"]
    assert kinds(endings["TestMine"]) == ["error"] * len(catalogue())
    assert "There is no implementation 'no_such'" in endings["TestMine"][0][1]


def test_verdicts_become_outcomes(user):
    user.write("tests/known.toml", '[[failure]]\nid = "CORE-02"\nreason = "it reads backwards"')
    source = """
class TestKnown(Suite):
    adapter = toys.Backwards
    known_failures = "known.toml"

class TestStale(Suite):
    adapter = toys.Right()
    known_failures = "known.toml"
    quick = True
"""
    endings = run_pytest(user, source, "-k", "CORE-02")

    assert kinds(endings["TestKnown"]) == ["passed"] + ["pytest.xfail"] * OTHERS
    assert ("pytest.xfail", "known failure: it reads backwards") in endings["TestKnown"]
    assert kinds(endings["TestStale"]) == ["failure"] + ["pytest.skip"] * OTHERS
    assert "remove it from" in endings["TestStale"][0][1]


def test_under_xdist_a_crash_fails_the_test_that_it_blocks_if_its_own_is_left_out(user):
    source = """
class Crashing(toys.Right):
    def order(self, setup):
        raise RuntimeError("no luck")

class TestMine(Suite):
    adapter = Crashing
    quick = True
"""
    arguments = "-p", "xdist", "-n", "1", "--import-mode=importlib", "-k", "CORE-02 or MP-01"
    endings = run_pytest(user, source, *arguments)["TestMine"]

    (failure,) = [message for kind, message in endings if kind == "failure"]
    assert "CORE-01: the loader raised RuntimeError" in failure
    assert ("pytest.skip", "unsupported: a toy has one process and one order") in endings
