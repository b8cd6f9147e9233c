"""`davit test`, with the podman provider as its subject."""

import codecs

import pytest

from harness import DAVIT, run

OBSERVE = """\
name: an unknown pod is absent
steps:
  - call: workloads.observe
    with: {ids: [{uid: u1}]}
    http:
      - request: GET /v4.0.0/libpod/pods/davit_u1_0/json
        reply: {status: 404}
    result: [{ok: null}]
"""
EXCHANGE = OBSERVE[OBSERVE.index("      - request") : OBSERVE.index("    result")]


def davit_test(*paths):
    return run(DAVIT, "test", "podman", *paths, check=False)


def test_a_folder_is_searched_however_its_files_were_saved(tmp_path):
    (tmp_path / "nested").mkdir()
    (tmp_path / "plain.yaml").write_text(f"{OBSERVE}---\n{OBSERVE}")
    (tmp_path / "nested/windows.YML").write_bytes(codecs.BOM_UTF8 + OBSERVE.replace("\n", "\r\n").encode())
    (tmp_path / "notes.txt").write_text("not a scenario")
    result = davit_test(tmp_path)
    assert (result.returncode, result.stdout.splitlines()[-1]) == (0, "3 passed, 0 failed")


def test_each_kind_of_mismatch_is_shown_and_the_rest_still_run(tmp_path):
    changes = [
        ("davit_u1_0", "davit_u2_0", '-   "path": "/v4.0.0/libpod/pods/davit_u2_0/json"\n  +   "path": "/v4'),
        ("{ok: null}", "{ok: {state: active}}", "step 1 (line 12), workloads.observe: the result differs"),
        (f"    http:\n{EXCHANGE}", "", "request 1 was not expected\n  + GET /v4.0.0/libpod/pods/davit_u1_0/json"),
        (EXCHANGE, f"{EXCHANGE}      - request: GET /more\n", "never came\n  - GET /more"),
        ("result: [{ok: null}]", "error: {kind: denied}", "it should have failed"),
        ("uid: u1", "udi: u1", "`udi` is unknown in `ids`"),
        ("workloads.observe", "workloads.look", "it takes: provider.describe, "),
        ("steps:", "settings: {sockett: /s}\nsteps:", "sockett"),
    ]
    file = tmp_path / "all.yaml"
    file.write_text("---\n".join([*(OBSERVE.replace(old, new) for old, new, _ in changes), OBSERVE]))
    result = davit_test(file)
    assert (result.returncode, result.stdout.splitlines()[-1]) == (1, f"1 passed, {len(changes)} failed")
    for report, (_, _, expected) in zip(result.stdout.split("FAIL ")[1:], changes, strict=True):
        assert expected in report


@pytest.mark.parametrize(
    ("content", "expected"), [(OBSERVE.replace("result", "reslut"), "line 8"), ("", "holds no scenario")]
)
def test_a_faulty_file_is_named_before_anything_runs(tmp_path, content, expected):
    (tmp_path / "a.yaml").write_text(OBSERVE)
    (tmp_path / "b.yaml").write_text(content)
    result = davit_test(tmp_path)
    assert (result.returncode, result.stdout) == (1, "")
    assert "b.yaml" in result.stderr
    assert expected in result.stderr
