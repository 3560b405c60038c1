"""Times the playground in Chromium, on a site that it builds and serves on localhost.

python tests/benchmarks/playground.py [BUILT_SITE]
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from playwright.sync_api import sync_playwright
from results import HEAD, ahead, under
from timing import seconds

import opspec

# The seconds from now until the first frame that shows an answer.
ANSWERED = """async (act) => {
  const start = performance.now();
  await new Promise((done) => {
    const watcher = new MutationObserver(() => {
      if (!document.querySelector("[data-state=right], [data-state=wrong]")) return;
      watcher.disconnect();
      requestAnimationFrame(() => setTimeout(done));
    });
    act();
    watcher.observe(document.body, { subtree: true, attributeFilter: ["data-state"] });
  });
  return (performance.now() - start) / 1000;
}"""
CLICK = f"() => ({ANSWERED})(() => document.querySelector('.opspec-try button').click())"
EDIT = f"""async (width) => {{
  const {{ EditorView }} = await import("@codemirror/view");
  const view = EditorView.findFromDOM(document.querySelector(".cm-editor"));
  const {{ index, 0: old }} = /(?<=width = )\\d+/.exec(view.state.doc.toString());
  const changes = {{ from: index, to: index + old.length, insert: String(width) }};
  return ({ANSWERED})(() => view.dispatch({{ changes }}));
}}"""


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


def measure(playwright, address):
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    clicks, later, edits, widths = [], [], [], range(780, 960, 12)
    for _ in range(3):
        # A new browser has nothing in its caches.
        browser = playwright.chromium.launch(executable_path=program)
        page = browser.new_page()
        page.goto(address, wait_until="networkidle")
        clicks.append(page.evaluate(CLICK))
        for width in widths:
            page.wait_for_selector(".pg-panel[aria-busy=false]")
            edits.append(page.evaluate(EDIT, width))
        assert f"{widths[-1]}]" in page.inner_text(".cm-content")
        page.reload(wait_until="networkidle")
        later.append(page.evaluate(CLICK))
        assert page.locator("[data-state=right]").count() == 1
        browser.close()
    text = opspec.zoo("vit_base").read_text(encoding="utf-8")
    native = [seconds(partial(opspec.resolve, text, constants={"width": w})) for w in widths]
    print(HEAD)
    under("Playground: from a first click to ViT-Base's shapes", statistics.median(clicks), 3)
    under("The same on a later page", statistics.median(later), 3)
    under("Playground: an edit of ViT-Base, until it is drawn", statistics.median(edits), 0.1)
    ahead("The same edit", statistics.median(edits), "`opspec.resolve`", statistics.median(native))


def main():
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        if not sys.argv[1:]:
            build = [sys.executable, "-m", "opspec", "docs", "--build", "--no-plots", "--out", "."]
            on = os.environ | {"OPSPEC_PLAYGROUND": "on"}
            subprocess.run(build, cwd=folder, env=on, check=True, capture_output=True)
        site = sys.argv[1] if sys.argv[1:] else Path(folder, "site")
        with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=site)) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            origin = f"http://127.0.0.1:{server.server_port}"
            measure(playwright, f"{origin}/reference/networks/vit_base/")
            server.shutdown()


if __name__ == "__main__":
    main()
