import runpy

from labelled import records, write
from studies import EXPERIMENTS, write_benchmarks


def test_a_pilots_score_follows_its_rate_and_not_the_dev_split(tmp_path, trained):
    pilot, model = runpy.run_path(str(EXPERIMENTS / "pilot.py"))["pilot"], trained()
    benchmarks = write_benchmarks(tmp_path)
    scores = pilot(model, "NER", 1e-2, benchmarks)
    assert scores["metrics"] != pilot(model, "NER", 1e-9, benchmarks)["metrics"]
    write(benchmarks / "conll2003" / "dev.jsonl", records("tagging", 7, 5))
    assert pilot(model, "NER", 1e-2, benchmarks) == scores
