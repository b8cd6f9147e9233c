"""How `./dev conformance` scores a run. The suite itself is too long for CI."""

import json

from conformance import report


def entry(text, state, attempts=1, kind="It"):
    found = {"ContainerHierarchyTexts": ["[sig-node]"], "LeafNodeText": text, "LeafNodeType": kind}
    return found | {"State": state, "NumAttempts": attempts}


def read(tmp_path, *entries, reasons=None):
    file = tmp_path / "report.json"
    file.write_text(json.dumps([{"SpecReports": entries, "SpecialSuiteFailureReasons": reasons}]))
    return report.read(file)


def test_only_specs_that_were_started_count(tmp_path, capsys):
    set_up = entry("", "passed", kind="SynchronizedBeforeSuite")
    specs = read(tmp_path, set_up, entry("a", "passed"), entry("b", "skipped"), entry("other", "skipped", attempts=0))
    assert report.show(specs, {})
    assert capsys.readouterr().out.endswith("1 passed, 0 failed, 1 skipped\n")


def test_a_known_failure_lowers_the_score_and_any_other_fails_the_run(tmp_path, capsys):
    specs = read(tmp_path, entry("a", "passed"), entry("odd one", "timedout"))
    assert report.show(specs, {"odd": "a reason"})
    assert capsys.readouterr().out.endswith("a reason\n1 passed, 1 failed, 0 skipped\n")
    assert not report.show(specs, {"another": "a reason"})


def test_a_run_that_was_cut_short_or_ran_nothing_fails(tmp_path):
    assert not report.show(read(tmp_path), {})
    assert not report.show(read(tmp_path, entry("a", "passed"), reasons=["Suite Timeout Elapsed"]), {})
    assert not report.show(read(tmp_path, entry("a", "passed"), entry("", "failed", kind="BeforeSuite")), {})
