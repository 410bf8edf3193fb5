"""Downloads from the Hugging Face hub for the examples, and their one-line errors."""

import logging
import sys
from typing import NoReturn

from huggingface_hub import hf_hub_download, try_to_load_from_cache

logging.getLogger("huggingface_hub").setLevel(logging.ERROR)  # or each retry of a download would print a line


def fail(what: str, error: Exception) -> NoReturn:
    reason = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0] or type(error).__name__
    sys.exit(f"error: {what}: {reason}")


def download(repository: str, name: str) -> str:
    if isinstance(path := try_to_load_from_cache(repository, name), str):
        return path
    print(f"Downloading {name} of {repository} ...", file=sys.stderr)
    try:
        return hf_hub_download(repository, name)
    except Exception as error:  # the client's errors have no common base
        fail(f"cannot download {name} of {repository}", error)
