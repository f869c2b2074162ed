"""Tells which of the files that a job wrote is its last checkpoint."""

import posixpath
import re
from collections.abc import Sequence

# tsq/runner/site/tsq_track.py has these too.
SUFFIXES = (".ckpt", ".pt", ".pth", ".pth.tar", ".safetensors", ".bin", ".keras", ".h5")
# These lie beside a model's weights, or are data.
_NO_MODEL = re.compile(
    r"(?:optimizer|scheduler|scaler|rng_state|random_states|training_args|sampler)[^/]*$"
    r"|(?:pred(?:s|ictions?)|logits|embeddings|features|results|metrics|outputs)\.\w+$"
    r"|^(?!.*model[^/]*$).*\.bin$"
)
_LIKE_A_MODEL = re.compile(r"(?i)ckpt|checkpoint|model|weights|best|last|final|epoch|step|safetens")
# With one of these beside it, a model is loaded by its directory, as `from_pretrained` does.
_DESCRIBE_A_DIRECTORY = ("config.json", "adapter_config.json", "trainer_state.json")
_WEIGHTS_OF_A_DIRECTORY = re.compile(r"(?:adapter_|pytorch_|diffusion_pytorch_)?model[-\dof]*\.\w+")


def last_checkpoint(paths: Sequence[str]) -> tuple[str, str] | None:
    """Return the last file of weights among these, and the path by which it is loaded."""
    candidates = [path for path in paths if path.endswith(SUFFIXES) and not _NO_MODEL.search(path)]
    if not candidates:
        return None
    named_so = [path for path in candidates if _LIKE_A_MODEL.search(posixpath.basename(path))]
    path = (named_so or candidates)[-1]
    directory, name = posixpath.split(path)
    is_described = any(f"{directory}/{each}" in paths for each in _DESCRIBE_A_DIRECTORY)
    return path, directory if is_described and _WEIGHTS_OF_A_DIRECTORY.fullmatch(name) else path
