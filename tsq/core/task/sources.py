"""Tells by its name whether a file is one that people write: code, or settings."""

import posixpath

SHELL_SCRIPTS = (".sh", ".bash", ".zsh", ".slurm", ".sbatch")
CODE = (
    *SHELL_SCRIPTS,
    *(".py", ".pyi", ".pyx", ".ipynb", ".r", ".jl", ".lua", ".m", ".pl", ".js", ".ts", ".mk"),
    *(".c", ".cc", ".cpp", ".h", ".hpp", ".cu", ".cuh", ".rs", ".go", ".java", ".so"),
)
_SETTINGS = (
    *(".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".gin", ".jsonnet", ".libsonnet"),
    *(".j2", ".jinja", ".env", "makefile", "justfile", "snakefile", "dockerfile"),
)
# JSON and plain text serve as settings and as outputs alike, so there the rest of the path decides.
_EITHER = (".json", ".txt", ".xml", ".md")
_SIGNS_OF_SETTINGS = ("conf", "cfg", "setting", "prompt", "template", "requirements")


def is_code(path: str) -> bool:
    return path.lower().endswith(CODE)


def is_source(path: str) -> bool:
    """Return whether a path, from the top of its project, is of code or of settings."""
    path = path.lower()
    if path.endswith(_EITHER):
        name_and_directory = posixpath.join(*path.split("/")[-2:])
        return any(sign in name_and_directory for sign in _SIGNS_OF_SETTINGS)
    return path.endswith((*CODE, *_SETTINGS))
