"""Runs the commands that the manual shows, and follows its links.

Each page's `sh` blocks run in order in an empty folder. Blocks marked `console` need a download, a
cluster, the checkout or a long wait, and are not run here.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def anchors(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    titles = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def broken_links(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield f"{page}: {link} leads nowhere"


def failed_commands(page):
    blocks = re.findall(
        r"^```sh\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL
    )
    path = f"{ROOT / 'target/release'}{os.pathsep}{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            ["bash", "-euxo", "pipefail", "-c", "".join(blocks)],
            cwd=folder,
            env=os.environ | {"PATH": path, "HOME": folder},
            capture_output=True,
            text=True,
            check=False,
        )
    if done.returncode != 0:
        yield f"{page}:\n{done.stderr[-2000:]}"
    if blocks:
        print(f"{page}: {len(blocks)} blocks run")


def main():
    os.chdir(ROOT)
    names = (
        sys.argv[1:]
        or subprocess.check_output(["git", "ls-files", "*.md"], text=True).split()
    )
    pages = [Path(name) for name in names]
    faults = [fault for page in pages for fault in broken_links(page)]
    faults += [fault for page in pages for fault in failed_commands(page)]
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
