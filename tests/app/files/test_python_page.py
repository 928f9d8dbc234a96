import re
from pathlib import Path

PAGE = Path(__file__).parents[3] / "docs/python.md"


def test_the_examples_run_in_order(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = PAGE.read_text(encoding="utf-8"), {}
    for example in re.finditer(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        lines_before = "\n" * text.count("\n", 0, example.start(1))  # so that a failure names the page's line
        exec(compile(lines_before + example[1], PAGE, "exec"), names)
    assert names["dense"].method == "efs"
