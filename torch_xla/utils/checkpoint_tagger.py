"""Names for checkpoints, such as "best" and "latest"."""

import json
from collections.abc import Callable

_Remover = Callable[[str], object] | None


class CheckpointTagger:
    """Maps tags to paths, and calls `remover(path)` when a path has lost its last tag."""

    def __init__(self, remover: _Remover = None) -> None:
        self.tags: dict[str, str] = {}
        self._remover = remover

    def tag(self, name: str, path: str) -> None:
        """Moves the tag to `path`."""
        before, self.tags[name] = self.tags.get(name, path), path
        if self._remover and before not in self.tags.values():
            self._remover(before)

    def save_to_json(self) -> str:
        return json.dumps(self.tags)

    @classmethod
    def load_from_json(cls, str_json: str, remover: _Remover = None) -> "CheckpointTagger":
        tagger = cls(remover)
        tagger.tags.update(json.loads(str_json))
        return tagger
