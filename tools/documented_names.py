"""For the manual's reference: `xm` gathers its names from private modules, and they are public."""

import griffe


class GatheredNames(griffe.Extension):  # type: ignore[misc, unused-ignore]
    def on_package(self, *, pkg: griffe.Module, **_: object) -> None:
        for name, member in pkg["core.xla_model"].members.items():
            is_ours = member.is_alias and member.target_path.startswith("torch_xla._internal.")
            if is_ours and not name.startswith("_") and not member.is_module:
                member.public = True
