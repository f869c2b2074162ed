"""Tells which of the files that a job wrote is its last checkpoint."""

import posixpath
import re
from collections.abc import Sequence

# tsq/runner/site/tsq_track.py has these too.
SUFFIXES = (".ckpt", ".pt", ".pth", ".pth.tar", ".safetensors", ".bin", ".keras", ".h5")
# These lie beside a model's weights, or are data.
_NO_MODEL = re.compile(
    r"(?:optimizer|scheduler|scaler|rng_state|random_states|training_args|sampler)[^/]*$"
    r"|^(?!.*model[^/]*$).*\.bin$"
)
# With one of these beside it, a model is loaded by its directory, as `from_pretrained` does.
_DESCRIBE_A_DIRECTORY = ("config.json", "adapter_config.json", "trainer_state.json")
_WEIGHTS_OF_A_DIRECTORY = re.compile(r"(?:adapter_|pytorch_|diffusion_pytorch_)?model[-\dof]*\.\w+")


def last_checkpoint(paths: Sequence[str]) -> tuple[str, str] | None:
    """Return the last file of weights among these, and the path by which it is loaded."""
    for path in reversed(paths):
        if path.endswith(SUFFIXES) and not _NO_MODEL.search(path):
            directory, name = posixpath.split(path)
            is_described = any(f"{directory}/{each}" in paths for each in _DESCRIBE_A_DIRECTORY)
            is_a_pretrained_model = is_described and _WEIGHTS_OF_A_DIRECTORY.fullmatch(name)
            return path, directory if is_a_pretrained_model else path
    return None
