"""An archive of this Python environment that runs wherever it is unpacked, so that executors need nothing installed."""

import contextlib
import importlib.metadata
import importlib.util
import io
import json
import marshal
import os
import re
import struct
import subprocess
import sys
import sysconfig
import tarfile
import uuid
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from lakestore import HourscoreError, UsageError

_OWN_PACKAGES = ("hourscore", "lakestore", "model_registry", "spark_jobs")
_PYTHON = f"python{sysconfig.get_python_version()}"
_STDLIB = f"{sys.platlibdir}/{_PYTHON}"
_UNUSED_STDLIB = re.compile(r"(site-packages|dist-packages|test|idlelib|tkinter|ensurepip|config-[^/]*)/|.*/_tkinter")
_UNUSED_PACKAGE_FILES = re.compile(r"\.\./|pyspark/(jars|python|examples|data)/|(tensorflow|pyarrow|torch)/include/")
# These must be the host's own: glibc matches its loader, and NVIDIA's libraries match its kernel driver.
_HOST_LIBRARIES = re.compile(r"(lib(c|m|mvec|dl|pthread|rt|util|resolv|anl|cuda)\.so|libnsl\.so\.1|libnvidia-|ld-)")

_LAUNCHER = f"""\
#!/bin/sh
case $0 in */*) bin=${{0%/*}} ;; *) bin=. ;; esac
root=$(CDPATH= cd -P -- "$bin/.." && pwd) || exit
unset PYTHONHOME
export LD_LIBRARY_PATH="$root/lib${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}" PYTHONNOUSERSITE=1
exec "$root/bin/{_PYTHON}" "$@"
"""
# Linux distributions disagree on where packages go, so the archive has a folder of its own for them.
_SITECUSTOMIZE = 'import site, sys\nsite.addsitedir(sys.prefix + "/packages")\n'


def pack_environment(target: Path, *, llm: bool = False) -> None:
    """Writes a `.tar.gz` whose `bin/python` needs only this kind of CPU and a glibc at least as new."""
    if sys.platform != "linux":
        raise HourscoreError("An environment can be packed only on Linux. Pack it on a machine like the executors.")
    if not target.name.endswith((".tar.gz", ".tgz")):
        raise UsageError(f"Spark knows an archive by its name, so {target} must end in .tar.gz.")
    files = {**_interpreter(), **_packages("llm" if llm else "")}
    files |= _native_libraries(files.values())
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex}")
    try:
        with _create(draft) as archive:
            _add_bytes(archive, "bin/python", _LAUNCHER.encode(), mode=0o755)
            _add_bytes(archive, f"{_STDLIB}/sitecustomize.py", _SITECUSTOMIZE.encode())
            for name, source in sorted(files.items()):
                _add_file(archive, name, source)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _interpreter() -> dict[str, Path]:
    stdlib = _tree(Path(os.__file__).parent)
    return {
        f"bin/{_PYTHON}": Path(getattr(sys, "_base_executable", sys.executable)).resolve(),
        **{
            f"{_STDLIB}/{name}": path
            for name, path in stdlib
            if not _UNUSED_STDLIB.match(name) and name != "sitecustomize.py"
        },
    }


def _packages(extra: str) -> dict[str, Path]:
    files = {}
    for distribution in _closure(extra):
        ours = distribution.name == "hourscore"
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        if not ours and (distribution.files is None or origin.get("dir_info", {}).get("editable")):
            raise HourscoreError(f"{distribution.name} has no list of its files. Reinstall it from a wheel, then pack.")
        for file in distribution.files or []:
            path = Path(file.locate())
            wanted = file.name == "METADATA" if ours else not _UNUSED_PACKAGE_FILES.match(str(file))
            if wanted and "__pycache__" not in file.parts and path.is_file():
                files[f"packages/{file}"] = path
    # Found as they are imported, because an editable install does not list them.
    for package in _OWN_PACKAGES:
        spec = importlib.util.find_spec(package)
        if not spec or not spec.origin:
            raise HourscoreError(f"The package {package} is missing. Reinstall hourscore, then pack.")
        files |= {f"packages/{package}/{name}": path for name, path in _tree(Path(spec.origin).parent)}
    return files


