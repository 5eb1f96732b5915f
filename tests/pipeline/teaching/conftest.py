import pytest

from tests.image_text import write_image_text_model
from tests.projects import make_project

CONFIG = """\
experts: [{model}]
precision: float32
workdir: run
target: {{media: source}}
evaluation: {{captions: source.csv}}
"""


@pytest.fixture(scope="session")
def indexed_once(tmp_path_factory):
    """24 pictures under a seeded model that knows no word, with no source."""
    folder = tmp_path_factory.mktemp("teaching")
    project = make_project(folder / "project")
    project.path.write_text(CONFIG.format(model=write_image_text_model(folder / "model")))
    project.run()
    return project


@pytest.fixture
def indexed(indexed_once, tmp_path):
    return indexed_once.copy(tmp_path / "project")
