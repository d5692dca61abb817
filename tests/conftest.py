import json
import os
import shutil
import subprocess
from pathlib import Path
from textwrap import dedent

import pytest

ROOT = Path(__file__).parents[1]


def pytest_configure():
    if os.environ.get("PERCLOCK_REQUIRE_PYTORCH"):
        try:
            import torch  # noqa: F401
        except ImportError as error:
            raise pytest.UsageError(
                f"PERCLOCK_REQUIRE_PYTORCH is set, and PyTorch cannot be imported: {error}. "
                "Install it, or unset the variable to skip its tests"
            ) from error


def on_gpu(framework):
    module = pytest.importorskip(framework)
    if not module.cuda.is_available():
        pytest.skip("no GPU")
    return module


@pytest.fixture(params=["cpu", "cuda"])
def torch_anywhere(request):
    """PyTorch, which makes its tensors on the CPU, and then on a GPU."""
    torch = on_gpu("torch") if request.param == "cuda" else pytest.importorskip("torch")
    torch.manual_seed(0)
    with torch.device(request.param):
        yield torch


class Perclock:
    """The built binary, run in a scratch folder."""

    def __init__(self, folder, env):
        self.path = str(Path(os.environ.get("PERCLOCK", ROOT / "build/release/perclock")).resolve())
        self.folder = folder
        self.env = env

    def start(self, *args, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        return subprocess.Popen(
            [self.path, *args], cwd=self.folder, env=self.env, text=True, **options
        )

    def run(self, *args, **options):
        with self.start(*args, **options) as process:
            out, err = process.communicate(timeout=120)
        return subprocess.CompletedProcess(args, process.returncode, out, err)

    def result(self, *args):
        done = self.run(*args, "--json", "-")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)


@pytest.fixture
def perclock(tmp_path):
    """Sees no GPU, whatever the machine has."""
    return Perclock(tmp_path, {**os.environ, "CUDA_VISIBLE_DEVICES": ""})


@pytest.fixture
def gpu(tmp_path):
    program = Perclock(tmp_path, os.environ)
    probe = program.run("measure", "spin", "--budget", "1ms")
    if "no usable GPU" in probe.stderr:
        pytest.skip(probe.stderr.strip())
    return program


@pytest.fixture
def judge(tmp_path):
    """Judges sources on the host. With no submission, the problem is its own."""
    import perclock

    def run(problem, *submissions, **options):
        files = [tmp_path / f"file{i}.py" for i in range(1 + len(submissions))]
        for path, source in zip(files, (problem, *submissions), strict=True):
            path.write_text(dedent(source))
        return perclock.judge(files[0], files[1:] or files, device="host", budget=0.01, **options)

    return run


@pytest.fixture(scope="session")
def plugins():
    """The two builds of tests/plugins/chain.cu, which lie beside the binary."""
    folder = Path(Perclock(None, None).path).parent
    return [folder / "plugin_100.so", folder / "plugin_102.so"]


@pytest.fixture(scope="session")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not shutil.which("chromium"):
        pytest.skip("Chromium is missing")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("LD_PRELOAD", raising=False)  # Chromium hangs under a sanitizer's runtime
        driver = playwright.sync_playwright().start()
    yield driver.chromium.launch(executable_path=shutil.which("chromium"))
    driver.stop()


@pytest.fixture
def open_page(browser):
    """Opens a report and waits for its charts. Any error or request fails the test."""
    context = browser.new_context(offline=True)
    problems = []

    def open_file(path, width=1200, frame=0):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        page.on("console", lambda line: problems.append(line.text))
        page.on("pageerror", problems.append)
        page.on("request", lambda sent: sent.url == path.as_uri() or problems.append(sent.url))
        page.goto(path.as_uri())
        page.frames[frame].wait_for_selector("body.drawn")
        return page.frames[frame]

    yield open_file
    context.close()
    assert problems == []


@pytest.fixture(scope="session")
def validate():
    import jsonschema

    schema = json.loads((ROOT / "docs/result.schema.json").read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema).validate
