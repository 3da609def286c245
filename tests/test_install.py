import json
import subprocess
import sys
import venv

import pytest

pytestmark = pytest.mark.install


def wheel(repository, folder):
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--outdir", folder, repository], check=True)
    return next(folder.glob("*.whl"))


def git_url(repository, _):
    return f"git+{repository.as_uri()}"


@pytest.mark.parametrize("package", [wheel, git_url])
def test_the_demo_runs_from_a_fresh_install(package, repository, tmp_path):
    venv.create(tmp_path / "env", with_pip=True)
    pip = [tmp_path / "env/bin/pip", "install", "--quiet", "--constraint", repository / "constraints.txt"]
    subprocess.run([*pip, package(repository, tmp_path)], check=True, cwd=tmp_path)

    printed = subprocess.check_output([tmp_path / "env/bin/playmill", "demo", "--no-ui", "--json"], cwd=tmp_path)

    assert all(json.loads(printed)["samples"].values())
    assert list(tmp_path.glob("env/lib/*/site-packages/playmill/normalize/kernel.cu"))
