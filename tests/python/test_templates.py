import uuid

import e2b
import pytest

from blocking import Blocking
from support import sh


@pytest.fixture
def templates(sdk):
    return e2b.Template if sdk is e2b.Sandbox else Blocking(e2b.AsyncTemplate)


def test_a_template_is_built_with_its_files_and_its_server(templates, create, tmp_path):
    (tmp_path / "index.html").write_text("page")
    name, log = f"site-{uuid.uuid4()}", []
    recipe = (
        e2b.Template(file_context_path=tmp_path)
        .from_template("base")
        .copy("index.html", "site/", force_upload=False)
        .set_envs({"PLACE": "$HOME/site"})
        .set_start_cmd("python3 -m http.server -d $PLACE 8000", e2b.wait_for_port(8000))
    )
    built = templates.build(recipe, name, tags=["default", "v1"], on_build_logs=log.append)
    assert any("[1/2] COPY index.html site/" in entry.message for entry in log)
    assert templates.get_build_status(built).status == "ready"
    assert sh(create(template=f"{name}:v1"), "curl -s localhost:8000") == "page"


def test_a_failed_step_raises_its_output(templates):
    recipe = e2b.Template().from_template("base").run_cmd("echo no luck; exit 7")
    with pytest.raises(e2b.BuildException, match=r"exit status 7\s+no luck"):
        templates.build(recipe, "broken")
    assert not templates.exists("broken")
