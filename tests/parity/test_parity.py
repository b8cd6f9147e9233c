"""Davit on Podman gives the answers that a real kubelet gave."""

from parity import catalogue, score
from parity.nodes import ask_davit

# Podman's work on the CPU bounds the run, so more cases at once would not shorten it. They would only make each
# container's start wait its turn, until a case that starts several in a row misses its deadline.
WORKERS = 6


def test_every_case_is_recorded():
    assert {case.name for case in catalogue.select(slow=True)} == set(score.recorded())


def test_a_known_difference_excuses_only_its_own_answer():
    expected = {"a.b": {"status": {"phase": "Failed", "reason": "x"}}}
    actual = {"a.b": {"status": {"phase": "Running"}}}
    result = score.Score(expected, actual, {"a.*:status.reason": "why"})
    assert [difference.answer for difference in result.unexplained] == ["status.phase"]


def test_davit_on_podman_answers_as_the_kubelet_did(podman):
    cases, known = catalogue.select(), score.known_differences("podman")
    answers = ask_davit(cases, podman, workers=WORKERS)
    result = score.Score(score.recorded(), answers, known)
    assert not result.unexplained, str(result)
