"""Lays out a plugin for goplugin publish, so that it needs only Python where it is installed.

The script's directory has the plugin's code, goplugin.json and requirements.txt. The output has a
directory for each platform, with the wheels for each version of Python. pip evaluates a
requirement's markers for this machine, and not for the platform.
"""

import argparse
import filecmp
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def manylinux(machine: str) -> list[str]:
    """Lists the tags that glibc 2.28 can load, since pip does not infer the older ones."""
    return [f"manylinux_2_{minor}_{machine}" for minor in range(28, 16, -1)] + [f"manylinux2014_{machine}"]


WHEEL_TAGS = {
    "darwin_amd64": ["macosx_13_0_x86_64"],
    "darwin_arm64": ["macosx_13_0_arm64"],
    "linux_amd64": manylinux("x86_64"),
    "linux_arm64": manylinux("aarch64"),
}

# With -S, no library of the machine can take the place of a bundled one, or hide that one is missing.
LAUNCHER = """\
#!/usr/bin/env -S python3 -S
import os
import runpy
import sys

top = os.path.dirname(os.path.realpath(__file__))
version = "%d.%d" % sys.version_info[:2]
libraries = os.path.join(top, "lib", version)
if not os.path.isdir(libraries):
    sys.exit("This plugin runs under Python {versions}, but %s is %s." % (sys.executable, version))
sys.path[:0] = [os.path.join(top, "plugin"), libraries]
runpy.run_path(os.path.join(top, "plugin", {script!r}), run_name="__main__")
"""


def install(requirements: Path, platform: str, version: str, target: Path) -> None:
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--only-binary=:all:"]
    command += [f"--platform={tag}" for tag in WHEEL_TAGS[platform]]
    command += [f"--python-version={version}", f"--requirement={requirements}", f"--target={target}"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(
            f"{result.stderr}pip could not fetch the libraries for Python {version} on {platform}. "
            "If one has no wheel for those, leave out that version or that platform."
        )
    # Those scripts name this machine's interpreter.
    shutil.rmtree(target / "bin", ignore_errors=True)


def is_same(a: Path, b: Path) -> bool:
    if a.is_file() and b.is_file():
        return filecmp.cmp(a, b, shallow=False)
    if not (a.is_dir() and b.is_dir()):
        return False
    names = {entry.name for entry in [*a.iterdir(), *b.iterdir()]}
    return all(is_same(a / name, b / name) for name in names)


def share(libraries: Path, earlier: Path) -> None:
    """Replaces each package that an earlier version of Python has too with a link."""
    for package in list(libraries.iterdir()):
        if package.is_dir() and is_same(package, earlier / package.name):
            shutil.rmtree(package)
            package.symlink_to(Path("..", earlier.name, package.name))


def precompile(top: Path, version: str) -> None:
    """Spares each start the compiler, if this machine has that Python. An installed plugin cannot cache."""
    is_own = version == f"{sys.version_info.major}.{sys.version_info.minor}"
    python = sys.executable if is_own else shutil.which(f"python{version}")
    if python is None:
        return
    command = [python, "-m", "compileall", "-qq", "--invalidation-mode=checked-hash", "-s", str(top)]
    # compileall follows a link only if it is named.
    packages = [path for path in (top / "lib" / version).iterdir() if path.is_dir() or path.suffix == ".py"]
    # The plugin runs without bytecode too, and a version manager's shim may have no Python behind it.
    subprocess.run([*command, top / "plugin", *packages], capture_output=True, check=False)


def bundle(args: argparse.Namespace, platform: str) -> None:
    source: Path = args.script.parent
    top: Path = args.output / platform
    unwanted = shutil.ignore_patterns("__pycache__", "*.pyi", "goplugin.json")
    shutil.copytree(source, top / "plugin", ignore=unwanted)
    for path in args.include:
        (shutil.copytree if path.is_dir() else shutil.copyfile)(path, top / path.name)
    launcher = top / args.program
    launcher.write_text(LAUNCHER.format(versions=", ".join(args.python), script=args.script.name), encoding="utf-8")
    launcher.chmod(0o755)
    for version in args.python:
        print(f"fetching the libraries for Python {version} on {platform}", file=sys.stderr)
        install(source / "requirements.txt", platform, version, top / "lib" / version)
    for version in args.python[1:]:
        share(top / "lib" / version, top / "lib" / args.python[0])
    for version in args.python:
        precompile(top, version)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", required=True, help="the host's prefix, and then the plugin's name")
    parser.add_argument("--platform", required=True, action="append", choices=WHEEL_TAGS)
    parser.add_argument("--python", required=True, action="append", help="a version, such as 3.13")
    parser.add_argument("--include", type=Path, action="append", default=[], help="a file to add, such as a licence")
    parser.add_argument("script", type=Path)
    parser.add_argument("output", type=Path, help="a directory that does not exist yet")
    args = parser.parse_args()
    args.python = list(dict.fromkeys(args.python))
    args.output.mkdir(parents=True)
    shutil.copyfile(args.script.with_name("goplugin.json"), args.output / "goplugin.json")
    with ThreadPoolExecutor() as pool:
        for job in [pool.submit(bundle, args, platform) for platform in set(args.platform)]:
            job.result()


if __name__ == "__main__":
    main()
