"""Finding the files of a model, in a folder or on the Hugging Face hub."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError
from huggingface_hub.utils import disable_progress_bars  # type: ignore[attr-defined]


@dataclass(frozen=True)
class ModelFiles:
    # A folder, or `owner/name` on the hub.
    model: str
    may_download: bool

    @property
    def is_folder(self) -> bool:
        return self.model.startswith(("/", "."))

    def first_of(self, *choices: str) -> Path:
        """The first of these files that the model has. A cached file comes before a download."""
        if self.is_folder:
            for choice in choices:
                if (path := Path(self.model, choice)).is_file():
                    return path
            raise FileNotFoundError(f"The folder has no {' or '.join(choices)}.")
        for choice in choices:
            if isinstance(cached := try_to_load_from_cache(self.model, choice), str):
                return Path(cached)
        if not self.may_download:  # The hub's client would bypass the egress check.
            raise PermissionError("Nothing is downloaded while REACH_EGRESS_ALLOW is set.")
        disable_progress_bars()
        for choice in choices:
            with suppress(EntryNotFoundError):
                return Path(hf_hub_download(self.model, choice))
        raise FileNotFoundError(
            f"The hub cannot be reached, or has no {' or '.join(choices)} for it."
        )
