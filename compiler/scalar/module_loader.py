"""Imports the Python that a problem references, isolating the modules of each problem's directory."""

import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module, invalidate_caches
from pathlib import Path
from types import ModuleType
from typing import Any

from gramgp.support.errors import GramgpError
from gramgp.support.messages import suggest_name

_INTERNAL_PACKAGES = ("gramgp.compiler", "gramgp.runtime", "importlib")
_import_lock = threading.RLock()  # guards `sys.path` and `sys.modules`
_loaders: dict[Path | None, ModuleLoader] = {}


class ModuleLoader:
    """Imports modules from `directory`, or else from the import path.

    The directory's modules are in `sys.modules` only inside `import_context`, so two problems can each have
    a module of the same name. If `directory` is None, imports are not isolated.
    """

    has_imported = False  # whether any loader of this process has run the user's code

    def __init__(self, directory: Path | None) -> None:
        self.directory = directory
        self._modules: dict[str, ModuleType] = {}
        self._file_versions: dict[Path, tuple[int, int] | None] = {}
        self._local_packages: set[str] = set()  # the referenced top-level names that are in the directory

    def load_object(self, reference: str) -> Any:
        """Return the object that the dotted `reference` names. Raises `GramgpError` if the import fails."""
        module_name, _, name = reference.rpartition(".")
        ModuleLoader.has_imported = True
        package, directory = module_name.partition(".")[0], self.directory
        if directory and any((directory / f"{package}{end}").is_file() for end in (".py", "/__init__.py")):
            self._local_packages.add(package)
        try:
            with self.import_context():
                invalidate_caches()
                module = import_module(module_name)
        except (Exception, SystemExit) as error:
            if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
                location = f"in {directory} or on the import path" if directory else "on the import path"
                raise GramgpError(f"there is no module `{module_name}` {location}") from None
            raise GramgpError(f"importing `{module_name}` failed:\n{format_user_traceback(error)}") from error
        if not hasattr(module, name):
            hint = (
                f"; did you mean `{suggestion}`?" if (suggestion := suggest_name(name, dir(module))) else ""
            )
            raise GramgpError(f"the module `{module_name}` has no `{name}`{hint}")
        return getattr(module, name)

    def load_function(self, reference: str) -> Any:
        """Return the callable that `reference` names. Raises `GramgpError` if there is none."""
        if not callable(function := self.load_object(reference)):
            raise GramgpError(f"`{reference}` is not a function")
        return function

    @contextmanager
    def import_context(self) -> Iterator[None]:
        """Make the directory's modules importable, shadowing any others of the same names, until exit.

        On exit, the modules that were imported from the directory move from `sys.modules` to this loader.
        """
        if self.directory is None:
            yield
            return
        with _import_lock:
            saved = dict(sys.modules)
            for package in self._local_packages & saved.keys():
                if not _is_in_directory(package, saved[package], self.directory):
                    for name in [name for name in saved if name.partition(".")[0] == package]:
                        del sys.modules[name]
            shadowed = saved.keys() - sys.modules.keys() | saved.keys() & self._modules.keys()
            sys.modules.update(self._modules)
            sys.path.insert(0, str(self.directory))
            try:
                yield
            finally:
                sys.path.remove(str(self.directory))
                for name in (sys.modules.keys() - saved.keys() | shadowed) & sys.modules.keys():
                    module = sys.modules[name]
                    if _is_in_directory(name, module, self.directory) and module is not saved.get(name):
                        self._modules[name], path = sys.modules.pop(name), Path(str(module.__file__))
                        self._file_versions.setdefault(path, _get_file_version(path))
                sys.modules.update({name: saved[name] for name in shadowed})

    def read_sources(self) -> dict[Path, bytes]:
        """Return the source of the directory's modules, and of its packages in use, by relative path."""
        if self.directory is None:
            return {}
        packages = self._local_packages | {name.partition(".")[0] for name in self._modules}
        package_paths = [*(self.directory / package).rglob("*.py") for package in packages]
        paths = [*self.directory.glob("*.py"), *package_paths]
        return {path.relative_to(self.directory): path.read_bytes() for path in paths}

    @property
    def is_stale(self) -> bool:
        """Whether the file of an imported module has been modified or deleted since its import."""
        return any(_get_file_version(path) != version for path, version in self._file_versions.items())


def get_module_loader(directory: Path | None) -> ModuleLoader:
    """Return the process's loader for `directory`, replacing it if one of its modules has been edited."""
    if directory not in _loaders or _loaders[directory].is_stale:
        _loaders[directory] = ModuleLoader(directory)
    return _loaders[directory]


def format_user_traceback(error: BaseException) -> str:
    """Return the traceback of `error`, without the leading frames that belong to gramgp or importlib."""
    entry = error.__traceback__
    while entry and str(entry.tb_frame.f_globals.get("__name__")).startswith(_INTERNAL_PACKAGES):
        entry = entry.tb_next
    return "".join(traceback.format_exception(type(error), error, entry)).rstrip()


def _is_in_directory(name: str, module: ModuleType, directory: Path) -> bool:
    """Return whether `module` was imported from `directory` itself, not from a nested virtualenv."""
    path, root = Path(getattr(module, "__file__", None) or ""), directory / name.partition(".")[0]
    return path.is_absolute() and (path.resolve().with_suffix("") == root or root in path.resolve().parents)


def _get_file_version(path: Path) -> tuple[int, int] | None:
    """Return the modification time and the size of the file at `path`, or None if it does not exist."""
    return (status.st_mtime_ns, status.st_size) if path.exists() and (status := path.stat()) else None
