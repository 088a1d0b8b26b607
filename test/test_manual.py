"""Run the Python examples of the manual. The blocks of one page form one program."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from ros_refexp.core.common.images import write_image

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PROGRAMS = {
    page.name: "\n".join(blocks)
    for page in PAGES
    if (blocks := PYTHON_BLOCK.findall(page.read_text(encoding="utf-8")))
}
EXPECTED_STDOUT = {
    "poses-and-tracking.md": r"(?s)(?!None\n).+",
    "python-and-cli.md": r"Box\(.*\) [01]\.\d+\nthe .*motorcycle.*\n",
}
"""The pattern of each page's output. The other pages print nothing."""
SKIP_REASONS = {"moveit.md": "the example needs a MoveItPy instance for a configured arm"}


def test_manual_has_examples_on_every_listed_page():
    assert PROGRAMS.keys() >= EXPECTED_STDOUT.keys() | SKIP_REASONS.keys()


@pytest.mark.usefixtures("pipeline")
@pytest.mark.parametrize("page_name", PROGRAMS)
def test_manual_examples_without_torch_print_expected_output(page_name, tmp_path, garage_image):
    if page_name in SKIP_REASONS:
        pytest.skip(SKIP_REASONS[page_name])
    write_image(tmp_path / "photo.jpg", garage_image)
    program = f"{PROGRAMS[page_name]}\nimport sys; assert 'torch' not in sys.modules"
    stdout = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert re.fullmatch(EXPECTED_STDOUT.get(page_name, ""), stdout), stdout
