"""How the benchmark sums up its runs."""

from bench.subjects import DAVIT, FLOOR, Subject
from bench.turns import Turns


def test_ratios_are_taken_within_a_run_and_a_failing_peer_loses_only_that_run():
    seconds = {FLOOR: [1, 2, 10], DAVIT: [3, 4, 11], "shaky": [5, None, 30], "broken": [None] * 3}

    def run(subject):
        if (took := seconds[subject.name].pop(0)) is None:
            raise RuntimeError("it crashed")
        return {"Time (s)": took}

    subjects = [Subject(FLOOR), Subject(DAVIT), Subject("shaky", "command"), Subject("broken", "command")]
    turns = Turns()
    assert turns.measure("Work", subjects, run, 3, ["Time (s)"]) == {
        FLOOR: {"Time (times the floor)": 1, "Time (s)": 2},
        DAVIT: {"Time (times the floor)": 2, "Time (s)": 4},
        "shaky": {"Time (times the floor)": 4, "Time (s)": 17.5},
    }
    assert [failure.split()[0] for failure in turns.failures] == ["broken", "shaky", "broken", "broken"]