def _closure(extra: str) -> Iterable[importlib.metadata.Distribution]:
    found = {}
    seen = set()
    wanted = [("hourscore", extra)]
    while wanted:
        name, extra = item = wanted.pop()
        if item in seen:
            continue
        seen.add(item)
        try:
            found[name] = importlib.metadata.distribution(name)
        except importlib.metadata.PackageNotFoundError:
            raise HourscoreError(f"Executors need {name}, which is not installed. Install it, then pack.") from None
        for requirement in map(Requirement, found[name].requires or []):
            if not requirement.marker or requirement.marker.evaluate({"extra": extra}):
                wanted += [(canonicalize_name(requirement.name), each) for each in ("", *requirement.extras)]
    return found.values()


def _tree(root: Path) -> Iterator[tuple[str, Path]]:
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = set(subfolders) - {"__pycache__", "site-packages"}
        for path in filter(Path.is_file, (Path(folder, name) for name in names)):
            yield str(path.relative_to(root)), path


def _native_libraries(sources: Iterable[Path]) -> dict[str, Path]:
    """What the loader takes from outside the archive, such as libpython, OpenSSL and libstdc++."""
    binaries = {path.resolve() for path in sources if re.search(r"\.so(\.|$)|^python[\d.]*$", path.name)}
    # ldd fails for a library that another one is meant to load first, and still lists the rest.
    listing = subprocess.run(["ldd", *sorted(binaries)], capture_output=True, text=True, check=False).stdout
    return {
        f"lib/{name}": Path(path)
        for name, path in re.findall(r"^\t([^/\s]+) => (/.*) \(0x", listing, re.MULTILINE)
        if not _HOST_LIBRARIES.match(name) and Path(path).resolve() not in binaries
    }


def _create(path: Path) -> tarfile.TarFile:
    # Spark standalone drops the execute bits of a plain .tar. Compressing would only slow every unpacking.
    archive = tarfile.open(path, "w:gz", compresslevel=0)  # noqa: SIM115
    archive.copybufsize = 1 << 20  # type: ignore[attr-defined]
    return archive


def _add_file(archive: tarfile.TarFile, name: str, source: Path) -> None:
    """Links become plain files, as they might point out of the archive."""
    status = source.stat()
    with source.open("rb") as file:
        archive.addfile(_member(name, status.st_size, 0o755 if status.st_mode & 0o100 else 0o644), file)
    if name.endswith(".py") and (code := _bytecode(name, source, status)):
        # "Unchecked" bytecode (PEP 552) stays valid whatever times the unpacker gives the sources.
        header = importlib.util.MAGIC_NUMBER + struct.pack("<IQ", 1, 0)
        _add_bytes(archive, _cached(Path(name)).as_posix(), header + code)


def _bytecode(name: str, source: Path, status: os.stat_result) -> bytes | None:
    current = importlib.util.MAGIC_NUMBER + struct.pack("<III", 0, int(status.st_mtime) & 0xFFFFFFFF, status.st_size)
    with contextlib.suppress(OSError):
        if (cached := _cached(source).read_bytes()).startswith(current):
            return cached[len(current) :]
    try:
        with warnings.catch_warnings(action="ignore"):
            return marshal.dumps(compile(source.read_bytes(), name, "exec", dont_inherit=True, optimize=0))
    except SyntaxError, ValueError:
        return None  # Packages ship templates, and code for other Python versions.


def _cached(source: Path) -> Path:
    return source.parent / "__pycache__" / f"{source.stem}.{sys.implementation.cache_tag}.pyc"


def _add_bytes(archive: tarfile.TarFile, name: str, data: bytes, mode: int = 0o644) -> None:
    archive.addfile(_member(name, len(data), mode), io.BytesIO(data))


def _member(name: str, size: int, mode: int) -> tarfile.TarInfo:
    member = tarfile.TarInfo(name)
    # One fixed time, late enough that tar does not warn of it.
    member.size, member.mode, member.mtime = size, mode, 1_000_000_000
    return member
